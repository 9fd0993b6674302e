import { setTimeout as sleep } from "node:timers/promises";
import { Agent, type Dispatcher, request } from "undici";
import { type HeartbeatRequest, type HeartbeatResponse, JOB_FORMAT } from "../../../contract/workers.js";

const HEARTBEAT_REQUEST_TIMEOUT_MS = 5000;
export const RETRY_DELAY_MS = 250;
const IDLE_TIMEOUT_MS = 60_000;

/** The service rejected the request, so a retry would fail too. */
export class WorkerRejectedError extends Error {}

/** The HTTP client for the routes that the worker token authorizes. */
export class CoordinatorClient implements AsyncDisposable {
  readonly #agent = new Agent({ headersTimeout: IDLE_TIMEOUT_MS, bodyTimeout: IDLE_TIMEOUT_MS });
  /** Whether the last heartbeat received a response. */
  #isReachable = true;

  constructor(
    readonly url: string,
    private readonly token: string | undefined,
  ) {}

  async sendHeartbeat(
    heartbeat: Omit<HeartbeatRequest, "format">,
    signal: AbortSignal,
  ): Promise<HeartbeatResponse> {
    const body = JSON.stringify({ format: JOB_FORMAT, ...heartbeat });
    const options = {
      method: "POST",
      body,
      signal,
      headersTimeout: HEARTBEAT_REQUEST_TIMEOUT_MS,
      bodyTimeout: HEARTBEAT_REQUEST_TIMEOUT_MS,
    };
    try {
      const response = (await (
        await this.#sendRequest("/worker/check-in", options)
      ).json()) as HeartbeatResponse;
      this.#isReachable = true;
      return response;
    } catch (error) {
      this.#isReachable = false;
      throw error;
    }
  }

  /** Retries for as long as the service is unreachable, which is not this worker's failure. */
  async downloadInputs(hash: string, signal: AbortSignal): Promise<AsyncIterable<Uint8Array>> {
    for (;;) {
      try {
        return await this.#sendRequest(`/worker/inputs/${encodeURIComponent(hash)}`, { signal });
      } catch (error) {
        if (error instanceof WorkerRejectedError || this.#isReachable) throw error;
      }
      await sleep(RETRY_DELAY_MS, undefined, { signal });
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#agent.destroy();
  }

  async #sendRequest(path: string, options: object): Promise<Dispatcher.ResponseData["body"]> {
    const headers = this.token ? { authorization: `Bearer ${this.token}` } : {};
    const { statusCode, body } = await request(this.url + path, {
      ...options,
      headers,
      dispatcher: this.#agent,
    });
    if (statusCode === 200) return body;
    const errorBody = (await body.json().catch(() => null)) as { detail?: { message?: string } } | null;
    const message = errorBody?.detail?.message;
    // A response without the service's error body may come from a proxy while the service restarts.
    if (!message || statusCode >= 500) throw new Error(`HTTP ${statusCode}`);
    const hint =
      statusCode === 401
        ? " Set SCIENCE_AGENT_EVOLVE_WORKER_TOKEN as on the service, and check the address."
        : "";
    throw new WorkerRejectedError(`${this.url} rejected this worker: ${message}${hint}`);
  }
}
