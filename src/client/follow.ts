import type { EventRecord, RunSummary, SearchRequest } from "../contract/types.js";
import type { EventsOptions } from "../core/service.js";
import { ConnectionError, RefusalError } from "./errors.js";
import { type ClientOptions, getRunPath, type Transport, type TransportRequest } from "./transport.js";

const STOP_TIMEOUT_MS = 5000;
const DEFAULT_RECONNECT_TIMEOUT_MS = 300_000;
const INITIAL_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5000;

/** Replays a run and follows it until it has ended, or has been interrupted. It does not affect the run. */
export function watchRun(
  transport: Transport,
  id: string,
  { after = 0, compact = false, signal }: EventsOptions,
): AsyncGenerator<EventRecord[]> {
  async function* connect(lastReceived: number): AsyncGenerator<EventRecord[], boolean> {
    for await (const batch of transport.streamEvents(
      createEventsRequest(id, lastReceived, compact, signal),
    )) {
      lastReceived = batch.at(-1)?.sequence ?? lastReceived;
      yield batch;
      if (batch.at(-1)?.event.type === "search_finished") return true;
    }
    // The service only replays a run that another process is writing.
    const { status, lastSequence } = await fetchSummary(transport, id, signal);
    return status !== "running" && lastSequence <= lastReceived;
  }
  return streamWithReconnect(connect, after, transport.options, signal);
}

/** Starts a run and streams it to its end. Resumes it after an outage, and stops it if the caller stops iterating. */
export async function* startAndFollowRun(
  transport: Transport,
  request: SearchRequest & { search_id: string },
  signal: AbortSignal | undefined,
): AsyncGenerator<EventRecord[]> {
  const id = request.search_id;
  let [isAccepted, isFinished] = [false, false];
  async function* connect(lastReceived: number): AsyncGenerator<EventRecord[], boolean> {
    // A run that another client stopped in the meantime must stay stopped, so it is only read.
    const mustPost = !isAccepted || wasInterrupted(await fetchSummary(transport, id, signal));
    const streamRequest: TransportRequest = mustPost
      ? { method: "POST", path: "/runs", body: { ...request, resume_from_sequence: lastReceived }, signal }
      : createEventsRequest(id, lastReceived, request.options?.compact_events ?? false, signal);
    for await (const batch of transport.streamEvents(streamRequest)) {
      isAccepted = true;
      const lastEvent = batch.at(-1)?.event;
      const finishedEvent = lastEvent?.type === "search_finished" ? lastEvent : undefined;
      isFinished = finishedEvent !== undefined && !wasInterrupted(finishedEvent);
      // Withholds an interruption's `search_finished`: the resume reuses its sequence number for a log event.
      yield finishedEvent && !isFinished ? batch.slice(0, -1) : batch;
      if (isFinished) return true;
    }
    return false;
  }
  const stopRun = (): Promise<unknown> =>
    transport.requestJson({
      method: "POST",
      path: `${getRunPath(id)}/stop`,
      body: { suspend: true },
      signal: AbortSignal.timeout(STOP_TIMEOUT_MS),
    });
  // A request with no response may have started the run. A rejected one may name another client's run.
  let mayOwnRun = !signal?.aborted;
  try {
    yield* streamWithReconnect(connect, request.resume_from_sequence ?? 0, transport.options, signal);
  } catch (error) {
    if (error instanceof RefusalError) mayOwnRun = isAccepted;
    throw error;
  } finally {
    // If this fails too, the closed connection has stopped any run that is not detached.
    if (mayOwnRun && !isFinished) await stopRun().catch(() => {});
  }
}

function wasInterrupted({ status, stopReason }: Pick<RunSummary, "status" | "stopReason">): boolean {
  const isOutage = stopReason === "disconnect" || stopReason === "shutdown";
  return status === "interrupted" || status === "damaged" || (status === "stopped" && isOutage);
}

function createEventsRequest(
  id: string,
  after: number,
  compact: boolean,
  signal: AbortSignal | undefined,
): TransportRequest {
  return { path: `${getRunPath(id)}/events?after=${after}&compact=${compact}`, signal };
}

async function fetchSummary(transport: Transport, id: string, signal?: AbortSignal): Promise<RunSummary> {
  const timeoutSignal = AbortSignal.timeout(transport.idleTimeoutMs);
  try {
    return await transport.requestJson({
      path: getRunPath(id),
      signal: AbortSignal.any([timeoutSignal, signal ?? timeoutSignal]),
    });
  } catch (error) {
    throw timeoutSignal.aborted ? transport.createIdleTimeoutError() : error;
  }
}

/** Yields one connection's batches after the sequence number `after`. Returns true if the stream is complete. */
type StreamConnector = (after: number) => AsyncGenerator<EventRecord[], boolean>;

/** Joins connections into one stream. A failure before the first response is not retried: the URL is probably wrong. */
async function* streamWithReconnect(
  connect: StreamConnector,
  after: number,
  { reconnectMs = DEFAULT_RECONNECT_TIMEOUT_MS, onConnection }: ClientOptions,
  signal: AbortSignal | undefined,
): AsyncGenerator<EventRecord[]> {
  let hasConnected = false;
  let disconnectedAt: number | undefined;
  for (let backoffMs = INITIAL_BACKOFF_MS; ; backoffMs = Math.min(2 * backoffMs, MAX_BACKOFF_MS)) {
    const connection = connect(after);
    try {
      for (;;) {
        const next = await connection.next();
        signal?.throwIfAborted();
        if (next.done && next.value) return;
        if (next.done) break;
        if (disconnectedAt !== undefined) onConnection?.(true);
        [hasConnected, disconnectedAt] = [true, undefined];
        if (next.value.length === 0) continue;
        [after, backoffMs] = [next.value.at(-1)!.sequence, INITIAL_BACKOFF_MS];
        yield next.value;
      }
    } catch (error) {
      if (!(error instanceof ConnectionError && hasConnected)) throw error;
      if (disconnectedAt === undefined) onConnection?.(false);
      disconnectedAt ??= Date.now();
      if (Date.now() - disconnectedAt >= reconnectMs) throw error;
    } finally {
      await connection.return(true);
    }
    await sleep(backoffMs * (0.5 + Math.random() / 2), signal);
  }
}

async function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const finish = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const timer = setTimeout(finish, ms);
    signal?.addEventListener("abort", finish);
  });
  signal?.throwIfAborted();
}
