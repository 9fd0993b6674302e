import { createParser } from "eventsource-parser";
import { type Dispatcher, EnvHttpProxyAgent, errors } from "undici";
import { FatalRunError, getErrorMessage } from "../util/errors.js";

const MAX_RESPONSE_MIB = 16;
const MAX_RESPONSE_BYTES = MAX_RESPONSE_MIB * 2 ** 20;
/** A stream has a few hundred bytes of framing for each token. */
const MAX_STREAM_MIB = 256;
/** Keep-alive messages show that a model is still thinking, but extend the idle timeout only this many times. */
const MAX_KEEP_ALIVE_PERIODS = 3;
/** How long a stream may stay open for its usage, once the response is complete. */
const FINAL_EVENT_TIMEOUT_MS = 5000;

const decoder = new TextDecoder();

export interface PostRequest {
  dispatcher: Dispatcher;
  url: URL;
  headers: Record<string, string>;
  body: string;
  /** The idle timeout of an event stream. For any other response, the total timeout. */
  timeoutSeconds: number;
  /** Called once the connection is established. */
  onSent(): void;
  /** Called with the data of each server-sent event. Returns what the event was. */
  onEvent(data: string): "output" | "keepAlive" | "final";
}

export type HttpResponseHeaders = Record<string, string | string[] | undefined>;

export interface TransportFailure {
  kind: "unreachable" | "disconnected" | "timeout" | "oversized" | "invalidRequest";
  /** Completes the sentence "The model's endpoint …". */
  reason: string;
  detail?: string;
}

/** `body` is undefined for an event stream. */
export type HttpResult = { status: number; headers: HttpResponseHeaders; body?: string } | TransportFailure;

/** Creates a connection pool that follows HTTP_PROXY, HTTPS_PROXY and NO_PROXY, in either case. */
export function createDispatcher(): Dispatcher {
  const [httpProxy, httpsProxy] = ["http_proxy", "https_proxy"].map((name) => {
    const value = process.env[name] ?? process.env[name.toUpperCase()];
    // curl also accepts a bare host:port.
    const proxy = value && !value.includes("://") ? `http://${value}` : value;
    if (!proxy || URL.canParse(proxy)) return proxy;
    throw new FatalRunError(`${name.toUpperCase()} is not a URL. Set it to one such as http://proxy:3128.`);
  });
  // An endpoint may send nothing for many minutes, so once connected only the caller's timeout applies.
  // HTTP/2 is off, since one dropped connection would fail every call multiplexed on it.
  return new EnvHttpProxyAgent({ httpProxy, httpsProxy, allowH2: false, headersTimeout: 0, bodyTimeout: 0 });
}

/**
 * Sends one POST request. Rejects only when `signal` aborts.
 * It uses `dispatch` because undici's `request` ignores an abort until it has connected.
 */
export function sendPostRequest(request: PostRequest, signal: AbortSignal): Promise<HttpResult> {
  const { dispatcher, url, headers, body, timeoutSeconds } = request;
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const chunks: Buffer[] = [];
    let byteCount = 0;
    let responseHead: { status: number; headers: HttpResponseHeaders };
    let feedStream: ((chunk: Buffer) => void) | undefined;
    let controller: Dispatcher.DispatchController | undefined;
    let [isCanceled, isFinal] = [false, false];
    let lastOutputAt = performance.now();
    let timer = setTimeout(onTimeout, timeoutSeconds * 1000);
    signal.addEventListener("abort", onAbort);

    function onTimeout(): void {
      const event = feedStream
        ? `sent no output for ${timeoutSeconds} s`
        : `timed out after ${timeoutSeconds} s`;
      fail({ kind: "timeout", reason: `${event} (options.completion_timeout)` });
    }
    function onEvent({ data }: { data: string }): void {
      const kind = request.onEvent(data);
      if (kind === "output") lastOutputAt = performance.now();
      if (kind !== "final" || isFinal) return;
      isFinal = true;
      clearTimeout(timer);
      timer = setTimeout(onTimeout, Math.min(FINAL_EVENT_TIMEOUT_MS, timeoutSeconds * 1000));
    }
    function onAbort(): void {
      reject(signal.reason);
      cancelRequest();
    }
    function fail(failure: TransportFailure): void {
      resolve(isFinal ? responseHead : failure);
      cancelRequest();
    }
    function cancelRequest(): void {
      if (isCanceled) return;
      isCanceled = true;
      removeListeners();
      controller?.abort(new errors.RequestAbortedError());
    }
    function removeListeners(): void {
      clearTimeout(timer);
      signal.removeEventListener("abort", onAbort);
    }

    dispatcher.dispatch(
      { origin: url.origin, path: url.pathname + url.search, method: "POST", headers, body },
      {
        onRequestStart(requestController) {
          controller = requestController;
          if (isCanceled) controller.abort(new errors.RequestAbortedError());
          else request.onSent();
        },
        onResponseStart(_, status, responseHeaders) {
          responseHead = { status, headers: responseHeaders };
          if (!String(responseHeaders["content-type"]).startsWith("text/event-stream") || status >= 300)
            return;
          const [parser, streamDecoder] = [createParser({ onEvent }), new TextDecoder()];
          feedStream = (chunk) => parser.feed(streamDecoder.decode(chunk, { stream: true }));
        },
        onResponseData(_, chunk) {
          byteCount += chunk.length;
          if (byteCount > (feedStream ? MAX_STREAM_MIB * 2 ** 20 : MAX_RESPONSE_BYTES)) {
            const limit = feedStream ? MAX_STREAM_MIB : MAX_RESPONSE_MIB;
            return fail({ kind: "oversized", reason: `sent a reply larger than the limit of ${limit} MiB` });
          }
          if (!feedStream) return void chunks.push(chunk);
          feedStream(chunk);
          const idleSeconds = (performance.now() - lastOutputAt) / 1000;
          if (!isFinal && idleSeconds < MAX_KEEP_ALIVE_PERIODS * timeoutSeconds) timer.refresh();
        },
        onResponseEnd() {
          // Some servers omit the blank line after the last event.
          feedStream?.(Buffer.from("\n\n"));
          removeListeners();
          resolve({ ...responseHead, body: feedStream ? undefined : decoder.decode(Buffer.concat(chunks)) });
        },
        onResponseError(_, error) {
          removeListeners();
          resolve(isFinal ? responseHead : toTransportFailure(error, controller !== undefined));
        },
      },
    );
  });
}

function toTransportFailure(error: Error, wasConnected: boolean): TransportFailure {
  // A host with several addresses fails with an AggregateError, which has no message of its own.
  const detail = getErrorMessage(error instanceof AggregateError ? error.errors[0] : error);
  if (error instanceof errors.InvalidArgumentError || error instanceof errors.NotSupportedError)
    return { kind: "invalidRequest", reason: "could not be sent the request", detail };
  return wasConnected
    ? { kind: "disconnected", reason: "dropped the connection", detail }
    : { kind: "unreachable", reason: "could not be reached", detail };
}
