import { mkdirSync, mkdtempDisposableSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join, posix } from "node:path";
import { Refusal } from "../../util/errors.js";
import { createConflictError, decodeText, mergeChange, readWorkingFile } from "./apply.js";
import type { FileChange } from "./changes.js";
import { getGitMode } from "./format.js";
import { findGitPrefix, getGitRoot, listGitEntries, readGitLine, runGit, tryReadGitLine } from "./git.js";

export interface BranchCommit {
  commit: string;
  /** The sources whose uncommitted changes were part of the seed, and are therefore in the commit. */
  includedPaths: string[];
  /** The other files of the task's directory that have uncommitted changes. */
  excludedPaths: string[];
}

/**
 * Commits the result on a new branch from HEAD. The working tree, the index and the current branch stay as they are.
 * @param files Every source, whether it changed or not.
 */
export function commitToBranch(
  files: FileChange[],
  directory: string,
  branch: string,
  message: string,
): BranchCommit {
  const prefix = findGitPrefix(directory);
  if (prefix === undefined)
    throw new Error(`--branch needs a git repository, and ${directory} is not in one.`);
  const root = getGitRoot(directory);
  const reference = `refs/heads/${branch}`;
  if (tryReadGitLine(root, ["check-ref-format", "--branch", branch]) !== branch)
    throw new Error(`--branch ${branch} is not a valid branch name.`);
  if (
    tryReadGitLine(root, ["rev-parse", "--verify", reference]) ||
    tryReadGitLine(root, ["symbolic-ref", "HEAD"]) === reference
  )
    throw new Refusal("conflict", `The branch ${branch} already exists. Pass another --branch.`);
  const head = tryReadGitLine(root, ["rev-parse", "--verify", "HEAD"]);
  const uncommittedPaths = listUncommittedPaths(directory);
  const committedModes = listCommittedModes(root, head);
  const changes = files
    .map((file) => ({ file, path: posix.join(prefix, file.path) }))
    .filter(({ file, path }) => file.before !== file.after || uncommittedPaths.has(path));

  // In a private index and working tree, one git process applies the filters and line endings to all files.
  using temporaryDirectory = mkdtempDisposableSync(join(tmpdir(), "evolve-"));
  const workTree = join(temporaryDirectory.path, "tree");
  mkdirSync(workTree);
  const env = {
    GIT_INDEX_FILE: join(temporaryDirectory.path, "index"),
    GIT_WORK_TREE: workTree,
    ...getDefaultIdentity(root),
  };
  const runOnPaths = (args: string[], paths: string[]): Buffer =>
    runGit(root, [...args, "-z", "--stdin"], { env, input: paths.map((path) => `${path}\0`).join("") });
  const isCommittedFile = (path: string): boolean => committedModes.get(path)?.startsWith("100") ?? false;
  runGit(root, ["read-tree", head ?? "--empty"], { env });
  runOnPaths(["checkout-index"], changes.map(({ path }) => path).filter(isCommittedFile));

  const includedPaths: string[] = [];
  const conflictPaths: string[] = [];
  const stagedPaths: string[] = [];
  for (const { file, path } of changes) {
    const committed = isCommittedFile(path) ? decodeText(readFileSync(join(workTree, path))) : null;
    const working = readWorkingFile(join(root, path));
    const hasUncommittedSeed =
      committed !== file.before && (working === file.before || working === file.after);
    if (file.before === file.after && !hasUncommittedSeed) continue;
    const text = hasUncommittedSeed ? file.after : mergeChange(file, committed);
    if (hasUncommittedSeed && uncommittedPaths.delete(path)) includedPaths.push(path);
    if (text === undefined || (committedModes.has(path) && !isCommittedFile(path))) conflictPaths.push(path);
    else {
      writeWorkTreeFile(join(workTree, path), text, committedModes.get(path) ?? getGitMode(join(root, path)));
      stagedPaths.push(path);
    }
  }
  if (conflictPaths.length > 0)
    throw createConflictError(conflictPaths, "Check out the commit that the run started from.");

  runOnPaths(["update-index", "--add", "--remove", "--replace"], stagedPaths);
  const tree = readGitLine(root, ["write-tree"], { env });
  if (head && tree === readGitLine(root, ["rev-parse", `${head}^{tree}`]))
    throw new Refusal("conflict", "HEAD already has the result, so no branch was created.");
  const commit = readGitLine(root, ["commit-tree", tree, ...(head ? ["-p", head] : [])], {
    env,
    input: message,
  });
  // The empty old value makes git reject a branch that has appeared meanwhile.
  runGit(root, ["update-ref", reference, commit, ""], { env });
  return { commit, includedPaths, excludedPaths: [...uncommittedPaths] };
}

/** The paths are from the repository's root. */
function listUncommittedPaths(directory: string): Set<string> {
  const args = [
    "status",
    "--porcelain",
    "-z",
    "--no-renames",
    "--ignore-submodules=dirty",
    "--untracked-files=all",
    "--",
    ".",
  ];
  return new Set(listGitEntries(directory, ...args).map((entry) => entry.slice("XY ".length)));
}

/** The modes of the entries of `head`, by path from the repository's root. */
function listCommittedModes(root: string, head: string | undefined): Map<string, string> {
  const entries = head ? listGitEntries(root, "ls-tree", "-r", "-t", "-z", head) : [];
  return new Map(entries.map((entry) => [entry.slice(entry.indexOf("\t") + 1), entry.split(" ")[0]!]));
}

/** Writes `text` with git's `mode`, or removes the file if `text` is null. */
function writeWorkTreeFile(path: string, text: string | null, mode: string): void {
  rmSync(path, { force: true });
  if (text === null) return;
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, text, { mode: Number.parseInt(mode.slice(-3), 8) });
}

/** A commit fails on a machine where no identity is configured. */
function getDefaultIdentity(root: string): NodeJS.Dict<string> {
  const entries = ["AUTHOR", "COMMITTER"].flatMap((role) =>
    tryReadGitLine(root, ["var", `GIT_${role}_IDENT`])
      ? []
      : [
          [`GIT_${role}_NAME`, "evolve"],
          [`GIT_${role}_EMAIL`, "evolve@localhost"],
        ],
  );
  return Object.fromEntries(entries);
}
