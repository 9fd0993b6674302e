import type { ChatMessage } from "../../core/model.js";
import {
  extractTextContent,
  findNonEmptyString,
  type ParameterFallback,
  type ProviderRequest,
  type ProviderResponse,
  parseTokenCount,
  type WireFormat,
} from "./provider.js";

interface AnthropicMessage {
  content?: unknown;
  stop_reason?: unknown;
  stop_details?: { explanation?: unknown };
  usage?: Record<string, unknown>;
  error?: unknown;
}

interface MessageStreamEvent extends Pick<AnthropicMessage, "usage" | "error"> {
  type?: unknown;
  message?: AnthropicMessage;
  content_block?: unknown;
  delta?: AnthropicMessage & { text?: unknown; thinking?: unknown };
}

const MIN_THINKING_BUDGET = 1024;

const USE_FIXED_BUDGET = {
  errorPattern: /adaptive/,
  warning: "rejects adaptive thinking, so it gets a fixed budget",
};
const OMIT_DISABLED_THINKING = {
  errorPattern: /\bdisabled\b/,
  warning: "rejects disabled thinking, so thinking is not sent",
};
const OMIT_EFFORT = { errorPattern: /effort|output_config/, warning: "rejects effort, so none is sent" };

const OUTCOME_BY_STOP_REASON = new Map<unknown, ProviderResponse["outcome"]>([
  ["max_tokens", "truncated"],
  ["model_context_window_exceeded", "truncated"],
  ["pause_turn", "truncated"],
  ["refusal", "refused"],
]);

export const anthropicMessages: WireFormat = {
  supportsTemperature: false,
  fallbacks: [USE_FIXED_BUDGET, OMIT_DISABLED_THINKING, OMIT_EFFORT],
  buildRequest(request, fallbacks) {
    // The API's lowest effort is "low".
    const effort = request.effort === "minimal" ? "low" : request.effort;
    const system = request.messages.find(({ role }) => role === "system")?.content;
    return {
      model: request.model,
      max_tokens: request.maxOutputTokens,
      thinking: buildThinkingConfig(request, fallbacks),
      output_config: effort && effort !== "none" && !fallbacks.has(OMIT_EFFORT) ? { effort } : undefined,
      stream: request.isStreamed || undefined,
      system: system && [createCachedBlock(system)],
      messages: request.messages.filter(({ role }) => role !== "system").map(toAnthropicMessage),
    };
  },
  parseResponse: parseMessage,
  parseStreamEvent({ type, message, content_block, delta, usage, error }: MessageStreamEvent) {
    switch (type) {
      case "message_start":
        return parseMessage(message ?? {});
      case "content_block_start":
        return { text: extractTextContent([content_block]) };
      case "content_block_delta":
        return { text: findNonEmptyString(delta?.text), reasoningText: findNonEmptyString(delta?.thinking) };
      case "message_delta":
        return parseMessage({ ...delta, usage });
      default:
        return { error };
    }
  },
};

function buildThinkingConfig(
  { thinking, effort, maxOutputTokens }: ProviderRequest,
  fallbacks: ReadonlySet<ParameterFallback>,
): object | undefined {
  if (thinking === "disabled" || effort === "none")
    return fallbacks.has(OMIT_DISABLED_THINKING) ? undefined : { type: "disabled" };
  if (!thinking && !effort) return undefined;
  if (!fallbacks.has(USE_FIXED_BUDGET)) return { type: "adaptive" };
  const budget = Math.floor(maxOutputTokens / 2);
  return { type: "enabled", budget_tokens: Math.max(budget, MIN_THINKING_BUDGET) };
}

function toAnthropicMessage({ role, content, cachedPrefixLength }: ChatMessage): object {
  if (!cachedPrefixLength) return { role, content };
  const suffixBlock = { type: "text", text: content.slice(cachedPrefixLength) };
  return { role, content: [createCachedBlock(content.slice(0, cachedPrefixLength)), suffixBlock] };
}

/** A block that ends a prefix to be cached. */
function createCachedBlock(text: string): object {
  return { type: "text", text, cache_control: { type: "ephemeral" } };
}

function parseMessage({
  content,
  stop_reason,
  stop_details,
  usage,
  error,
}: AnthropicMessage): ProviderResponse {
  const stopReason = findNonEmptyString(stop_reason);
  return {
    text: extractTextContent(content),
    outcome: stopReason ? (OUTCOME_BY_STOP_REASON.get(stopReason) ?? "complete") : undefined,
    detail: findNonEmptyString(stop_details?.explanation, stopReason && `stop_reason is ${stopReason}`),
    tokens: {
      input: parseTokenCount(usage?.input_tokens),
      cacheRead: parseTokenCount(usage?.cache_read_input_tokens),
      cacheWrite: parseTokenCount(usage?.cache_creation_input_tokens),
      output: parseTokenCount(usage?.output_tokens),
    },
    error,
  };
}
