import type { ChildProcess } from "node:child_process";
import { addAbortListener } from "node:events";
import { closeSync, constants, openSync } from "node:fs";
import type { Server } from "node:net";
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Duplex } from "node:stream";
import { ProcessMonitor } from "../process-monitor.js";
import { SANDBOX_NONE_FIX, SetupError } from "../setup-error.js";
import { openUserDirectory } from "../user-directory.js";

// The messages are mirrored in harness/evolve_commands/protocol.py.

export interface StepMount {
  at: string;
  /** Topmost first. */
  layers: string[];
  upper: string | null;
}

export interface StepRequest {
  command: string;
  directory: string;
  env: Record<string, string>;
  mounts: StepMount[];
  whiteouts: string[];
  isExclusive: boolean;
  /** How long to wait for the commands of other processes. */
  lockSeconds: number;
  isMeasured: boolean;
  seconds: number;
  memoryBytes: number;
  outputBytes: number;
  stdoutBytes: number;
  stderrBytes: number;
  diskBytes: number;
  /** For a coding agent: the loopback ports to listen on, and whether its stdin and stdout are `agentStream`. */
  agent?: { ports: number[]; isInteractive: boolean };
}

/** `replaced`: a directory that hides what the lower layers have at its path. */
export type LayerWrite = [path: string, kind: "file" | "executable" | "directory" | "replaced" | "deleted"];

export interface StepReply {
  exitCode: number;
  limit: "timeout" | "memory" | "output" | "disk" | "crash" | null;
  stdout: string;
  stderr: string;
  wallSeconds: number;
  cpuSeconds: number;
  maxRssBytes: number;
  /** For each of the request's mounts. */
  writes: LayerWrite[][];
}

export type LockNotice = "lock_wait" | "lock_timeout";

export type SupervisorStdio = ("pipe" | "ipc" | number)[];

const AGENT_STREAM_FD = 5;
const CRASH_REPLY: StepReply = {
  exitCode: 137,
  limit: "crash",
  stdout: "",
  stderr: "",
  wallSeconds: 0,
  cpuSeconds: 0,
  maxRssBytes: 0,
  writes: [],
};

/** Returns the interpreter's arguments that start a supervisor. */
export function buildSupervisorArguments(harnessDirectory: string, config: object): string[] {
  const script = "import sys; sys.path.insert(0, sys.argv[2]); import evolve_commands.__main__";
  return ["-I", "-S", "-B", "-X", "utf8", "-c", script, JSON.stringify(config), harnessDirectory];
}

/** A Python process that runs one step at a time. */
export class Supervisor implements AsyncDisposable {
  readonly #process: ChildProcess;
  readonly #replies: AsyncIterator<string>;
  readonly #monitor: ProcessMonitor;

  /** @param onListener For an agent's supervisor: receives a server for each port, in the sandbox's network namespace. */
  constructor(
    spawn: (stdio: SupervisorStdio) => ChildProcess,
    onListener?: (port: number, server: Server) => void,
  ) {
    // With these locks, a timed step also excludes the steps of this user's other processes.
    const lockFds = ["queue.lock", "cores.lock"].map((name) =>
      openSync(join(openUserDirectory(), name), constants.O_CREAT | constants.O_RDWR, 0o600),
    );
    try {
      this.#process = spawn([
        "pipe",
        "pipe",
        "pipe",
        ...lockFds,
        ...(onListener ? (["pipe", "ipc"] as const) : []),
      ]);
    } finally {
      for (const fd of lockFds) closeSync(fd);
    }
    if (onListener) {
      this.#process.on("message", (port, server) => onListener(port as number, server as Server));
      this.agentStream.on("error", () => {});
    }
    this.#monitor = new ProcessMonitor(this.#process);
    // A failed write is followed by the process's exit.
    this.#process.stdin!.on("error", () => {});
    this.#replies = createInterface({ input: this.#process.stdout! })[Symbol.asyncIterator]();
  }

  get agentStream(): Duplex {
    return this.#process.stdio.at(AGENT_STREAM_FD) as Duplex;
  }

  get isRunning(): boolean {
    return this.#process.exitCode === null && this.#process.signalCode === null && !this.#process.killed;
  }

  /** After an abort, rejects once all of the step's processes have exited. */
  async run(
    request: StepRequest,
    signal: AbortSignal,
    onNotice?: (notice: LockNotice) => void,
  ): Promise<StepReply> {
    signal.throwIfAborted();
    using _listener = addAbortListener(signal, () => void this[Symbol.asyncDispose]());
    this.#process.stdin!.write(`${JSON.stringify(request)}\n`);
    let line = await this.#replies.next();
    for (; line.value?.startsWith('{"notice"'); line = await this.#replies.next())
      onNotice?.(JSON.parse(line.value).notice);
    const { value, done } = line;
    if (done) await this.#monitor.exited;
    signal.throwIfAborted();
    const reply = done ? { error: this.#monitor.stderrTail.trim().split("\n").at(-1) } : JSON.parse(value);
    if (reply && "error" in reply) throw createSupervisorError(reply.error || "its supervisor was killed");
    return reply ?? CRASH_REPLY;
  }

  [Symbol.asyncDispose](): Promise<void> {
    this.#process.kill("SIGTERM");
    return this.#monitor.exited;
  }
}

function createSupervisorError(detail: string): SetupError {
  const fix = detail.includes("mount overlay")
    ? "use Linux 5.11 or newer, and set SCIENCE_AGENT_EVOLVE_BUILD_DIR to a directory on ext4, XFS, Btrfs or tmpfs"
    : "allow nested user namespaces (for a container, see docs/deployment.md)";
  return new SetupError(
    `The sandbox for commands does not work (${detail})`,
    `${fix}; or ${SANDBOX_NONE_FIX}`,
  );
}
