import type { ChatMessage } from "../../core/model.js";
import {
  extractTextContent,
  findNonEmptyString,
  OMIT_TEMPERATURE,
  type ProviderRequest,
  type ProviderResponse,
  splitTokenCounts,
  type WireFormat,
} from "./provider.js";

interface ChoiceMessage {
  content?: unknown;
  refusal?: unknown;
  reasoning?: unknown;
  reasoning_content?: unknown;
}

/** A completion, or one chunk of a stream, which has `delta` in place of `message`. */
interface ChatCompletion {
  choices?: { message?: ChoiceMessage; delta?: ChoiceMessage; finish_reason?: unknown; error?: unknown }[];
  usage?: {
    prompt_tokens?: unknown;
    completion_tokens?: unknown;
    total_tokens?: unknown;
    prompt_tokens_details?: { cached_tokens?: unknown; cache_write_tokens?: unknown };
    /** OpenRouter's charge, in US dollars. */
    cost?: unknown;
  };
  error?: unknown;
}

/** What differs among the servers that implement chat completions. */
interface ChatDialect {
  outputLimitField?: "max_tokens" | "max_completion_tokens";
  /** Returns the request's fields for `thinking` and `effort`. */
  buildReasoningFields(request: Pick<ProviderRequest, "thinking" | "effort">): object;
}

const USE_MAX_COMPLETION_TOKENS = {
  errorPattern: /max_completion_tokens|['"`]max_tokens['"`]/,
  warning: "rejects max_tokens, so max_completion_tokens is sent",
};
const OMIT_THINKING = { errorPattern: /\bthinking\b/, warning: "rejects thinking, so it is not sent" };
const OMIT_EFFORT = {
  errorPattern: /reasoning[_. ]?effort/i,
  warning: "rejects reasoning_effort, so none is sent",
};
const OMIT_STREAM_OPTIONS = {
  errorPattern: /stream_options|include_usage/,
  warning: "rejects stream_options, so it may report no usage",
};
const MERGE_SYSTEM_MESSAGE = {
  errorPattern: /['"`]system['"`]|system (?:role|message)/i,
  warning: "rejects a system message, so its text is prepended to the user message",
};

const OUTCOME_BY_FINISH_REASON = new Map<unknown, ProviderResponse["outcome"]>([
  ["length", "truncated"],
  ["content_filter", "refused"],
  ["error", "error"],
  // vLLM's and DeepSeek's names for a generation that the server interrupted.
  ["abort", "error"],
  ["insufficient_system_resource", "error"],
]);

export function createChatFormat({
  outputLimitField = "max_tokens",
  buildReasoningFields,
}: ChatDialect): WireFormat {
  return {
    supportsTemperature: true,
    fallbacks: [
      USE_MAX_COMPLETION_TOKENS,
      OMIT_TEMPERATURE,
      OMIT_THINKING,
      OMIT_EFFORT,
      OMIT_STREAM_OPTIONS,
      MERGE_SYSTEM_MESSAGE,
    ],
    buildRequest: (
      { model, messages, maxOutputTokens, temperature, thinking, effort, isStreamed },
      fallbacks,
    ) => ({
      model: model || undefined,
      [fallbacks.has(USE_MAX_COMPLETION_TOKENS) ? "max_completion_tokens" : outputLimitField]:
        maxOutputTokens,
      temperature: fallbacks.has(OMIT_TEMPERATURE) ? undefined : temperature,
      ...buildReasoningFields({
        thinking: fallbacks.has(OMIT_THINKING) ? undefined : thinking,
        effort: fallbacks.has(OMIT_EFFORT) ? undefined : effort,
      }),
      stream: isStreamed || undefined,
      stream_options: isStreamed && !fallbacks.has(OMIT_STREAM_OPTIONS) ? { include_usage: true } : undefined,
      messages: fallbacks.has(MERGE_SYSTEM_MESSAGE)
        ? [mergeMessages(messages)]
        : messages.map(({ role, content }) => ({ role, content })),
    }),
    parseResponse: parseCompletion,
    parseStreamEvent: parseCompletion,
  };
}

function mergeMessages(messages: ChatMessage[]): ChatMessage {
  return { role: "user", content: messages.map(({ content }) => content).join("\n\n") };
}

function parseCompletion({ choices, usage, error }: ChatCompletion): ProviderResponse {
  const choice = choices?.[0];
  const message = choice?.delta ?? choice?.message;
  const finishReason = findNonEmptyString(choice?.finish_reason);
  const refusal = findNonEmptyString(message?.refusal);
  const outcome = refusal ? "refused" : OUTCOME_BY_FINISH_REASON.get(finishReason);
  return {
    text: extractTextContent(message?.content),
    reasoningText: findNonEmptyString(message?.reasoning_content, message?.reasoning),
    outcome: outcome ?? (finishReason ? "complete" : undefined),
    detail: refusal ?? (finishReason && `finish_reason is ${finishReason}`),
    tokens:
      usage &&
      splitTokenCounts({
        prompt: usage.prompt_tokens,
        completion: usage.completion_tokens,
        total: usage.total_tokens,
        cacheRead: usage.prompt_tokens_details?.cached_tokens,
        cacheWrite: usage.prompt_tokens_details?.cache_write_tokens,
      }),
    cents: Number.isFinite(usage?.cost) ? Math.max(100 * (usage!.cost as number), 0) : undefined,
    error: error ?? choice?.error,
  };
}
