import { isUtf8 } from "node:buffer";
import { randomBytes } from "node:crypto";
import {
  chmodSync,
  lstatSync,
  mkdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { applyPatch } from "diff";
import { createWriteError, Refusal } from "../../util/errors.js";
import { isWithin, resolveLinks } from "../../util/paths.js";
import type { FileChange } from "./changes.js";
import { computeHunks } from "./format.js";

/** A file's text, null if there is no file, or undefined if it can't be patched. */
export type FileContent = string | null | undefined;

/** Returns `current` with `change` applied, or undefined if they conflict. Applying it twice changes nothing more. */
export function mergeChange(change: FileChange, current: FileContent): FileContent {
  const { before, after } = change;
  if (current === before || current === after) return after;
  if (typeof current !== "string" || before === null || after === null) return undefined;
  const applyChange = (each: FileChange): string | false =>
    applyPatch(current, computeHunks(each), { autoConvertLineEndings: false });
  const merged = applyChange(change);
  const isApplied = applyChange({ ...change, before: after, after: before }) !== false;
  // If both directions apply, the hunks' context does not identify their location.
  if (merged === false) return isApplied ? current : undefined;
  return isApplied ? undefined : merged;
}

export function decodeText(content: Buffer): FileContent {
  return isUtf8(content) ? content.toString() : undefined;
}

export function readWorkingFile(path: string): FileContent {
  try {
    return lstatSync(path, { throwIfNoEntry: false }) ? decodeText(readFileSync(path)) : null;
  } catch {
    return undefined;
  }
}

export function createConflictError(paths: string[], advice: string): Refusal {
  return new Refusal(
    "conflict",
    `The result conflicts with later edits of ${paths.join(", ")}, so nothing was changed. ${advice}`,
  );
}

/** Applies all of `changes` to the files of `directory`, or none on a conflict. Returns those that changed a file. */
export function applyChanges(changes: FileChange[], directory: string): FileChange[] {
  const merged = changes.map((change) => {
    const before = readWorkingFile(join(directory, change.path));
    return { path: change.path, before, after: mergeChange(change, before) };
  });
  const conflictPaths = merged.flatMap(({ path, after }) => (after === undefined ? path : []));
  if (conflictPaths.length > 0)
    throw createConflictError(
      conflictPaths,
      "Undo those edits, or apply the rest with: evolve diff | git apply --reject",
    );
  const pending = (merged as FileChange[]).filter(({ before, after }) => before !== after);
  for (const { path, before } of pending) if (before === null) assertInside(path, directory);

  // Every file is written before any is replaced, so that a full disk or a read-only directory loses nothing.
  using cleanup = new DisposableStack();
  const commits = pending.map(({ path, before, after }) => {
    const link = join(directory, path);
    if (after === null) return () => rmSync(link);
    const target = before === null ? link : realpathSync(link);
    const temporaryPath = join(dirname(target), `.evolve-${randomBytes(6).toString("hex")}`);
    try {
      mkdirSync(dirname(target), { recursive: true });
      cleanup.defer(() => rmSync(temporaryPath, { force: true }));
      writeFileSync(temporaryPath, after, { flag: "wx" });
      if (before !== null) chmodSync(temporaryPath, statSync(target).mode);
    } catch (error) {
      throw createWriteError(target, error);
    }
    return () => renameSync(temporaryPath, target);
  });
  for (const commit of commits) commit();
  return pending;
}

/** A candidate chooses the path of a new file, and one of its parents may be a symbolic link. */
function assertInside(path: string, directory: string): void {
  if (!isWithin(resolveLinks(join(directory, path)), realpathSync(directory)))
    throw new Refusal(
      "conflict",
      `The new file ${path} would be outside ${directory}, so nothing was changed.`,
    );
}
