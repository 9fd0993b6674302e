import type { EventRecord } from "../contract/events.js";
import type { SearchRequest } from "../contract/request.js";
import type {
  HintRequest,
  HintResult,
  PruneResult,
  Submission,
  SubmitRequest,
} from "../contract/steering.js";
import type {
  CandidateFiles,
  Health,
  NodeDetail,
  ProbeResult,
  RunSummary,
  RunTask,
} from "../contract/summary.js";
import type {
  ApproveRequest,
  DecisionLog,
  PauseRequest,
  PromoteRequest,
  Promotion,
  ReportRequest,
  ReportResult,
  RollbackRequest,
  Target,
  TargetList,
  Verification,
} from "../contract/targets.js";
import type { GainVerification, VerifyRequest } from "../contract/verification.js";

/** Lazy: no work starts before iteration. It can be iterated once. */
export interface EventStream extends AsyncIterable<EventRecord> {
  /** The same records, in arrays of all that have arrived. */
  batches(): AsyncIterable<EventRecord[]>;
}

/** A tar archive, plain or gzipped. */
export type Archive = Blob | Uint8Array | ReadableStream<Uint8Array>;

export interface CallOptions {
  signal?: AbortSignal;
}

export interface EventsOptions extends CallOptions {
  /** The last sequence number that the caller has received. */
  after?: number;
  /** Truncates `ancestorVisits` to the parent's entry. */
  compact?: boolean;
}

export interface NodeOptions extends CallOptions {
  /** Adds the node's prompts and responses. */
  transcript?: boolean;
}

export interface StopOptions extends CallOptions {
  /** Returned as `stopReason`. */
  reason?: string;
  /** Leaves the expansions in flight for a resume, instead of canceling them. */
  suspend?: boolean;
  /** Ends only the search: its result is still minimized and verified. The default in a run without a proposer. */
  finish?: boolean;
}

/** `PromoteRequest`, with its defaulted fields optional. */
export type PromoteInput = Omit<PromoteRequest, "probation"> & {
  probation?: Partial<PromoteRequest["probation"]>;
};

/** `ReportRequest`, with its defaulted fields optional. */
export type ReportInput = Pick<ReportRequest, "generation"> & Partial<ReportRequest>;

export type VerifyInput = Omit<VerifyRequest, "request"> & { request: SearchRequest };

export interface CurrentProgram {
  code: string;
  /** The SHA-256 of `code`. */
  hash: string;
  generation: number;
}

/**
 * The application's operations, implemented by `LocalService` in this process and by `Client` over HTTP.
 * Every method validates its arguments, and rejects an invalid or conflicting call with a `Refusal`.
 */
export interface EvolveService {
  health(options?: CallOptions): Promise<Health>;

  /** Starts a run, or resumes it if its `search_id` exists. Leaving the loop or aborting `signal` stops it. */
  search(request: SearchRequest, options?: CallOptions): EventStream & { id: string };
  /** Scores the seed and a degraded copy, to check that the scoring can rank programs. */
  probe(request: SearchRequest, options?: CallOptions): Promise<ProbeResult>;
  /** Gives the verdict that ends a run for any change to a task's seed. It stores nothing. */
  verify(input: VerifyInput, options?: CallOptions): Promise<GainVerification>;
  /** Returns false if the run is not running. */
  stop(id: string, options?: StopOptions): Promise<boolean>;
  /** Adds advice to every later prompt. As with the next two methods and `stop`, any process may own the run. */
  addHint(id: string, request: HintRequest, options?: CallOptions): Promise<HintResult>;
  /** Scores a candidate in one of the run's expansions. */
  submitCandidate(id: string, request: SubmitRequest, options?: CallOptions): Promise<Submission>;
  /** Excludes a node, its duplicates and their descendants from selection and from the result. */
  pruneNode(id: string, index: number, options?: CallOptions): Promise<PruneResult>;
  /** Deletes a run that has ended, with its candidates. */
  delete(id: string, options?: CallOptions): Promise<void>;

  /** Lists the runs, newest first. */
  list(options?: CallOptions): Promise<RunSummary[]>;
  get(id: string, options?: CallOptions): Promise<RunSummary>;
  /** The statement, the criteria and the commands that the run was started with. */
  getTask(id: string, options?: CallOptions): Promise<RunTask>;
  /** Replays a run, then follows it. Leaving the loop does not affect the run. */
  events(id: string, options?: EventsOptions): EventStream;
  /** The candidate's source. For several files, a JSON object of each one's source by its path. */
  candidate(id: string, codeHash: string, options?: CallOptions): Promise<string>;
  /** Each file's source by its path. The only file of a task that is not a repository has the path "main". */
  getCandidateFiles(id: string, codeHash: string, options?: CallOptions): Promise<CandidateFiles>;
  node(id: string, index: number, options?: NodeOptions): Promise<NodeDetail>;

  hasBundle(hash: string, options?: CallOptions): Promise<boolean>;
  /** `hash` is the SHA-256 of `archive`, in hex. A request names it as `dataset_bundle` or `workspace_bundle`. */
  putBundle(hash: string, archive: Archive, options?: CallOptions): Promise<void>;

  listTargets(options?: CallOptions): Promise<TargetList>;
  getTarget(name: string, options?: CallOptions): Promise<Target>;
  /** Reads the whole ledger. Unlike `getTarget`, it works if that is corrupted, or if no promotion has passed. */
  listDecisions(name: string, options?: CallOptions): Promise<DecisionLog>;
  getCurrentProgram(name: string, options?: CallOptions): Promise<CurrentProgram>;
  /** `"held"` is the program that is pending approval. */
  getGenerationSource(name: string, generation: number | "held", options?: CallOptions): Promise<string>;
  /** Re-evaluates a run's best candidate, and makes it the target's next generation if it passes the checks. */
  promote(name: string, request: PromoteInput, options?: CallOptions): Promise<Promotion>;
  approvePromotion(name: string, request: ApproveRequest, options?: CallOptions): Promise<Target>;
  submitReport(name: string, request: ReportInput, options?: CallOptions): Promise<ReportResult>;
  rollBackTarget(name: string, request?: RollbackRequest, options?: CallOptions): Promise<Target>;
  setTargetPaused(name: string, paused: boolean, options?: PauseRequest & CallOptions): Promise<Target>;
  /** `head` is a ledger hash, recorded earlier, that the ledger must still contain. */
  verifyTarget(name: string, options?: CallOptions & { head?: string }): Promise<Verification>;
}
