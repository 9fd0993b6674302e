import { closeSync, fstatSync, openSync, readSync } from "node:fs";

const DEFAULT_CHUNK_BYTES = 64 * 2 ** 10;
const NEWLINE = 10;

/**
 * Reads an append-only NDJSON log by byte offset: a journal, a ledger or a gene log. An unterminated last line
 * is being written, or was truncated by a crash, so it is never returned as a line.
 */
export class LineReader implements Disposable {
  readonly #descriptor: number;

  constructor(path: string) {
    this.#descriptor = openSync(path, "r");
  }

  /** Returns fewer than `length` bytes if the file ends first. */
  readBytes(offset: number, length: number): Buffer {
    const buffer = Buffer.allocUnsafe(length);
    return buffer.subarray(0, readSync(this.#descriptor, buffer, 0, length, offset));
  }

  /**
   * Returns about `chunkBytes` of complete lines from `offset`, without their newlines, and the offset after them.
   * `lines` is empty only if no line ends before `end`.
   */
  readLines(offset: number, end: number, chunkBytes = DEFAULT_CHUNK_BYTES): { lines: string[]; end: number } {
    for (let size = chunkBytes; ; size *= 2) {
      const bytes = this.readBytes(offset, Math.min(size, end - offset));
      const last = bytes.lastIndexOf(NEWLINE);
      if (last >= 0) return { lines: bytes.toString("utf8", 0, last).split("\n"), end: offset + last + 1 };
      if (bytes.length < size) return { lines: [], end: offset };
    }
  }

  getSize(): number {
    return fstatSync(this.#descriptor).size;
  }

  /** Returns the offset `count` lines after `offset`. It counts bytes, since decoding changes invalid UTF-8. */
  skipLines(offset: number, count: number): number {
    let position = offset;
    for (let remaining = count; remaining > 0;) {
      const bytes = this.readBytes(position, DEFAULT_CHUNK_BYTES);
      if (bytes.length === 0) break;
      let index = 0;
      while (remaining > 0 && index < bytes.length) if (bytes[index++] === NEWLINE) remaining--;
      position += index;
    }
    return position;
  }

  /** Returns the offset after the last complete line. */
  findLastLineEnd(): number {
    for (let end = this.getSize(); end > 0; end -= DEFAULT_CHUNK_BYTES) {
      const start = Math.max(0, end - DEFAULT_CHUNK_BYTES);
      const last = this.readBytes(start, end - start).lastIndexOf(NEWLINE);
      if (last >= 0) return start + last + 1;
    }
    return 0;
  }

  [Symbol.dispose](): void {
    closeSync(this.#descriptor);
  }
}
