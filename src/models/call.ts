import { setMaxListeners } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import type { ModelCallConfig } from "../config/run-config.js";
import type { Endpoint } from "../contract/request.js";
import { type ChatMessage, type Completion, type Model, NO_USAGE, type Usage } from "../core/model.js";
import { ModelAccessError } from "../util/errors.js";
import type { AttemptFailure } from "./api-error.js";
import { ModelClient } from "./client.js";
import { computeOutageDelay, getTime, MAX_BACKOFF_SECONDS } from "./endpoint-gate.js";
import { isControlPlaneProxy } from "./request-form.js";
import { ModelSession } from "./session.js";
import { estimatePromptTokens } from "./usage.js";

const MAX_CONSECUTIVE_FAILURES = 10;
/** The control plane revokes a run's token just before it posts the stop. */
const STOP_GRACE_MS = 2000;
/** For the control plane's proxy, and for a server that has never accepted a connection. */
const DEFAULT_RETRIES = 2;
/** For a call that fails while the endpoint is otherwise healthy: about a minute at the default backoff. */
const MAX_TRANSIENT_RETRIES = 15;
/** Such a call also fails once its attempts have used this many times its output limit. */
const MAX_WASTED_OUTPUT_FACTOR = 2;

export function createModel(
  config: ModelCallConfig,
  endpoint: Endpoint,
  session = new ModelSession(),
): Model {
  const clients = [new ModelClient(config, endpoint, session)];
  return async (messages, signal) => (await requestCompletion(clients, messages, signal)).completion;
}

/**
 * Sends each attempt to the first of `clients` that is not paused or backing off, until one succeeds or all have
 * failed. `onFailure` returns whether to try the others. Throws a `ModelAccessError` only if every client does.
 */
export async function requestCompletion(
  clients: ModelClient[],
  messages: ChatMessage[],
  signal: AbortSignal,
  onFailure: (client: ModelClient, error: string) => boolean = () => true,
): Promise<{ client: ModelClient; completion: Completion }> {
  // Every call in flight listens to the run's one signal.
  setMaxListeners(0, signal);
  const { session } = clients[0]!;
  let calls = clients.map((client) => new ModelCall(client, messages));
  let fatalErrorCount = 0;
  for (;;) {
    const now = getTime();
    const call = calls.find(({ readyAt }) => readyAt <= now);
    if (!call) {
      await session.waitUntil(Math.min(...calls.map(({ readyAt }) => readyAt)), signal);
      continue;
    }
    const { client } = call;
    let [completion, isFatal]: [Completion | undefined, boolean] = [undefined, false];
    try {
      completion = await call.sendAttempt(signal);
    } catch (error) {
      if (!(error instanceof ModelAccessError) || ++fatalErrorCount === clients.length) throw error;
      [completion, isFatal] = [{ ok: false, error: error.message, usage: NO_USAGE }, true];
    } finally {
      session.notifyWaiters();
    }
    if (!completion) continue;
    calls = calls.filter((other) => other !== call);
    const triesOthers = !completion.ok && (onFailure(client, completion.error) || isFatal);
    if (!triesOthers || calls.length === 0) return { client, completion };
    session.recordUsage(completion.usage);
  }
}

/** One prompt's attempts at one endpoint: the retry policy. */
class ModelCall {
  readonly #startedAfterFailure: boolean;
  #outputLimit: number | undefined;
  #retryAt = 0;
  #failedAttemptCount = 0;
  /** The failures outside an outage. */
  #transient: { since: number; count: number; outputTokens: number } | undefined;

  constructor(
    readonly client: ModelClient,
    private readonly messages: ChatMessage[],
  ) {
    this.#startedAfterFailure = client.consecutiveFailureCount > 0;
  }

  get readyAt(): number {
    return Math.max(this.#retryAt, this.client.gate.readyAt);
  }

  /** Returns undefined if the call should be retried at `readyAt`. */
  async sendAttempt(signal: AbortSignal): Promise<Completion | undefined> {
    const { client, messages } = this;
    const { gate, session, form } = client;
    const { pauseCount } = gate;
    const limit = this.#outputLimit ?? client.outputLimit.getLimit(estimatePromptTokens(messages));
    const body = form.buildBody(messages, limit);
    const { usage, ...result } = await client.sendRequest(body, messages, limit, signal);
    if ("text" in result) {
      session.recordAnswer(gate);
      client.consecutiveFailureCount = 0;
      return { ok: true, ...result, usage };
    }

    const failure =
      result.kind === "rejected"
        ? this.#changeRequest(result, body, limit)
        : this.#scheduleRetry(result, usage, pauseCount);
    if (failure) return this.#fail(failure, usage, signal);
    session.recordUsage(usage);
    if (usage.tokens === 0 || !session.options.isBudgetExhausted?.()) return undefined;
    return {
      ok: false,
      error: `${this.#formatFailure(result)} The budget allows no retry.`,
      usage: NO_USAGE,
    };
  }

  /** Returns undefined if the request has changed, which does not count as a retry. */
  #changeRequest(failure: AttemptFailure, body: string, limit: number): AttemptFailure | undefined {
    const { client, messages } = this;
    const { form, session } = client;
    const { status, detail = "" } = failure;
    const logWarning = (reason: string): void =>
      session.options.log?.("warn", client.formatFailure({ reason }));
    session.recordAnswer(client.gate);
    if (status === 400 || status === 422) {
      const effort = form.findRejectedEffort(detail);
      if (effort)
        return {
          ...failure,
          kind: "fatal",
          hint: `Set a reasoning effort other than "${effort}", then resume the run.`,
        };
      this.#outputLimit = client.outputLimit.lowerLimit(detail, limit, estimatePromptTokens(messages));
      if (this.#outputLimit) {
        if (!client.hasLoggedOutputLimit)
          logWarning(
            `rejects a limit of ${limit} output tokens, so it is lowered to fit (${this.#outputLimit})`,
          );
        client.hasLoggedOutputLimit = true;
        return undefined;
      }
      form.activateFallbacks(detail, messages).forEach(logWarning);
      // A concurrent call may have activated the fallback.
      if (form.buildBody(messages, limit) !== body) return undefined;
    }
    this.#failedAttemptCount++;
    return failure;
  }

  /** Returns undefined if there will be a retry. */
  #scheduleRetry(failure: AttemptFailure, usage: Usage, pauseCount: number): AttemptFailure | undefined {
    const { endpoint, gate, config, hasConnected } = this.client;
    const { retryBackoffSeconds } = config;
    const attemptCount = ++this.#failedAttemptCount;
    if (failure.kind === "fatal" || attemptCount > (config.maxRetries ?? Infinity)) return failure;
    const isProxy = isControlPlaneProxy(endpoint);
    const isOutage =
      failure.kind === "unavailable"
        ? failure.status !== undefined || (hasConnected && !isProxy)
        : !isProxy && gate.recordTransientFailure(this);
    const expired = isOutage && this.#pauseEndpoint(failure, pauseCount);
    if (expired) return expired;

    let delaySeconds = 0;
    if (config.maxRetries !== undefined) {
      delaySeconds = computeBackoff(retryBackoffSeconds, attemptCount);
    } else if (!isOutage) {
      this.#transient ??= { since: getTime(), count: 0, outputTokens: 0 };
      const count = ++this.#transient.count;
      const elapsedSeconds = getTime() - this.#transient.since;
      this.#transient.outputTokens += Math.max(usage.tokens - estimatePromptTokens(this.messages), 0);
      if (!isProxy && !hasConnected && count > DEFAULT_RETRIES)
        return {
          ...failure,
          kind: "fatal",
          hint: "Check the URL, any proxy variables, and that the server is running.",
        };
      if (
        count > (isProxy ? DEFAULT_RETRIES : MAX_TRANSIENT_RETRIES) ||
        elapsedSeconds > this.#outageTimeoutSeconds ||
        this.#transient.outputTokens > MAX_WASTED_OUTPUT_FACTOR * config.maxTokensPerCall
      )
        return failure;
      delaySeconds = isProxy
        ? computeBackoff(retryBackoffSeconds, count)
        : computeOutageDelay(retryBackoffSeconds, elapsedSeconds);
    }
    const { retryAfterSeconds = 0 } = failure;
    if (retryAfterSeconds > this.#outageTimeoutSeconds) return failure;
    this.#retryAt = getTime() + Math.max(delaySeconds, retryAfterSeconds);
    return undefined;
  }

  get #outageTimeoutSeconds(): number {
    const { config, session } = this.client;
    return Math.min(config.outageTimeoutSeconds, session.options.maxOutageSeconds ?? Infinity);
  }

  /** Returns a fatal failure if the outage has lasted, or will last, longer than its timeout. */
  #pauseEndpoint(failure: AttemptFailure, pauseCount: number): AttemptFailure | undefined {
    const { gate, session, config } = this.client;
    const { reason, retryAfterSeconds = 0 } = failure;
    const timeout = this.#outageTimeoutSeconds;
    const elapsedSeconds = gate.outage ? getTime() - gate.outage.startedAt : 0;
    const remainingSeconds = timeout - elapsedSeconds;
    const seconds = Math.max(
      computeOutageDelay(config.retryBackoffSeconds, elapsedSeconds),
      retryAfterSeconds,
    );
    if (remainingSeconds <= 0 || retryAfterSeconds > remainingSeconds) {
      // The other models' calls continue, and retry this endpoint only after each pause.
      gate.pause(reason, Math.min(seconds, MAX_BACKOFF_SECONDS), pauseCount);
      const cause =
        remainingSeconds > 0
          ? `It asked for a wait of ${Math.round(retryAfterSeconds)} s`
          : `It has been unavailable for ${Math.round(elapsedSeconds)} s`;
      const hint = `${cause}, and the limit is ${timeout} s (options.outage_timeout). Try again later.`;
      return { ...failure, kind: "fatal", hint };
    }
    gate.pause(reason, Math.min(seconds, remainingSeconds), pauseCount);
    const policy =
      config.maxRetries === undefined ? `for up to ${timeout} s` : `${config.maxRetries} times each`;
    session.logOutage(
      gate,
      `${this.client.formatFailure(failure)} Its calls are paused, and retried ${policy}.`,
    );
    return undefined;
  }

  async #fail(failure: AttemptFailure, usage: Usage, signal: AbortSignal): Promise<Completion> {
    const { client } = this;
    const error = this.#formatFailure(failure);
    // The calls that were in flight when the failures began count as one.
    if (this.#startedAfterFailure || client.consecutiveFailureCount === 0) client.consecutiveFailureCount++;
    const count = client.consecutiveFailureCount;
    if (failure.kind !== "fatal" && count < MAX_CONSECUTIVE_FAILURES) return { ok: false, error, usage };
    client.session.recordUsage(usage);
    if (failure.status === 401)
      await delay(STOP_GRACE_MS, undefined, { signal }).catch(() => signal.throwIfAborted());
    throw new ModelAccessError(
      failure.kind === "fatal"
        ? `${error} ${failure.hint}`
        : `${count} model calls in a row failed. ${error}`,
    );
  }

  #formatFailure(failure: AttemptFailure): string {
    return this.client.formatFailure(failure, this.#failedAttemptCount);
  }
}

/** Exponential backoff. The jitter spreads the retries of workers that failed together. */
function computeBackoff(initialSeconds: number, attemptCount: number): number {
  const maxSeconds = Math.max(initialSeconds, MAX_BACKOFF_SECONDS);
  return Math.min(initialSeconds * 2 ** (attemptCount - 1), maxSeconds) * (1 + Math.random() / 4);
}
