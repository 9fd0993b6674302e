import { existsSync } from "node:fs";
import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { join, relative, resolve } from "node:path";
import type { RunInputStore } from "../storage/inputs.js";
import type { FileEntries, StoredTree } from "../storage/tree.js";
import { createWriteError, FatalRunError, getErrorMessage, isDiskFullError } from "../util/errors.js";
import { isWithin } from "../util/paths.js";
import {
  type CredentialPolicy,
  type CredentialReport,
  createNamedPathMatcher,
  formatCredentialReport,
  hasCredentialContent,
  isCredentialPath,
} from "./credentials.js";
import type { DomainServices } from "./open.js";

const MAX_WORKSPACE_FILES = 100_000;
const MAX_WORKSPACE_BYTES = 2 * 2 ** 30;
const MAX_SOURCES_READ = 500;

/** Caches and version control data, on which no score should depend. */
const EXCLUDED_NAMES = /^(\.git|\.hg|__pycache__|\.(pytest|mypy|ruff)_cache|\.tox|\.DS_Store|\.junit\.xml)$/;
/** The only credential files that version 0.1.0 excluded. */
const LEGACY_CREDENTIAL_PATH = /(^|\/)\.env(\.[^/]*)?\/?$/;

/** Selects the files of a directory that belong to its workspace. */
export interface WorkspaceFilter {
  /** Absolute paths to exclude. */
  omit: string[];
  /** By default no credential file is named. "legacy" keeps those that version 0.1.0 copied. */
  credentials?: CredentialPolicy | "legacy";
  /** Excludes `node_modules` and each directory with a CACHEDIR.TAG, which a repository's commands recreate. */
  omitsBuildOutputs?: boolean;
  /** Relative paths to exclude. Unlike in `omit`, a link stands for itself and not for its target. */
  ignoredPaths?: Set<string>;
  /** Called with one line that lists the credential files, if there are any. */
  onCredentials?: (message: string) => void;
}

/** Stores a snapshot of `directory` in the input store. */
export function snapshotWorkspace(
  directory: string,
  services: DomainServices,
  signal: AbortSignal,
): Promise<StoredTree> {
  return withWorkspace(directory, services, signal, (entries) => services.inputs.put(entries, signal));
}

/** Calls `callback` with the entries of `directory`. Symlinks are followed, and must resolve inside it. */
export async function withWorkspace<Result>(
  directory: string,
  {
    omit,
    credentials = {},
    omitsBuildOutputs = false,
    ignoredPaths = new Set(),
    onCredentials,
  }: WorkspaceFilter,
  signal: AbortSignal,
  callback: (entries: FileEntries) => Promise<Result>,
): Promise<Result> {
  try {
    const root = await realpath(directory);
    const omitted = await Promise.all(omit.map((path) => realpath(path).catch(() => resolve(path))));
    const isOmitted = (path: string): boolean =>
      omitted.includes(path) ||
      (omitsBuildOutputs && (path.endsWith("/node_modules") || existsSync(join(path, "CACHEDIR.TAG"))));
    const isLegacy = credentials === "legacy";
    let listing = await listWorkspace(
      root,
      ignoredPaths,
      isOmitted,
      (path) => isLegacy && !LEGACY_CREDENTIAL_PATH.test(path),
      signal,
    );
    if (!isLegacy && listing.excluded.length > 0) {
      const files = [...listing.entries].flatMap(([path, entry]) =>
        "from" in entry ? [[path, entry.from] as const] : [],
      );
      const isNamed = createNamedPathMatcher(credentials, new Map(files));
      if (listing.excluded.some(isNamed))
        listing = await listWorkspace(root, ignoredPaths, isOmitted, isNamed, signal);
      onCredentials?.(formatCredentialReport(listing));
    }
    return await callback(listing.entries);
  } catch (error) {
    signal.throwIfAborted();
    if (isDiskFullError(error)) throw createWriteError(error.dest ?? error.path ?? directory, error);
    throw new FatalRunError(`The workspace ${directory} can't be used: ${getErrorMessage(error)}.`);
  }
}

/** `isAllowed` decides for each credential file, and for each credential directory, whose path ends with a slash. */
async function listWorkspace(
  root: string,
  ignoredPaths: Set<string>,
  isOmitted: (path: string) => boolean,
  isAllowed: (path: string) => boolean,
  signal: AbortSignal,
): Promise<CredentialReport & { entries: FileEntries }> {
  const entries: FileEntries = new Map();
  const report: CredentialReport = { excluded: [], included: [] };
  let bytes = 0;
  const walk = async (realPath: string, prefix: string, ancestors: string[]): Promise<void> => {
    signal.throwIfAborted();
    const children = await readdir(realPath, { withFileTypes: true });
    if (prefix && children.some(({ name }) => name === "pyvenv.cfg")) return;
    if (prefix) entries.set(prefix.slice(0, -1), { directory: true });
    for (const child of children.filter(({ name }) => !EXCLUDED_NAMES.test(name))) {
      const name = prefix + child.name;
      if (ignoredPaths.has(name)) continue;
      const childPath = join(realPath, child.name);
      // A link with a credential's name is excluded even if it dangles or leads outside.
      const status = await stat(childPath).catch((error) => {
        if (!isCredentialPath(name) || isAllowed(name)) throw error;
      });
      const suffix = status?.isDirectory() ? "/" : "";
      const path = status && child.isSymbolicLink() ? await realpath(childPath) : childPath;
      if (isOmitted(path)) continue;
      const isInside = isWithin(path, root);
      const isCredential =
        isCredentialPath(name + suffix) ||
        (isInside && path !== join(root, name) && isCredentialPath(relative(root, path) + suffix)) ||
        (isInside && status?.isFile() && hasCredentialContent(path, status.size));
      if (!status || (isCredential && !isAllowed(name + suffix))) {
        report.excluded.push(name + suffix);
        continue;
      }
      if (!isInside) throw new Error(`the link ${name} leads outside it`);
      if (status.isDirectory() && !ancestors.includes(path))
        await walk(path, `${name}/`, [...ancestors, path]);
      if (status.isFile()) {
        entries.set(name, { from: path });
        if (isCredential) report.included.push(name);
        bytes += status.size;
      }
      if (entries.size > MAX_WORKSPACE_FILES) throw new Error(`it has over ${MAX_WORKSPACE_FILES} files`);
      if (bytes > MAX_WORKSPACE_BYTES)
        throw new Error(`it contains over ${MAX_WORKSPACE_BYTES / 2 ** 30} GiB`);
    }
  };
  await walk(root, "", [root]);
  return { entries, ...report };
}

/** The sources of a workspace's Python files, and its top-level module names. */
export async function readPythonModules(
  tree: StoredTree | undefined,
  inputs: RunInputStore,
): Promise<{ sources: string[]; local: string[] }> {
  if (!tree) return { sources: [], local: [] };
  const paths = [...tree.files.keys()].filter((path) => path.endsWith(".py"));
  const sources: string[] = [];
  for (const path of paths.slice(0, MAX_SOURCES_READ)) {
    sources.push(await readFile(join(inputs.getPath(tree.hash), path), "utf8"));
  }
  return { sources, local: [...new Set(paths.map((path) => path.split("/")[0]!.replace(/\.py$/, "")))] };
}
