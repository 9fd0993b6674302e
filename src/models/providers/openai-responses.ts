import {
  extractTextContent,
  findNonEmptyString,
  OMIT_TEMPERATURE,
  type ProviderResponse,
  splitTokenCounts,
  type WireFormat,
} from "./provider.js";

interface ModelResponse {
  status?: unknown;
  incomplete_details?: { reason?: unknown };
  output?: unknown;
  usage?: {
    input_tokens?: unknown;
    output_tokens?: unknown;
    total_tokens?: unknown;
    input_tokens_details?: { cached_tokens?: unknown; cache_write_tokens?: unknown };
  };
  error?: unknown;
}

interface ResponseStreamEvent {
  type?: unknown;
  delta?: unknown;
  response?: ModelResponse;
  error?: unknown;
}

const OMIT_EFFORT = {
  errorPattern: /reasoning[_. ]?effort|['"`]reasoning['"`]/i,
  warning: "rejects reasoning.effort, so none is sent",
};

export const openAiResponses: WireFormat = {
  supportsTemperature: true,
  fallbacks: [OMIT_TEMPERATURE, OMIT_EFFORT],
  buildRequest(request, fallbacks) {
    const effort = request.thinking === "disabled" ? "none" : request.effort;
    return {
      model: request.model,
      max_output_tokens: request.maxOutputTokens,
      temperature: fallbacks.has(OMIT_TEMPERATURE) ? undefined : request.temperature,
      reasoning: effort && !fallbacks.has(OMIT_EFFORT) ? { effort } : undefined,
      stream: request.isStreamed || undefined,
      // By default the API retains every response.
      store: false,
      input: request.messages.map(({ role, content }) => ({ role, content })),
    };
  },
  parseResponse,
  parseStreamEvent(event: ResponseStreamEvent) {
    const delta = findNonEmptyString(event.delta);
    switch (event.type) {
      case "response.output_text.delta":
        return { text: delta };
      case "response.reasoning_text.delta":
      case "response.reasoning_summary_text.delta":
        return { reasoningText: delta };
      case "response.completed":
      case "response.incomplete":
      case "response.failed":
        // The deltas have already delivered the text.
        return { ...parseResponse(event.response ?? {}), text: undefined };
      case "error":
        return { error: event.error ?? event };
      default:
        return { error: event.error };
    }
  },
};

function parseResponse({
  status,
  incomplete_details,
  output,
  usage,
  error,
}: ModelResponse): ProviderResponse {
  const parts = [output].flat().flatMap((item) => {
    const { type, content } = (item ?? {}) as { type?: unknown; content?: unknown };
    return type === "message" && Array.isArray(content) ? content : [];
  });
  const refusal = findNonEmptyString(...parts.map((part) => part?.refusal));
  const reason = findNonEmptyString(incomplete_details?.reason, status);
  let outcome: ProviderResponse["outcome"] = "complete";
  if (refusal || reason === "content_filter") outcome = "refused";
  else if (status === "incomplete") outcome = "truncated";
  else if (status === "failed" || status === "cancelled") outcome = "error";
  return {
    text: extractTextContent(parts, "output_text"),
    outcome,
    detail: refusal ?? (reason && `status is ${reason}`),
    tokens: splitTokenCounts({
      prompt: usage?.input_tokens,
      completion: usage?.output_tokens,
      total: usage?.total_tokens,
      cacheRead: usage?.input_tokens_details?.cached_tokens,
      cacheWrite: usage?.input_tokens_details?.cache_write_tokens,
    }),
    error,
  };
}
