import { type LockNotice, type StepReply, type StepRequest, Supervisor } from "./supervisor.js";
import type { View } from "./view.js";

/**
 * A step waits for another process for `seedFactor` times the seed's time. For `backoffFactor` timeouts after one, it
 * waits only `backoffSeconds`, in which a coding agent yields.
 */
const LOCK_TIMEOUT = { minSeconds: 3, seedFactor: 2, backoffFactor: 10, backoffSeconds: 0.1 };
const LOCK_MESSAGES: Record<LockNotice, string> = {
  lock_wait: "Waiting for a command of another evolve process, since a timed command runs alone.",
  lock_timeout: "The wait for another evolve process timed out. Its commands may add noise to timings.",
};

interface PoolRequestOptions {
  /** A setup step has the network, so its supervisor is not reused. */
  isSetup: boolean;
  /** The total duration of the seed's steps. */
  seedSeconds: number;
  warn(message: string): void;
}

/** One supervisor for each concurrent step of a seed. */
export class SupervisorPool implements AsyncDisposable {
  readonly #supervisors = new Set<Supervisor>();
  readonly #idleSupervisors: Supervisor[] = [];
  /** Until this `performance.now()` time, steps wait only briefly for other processes. */
  #lockBackoffEnd = 0;

  constructor(
    private readonly view: View,
    private readonly hasNetwork: boolean,
  ) {}

  async sendRequest(
    request: Omit<StepRequest, "lockSeconds">,
    { isSetup, seedSeconds, warn }: PoolRequestOptions,
    signal: AbortSignal,
  ): Promise<StepReply> {
    let supervisor = this.#idleSupervisors.pop();
    if (!supervisor?.isRunning) {
      supervisor = new Supervisor((stdio) => this.view.spawnSupervisor(stdio, isSetup || this.hasNetwork));
      this.#supervisors.add(supervisor);
    }
    const { minSeconds, seedFactor, backoffFactor, backoffSeconds } = LOCK_TIMEOUT;
    const lockSeconds =
      performance.now() < this.#lockBackoffEnd
        ? backoffSeconds
        : Math.max(minSeconds, seedFactor * seedSeconds);
    try {
      return await supervisor.run({ ...request, lockSeconds }, signal, (notice) => {
        if (notice === "lock_timeout")
          this.#lockBackoffEnd = performance.now() + backoffFactor * lockSeconds * 1000;
        warn(LOCK_MESSAGES[notice]);
      });
    } finally {
      if (supervisor.isRunning && !isSetup) this.#idleSupervisors.push(supervisor);
      else {
        await supervisor[Symbol.asyncDispose]();
        this.#supervisors.delete(supervisor);
      }
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([...this.#supervisors].map((supervisor) => supervisor[Symbol.asyncDispose]()));
  }
}
