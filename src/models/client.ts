import type { Dispatcher } from "undici";
import type { ModelCallConfig } from "../config/run-config.js";
import type { Endpoint } from "../contract/request.js";
import type { ChatMessage, Usage } from "../core/model.js";
import { FatalRunError } from "../util/errors.js";
import { truncateMiddle } from "../util/text.js";
import type { AttemptFailure } from "./api-error.js";
import type { EndpointGate } from "./endpoint-gate.js";
import { OutputLimit } from "./output-limit.js";
import { createDispatcher, sendPostRequest } from "./post.js";
import type { ModelProvider } from "./providers/provider.js";
import { getProvider } from "./providers/registry.js";
import { redactCredentials } from "./redact.js";
import { isControlPlaneProxy, RequestForm } from "./request-form.js";
import { type AttemptResult, ResponseReader } from "./response-reader.js";
import type { ModelSession } from "./session.js";
import { type ModelCallTiming, modelCallChannel } from "./timing.js";

const MAX_DETAIL_LENGTH = 400;

/** One run's connection to one endpoint, and what it has learned about it. `ModelCall` decides what to send. */
export class ModelClient {
  readonly gate: EndpointGate;
  readonly form: RequestForm;
  readonly outputLimit: OutputLimit;
  hasConnected = false;
  consecutiveFailureCount = 0;
  hasLoggedOutputLimit = false;
  readonly #provider: ModelProvider;
  readonly #url: URL;
  readonly #headers: Record<string, string>;
  readonly #dispatcher: Dispatcher = createDispatcher();

  /** Throws a `FatalRunError` if `endpoint.url` or a proxy variable is malformed. */
  constructor(
    readonly config: ModelCallConfig,
    readonly endpoint: Endpoint,
    readonly session: ModelSession,
  ) {
    if (!URL.canParse(endpoint.url)) throw new FatalRunError("The model's endpoint has no valid URL.");
    this.#provider = getProvider(endpoint.api);
    this.#url = new URL(endpoint.url);
    this.#headers = { "content-type": "application/json", ...buildRequestHeaders(this.#provider, endpoint) };
    this.gate = session.getGate(
      endpoint,
      endpoint.model ? truncateMiddle(endpoint.model, 200) : this.#url.host,
    );
    this.form = new RequestForm(this.#provider, config, endpoint);
    this.outputLimit = new OutputLimit(
      Math.min(config.maxTokensPerCall, endpoint.max_output_tokens ?? Infinity),
      endpoint.context_tokens,
    );
  }

  /** Sends one request. Rejects only when `signal` aborts, after recording the usage so far. */
  async sendRequest(
    body: string,
    messages: ChatMessage[],
    outputLimit: number,
    signal: AbortSignal,
  ): Promise<AttemptResult & { usage: Usage }> {
    const { gate, session, endpoint } = this;
    const reader = new ResponseReader(this.#provider, outputLimit);
    const startTime = performance.now();
    let wasSent = false;
    gate.inFlightCount++;
    session.responses.add(reader);
    try {
      const response = await sendPostRequest(
        {
          dispatcher: this.#dispatcher,
          url: (this.form.isStreamed && this.#provider.getStreamUrl?.(this.#url)) || this.#url,
          headers: this.#headers,
          body,
          timeoutSeconds: this.config.timeoutSeconds,
          onSent: () => {
            this.hasConnected = wasSent = true;
          },
          onEvent: (data) => {
            const hadOutput = reader.outputLength > 0;
            const kind = reader.readEvent(data);
            if (hadOutput || reader.outputLength === 0) return kind;
            gate.raiseConcurrency();
            session.notifyWaiters();
            return kind;
          },
        },
        signal,
      );
      modelCallChannel.publish({
        seconds: (performance.now() - startTime) / 1000,
        status: "status" in response ? response.status : undefined,
      } satisfies ModelCallTiming);
      const hadOutput = reader.outputLength > 0;
      const result = reader.readResult(response);
      if (!hadOutput && "text" in result) gate.raiseConcurrency();
      const wasAbandoned = wasSent && "kind" in response && ["timeout", "oversized"].includes(response.kind);
      return { ...result, usage: reader.getUsage(messages, endpoint.price, wasAbandoned) };
    } catch (error) {
      // The control plane meters the calls that its own stop interrupts.
      session.recordUsage(
        reader.getUsage(messages, endpoint.price, wasSent && !isControlPlaneProxy(endpoint)),
      );
      throw error;
    } finally {
      gate.inFlightCount--;
      session.responses.delete(reader);
    }
  }

  /** Returns a sentence without credentials. */
  formatFailure(
    { reason, detail = "" }: Pick<AttemptFailure, "reason" | "detail">,
    attemptCount = 1,
  ): string {
    const redact = (text: string): string =>
      redactCredentials(text, this.#url, this.endpoint.token, this.endpoint.headers);
    // Redacted before truncation, which could otherwise leave part of a secret.
    const excerpt = truncateMiddle(redact(detail), MAX_DETAIL_LENGTH)
      .replace(/[\s\p{Cc}]+/gu, " ")
      .trim();
    const location = this.#url.origin + redact(this.#url.pathname);
    const attempts = attemptCount > 1 ? ` (${attemptCount} attempts)` : "";
    return `The model's endpoint ${location} ${reason}${attempts}${excerpt && `: "${excerpt}"`}.`;
  }
}

/** The endpoint's own headers replace the provider's, whatever their case. */
export function buildRequestHeaders(
  provider: ModelProvider,
  { token, headers = {} }: Pick<Endpoint, "token" | "headers">,
): Record<string, string> {
  const customHeaders = Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]);
  return { ...provider.buildHeaders(token), ...Object.fromEntries(customHeaders) };
}
