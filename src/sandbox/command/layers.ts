import {
  chmodSync,
  futimesSync,
  lstatSync,
  mkdirSync,
  readSync,
  rmSync,
  type Stats,
  symlinkSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { removeTree } from "../../storage/disk.js";
import { CONTENT_FILE, type Snapshot } from "../../storage/snapshot.js";
import { FatalRunError } from "../../util/errors.js";
import { openFile } from "../../util/files.js";

const CHUNK_BYTES = 4 * 2 ** 20;
const ENTRIES_PER_TICK = 256;
const HOUR_SECONDS = 3600;
const MAX_BLOCKING_REMOVAL_ENTRIES = 100;

/** A directory of changes, which is immutable once a step has used it. */
export interface Layer {
  name: string;
  /** The volumes that it changes. */
  volumeIndices: number[];
  /** Undefined if its step did not finish. */
  entryCount?: number;
  /** Deleted paths of the project, whose whiteouts the first step on the layer creates. */
  deletedPaths?: string[];
}

/** The layers of one seed. Each is a directory below `root`, with a subdirectory for each volume's index. */
export class LayerStore {
  readonly #executablePaths: Set<string>;
  readonly #removals = new Set<Promise<void>>();
  #layerCount = 0;

  constructor(
    private readonly root: string,
    snapshot: Snapshot,
  ) {
    this.#executablePaths = new Set(
      snapshot.manifest.entries.flatMap(([path, kind]) => (kind === "executable" ? path : [])),
    );
  }

  /** Its directory is created by the step that writes to it. */
  createLayer(): Layer {
    return { name: String(this.#layerCount++), volumeIndices: [] };
  }

  writeLayer(files: [string, string | Buffer | null][], mtime?: number): Layer {
    const layer = this.createLayer();
    const deletedPaths = writeFiles(this.getPath(layer, "0"), files, this.#executablePaths, mtime);
    return { ...layer, volumeIndices: [0], entryCount: files.length, deletedPaths };
  }

  getPath({ name }: Layer, ...segments: string[]): string {
    return join(this.root, name, ...segments);
  }

  /** Returns the status of the project's `path` in the first of `layers` that has it. */
  findFile(layers: Layer[], path: string): Stats | undefined {
    return layers
      .values()
      .map((layer) => lstatSync(this.getPath(layer, "0", path), { throwIfNoEntry: false }))
      .find(Boolean);
  }

  removeLayer(layer: Layer): Promise<void> {
    const path = this.getPath(layer);
    // A blocking removal takes a fraction of the CPU time. It is deferred until the next step has been sent.
    const removal = (
      (layer.entryCount ?? Infinity) > MAX_BLOCKING_REMOVAL_ENTRIES
        ? removeTree(path)
        : setImmediate().then(() => rmSync(path, { recursive: true }))
    )
      // What remains is removed with the seed.
      .catch(() => {})
      .finally(() => this.#removals.delete(removal));
    this.#removals.add(removal);
    return removal;
  }

  async waitForRemovals(): Promise<void> {
    await Promise.all(this.#removals);
  }
}

/**
 * Writes `snapshot` to the new directory `root`. Ignored files get an older mtime than the others, so that a
 * build treats the user's build outputs as stale.
 */
export async function extractSnapshot(snapshot: Snapshot, root: string, signal: AbortSignal): Promise<void> {
  const { entries, ignoredStart } = snapshot.manifest;
  const now = Date.now() / 1000;
  const directories = new Set(["."]);
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  mkdirSync(root, { recursive: true });
  using content = openFile(join(snapshot.directory, CONTENT_FILE));
  const readChunk = (size: number): Buffer => {
    const count = readSync(content.fd, buffer, 0, Math.min(size, CHUNK_BYTES), null);
    if (count === 0) throw new FatalRunError(`The snapshot ${snapshot.hash} is truncated.`);
    return buffer.subarray(0, count);
  };
  for (const [index, [path, kind, size]] of entries.entries()) {
    if (index % ENTRIES_PER_TICK === 0) await setImmediate(undefined, { signal });
    // A worker receives snapshots over the network, so no entry may be written through a link.
    if (!directories.has(dirname(path)))
      throw new FatalRunError(`The snapshot ${snapshot.hash} has no directory for the path ${path}.`);
    const target = `${root}/${path}`;
    if (kind === "directory") {
      mkdirSync(target);
      directories.add(path);
    } else if (kind === "link") symlinkSync(readChunk(size), target);
    else {
      using file = openFile(target, "wx", kind === "executable" ? 0o755 : 0o644);
      for (let remaining = size; remaining > 0; remaining -= CHUNK_BYTES)
        writeFileSync(file.fd, readChunk(remaining));
      const mtime = now - (index < ignoredStart ? 1 : 2) * HOUR_SECONDS;
      futimesSync(file.fd, mtime, mtime);
    }
  }
}

/**
 * Writes `files` below `root`, and returns the paths of those that are null, which need whiteouts.
 * @param mtime In seconds. Default: now.
 */
export function writeFiles(
  root: string,
  files: Iterable<[path: string, content: string | Buffer | null]>,
  executablePaths?: Set<string>,
  mtime?: number,
): string[] {
  const deletedPaths: string[] = [];
  mkdirSync(root, { recursive: true });
  for (const [path, content] of files) {
    const target = join(root, path);
    mkdirSync(dirname(target), { recursive: true });
    if (content === null) deletedPaths.push(path);
    else {
      writeFileSync(target, content);
      if (executablePaths?.has(path)) chmodSync(target, 0o755);
      if (mtime) utimesSync(target, mtime, mtime);
    }
  }
  return deletedPaths;
}
