import { applyPatch, parsePatch, type StructuredPatch } from "diff";
import { getErrorMessage, Refusal } from "../util/errors.js";
import { type Candidate, hasOnlyMainFile, MAIN_FILE } from "./candidate.js";

/**
 * Applies a patch of `git diff`, `diff -u` or `evolve diff` exactly, or throws a `Refusal`. Paths are relative to
 * the task's directory, and are ignored if `base` is a single unnamed file. `shouldApply` selects the files'
 * patches by their old and new paths.
 */
export function applyUnifiedDiff(
  base: Candidate,
  patch: string,
  shouldApply: (paths: string[]) => boolean = () => true,
): Candidate {
  const filePatches = parseFilePatches(patch).filter((filePatch) =>
    shouldApply(getPaths(filePatch).filter((path) => path !== undefined)),
  );
  const isUnnamed = hasOnlyMainFile(base);
  if (isUnnamed && filePatches.length > 1)
    throw rejectPatch(`changes ${filePatches.length} files, but the task has one editable file`);
  const files = new Map(Object.entries(base.files));
  for (const filePatch of filePatches) {
    const [oldPath, newPath] = isUnnamed ? [MAIN_FILE, MAIN_FILE] : getPaths(filePatch);
    const name = isUnnamed ? "the program" : (oldPath ?? newPath);
    const source = oldPath === undefined ? "" : files.get(oldPath);
    if (source === undefined) throw rejectPatch(`changes ${oldPath}, which is not an editable file`);
    if (newPath !== undefined && newPath !== oldPath && files.has(newPath))
      throw rejectPatch(`adds ${newPath}, which exists`);
    const patched = filePatch.isBinary ? false : applyPatch(source, filePatch);
    if (patched === false) throw rejectPatch(`does not apply to ${name}`);
    if (oldPath !== undefined && !filePatch.isCopy && (newPath !== oldPath || filePatch.isRename))
      files.delete(oldPath);
    if (newPath !== undefined) files.set(newPath, patched);
  }
  return { files: Object.fromEntries(files) };
}

function parseFilePatches(patch: string): StructuredPatch[] {
  let filePatches: StructuredPatch[];
  try {
    filePatches = parsePatch(patch).filter(({ hunks, isGit }) => isGit || hunks.length > 0);
  } catch (error) {
    throw rejectPatch(`is malformed (${getErrorMessage(error)})`);
  }
  if (filePatches.length === 0) throw rejectPatch("has no hunk of a unified diff");
  return filePatches;
}

/** The old path of an added file and the new path of a deleted one are undefined. */
function getPaths({
  oldFileName = "",
  newFileName = "",
  isCreate,
  isDelete,
}: StructuredPatch): (string | undefined)[] {
  const names = [isCreate ? "/dev/null" : oldFileName, isDelete ? "/dev/null" : newFileName];
  const hasPrefixes = /^(a\/|\/dev\/null$)/.test(names[0]!) && /^(b\/|\/dev\/null$)/.test(names[1]!);
  return names.map((name) => (name === "/dev/null" ? undefined : name.slice(hasPrefixes ? 2 : 0)));
}

function rejectPatch(predicate: string): Refusal {
  return new Refusal("invalid_request", `The patch ${predicate}.`);
}
