import { randomUUID } from "node:crypto";
import { inspect } from "node:util";
import type { Static } from "@sinclair/typebox";
import { createEventStream } from "../client/event-stream.js";
import type { Settings } from "../config/settings.js";
import type { EventRecord } from "../contract/events.js";
import type { SearchRequest, StopCause } from "../contract/request.js";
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
  Promotion,
  ReportResult,
  RollbackRequest,
  Target,
  TargetList,
  Verification,
} from "../contract/targets.js";
import type { GainVerification } from "../contract/verification.js";
import { getSource } from "../core/candidate.js";
import { serializeFileSet } from "../core/file-set.js";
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
import type { TargetStore } from "../releases/targets/target-store.js";
import { RunDirectory } from "../storage/run-directory.js";
import { addAbortHandler, raceWithAbort } from "../util/async.js";
import { Refusal } from "../util/errors.js";
import type { RunFunctions } from "./functions.js";
import type { Predictions, PredictOptions } from "./predict.js";
import { executeRunCommand, type RunCommand, type RunCommandResults } from "./run-commands.js";
import type { RunManager, SandboxPoolFactory } from "./run-manager.js";
import { RunReader } from "./run-reader.js";

export interface LocalServiceOptions {
  /** Default: this machine's sandboxes. */
  openSandboxPool?: SandboxPoolFactory;
  /** Called with the progress messages of probes and promotions, which have no event stream, and with internal errors. */
  log?: (message: string) => void;
  /** Returns the settings to use if the first call that opens the sandboxes is for `request`. */
  resolveSettings?: (request: SearchRequest) => Settings | undefined;
}

export interface LocalPromoteOptions extends CallOptions, Pick<RunFunctions, "evaluator"> {
  /** For a first promotion of a run without stored inputs: its task directory, if that has moved. */
  task?: string;
}

/** Runs in this process. Construction does no I/O: sandboxes and heavy modules load on first use. */
export class LocalService implements EvolveService, AsyncDisposable {
  readonly #reader: RunReader;
  #opening: Promise<RunManager> | undefined;
  #runs: RunManager | undefined;
  #disposal: Promise<void> | undefined;

  constructor(
    readonly settings: Settings,
    private readonly options: LocalServiceOptions = {},
  ) {
    this.#reader = new RunReader(settings, (id) => this.#runs?.getActiveRun(id));
  }

  /** Opens the sandboxes on the first call. For metrics, logs and workers, which `EvolveService` does not cover. */
  async getRunManager(request?: SearchRequest): Promise<RunManager> {
    if (request && !this.#opening) Object.assign(this.settings, this.options.resolveSettings?.(request));
    if (this.#disposal && !this.#opening) throw new Error("The service is disposed. Open a new one.");
    this.#opening ??= import("./run-manager.js").then(async ({ RunManager }) => {
      this.#runs = await RunManager.open(this.settings, this.options.openSandboxPool);
      this.#runs.activity.on("internalError", (_id, error) => this.options.log?.(inspect(error)));
      return this.#runs;
    });
    return this.#opening;
  }

  /** Suspends every run so that it can be resumed, then closes the sandboxes. Stored data remains readable. */
  [Symbol.asyncDispose](): Promise<void> {
    // A failure to open was already reported to the call that caused it.
    this.#disposal ??= Promise.resolve(this.#opening).then(
      (runs) => runs?.[Symbol.asyncDispose](),
      () => {},
    );
    return this.#disposal;
  }

  async health(): Promise<Health> {
    const { ENGINES } = await import("../contract/request.js");
    const { activeRunCount, sandboxes } = await this.getRunManager();
    return {
      status: "healthy",
      engine: ENGINES.join(","),
      running: String(activeRunCount),
      sandbox_local: sandboxes.hasBubblewrap ? "bwrap" : "none",
    };
  }

  search(request: SearchRequest, options: CallOptions & RunFunctions = {}): EventStream & { id: string } {
    const id = request.search_id || randomUUID();
    return {
      id,
      ...createEventStream(this.#streamSearch({ ...request, search_id: id }, options), options.signal),
    };
  }

  /** For `POST /runs`: resolves once the run is accepted. `disconnectSignal` suspends it, unless it is detached. */
  async startRun(
    body: unknown,
    disconnectSignal: AbortSignal,
  ): Promise<{ id: string; batches: AsyncIterable<EventRecord[]> }> {
    const { id, run } = await (await this.getRunManager()).start(body);
    if (!run.config.stream.detach)
      addAbortHandler(disconnectSignal, () => run.stop({ cause: "disconnect", suspend: true }));
    return { id, batches: run.streamEvents() };
  }

  async probe(
    request: SearchRequest,
    { signal = NEVER_ABORTED, evaluator }: CallOptions & RunFunctions = {},
  ): Promise<ProbeResult> {
    return (await this.getRunManager(request)).probe(request, signal, { evaluator, log: this.options.log });
  }

  async verify(
    input: VerifyInput,
    {
      signal = NEVER_ABORTED,
      evaluator,
      workingTree,
    }: CallOptions & RunFunctions & { workingTree?: string } = {},
  ): Promise<GainVerification> {
    return (await this.getRunManager(input?.request)).verify(input, signal, {
      evaluator,
      workingTree,
      log: this.options.log,
    });
  }

  async stop(
    id: string,
    { cause = "user", reason, suspend, finish, signal }: StopOptions & { cause?: StopCause } = {},
  ): Promise<boolean> {
    const stop = { cause, reason, suspend, finish };
    const isStopped = this.#runs?.stop(id, stop);
    if (isStopped !== undefined || !RUN_ID_PATTERN.test(id)) return isStopped ?? false;
    return (await this.#sendToOwner(id, { action: "stop", stop }, signal)) === true;
  }

  async addHint(id: string, request: HintRequest, { signal }: CallOptions = {}): Promise<HintResult> {
    const { text } = await validateSteeringInput("HintRequest", request);
    return this.#steer(id, { action: "hint", text: text.trim() }, signal);
  }

  async submitCandidate(
    id: string,
    request: SubmitRequest,
    { signal }: CallOptions = {},
  ): Promise<Submission> {
    return this.#steer(
      id,
      { action: "submit", request: await validateSteeringInput("SubmitRequest", request) },
      signal,
    );
  }

  async pruneNode(id: string, index: number, { signal }: CallOptions = {}): Promise<PruneResult> {
    if (!Number.isSafeInteger(index) || index < 0)
      throw new Refusal("invalid_request", `index is ${index}, but must be a node's number.`);
    return this.#steer(id, { action: "prune", nodeIndex: index }, signal);
  }

  async delete(id: string): Promise<void> {
    await (await this.getRunManager()).remove(validateRunId(id));
  }

  list(): Promise<RunSummary[]> {
    return this.#reader.list();
  }

  async get(id: string): Promise<RunSummary> {
    return this.#reader.getSummary(validateRunId(id));
  }

  /** A run that another process is writing is replayed, but not followed. */
  events(id: string, options: EventsOptions = {}): EventStream {
    const openEvents = (): AsyncIterable<EventRecord[]> => this.openEvents(id, options);
    async function* streamBatches(): AsyncGenerator<EventRecord[]> {
      yield* openEvents();
    }
    return createEventStream(streamBatches(), options.signal);
  }

  /** For `GET /runs/:id/events`: like `events`, but throws at once if the run does not exist. */
  openEvents(id: string, { after = 0, compact = false }: EventsOptions): AsyncIterable<EventRecord[]> {
    return this.#reader.streamEvents(validateRunId(id), { after, compact });
  }

  async getTask(id: string): Promise<RunTask> {
    return this.#reader.getTask(validateRunId(id));
  }

  async candidate(id: string, codeHash: string): Promise<string> {
    const candidate = await this.getCandidateFiles(id, codeHash);
    return Object.keys(candidate.files).length === 1 ? getSource(candidate) : serializeFileSet(candidate);
  }

  async getCandidateFiles(id: string, codeHash: string): Promise<CandidateFiles> {
    return this.#reader.getCandidate(validateRunId(id), codeHash.replace(/^(sha256:)?/, "sha256:"));
  }

  async node(id: string, index: number, { transcript }: NodeOptions = {}): Promise<NodeDetail> {
    return this.#reader.getNodeDetail(validateRunId(id), index, transcript);
  }

  async predict(id: string, file: string, options: PredictOptions = {}): Promise<Predictions> {
    const { predictFile } = await import("./predict.js");
    const signal = options.signal ?? NEVER_ABORTED;
    return predictFile(
      await this.getRunManager(),
      validateRunId(id),
      file,
      { ...options, signal },
      this.options.log,
    );
  }

  async hasBundle(hash: string): Promise<boolean> {
    const { hasBundle } = await import("../storage/bundles.js");
    return hasBundle(this.settings, validateBundleHash(hash));
  }

  async putBundle(hash: string, archive: Archive | AsyncIterable<Uint8Array>): Promise<void> {
    const { storeBundle } = await import("../storage/upload.js");
    const chunks = Symbol.asyncIterator in archive ? archive : new Blob([archive as Blob]).stream();
    await storeBundle(this.settings, validateBundleHash(hash), chunks as AsyncIterable<Buffer>);
  }

  async listTargets(): Promise<TargetList> {
    return (await this.#openTargetStore()).list();
  }

  /** Unlike `listTargets`, includes targets whose ledgers hold only rejected first promotions. */
  async listTargetNames(): Promise<string[]> {
    return (await this.#openTargetStore()).listNames();
  }

  async getTarget(name: string): Promise<Target> {
    return (await this.#openTargetStore()).describe(name);
  }

  async listDecisions(name: string): Promise<DecisionLog> {
    return (await this.#openTargetStore()).listDecisions(name);
  }

  async getCurrentProgram(name: string): Promise<CurrentProgram> {
    const { code, hash, generation } = await (await this.#openTargetStore()).getCurrentProgram(name);
    return { code, hash, generation };
  }

  async getGenerationSource(name: string, generation: number | "held"): Promise<string> {
    return (await this.#openTargetStore()).getSource(name, generation);
  }

  async promote(
    name: string,
    request: PromoteInput,
    { signal = NEVER_ABORTED, task, evaluator }: LocalPromoteOptions = {},
  ): Promise<Promotion> {
    const { promoteWithTask } = await import("./promote.js");
    const [runs, targets] = await Promise.all([this.getRunManager(), this.#openTargetStore()]);
    const { settings, sandboxes, reader } = runs;
    const useDomain: RunManager["useDomain"] = (scoring, domainSignal, options, callback) =>
      runs.useDomain(scoring, domainSignal, { ...options, evaluator }, callback);
    const context = {
      runs: { settings, sandboxes, reader, useDomain },
      targets,
      signal,
      local: { log: this.options.log },
    };
    return promoteWithTask(context, name, request, task);
  }

  async approvePromotion(name: string, request: ApproveRequest): Promise<Target> {
    return (await this.#openTargetStore()).approve(name, request);
  }

  async submitReport(name: string, request: ReportInput): Promise<ReportResult> {
    return (await this.#openTargetStore()).report(name, request);
  }

  async rollBackTarget(name: string, request: RollbackRequest = {}): Promise<Target> {
    return (await this.#openTargetStore()).rollback(name, request);
  }

  async setTargetPaused(name: string, paused: boolean, { reason }: PauseRequest = {}): Promise<Target> {
    return (await this.#openTargetStore()).setPaused(name, paused, { reason });
  }

  async verifyTarget(name: string, { head }: { head?: string } = {}): Promise<Verification> {
    return (await this.#openTargetStore()).verify(name, head);
  }

  async *#streamSearch(
    request: SearchRequest,
    { signal, proposer, evaluator }: CallOptions & RunFunctions,
  ): AsyncGenerator<EventRecord[]> {
    signal?.throwIfAborted();
    const { run, released } = await (await this.getRunManager(request)).start(request, {
      proposer,
      evaluator,
    });
    const suspendRun = (): void => run.stop({ cause: "user", suspend: true });
    // A caller that aborts may never request another event.
    signal?.addEventListener("abort", suspendRun);
    try {
      signal?.throwIfAborted();
      for await (const batch of run.streamEvents()) {
        signal?.throwIfAborted();
        yield batch;
      }
    } finally {
      signal?.removeEventListener("abort", suspendRun);
      suspendRun();
      await released;
    }
  }

  async #steer<Command extends RunCommand>(
    id: string,
    command: Command,
    signal: AbortSignal | undefined,
  ): Promise<RunCommandResults[Command["action"]]> {
    signal?.throwIfAborted();
    const run = this.#runs?.getActiveRun(validateRunId(id));
    const result = await (run
      ? raceWithAbort(executeRunCommand(run, command), signal ?? NEVER_ABORTED)
      : this.#sendToOwner(validateRunId(id), command, signal));
    if (result) return result as RunCommandResults[Command["action"]];
    const { status } = await this.get(id);
    throw new Refusal("conflict", `The run ${id} is not running; its status is ${status}. Resume it first.`);
  }

  async #sendToOwner(id: string, command: RunCommand, signal: AbortSignal | undefined): Promise<unknown> {
    const { sendCommand } = await import("../storage/command-queue.js");
    return sendCommand(new RunDirectory(this.settings, id), command, signal);
  }

  async #openTargetStore(): Promise<TargetStore> {
    const { TargetStore } = await import("../releases/targets/target-store.js");
    return new TargetStore(this.settings);
  }
}

type SteeringSchemas = typeof import("../contract/steering.js");

const RUN_ID_PATTERN = /^[\w-]{1,200}$/;
const NEVER_ABORTED = new AbortController().signal;

// TypeBox takes 35 ms to load, so the read-only methods validate without it. Both values become directory names.

function validateRunId(id: string): string {
  if (RUN_ID_PATTERN.test(id)) return id;
  throw new Refusal("invalid_request", "id must be 1 to 200 letters, digits, hyphens or underscores.");
}

function validateBundleHash(hash: string): string {
  if (/^[0-9a-f]{64}$/.test(hash)) return hash;
  throw new Refusal("invalid_request", "hash must be a SHA-256, in lower-case hex.");
}

async function validateSteeringInput<Name extends keyof SteeringSchemas>(
  schemaName: Name,
  input: unknown,
): Promise<Static<SteeringSchemas[Name]>> {
  const { validateInput } = await import("../contract/validate.js");
  return validateInput((await import("../contract/steering.js"))[schemaName], input);
}
