import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdir, rename, rm, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { promisify } from "node:util";
import { MessageChannel, type MessagePort, Worker } from "node:worker_threads";
import type { Settings } from "../config/settings.js";
import { Refusal, type RefusalCode } from "../util/errors.js";
import { PACKAGE_ROOT } from "../util/paths.js";
import {
  BUNDLE_FILES_DIRECTORY,
  BUNDLE_FORMAT,
  BUNDLE_METADATA_FILE,
  getBundleRoot,
  hasBundle,
  listBundles,
  tryLeaseBundle,
} from "./bundles.js";
import { createPrivateDirectory, fsyncPath } from "./disk.js";
import { LeaseStore } from "./leases.js";
import { type BundleLimits, checkArchiveSize } from "./tar/validation.js";

/** The maximum number of bytes queued for the worker thread. */
const MAX_UNACKNOWLEDGED_BYTES = 8 * 2 ** 20;

export interface UnpackRequest {
  directory: string;
  limits: BundleLimits;
  /** Carries the archive's chunks, then null. The worker acknowledges with the number of bytes consumed. */
  port: MessagePort;
}

export type UnpackResponse = { root: string } | { code: RefusalCode; message: string };

/** Stores a tar as a bundle, atomically and durably. Consumes `body`, and rejects with a `Refusal`. */
export async function storeBundle(
  settings: Settings,
  hash: string,
  body: AsyncIterable<Buffer>,
): Promise<void> {
  const archive = verifyChunks(body, hash, settings.bundleLimits);
  using existing = tryLeaseBundle(settings, hash);
  if (existing) return await drainArchive(archive);

  const root = getBundleRoot(settings);
  createPrivateDirectory(root);
  const leaseStore = new LeaseStore(root);
  const name = `upload-${randomUUID()}`;
  using _uploadLease = leaseStore.acquireLease(name);
  using _bundleLease = leaseStore.acquireLease(hash);
  const uploadDirectory = join(root, name);
  try {
    for (const stale of listBundles(settings).uploads) await leaseStore.remove(stale, stale, () => true);
    const bundle = join(uploadDirectory, "bundle");
    await mkdir(bundle, { recursive: true, mode: 0o700 });
    await rename(
      await unpackInThread(archive, join(uploadDirectory, "tree"), settings.bundleLimits),
      join(bundle, BUNDLE_FILES_DIRECTORY),
    );
    await writeFile(join(bundle, BUNDLE_METADATA_FILE), JSON.stringify({ format: BUNDLE_FORMAT }));
    // One flush of the file system costs far less than one for each of many files.
    await promisify(execFile)("sync", ["-f", bundle]);
    await publishBundle(bundle, join(root, hash));
    if (!hasBundle(settings, hash)) {
      const message = `The server has a directory named ${hash} that is corrupted, or of a newer version. Remove it from evolve-bundles.`;
      throw new Refusal("conflict", message);
    }
  } finally {
    await rm(uploadDirectory, { recursive: true, force: true }).catch(() => {});
  }
}

/** Yields the chunks of `body`, then throws unless their SHA-256 is `hash`. */
async function* verifyChunks(
  body: AsyncIterable<Buffer>,
  hash: string,
  limits: BundleLimits,
): AsyncGenerator<Buffer> {
  const digest = createHash("sha256");
  let bytes = 0;
  for await (const chunk of body) {
    bytes += chunk.length;
    checkArchiveSize(bytes, limits);
    digest.update(chunk);
    yield chunk;
  }
  const actualHash = digest.digest("hex");
  if (actualHash === hash) return;
  throw new Refusal(
    "invalid_request",
    `The ${bytes} bytes that arrived have the SHA-256 ${actualHash}, not the one in the URL. Hash the archive exactly as it is sent (with curl, by -T or --data-binary).`,
  );
}

async function drainArchive(archive: AsyncIterable<Buffer>): Promise<void> {
  for await (const _chunk of archive);
}

async function publishBundle(bundle: string, path: string): Promise<void> {
  await rename(bundle, path).catch((error: NodeJS.ErrnoException) => {
    // A concurrent upload of the same archive finished first.
    if (error.code !== "ENOTEMPTY" && error.code !== "EEXIST") throw error;
  });
  await fsyncPath(dirname(path));
}

/**
 * Extracts into the new `directory`, and returns the bundle's root within it. A worker thread can use blocking
 * calls, which are several times faster for small files. The thread has exited when this settles.
 */
async function unpackInThread(
  archive: AsyncIterable<Buffer>,
  directory: string,
  limits: BundleLimits,
): Promise<string> {
  const { port1: port, port2 } = new MessageChannel();
  const worker = new Worker(join(PACKAGE_ROOT, "dist/storage/tar/worker.js"), {
    workerData: { directory, limits, port: port2 } satisfies UnpackRequest,
    transferList: [port2],
    execArgv: [],
  });
  const sink = createPortWriter(port);
  const unpacked = once(worker, "message").then((messages) => {
    const response: UnpackResponse = messages[0];
    if ("root" in response) return response.root;
    throw new Refusal(response.code, response.message);
  });
  try {
    return (await Promise.all([unpacked, pipeline(archive, sink)]))[0];
  } finally {
    sink.destroy();
    port.close();
    await worker.terminate();
  }
}

/** Transfers each chunk's buffer, which a worker's standard input would copy twice. */
function createPortWriter(port: MessagePort): Writable {
  let pendingBytes = 0;
  let resume: (() => void) | undefined;
  port.on("message", (consumedBytes: number) => {
    pendingBytes -= consumedBytes;
    const callback = resume;
    resume = undefined;
    callback?.();
  });
  return new Writable({
    write(chunk: Buffer, _encoding, done) {
      const transferable = chunk.length === chunk.buffer.byteLength ? chunk : new Uint8Array(chunk);
      pendingBytes += transferable.length;
      port.postMessage(transferable, [transferable.buffer as ArrayBuffer]);
      if (pendingBytes < MAX_UNACKNOWLEDGED_BYTES) done();
      else resume = done;
    },
    final(done) {
      port.postMessage(null);
      done();
    },
  });
}
