import type { Endpoint } from "../contract/request.js";
import type { ModelActivity } from "../contract/summary.js";
import type { Usage } from "../core/model.js";
import { Notifier } from "../util/async.js";
import { EndpointGate, getTime } from "./endpoint-gate.js";
import { estimateTokens } from "./usage.js";

/** An endpoint that is throttled all night is reported once in this period. */
const OUTAGE_LOG_PERIOD_SECONDS = 300;

export interface ModelSessionOptions {
  log?(level: "info" | "warn", message: string): void;
  /** Receives the usage that no `Completion` reports: that of retried, aborted and fatal attempts. */
  recordUsage?(usage: Usage): void;
  isBudgetExhausted?(): boolean;
  /** Aborts the calls that are waiting for an endpoint, but not those in flight. */
  deadlineSignal?: AbortSignal;
  /** Caps `options.outage_timeout`. */
  maxOutageSeconds?: number;
}

/** What the proposer's and the judge's calls share during one execution of a run. It does not load undici. */
export class ModelSession {
  /** The responses that are being received. */
  readonly responses = new Set<{ outputLength: number }>();
  readonly #gates = new Map<string, EndpointGate>();
  readonly #outageLogs = new Map<EndpointGate, { loggedAt: number; isOpen: boolean }>();
  readonly #gateChanges = new Notifier();

  constructor(readonly options: ModelSessionOptions = {}) {}

  /** Providers limit each key and model separately. The control plane has one proxy for all its tokens. */
  getGate({ url, model, token }: Endpoint, name: string): EndpointGate {
    const key = model ? JSON.stringify([url, model, token]) : url;
    return this.#gates.getOrInsertComputed(key, () => new EndpointGate(name));
  }

  recordUsage(usage: Usage): void {
    if (usage.tokens > 0) this.options.recordUsage?.(usage);
  }

  logOutage(gate: EndpointGate, message: string): void {
    const previous = this.#outageLogs.get(gate);
    if (previous && (previous.isOpen || getTime() - previous.loggedAt < OUTAGE_LOG_PERIOD_SECONDS)) return;
    this.#outageLogs.set(gate, { loggedAt: getTime(), isOpen: true });
    this.options.log?.("warn", message);
  }

  /** Ends the outage of `gate`, if it has one. */
  recordAnswer(gate: EndpointGate): void {
    const outageLog = gate.outage && this.#outageLogs.get(gate);
    if (outageLog?.isOpen) {
      outageLog.isOpen = false;
      const seconds = Math.round(getTime() - gate.outage!.startedAt);
      this.options.log?.("info", `${gate.name} is available again, after ${seconds} s.`);
    }
    gate.recordAnswer();
  }

  /** Call it when a gate may admit another request. */
  notifyWaiters(): void {
    this.#gateChanges.notifyAll();
  }

  /** Resolves at `time`, or at `notifyWaiters`. Rejects when `signal` or the deadline aborts. */
  async waitUntil(time: number, signal: AbortSignal): Promise<void> {
    const signals = [signal, this.options.deadlineSignal ?? signal];
    const { promise, resolve } = Promise.withResolvers<unknown>();
    const timer = time < Infinity ? setTimeout(resolve, Math.ceil((time - getTime()) * 1000)) : undefined;
    for (const each of signals) each.addEventListener("abort", resolve);
    if (!signals.some(({ aborted }) => aborted)) await Promise.race([promise, this.#gateChanges.wait()]);
    clearTimeout(timer);
    for (const each of signals) each.removeEventListener("abort", resolve);
    for (const each of signals) each.throwIfAborted();
  }

  /** Returns undefined if no model has been used. */
  getActivity(): ModelActivity | undefined {
    if (this.#gates.size === 0) return undefined;
    const outputLength = this.responses.values().reduce((sum, response) => sum + response.outputLength, 0);
    const outages = [...this.#gates.values()].flatMap(({ name, outage }) =>
      outage
        ? [{ model: name, reason: outage.reason, seconds: Math.round(getTime() - outage.startedAt) }]
        : [],
    );
    return { callsInFlight: this.responses.size, streamedTokens: estimateTokens(outputLength), outages };
  }
}
