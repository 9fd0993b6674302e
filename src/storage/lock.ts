import { lstatSync, readFileSync, readlinkSync, renameSync, symlinkSync, unlinkSync } from "node:fs";
import { hostname } from "node:os";
import { getErrorCode } from "../util/errors.js";
import { sha256 } from "../util/hash.js";

/** A process in another PID namespace is presumed dead after this long without a heartbeat. */
const HEARTBEAT_TIMEOUT_MS = 24 * 3_600_000;
export const HEARTBEAT_INTERVAL_MS = 10 * 60_000;

/** Distinguishes this process from earlier ones with the same PID. */
const LOCAL_PROCESS_ID = getLocalProcessId(process.pid)!;

/** Identifies this machine, or this container. */
const PID_NAMESPACE_ID = sha256(
  `${hostname()} ${process.platform === "linux" ? readlinkSync("/proc/self/ns/pid") : ""}`,
).slice(0, 12);

/** Unique among all processes that may share a disk. */
export const PROCESS_ID = `${LOCAL_PROCESS_ID}+${PID_NAMESPACE_ID}`;

/** Checks only the current PID namespace. */
export function isProcessRunning(processId: string): boolean {
  return getLocalProcessId(Number.parseInt(processId, 10)) === processId.split("+")[0];
}

/** For deciding what to delete: a process in another PID namespace counts if any of `paths` changed recently. */
export function mayBeRunning(processId: string, ...paths: string[]): boolean {
  const [, namespaceId = PID_NAMESPACE_ID] = processId.split("+");
  if (namespaceId === PID_NAMESPACE_ID) return isProcessRunning(processId);
  const since = Date.now() - HEARTBEAT_TIMEOUT_MS;
  return paths.some((path) => (lstatSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) > since);
}

/** Returns a live process's PID and, on Linux, its start time, since PIDs are reused. */
function getLocalProcessId(pid: number): string | undefined {
  try {
    if (process.platform !== "linux") return process.kill(pid, 0) && String(pid);
    const stat = readFileSync(`/proc/${pid}/stat`, "utf8");
    const fields = stat.slice(stat.lastIndexOf(")") + 2).split(" ");
    return fields[0] === "Z" ? undefined : `${pid}-${fields[19]}`;
  } catch {
    return undefined;
  }
}

/** A lock is a symlink to its owner's `PROCESS_ID`: creating it is atomic and needs no disk block. */
export function tryAcquireLock(path: string): boolean {
  try {
    symlinkSync(PROCESS_ID, path);
    return true;
  } catch (error) {
    if (getErrorCode(error) !== "EEXIST") throw error;
  }
  const owner = readLockOwner(path);
  if (owner !== undefined && isProcessRunning(owner)) return false;
  // Of the processes that find the owner dead, only the one with the takeover lock may replace it.
  const takeoverLockPath = `${path}~`;
  if (!tryAcquireLock(takeoverLockPath)) return false;
  if (owner !== undefined && readLockOwner(path) === owner) {
    renameSync(takeoverLockPath, path);
    return true;
  }
  unlinkSync(takeoverLockPath);
  return tryAcquireLock(path);
}

/** Returns undefined if `path` does not exist, and "" if it is not a symlink. */
export function readLockOwner(path: string): string | undefined {
  try {
    return readlinkSync(path);
  } catch (error) {
    return getErrorCode(error) === "EINVAL" ? "" : undefined;
  }
}
