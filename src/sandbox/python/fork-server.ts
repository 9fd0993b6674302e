import type { ChildProcess } from "node:child_process";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Duplex } from "node:stream";
import type { SandboxPermissions } from "../../config/settings.js";
import {
  type JobOutcome,
  MAX_OUTPUT_BYTES,
  MAX_RESULT_BYTES,
  OUTPUT_TAIL_BYTES,
  type PythonJob,
} from "../../core/sandbox.js";
import { isWithin } from "../../util/paths.js";
import { truncateMiddle } from "../../util/text.js";
import {
  type BubblewrapSandbox,
  type BubblewrapSpec,
  HARNESS_MOUNT,
  type Mount,
  NODE_FILES,
} from "../bubblewrap.js";
import { ProcessMonitor } from "../process-monitor.js";
import { INTERPRETER_FIX, NAMESPACES_FIX, SetupError } from "../setup-error.js";
import { joinSearchPaths, SYSTEM_SEARCH_PATH } from "../toolchain.js";
import type { VirtualEnvironment } from "./environments.js";
import { type JobFraming, SupervisorChannel } from "./protocol.js";

const FIRST_CHANNEL_FD = 3;
const THREAD_COUNT_VARIABLES = ["OMP", "OPENBLAS", "MKL", "NUMEXPR", "NUMBA"].map(
  (name) => `${name}_NUM_THREADS`,
);
/** Mirrored in src/sandbox/harness/evolve_harness/errors.py. */
const ERROR_LINE_PATTERN = /^evolve-harness-error (denied|kernel|interpreter|unexpected) (.*)$/m;

export interface ForkServerSpec {
  environment: VirtualEnvironment;
  preload: string[];
  supervisorCount: number;
  /** Whether each evaluation creates its own namespaces. If false, the server must run only one job. */
  isNested: boolean;
  mounts: BubblewrapSpec["mounts"];
  /** For an isolated job on the cold path: "pipe" for the workers' sandbox, and its `peer` for the evaluator's. */
  peer?: "pipe" | Duplex;
}

/** A sandboxed Python process with its libraries imported, which forks for each evaluation. */
export class ForkServer implements AsyncDisposable {
  readonly #environment: VirtualEnvironment;
  readonly exited: Promise<void>;
  readonly #process: ChildProcess;
  readonly #monitor: ProcessMonitor;
  readonly #channels: SupervisorChannel[];
  /** A stack, so that only as many supervisors start as are needed at once. */
  readonly #idleChannels: SupervisorChannel[];

  constructor(
    bubblewrap: BubblewrapSandbox,
    { environment, preload, supervisorCount, isNested, mounts = [], peer }: ForkServerSpec,
    grants: SandboxPermissions,
  ) {
    this.#environment = environment;
    const limits = {
      maxOutputBytes: MAX_OUTPUT_BYTES,
      outputTailBytes: OUTPUT_TAIL_BYTES,
      maxReportBytes: MAX_RESULT_BYTES,
    };
    const { network, devices, env } = grants;
    const { expose, extraMounts, links } = resolveMounts([...environment.directories, ...NODE_FILES], grants);
    const config = JSON.stringify({ preload, supervisorCount, nested: isNested, network, links, ...limits });
    this.#process = bubblewrap.spawn(
      [join(environment.bin, "python"), "-B", "-m", "evolve_harness", config],
      {
        expose,
        network,
        devices,
        mounts: [HARNESS_MOUNT, ...mounts, ...extraMounts],
        env: {
          PYTHONHASHSEED: "0",
          PYTHONDONTWRITEBYTECODE: "1",
          HOME: "/tmp",
          USER: "nobody",
          LANG: "C.UTF-8",
          ...Object.fromEntries(THREAD_COUNT_VARIABLES.map((name) => [name, "1"])),
          ...env,
          PATH: joinSearchPaths(environment.bin, env.PATH, dirname(process.execPath), SYSTEM_SEARCH_PATH),
          PYTHONPATH: joinSearchPaths(HARNESS_MOUNT.at, env.PYTHONPATH),
        },
        allowsNesting: isNested,
        isInit: !isNested,
        hasOwnUser: !isNested,
        stdio: [
          "ignore",
          "ignore",
          "pipe",
          ...Array<"pipe">(supervisorCount).fill("pipe"),
          ...(peer ? [peer] : []),
        ],
      },
    );
    this.#monitor = new ProcessMonitor(this.#process);
    this.exited = this.#monitor.exited;
    const streams = this.#process.stdio.slice(FIRST_CHANNEL_FD, FIRST_CHANNEL_FD + supervisorCount);
    this.#channels = streams.map((stream) => new SupervisorChannel(stream as Duplex));
    this.#idleChannels = [...this.#channels];
  }

  /** This end of the socket that `ForkServerSpec.peer` has created. */
  get peer(): Duplex {
    return this.#process.stdio[FIRST_CHANNEL_FD + this.#channels.length] as Duplex;
  }

  get isBusy(): boolean {
    return this.#idleChannels.length < this.#channels.length;
  }

  /** Resolves with undefined if the supervisor exited. */
  async run(
    job: PythonJob,
    signal: AbortSignal,
    framing: JobFraming = "whole",
  ): Promise<JobOutcome | undefined> {
    const channel = this.#idleChannels.pop();
    if (!channel) throw new Error(`All ${this.#channels.length} supervisors of the fork server are busy.`);
    try {
      return await channel.run(job, framing, signal);
    } finally {
      this.#idleChannels.push(channel);
    }
  }

  /** Returns why a supervisor exited. Waits for the server to exit, so that its standard error is complete. */
  async readError(): Promise<HarnessError> {
    await this.exited;
    return new HarnessError(this.#monitor.stderrTail, this.#environment);
  }

  [Symbol.asyncDispose](): Promise<void> {
    for (const channel of this.#channels) channel.close();
    this.#process.kill("SIGKILL");
    return this.exited;
  }
}

/**
 * Assigns mount points to the interpreter's `directories` and the operator's `mounts`. Each evaluation gets a
 * new /tmp, so a path below that is mounted elsewhere, and `links` maps the path to its mount point.
 */
function resolveMounts(
  directories: string[],
  { mounts }: SandboxPermissions,
): { expose: string[]; extraMounts: Mount[]; links: Record<string, string> } {
  const isBelowTmp = (path: string): boolean => isWithin(path, "/tmp");
  const temporaryDirectories = directories.filter((path) => isBelowTmp(path) && existsSync(path));
  const links: Record<string, string> = {};
  const requested = [...temporaryDirectories.map((path) => ({ from: path, at: path })), ...mounts];
  const extraMounts = requested
    .toSorted((a, b) => a.at.length - b.at.length)
    .flatMap(({ from, at }): Mount[] => {
      if (!isBelowTmp(at)) return [{ from, at }];
      const linkedAncestor = Object.keys(links).find((path) => isWithin(at, path));
      if (linkedAncestor) return [{ from, at: links[linkedAncestor] + at.slice(linkedAncestor.length) }];
      // The same layout, since a program finds its libraries relative to its real path.
      links[at] = `/relocated${at}`;
      return [
        { from, at: links[at] },
        { link: links[at], at },
      ];
    });
  return { expose: directories.filter((path) => !isBelowTmp(path)), extraMounts, links };
}

/** `startup`: bubblewrap or the interpreter failed before the harness ran. `killed`: there was no output. */
type HarnessErrorReason = "denied" | "kernel" | "interpreter" | "unexpected" | "startup" | "killed";

/** Why a fork server or one of its supervisors exited. */
class HarnessError extends SetupError {
  readonly reason: HarnessErrorReason;
  readonly detail: string;

  constructor(stderr: string, { interpreter }: VirtualEnvironment) {
    const [, reported, message] = ERROR_LINE_PATTERN.exec(stderr) ?? [];
    const lastLine = stderr.split("\n").findLast((line) => /^\S/.test(line));
    const reason = (reported as HarnessErrorReason | undefined) ?? (lastLine ? "startup" : "killed");
    const detail = truncateMiddle(message ?? lastLine ?? "the harness was killed", 300);
    const isRootOnly = process.getuid?.() === 0 && stderr.includes("Permission denied");
    const fixes: Record<HarnessErrorReason, string> = {
      denied: NAMESPACES_FIX,
      kernel: "use Linux 5.3 or newer, with a seccomp profile that allows pidfd_open",
      interpreter: INTERPRETER_FIX,
      unexpected: `check free memory and process limits, or try another interpreter: ${INTERPRETER_FIX}`,
      startup: isRootOnly
        ? `chmod -R a+rX ${interpreter.prefix}  # under root, the sandbox runs as nobody`
        : INTERPRETER_FIX,
      killed: "free some memory, or lower SCIENCE_AGENT_EVOLVE_SLOTS",
    };
    super(`The Python sandbox does not work with ${interpreter.executable}: ${detail}`, fixes[reason]);
    this.reason = reason;
    this.detail = detail;
  }
}
