/** Rejects when `signal` aborts, without canceling `operation`. */
export function raceWithAbort<Value>(operation: Promise<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    addAbortHandler(signal, abort);
    operation.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Calls `handler` immediately if `signal` has already aborted. */
export function addAbortHandler(signal: AbortSignal, handler: () => void): void {
  if (signal.aborted) handler();
  else signal.addEventListener("abort", handler);
}

/** Calls `create` once for each `key`, and again only after its promise has rejected. */
export function getOrCreatePromise<Key, Value>(
  cache: Map<Key, Promise<Value>>,
  key: Key,
  create: () => Promise<Value>,
): Promise<Value> {
  return cache.getOrInsertComputed(key, () =>
    create().catch((error) => {
      cache.delete(key);
      throw error;
    }),
  );
}

/** `notifyAll` resolves every pending `wait`. */
export class Notifier {
  #next?: PromiseWithResolvers<void>;

  wait(): Promise<void> {
    this.#next ??= Promise.withResolvers();
    return this.#next.promise;
  }

  notifyAll(): void {
    this.#next?.resolve();
    this.#next = undefined;
  }
}
