import { closeSync, type Mode, type OpenMode, openSync, readSync } from "node:fs";
import { mkdtempDisposable } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";

/** Small enough for V8's young generation, also as text with two bytes per character. */
const CHUNK_BYTES = 32 * 2 ** 10;

export interface OpenFile extends Disposable {
  fd: number;
}

/** `openSync`, for a `using` declaration. */
export function openFile(path: string, flags: OpenMode = "r", mode?: Mode): OpenFile {
  const fd = openSync(path, flags, mode);
  return { fd, [Symbol.dispose]: () => closeSync(fd) };
}

export function createTempDirectory(): ReturnType<typeof mkdtempDisposable> {
  return mkdtempDisposable(join(tmpdir(), "evolve-"));
}

/** Reads into one buffer, so each chunk is valid until the next one is read. */
export function* readChunks(path: string): Generator<Buffer> {
  using file = openFile(path);
  const buffer = Buffer.allocUnsafe(CHUNK_BYTES);
  for (let size = readSync(file.fd, buffer); size > 0; size = readSync(file.fd, buffer))
    yield buffer.subarray(0, size);
}

/** Decodes UTF-8, without a byte order mark and with LF line endings. Throws on another encoding. */
export function* readTextChunks(path: string): Generator<string> {
  const decoder = new TextDecoder("utf-8", { fatal: true });
  let followsCarriageReturn = false;
  for (const bytes of readChunks(path)) {
    const text = decoder.decode(bytes, { stream: true });
    yield text.slice(followsCarriageReturn && text[0] === "\n" ? 1 : 0).replace(/\r\n?/g, "\n");
    followsCarriageReturn = text.endsWith("\r");
  }
  yield decoder.decode();
}
