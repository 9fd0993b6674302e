import type {
  HintRequest,
  HintResult,
  PruneResult,
  Submission,
  SubmitRequest,
} from "../contract/steering.js";
import type { CandidateFiles, RunTask } from "../contract/summary.js";
import type {
  ApproveRequest,
  DecisionLog,
  PauseRequest,
  Promotion,
  ReportResult,
  RollbackRequest,
  Target,
  TargetList,
  Verification,
} from "../contract/targets.js";
import type { Health, NodeDetail, ProbeResult, RunSummary, SearchRequest } from "../contract/types.js";
import type { GainVerification } from "../contract/verification.js";
import type { WorkerStatus } from "../contract/workers.js";
import type {
  Archive,
  CallOptions,
  CurrentProgram,
  EventStream,
  EventsOptions,
  EvolveService,
  NodeOptions,
  PromoteInput,
  ReportInput,
  StopOptions,
  VerifyInput,
} from "../core/service.js";
import { RefusalError } from "./errors.js";
import { createEventStream } from "./event-stream.js";
import { startAndFollowRun, watchRun } from "./follow.js";
import { type ClientOptions, getRunPath, Transport } from "./transport.js";

export type * from "../contract/types.js";
export type * from "../core/service.js";
export { ConnectionError, RefusalError } from "./errors.js";
export type { ClientOptions };

/** `EvolveService` over HTTP, on plain `fetch`, for Node and for browsers. */
export class Client implements EvolveService {
  readonly #transport: Transport;

  constructor(options: ClientOptions) {
    this.#transport = new Transport(options);
  }

  search(request: SearchRequest, { signal }: CallOptions = {}): EventStream & { id: string } {
    const id = request.search_id || generateRandomId();
    return {
      id,
      ...createEventStream(startAndFollowRun(this.#transport, { ...request, search_id: id }, signal), signal),
    };
  }

  events(id: string, options: EventsOptions = {}): EventStream {
    return createEventStream(watchRun(this.#transport, id, options), options.signal);
  }

  health({ signal }: CallOptions = {}): Promise<Health> {
    return this.#transport.requestJson({ path: "/health", signal });
  }

  verify(input: VerifyInput, { signal }: CallOptions = {}): Promise<GainVerification> {
    return this.#post("/verify", input, signal);
  }

  async probe(request: SearchRequest, { signal }: CallOptions = {}): Promise<ProbeResult> {
    const result = await this.#post<ProbeResult>("/probe", request, signal);
    const { detail } = result;
    if (!detail) return result;
    throw new RefusalError(
      detail.code === "internal_error" ? 500 : 400,
      detail.code as RefusalError["code"],
      detail.message,
    );
  }

  async list({ signal }: CallOptions = {}): Promise<RunSummary[]> {
    return (await this.#transport.requestJson<{ runs: RunSummary[] }>({ path: "/runs", signal })).runs;
  }

  get(id: string, { signal }: CallOptions = {}): Promise<RunSummary> {
    return this.#transport.requestJson({ path: getRunPath(id), signal });
  }

  getTask(id: string, { signal }: CallOptions = {}): Promise<RunTask> {
    return this.#transport.requestJson({ path: `${getRunPath(id)}/task`, signal });
  }

  candidate(id: string, codeHash: string, { signal }: CallOptions = {}): Promise<string> {
    const path = `${getRunPath(id)}/candidates/${encodeURIComponent(codeHash)}`;
    return this.#transport.requestText({ path, signal });
  }

  getCandidateFiles(id: string, codeHash: string, { signal }: CallOptions = {}): Promise<CandidateFiles> {
    const path = `${getRunPath(id)}/candidates/${encodeURIComponent(codeHash)}/files`;
    return this.#transport.requestJson({ path, signal });
  }

  node(id: string, index: number, { signal, transcript = false }: NodeOptions = {}): Promise<NodeDetail> {
    return this.#transport.requestJson({
      path: `${getRunPath(id)}/nodes/${index}${transcript ? "?transcript=true" : ""}`,
      signal,
    });
  }

  hasBundle(hash: string, { signal }: CallOptions = {}): Promise<boolean> {
    return this.#transport.exists({ path: getBundlePath(hash), signal });
  }

  async putBundle(hash: string, archive: Archive, { signal }: CallOptions = {}): Promise<void> {
    await this.#transport.requestJson({ method: "PUT", path: getBundlePath(hash), archive, signal });
  }

  async stop(id: string, { reason, suspend, finish, signal }: StopOptions = {}): Promise<boolean> {
    const body = { reason, suspend, finish };
    return (await this.#post<{ stopped: boolean }>(`${getRunPath(id)}/stop`, body, signal)).stopped;
  }

  addHint(id: string, request: HintRequest, { signal }: CallOptions = {}): Promise<HintResult> {
    return this.#post(`${getRunPath(id)}/hints`, request, signal);
  }

  submitCandidate(id: string, request: SubmitRequest, { signal }: CallOptions = {}): Promise<Submission> {
    return this.#post(`${getRunPath(id)}/candidates`, request, signal);
  }

  pruneNode(id: string, index: number, { signal }: CallOptions = {}): Promise<PruneResult> {
    return this.#post(`${getRunPath(id)}/nodes/${index}/prune`, undefined, signal);
  }

  async delete(id: string, { signal }: CallOptions = {}): Promise<void> {
    await this.#transport.requestJson({ method: "DELETE", path: getRunPath(id), signal });
  }

  getWorkerStatus({ signal }: CallOptions = {}): Promise<WorkerStatus> {
    return this.#transport.requestJson({ path: "/workers", signal });
  }

  listTargets({ signal }: CallOptions = {}): Promise<TargetList> {
    return this.#transport.requestJson({ path: "/targets", signal });
  }

  getTarget(name: string, { signal }: CallOptions = {}): Promise<Target> {
    return this.#transport.requestJson({ path: getTargetPath(name), signal });
  }

  listDecisions(name: string, { signal }: CallOptions = {}): Promise<DecisionLog> {
    return this.#transport.requestJson({ path: `${getTargetPath(name)}/decisions`, signal });
  }

  async getCurrentProgram(name: string, { signal }: CallOptions = {}): Promise<CurrentProgram> {
    const path = `${getTargetPath(name)}/current`;
    const { text, headers } = await this.#transport.requestTextWithHeaders({ path, signal });
    const [, generation, hash] = /"(\d+)-(.+)"/.exec(headers.get("etag")!)!;
    return { code: text, hash: hash!, generation: Number(generation) };
  }

  getGenerationSource(
    name: string,
    generation: number | "held",
    { signal }: CallOptions = {},
  ): Promise<string> {
    const path = `${getTargetPath(name)}/generations/${encodeURIComponent(generation)}/source`;
    return this.#transport.requestText({ path, signal });
  }

  promote(name: string, request: PromoteInput, options?: CallOptions): Promise<Promotion> {
    return this.#post(`${getTargetPath(name)}/promote`, request, options?.signal);
  }

  approvePromotion(name: string, request: ApproveRequest, options?: CallOptions): Promise<Target> {
    return this.#post(`${getTargetPath(name)}/approve`, request, options?.signal);
  }

  submitReport(name: string, request: ReportInput, options?: CallOptions): Promise<ReportResult> {
    return this.#post(`${getTargetPath(name)}/reports`, request, options?.signal);
  }

  rollBackTarget(name: string, request: RollbackRequest = {}, options?: CallOptions): Promise<Target> {
    return this.#post(`${getTargetPath(name)}/rollback`, request, options?.signal);
  }

  setTargetPaused(
    name: string,
    paused: boolean,
    { reason, signal }: PauseRequest & CallOptions = {},
  ): Promise<Target> {
    return this.#post(`${getTargetPath(name)}/${paused ? "pause" : "resume"}`, { reason }, signal);
  }

  verifyTarget(name: string, { head, signal }: CallOptions & { head?: string } = {}): Promise<Verification> {
    const query = head === undefined ? "" : `?head=${encodeURIComponent(head)}`;
    return this.#transport.requestJson({ path: `${getTargetPath(name)}/verify${query}`, signal });
  }

  #post<Result>(path: string, body: object | undefined, signal: AbortSignal | undefined): Promise<Result> {
    return this.#transport.requestJson({ method: "POST", path, body, signal });
  }
}

function getTargetPath(name: string): string {
  return `/targets/${encodeURIComponent(name)}`;
}

function getBundlePath(hash: string): string {
  return `/bundles/${encodeURIComponent(hash)}`;
}

/** A page that is served over plain HTTP has no `crypto.randomUUID`. */
function generateRandomId(): string {
  const bytes = crypto.getRandomValues(new Uint8Array(16));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}
