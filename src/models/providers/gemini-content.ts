import {
  findNonEmptyString,
  OMIT_TEMPERATURE,
  type ParameterFallback,
  type ProviderRequest,
  type ProviderResponse,
  parseTokenCount,
  type ReasoningEffort,
  splitTokenCounts,
  type WireFormat,
} from "./provider.js";

/** A response, or one chunk of a stream. */
interface GeneratedContent {
  candidates?: { content?: { parts?: unknown }; finishReason?: unknown }[];
  promptFeedback?: { blockReason?: unknown };
  usageMetadata?: Record<string, unknown>;
  error?: unknown;
}

const USE_THINKING_BUDGET = {
  errorPattern: /thinking[_ ]?level/i,
  warning: "rejects thinkingLevel, so it gets a thinkingBudget",
};
/** For models before Gemini 3. Each is within the range of all 2.5 models. */
const THINKING_BUDGETS: Record<ReasoningEffort, number> = {
  none: 0,
  minimal: 512,
  low: 1024,
  medium: 8192,
  high: 24_576,
  xhigh: 24_576,
  max: 24_576,
};

const OUTCOME_BY_FINISH_REASON = new Map<unknown, ProviderResponse["outcome"]>([
  ["STOP", "complete"],
  ["MAX_TOKENS", "truncated"],
  ["CONTINUATION", "truncated"],
  ["OTHER", "error"],
  ["MALFORMED_RESPONSE", "error"],
  ["MALFORMED_FUNCTION_CALL", "error"],
]);

export const geminiContent: WireFormat = {
  supportsTemperature: true,
  fallbacks: [OMIT_TEMPERATURE, USE_THINKING_BUDGET],
  getStreamUrl(url) {
    const streamUrl = new URL(url);
    streamUrl.pathname = url.pathname.replace(/:generateContent$/, ":streamGenerateContent");
    streamUrl.searchParams.set("alt", "sse");
    return streamUrl;
  },
  buildRequest(request, fallbacks) {
    const system = request.messages.find(({ role }) => role === "system")?.content;
    return {
      systemInstruction: system && { parts: [{ text: system }] },
      contents: request.messages
        .filter(({ role }) => role !== "system")
        .map(({ role, content }) => ({ role, parts: [{ text: content }] })),
      generationConfig: {
        maxOutputTokens: request.maxOutputTokens,
        temperature: fallbacks.has(OMIT_TEMPERATURE) ? undefined : request.temperature,
        thinkingConfig: buildThinkingConfig(request, fallbacks),
      },
    };
  },
  parseResponse: parseContent,
  parseStreamEvent: parseContent,
};

function buildThinkingConfig(
  { thinking, effort }: ProviderRequest,
  fallbacks: ReadonlySet<ParameterFallback>,
): object | undefined {
  if (thinking === "disabled" || effort === "none") return { thinkingBudget: 0 };
  // A budget of -1 lets the model decide.
  if (!effort) return thinking && { thinkingBudget: -1 };
  if (fallbacks.has(USE_THINKING_BUDGET)) return { thinkingBudget: THINKING_BUDGETS[effort] };
  return { thinkingLevel: effort === "max" ? "XHIGH" : effort.toUpperCase() };
}

function parseContent({
  candidates,
  promptFeedback,
  usageMetadata: usage,
  error,
}: GeneratedContent): ProviderResponse {
  const candidate = candidates?.[0];
  const parts = Array.isArray(candidate?.content?.parts) ? candidate.content.parts : [];
  const joinParts = (isThought: boolean): string =>
    parts
      .map((part) => (Boolean(part?.thought) === isThought && findNonEmptyString(part?.text)) || "")
      .join("");
  const blockReason = findNonEmptyString(promptFeedback?.blockReason);
  const finishReason = findNonEmptyString(candidate?.finishReason);
  // The remaining reasons are filters, such as SAFETY and RECITATION.
  const outcome = OUTCOME_BY_FINISH_REASON.get(finishReason) ?? "refused";
  return {
    text: joinParts(false),
    reasoningText: joinParts(true),
    outcome: blockReason || finishReason ? outcome : undefined,
    detail: blockReason ? `blockReason is ${blockReason}` : finishReason && `finishReason is ${finishReason}`,
    tokens: splitTokenCounts({
      prompt: usage?.promptTokenCount,
      completion: parseTokenCount(usage?.candidatesTokenCount) + parseTokenCount(usage?.thoughtsTokenCount),
      total: usage?.totalTokenCount,
      cacheRead: usage?.cachedContentTokenCount,
    }),
    error,
  };
}
