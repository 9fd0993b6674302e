import { closeSync, fdatasync, ftruncateSync, openSync, writeFileSync } from "node:fs";
import { setImmediate, setTimeout } from "node:timers/promises";
import { Notifier } from "../util/async.js";
import { createWriteError, FatalRunError, getErrorCode } from "../util/errors.js";
import { parseJson } from "../util/text.js";
import { writeFileAtomic } from "./disk.js";
import { LineReader } from "./line-reader.js";

/** A follower waits this long after a write, so that one read and one send serve several records. */
const COALESCE_MS = 5;
const SYNC_INTERVAL_MS = 5000;
const MAX_INSPECTED_TAIL_BYTES = 2 ** 20;

export interface JournalBatch<Entry> {
  entries: Entry[];
  /** The file offset after the batch. */
  offset: number;
  /** No batch follows this one. */
  isLast: boolean;
}

export interface JournalDamage {
  /** The first unusable line, counted from 1. */
  line: number;
  /** A predicate, such as "is not JSON". */
  problem: string;
}

/** An append-only NDJSON file. Readers follow the file itself, so a slow reader uses no extra memory. */
export class Journal<Entry> {
  /** The length in bytes of the complete lines before any damage. */
  size = 0;
  /** Set by `markDamaged`. */
  damage: JournalDamage | undefined;
  /** Whether the file ends in an unterminated line that is not the start of an entry. */
  readonly hasCorruptedTail: boolean = false;
  #initialFileSize = 0;
  #wasOpened = false;
  #descriptor: number | undefined;
  #isClosed = false;
  #failure: unknown = new FatalRunError("The journal is not open.");
  #syncTimer: NodeJS.Timeout | undefined;
  /** The final entries, if writing them failed. */
  readonly #unwritten: Entry[] = [];
  readonly #changeNotifier = new Notifier();

  /**
   * Excludes a last line that a crash truncated.
   * @param ownsLock Called before each append, since a process in another container can take over the run's lock.
   */
  constructor(
    private readonly path: string,
    private readonly ownsLock: () => boolean = () => true,
  ) {
    try {
      using reader = new LineReader(path);
      this.size = reader.findLastLineEnd();
      this.#initialFileSize = reader.getSize();
      const tail = reader.readBytes(this.size, Math.min(this.excludedByteCount, MAX_INSPECTED_TAIL_BYTES));
      this.hasCorruptedTail = tail.includes(0) || !'{"'.startsWith(tail.toString("latin1", 0, 2));
    } catch (error) {
      if (getErrorCode(error) !== "ENOENT") throw error;
    }
  }

  /** Whether the file has every entry that readers receive. */
  get isFullyWritten(): boolean {
    return this.#unwritten.length === 0;
  }

  /** Whether the file existed and had any content when this was constructed. */
  get exists(): boolean {
    return this.#initialFileSize > 0;
  }

  /** Whether this process has opened it for writing, and has therefore validated every entry. */
  get wasOpened(): boolean {
    return this.#wasOpened;
  }

  /** Before `open`: the length of the damage and all after it, or of a truncated last line. */
  get excludedByteCount(): number {
    return this.#initialFileSize - this.size;
  }

  /** Excludes line `index` of the batch at `batchOffset`, and all later lines. The file is not changed. */
  markDamaged(damage: JournalDamage, batchOffset: number, index: number): void {
    if (this.#wasOpened)
      throw new FatalRunError(`The journal ${this.path} was modified during the run. Resume the run.`);
    using reader = new LineReader(this.path);
    [this.damage, this.size] = [damage, reader.skipLines(batchOffset, index)];
  }

  /** Before `open`: yields the complete lines from the damage on. */
  *readExcludedLines(): Generator<string> {
    if (!this.damage) return;
    using reader = new LineReader(this.path);
    for (let offset = this.size; ;) {
      const { lines, end } = reader.readLines(offset, this.#initialFileSize);
      if (lines.length === 0) return;
      yield* lines;
      offset = end;
    }
  }

  /** Moves any excluded bytes to a new file beside the journal, and returns its path. */
  open(): string | undefined {
    try {
      const setAsidePath = this.excludedByteCount > 0 ? this.#copyExcludedBytes() : undefined;
      this.#descriptor = openSync(this.path, "a", 0o600);
      ftruncateSync(this.#descriptor, this.size);
      this.#wasOpened = true;
      return setAsidePath;
    } catch (error) {
      throw createWriteError(this.path, error);
    }
  }

  #copyExcludedBytes(): string {
    using reader = new LineReader(this.path);
    const path = `${this.path}.damaged-${Date.now()}`;
    writeFileAtomic(path, reader.readBytes(this.size, this.excludedByteCount), 0o600);
    return path;
  }

  /** Once this returns, `entry` survives a crash of this process. */
  append(entry: Entry): void {
    const descriptor = this.#descriptor;
    if (descriptor === undefined) throw this.#failure;
    const line = Buffer.from(`${JSON.stringify(entry)}\n`);
    try {
      if (!this.ownsLock())
        throw new FatalRunError("Another process has taken over this run, or removed it.");
      writeFileSync(descriptor, line);
    } catch (error) {
      this.#failure = error instanceof FatalRunError ? error : createWriteError(this.path, error);
      this.#closeDescriptor();
      throw this.#failure;
    }
    this.size += line.length;
    this.#syncTimer ??= globalThis.setTimeout(() => {
      this.#syncTimer = undefined;
      fdatasync(descriptor, () => {});
    }, SYNC_INTERVAL_MS);
    this.#changeNotifier.notifyAll();
  }

  /** For a run's final records: readers receive `entry` even if the write fails. */
  appendOrBuffer(entry: Entry): void {
    try {
      this.append(entry);
    } catch {
      this.#unwritten.push(entry);
    }
  }

  close(): void {
    this.#closeDescriptor();
    this.#isClosed = true;
    this.#changeNotifier.notifyAll();
  }

  /** Reads from the offset `start`. With `follow`, continues until the journal is closed. */
  async *read(follow = false, start = 0): AsyncGenerator<JournalBatch<Entry>> {
    using resources = new DisposableStack();
    let reader: LineReader | undefined;
    for (let offset = start; ;) {
      // Also lets a run that has just appended its result close the journal.
      await setImmediate();
      const isComplete = !follow || this.#isClosed;
      if (offset < this.size) {
        reader ??= resources.use(new LineReader(this.path));
        const { lines, end } = reader.readLines(offset, this.size);
        const entries = this.#parseLines(lines);
        offset = end;
        const isAtEnd = offset === this.size;
        const isLast = isComplete && isAtEnd && (!follow || this.isFullyWritten);
        yield { entries, offset, isLast };
        if (isLast) return;
        // A run that appends in every turn of the event loop would otherwise cost a read and a send per turn.
        if (isAtEnd && follow && !this.#isClosed) await setTimeout(COALESCE_MS);
      } else if (isComplete) {
        yield { entries: follow ? this.#unwritten : [], offset, isLast: true };
        return;
      } else {
        await this.#changeNotifier.wait();
        if (!this.#isClosed) await setTimeout(COALESCE_MS);
      }
    }
  }

  /** A line that is not JSON yields undefined. */
  #parseLines(lines: string[]): Entry[] {
    if (lines.length === 0)
      throw new FatalRunError(`The journal ${this.path} was truncated while being read.`);
    return lines.map(parseJson);
  }

  #closeDescriptor(): void {
    clearTimeout(this.#syncTimer);
    const descriptor = this.#descriptor;
    if (descriptor !== undefined) fdatasync(descriptor, () => closeSync(descriptor));
    this.#descriptor = undefined;
  }
}
