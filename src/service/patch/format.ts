import { statSync } from "node:fs";
import { join, posix } from "node:path";
import { formatPatch, OMIT_HEADERS, type StructuredPatch, structuredPatch } from "diff";
import type { TaskFiles } from "../../contract/request.js";
import type { Candidate } from "../../core/candidate.js";
import { FatalRunError } from "../../util/errors.js";
import { type FileChange, getTaskDirectory, listFileChanges } from "./changes.js";
import { findGitPrefix } from "./git.js";

export const DIFF_TIMEOUT_MS = 10_000;

/** Throws a `FatalRunError` if the comparison exceeds `DIFF_TIMEOUT_MS`. */
export function computeHunks({ path, before, after }: FileChange): StructuredPatch {
  const options = { context: 3, timeout: DIFF_TIMEOUT_MS };
  const patch = structuredPatch(path, path, before ?? "", after ?? "", undefined, undefined, options);
  if (patch) return patch;
  throw new FatalRunError(`The versions of ${path} differ too much to compare in ${DIFF_TIMEOUT_MS} ms.`);
}

/**
 * Formats `changes` as `git diff` would in `directory`. In a repository, the paths start at its root, since
 * `git apply` in a subdirectory skips any others without an error.
 */
export function formatGitPatch(changes: FileChange[], directory?: string): string {
  const prefix = (directory && findGitPrefix(directory)) ?? "";
  const formatChange = (change: FileChange): string => {
    const { before, after } = change;
    const [oldName, newName] = ["a", "b"].map((side) =>
      quotePath(`${side}/${posix.join(prefix, change.path)}`),
    );
    const lines = [`diff --git ${oldName} ${newName}`];
    if (before === null) lines.push("new file mode 100644");
    if (after === null)
      lines.push(`deleted file mode ${getGitMode(directory && join(directory, change.path))}`);
    if (!before && !after) return `${lines.join("\n")}\n`;
    // A tab ends a name that contains spaces.
    const formatName = (name: string): string => (name.includes(" ") ? `${name}\t` : name);
    lines.push(`--- ${before === null ? "/dev/null" : formatName(oldName!)}`);
    lines.push(`+++ ${after === null ? "/dev/null" : formatName(newName!)}`);
    return [...lines, formatPatch(computeHunks(change), OMIT_HEADERS)].join("\n");
  };
  return changes.map(formatChange).join("");
}

/** The patch from `before` to `after` that `git apply` takes in the task's directory. */
export function formatTaskPatch(
  before: Candidate,
  after: Candidate,
  taskFiles: TaskFiles | undefined,
): string {
  return formatGitPatch(listFileChanges(before, after, taskFiles), taskFiles && getTaskDirectory(taskFiles));
}

/** The mode that git records for the file at `path`. A missing file is not executable. */
export function getGitMode(path: string | undefined): string {
  return path && (statSync(path, { throwIfNoEntry: false })?.mode ?? 0) & 0o100 ? "100755" : "100644";
}

/** A path has no control character, so JSON's escapes are git's. */
function quotePath(path: string): string {
  return /["\\]/.test(path) ? JSON.stringify(path) : path;
}
