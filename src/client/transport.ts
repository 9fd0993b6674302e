import type { EventRecord } from "../contract/events.js";
import type { Archive } from "../core/service.js";
import { ConnectionError, RefusalError } from "./errors.js";

export interface ClientOptions {
  /** The service's URL, with any path prefix. In a page, "" is the page's own origin. */
  url: string;
  token?: string;
  /** A stream's idle timeout. The service sends a heartbeat every 15 s. Default: 50 s. */
  silenceMs?: number;
  /** How long a stream keeps trying to reconnect. Default: 5 minutes. */
  reconnectMs?: number;
  /** Called with false when a stream loses its connection, and with true when it reconnects. */
  onConnection?: (isConnected: boolean) => void;
  /** Default: the global `fetch`. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

export interface TransportRequest {
  method?: "GET" | "HEAD" | "POST" | "PUT" | "DELETE";
  path: string;
  body?: object;
  /** Sent instead of `body`. */
  archive?: Archive;
  signal?: AbortSignal;
}

const DEFAULT_IDLE_TIMEOUT_MS = 50_000;

export function getRunPath(id: string): string {
  return `/runs/${encodeURIComponent(id)}`;
}

/** Sends single requests, with no retries. */
export class Transport {
  constructor(readonly options: ClientOptions) {}

  async requestJson<Result>(request: TransportRequest): Promise<Result> {
    return this.#wrapConnectionError((await this.#send(request)).json() as Promise<Result>, request.signal);
  }

  async requestText(request: TransportRequest): Promise<string> {
    return (await this.requestTextWithHeaders(request)).text;
  }

  async requestTextWithHeaders(request: TransportRequest): Promise<{ text: string; headers: Headers }> {
    const response = await this.#send(request);
    const bytes = await this.#wrapConnectionError(response.arrayBuffer(), request.signal);
    // A candidate's hash covers its byte order mark, which `Response.text` would drop.
    return { text: new TextDecoder("utf-8", { ignoreBOM: true }).decode(bytes), headers: response.headers };
  }

  async exists(request: TransportRequest): Promise<boolean> {
    const response = await this.#fetch({ ...request, method: "HEAD" });
    if (response.ok || response.status === 404) return response.ok;
    // A HEAD response has no body, so the error is derived from the status.
    if (response.status === 401)
      throw new RefusalError(401, "unauthorized", "The bearer token is missing or wrong.");
    if (response.status === 400)
      throw new RefusalError(400, "invalid_request", `The path ${request.path} is invalid.`);
    throw createUnexpectedResponseError(request, response);
  }

  /** Yields an empty batch once the service accepts the request, then complete records. A partial last line is dropped. */
  async *streamEvents(request: TransportRequest): AsyncGenerator<EventRecord[]> {
    const controller = new AbortController();
    const forwardAbort = (): void => controller.abort(request.signal?.reason);
    // Only time spent waiting for data counts as idle, so a slow consumer never times out.
    const withIdleTimeout = <Value>(promise: Promise<Value>): Promise<Value> => {
      const abortAsIdle = (): void => controller.abort(this.createIdleTimeoutError());
      const timer = setTimeout(abortAsIdle, this.idleTimeoutMs);
      return promise.finally(() => clearTimeout(timer));
    };
    request.signal?.throwIfAborted();
    request.signal?.addEventListener("abort", forwardAbort);
    try {
      const response = await withIdleTimeout(this.#send({ ...request, signal: controller.signal }));
      if (!response.headers.get("content-type")?.startsWith("application/x-ndjson"))
        throw new ConnectionError(
          `The response to ${request.path} is not application/x-ndjson. Check that url points to the service.`,
        );
      const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
      yield [];
      for (let partialLine = ""; ;) {
        const { done, value } = await withIdleTimeout(
          this.#wrapConnectionError(reader.read(), controller.signal),
        );
        if (done) return;
        const lines = (partialLine + value).split("\n");
        partialLine = lines.pop()!;
        yield lines.filter(Boolean).map((text) => JSON.parse(text));
      }
    } finally {
      request.signal?.removeEventListener("abort", forwardAbort);
      controller.abort();
    }
  }

  get idleTimeoutMs(): number {
    return this.options.silenceMs ?? DEFAULT_IDLE_TIMEOUT_MS;
  }

  createIdleTimeoutError(): ConnectionError {
    return new ConnectionError(
      `No data received from the service for ${this.idleTimeoutMs} ms (option silenceMs).`,
    );
  }

  async #send(request: TransportRequest): Promise<Response> {
    const response = await this.#fetch(request);
    if (response.ok) return response;
    const errorBody = (await response.json().catch(() => undefined)) as { detail?: RefusalError } | undefined;
    const { code, message = "", ...details } = errorBody?.detail ?? {};
    throw code
      ? new RefusalError(response.status, code, message, details)
      : createUnexpectedResponseError(request, response);
  }

  async #fetch({ method = "GET", path, body, archive, signal }: TransportRequest): Promise<Response> {
    const { url, token, fetch = globalThis.fetch } = this.options;
    // The error from fetch would quote the token.
    if (token && /[^ -~]/.test(token)) throw new TypeError("The token must be printable ASCII on one line.");
    const headers = {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(body && { "content-type": "application/json" }),
    };
    // Unless redirects are disabled, fetch keeps a copy of the whole request body.
    const content = archive
      ? { body: archive, duplex: "half", redirect: "error", window: null }
      : { body: body && JSON.stringify(body) };
    const init = { method, headers, signal, ...content } as RequestInit;
    return this.#wrapConnectionError(fetch(url.replace(/\/+$/, "") + path, init), signal);
  }

  async #wrapConnectionError<Value>(
    promise: Promise<Value>,
    signal: AbortSignal | undefined,
  ): Promise<Value> {
    try {
      return await promise;
    } catch (cause) {
      signal?.throwIfAborted();
      throw new ConnectionError("The connection to the service failed.", { cause });
    }
  }
}

function createUnexpectedResponseError({ path }: TransportRequest, { status }: Response): ConnectionError {
  return new ConnectionError(
    `The response to ${path} has status ${status}, but no error code of the service. Check that url points to the service.`,
  );
}
