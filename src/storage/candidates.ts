import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { LRUCache } from "lru-cache";
import { type Candidate, findPathError, listChanges, MAIN_FILE } from "../core/candidate.js";
import type { CandidateReference } from "../core/node.js";
import { createWriteError, FatalRunError, getErrorCode, getErrorMessage } from "../util/errors.js";
import { sha256 } from "../util/hash.js";
import { createPrivateDirectory, writeFileAtomic } from "./disk.js";

const HASH_PREFIX = "sha256:";
const FILE_SET_EXTENSION = "files.json";
/** Precedes a file set's JSON in its hash. UTF-8 never has this byte, so no single source has the same hash. */
const FILE_SET_TAG = Buffer.of(0xff);
/** Holds the path of a seed's only file, if that is not `MAIN_FILE`. */
const SOURCE_PATH_FILE = "source-path";
const MAX_CACHED_CHARS = 2 * 2 ** 20;

type FileEntry = [path: string, source: string | null];
/** All files, sorted by path, or only those that differ from the candidate `base`. Null deletes a file. */
type StoredFileSet = FileEntry[] | { base: string; changes: FileEntry[] };

/**
 * One run's candidates, each in one file named by its hash. A lone `MAIN_FILE`, or a version of the seed's only
 * file, is stored as its source, which the caller reads directly. Any other candidate is a `StoredFileSet`.
 */
export class CandidateStore {
  readonly #cache = new LRUCache<string, Candidate>({ maxSize: MAX_CACHED_CHARS });
  #hasDirectory = false;
  #sourcePath: string | undefined;
  /** A seed of several files. */
  #base: { codeHash: string; candidate: Candidate } | undefined;

  constructor(
    private readonly directory: string,
    private readonly extension: string,
  ) {}

  has(codeHash: string): boolean {
    return existsSync(this.#getPath(codeHash, false)) || existsSync(this.#getPath(codeHash, true));
  }

  /** Call it before `put`, in each execution of a run. The hash of a file set depends on `seed`. */
  setSeed(seed: Candidate): void {
    const [path = MAIN_FILE, ...otherPaths] = Object.keys(seed.files);
    this.#base = undefined;
    this.#sourcePath = otherPaths.length === 0 ? path : MAIN_FILE;
    if (otherPaths.length > 0) this.#base = { codeHash: this.put(seed).codeHash, candidate: seed };
    else if (path !== MAIN_FILE) this.#write(join(this.directory, SOURCE_PATH_FILE), path, writeFileAtomic);
  }

  /** The file is complete when this returns. Lone surrogates, which UTF-8 can't encode, become U+FFFD. */
  put(candidate: Candidate): CandidateReference {
    const pathError = findPathError(candidate);
    if (pathError) throw new FatalRunError(pathError);
    const codeChars = Object.values(candidate.files).reduce((sum, { length }) => sum + length, 0);
    const base = this.#base;
    const changes = listChanges(base?.candidate ?? { files: {} }, candidate).map(
      ([path, source]): FileEntry => [path, source?.toWellFormed() ?? null],
    );
    if (base && changes.length === 0) return { codeHash: base.codeHash, codeChars };
    const [[firstPath, firstSource]] = changes as [FileEntry];
    const isFileSet =
      base !== undefined ||
      changes.length > 1 ||
      (firstPath !== MAIN_FILE && firstPath !== this.#getSourcePath());
    const fileSet = base ? { base: base.codeHash, changes } : changes;
    const content = isFileSet ? JSON.stringify(fileSet) : firstSource!;
    const codeHash = computeCodeHash(content, isFileSet);
    if (!this.#cache.has(codeHash)) {
      this.#write(this.#getPath(codeHash, isFileSet), content, isFileSet ? writeFileAtomic : writeSourceFile);
      this.#cacheCandidate(codeHash, isFileSet ? fileSet : content, content.length);
    }
    return { codeHash, codeChars };
  }

  get(codeHash: string): Candidate {
    const cached = codeHash === this.#base?.codeHash ? this.#base.candidate : this.#cache.get(codeHash);
    if (cached) return cached;
    const isFileSet = existsSync(this.#getPath(codeHash, true));
    const path = this.#getPath(codeHash, isFileSet);
    let content: string;
    try {
      content = readFileSync(path, "utf8");
    } catch (error) {
      throw new FatalRunError(`A candidate of this run can't be read: ${getErrorMessage(error)}.`);
    }
    if (computeCodeHash(content, isFileSet) !== codeHash)
      throw new FatalRunError(`The file ${path} was altered.`);
    return this.#cacheCandidate(codeHash, isFileSet ? JSON.parse(content) : content, content.length);
  }

  /** Returns undefined if the file is missing or corrupted. */
  tryGet(codeHash: string): Candidate | undefined {
    try {
      return this.get(codeHash);
    } catch {
      return undefined;
    }
  }

  #cacheCandidate(codeHash: string, stored: StoredFileSet | string, storedLength: number): Candidate {
    const entries = this.#listEntries(stored);
    const candidate = { files: Object.fromEntries(entries) };
    // The unchanged sources are shared with the base, so only their entries count.
    this.#cache.set(codeHash, candidate, { size: storedLength + 200 + 20 * entries.length });
    return candidate;
  }

  #listEntries(stored: StoredFileSet | string): [string, string][] {
    if (typeof stored === "string") return [[this.#getSourcePath(), stored]];
    const entries = Array.isArray(stored)
      ? stored
      : new Map([...Object.entries(this.get(stored.base).files), ...stored.changes]);
    return [...entries].filter((entry): entry is [string, string] => entry[1] !== null);
  }

  #getSourcePath(): string {
    if (this.#sourcePath) return this.#sourcePath;
    const path = join(this.directory, SOURCE_PATH_FILE);
    this.#sourcePath = existsSync(path) ? readFileSync(path, "utf8") : MAIN_FILE;
    return this.#sourcePath;
  }

  #write(path: string, content: string, writeFile: (path: string, content: string) => void): void {
    try {
      if (!this.#hasDirectory) {
        // Only the root is private, so that an operator can open it to a caller that runs as another user.
        createPrivateDirectory(dirname(this.directory));
        mkdirSync(this.directory, { recursive: true });
      }
      this.#hasDirectory = true;
      writeFile(path, content);
    } catch (error) {
      throw createWriteError(path, error);
    }
  }

  #getPath(codeHash: string, isFileSet: boolean): string {
    const extension = isFileSet ? FILE_SET_EXTENSION : this.extension;
    return join(this.directory, `${codeHash.slice(HASH_PREFIX.length)}.${extension}`);
  }
}

function computeCodeHash(content: string, isFileSet: boolean): string {
  return HASH_PREFIX + sha256(isFileSet ? Buffer.concat([FILE_SET_TAG, Buffer.from(content)]) : content);
}

/** A complete file may have a reader, so it is not rewritten. No event names a file that a crash truncated. */
function writeSourceFile(path: string, source: string): void {
  try {
    writeFileSync(path, source, { flag: "wx" });
  } catch (error) {
    if (getErrorCode(error) !== "EEXIST") throw error;
    if (readFileSync(path, "utf8") !== source) writeFileSync(path, source);
  }
}
