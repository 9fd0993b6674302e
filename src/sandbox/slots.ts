interface Waiter {
  weight: number;
  grantSlot(): void;
}

/** The right to run one job, or one step of a command job. */
export interface Slot extends Disposable {
  /** Selects the slot's GPU. */
  env: Record<string, string>;
}

export type AcquireSlot = (isExclusive: boolean, signal: AbortSignal) => Promise<Slot>;

/** One run's waiting and running jobs. */
export class Tenant {
  readonly waiting = new Set<Waiter>();
  runningCount = 0;
}

/** Shares evaluation slots among runs: the run with the fewest is served next, round-robin on ties. */
export class SlotScheduler {
  #freeCount: number;
  /** The tenants with waiting jobs, least recently served first. */
  readonly #queue = new Set<Tenant>();

  constructor(private size: number) {
    this.#freeCount = size;
  }

  get load(): { slots: number; busy: number; waiting: number } {
    const waiting = this.#queue.values().reduce((sum, tenant) => sum + tenant.waiting.size, 0);
    return { slots: this.size, busy: this.size - this.#freeCount, waiting };
  }

  /** Acquired slots remain valid. Must not be used together with exclusive jobs. */
  resize(size: number): void {
    this.#freeCount += size - this.size;
    this.size = size;
    this.#grantSlots();
  }

  /** Resolves with the function that releases the slot. If `exclusive`, acquires all slots. */
  acquire(tenant: Tenant, exclusive: boolean, signal: AbortSignal): Promise<() => void> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const weight = exclusive ? this.size : 1;
      const cancelWait = (): void => {
        tenant.waiting.delete(waiter);
        if (tenant.waiting.size === 0) this.#queue.delete(tenant);
        reject(signal.reason);
        queueMicrotask(() => this.#grantSlots());
      };
      const release = (): void => {
        this.#freeCount += weight;
        tenant.runningCount--;
        this.#grantSlots();
      };
      const grantSlot = (): void => {
        signal.removeEventListener("abort", cancelWait);
        resolve(release);
      };
      const waiter = { weight, grantSlot };
      signal.addEventListener("abort", cancelWait);
      tenant.waiting.add(waiter);
      this.#queue.add(tenant);
      this.#grantSlots();
    });
  }

  #grantSlots(): void {
    while (this.#freeCount > 0 && this.#queue.size > 0) {
      const tenant = this.#queue
        .values()
        .reduce((least, other) => (other.runningCount < least.runningCount ? other : least));
      const waiter = tenant.waiting.values().next().value!;
      if (waiter.weight > this.#freeCount) return;
      this.#freeCount -= waiter.weight;
      tenant.runningCount++;
      tenant.waiting.delete(waiter);
      this.#queue.delete(tenant);
      if (tenant.waiting.size > 0) this.#queue.add(tenant);
      waiter.grantSlot();
    }
  }
}
