import {
  accessSync,
  appendFileSync,
  constants,
  existsSync,
  fstatSync,
  mkdirSync,
  mkdtempSync,
  realpathSync,
  rmSync,
  statSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, resolve } from "node:path";
import type { Settings } from "../config/settings.js";
import { getRunDirectoryPath } from "../service/directories.js";
import { createWriteError } from "../util/errors.js";
import { isDirectory, isSameFile } from "../util/paths.js";

/**
 * Resolves `requestedPath` and checks that it is writable, before any work starts. The default is `fileName` in
 * the run's directory, where it overwrites no user file and changes no workspace.
 */
export function resolveOutputPath(
  settings: Settings,
  id: string,
  fileName: string,
  requestedPath: string | undefined,
): string {
  if (!requestedPath) return join(getRunDirectoryPath(settings, id), fileName);
  const namesDirectory = requestedPath.endsWith("/") || isDirectory(requestedPath);
  const path = namesDirectory ? resolve(requestedPath, fileName) : resolve(requestedPath);
  mkdirSync(dirname(path), { recursive: true });
  accessSync(existsSync(path) ? path : dirname(path), constants.W_OK);
  return path;
}

/** Creates the parent directory, since a run on a server has no local run directory. */
export function writeOutputFile(path: string, content: string | Uint8Array): void {
  try {
    mkdirSync(dirname(path), { recursive: true });
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats?.isFile()) {
      writeFileSync(path, content);
      return;
    }
    // Writing past the end first makes a full disk fail before any of the old content is lost.
    const bytes = Buffer.from(content);
    try {
      appendFileSync(path, bytes.subarray(stats.size));
    } finally {
      if (statSync(path).size < bytes.length) truncateSync(path, stats.size);
    }
    writeFileSync(path, bytes, { flag: "r+" });
    truncateSync(path, bytes.length);
  } catch (error) {
    throw createWriteError(path, error);
  }
}

export function assertNotTaskFile(taskPaths: string[], path: string): void {
  if (isSameFile(path, taskPaths))
    throw new Error(
      `${path} is part of the task, so the result cannot be written there. Pass another --out.`,
    );
}

/** The files that standard output and standard error are redirected to. */
export function listRedirectedOutputs(): string[] {
  return [1, 2].flatMap((descriptor) => {
    try {
      return fstatSync(descriptor).isFile() ? realpathSync(`/dev/fd/${descriptor}`) : [];
    } catch {
      // The file is deleted, or outside this user's or container's view, so it is not among a task's inputs.
      return [];
    }
  });
}

/** Creates a directory that is removed when the process exits. */
export function createProcessTempDirectory(): string {
  const path = mkdtempSync(join(tmpdir(), "evolve-"));
  process.once("exit", () => rmSync(path, { recursive: true, force: true }));
  return path;
}
