/** With fewer output tokens than this, the prompt is too long for a call to be useful. */
const MIN_OUTPUT_TOKENS = 256;
/** A smaller number in an error is something else, such as a status code. */
const MIN_STATED_LIMIT = 1000;
/** Allows for the error of a prompt's estimated token count. */
const PROMPT_MARGIN_FACTOR = 1.25;

/** Assumed for a model whose context length is unknown, until an error states it. */
const DEFAULT_CONTEXT_LENGTH = 65_536;

const LIMIT_FIELD = /max_?(?:completion_|output_?|new_)?tokens/i;
const LIMIT_EXCEEDED = /too large|exceed|maximum|at most|greater than|less than|must be|range|<=|>/i;
const CONTEXT_LENGTH =
  /context (?:length|window|size)(?: is| of)?(?: only)? \(?(\d+)|max_model_len\D{0,30}(\d+)|context limit: \d+ \+ \d+ > (\d+)|too long: \d+ tokens > (\d+)|context size \((\d+) tokens|tokens allowed \((\d+)/i;
/** vLLM's "at least N input tokens" is only the context length minus the limit, so it is excluded. */
const PROMPT_LENGTH =
  /(\d+) (?:in the messages|of text input|tokens from the input)|has (\d+) input tokens|context limit: (\d+) \+/;

/** The limit on a call's output tokens, lowered by what the server's errors say about its model. */
export class OutputLimit {
  constructor(
    private maxOutputTokens: number,
    private contextLength = Infinity,
  ) {}

  /** Returns the estimated tokens that a prompt may have, which leaves room for the output. */
  getPromptLimit(): number {
    const contextLength = Number.isFinite(this.contextLength) ? this.contextLength : DEFAULT_CONTEXT_LENGTH;
    return (contextLength - Math.min(this.maxOutputTokens, contextLength / 4)) / PROMPT_MARGIN_FACTOR;
  }

  /** Returns the limit for a call's first attempt. */
  getLimit(estimatedPromptTokens: number): number {
    const available = Math.floor(this.contextLength - PROMPT_MARGIN_FACTOR * estimatedPromptTokens);
    // Near the context length the estimate is too coarse, so the server's next error decides.
    return Math.min(this.maxOutputTokens, Math.max(available, Math.floor(this.contextLength / 4)));
  }

  /** Returns a limit below `sentLimit`, or undefined if `message` has another cause or no limit would fit. */
  lowerLimit(message: string, sentLimit: number, estimatedPromptTokens: number): number | undefined {
    const numbers = message.match(/\d+/g)?.map(Number) ?? [];
    const concernsLimit = numbers.includes(sentLimit) || LIMIT_FIELD.test(message);
    const contextLength = matchNumber(CONTEXT_LENGTH, message);
    if (contextLength) this.contextLength = contextLength;
    if (!concernsLimit || !LIMIT_EXCEEDED.test(message)) return undefined;
    let limit: number;
    if (contextLength) {
      const promptTokens = matchNumber(PROMPT_LENGTH, message);
      limit = promptTokens ? contextLength - promptTokens : this.getLimit(estimatedPromptTokens);
      if (limit >= sentLimit) limit = Math.floor(sentLimit / 2);
    } else {
      limit = findStatedLimit(message, sentLimit);
      if (limit >= MIN_OUTPUT_TOKENS) this.maxOutputTokens = Math.min(this.maxOutputTokens, limit);
    }
    return limit >= MIN_OUTPUT_TOKENS ? limit : undefined;
  }
}

/** Returns the largest number below `sentLimit` that is not part of a name, such as a model's, or else 0. */
function findStatedLimit(message: string, sentLimit: number): number {
  const numbers = message.match(/(?<![\w.-])\d+(?![\w-])/g)?.map(Number) ?? [];
  const limit = Math.max(0, ...numbers.filter((number) => number >= MIN_STATED_LIMIT && number < sentLimit));
  // Gemini states a range "from 1 (inclusive) to 8193 (exclusive)".
  return message.includes("(exclusive)") ? limit - 1 : limit;
}

function matchNumber(pattern: RegExp, message: string): number | undefined {
  return pattern.exec(message)?.slice(1).map(Number).find(Boolean);
}
