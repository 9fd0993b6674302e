import { setImmediate } from "node:timers/promises";
import type { RunConfig } from "../config/run-config.js";
import type { EventRecord } from "../contract/events.js";
import { joinSources } from "../core/candidate.js";
import type { Domain } from "../core/domain.js";
import { type Engine, replayStep } from "../core/engine.js";
import { type SearchNode, toNodeReference } from "../core/node.js";
import type { Proposer } from "../core/proposer.js";
import { createEngine } from "../engines/registry.js";
import { ModelSession } from "../models/session.js";
import type { CandidateStore } from "../storage/candidates.js";
import type { Journal } from "../storage/journal.js";
import type { RunRecord, TimestampedRecord } from "../storage/records.js";
import type { TranscriptStore } from "../storage/transcripts.js";
import { Notifier } from "../util/async.js";
import { createWriteError, FatalRunError, getErrorMessage, isDiskFullError } from "../util/errors.js";
import { EvaluationCache } from "./evaluation-cache.js";
import { deriveEvents, type JournalCursor, streamEvents } from "./events.js";
import { finalizeRun, type SearchOutcome } from "./finalize.js";
import { confirmStoredBest, recordIsolation } from "./isolation.js";
import { evaluateSeed, runLoop } from "./loop.js";
import { minimizeBest, toResultNode } from "./minimization/minimize-best.js";
import type { SearchContext } from "./search-context.js";
import {
  CancellationController,
  getExhaustedBudget,
  type StopCommand,
  startDeadlineTimer,
} from "./search-context.js";
import type { RunState } from "./state.js";
import { SteeringController } from "./steering/controller.js";

/** The maximum number of journal bytes that the run's original reader may lag behind. */
const MAX_UNREAD_BYTES = 256 * 2 ** 10;
/** The longest time for which rebuilding an engine blocks the event loop. */
const MAX_BLOCKING_MS = 5;

/** `runKey` identifies the run across resumes. `warn` emits a `log` event. */
type ProposerFactory = (
  domain: Domain,
  options: { runKey: string; warn(message: string): void; modelSession: ModelSession },
) => Promise<Proposer>;

interface RunObserver {
  onRecord(record: RunRecord): void;
  onInternalError(error: unknown): void;
}

/** One execution of a run, from its `started` or `resumed` record to its `finished` record. */
export class Run {
  readonly cancellation = new CancellationController();
  readonly steering = new SteeringController();
  readonly modelSession = new ModelSession({
    log: (level, message) => this.#recordModelEvent({ type: "log", level, message }),
    recordUsage: (usage) => this.#recordModelEvent({ type: "spent", usage }),
    isBudgetExhausted: () => getExhaustedBudget(this) !== undefined,
    deadlineSignal: this.cancellation.proposalSignal,
  });
  readonly #readerProgress = new Notifier();
  readonly #startCursor: JournalCursor;
  #readerOffset = Infinity;

  constructor(
    readonly config: RunConfig,
    readonly state: RunState,
    readonly journal: Journal<TimestampedRecord>,
    private readonly candidates: CandidateStore,
    private readonly createProposer: ProposerFactory,
    private readonly observer: RunObserver,
    private readonly transcripts?: TranscriptStore,
  ) {
    this.#startCursor = { offset: journal.size, sequence: state.sequence, steps: [...state.steps] };
    this.cancellation.evaluationSignal.addEventListener("abort", () => this.#disableBackpressure());
  }

  record(record: RunRecord, append: "append" | "appendOrBuffer" = "append"): void {
    const previousSequence = record.type === "started" ? record.numberedFrom : this.state.sequence;
    const timestamped = {
      ...record,
      at: Date.now(),
      sequence: previousSequence + deriveEvents(record).length,
    };
    this.journal[append](timestamped);
    this.state.apply(timestamped);
    this.observer.onRecord(record);
  }

  /** For a record that readers must receive even if the disk is full. */
  recordOrBuffer(record: RunRecord): void {
    this.record(record, "appendOrBuffer");
  }

  /** A call that a stop aborted may end after the run has. */
  #recordModelEvent(record: RunRecord): void {
    if (!this.state.result) this.recordOrBuffer(record);
  }

  /** Runs the search and records its result. Never rejects. */
  async execute(openDomain: () => Promise<Domain>): Promise<void> {
    let outcome: SearchOutcome = { status: "failed", stopReason: "error" };
    try {
      outcome = await this.#runSearch(await openDomain());
    } catch (error) {
      const isAborted = (error as Error).name === "AbortError";
      // A judge's outage can outlast `maxSeconds` before the seed has a score.
      if (isAborted && getExhaustedBudget(this) === "max_seconds")
        outcome = { status: "budget_exhausted", stopReason: "max_seconds" };
      else if (!isAborted || !this.cancellation.stop) this.#reportError(error);
    }
    this.#finish(outcome);
  }

  #finish(outcome: SearchOutcome): void {
    const { state } = this;
    const { stop } = this.cancellation;
    const stopped = stop && { status: "stopped" as const, stopReason: stop.reason ?? stop.cause };
    const counts = { candidates: state.nodes.length, expansionsPlanned: state.expansions };
    const { best } = state;
    const rescoredBest = best && best !== state.nodes[best.index] ? toNodeReference(best) : undefined;
    const isolation = state.isolation?.mode;
    const result = {
      front: state.front?.getSortedPoints(),
      ...outcome,
      ...stopped,
      bestNodeIndex: state.best?.index ?? null,
      ...counts,
      isolation,
      unsandboxed: state.unsandboxed,
      rescoredBest,
      resultNode: state.resultNode && toResultNode(state.resultNode),
      minimization: state.minimization,
    };
    const cost = state.usage.tokens === state.reportedUsage.tokens ? undefined : state.usage;
    this.recordOrBuffer({ type: "finished", result, cost });
    // Aborts any remaining work, such as a rollout that only a canceled expansion was waiting for.
    this.cancellation.requestStop({ cause: "user", suspend: true });
  }

  stop(stop: StopCommand): void {
    // A stop is the regular end of a run without a proposer. A second one aborts its last steps.
    const isRegularEnd = this.config.proposer.kind === "none" && !stop.suspend && !this.cancellation.stop;
    this.cancellation.requestStop({ ...stop, finish: stop.finish ?? isRegularEnd });
  }

  /** The stream for the caller that started this execution. It applies backpressure unless the run is detached. */
  streamEvents(): AsyncGenerator<EventRecord[]> {
    const { resumeFromSequence: after, detach, compactEvents } = this.config.stream;
    const onProgress = (offset: number): void => {
      if (this.#readerOffset !== Infinity) this.#readerOffset = offset;
      this.#readerProgress.notifyAll();
    };
    if (!detach && !this.cancellation.evaluationSignal.aborted) this.#readerOffset = 0;
    const cursor = after >= this.#startCursor.sequence ? this.#startCursor : undefined;
    return streamEvents(this.journal, { after, compact: compactEvents, onProgress }, cursor);
  }

  async #runSearch(domain: Domain): Promise<SearchOutcome> {
    const { config, state, cancellation, candidates } = this;
    candidates.setSeed(domain.seed);
    const getSourceText = (node: SearchNode): string =>
      joinSources(candidates.tryGet(node.codeHash!) ?? domain.seed);
    const engine = await createEngine(config.engine, getSourceText);
    // Restores the seed's file, on which the nodes with a corrupted file fall back.
    if (state.seeded) candidates.put(domain.seed);
    if (config.proposerWarning)
      this.recordOrBuffer({ type: "log", level: "warn", message: config.proposerWarning });
    const proposer = await this.createProposer(domain, {
      // A run id can be reused after its run is removed.
      runKey: `${state.started!.searchId}@${state.started!.at}`,
      warn: (message) => this.recordOrBuffer({ type: "log", level: "warn", message }),
      modelSession: this.modelSession,
    });
    await using resources = new AsyncDisposableStack();
    resources.defer(() => proposer[Symbol.asyncDispose]?.());
    proposer.onNodeCommitted?.(state.nodes, state.plateau.ideas);
    const search: SearchContext = {
      ...{ config, state, cancellation, candidates, domain, proposer, engine, getSourceText },
      steering: this.steering,
      transcripts: this.transcripts,
      record: (record) => this.record(record),
      log: (level, message) => this.record({ type: "log", level, message }),
      waitForDrain: () => this.#waitForDrain(),
    };
    using _deadlineTimer = startDeadlineTimer(search);
    const evaluations = new EvaluationCache(search);
    for (const notice of domain.notices ?? []) this.recordOrBuffer({ type: "log", ...notice });
    await domain.prepare(
      (message) => this.recordOrBuffer({ type: "log", level: "info", message }),
      cancellation.evaluationSignal,
    );
    const seedSamples = await recordIsolation(search);
    await confirmStoredBest(search, evaluations);
    if (state.seeded) await this.#rebuildEngine(engine);
    else
      await evaluateSeed(search, evaluations, { ...config.fingerprint, ...domain.fingerprint }, seedSamples);
    const limitReason = await runLoop(search, evaluations);
    if (cancellation.failure) throw cancellation.failure.error;
    await minimizeBest(search, evaluations);
    return await finalizeRun(search, evaluations, limitReason);
  }

  async #rebuildEngine(engine: Engine): Promise<void> {
    let yieldAt = 0;
    for (const step of this.state.steps) {
      replayStep(engine, step);
      if (performance.now() < yieldAt) continue;
      await setImmediate();
      this.cancellation.evaluationSignal.throwIfAborted();
      yieldAt = performance.now() + MAX_BLOCKING_MS;
    }
  }

  async #waitForDrain(): Promise<void> {
    // Duplicates and the stub need no I/O, and would otherwise starve the event loop.
    await setImmediate();
    while (this.journal.size - this.#readerOffset > MAX_UNREAD_BYTES) await this.#readerProgress.wait();
  }

  #disableBackpressure(): void {
    this.#readerOffset = Infinity;
    this.#readerProgress.notifyAll();
  }

  #reportError(cause: unknown): void {
    const error = isDiskFullError(cause) ? createWriteError(cause.path ?? "A file of the run", cause) : cause;
    if (!(error instanceof FatalRunError)) this.observer.onInternalError(error);
    const message =
      error instanceof FatalRunError ? error.message : `Internal error: ${getErrorMessage(error)}`;
    this.recordOrBuffer({ type: "log", level: "error", message });
  }
}
