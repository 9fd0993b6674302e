export const MAX_BACKOFF_SECONDS = 60;

/** A quarter of the time since the first failure, so that a recovery is noticed at most 25% late. */
export function computeOutageDelay(minSeconds: number, elapsedSeconds: number): number {
  return Math.max(minSeconds, Math.min(elapsedSeconds / 4, MAX_BACKOFF_SECONDS));
}

/** In seconds. Monotonic, so that a change of the system clock does not end or extend a pause. */
export function getTime(): number {
  return performance.now() / 1000;
}

/**
 * Admits the requests of one run to one endpoint: none during a pause, and then a number that adapts as TCP's
 * congestion window does. It does no I/O, and never waits.
 */
export class EndpointGate {
  inFlightCount = 0;
  /** Set from the first failure that paused the endpoint until its next answer. */
  outage: { startedAt: number; reason: string } | undefined;
  /** Counts the pauses. A request that was sent before the latest one does not lower the concurrency again. */
  pauseCount = 0;
  #pausedUntil = 0;
  #concurrency = Infinity;
  /** Below this, the concurrency doubles with each round of answers. Above it, it grows by one. */
  #slowStartThreshold = 0;
  #lastFailedCall: object | undefined;

  constructor(readonly name: string) {}

  /** The earliest time for another request. `Infinity` means after one that is in flight has ended. */
  get readyAt(): number {
    return this.inFlightCount + 1 > this.#concurrency ? Infinity : this.#pausedUntil;
  }

  /** Call it when a request gets its first output, which may be minutes before its last. */
  raiseConcurrency(): void {
    this.#concurrency += this.#concurrency < this.#slowStartThreshold ? 1 : 1 / this.#concurrency;
  }

  recordAnswer(): void {
    [this.outage, this.#lastFailedCall] = [undefined, undefined];
  }

  /** Returns whether the endpoint, and not the prompt, is the cause: another call has failed since the last answer. */
  recordTransientFailure(call: object): boolean {
    this.#lastFailedCall ??= call;
    return this.outage !== undefined || this.#lastFailedCall !== call;
  }

  /** `pauseCountAtSend` is `pauseCount` at the time of the failed request, which is no longer in flight. */
  pause(reason: string, seconds: number, pauseCountAtSend: number): void {
    const now = getTime();
    if (pauseCountAtSend === this.pauseCount) {
      this.pauseCount++;
      this.#concurrency = Math.max(1, Math.min(this.#concurrency, this.inFlightCount + 1) / 2);
      if (!this.outage) this.#slowStartThreshold = this.#concurrency;
    }
    this.outage = { startedAt: this.outage?.startedAt ?? now, reason };
    this.#pausedUntil = Math.max(this.#pausedUntil, now + seconds);
  }
}
