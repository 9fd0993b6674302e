import { type ChildProcess, execFile, type IOType, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { existsSync, lstatSync, readlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Duplex, Writable } from "node:stream";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { getErrorCode, getErrorMessage } from "../util/errors.js";
import { HARNESS_DIRECTORY, isWithinAny, listOutermostPaths } from "../util/paths.js";
import { registerNetworkSandbox, SANDBOX_HOSTNAME_ARGUMENTS } from "./network-registry.js";
import { NAMESPACES_FIX, SetupError } from "./setup-error.js";

const SYSTEM_PATHS = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives", "/etc/ld.so.cache"];
const DEVICES = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
/** For name resolution and certificate verification. */
const NETWORK_FILES = [
  "resolv.conf",
  "hosts",
  "nsswitch.conf",
  "ssl/certs",
  "pki/ca-trust",
  "pki/tls/certs",
].map((name) => `/etc/${name}`);
const DEVICE_SYMLINKS = {
  "/dev/shm": "/tmp",
  "/dev/fd": "/proc/self/fd",
  "/dev/stdin": "/proc/self/fd/0",
  "/dev/stdout": "/proc/self/fd/1",
  "/dev/stderr": "/proc/self/fd/2",
};
/** The running Node binary, which some distributions link against the libraries in its prefix. */
export const NODE_FILES = [process.execPath, join(process.execPath, "../../lib")];
export const NOBODY_ID = 65534;
export const HARNESS_MOUNT = { at: "/harness", from: HARNESS_DIRECTORY };
/** A range that neither Debian nor systemd assigns, within the 65,536 ids that a container has. */
const UNASSIGNED_USER_IDS = [60_706, 61_184] as const;
/** For overlays whose files belong to root and to nobody, and for killing nobody's processes. */
const SUPERVISOR_CAPABILITIES = ["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "SETPCAP"];
/** The releases of bubblewrap that added the newest options in use: `--ro-bind-try`, and `--size` for a tmpfs. */
const MINIMUM_VERSIONS = { basic: "0.3.1", sizedTmpfs: "0.7.0" };
const FIXES = {
  container: "docker compose up  # see docs/deployment.md",
  install: "sudo apt-get install bubblewrap",
  upgrade: `install bubblewrap ${MINIMUM_VERSIONS.sizedTmpfs} or newer (Debian 12, Ubuntu 24.04 and conda-forge have it), and set SCIENCE_AGENT_EVOLVE_BWRAP to its path`,
};
/**
 * System calls that no candidate needs: they access other processes, keep state in the kernel, allocate
 * memory that no process is charged for, or expose a large kernel attack surface. Numbers: [x64, arm64].
 */
const DENIED_SYSCALLS = {
  ptrace: [101, 117],
  process_vm_readv: [310, 270],
  process_vm_writev: [311, 271],
  add_key: [248, 217],
  request_key: [249, 218],
  keyctl: [250, 219],
  shmget: [29, 194],
  msgget: [68, 186],
  semget: [64, 190],
  memfd_create: [319, 279],
  memfd_secret: [447, 447],
  bpf: [321, 280],
  perf_event_open: [298, 241],
  userfaultfd: [323, 282],
  io_uring_setup: [425, 425],
  syslog: [103, 116],
} as const;
const MOUNT_SYSCALLS = { mount: [165, 40], fsopen: [430, 430] } as const;
const ARCHITECTURES: Partial<Record<NodeJS.Architecture, { audit: number; column: 0 | 1 }>> = {
  x64: { audit: 0xc000003e, column: 0 },
  arm64: { audit: 0xc00000b7, column: 1 },
};
const [LOAD, JUMP_IF_EQUAL, JUMP_IF_AT_LEAST, RETURN] = [0x20, 0x15, 0x35, 0x06];
const [NUMBER_OFFSET, ARCHITECTURE_OFFSET] = [0, 4];
const X32_SYSCALL_BIT = 0x40000000;
const ALLOW = 0x7fff0000;
/** ENOSYS, which makes libraries use their fallback. */
const DENY = 0x00050000 | 38;

/** A host path, read-only by default; a writable tmpfs of `size` bytes; a symbolic link; or an empty directory. */
export type Mount = { at: string } & (
  | { from: string; isWritable?: boolean }
  | { size: number }
  | { link: string }
  | { isEmpty: true }
);

export interface BubblewrapSpec {
  /** Host paths to mount read-only at the same path. Missing ones are skipped. */
  expose: string[];
  mounts?: Mount[];
  /** Share the host's network. */
  network?: boolean;
  /** Device files to expose. Their drivers' libraries read /sys, so that is exposed too. */
  devices?: string[];
  /** Let the program mount file systems, in namespaces of its own. */
  allowsNesting?: boolean;
  /** Under root, leave it to the program to drop `SUPERVISOR_CAPABILITIES` and to switch to nobody. */
  isSupervisor?: boolean;
  /** Run the program as PID 1, which no other process in the sandbox can signal. */
  isInit?: boolean;
  /** Under root, switch to a random unassigned uid, since RLIMIT_NPROC counts the tasks of all sandboxes with one uid. */
  hasOwnUser?: boolean;
  env?: Record<string, string>;
  stdio: (IOType | "ipc" | Duplex | number)[];
}

/** Starts programs in bubblewrap: a read-only allowlist, no network, no environment, no capabilities. */
export class BubblewrapSandbox {
  /** @param hiddenDirectories Directories that stay hidden even if they lie within a system directory. */
  private constructor(
    private readonly bwrap: string,
    private readonly hiddenDirectories: string[],
    readonly version: string,
  ) {}

  /** Returns a sandbox that passed a test launch, or the reason why bubblewrap is unavailable. */
  static async open(bwrap: string, hiddenDirectories: string[]): Promise<BubblewrapSandbox | SetupError> {
    if (process.platform !== "linux")
      return new SetupError(`bubblewrap requires Linux, not ${process.platform}`, FIXES.container);
    try {
      const { stdout } = await promisify(execFile)(bwrap, ["--version"]);
      const sandbox = new BubblewrapSandbox(bwrap, hiddenDirectories, stdout.trim().split(" ").at(-1)!);
      sandbox.requireVersion("basic");
      const child = sandbox.spawn(["/bin/true"], { expose: [], stdio: ["ignore", "ignore", "pipe"] });
      const [[code], stderr] = await Promise.all([once(child, "close"), text(child.stderr!)]);
      if (code === 0) return sandbox;
      return new SetupError(
        `bubblewrap cannot start a sandbox on this machine (${stderr.trim()})`,
        NAMESPACES_FIX,
      );
    } catch (error) {
      if (error instanceof SetupError) return error;
      const problem =
        getErrorCode(error) === "ENOENT"
          ? "is not installed"
          : `does not run (${getErrorMessage(error).trim()})`;
      return new SetupError(`bubblewrap ${problem}`, FIXES.install);
    }
  }

  /** Throws a `SetupError` if bubblewrap is too old for `feature`. */
  requireVersion(feature: keyof typeof MINIMUM_VERSIONS): void {
    const minimum = MINIMUM_VERSIONS[feature];
    if (this.version.localeCompare(minimum, "en", { numeric: true }) >= 0) return;
    const consumer = feature === "basic" ? "the sandbox" : "Python's cold path";
    throw new SetupError(
      `bubblewrap ${this.version} is older than ${minimum}, which ${consumer} needs`,
      FIXES.upgrade,
    );
  }

  /** Whether sandboxed programs can read `path`, which is a real path on the host. */
  isExposed(path: string): boolean {
    return isSystemPath(path) && !isWithinAny(path, this.#getMaskedPaths());
  }

  /** All processes in the sandbox are killed when the returned process, or this one, exits. */
  spawn(command: string[], spec: BubblewrapSpec): ChildProcess {
    if (spec.mounts?.some((mount) => "size" in mount)) this.requireVersion("sizedTmpfs");
    const filterFd = spec.stdio.length;
    const args = [
      ...["--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"],
      ...(spec.network ? [] : ["--unshare-net"]),
      ...["--die-with-parent", "--new-session", ...SANDBOX_HOSTNAME_ARGUMENTS, "--seccomp", String(filterFd)],
      ...(spec.isInit ? ["--as-pid-1"] : []),
      ...this.#buildFileSystemArguments(spec),
      ...(spec.env?.PATH ? ["--setenv", "PATH", spec.env.PATH] : ["--unsetenv", "PATH"]),
      ...buildUnprivilegedCommand(command, spec),
    ];
    const child = spawn(this.bwrap, args, {
      // Not passed as arguments, which every user of the machine can read.
      env: { ...spec.env, PATH: process.env.PATH },
      stdio: [...spec.stdio, "pipe"],
      // The parent process handles Ctrl-C.
      detached: true,
    });
    if (spec.network) registerNetworkSandbox(child);
    // If bubblewrap exits before it reads the filter, its exit status reports the cause.
    (child.stdio[filterFd] as Writable | undefined)
      ?.on("error", () => {})
      .end(buildSeccompFilter(spec.allowsNesting));
    return child;
  }

  #buildFileSystemArguments({ expose, mounts = [], network, devices = [] }: BubblewrapSpec): string[] {
    const exposedPaths = [
      ...expose,
      ...(network ? NETWORK_FILES : []),
      ...(devices.length > 0 ? ["/sys"] : []),
    ];
    return [
      // By default, bubblewrap makes a mount's parent directories private to the invoking user.
      ...["/etc", "/dev", "/tmp", "/empty"].flatMap((path) => ["--dir", path]),
      ...SYSTEM_PATHS.filter(existsSync).flatMap((path) =>
        lstatSync(path).isSymbolicLink()
          ? ["--symlink", readlinkSync(path), path]
          : ["--ro-bind", path, path],
      ),
      ...this.#getMaskedPaths().flatMap((path) => ["--tmpfs", path]),
      ...["--proc", "/proc"],
      ...[...DEVICES, ...devices].flatMap((path) => ["--dev-bind", path, path]),
      ...Object.entries(DEVICE_SYMLINKS).flatMap(([link, target]) => ["--symlink", target, link]),
      ...exposedPaths
        .filter((path) => !this.isExposed(path))
        .flatMap((path) => ["--dir", dirname(path), "--ro-bind-try", path, path]),
      ...mounts.flatMap(buildMountArguments),
      ...[...this.#getMaskedPaths(), "/"].flatMap((path) => ["--remount-ro", path]),
      ...["--chdir", "/"],
    ];
  }

  #getMaskedPaths(): string[] {
    return listOutermostPaths(
      this.hiddenDirectories.filter((path) => isSystemPath(path) && existsSync(path)),
    );
  }
}

function buildMountArguments(mount: Mount): string[] {
  if ("size" in mount) return ["--perms", "0777", "--size", String(mount.size), "--tmpfs", mount.at];
  if ("isEmpty" in mount) return ["--dir", mount.at];
  const source =
    "from" in mount ? [mount.isWritable ? "--bind" : "--ro-bind", mount.from] : ["--symlink", mount.link];
  return ["--dir", dirname(mount.at), ...source, mount.at];
}

export function isSystemPath(path: string): boolean {
  return isWithinAny(path, SYSTEM_PATHS);
}

/**
 * A user namespace does not confine root: the kernel exempts it from the process limit, and it owns
 * /proc/sys. So root sets up the sandbox and then switches to nobody. Nested namespaces require the new
 * /proc.
 */
function buildUnprivilegedCommand(
  command: string[],
  { allowsNesting, isSupervisor, hasOwnUser }: BubblewrapSpec,
): string[] {
  if (process.getuid?.() !== 0) return ["--unshare-user", "--cap-drop", "ALL", "--", ...command];
  const capabilities = ["SYS_ADMIN", "SETUID", "SETGID", ...(isSupervisor ? SUPERVISOR_CAPABILITIES : [])];
  const capabilityArguments = capabilities.flatMap((name) => ["--cap-add", `CAP_${name}`]);
  const userId = hasOwnUser ? randomInt(...UNASSIGNED_USER_IDS) : NOBODY_ID;
  const switchUserCommand = ["/usr/bin/unshare", "--setuid", `${userId}`, "--setgid", `${NOBODY_ID}`];
  const procArguments = allowsNesting ? ["--mount-proc"] : [];
  const wrapper = isSupervisor ? [] : [...switchUserCommand, ...procArguments, "--"];
  return ["--cap-drop", "ALL", ...capabilityArguments, "--", ...wrapper, ...command];
}

type Instruction = [code: number, skipIfTrue: number, skipIfFalse: number, operand: number];

/** A classic BPF program, as `bwrap --seccomp` reads it. */
export function buildSeccompFilter(allowsMount = false): Buffer {
  const architecture = ARCHITECTURES[process.arch];
  if (!architecture) throw new Error(`the seccomp filter supports x64 and arm64, not ${process.arch}`);
  const numbers = Object.values(
    allowsMount ? DENIED_SYSCALLS : { ...DENIED_SYSCALLS, ...MOUNT_SYSCALLS },
  ).map((row) => row[architecture.column]);
  const program: Instruction[] = [
    [LOAD, 0, 0, ARCHITECTURE_OFFSET],
    [JUMP_IF_EQUAL, 0, numbers.length + 3, architecture.audit],
    [LOAD, 0, 0, NUMBER_OFFSET],
    [JUMP_IF_AT_LEAST, numbers.length + 1, 0, X32_SYSCALL_BIT],
    ...numbers.map((number, index): Instruction => [JUMP_IF_EQUAL, numbers.length - index, 0, number]),
    [RETURN, 0, 0, ALLOW],
    [RETURN, 0, 0, DENY],
  ];
  const words = program.flatMap(([code, skipIfTrue, skipIfFalse, operand]) => [
    code | (skipIfTrue << 16) | (skipIfFalse << 24),
    operand,
  ]);
  return Buffer.from(Uint32Array.from(words).buffer);
}
