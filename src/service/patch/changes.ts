import { readFileSync, statSync } from "node:fs";
import { dirname, join, relative } from "node:path";
import type { TaskFiles } from "../../contract/request.js";
import { type Candidate, findSource, listChanges, MAIN_FILE } from "../../core/candidate.js";
import { restoreLineEndings, toPlainText } from "../../proposers/model/line-endings.js";

export interface FileChange {
  /** From the task's directory. */
  path: string;
  /** Null if the file is added. */
  before: string | null;
  /** Null if the file is deleted. */
  after: string | null;
}

export function getTaskDirectory({ directory, seed }: TaskFiles): string {
  return directory ?? dirname(seed);
}

/** With `taskFiles`, the only file of a task that is not a repository gets its seed's path, and its encoding in `directory`. */
export function listFileChanges(
  before: Candidate,
  after: Candidate,
  taskFiles?: TaskFiles,
  directory = taskFiles && getTaskDirectory(taskFiles),
): FileChange[] {
  const changes = listChanges(before, after).map(([path, text]) => ({
    path,
    before: findSource(before, path),
    after: text,
  }));
  if (!taskFiles || taskFiles.seed === taskFiles.directory) return changes;
  const seedPath = relative(getTaskDirectory(taskFiles), taskFiles.seed);
  return changes.map((change) =>
    change.path === MAIN_FILE ? toSeedChange(change, seedPath, directory!) : change,
  );
}

function toSeedChange(change: FileChange, path: string, directory: string): FileChange {
  const seed = join(directory, path);
  const original = statSync(seed, { throwIfNoEntry: false })?.isFile() ? readFileSync(seed, "utf8") : "";
  // A test gate's seed is not normalized when it is loaded.
  if (toPlainText(original) === original || toPlainText(change.before!) !== change.before)
    return { ...change, path };
  return {
    path,
    before: restoreLineEndings(original, change.before!),
    after: restoreLineEndings(original, toPlainText(change.after!)),
  };
}
