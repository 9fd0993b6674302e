import { type ChildProcess, spawn } from "node:child_process";
import { addAbortListener } from "node:events";
import { join } from "node:path";
import type { IsolateJob, JobFailure, JobOutcome } from "../../core/sandbox.js";
import { FatalRunError } from "../../util/errors.js";
import { PACKAGE_ROOT } from "../../util/paths.js";
import { truncateMiddle } from "../../util/text.js";
import { type BubblewrapSandbox, type BubblewrapSpec, NODE_FILES } from "../bubblewrap.js";
import { ProcessMonitor } from "../process-monitor.js";
import { getMaxWallSeconds } from "./limits.js";
import { findChildPackages } from "./packages.js";

const DIST = join(PACKAGE_ROOT, "dist");
const START_TIMEOUT_MS = 30_000;
/** V8 can't interrupt some built-ins. If a job outlives its abort or timeout by this long, its process is killed. */
const ABORT_GRACE_MS = 150;
const TIMEOUT_GRACE_MS = 2000;
const MAX_TIMER_MS = 2 ** 31 - 1;
const STDERR_TAIL_CHARS = 16_000;
/** What V8, and the process's own memory check, write to standard error before they exit. */
const OUT_OF_MEMORY_PATTERN = /out of memory|is_heap_oom|invalid (table |array )?(size|length)/i;

export type ParentMessage = IsolateJob | "abort";
/** `error` is a failure of the sandbox itself. */
export type ChildMessage = "ready" | { outcome: JobOutcome } | { error: string };

/** The process died while it ran the job. */
export interface ProcessCrash {
  crash: JobFailure;
  seconds: number;
}

/** A child process that runs one job at a time. */
export class IsolateProcess implements AsyncDisposable {
  readonly exited: Promise<void>;
  readonly #process: ChildProcess;
  readonly #monitor: ProcessMonitor;
  #pending: { job: IsolateJob; settle(result: JobOutcome | ProcessCrash | FatalRunError): void } | undefined;
  #watchdog: NodeJS.Timeout | undefined;
  #startTime = 0;
  #isReady = false;
  #isClosed = false;
  #hasTimedOut = false;

  constructor(bubblewrap: BubblewrapSandbox | undefined, inputsRoot: string) {
    this.#process = spawnProcess(bubblewrap, inputsRoot);
    this.#monitor = new ProcessMonitor(this.#process, STDERR_TAIL_CHARS);
    this.exited = this.#monitor.exited;
    this.#startWatchdog(START_TIMEOUT_MS);
    this.#process.on("message", (message: ChildMessage) => this.#onMessage(message));
    this.#process.on("close", (code, signal) => this.#onExit(signal ?? `exit code ${code}`));
  }

  get isUsable(): boolean {
    return this.#process.connected && !this.#process.killed && !this.#isClosed;
  }

  async run(job: IsolateJob, signal: AbortSignal): Promise<JobOutcome | ProcessCrash> {
    const { promise, resolve } = Promise.withResolvers<JobOutcome | ProcessCrash | FatalRunError>();
    const abort = (): void => {
      if (this.#isReady) {
        this.#sendMessage("abort");
        this.#startWatchdog(ABORT_GRACE_MS);
      } else resolve(new FatalRunError("aborted"));
    };
    this.#pending = { job, settle: resolve };
    using _listener = addAbortListener(signal, abort);
    if (this.#isReady) this.#sendJob(job);
    const result = await promise;
    this.#pending = undefined;
    if (this.#isReady) this.#stopWatchdog();
    signal.throwIfAborted();
    if (result instanceof FatalRunError) throw result;
    return result;
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    // If bubblewrap is killed while it sets the sandbox up, it leaves its child running.
    if (this.#isReady) this.#process.kill("SIGKILL");
    return this.exited;
  }

  #onMessage(message: ChildMessage): void {
    if (message !== "ready") {
      this.#pending?.settle("error" in message ? createError("failed", message.error) : message.outcome);
      return;
    }
    this.#isReady = true;
    this.#stopWatchdog();
    if (this.#isClosed) void this[Symbol.asyncDispose]();
    else if (this.#pending) this.#sendJob(this.#pending.job);
  }

  #onExit(status: string): void {
    this.#stopWatchdog();
    this.#pending?.settle(this.#classifyExit(status));
  }

  #classifyExit(status: string): JobOutcome | ProcessCrash | FatalRunError {
    const seconds = (performance.now() - this.#startTime) / 1000;
    if (this.#isClosed) return new FatalRunError("the JavaScript sandbox is closed");
    if (!this.#isReady) return createError("can't start", this.#monitor.stderrTail || status);
    if (this.#hasTimedOut) return { failure: { kind: "timeout" }, stdout: "", stderr: "", seconds };
    if (status === "exit code 1") return createError("failed", this.#monitor.stderrTail || status);
    // The kernel's out-of-memory killer sends SIGKILL, which bubblewrap reports as 137.
    const isOutOfMemory =
      OUT_OF_MEMORY_PATTERN.test(this.#monitor.stderrTail) || ["SIGKILL", "exit code 137"].includes(status);
    return {
      crash: isOutOfMemory ? { kind: "memory" } : { kind: "crash", message: `V8 crashed (${status})` },
      seconds,
    };
  }

  #sendJob(job: IsolateJob): void {
    this.#startTime = performance.now();
    this.#startWatchdog(getMaxWallSeconds(job) * 1000 + TIMEOUT_GRACE_MS);
    this.#sendMessage(job);
  }

  #sendMessage(message: ParentMessage): void {
    // A broken channel is followed by "close".
    this.#process.send(message, () => {});
  }

  #startWatchdog(timeoutMs: number): void {
    this.#stopWatchdog();
    const kill = (): void => {
      if (this.#watchdog !== watchdog) return;
      this.#hasTimedOut = true;
      this.#process.kill("SIGKILL");
    };
    // If this event loop was blocked, the reply is already in the channel, and is read first.
    const watchdog = setTimeout(() => setImmediate(kill), Math.min(timeoutMs, MAX_TIMER_MS));
    this.#watchdog = watchdog;
  }

  #stopWatchdog(): void {
    clearTimeout(this.#watchdog);
    this.#watchdog = undefined;
  }
}

/** Starts main.js with an empty environment, under bubblewrap if it is available. */
function spawnProcess(bubblewrap: BubblewrapSandbox | undefined, inputsRoot: string): ChildProcess {
  const args = ["--no-node-snapshot", join(DIST, "sandbox/isolate/main.js"), inputsRoot];
  const stdio: BubblewrapSpec["stdio"] = ["ignore", "ignore", "pipe", "ipc"];
  // Detached, because the parent handles Ctrl-C.
  if (!bubblewrap) return spawn(process.execPath, args, { stdio, env: {}, detached: true });
  const expose = [
    ...NODE_FILES,
    DIST,
    join(PACKAGE_ROOT, "package.json"),
    inputsRoot,
    ...findChildPackages(),
  ];
  return bubblewrap.spawn([process.execPath, ...args], { stdio, expose });
}

function createError(summary: string, cause: string): FatalRunError {
  return new FatalRunError(`the JavaScript sandbox ${summary}: ${truncateMiddle(cause.trim(), 1000)}`);
}
