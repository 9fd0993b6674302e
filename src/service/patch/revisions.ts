import { isUtf8 } from "node:buffer";
import { cpSync, existsSync, readFileSync, realpathSync } from "node:fs";
import { basename, join, relative } from "node:path";
import { isDependencyDirectory, SKIPPED_NAME_PATTERN } from "../../storage/snapshot-writer.js";
import { isWithin } from "../../util/paths.js";
import { getGitRoot, listGitEntries, runGit, tryReadGitLine } from "./git.js";

interface Checkout {
  root: string;
  checkoutRoot: string;
}

/** Returns the commit's hash. `flag` names the option in an error. */
export function resolveCommit(directory: string, revision: string, flag: string): string {
  const args = ["rev-parse", "--verify", "--end-of-options", `${revision}^{commit}`];
  const hash = tryReadGitLine(directory, args);
  if (hash) return hash;
  throw new Error(`${flag} is ${revision}, which is not a commit of a git repository at ${directory}.`);
}

/** Writes the files of `commit` below `tempDirectory`, without changing the repository. Returns both roots. */
export function checkOutCommit(directory: string, commit: string, tempDirectory: string): Checkout {
  const root = getGitRoot(directory);
  const checkoutRoot = join(tempDirectory, "base", basename(root));
  const env = { GIT_INDEX_FILE: join(tempDirectory, "index") };
  runGit(root, ["read-tree", commit], { env });
  runGit(root, ["checkout-index", "--all", `--prefix=${checkoutRoot}/`], { env });
  return { root, checkoutRoot };
}

/**
 * Copies the untracked files below `directory` that `checkout` lacks, except dependency directories, caches and
 * `excludedPaths`, which are absolute. Returns those that git does not ignore, relative to `directory`.
 */
export function copyUntrackedFiles(
  directory: string,
  checkout: Checkout,
  { includesIgnored, excludedPaths }: { includesIgnored: boolean; excludedPaths: string[] },
): string[] {
  const target = toCheckoutPath(directory, checkout);
  const isCopied = (path: string): boolean =>
    !SKIPPED_NAME_PATTERN.test(basename(path)) &&
    !excludedPaths.includes(path) &&
    !isDependencyDirectory(path) &&
    !existsSync(join(path, "CACHEDIR.TAG"));
  const copyPaths = (...args: string[]): string[] => {
    const paths = listGitEntries(
      directory,
      "ls-files",
      "-z",
      "--others",
      "--exclude-standard",
      ...args,
    ).filter(
      (path) =>
        !existsSync(join(target, path)) &&
        path
          .split("/")
          .every((_name, index, names) => isCopied(join(directory, ...names.slice(0, index + 1)))),
    );
    const options = { recursive: true, verbatimSymlinks: true, force: false, filter: isCopied };
    for (const path of paths) cpSync(join(directory, path), join(target, path), options);
    return paths;
  };
  if (includesIgnored) copyPaths("--ignored", "--directory");
  return copyPaths();
}

/** The path in `checkout` that corresponds to `path`, which is returned as it is if there is none. */
export function toCheckoutPath(path: string, checkout: Checkout | undefined): string {
  return checkout && isWithin(realpathSync(path), checkout.root)
    ? join(checkout.checkoutRoot, relative(checkout.root, realpathSync(path)))
    : path;
}

/**
 * Returns each path below `directory` that differs between two commits, with its text in `to`. An undefined commit
 * is the working tree. The text is null for a deleted file, and for one that is not editable, which is never read.
 */
export function readChangedFiles(
  directory: string,
  { from, to }: { from?: string; to?: string },
  isEditable: (path: string) => boolean,
): Record<string, string | null> {
  const commits = [from, to].filter((commit) => commit !== undefined);
  const paths = listGitEntries(
    directory,
    "diff",
    "-z",
    "--name-only",
    "--no-renames",
    "--ignore-submodules=dirty",
    "--relative",
    ...commits,
    "--",
  );
  if (!to)
    paths.push(
      ...listGitEntries(directory, "ls-files", "-z", "--others", "--exclude-standard").filter(isEditable),
    );
  const committedPaths = new Set(
    to ? listGitEntries(directory, "ls-tree", "-z", "-r", "--name-only", to) : [],
  );
  const readText = (path: string): string | null => {
    if (!isEditable(path) || !(to ? committedPaths.has(path) : existsSync(join(directory, path))))
      return null;
    const content = to
      ? runGit(directory, ["cat-file", "blob", `${to}:./${path}`])
      : readFileSync(join(directory, path));
    if (isUtf8(content)) return content.toString();
    throw new Error(`${path} is an editable file, but it is not UTF-8 text. Add '!${path}' to sources.`);
  };
  return Object.fromEntries(paths.map((path) => [path, readText(path)]));
}
