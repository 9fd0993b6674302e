import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import {
  accessSync,
  constants,
  type Dirent,
  existsSync,
  fstatSync,
  lstatSync,
  mkdirSync,
  readdirSync,
  readlinkSync,
  readSync,
  writeFileSync,
} from "node:fs";
import { rm } from "node:fs/promises";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";
import { FatalRunError, getErrorCode, getErrorMessage } from "../util/errors.js";
import { openFile } from "../util/files.js";
import type { RunInputStore } from "./inputs.js";
import {
  CONTENT_FILE,
  MANIFEST_FILE,
  Snapshot,
  type SnapshotEntry,
  type SnapshotManifest,
} from "./snapshot.js";
import type { TreeEntry } from "./tree.js";

const COPY_BUFFER_BYTES = 4 * 2 ** 20;
const SMALL_FILE_BYTES = 2 ** 20;
const ENTRIES_PER_TICK = 256;
/** For all files that git ignores, which are often large build outputs. */
const IGNORED_LIMITS = { bytes: 256 * 2 ** 20, entries: 10_000 };
/** Version control, and build state that would make the seed's build skip its outputs. */
export const SKIPPED_NAME_PATTERN = /^(\.(git|hg|svn|jj|gradle)|__pycache__|.*\.tsbuildinfo)$/;

export interface SnapshotOptions {
  /** Defaults to the tree's own path. */
  mountPoint?: string;
  /** The working tree that the tree is a checkout of. It supplies dependency directories and ignored files. */
  workingTree?: string;
  /** Selects the editable files, which `contentHash` leaves out. */
  isSource?(path: string): boolean;
  /** Absolute paths to leave out, such as the data directory. */
  excludedPaths: string[];
  /** Relative paths to copy even if they are ignored by git or look like credentials. */
  include: string[];
  /** `path` is relative, and ends with a slash for a directory. `content` is that of a small file. */
  isCredential(path: string, content?: Buffer): boolean;
}

/** Stores the working tree at the real path `directory`, which it only reads. */
export async function createSnapshot(
  directory: string,
  options: SnapshotOptions,
  inputs: RunInputStore,
  signal: AbortSignal,
): Promise<Snapshot> {
  const temporaryDirectory = join(inputs.open(), "..", randomUUID());
  mkdirSync(temporaryDirectory);
  try {
    const contentPath = join(temporaryDirectory, CONTENT_FILE);
    using content = openFile(contentPath, "wx", 0o600);
    const writer = new SnapshotWriter(directory, content.fd, options, signal);
    const manifest = await writer.write(await listIgnoredPaths(options.workingTree ?? directory, signal));
    const entries = new Map<string, TreeEntry>([
      [MANIFEST_FILE, { content: JSON.stringify(manifest) }],
      [CONTENT_FILE, { from: contentPath }],
    ]);
    const { hash } = await inputs.put(entries, signal);
    return new Snapshot(hash, inputs.getPath(hash));
  } catch (error) {
    signal.throwIfAborted();
    throw new FatalRunError(`Could not copy the task's directory ${directory}: ${getErrorMessage(error)}`);
  } finally {
    await rm(temporaryDirectory, { recursive: true, force: true });
  }
}

/** Whether `path` is in `include`, or is above or below a path that is. */
export function isIncludedPath(path: string, include: readonly string[]): boolean {
  const prefix = path.endsWith("/") ? path : `${path}/`;
  return include.some((each) => prefix.startsWith(`${each}/`) || each.startsWith(prefix));
}

export function isDependencyDirectory(path: string): boolean {
  return (
    path.endsWith("/node_modules") ||
    ["pyvenv.cfg", "conda-meta"].some((name) => existsSync(join(path, name)))
  );
}

/** Returns the topmost paths that git ignores: none, outside a repository or if `directory` itself is ignored. */
export async function listIgnoredPaths(directory: string, signal?: AbortSignal): Promise<Set<string>> {
  // An uploaded repository's configuration could name a program as its file system monitor, or to fetch a missing
  // object with.
  const args =
    "-c safe.directory=* -c core.fsmonitor=false ls-files -z --others --ignored --exclude-standard --directory";
  const { stdout } = await promisify(execFile)("git", args.split(" "), {
    cwd: directory,
    env: { ...process.env, GIT_ALLOW_PROTOCOL: "" },
    signal,
    maxBuffer: 2 ** 28,
  }).catch(() => ({ stdout: "" }));
  const paths = stdout.split("\0").map((path) => path.replace(/\/$/, ""));
  return new Set(paths.filter((path) => path !== "" && path !== "."));
}

class SnapshotWriter {
  readonly #buffer = Buffer.allocUnsafe(COPY_BUFFER_BYTES);
  readonly #digest = createHash("sha256");
  readonly #entries: SnapshotEntry[] = [];
  readonly #dependencyDirectories: string[] = [];
  readonly #credentials: string[] = [];
  readonly #sourcePaths = new Set<string>();
  #ignoredPaths = new Set<string>();
  #bufferedBytes = 0;

  constructor(
    private readonly root: string,
    private readonly contentFd: number,
    private readonly options: SnapshotOptions,
    private readonly signal: AbortSignal,
  ) {}

  async write(ignoredPaths: Set<string>): Promise<SnapshotManifest> {
    const ignored: WalkEntry[] = [];
    const isDeferred = (entry: WalkEntry): boolean =>
      ignoredPaths.has(entry.path) && !this.#isIncluded(entry.path) && ignored.push(entry) > 0;
    this.#ignoredPaths = ignoredPaths;
    await this.#addEntries(this.#walk(this.#listDirectory(this.root, ""), isDeferred));
    this.#flush();
    const ignoredStart = this.#entries.length;
    const hashedEntries = this.#entries.filter(
      ([path, kind]) => kind !== "directory" && !this.#sourcePaths.has(path),
    );
    const contentHash = this.#digest.copy().update(JSON.stringify(hashedEntries)).digest("hex");

    const oversized: string[] = [];
    const remaining = { ...IGNORED_LIMITS };
    const groups = ignored.map((entry) => this.#measureIgnored(entry));
    for (const { path, entries, bytes } of groups.sort((a, b) => a.bytes - b.bytes)) {
      if (bytes > remaining.bytes || entries.length > remaining.entries) {
        oversized.push(path);
        continue;
      }
      remaining.bytes -= bytes;
      remaining.entries -= entries.length;
      await this.#addEntries(entries);
    }
    this.#flush();
    return {
      mountPoint: this.options.mountPoint ?? this.root,
      contentHash,
      entries: this.#entries,
      ignoredStart,
      dependencyDirectories: this.#dependencyDirectories,
      omitted: { credentials: this.#credentials, oversized },
    };
  }

  /** An unreadable path, such as a container's volume, counts as too large. */
  #measureIgnored(entry: WalkEntry): { path: string; entries: WalkEntry[]; bytes: number } {
    try {
      const entries = [...this.#walk([entry], () => false).take(IGNORED_LIMITS.entries + 1)];
      const paths = entries.flatMap(({ absolutePath, dirent }) => (dirent.isFile() ? absolutePath : []));
      for (const path of paths) accessSync(path, constants.R_OK);
      return { path: entry.path, entries, bytes: paths.reduce((sum, path) => sum + lstatSync(path).size, 0) };
    } catch {
      return { path: entry.path, entries: [], bytes: Number.MAX_SAFE_INTEGER };
    }
  }

  /** Yields `entries` and their descendants, each directory before its content. */
  *#walk(entries: WalkEntry[], isDeferred: (entry: WalkEntry) => boolean): Generator<WalkEntry> {
    for (const entry of entries) {
      const { path, absolutePath, dirent } = entry;
      if (SKIPPED_NAME_PATTERN.test(dirent.name) || this.options.excludedPaths.includes(absolutePath))
        continue;
      if (!dirent.isFile() && isDependencyDirectory(absolutePath)) this.#dependencyDirectories.push(path);
      else if (!dirent.isDirectory()) {
        if (!isDeferred(entry)) yield entry;
      } else if (existsSync(`${absolutePath}/CACHEDIR.TAG`) && !this.#isIncluded(path)) continue;
      else if (!this.#omitCredential(`${path}/`) && !isDeferred(entry)) {
        yield entry;
        yield* this.#walk(this.#listDirectory(absolutePath, `${path}/`), isDeferred);
      }
    }
  }

  #listDirectory(directory: string, prefix: string): WalkEntry[] {
    const entries = readEntries(directory, prefix);
    const workingDirectory = this.options.workingTree && join(this.options.workingTree, prefix);
    if (workingDirectory && existsSync(workingDirectory)) {
      const paths = new Set(entries.map(({ path }) => path));
      for (const entry of readEntries(workingDirectory, prefix)) {
        if (paths.has(entry.path)) continue;
        if (this.#ignoredPaths.has(entry.path) || isDependencyDirectory(entry.absolutePath))
          entries.push(entry);
      }
    }
    return entries.sort((a, b) => (a.path < b.path ? -1 : 1));
  }

  async #addEntries(entries: Iterable<WalkEntry>): Promise<void> {
    for (const { path, absolutePath, dirent } of entries) {
      if (this.#entries.length % ENTRIES_PER_TICK === 0)
        await setImmediate(undefined, { signal: this.signal });
      try {
        if (dirent.isDirectory()) this.#entries.push([path, "directory", 0]);
        else if (dirent.isFile()) await this.#addFile(path, absolutePath);
        else if (dirent.isSymbolicLink() && !this.#omitCredential(path)) {
          this.#flush();
          this.#bufferedBytes = readlinkSync(absolutePath, "buffer").copy(this.#buffer);
          this.#entries.push([path, "link", this.#bufferedBytes]);
        }
      } catch (error) {
        // An editor or a build has removed the file since its directory was listed.
        if (getErrorCode(error) !== "ENOENT") throw error;
      }
    }
  }

  async #addFile(path: string, absolutePath: string): Promise<void> {
    using file = openFile(absolutePath);
    const { mode, size } = fstatSync(file.fd);
    const isSmall = size <= SMALL_FILE_BYTES;
    if (!isSmall && this.#omitCredential(path)) return;
    const isSource = this.options.isSource?.(path) ?? false;
    if (isSource || this.#bufferedBytes + size > COPY_BUFFER_BYTES) this.#flush();
    const start = this.#bufferedBytes;
    let copiedBytes = 0;
    while (copiedBytes < size) {
      if (this.#bufferedBytes === COPY_BUFFER_BYTES) {
        this.#flush(isSource);
        await setImmediate(undefined, { signal: this.signal });
      }
      const count = readSync(file.fd, this.#buffer, { offset: this.#bufferedBytes });
      if (count === 0) break;
      this.#bufferedBytes += count;
      copiedBytes += count;
    }
    // A small file is whole in the buffer, so it is read only once.
    if (isSmall && this.#omitCredential(path, this.#buffer.subarray(start, this.#bufferedBytes))) {
      this.#bufferedBytes = start;
      return;
    }
    this.#entries.push([path, mode & 0o100 ? "executable" : "file", copiedBytes]);
    if (!isSource) return;
    this.#sourcePaths.add(path);
    this.#flush(isSource);
  }

  #flush(isSource = false): void {
    const chunk = this.#buffer.subarray(0, this.#bufferedBytes);
    if (!isSource) this.#digest.update(chunk);
    writeFileSync(this.contentFd, chunk);
    this.#bufferedBytes = 0;
  }

  #isIncluded(path: string): boolean {
    return isIncludedPath(path, this.options.include);
  }

  #omitCredential(path: string, content?: Buffer): boolean {
    return (
      !this.#isIncluded(path) && this.options.isCredential(path, content) && this.#credentials.push(path) > 0
    );
  }
}

interface WalkEntry {
  path: string;
  absolutePath: string;
  dirent: Dirent;
}

function readEntries(directory: string, prefix: string): WalkEntry[] {
  return readdirSync(directory, { withFileTypes: true }).map((dirent) => ({
    path: prefix + dirent.name,
    absolutePath: join(directory, dirent.name),
    dirent,
  }));
}
