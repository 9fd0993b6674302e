import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { open, stat } from "node:fs/promises";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { getErrorCode } from "../util/errors.js";

/** Syncs the content. The name is durable only after `fsyncPath` on its directory. */
export async function writeFileDurable(path: string, content: string, mode = 0o600): Promise<void> {
  const file = await open(path, "wx", mode);
  try {
    await file.writeFile(content);
    await file.sync();
  } finally {
    await file.close();
  }
}

/** Creates `path` for this user alone. Its parents get the default mode, since they may hold public files. */
export function createPrivateDirectory(path: string): void {
  mkdirSync(dirname(path), { recursive: true });
  mkdirSync(path, { recursive: true, mode: 0o700 });
}

export async function fsyncPath(path: string): Promise<void> {
  const file = await open(path, "r");
  await file.sync().finally(() => file.close());
}

/** Resolves to undefined if `operation` rejects with ENOENT. */
export async function ignoreEnoent<Value>(operation: Promise<Value>): Promise<Value | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (getErrorCode(error) === "ENOENT") return undefined;
    throw error;
  }
}

/** `ignoreEnoent` for a blocking call, which reads a small file faster than the thread pool does. */
export function readIfExists<Value>(read: () => Value): Promise<Value | undefined> {
  return ignoreEnoent(Promise.resolve().then(read));
}

export async function getFileSize(path: string): Promise<number | undefined> {
  return (await ignoreEnoent(stat(path)))?.size;
}

/**
 * For many files, `rm` is several times faster than Node's function. This also removes paths longer than PATH_MAX,
 * and directories that lack write permission, as an interrupted build may leave them.
 * @param timeoutMs After this long it resolves, and the removal continues even if this process exits.
 */
export async function removeTree(path: string, timeoutMs?: number): Promise<void> {
  const script = 'rm -rf "$0" || { chmod -R u+rwX "$0"; rm -rf "$0"; }';
  const child = spawn("/bin/sh", ["-c", script, path], { stdio: "ignore", detached: true });
  const timeout = timeoutMs === undefined ? [] : [sleep(timeoutMs, undefined, { ref: false })];
  await Promise.race([once(child, "exit"), ...timeout]);
  child.unref();
}

/** Returns [] if `directory` does not exist. */
export function listDirectory(directory: string): string[] {
  try {
    return readdirSync(directory);
  } catch (error) {
    if (["ENOENT", "ENOTDIR"].includes(getErrorCode(error)!)) return [];
    throw error;
  }
}

/** A reader sees the old content or the new, never a partial write. */
export function writeFileAtomic(path: string, data: string | Uint8Array, mode?: number): void {
  const temporaryPath = `${path}.${randomUUID()}.tmp`;
  try {
    writeFileSync(temporaryPath, data, { mode, flush: true });
    renameSync(temporaryPath, path);
  } finally {
    rmSync(temporaryPath, { force: true });
  }
}

/** Returns undefined if the file is missing, unreadable or not JSON. */
export function readJson(path: string): ReturnType<typeof JSON.parse> {
  try {
    return JSON.parse(readFileSync(path, "utf8"));
  } catch {
    return undefined;
  }
}

/** For a best-effort `action`. */
export function ignoreErrors(action: () => void): void {
  try {
    action();
  } catch {}
}
