import { pipeline } from "node:stream/promises";
import type { FastifyReply } from "fastify";
import type { EventRecord } from "../contract/events.js";
import type { ProbeResult } from "../contract/summary.js";
import { getErrorCode, Refusal } from "../util/errors.js";
import { toNdjson } from "../util/text.js";
import { logInternalError } from "./log.js";

export const HEARTBEAT_MS = 15_000;
/** 285 s. The control plane, like `fetch`, waits 300 s for a response's headers. */
const PROBE_HEADER_HEARTBEATS = 19;

/** Flushes the headers, then streams `batches` with backpressure. Sends a newline after `heartbeatMs` without data. */
export async function sendEvents(
  reply: FastifyReply,
  searchId: string,
  batches: AsyncIterable<EventRecord[]>,
  heartbeatMs: number,
): Promise<void> {
  const response = reply.hijack().raw;
  response.writeHead(200, {
    "content-type": "application/x-ndjson",
    "cache-control": "no-store",
    "x-accel-buffering": "no",
    "x-search-id": searchId,
  });
  response.flushHeaders();
  const heartbeat = setInterval(() => {
    if (!response.writableNeedDrain && !response.writableEnded) response.write("\n");
  }, heartbeatMs);
  response.once("close", () => clearInterval(heartbeat));
  async function* generateLines(): AsyncGenerator<string> {
    for await (const batch of batches) {
      heartbeat.refresh();
      yield toNdjson(batch);
    }
  }
  try {
    await pipeline(generateLines, response);
  } catch (error) {
    if (getErrorCode(error) !== "ERR_STREAM_PREMATURE_CLOSE") logInternalError(reply.log, searchId, error);
  } finally {
    clearInterval(heartbeat);
  }
}

/**
 * Resolves to the result of `probe`, unless it outlasts the caller's header timeout. It then sends a 200 and newlines
 * until the result is known. A late error is sent as a flat result, since the caller starts no run after one.
 */
export async function sendProbeResult(
  reply: FastifyReply,
  probe: Promise<ProbeResult>,
  heartbeatMs: number,
): Promise<ProbeResult | undefined> {
  const { promise: timeout, resolve } = Promise.withResolvers<undefined>();
  using _timer = setTimeout(() => resolve(undefined), PROBE_HEADER_HEARTBEATS * heartbeatMs);
  const result = await Promise.race([probe, timeout]);
  if (result) return result;

  const response = reply.hijack().raw;
  response.writeHead(200, { "content-type": "application/json", "x-accel-buffering": "no" }).write("\n");
  using _heartbeat = setInterval(() => response.write("\n"), heartbeatMs);
  const body = await probe.catch((error): ProbeResult => {
    const isRefusal = error instanceof Refusal;
    if (!isRefusal && !response.destroyed) logInternalError(reply.log, undefined, error);
    const { code, message } = isRefusal ? error : { code: "internal_error", message: "Internal error." };
    return { baseline: 0, worsened: null, flat: true, label: message, detail: { code, message } };
  });
  response.end(JSON.stringify(body));
  return undefined;
}

/** Aborts if the client disconnects before the response is complete. */
export function createDisconnectSignal({ raw }: FastifyReply): AbortSignal {
  const controller = new AbortController();
  if (raw.destroyed) controller.abort();
  raw.once("close", () => raw.writableFinished || controller.abort());
  return controller.signal;
}

/** Sends `code` as plain text, with content sniffing disabled so that no browser renders it as HTML. */
export function sendSource(reply: FastifyReply, code: string): FastifyReply {
  return reply.type("text/plain; charset=utf-8").header("x-content-type-options", "nosniff").send(code);
}
