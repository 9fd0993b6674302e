import { Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { type EntryData, Parser } from "tar";
import { getErrorMessage, Refusal } from "../../util/errors.js";
import { MAX_PAX_BYTES, parseSparse, RawHeaders, type SparseFileInfo } from "./sparse.js";
import { BLOCK_BYTES, type BundleLimits, checkArchiveSize, createEntryError } from "./validation.js";

const GUNZIP_CHUNK_BYTES = 256 * 2 ** 10;
const SIGNATURES = {
  gzip: "1f8b",
  zstd: "28b52ffd",
  xz: "fd377a585a00",
  zip: "504b0304",
  bzip2: "425a68393141",
};

/** Receives the body of one entry. `close` is also called when the archive fails within the body. */
export interface BodyWriter {
  write(chunk: Buffer): void;
  close(): void;
}

/** Passes each entry of a tar, plain or gzipped, to `addEntry`. It reads the input to its end. */
export async function unpackArchive(
  input: AsyncIterable<Uint8Array>,
  limits: BundleLimits,
  addEntry: (entry: EntryData, sparse?: SparseFileInfo) => BodyWriter | undefined,
): Promise<void> {
  let { format, chunks } = await detectFormat(input);
  if (format === "gzip") ({ format, chunks } = await detectFormat(gunzip(chunks)));
  if (format)
    throw createInvalidArchiveError(
      format === "gzip" ? "it is gzipped twice" : `it is in the ${format} format`,
    );

  const parser = new Parser({ maxMetaEntrySize: MAX_PAX_BYTES, onwarn: throwIfInvalidEntry });
  const rawHeaders = new RawHeaders();
  let [hasEnded, byteCount] = [false, 0];
  let writer: BodyWriter | undefined;
  const closeWriter = (): void => {
    const openWriter = writer;
    writer = undefined;
    openWriter?.close();
  };
  try {
    for await (const chunk of chunks) {
      byteCount += chunk.length;
      checkArchiveSize(byteCount, limits);
      if (hasEnded) continue;
      parser.push(chunk);
      rawHeaders.push(chunk);
      for (let event = readEvent(parser); event; event = readEvent(parser)) {
        if (event.type === "entry") {
          const { entry } = event;
          const { type, path, size } = entry;
          const sparse =
            type === "SparseFile" ? parseSparse(rawHeaders.read(parser.offset), entry) : undefined;
          rawHeaders.skipTo(parser.offset + size);
          if (!entry.ignore) writer = addEntry(entry, sparse);
          else if (type !== "TapeVolumeHeader")
            throw createEntryError(path, `has an unsupported type (${type})`);
        } else if (event.type === "body")
          writer?.write(Buffer.from(event.data.buffer, event.data.byteOffset, event.data.length));
        else if (event.type === "entryEnd") closeWriter();
        else hasEnded = true;
      }
    }
  } finally {
    closeWriter();
  }
  if (!hasEnded) throw createInvalidArchiveError(byteCount === 0 ? "it is empty" : "it is truncated");
}

function readEvent(parser: Parser): ReturnType<Parser["next"]> {
  try {
    return parser.next();
  } catch (error) {
    throw createInvalidArchiveError(
      `a header is corrupted (${getErrorMessage(error).replace(/^TAR_\w+: /, "")})`,
    );
  }
}

/** The parser's only other warning here is for an archive with no entries, which is valid. */
function throwIfInvalidEntry(code: string, message: string | Error): void {
  if (code === "TAR_ENTRY_INVALID") throw new Error(getErrorMessage(message));
}

async function detectFormat(
  input: AsyncIterable<Uint8Array>,
): Promise<{ format?: string; chunks: AsyncIterable<Uint8Array> }> {
  const iterator = input[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < BLOCK_BYTES) {
    const { done, value } = await iterator.next();
    if (done) break;
    head = Buffer.concat([head, value]);
  }
  async function* chunks(): AsyncGenerator<Uint8Array> {
    yield head;
    yield* { [Symbol.asyncIterator]: () => iterator };
  }
  const start = head.toString("hex", 0, 8);
  return {
    format: Object.entries(SIGNATURES).find(([, magic]) => start.startsWith(magic))?.[0],
    chunks: chunks(),
  };
}

async function* gunzip(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  const source = Readable.from(chunks, { objectMode: false });
  const decompressor = createGunzip({ chunkSize: GUNZIP_CHUNK_BYTES });
  try {
    yield* source.pipe(decompressor);
  } catch (error) {
    throw createInvalidArchiveError(`its gzip is corrupted (${getErrorMessage(error)})`);
  }
  // In a pipe, bsdtar pads its gzip with zeros, where gunzip stops reading.
  source.unpipe(decompressor).resume();
}

function createInvalidArchiveError(reason: string): Refusal {
  return new Refusal("invalid_request", `The body must be a tar archive, plain or gzipped, but ${reason}.`);
}
