import { randomUUID } from "node:crypto";
import { rm } from "node:fs/promises";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { InputStore, RunInputStore } from "../../../storage/inputs.js";
import { raceWithAbort } from "../../../util/async.js";
import { FatalRunError, getErrorMessage } from "../../../util/errors.js";
import { unpackTree } from "../input-transfer.js";
import { type CoordinatorClient, WorkerRejectedError } from "./coordinator-client.js";

const MAX_ATTEMPTS = 3;
const RETRY_DELAY_MS = 500;
/** The minimum disk usage of an entry. */
const BLOCK_BYTES = 4096;

interface CachedTree {
  ready: Promise<void>;
  /** Disposal cancels the download, and releases the tree in the store. */
  resources: DisposableStack;
  referenceCount: number;
  /** Undefined until the download completes. */
  bytes?: number;
}

/** An LRU cache of the service's input trees. Above `maxBytes`, it evicts those that no job uses. */
export class InputCache {
  /** Least recently used first. */
  readonly #trees = new Map<string, CachedTree>();

  constructor(
    private readonly store: InputStore,
    private readonly coordinator: Pick<CoordinatorClient, "downloadInputs">,
    private readonly maxBytes: number,
  ) {}

  async useTree<Result>(hash: string, signal: AbortSignal, use: () => Promise<Result>): Promise<Result> {
    const tree = this.#trees.get(hash) ?? this.#startDownload(hash);
    this.#trees.delete(hash);
    this.#trees.set(hash, tree);
    tree.referenceCount++;
    try {
      await raceWithAbort(tree.ready, signal);
      return await use();
    } finally {
      if (--tree.referenceCount === 0 && tree.bytes === undefined) this.#remove(hash, tree);
    }
  }

  #startDownload(hash: string): CachedTree {
    const resources = new DisposableStack();
    const lease = resources.use(this.store.createLease());
    const { signal } = resources.adopt(new AbortController(), (download) => download.abort());
    const ready = this.#downloadTree(hash, lease, signal).then((bytes) => {
      tree.bytes = bytes;
      this.#evictExcess();
    });
    const tree: CachedTree = { ready, resources, referenceCount: 0 };
    return tree;
  }

  async #downloadTree(hash: string, lease: RunInputStore, signal: AbortSignal): Promise<number> {
    for (let attempt = 1; ; attempt++) {
      const temporaryDirectory = join(dirname(this.store.open()), randomUUID());
      try {
        const { entries, bytes } = await unpackTree(
          await this.coordinator.downloadInputs(hash, signal),
          temporaryDirectory,
        );
        const stored = await lease.put(entries, signal);
        if (stored.hash !== hash) throw new Error(`the download has the hash ${stored.hash}, not ${hash}`);
        return bytes + (entries.size + 1) * BLOCK_BYTES;
      } catch (error) {
        if (attempt === MAX_ATTEMPTS || error instanceof WorkerRejectedError)
          throw new FatalRunError(`Could not fetch the job's inputs: ${getErrorMessage(error)}`);
      } finally {
        await rm(temporaryDirectory, { recursive: true, force: true });
      }
      await sleep(RETRY_DELAY_MS, undefined, { signal });
    }
  }

  /** Called only after a download, so that a tree above `maxBytes` is not downloaded again for each job. */
  #evictExcess(): void {
    let total = this.#trees.values().reduce((sum, { bytes = 0 }) => sum + bytes, 0);
    for (const [hash, tree] of this.#trees) {
      if (total <= this.maxBytes) return;
      if (tree.referenceCount > 0) continue;
      total -= tree.bytes!;
      this.#remove(hash, tree);
    }
  }

  #remove(hash: string, tree: CachedTree): void {
    this.#trees.delete(hash);
    tree.resources.dispose();
  }
}
