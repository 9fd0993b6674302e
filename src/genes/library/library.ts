import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { deserialize, serialize } from "node:v8";
import type { Gene } from "../../contract/genes.js";
import { createPrivateDirectory, writeFileAtomic } from "../../storage/disk.js";
import { getErrorMessage } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { BUNDLED_GENES } from "../bundled.js";
import { type GeneSource, getSuppliedSource, toGeneText } from "../gene.js";
import { SIGNALS } from "../signals.js";
import { resolveCapsuleLinks, type SuppliedGenes } from "../store.js";
import { AuditLog, type GeneLogEntry } from "./audit-log.js";
import { applyGeneLogEntry, isNewOrChanged } from "./reducer.js";
import {
  createLibraryState,
  findGene,
  type GeneLibraryState,
  hasLowSuccessRate,
  isInactive,
} from "./state.js";

/** About 25,000 uses: the most that a reader must replay. */
const SNAPSHOT_INTERVAL_BYTES = 4 * 2 ** 20;

/** By directory, so that the runs of a process share one state, which is garbage-collected after the last. */
const openLibraries = new Map<string, WeakRef<GeneLibrary>>();

/** The members that a writer needs. Read `state` again after each `record`. */
export type GeneLibraryWriter = Pick<GeneLibrary, "state" | "now" | "record">;

/** Persistent genes and statistics. Its own writes are read back from the log, so all processes see one order. */
export class GeneLibrary {
  readonly state: GeneLibraryState;
  readonly #log: AuditLog;
  #offset: number;
  #snapshotOffset: number;
  /** The checksum of the log up to `#offset`. */
  #tailChecksum: string;

  /** Creates no file until an entry is recorded. */
  constructor(
    readonly directory: string,
    readonly now: () => number = Date.now,
  ) {
    this.#log = new AuditLog(join(directory, "audit.jsonl"));
    const { state, offset } = loadLibrarySnapshot(this.#log) ?? { state: createLibraryState(), offset: 0 };
    [this.state, this.#offset, this.#snapshotOffset] = [state, offset, offset];
    this.#tailChecksum = computeTailChecksum(this.#log, offset);
  }

  /** Reads a long log in chunks, yielding to the event loop between them. */
  static async open(directory: string): Promise<GeneLibrary> {
    const cached = openLibraries.get(directory)?.deref();
    const library = cached ? cached.#reopenIfReplaced() : new GeneLibrary(directory);
    openLibraries.set(directory, new WeakRef(library));
    while (library.#readNextChunk()) await setImmediate();
    return library.refresh();
  }

  /** Applies the entries that were appended since the last read. */
  refresh(): this {
    while (this.#readNextChunk());
    if (this.#offset - this.#snapshotOffset >= SNAPSHOT_INTERVAL_BYTES) {
      saveLibrarySnapshot(this.#log, { offset: this.#offset, state: this.state });
      this.#snapshotOffset = this.#offset;
    }
    return this;
  }

  /** Once this returns, `entries` survive a crash of this process. */
  record(entries: GeneLogEntry[]): void {
    if (entries.length === 0) return;
    this.#wrapErrors("written", () => {
      if (this.#offset === 0) createPrivateDirectory(this.directory);
      this.#log.append(entries, this.now());
    });
    this.refresh();
  }

  /** Returns false if there is no new entry. */
  #readNextChunk(): boolean {
    return this.#wrapErrors("read", () => {
      const { size } = this.#log;
      if (size < this.#offset) throw new Error("its log was removed or truncated while in use");
      if (size === this.#offset) return false;
      const { entries, end } = this.#log.read(this.#offset, size);
      if (end === this.#offset) return false;
      for (const entry of entries) {
        if (entry) applyGeneLogEntry(this.state, entry);
        else this.state.damagedLines++;
      }
      [this.#offset, this.#tailChecksum] = [end, computeTailChecksum(this.#log, end)];
      return true;
    });
  }

  #wrapErrors<Result>(verb: "read" | "written", action: () => Result): Result {
    try {
      return action();
    } catch (error) {
      throw new Error(`The gene library ${this.directory} can't be ${verb}: ${getErrorMessage(error)}.`);
    }
  }

  /** The log may have been removed or replaced since it was last read. */
  #reopenIfReplaced(): GeneLibrary {
    const isUnchanged = (): boolean =>
      this.#log.size >= this.#offset && computeTailChecksum(this.#log, this.#offset) === this.#tailChecksum;
    return this.#wrapErrors("read", isUnchanged) ? this : new GeneLibrary(this.directory);
  }
}

/** Increment it when `GeneLibraryState` or the reducer changes: other snapshots are then ignored. */
const SNAPSHOT_FORMAT = 3;
const CHECKSUM_TAIL_BYTES = 1024;

/** The state after the log's first `offset` bytes. It is only a cache, and may be deleted at any time. */
interface GeneLibrarySnapshot {
  offset: number;
  state: GeneLibraryState;
}

function saveLibrarySnapshot(log: AuditLog, { offset, state }: GeneLibrarySnapshot): void {
  try {
    const checksum = computeTailChecksum(log, offset);
    writeFileAtomic(
      getSnapshotPath(log),
      serialize({ format: SNAPSHOT_FORMAT, checksum, offset, state }),
      0o600,
    );
  } catch {
    // A library must stay readable on a full or read-only disk.
  }
}

function loadLibrarySnapshot(log: AuditLog): GeneLibrarySnapshot | undefined {
  try {
    const { format, checksum, offset, state } = deserialize(readFileSync(getSnapshotPath(log)));
    return format === SNAPSHOT_FORMAT && checksum === computeTailChecksum(log, offset)
      ? { offset, state }
      : undefined;
  } catch {
    return undefined;
  }
}

/** Identifies the log up to `offset`, and the bit assignment of the signals. */
function computeTailChecksum(log: AuditLog, offset: number): string {
  const length = Math.min(offset, CHECKSUM_TAIL_BYTES);
  return sha256(`${SIGNALS}${length && log.readBytes(offset - length, length)}`);
}

function getSnapshotPath({ path }: AuditLog): string {
  return `${path}.snapshot`;
}

/** Adds the bundled genes and `suppliedGenes` to `library`. Returns the counts of new or changed genes and links. */
export function addSuppliedGenes(
  library: GeneLibraryWriter,
  suppliedGenes: SuppliedGenes,
  warn: (message: string) => void,
): { genes: number; links: number } {
  const { genes = [] } = suppliedGenes;
  library.record(createBundledEntries(library.state));
  const added = createAddedEntries(library.state, genes, getSuppliedSource);
  library.record(added);
  // A gene that was merged into a replaced gene must be added again.
  const unmergedGenes = genes.filter(({ id }) => !findGene(library.state, id));
  library.record(createAddedEntries(library.state, unmergedGenes, getSuppliedSource));

  const { state } = library;
  const links = resolveCapsuleLinks(suppliedGenes, (id) => findGene(state, id) !== undefined, warn).filter(
    ({ capsule, gene, trigger }) =>
      JSON.stringify(findGene(state, gene)!.capsules.get(capsule)) !== JSON.stringify(trigger),
  );
  const idleGenes = genes
    .flatMap(({ id }) => findGene(state, id) ?? [])
    .filter((gene) => isInactive(state, gene, library.now()) && !hasLowSuccessRate(state, gene));
  library.record([
    ...links.map((link) => ({ type: "linked" as const, ...link })),
    ...idleGenes.map(({ id }) => ({ type: "woken" as const, gene: id })),
  ]);
  return { genes: added.length, links: links.length };
}

export function createBundledEntries(state: GeneLibraryState): GeneLogEntry[] {
  return createAddedEntries(state, BUNDLED_GENES, () => "bundled");
}

function createAddedEntries(
  state: GeneLibraryState,
  genes: Gene[],
  getSource: (gene: Gene) => GeneSource,
): GeneLogEntry[] {
  // For a duplicate id the last gene wins, or the two would replace each other at every start.
  return [...new Map(genes.map((gene) => [gene.id, gene])).values()]
    .map((gene) => ({ type: "added" as const, gene: toGeneText(gene), source: getSource(gene) }))
    .filter((entry) => isNewOrChanged(state, entry));
}
