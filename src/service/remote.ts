import { randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import { createEventStream } from "../client/event-stream.js";
import { Client, type ClientOptions } from "../client/index.js";
import type { ScoringConfig } from "../config/run-config.js";
import type { Settings } from "../config/settings.js";
import { toRunConfig } from "../config/to-run-config.js";
import type { EventRecord } from "../contract/events.js";
import { parseRequest } from "../contract/parse-request.js";
import type { ProbeResult } from "../contract/summary.js";
import type { Promotion } from "../contract/targets.js";
import type { PruneResult, SearchRequest, Submission, SubmitRequest } from "../contract/types.js";
import type { GainVerification } from "../contract/verification.js";
import type { CallOptions, EventStream, PromoteInput, VerifyInput } from "../core/service.js";
import { deduplicateMessages } from "../sandbox/pool.js";
import { RunDirectory } from "../storage/run-directory.js";
import { formatBytes, truncateMiddle } from "../util/text.js";
import { listOmittedPaths, listServiceDirectories } from "./directories.js";

const WORKER_POLL_INTERVAL_MS = 2000;

/** `Client` for a Node process: it uploads a request's local directories, and waits for long calls without a timeout. */
export class RemoteService extends Client implements AsyncDisposable {
  /** A probe and its run pack the same directory. */
  readonly #logOnce = deduplicateMessages((message) => this.log(message));

  /** @param settings This machine's settings, with the server's token. */
  constructor(
    readonly url: string,
    readonly settings: Settings,
    private readonly log: (message: string) => void = () => {},
  ) {
    const onConnection = (isConnected: boolean): void =>
      log(isConnected ? "Reconnected to the server." : "warn: Lost the connection to the server; retrying.");
    super({ url, token: settings.token, onConnection });
  }

  /** Nothing outlives a call. */
  async [Symbol.asyncDispose](): Promise<void> {}

  override search(request: SearchRequest, { signal }: CallOptions = {}): EventStream & { id: string } {
    const id = request.search_id || randomUUID();
    return { id, ...createEventStream(this.#streamSearch({ ...request, search_id: id }, signal), signal) };
  }

  override async probe(request: SearchRequest, options: CallOptions = {}): Promise<ProbeResult> {
    const uploaded = await this.uploadInputs(request, "probe", options.signal);
    return this.#callWithoutTimeout((client) => client.probe(uploaded, options));
  }

  override async verify(input: VerifyInput, options: CallOptions = {}): Promise<GainVerification> {
    const request = await this.uploadInputs(input.request, "probe", options.signal);
    return this.#callWithoutTimeout((client) => client.verify({ ...input, request }, options));
  }

  override promote(name: string, request: PromoteInput, options?: CallOptions): Promise<Promotion> {
    return this.#callWithoutTimeout((client) => client.promote(name, request, options));
  }

  override submitCandidate(id: string, request: SubmitRequest, options?: CallOptions): Promise<Submission> {
    return this.#callWithoutTimeout((client) => client.submitCandidate(id, request, options));
  }

  override pruneNode(id: string, index: number, options?: CallOptions): Promise<PruneResult> {
    return this.#callWithoutTimeout((client) => client.pruneNode(id, index, options));
  }

  async *#streamSearch(
    request: SearchRequest,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<EventRecord[]> {
    yield* super.search(await this.uploadInputs(request, "run", signal), { signal }).batches();
  }

  /** Replaces `dataset_dir` and `workspace_dir` with bundles. */
  async uploadInputs(
    request: SearchRequest,
    purpose: "run" | "probe",
    signal?: AbortSignal,
  ): Promise<SearchRequest> {
    // Validating here avoids a wasted upload, and yields an `InvalidFieldError` with the field's path.
    const { scoring } = toRunConfig(parseRequest(request, purpose).request);
    const { dataset_dir: dataset, workspace_dir: workspace, ...rest } = request;
    return {
      ...rest,
      ...(dataset && { dataset_bundle: await this.#uploadDirectory(dataset, [], scoring, signal) }),
      ...(workspace && {
        workspace_bundle: await this.#uploadDirectory(workspace, listOmittedPaths(request), scoring, signal),
      }),
    };
  }

  async #uploadDirectory(
    directory: string,
    omit: string[],
    scoring: ScoringConfig,
    signal?: AbortSignal,
  ): Promise<string> {
    const { packWorkspace } = await import("../tasks/pack.js");
    const { getCredentialPolicy } = await import("../domains/credentials.js");
    // If the data directory is inside the workspace, it must exist now as on a resume, or the hashes would differ.
    mkdirSync(RunDirectory.getRoot(this.settings), { recursive: true });
    const filter = {
      omit: [...omit, ...listServiceDirectories(this.settings)],
      omitsBuildOutputs: scoring.mode === "repository",
      ignoredPaths:
        scoring.mode === "repository"
          ? await this.#selectIgnoredPaths(directory, scoring, signal)
          : undefined,
      credentials: getCredentialPolicy(scoring),
      onCredentials: (message: string) => this.#logOnce(`warn: ${message}`),
    };
    const packed = await packWorkspace(directory, filter, signal);
    if (!(await this.hasBundle(packed.hash, { signal }))) {
      this.log(`Uploading ${formatBytes(packed.bytes)}.`);
      await this.putBundle(packed.hash, packed.stream(), { signal });
    }
    return packed.hash;
  }

  async #selectIgnoredPaths(
    directory: string,
    { workspaceInclude = [] }: ScoringConfig,
    signal?: AbortSignal,
  ): Promise<Set<string>> {
    const { isIncludedPath, listIgnoredPaths } = await import("../storage/snapshot-writer.js");
    const paths = [...(await listIgnoredPaths(directory, signal))].filter(
      (path) => !isIncludedPath(path, workspaceInclude),
    );
    if (paths.length > 0)
      this.#logOnce(
        `Paths that git ignores are not uploaded, unless they are in include: ${truncateMiddle(paths.join(", "), 200)}`,
      );
    return new Set(paths);
  }

  /** A call that evaluates sends no bytes until it completes, so this polls for the reasons why its jobs wait. */
  async #callWithoutTimeout<Result>(call: (client: Client) => Promise<Result>): Promise<Result> {
    const { default: undici } = await import("undici");
    await using stack = new AsyncDisposableStack();
    // The default `headersTimeout` of fetch is 5 minutes.
    const dispatcher = stack.adopt(new undici.Agent({ headersTimeout: 0 }), (agent) => agent.destroy());
    const fetch = (url: string, init: object): Promise<unknown> => undici.fetch(url, { ...init, dispatcher });
    const client = new Client({
      url: this.url,
      token: this.settings.token,
      fetch: fetch as ClientOptions["fetch"],
    });
    const logOnce = deduplicateMessages(this.log);
    const logWorkerStatus = async (): Promise<void> => {
      for (const reason of (await client.getWorkerStatus()).waiting) logOnce(`warn: ${reason}`);
    };
    // `call` itself reports a connection failure.
    stack.use(setInterval(() => logWorkerStatus().catch(() => {}), WORKER_POLL_INTERVAL_MS));
    return await call(client);
  }
}
