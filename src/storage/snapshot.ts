import { readFileSync, readSync } from "node:fs";
import { join } from "node:path";
import { openFile } from "../util/files.js";
import type { RunInputStore } from "./inputs.js";

// A snapshot is a tree of two files, so that storing, saving and transferring it costs no operation for each file.
export const MANIFEST_FILE = "snapshot.json";
export const CONTENT_FILE = "snapshot.bin";

/** The entries' contents are concatenated in this order. That of a link is its target. */
export type SnapshotEntry = [path: string, kind: "file" | "executable" | "link" | "directory", size: number];

export interface SnapshotManifest {
  /** The absolute path at which commands see the tree. */
  mountPoint: string;
  contentHash: string;
  entries: SnapshotEntry[];
  /** The index of the first entry that git ignores. */
  ignoredStart: number;
  /** `node_modules` and Python environments, which the sandbox mounts from the host. */
  dependencyDirectories: string[];
  /** The paths that were left out. */
  omitted: { credentials: string[]; oversized: string[] };
}

/** One snapshot for several calls. The first takes it, and stores it in `inputs`. */
export interface SharedSnapshot {
  inputs: RunInputStore;
  snapshot?: Snapshot;
}

/** A working tree as it was at one time. */
export class Snapshot {
  readonly manifest: SnapshotManifest;
  /** The regular files that git does not ignore. */
  readonly paths: string[];
  readonly #ranges = new Map<string, { offset: number; size: number }>();

  /**
   * @param hash The tree's hash in the input store, for `CommandJob.inputs`.
   * @param directory The tree's path, for `SavedInputs.save`.
   */
  constructor(
    readonly hash: string,
    readonly directory: string,
  ) {
    this.manifest = JSON.parse(readFileSync(join(directory, MANIFEST_FILE), "utf8"));
    const { entries, ignoredStart } = this.manifest;
    let offset = 0;
    for (const [path, kind, size] of entries) {
      if (kind === "file" || kind === "executable") this.#ranges.set(path, { offset, size });
      offset += size;
    }
    this.paths = entries.slice(0, ignoredStart).flatMap(([path]) => (this.#ranges.has(path) ? path : []));
  }

  /** Leaves out the sources and what git ignores, so an applied patch or a rebuild does not change it. */
  get contentHash(): string {
    return this.manifest.contentHash;
  }

  /** Returns undefined unless `path` is a regular file of the snapshot. */
  readFile(path: string): Buffer | undefined {
    const range = this.#ranges.get(path);
    if (!range) return undefined;
    const content = Buffer.alloc(range.size);
    using file = openFile(join(this.directory, CONTENT_FILE));
    readSync(file.fd, content, 0, range.size, range.offset);
    return content;
  }
}

/** Stores a saved copy of `Snapshot.directory` again, under the same hash. Never pass it an upload. */
export async function restoreSnapshot(
  savedDirectory: string,
  inputs: RunInputStore,
  signal: AbortSignal,
): Promise<Snapshot> {
  const entries = new Map(
    [MANIFEST_FILE, CONTENT_FILE].map((name) => [name, { from: join(savedDirectory, name) }]),
  );
  const { hash } = await inputs.put(entries, signal);
  return new Snapshot(hash, inputs.getPath(hash));
}
