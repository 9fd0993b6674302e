/** The entry point of the worker thread that ../upload.ts starts. */

import { on } from "node:events";
import { parentPort, workerData } from "node:worker_threads";
import { describeSystemError, Refusal } from "../../util/errors.js";
import type { UnpackRequest, UnpackResponse } from "../upload.js";
import { ArchiveExtractor } from "./extractor.js";
import { unpackArchive } from "./unpack.js";

/** Each acknowledgment wakes the main thread, so one covers many chunks. */
const ACK_INTERVAL_BYTES = 2 ** 20;

const { directory, limits, port }: UnpackRequest = workerData;
let response: UnpackResponse;
try {
  const destination = new ArchiveExtractor(directory, limits);
  await unpackArchive(receiveChunks(), limits, (entry, sparse) => destination.add(entry, sparse));
  response = { root: destination.finish() };
} catch (error) {
  response =
    error instanceof Refusal
      ? { code: error.code, message: error.message }
      : {
          code: "internal_error",
          message: `The bundle could not be stored (${describeSystemError(error)}).`,
        };
}
parentPort!.postMessage(response);

async function* receiveChunks(): AsyncGenerator<Buffer> {
  let consumedBytes = 0;
  for await (const [chunk] of on(port, "message")) {
    if (chunk === null) return;
    consumedBytes += chunk.length;
    yield Buffer.from(chunk.buffer);
    if (consumedBytes < ACK_INTERVAL_BYTES) continue;
    port.postMessage(consumedBytes);
    consumedBytes = 0;
  }
}
