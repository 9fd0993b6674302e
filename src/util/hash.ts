import { createHash, hash } from "node:crypto";
import { createReadStream, readFileSync, statSync } from "node:fs";
import { pipeline } from "node:stream/promises";
import { setImmediate } from "node:timers/promises";
import { readChunks } from "./files.js";

const HASH_CHUNK_BYTES = 2 ** 20;

export function sha256(data: string | Uint8Array): string {
  return hash("sha256", data);
}

/** The SHA-256 of the concatenated `chunks`, in hex. */
export function hashChunks(chunks: Iterable<string | Uint8Array>): string {
  const digest = createHash("sha256");
  for (const chunk of chunks) digest.update(chunk);
  return digest.digest("hex");
}

export function hashFileSync(path: string): string {
  return hashChunks(readChunks(path));
}

export async function hashFile(path: string): Promise<string> {
  const digest = createHash("sha256");
  if (statSync(path).size > HASH_CHUNK_BYTES) {
    await pipeline(createReadStream(path, { highWaterMark: HASH_CHUNK_BYTES }), digest);
  } else {
    // A blocking read is several times faster for a small file. The event loop runs between files.
    digest.update(readFileSync(path));
    await setImmediate();
  }
  return digest.digest("hex");
}

/** Returns undefined unless `path` is a readable regular file. */
export async function tryHashFile(path: string): Promise<string | undefined> {
  try {
    return statSync(path, { throwIfNoEntry: false })?.isFile() ? await hashFile(path) : undefined;
  } catch {
    return undefined;
  }
}
