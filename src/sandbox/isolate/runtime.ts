import type { IsolateJob, JobOutcome } from "../../core/sandbox.js";
import type { InputStore } from "../../storage/inputs.js";
import { FatalRunError, getErrorMessage } from "../../util/errors.js";
import type { BubblewrapSandbox } from "../bubblewrap.js";
import { getIsolateUnavailableReason } from "./packages.js";
import { IsolateProcess, type ProcessCrash } from "./process.js";

const IDLE_TIMEOUT_MS = 30_000;

export interface IsolateRuntimeOptions {
  bubblewrap: BubblewrapSandbox | undefined;
  inputs: InputStore;
}

/** Runs each concurrent JavaScript job in a reusable child process, since an isolate can crash its process. */
export class IsolateRuntime implements AsyncDisposable {
  readonly #processes = new Set<IsolateProcess>();
  /** A stack, so that surplus processes stay idle and are stopped. */
  readonly #idle: { child: IsolateProcess; since: number }[] = [];
  #idleSweep: NodeJS.Timeout | undefined;
  #isClosed = false;

  constructor(private readonly options: IsolateRuntimeOptions) {}

  async run(job: IsolateJob, signal: AbortSignal): Promise<JobOutcome> {
    signal.throwIfAborted();
    let result = await this.#runInProcess(this.#takeIdleProcess() ?? this.#startProcess(), job, signal);
    // An earlier job's garbage, or a signal from outside, may have caused the crash.
    if ("crash" in result) result = await this.#runInProcess(this.#startProcess(), job, signal);
    return "crash" in result
      ? { failure: result.crash, stdout: "", stderr: "", seconds: result.seconds }
      : result;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    clearInterval(this.#idleSweep);
    await Promise.all([...this.#processes].map((child) => child[Symbol.asyncDispose]()));
  }

  async #runInProcess(
    child: IsolateProcess,
    job: IsolateJob,
    signal: AbortSignal,
  ): Promise<JobOutcome | ProcessCrash> {
    try {
      return await child.run(job, signal);
    } finally {
      if (child.isUsable) this.#idle.push({ child, since: performance.now() });
    }
  }

  #takeIdleProcess(): IsolateProcess | undefined {
    while (this.#idle.at(-1)?.child.isUsable === false) this.#idle.pop();
    return this.#idle.pop()?.child;
  }

  /** The most recently used one stays warm. */
  #closeIdleProcesses(): void {
    while (this.#idle.length > 1 && performance.now() - this.#idle[0]!.since > IDLE_TIMEOUT_MS)
      void this.#idle.shift()!.child[Symbol.asyncDispose]();
  }

  #startProcess(): IsolateProcess {
    const reason = this.#isClosed ? "the JavaScript sandbox is closed" : getIsolateUnavailableReason();
    if (reason) throw new FatalRunError(reason);
    try {
      const child = new IsolateProcess(this.options.bubblewrap, this.options.inputs.open());
      this.#processes.add(child);
      void child.exited.then(() => this.#processes.delete(child));
      this.#idleSweep ??= setInterval(() => this.#closeIdleProcesses(), IDLE_TIMEOUT_MS).unref();
      return child;
    } catch (error) {
      throw new FatalRunError(`the JavaScript sandbox can't start: ${getErrorMessage(error)}`);
    }
  }
}
