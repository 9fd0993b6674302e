import { raceWithAbort } from "../../util/async.js";

interface Entry<Value> {
  value: Promise<Value>;
  creation: AbortController;
  state: "pending" | "reusable" | "failed";
  referenceCount: number;
  idleTimer?: NodeJS.Timeout;
}

export interface SharedCacheOptions<Value> {
  maxIdleCount: number;
  /** Default: an idle value is evicted only by newer ones. */
  idleTimeoutMs?: number;
  isReusable(value: Value): boolean;
}

/** Values that concurrent callers create once. A creation is canceled when no caller waits for it. */
export class SharedCache<Value extends AsyncDisposable> implements AsyncDisposable {
  /** Least recently used first. */
  readonly #entries = new Map<string, Entry<Value>>();
  readonly #disposals = new Set<Promise<void>>();

  constructor(private readonly options: SharedCacheOptions<Value>) {}

  /** The value is not disposed before `leases` is. */
  get(
    key: string,
    create: (signal: AbortSignal) => Promise<Value>,
    leases: DisposableStack,
    signal: AbortSignal,
  ): Promise<Value> {
    const cached = this.#entries.get(key);
    const entry = cached && cached.state !== "failed" ? cached : this.#createEntry(create);
    this.#entries.set(key, entry);
    this.#retainEntry(key, entry, leases);
    return raceWithAbort(entry.value, signal);
  }

  /** Keeps the current value of `key` until `leases` is disposed. */
  retain(key: string, leases: DisposableStack): void {
    const entry = this.#entries.get(key);
    if (entry) this.#retainEntry(key, entry, leases);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    for (const [key, entry] of this.#entries) this.#evict(key, entry);
    await Promise.all(this.#disposals);
  }

  #createEntry(create: (signal: AbortSignal) => Promise<Value>): Entry<Value> {
    const creation = new AbortController();
    const entry: Entry<Value> = {
      value: create(creation.signal),
      creation,
      state: "pending",
      referenceCount: 0,
    };
    entry.value.then(
      (value) => (entry.state = this.options.isReusable(value) ? "reusable" : "failed"),
      () => (entry.state = "failed"),
    );
    return entry;
  }

  #retainEntry(key: string, entry: Entry<Value>, leases: DisposableStack): void {
    entry.referenceCount++;
    clearTimeout(entry.idleTimer);
    leases.defer(() => {
      if (--entry.referenceCount > 0 || entry.creation.signal.aborted) return;
      if (entry.state !== "reusable") return this.#evict(key, entry);
      const { maxIdleCount, idleTimeoutMs } = this.options;
      if (idleTimeoutMs) entry.idleTimer = setTimeout(() => this.#evict(key, entry), idleTimeoutMs).unref();
      this.#entries.delete(key);
      this.#entries.set(key, entry);
      const idleEntries = [...this.#entries].filter(([, each]) => each.referenceCount === 0);
      for (const idleEntry of idleEntries.slice(0, -maxIdleCount)) this.#evict(...idleEntry);
    });
  }

  #evict(key: string, entry: Entry<Value>): void {
    if (this.#entries.get(key) === entry) this.#entries.delete(key);
    clearTimeout(entry.idleTimer);
    entry.creation.abort();
    const disposal = entry.value
      .then((value) => value[Symbol.asyncDispose]())
      // A failed creation was reported to its callers, and files that remain are removed with their store.
      .catch(() => {})
      .finally(() => this.#disposals.delete(disposal));
    this.#disposals.add(disposal);
  }
}
