import type { Endpoint } from "../contract/request.js";
import type { ChatMessage, Usage } from "../core/model.js";
import { parseJson } from "../util/text.js";
import { type AttemptFailure, classifyApiError } from "./api-error.js";
import type { HttpResult, PostRequest, TransportFailure } from "./post.js";
import type { ProviderResponse, WireFormat } from "./providers/provider.js";
import { computeUsage, estimatePromptTokens, estimateTokens, NO_TOKENS, sumTokens } from "./usage.js";

/** An empty reply with more output tokens than this was spent on reasoning, and a retry would be too. */
const MAX_RETRIED_EMPTY_TOKENS = 256;

const FAILURE_KINDS: Record<TransportFailure["kind"], AttemptFailure["kind"]> = {
  unreachable: "unavailable",
  disconnected: "transient",
  timeout: "transient",
  oversized: "rejected",
  invalidRequest: "fatal",
};

export type AttemptResult = { text: string; truncated: boolean } | AttemptFailure;

/** Accumulates the response to one HTTP request, streamed or not. */
export class ResponseReader {
  /** The characters of text and reasoning received so far. */
  outputLength = 0;
  #text = "";
  #isStreamed = false;
  #outcome: ProviderResponse["outcome"];
  #detail: string | undefined;
  #error: unknown;
  #tokens = NO_TOKENS;
  #cents: number | undefined;

  constructor(
    private readonly format: WireFormat,
    private readonly outputLimit: number,
  ) {}

  readEvent(data: string): ReturnType<PostRequest["onEvent"]> {
    this.#isStreamed = true;
    if (data === "[DONE]") {
      this.#outcome ??= "complete";
      return "final";
    }
    const previousLength = this.outputLength;
    const event = parseJson(data);
    // Skipping a malformed event could silently remove part of a program.
    if (event === undefined && data.trim()) this.#error ??= "An event of the stream is not JSON.";
    this.#merge(this.format.parseStreamEvent(event ?? {}));
    if (this.#error || this.#outcome) return "final";
    return this.outputLength > previousLength ? "output" : "keepAlive";
  }

  readResult(result: HttpResult): AttemptResult {
    if ("kind" in result) {
      const hint = result.kind === "invalidRequest" ? "Check the endpoint's headers." : undefined;
      return { ...result, kind: FAILURE_KINDS[result.kind], hint };
    }
    const { status, body } = result;
    const parsed = body === undefined ? undefined : parseJson(body);
    // Gemini wraps an error in an array.
    const json = Array.isArray(parsed) ? parsed[0] : parsed;
    if (json) this.#merge(this.format.parseResponse(json));
    // vLLM's older errors have no wrapping object.
    if (status >= 300) return classifyApiError(result, this.#error ?? json, body);
    const [text, outcome, detail] = [this.#text, this.#outcome, this.#detail ?? body];
    if (this.#error || outcome === "error") return classifyApiError(result, this.#error, detail);
    if (outcome === "refused") return { kind: "rejected", reason: "declined to answer", detail };
    if (body === undefined && !outcome)
      return { kind: "transient", reason: "ended its stream before the reply was complete" };
    // llama.cpp's Responses route reports a reply that reached the limit as completed.
    const truncated =
      outcome === "truncated" || (text.trim() !== "" && this.#tokens.output === this.outputLimit);
    if (truncated || text.trim()) return { text, truncated };
    if (body && parsed === undefined)
      return { kind: "transient", reason: "sent a reply that is not JSON", detail };
    const outputTokens = this.#tokens.output || estimateTokens(this.outputLength);
    if (outputTokens > MAX_RETRIED_EMPTY_TOKENS)
      return {
        kind: "rejected",
        reason: `sent an empty reply that used ${outputTokens} output tokens`,
        detail,
      };
    const kind = result.headers["x-should-retry"] === "false" ? "rejected" : "transient";
    return { kind, reason: "sent an empty reply", detail };
  }

  /**
   * Returns the reported usage, and estimates what is missing. A request that produced no output is free, unless
   * `wasAbandoned`: the client stopped waiting for a server that had the request.
   */
  getUsage(messages: ChatMessage[], price: Endpoint["price"], wasAbandoned: boolean): Usage {
    const counts = { ...this.#tokens };
    const reportedTokens = sumTokens(counts);
    if (reportedTokens === 0 && (this.outputLength > 0 || wasAbandoned))
      counts.input = estimatePromptTokens(messages);
    // Anthropic reports one output token when a stream starts, and the total only when it ends.
    if (counts.output === 0 || (counts.output === 1 && this.#isStreamed && !this.#outcome))
      counts.output = Math.max(counts.output, estimateTokens(this.outputLength));
    const usage = computeUsage(counts, price, this.#cents);
    return usage.tokens > reportedTokens
      ? { ...usage, estimatedTokens: usage.tokens - reportedTokens }
      : usage;
  }

  #merge({ text = "", reasoningText = "", outcome, detail, tokens, cents, error }: ProviderResponse): void {
    this.#text += text;
    this.outputLength += text.length + reasoningText.length;
    // A refusal is streamed in parts, and is followed by an ordinary finish reason.
    if (this.#outcome === "refused") this.#detail += outcome === "refused" ? (detail ?? "") : "";
    else if (outcome && (!this.#outcome || outcome !== "complete"))
      [this.#outcome, this.#detail] = [outcome, detail];
    this.#error ??= error;
    this.#cents = cents ?? this.#cents;
    if (!tokens) return;
    // Anthropic's last event may report only the output.
    const hasPromptCounts = sumTokens(tokens) > tokens.output;
    this.#tokens = {
      ...(hasPromptCounts ? tokens : this.#tokens),
      output: tokens.output || this.#tokens.output,
    };
  }
}
