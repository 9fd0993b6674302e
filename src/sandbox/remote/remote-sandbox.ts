import type { HeartbeatRequest } from "../../contract/workers.js";
import type { JobOutcome } from "../../core/sandbox.js";
import { FatalRunError } from "../../util/errors.js";
import type { WorkerCoordinator } from "../pool.js";
import { type SlotScheduler, Tenant } from "../slots.js";
import type { JobDispatcher } from "./dispatcher.js";
import { getRuntimeName, mapRuntimes, type RuntimeName, type TaskPayload } from "./redis.js";

const RUNTIME_REQUIREMENTS = {
  python: "has bubblewrap and Python",
  isolate: "can run JavaScript",
  command: "has bubblewrap and Python",
};
const HEARTBEAT_TIMEOUT_MS = 5000;

/** The state that all runs share. */
export interface WorkerPoolState {
  dispatcher: JobDispatcher;
  registry: WorkerRegistry;
  /** Sized to the workers' slots. Jobs wait here, where runs are scheduled fairly, and not in Redis. */
  slots: Record<RuntimeName, SlotScheduler>;
  /** Called when the workers change, and periodically. */
  listeners: Set<() => void>;
}

type Log = (message: string) => void;

/** Submits one run's jobs to the workers. */
export class RemoteSandbox {
  readonly #tenants = mapRuntimes(() => new Tenant());
  /** Workers that failed a task that another worker then completed. */
  readonly #failedWorkers = new Set<string>();
  /** The runtimes whose unavailability has been reported to the user. */
  readonly #blockedRuntimes = new Set<RuntimeName>();

  constructor(
    private readonly poolState: WorkerPoolState,
    private readonly warn: Log,
  ) {}

  async submitJob(payload: TaskPayload, log: Log, signal: AbortSignal): Promise<JobOutcome | undefined> {
    const runtime = getRuntimeName(payload);
    const { slots, listeners } = this.poolState;
    const listener = (): void =>
      this.#reportAvailability(runtime, getUnavailableReason(this.poolState, runtime));
    listeners.add(listener);
    try {
      // The worker that takes an exclusive job keeps its other slots empty.
      const release = await slots[runtime].acquire(this.#tenants[runtime], false, signal);
      return await this.#tryWorkers(payload, log, signal).finally(release);
    } finally {
      listeners.delete(listener);
    }
  }

  /** Throws a `FatalRunError` only after every capable worker has failed the task. */
  async #tryWorkers(payload: TaskPayload, log: Log, signal: AbortSignal): Promise<JobOutcome | undefined> {
    const runtime = getRuntimeName(payload);
    const errorByWorker = new Map<string, string>();
    while (!this.#includesAllWorkers([...errorByWorker.keys()], runtime)) {
      const failedWorkers = [...errorByWorker.keys(), ...this.#failedWorkers];
      const excludedWorkers = this.#includesAllWorkers(failedWorkers, runtime)
        ? [...errorByWorker.keys()]
        : failedWorkers;
      const result = await this.#dispatchTask(payload, excludedWorkers, log, signal);
      if (!result) continue;
      if (result.type === "fatal") throw new FatalRunError(result.message);
      if (result.type === "error") errorByWorker.set(result.worker, result.message);
      else {
        this.#excludeWorkers(errorByWorker);
        if (this.#blockedRuntimes.has(runtime))
          this.#reportAvailability(runtime, getUnavailableReason(this.poolState, runtime));
        return result.outcome;
      }
    }
    const [worker, message] = [...errorByWorker].at(-1)!;
    throw new FatalRunError(`${message} (on the worker ${worker})`);
  }

  /** Resolves with undefined if only `excludedWorkers` remain. */
  async #dispatchTask(
    payload: TaskPayload,
    excludedWorkers: string[],
    log: Log,
    signal: AbortSignal,
  ): Promise<Awaited<ReturnType<JobDispatcher["send"]>> | undefined> {
    const { dispatcher, listeners } = this.poolState;
    if (excludedWorkers.length === 0) return dispatcher.send({ payload, excludedWorkers }, log, signal);
    const noWorkerLeft = new AbortController();
    const listener = (): void => {
      if (this.#includesAllWorkers(excludedWorkers, getRuntimeName(payload))) noWorkerLeft.abort();
    };
    listeners.add(listener);
    return dispatcher
      .send({ payload, excludedWorkers }, log, AbortSignal.any([signal, noWorkerLeft.signal]))
      .catch(() => void signal.throwIfAborted())
      .finally(() => listeners.delete(listener));
  }

  /** With no worker at all, the run waits for one. */
  #includesAllWorkers(workers: string[], runtime: RuntimeName): boolean {
    if (workers.length === 0) return false;
    const capableWorkers = this.poolState.registry.findCapableWorkers(runtime);
    return capableWorkers.length > 0 && capableWorkers.every((worker) => workers.includes(worker));
  }

  #excludeWorkers(errorByWorker: Map<string, string>): void {
    for (const [worker, message] of errorByWorker) {
      if (!this.#failedWorkers.has(worker)) this.warn(`This run excludes the worker ${worker}: ${message}`);
      this.#failedWorkers.add(worker);
    }
  }

  #reportAvailability(runtime: RuntimeName, unavailableReason: string | undefined): void {
    if (!unavailableReason) {
      if (this.#blockedRuntimes.delete(runtime)) this.warn("A worker is ready; the run continues.");
    } else if (!this.#blockedRuntimes.has(runtime)) {
      this.#blockedRuntimes.add(runtime);
      this.warn(unavailableReason);
    }
  }
}

/** Returns the reason why no job of `runtime` can start, or undefined if one can. */
export function getUnavailableReason(
  { dispatcher, registry, slots }: WorkerPoolState,
  runtime: RuntimeName,
): string | undefined {
  if (dispatcher.connectionError) return `Waiting for Redis (${dispatcher.connectionError}).`;
  if (slots[runtime].load.slots > 0) return undefined;
  const requirement = registry.size > 0 ? ` that ${RUNTIME_REQUIREMENTS[runtime]}` : "";
  return `Waiting for a worker${requirement}. Start one with: evolve worker --server <this service's URL>`;
}

type RegisteredWorker = Pick<HeartbeatRequest, "runtimes" | "slots"> & { lastHeartbeatAt: number };

/** The workers that accept jobs, according to their heartbeats. */
export class WorkerRegistry {
  readonly #workers = new Map<string, RegisteredWorker>();

  constructor(private readonly notices: WorkerCoordinator["notices"]) {}

  get size(): number {
    return this.#workers.size;
  }

  /** True if the worker has joined or left. */
  recordHeartbeat({ worker, runtimes, slots }: HeartbeatRequest): boolean {
    if (runtimes.length === 0) return this.#remove(worker, "it stopped accepting jobs");
    const isNew = !this.#workers.has(worker);
    this.#workers.set(worker, { runtimes, slots, lastHeartbeatAt: performance.now() });
    if (isNew) this.notices.emit("notice", "info", "worker joined", { worker, runtimes, slots });
    return isNew;
  }

  removeExpired(): void {
    for (const [worker, { lastHeartbeatAt }] of this.#workers) {
      if (performance.now() - lastHeartbeatAt > HEARTBEAT_TIMEOUT_MS)
        this.#remove(worker, `no heartbeat for ${HEARTBEAT_TIMEOUT_MS} ms`);
    }
  }

  findCapableWorkers(runtime: RuntimeName): string[] {
    return [...this.#workers].filter(([, { runtimes }]) => runtimes.includes(runtime)).map(([name]) => name);
  }

  countSlots(runtime?: RuntimeName): number {
    const workers = runtime ? this.findCapableWorkers(runtime) : [...this.#workers.keys()];
    return workers.reduce((sum, worker) => sum + this.#workers.get(worker)!.slots, 0);
  }

  #remove(worker: string, reason: string): boolean {
    const wasRegistered = this.#workers.delete(worker);
    if (wasRegistered) this.notices.emit("notice", "warn", "worker left", { worker, reason });
    return wasRegistered;
  }
}
