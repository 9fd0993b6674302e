import { raceWithAbort } from "../util/async.js";
import type { CallContext } from "./tool.js";

const PROGRESS_INTERVAL_MS = 1000;

interface Call {
  id: number;
  result: Promise<string>;
  controller: AbortController;
  progress: { message: string };
}

/** The request that is waiting for a call. */
export interface Waiter {
  signal: AbortSignal;
  sendProgress(message: string): void;
}

/**
 * Clients abandon a request after about a minute, which a build or a verification can exceed. A call that takes
 * longer than `timeoutMs` therefore continues in the background, and its response says how to get the result.
 */
export class CallRegistry implements Disposable {
  readonly #calls = new Map<number, Call>();
  #lastId = 0;

  constructor(private readonly timeoutMs: number) {}

  startCall(execute: (context: CallContext) => Promise<string>, waiter: Waiter): Promise<string> {
    const controller = new AbortController();
    const progress = { message: "Started." };
    const reportProgress = (message: string): void => {
      progress.message = message;
    };
    const id = ++this.#lastId;
    const result = execute({ signal: controller.signal, reportProgress });
    this.#calls.set(id, { id, controller, progress, result });
    return this.waitForCall(id, waiter);
  }

  /** Canceling the waiting request cancels the call. */
  async waitForCall(id: number, { signal, sendProgress }: Waiter): Promise<string> {
    const call = this.#calls.get(id);
    if (!call) throw new Error(`call is ${id}, which is unknown, or whose result was already returned.`);
    const { promise: timeout, resolve: expire } = Promise.withResolvers<undefined>();
    using _timer = setTimeout(() => expire(undefined), this.timeoutMs);
    using _interval = setInterval(() => sendProgress(call.progress.message), PROGRESS_INTERVAL_MS);
    let result: string | undefined;
    try {
      result = await raceWithAbort(Promise.race([call.result, timeout]), signal);
    } catch (error) {
      this.#calls.delete(id);
      call.controller.abort();
      throw error;
    }
    if (result === undefined)
      return `Still in progress. ${call.progress.message}\nGet the result with wait_for_call({"call": ${id}}). Until then, do not repeat this call or edit the task's files.`;
    this.#calls.delete(id);
    return result;
  }

  [Symbol.dispose](): void {
    for (const { controller } of this.#calls.values()) controller.abort();
  }
}
