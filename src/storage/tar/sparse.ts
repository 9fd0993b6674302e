import { ftruncateSync, writeSync } from "node:fs";
import type { EntryData } from "tar";
import { BLOCK_BYTES, createEntryError } from "./validation.js";

const MAX_MAP_BYTES = 2 ** 20;
export const MAX_PAX_BYTES = 2 ** 20;

/** A sparse file in GNU's PAX format 1.0, which bsdtar uses by default. */
export interface SparseFileInfo {
  path: string;
  /** Including the holes. */
  size: number;
}

function createSparseFormatError(path: string): Error {
  return createEntryError(path, "is a sparse file in an old format; omit --sparse, or add --format=pax");
}

/** Retains the input between two entries' bodies, since tar's parser discards a sparse file's name and size. */
export class RawHeaders {
  #buffer: Uint8Array = new Uint8Array();
  /** Offsets in the archive: of the end of `#buffer`, and of the end of the previous entry's body. */
  #endOffset = 0;
  #startOffset = 0;

  push(chunk: Uint8Array): void {
    const retained = this.#slice(this.#endOffset).subarray(-(MAX_PAX_BYTES + 2 * BLOCK_BYTES));
    this.#buffer = retained.length > 0 ? Buffer.concat([retained, chunk]) : chunk;
    this.#endOffset += chunk.length;
  }

  skipTo(offset: number): void {
    this.#startOffset = offset;
  }

  /** The extended headers of the entry whose body starts at `bodyOffset`. */
  read(bodyOffset: number): string {
    return new TextDecoder().decode(this.#slice(bodyOffset - BLOCK_BYTES));
  }

  #slice(endOffset: number): Uint8Array {
    const toIndex = (offset: number): number => Math.max(0, offset - this.#endOffset + this.#buffer.length);
    return this.#buffer.subarray(toIndex(this.#startOffset), toIndex(endOffset));
  }
}

export function parseSparse(rawHeaders: string, entry: EntryData): SparseFileInfo {
  // The first PAX record follows the NUL padding of its header block.
  const getField = (name: string): string | undefined =>
    new RegExp(`[\\0\\n]\\d+ GNU\\.sparse\\.${name}=(.*)`).exec(rawHeaders)?.[1];
  const [path, size = ""] = [getField("name"), getField("realsize")];
  if (!entry.extended?.sparse || getField("major") !== "1" || !path || !/^\d+$/.test(size))
    throw createSparseFormatError(path ?? entry.path);
  return { path, size: Number(size) };
}

/** Parses the entry's body: a line with the extent count, lines with each offset and length, padding, then the data. */
export function createSparseWriter(file: number, { path, size }: SparseFileInfo): (chunk: Buffer) => void {
  const createMapError = (): Error =>
    createEntryError(path, "is a sparse file whose map is corrupted, or over 1 MiB");
  ftruncateSync(file, size);
  let head = Buffer.alloc(0);
  /** Extent offsets and lengths, in reverse order. */
  let map: number[] | undefined;
  return (chunk) => {
    let data = chunk;
    if (!map) {
      head = Buffer.concat([head, chunk]);
      const lines = head.toString("latin1", 0, MAX_MAP_BYTES).split("\n").slice(0, -1);
      const count = 1 + 2 * Number(lines[0]);
      const mapLines = lines.slice(0, count);
      const end = Math.ceil((mapLines.join("\n").length + 1) / BLOCK_BYTES) * BLOCK_BYTES;
      if (mapLines.length !== count || head.length < end) {
        if (head.length > MAX_MAP_BYTES || (lines.length > 0 && !Number.isInteger(count)))
          throw createMapError();
        return;
      }
      if (!mapLines.every((line) => /^\d+$/.test(line))) throw createMapError();
      [map, data] = [mapLines.slice(1).map(Number).reverse(), head.subarray(end)];
    }
    while (data.length > 0) {
      const [offset = Infinity, length = 0] = [map.pop(), map.pop()];
      if (offset + length > size) throw createMapError();
      const written = writeSync(file, data, 0, Math.min(length, data.length), offset);
      if (written < length) map.push(length - written, offset + written);
      data = data.subarray(written);
    }
  };
}
