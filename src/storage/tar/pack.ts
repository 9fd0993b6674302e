import { fstatSync, readSync } from "node:fs";
import { Readable } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { Header, type HeaderData, Pax } from "tar";
import { openFile } from "../../util/files.js";
import { type FileEntries, getPublicMode } from "../tree.js";
import { BLOCK_BYTES } from "./validation.js";

const CHUNK_BYTES = 2 ** 20;

/**
 * A tar whose bytes depend only on paths, contents and executable bits. Bundles are named by the hash of these
 * bytes, so the encoding must not change.
 */
export function packArchive(entries: FileEntries): Readable {
  return Readable.from(batchChunks(encodeEntries(entries)), { objectMode: false });
}

function* encodeEntries(entries: FileEntries): Generator<Uint8Array> {
  // The root entry tells the reader that a single top-level directory is content, not a wrapper.
  yield* encodeHeaders({ path: "./", type: "Directory", mode: 0o755 });
  for (const name of [...entries.keys()].sort()) {
    const entry = entries.get(name)!;
    if ("from" in entry) yield* encodeFile(`./${name}`, entry.from);
    else yield* encodeHeaders({ path: `./${name}/`, type: "Directory", mode: 0o755 });
  }
  yield Buffer.alloc(2 * BLOCK_BYTES);
}

function* encodeFile(path: string, sourcePath: string): Generator<Uint8Array> {
  using file = openFile(sourcePath);
  const stats = fstatSync(file.fd);
  const { size } = stats;
  yield* encodeHeaders({ path, type: "File", mode: getPublicMode(stats), size });
  for (let remainingBytes = size; remainingBytes > 0;) {
    const buffer = Buffer.allocUnsafe(Math.min(remainingBytes, CHUNK_BYTES));
    const bytesRead = readSync(file.fd, buffer);
    if (bytesRead === 0) throw new Error(`${path} changed while it was read`);
    remainingBytes -= bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
  yield Buffer.alloc(-size & (BLOCK_BYTES - 1));
}

function* encodeHeaders(fields: HeaderData): Generator<Uint8Array> {
  const header = new Header({ uid: 0, gid: 0, size: 0, mtime: new Date(0), ...fields });
  if (header.encode()) yield new Pax({ path: fields.path }).encode();
  yield header.block!;
}

/** Small files are read in batches, with blocking calls; the event loop runs between chunks. */
async function* batchChunks(buffers: Iterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let [batch, byteCount]: [Uint8Array[], number] = [[], 0];
  for (const buffer of buffers) {
    batch.push(buffer);
    byteCount += buffer.length;
    if (byteCount < CHUNK_BYTES) continue;
    yield batch.length === 1 ? buffer : Buffer.concat(batch);
    [batch, byteCount] = [[], 0];
    await setImmediate();
  }
  if (byteCount > 0) yield Buffer.concat(batch);
}
