import type { ChatMessage } from "../../core/model.js";

export const REASONING_EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max"] as const;
export type ReasoningEffort = (typeof REASONING_EFFORTS)[number];

/** One model API: its location, its credentials, and its wire format. */
export interface ModelProvider extends WireFormat {
  displayName: string;
  /** Undefined if every account has its own. */
  defaultBaseUrl: string | undefined;
  /** Environment variables that override `defaultBaseUrl`, in order of precedence. */
  baseUrlVariables: string[];
  /** In order of precedence. */
  apiKeyVariables: string[];
  /** Holds additional headers, one "Name: value" per line. */
  headersVariable?: string;
  /** The user runs the server, which may need no key. */
  isSelfHosted?: boolean;
  /** Converts a base URL's path, which has no trailing slash, to the prefix of the two paths below. */
  getRootPath(basePath: string): string;
  getCompletionPath(model: string): string;
  /** A free request that needs a valid key, for `evolve doctor`. */
  keyCheckPath: string;
  requiresModelName: boolean;
  buildHeaders(token: string | undefined): Record<string, string>;
}

export interface WireFormat {
  supportsTemperature: boolean;
  fallbacks: ParameterFallback[];
  /** Required if streamed calls have another URL. */
  getStreamUrl?(url: URL): URL;
  /** Returns the JSON body. */
  buildRequest(request: ProviderRequest, activeFallbacks: ReadonlySet<ParameterFallback>): object;
  /** `body` is any non-null JSON value, from a response of any status. */
  parseResponse(body: object): ProviderResponse;
  /** Returns what one server-sent event adds to the response. `event` is any non-null JSON value. */
  parseStreamEvent(event: object): ProviderResponse;
}

export interface ProviderRequest {
  model: string | undefined;
  messages: ChatMessage[];
  maxOutputTokens: number;
  temperature: number | undefined;
  thinking: "enabled" | "disabled" | undefined;
  effort: ReasoningEffort | undefined;
  isStreamed: boolean;
}

/** The four counts are disjoint. */
export interface TokenCounts {
  input: number;
  cacheRead: number;
  cacheWrite: number;
  output: number;
}

export interface ProviderResponse {
  text?: string;
  /** Thinking is not part of the answer, but it is billed. */
  reasoningText?: string;
  /** `truncated`: the token limit was reached. `refused`: the model or a content filter declined to answer. */
  outcome?: "complete" | "truncated" | "refused" | "error";
  /** The server's explanation of `outcome`. */
  detail?: string;
  /** Totals for the call. A count of 0 is unreported. */
  tokens?: TokenCounts;
  /** The cost, if the server reports it. */
  cents?: number;
  /** The error object, in the form that `parseApiError` reads. */
  error?: unknown;
}

/** A change to the request, activated when a server rejects a parameter as unsupported. */
export interface ParameterFallback {
  /** Matches the parameter's name in the server's error message. */
  errorPattern: RegExp;
  /** Completes the sentence "The model's endpoint …". */
  warning: string;
}

export const OMIT_TEMPERATURE: ParameterFallback = {
  errorPattern: /temperature/i,
  warning: "rejects temperature, so none is sent",
};

export function buildBearerHeaders(token: string | undefined): Record<string, string> {
  return token ? { authorization: `Bearer ${token}` } : {};
}

/** Joins the parts of type `partType`, omitting thinking and other types. */
export function extractTextContent(content: unknown, partType = "text"): string {
  if (typeof content === "string") return content;
  if (!Array.isArray(content)) return "";
  return content
    .map((part) => (part?.type === partType && typeof part.text === "string" ? part.text : ""))
    .join("");
}

export function parseTokenCount(value: unknown): number {
  return Number.isSafeInteger(value) ? Math.max(value as number, 0) : 0;
}

/** For APIs whose prompt count includes the cached tokens. */
export function splitTokenCounts(
  counts: Partial<Record<"prompt" | "completion" | "total" | "cacheRead" | "cacheWrite", unknown>>,
): TokenCounts {
  const total =
    parseTokenCount(counts.total) || parseTokenCount(counts.prompt) + parseTokenCount(counts.completion);
  const prompt = Math.min(parseTokenCount(counts.prompt), total);
  const cacheRead = Math.min(parseTokenCount(counts.cacheRead), prompt);
  const cacheWrite = Math.min(parseTokenCount(counts.cacheWrite), prompt - cacheRead);
  // Output is taken from the total, since not every server counts reasoning as completion tokens.
  return { input: prompt - cacheRead - cacheWrite, cacheRead, cacheWrite, output: total - prompt };
}

export function findNonEmptyString(...values: unknown[]): string | undefined {
  return values.find((value): value is string => typeof value === "string" && value !== "");
}
