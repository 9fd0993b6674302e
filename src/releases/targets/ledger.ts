import { setImmediate, setTimeout } from "node:timers/promises";
import { getFileSize, ignoreEnoent } from "../../storage/disk.js";
import { LineReader } from "../../storage/line-reader.js";
import { hashFile } from "../../util/hash.js";
import { commitChange, LedgerSizeError, readHead } from "./commit.js";
import { TargetCorruptedError, type TargetDirectory } from "./directory.js";
import {
  applyLedgerEntry,
  type ByteRange,
  createTargetState,
  decodeEntry,
  type EncodedEntry,
  encodeEntry,
  getCurrentGenerationState,
  LEDGER_FORMAT,
  type LedgerEntry,
  type LedgerEvent,
  type TargetState,
} from "./state.js";

const MAX_BACKOFF_MS = 1000;
/** Corruption of the ledger must not prevent the rollback of a faulty program. */
const EVENTS_ALLOWED_WHEN_CORRUPTED: LedgerEvent["type"][] = ["reported", "rolled_back", "paused"];

export type EntryReader = <Entry extends LedgerEntry>(span: ByteRange) => Entry;

export interface Transaction {
  /** Updated by each call of `record`. */
  state: TargetState;
  now: number;
  record(event: LedgerEvent): void;
}

/** It is called again with the new state after a conflict. Recorded events are committed even if it then throws. */
export type TransactionCallback<Result> = (transaction: Transaction) => Result;

interface PendingTransaction {
  callback: TransactionCallback<unknown>;
  clock: () => number;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

/** By target path: the transactions that are queued behind the commit in progress. */
const queues = new Map<string, PendingTransaction[]>();

/** Reads head.json, or replays the ledger if that cache is missing. */
export async function readTargetState(directory: TargetDirectory): Promise<TargetState> {
  const head = await readHead(directory);
  if (head) return head;
  const hasCurrentFile = (await getFileSize(directory.getPath("current"))) !== undefined;
  const size = await directory.getLedgerSize();
  const state = await replayLedger(directory, size).catch(async (error) => {
    const recovered = error instanceof TargetCorruptedError && (await recoverState(directory, size));
    if (!recovered) throw error;
    return { ...recovered, damage: error.problem };
  });
  // Otherwise a first promotion would replace the live program without a comparison.
  if (hasCurrentFile && !state.terms)
    throw directory.createCorruptionError("it has a current program, but no ledger");
  return state;
}

/**
 * Reduces the intact lines of a corrupted ledger, so that the target can be rolled back. Returns undefined
 * unless they have every generation, and agree with the `current` file.
 */
async function recoverState(directory: TargetDirectory, size: number): Promise<TargetState | undefined> {
  const state = createTargetState();
  for await (const { encoded, offset } of readLedgerLines(directory, size)) {
    if (!encoded) continue;
    const { entry } = encoded;
    const generationCount = state.generations.length;
    const isApplicable =
      entry.format === LEDGER_FORMAT &&
      (entry.type !== "created" || generationCount === 0) &&
      (entry.type !== "promoted" || entry.generation === generationCount) &&
      (entry.type !== "reported" || entry.generation < generationCount) &&
      (entry.type !== "rolled_back" || Math.max(entry.from, entry.to) < generationCount);
    if (!isApplicable) return undefined;
    applyLedgerEntry(Object.assign(state, { size: offset }), encoded);
  }
  const currentHash = await ignoreEnoent(hashFile(directory.getPath("current")));
  return state.terms && currentHash === getCurrentGenerationState(state)!.source
    ? { ...state, size }
    : undefined;
}

/** Yields the complete lines in the first `size` bytes. A line that does not match its hash has no `encoded`. */
export async function* readLedgerLines(
  directory: TargetDirectory,
  size: number,
): AsyncGenerator<{ encoded: EncodedEntry | undefined; offset: number }> {
  if (size === 0) return;
  using reader = new LineReader(directory.getPath("ledger.ndjson"));
  for (let offset = 0; ; await setImmediate()) {
    const { lines } = reader.readLines(offset, size);
    if (lines.length === 0) return;
    for (const line of lines) {
      const encoded = decodeEntry(`${line}\n`);
      yield { encoded, offset };
      offset = encoded ? offset + Buffer.byteLength(encoded.line) : reader.skipLines(offset, 1);
    }
  }
}

/** Calls `callback` with the latest state, and resolves once the recorded events are synced to disk. */
export function runTransaction<Result>(
  directory: TargetDirectory,
  clock: () => number,
  callback: TransactionCallback<Result>,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    const pending = { callback, clock, resolve, reject } as PendingTransaction;
    if (!queues.get(directory.path)?.push(pending)) void drainQueue(directory, [pending]);
  });
}

/** Calls `callback` with a reader of single entries. It is synchronous, which is faster than the thread pool here. */
export async function withEntryReader<Result>(
  directory: TargetDirectory,
  callback: (readEntry: EntryReader) => Result,
): Promise<Result> {
  if ((await getFileSize(directory.getPath("ledger.ndjson"))) === undefined)
    throw directory.createCorruptionError("its ledger is missing");
  using reader = new LineReader(directory.getPath("ledger.ndjson"));
  return callback(<Entry extends LedgerEntry>([start, length]: ByteRange): Entry => {
    const encoded = decodeEntry(reader.readBytes(start, length).toString());
    if (!encoded) throw directory.createCorruptionError(`the ledger's entry at byte ${start} was modified`);
    return encoded.entry as Entry;
  });
}

/** Reduces the complete lines in the first `size` bytes. Throws at the first line that breaks the hash chain. */
export async function replayLedger(
  directory: TargetDirectory,
  size: number,
  visit?: (entry: LedgerEntry, hash: string) => void,
): Promise<TargetState> {
  const state = createTargetState();
  for await (const { encoded } of readLedgerLines(directory, size)) {
    const location = `line ${state.entries + 1} of the ledger`;
    if (!encoded) throw directory.createCorruptionError(`${location} was edited`);
    const { format, prev, seq } = encoded.entry;
    if (format !== LEDGER_FORMAT)
      throw directory.createCorruptionError(`${location} has format ${format}; upgrade to read it`);
    if (prev !== state.hash || seq !== state.entries + 1)
      throw directory.createCorruptionError(
        `${location} does not follow the previous line: lines were removed, moved or replaced`,
      );
    applyLedgerEntry(state, encoded);
    visit?.(encoded.entry, encoded.hash);
  }
  return state;
}

/** Queued transactions are batched into one commit, so they share its fsync calls. */
async function drainQueue(directory: TargetDirectory, queue: PendingTransaction[]): Promise<void> {
  queues.set(directory.path, queue);
  while (queue.length > 0) {
    const batch = queue.splice(0);
    try {
      for (let attempt = 1; !(await tryCommitBatch(directory, batch)); attempt++) {
        await setTimeout(Math.random() * Math.min(MAX_BACKOFF_MS, 4 * 2 ** attempt));
      }
    } catch (error) {
      for (const { reject } of batch) reject(error);
    }
  }
  queues.delete(directory.path);
}

/** With `sizeError`, appends at the actual end of the file, which preserves the corrupted bytes for `verify`. */
async function tryCommitBatch(
  directory: TargetDirectory,
  batch: PendingTransaction[],
  sizeError?: LedgerSizeError,
): Promise<boolean> {
  const state = await readTargetState(directory);
  if (sizeError) Object.assign(state, { size: sizeError.size, damage: state.damage ?? sizeError.problem });
  const base = { hash: state.hash, size: state.size, source: getCurrentGenerationState(state)?.source };
  let lines = "";
  const settlers = batch.map(({ callback, clock, resolve, reject }) => {
    const now = clock();
    const record = (event: LedgerEvent): void => {
      if (state.damage && !EVENTS_ALLOWED_WHEN_CORRUPTED.includes(event.type))
        throw directory.createCorruptionError(state.damage);
      const encoded = encodeEntry({
        format: LEDGER_FORMAT,
        seq: state.entries + 1,
        prev: state.hash,
        at: now,
        ...event,
      });
      applyLedgerEntry(state, encoded);
      lines += encoded.line;
    };
    try {
      const result = callback({ state, now, record });
      return () => resolve(result);
    } catch (error) {
      return () => reject(error);
    }
  });
  if (lines) {
    const source = getCurrentGenerationState(state)?.source;
    const program = source === base.source ? undefined : await directory.readSource(source!);
    try {
      if (!(await commitChange(directory, base, { format: LEDGER_FORMAT, lines, state }, program)))
        return false;
    } catch (error) {
      if (error instanceof LedgerSizeError) return tryCommitBatch(directory, batch, error);
      throw error;
    }
  }
  for (const settle of settlers) settle();
  return true;
}
