import { spawnSync } from "node:child_process";
import { mkdtempDisposableSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { FatalRunError } from "../../util/errors.js";

/** The user's own configuration may name a monitor or hooks by a path in the working tree. */
const GIT_OPTIONS = ["--literal-pathspecs", "-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"];
/**
 * The settings of a repository that apply, none of which names a program. A required filter is kept without its
 * commands, so git fails instead of committing, for example, a file that the filter would encrypt.
 */
const SAFE_SETTING_PATTERN =
  /^(?:core\.(?:repositoryformatversion|filemode|symlinks|ignorecase|precomposeunicode|autocrlf|eol|excludesfile|attributesfile|sharedrepository|sparsecheckout(?:cone)?)|extensions\.(?:objectformat|refstorage)|(?:user|author|committer)\.(?:name|email)|filter\..+\.required|remote\..+\.url)$/;

interface GitOptions {
  input?: string;
  env?: NodeJS.Dict<string>;
}

/**
 * Returns the standard output. Throws a `FatalRunError` with git's message if it fails.
 *
 * Whoever can write `directory` could have git run a filter, a hook or a remote's command, outside any sandbox. So git
 * gets a private copy of the repository's safe settings. A submodule has its own: never let git inspect its files.
 */
export function runGit(directory: string, args: string[], { input, env }: GitOptions = {}): Buffer {
  const source = resolve(
    directory,
    spawnGit(directory, ["rev-parse", "--git-common-dir"]).toString().slice(0, -1),
  );
  using commonDirectory = mkdtempDisposableSync(join(tmpdir(), "evolve-git-"));
  for (const name of readdirSync(source))
    if (name.toLowerCase() !== "config") symlinkSync(join(source, name), join(commonDirectory.path, name));
  writeFileSync(join(commonDirectory.path, "config"), formatSafeSettings(directory), { flag: "wx" });
  return spawnGit(directory, args, { input, env: { ...env, GIT_COMMON_DIR: commonDirectory.path } });
}

function formatSafeSettings(directory: string): string {
  const entries = spawnGit(directory, ["config", "--local", "--includes", "--list", "-z"])
    .toString()
    .split("\0");
  const quote = (text: string): string => `"${text.replace(/["\\]/g, "\\$&").replaceAll("\n", "\\n")}"`;
  const sections = entries.map((entry) => {
    const [, key = "", value = "true"] = /^([^\n]+)(?:\n(.*))?$/s.exec(entry) ?? [];
    if (!SAFE_SETTING_PATTERN.test(key)) return "";
    const [, section, subsection, name] = /^(\w+)\.(?:(.+)\.)?(\w+)$/.exec(key)!;
    return `[${section}${subsection ? ` ${quote(subsection)}` : ""}]\n${name} = ${quote(value)}\n`;
  });
  return sections.join("");
}

function spawnGit(directory: string, args: string[], { input, env }: GitOptions = {}): Buffer {
  const { status, stdout, stderr, error } = spawnSync("git", [...GIT_OPTIONS, ...args], {
    cwd: directory,
    input,
    // Otherwise `git status` rewrites the index.
    env: { ...process.env, GIT_OPTIONAL_LOCKS: "0", ...env },
    maxBuffer: 2 ** 30,
  });
  if (status === 0) return stdout;
  throw new FatalRunError(
    `git ${args[0]} failed in ${directory}: ${error?.message ?? stderr.toString().trim()}`,
  );
}

/** Returns the first line of the standard output. */
export function readGitLine(...args: Parameters<typeof runGit>): string {
  return runGit(...args)
    .toString()
    .split("\n")[0]!;
}

/** Returns undefined if git fails. */
export function tryReadGitLine(...args: Parameters<typeof runGit>): string | undefined {
  try {
    return readGitLine(...args);
  } catch {
    return undefined;
  }
}

/** Returns the entries of a command that has the -z option. */
export function listGitEntries(directory: string, ...args: string[]): string[] {
  return runGit(directory, args).toString().split("\0").slice(0, -1);
}

export function getGitRoot(directory: string): string {
  return readGitLine(directory, ["rev-parse", "--show-toplevel"]);
}

/** The path of `directory` from its repository's root, with a final slash unless empty. Undefined outside one. */
export function findGitPrefix(directory: string): string | undefined {
  return tryReadGitLine(directory, ["rev-parse", "--show-prefix"]);
}
