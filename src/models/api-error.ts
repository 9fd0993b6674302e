import type { HttpResponseHeaders } from "./post.js";
import { findNonEmptyString } from "./providers/provider.js";

export interface AttemptFailure {
  /**
   * `unavailable`: the endpoint is rate limited, overloaded or down, whatever the prompt.
   * `transient`: a retry may succeed, but the prompt may be the cause.
   * `rejected`: this request will never succeed. `fatal`: no request will.
   */
  kind: "unavailable" | "transient" | "rejected" | "fatal";
  /** Completes the sentence "The model's endpoint …". */
  reason: string;
  /** The server's or the network's message, which may contain secrets. */
  detail?: string;
  /** The HTTP status, or its equivalent for an error within a 200 response. */
  status?: number;
  retryAfterSeconds?: number;
  /** The fix of a `fatal` failure. */
  hint?: string;
}

/** The union of the providers' error objects. */
interface ApiError {
  message?: unknown;
  code?: unknown;
  type?: unknown;
  status?: unknown;
  param?: unknown;
  /** Gemini sends a list, and Anthropic an object. */
  details?: unknown;
  /** OpenRouter's. `raw` is the upstream provider's response. */
  metadata?: { raw?: unknown; reasons?: unknown; limit_source?: unknown };
}

interface ErrorDetail {
  retryDelay?: unknown;
  reason?: unknown;
  error_code?: unknown;
}

const CREDIT_EXHAUSTED =
  /insufficient_quota|billing_(?:error|hard_limit|not_active)|spend_limit_reached|credit.balance.(?:is too low|exhausted)|budget limit exceeded|budget_exceeded|reached your specified .{0,20}usage limits/i;
const INVALID_KEY = /API_KEY_INVALID|API key (?:not valid|expired)/;
const MODERATED = /moderat|flagged|guardrail|content.?(?:policy|filter)/i;

/** For errors within a stream, which have a code but no HTTP status. */
const STATUS_BY_CODE: [RegExp, number][] = [
  [/overloaded|rate_limit|slow_down/, 429],
  [/authentication_error/, 401],
  [/invalid_request|invalid_prompt|context_length|_policy/, 400],
];

const HINT_BY_FATAL_STATUS: Record<number, string> = {
  401: "Check the token.",
  403: "Check that the token may use this model.",
  404: "Check the URL and the model's name.",
  407: "Check the credentials in HTTP_PROXY and HTTPS_PROXY.",
};
const CREDIT_HINT = "The account has no credit or quota left: add some, then resume the run.";

/** Classifies an error response, or an error within a 200 response. `fallbackDetail` applies if it has no message. */
export function classifyApiError(
  response: { status: number; headers: HttpResponseHeaders },
  errorValue: unknown,
  fallbackDetail: string | undefined,
): AttemptFailure {
  const error: ApiError = typeof errorValue === "string" ? { message: errorValue } : (errorValue ?? {});
  const details = [error.details ?? []].flat() as (ErrorDetail | null)[];
  const codes = [error.code, error.type, ...details.flatMap((each) => [each?.reason, each?.error_code])]
    .filter((code) => typeof code === "string")
    .join(" ");
  const detail = describeError(error) ?? fallbackDetail;
  const isInBand = response.status < 300;
  const status = isInBand ? inferStatus(error, codes) : response.status;
  const retryAfterSeconds = parseRetryAfter(response.headers) ?? parseRetryDelay(details);
  const reason = isInBand ? "reported an error in its reply" : `answered HTTP ${status}`;
  const failure = { reason, detail, status, retryAfterSeconds };

  const text = `${codes} ${detail}`;
  // With `raw`, the credit or permission may be that of one of OpenRouter's upstream providers.
  const isUpstream = error.metadata?.raw !== undefined;
  if (status === 402 ? retryAfterSeconds === undefined : !isUpstream && CREDIT_EXHAUSTED.test(text))
    return { ...failure, kind: "fatal", hint: CREDIT_HINT };
  if (status === 403 && (isUpstream || error.metadata?.reasons || MODERATED.test(text)))
    return { ...failure, kind: "rejected" };
  const hint = HINT_BY_FATAL_STATUS[INVALID_KEY.test(text) ? 401 : status];
  const shouldRetry = response.headers["x-should-retry"];
  if (hint && shouldRetry !== "true") return { ...failure, kind: "fatal", hint };
  if (shouldRetry === "false") return { ...failure, kind: "rejected" };
  if ([402, 429, 503, 529].includes(status)) return { ...failure, kind: "unavailable" };
  const isTransient = shouldRetry === "true" || status === 408 || status === 409 || status >= 500;
  return { ...failure, kind: isTransient ? "transient" : "rejected" };
}

function describeError({ message, param, metadata }: ApiError): string | undefined {
  const text = findNonEmptyString(message);
  const cause = metadata?.raw ?? metadata?.reasons;
  const parts = [
    text,
    typeof param === "string" && param && !text?.includes(param) && `(param: ${param})`,
    cause && `(${typeof cause === "string" ? cause : JSON.stringify(cause)})`,
  ];
  return parts.filter(Boolean).join(" ") || undefined;
}

function inferStatus({ code }: ApiError, codes: string): number {
  if (typeof code === "number" && code >= 400 && code < 600) return code;
  return STATUS_BY_CODE.find(([pattern]) => pattern.test(codes))?.[1] ?? 500;
}

/** Retry-After is a number of seconds or an HTTP date. The official SDKs give retry-after-ms precedence. */
function parseRetryAfter(headers: HttpResponseHeaders): number | undefined {
  const header = String(headers["retry-after"]);
  const delays = [
    Number(headers["retry-after-ms"]) / 1000,
    Number(header),
    (Date.parse(header) - Date.now()) / 1000,
  ];
  const seconds = delays.find(Number.isFinite);
  return seconds && Math.max(seconds, 0);
}

/** Gemini's RetryInfo has a duration such as "36.4s". */
function parseRetryDelay(details: (ErrorDetail | null)[]): number | undefined {
  const delay = findNonEmptyString(...details.map((each) => each?.retryDelay));
  return (delay && Number.parseFloat(delay)) || undefined;
}
