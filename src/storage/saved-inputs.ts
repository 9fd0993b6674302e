import {
  chmodSync,
  constants,
  copyFileSync,
  linkSync,
  lstatSync,
  mkdirSync,
  rmSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { readdir, rm } from "node:fs/promises";
import { dirname, join, normalize } from "node:path";
import { createWriteError } from "../util/errors.js";
import { hashFile, tryHashFile } from "../util/hash.js";
import { escapesDirectory } from "../util/paths.js";
import { ignoreErrors, listDirectory, readJson } from "./disk.js";
import { getPublicMode } from "./tree.js";

const MANIFEST_FORMAT = 1;
const SHARED_FILE_PATTERN = /^[0-9a-f]{64}-(644|755)$/;

interface SavedFile {
  hash: string;
  mode: number;
}

/** The directory through which runs share input files: one hard link for each content and mode. */
export function getSharedFileRoot(dataDir: string): string {
  return join(dataDir, "evolve-files");
}

export function listSharedFiles(dataDir: string): string[] {
  const root = getSharedFileRoot(dataDir);
  return listDirectory(root).flatMap((name) => (SHARED_FILE_PATTERN.test(name) ? join(root, name) : []));
}

/**
 * The workspace or dataset that a run began with. Equal files of all runs are hard links to one shared file, so the
 * link count is the reference count, and removing a shared file never affects a run.
 */
export class SavedInputs {
  /** Usable as `workspace_dir` or `dataset_dir`. */
  readonly directory: string;
  readonly #root: string;
  readonly #manifestPath: string;
  readonly #sharedRoot: string;

  constructor(dataDir: string, runPath: string) {
    this.#root = join(runPath, "inputs");
    this.directory = join(this.#root, "files");
    this.#manifestPath = join(this.#root, "manifest.json");
    this.#sharedRoot = getSharedFileRoot(dataDir);
  }

  /** Returns the files by relative path, or undefined if the run has saved none, as in version 0.1.0. */
  readManifest(): Map<string, SavedFile> | undefined {
    const manifest = readJson(this.#manifestPath);
    return manifest?.format === MANIFEST_FORMAT ? new Map(manifest.files) : undefined;
  }

  /**
   * Replaces the saved inputs with `source`: an immutable tree, whose files are linked, or the paths `only` of a
   * caller's directory, which are copied. Undefined is an empty workspace.
   */
  async save(source: { directory: string; only?: string[] } | undefined, signal: AbortSignal): Promise<void> {
    const { directory = "", only } = source ?? {};
    try {
      await this.remove();
      // A dataset whose manifest has such a path can't be read from another directory.
      if (only?.some(escapesDirectory)) return;
      // The modes exclude other users, since a dataset includes its ground truth.
      mkdirSync(this.directory, { recursive: true, mode: 0o700 });
      mkdirSync(this.#sharedRoot, { recursive: true, mode: 0o700 });
      const paths = only?.map(normalize) ?? (source ? await readdir(directory, { recursive: true }) : []);
      const files = new Map<string, SavedFile>();
      for (const path of new Set(paths)) {
        signal.throwIfAborted();
        const [from, to] = [join(directory, path), join(this.directory, path)];
        const stats = statSync(from);
        mkdirSync(stats.isDirectory() ? to : dirname(to), { recursive: true });
        if (stats.isDirectory()) continue;
        const file = { hash: await hashFile(from), mode: only ? 0o644 : getPublicMode(stats) };
        await this.#addFile(from, to, file, !only);
        files.set(path, file);
      }
      // Written last, so that an interrupted save counts as none.
      writeFileSync(this.#manifestPath, JSON.stringify({ format: MANIFEST_FORMAT, files: [...files] }));
    } catch (error) {
      signal.throwIfAborted();
      throw createWriteError(this.#root, error);
    }
  }

  remove(): Promise<void> {
    return rm(this.#root, { recursive: true, force: true });
  }

  /** Restores each corrupted file from `originalDirectory`, if it is unchanged there. Returns the other ones. */
  async repair(originalDirectory: string | undefined): Promise<string[]> {
    const corruptedPaths: string[] = [];
    for (const [path, file] of this.readManifest()!) {
      const savedPath = join(this.directory, path);
      if ((await tryHashFile(savedPath)) === file.hash) continue;
      const originalPath = originalDirectory && join(originalDirectory, path);
      if (originalPath && (await tryHashFile(originalPath)) === file.hash) {
        rmSync(savedPath, { force: true });
        mkdirSync(dirname(savedPath), { recursive: true, mode: 0o700 });
        await this.#addFile(originalPath, savedPath, file, false);
      } else corruptedPaths.push(path);
    }
    return corruptedPaths;
  }

  /** Returns a function that removes the shared files which only this run used. Call it after the run's removal. */
  prepareRelease(): () => void {
    const paths = [...(this.readManifest()?.values() ?? [])].map((file) => this.#getSharedPath(file));
    return () => {
      for (const path of paths) ignoreErrors(() => lstatSync(path).nlink === 1 && rmSync(path));
    };
  }

  async #addFile(from: string, to: string, file: SavedFile, isImmutable: boolean): Promise<void> {
    const sharedPath = this.#getSharedPath(file);
    if ((await tryHashFile(sharedPath)) === file.hash && tryLink(sharedPath, to)) return;
    if (!isImmutable || !tryLink(from, to)) {
      copyFileSync(from, to, constants.COPYFILE_FICLONE);
      chmodSync(to, file.mode);
    }
    // An existing shared file is corrupted, or has reached the file system's link limit.
    rmSync(sharedPath, { force: true });
    tryLink(to, sharedPath);
  }

  #getSharedPath({ hash, mode }: SavedFile): string {
    return join(this.#sharedRoot, `${hash}-${mode.toString(8)}`);
  }
}

/** Fails if `gc` has just removed `from`, or if the file system has no hard links. */
function tryLink(from: string, to: string): boolean {
  try {
    linkSync(from, to);
    return true;
  } catch {
    return false;
  }
}
