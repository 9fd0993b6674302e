import { randomUUID } from "node:crypto";
import { chmodSync, mkdirSync, renameSync } from "node:fs";
import { rm, utimes } from "node:fs/promises";
import { dirname, join } from "node:path";
import { listDirectory, removeTree } from "./disk.js";
import { HEARTBEAT_INTERVAL_MS, mayBeRunning, PROCESS_ID } from "./lock.js";
import { type StoredTree, type TreeEntry, writeTree } from "./tree.js";

/** A store's directory name starts with its owner's `PROCESS_ID`. */
const STORE_NAME_PATTERN = /^(?<owner>[^@]+)@[0-9a-f-]{36}$/;

/** The part of the store that a run uses. */
export interface RunInputStore {
  open(): string;
  getPath(hash: string): string;
  put(entries: Map<string, TreeEntry>, signal?: AbortSignal): Promise<StoredTree>;
}

/**
 * Immutable trees of files, named by content hash: the inputs that sandboxes may read. Ground truth is never
 * stored here. A tree exists only while a run leases it, since a resume copies its inputs again.
 */
export class InputStore implements RunInputStore {
  /** Shared by all processes. Its mode excludes other users, since the trees must be world-readable for sandboxes. */
  readonly baseDirectory: string;
  /** Has one directory for each tree. */
  readonly root: string;
  readonly #processDirectory: string;
  readonly #referenceCounts = new Map<string, number>();
  readonly #paths = new Map<string, string[]>();
  #sweep: Promise<unknown> | undefined;
  #heartbeat: NodeJS.Timeout | undefined;

  constructor(dataDir: string) {
    this.baseDirectory = join(dataDir, "evolve-inputs");
    this.#processDirectory = join(this.baseDirectory, `${PROCESS_ID}@${randomUUID()}`);
    this.root = join(this.#processDirectory, "trees");
  }

  /** Creates the store's directories if needed, and returns `root`. */
  open(): string {
    mkdirSync(dirname(this.baseDirectory), { recursive: true });
    mkdirSync(this.root, { recursive: true, mode: 0o700 });
    chmodSync(this.root, 0o755);
    if (!this.#heartbeat) {
      this.#heartbeat = setInterval(() => this.#heartbeatAndSweep(), HEARTBEAT_INTERVAL_MS).unref();
      this.#heartbeatAndSweep();
    }
    return this.root;
  }

  /** Returns the directories of stores whose process is dead. */
  listOrphans(): string[] {
    return listDirectory(this.baseDirectory).flatMap((name) => {
      const [owner, path] = [STORE_NAME_PATTERN.exec(name)?.groups?.owner, join(this.baseDirectory, name)];
      return owner && !mayBeRunning(owner, path) ? path : [];
    });
  }

  /** @param timeoutMs For a store with many files, whose removal then continues in the background. */
  async close(timeoutMs?: number): Promise<void> {
    clearInterval(this.#heartbeat);
    if (timeoutMs) return removeTree(this.#processDirectory, timeoutMs);
    await Promise.all([this.#sweep, tryRemovePath(this.#processDirectory)]);
  }

  getPath(hash: string): string {
    return join(this.root, hash);
  }

  /** Returns the paths that `hash` covers, or undefined if the tree is not leased. */
  getEntryPaths(hash: string): string[] | undefined {
    return this.#paths.get(hash);
  }

  /** Returns one run's view of the store. Disposing it releases the run's trees, including any still being stored. */
  createLease(): RunInputStore & Disposable {
    const references = new DisposableStack();
    return {
      open: () => this.open(),
      getPath: (hash) => this.getPath(hash),
      put: async (entries, signal) => {
        const tree = await this.put(entries, signal);
        if (references.disposed) this.#release(tree.hash);
        else references.defer(() => this.#release(tree.hash));
        return tree;
      },
      [Symbol.dispose]: () => references.dispose(),
    };
  }

  async put(entries: Map<string, TreeEntry>, signal?: AbortSignal): Promise<StoredTree> {
    this.open();
    const temporaryPath = join(this.#processDirectory, randomUUID());
    try {
      const tree = await writeTree(temporaryPath, entries, signal);
      const referenceCount = this.#referenceCounts.get(tree.hash) ?? 0;
      if (referenceCount === 0) renameSync(temporaryPath, this.getPath(tree.hash));
      this.#referenceCounts.set(tree.hash, referenceCount + 1);
      this.#paths.set(tree.hash, [...entries.keys()]);
      return tree;
    } finally {
      await tryRemovePath(temporaryPath);
    }
  }

  /** Updates the heartbeat for other PID namespaces, and removes orphaned stores. */
  #heartbeatAndSweep(): void {
    const now = new Date();
    this.#sweep = utimes(this.#processDirectory, now, now)
      .then(() => Promise.all(this.listOrphans().map(tryRemovePath)))
      .catch(() => {});
  }

  #release(hash: string): void {
    const referenceCount = this.#referenceCounts.get(hash)! - 1;
    this.#referenceCounts.set(hash, referenceCount);
    if (referenceCount > 0) return;
    this.#paths.delete(hash);
    const tombstonePath = join(this.#processDirectory, randomUUID());
    try {
      // Renamed synchronously, since another run may be about to store the same tree.
      renameSync(this.getPath(hash), tombstonePath);
      this.#referenceCounts.delete(hash);
      void tryRemovePath(tombstonePath);
    } catch {
      // It stays until the store is closed.
      this.#referenceCounts.set(hash, 1);
    }
  }
}

/** A path that can't be removed now is removed by a later process's sweep. */
function tryRemovePath(path: string): Promise<void> {
  return rm(path, { recursive: true, force: true })
    .catch(() => removeTree(path))
    .catch(() => {});
}
