import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { RunConfig } from "../config/run-config.js";
import type { Settings } from "../config/settings.js";
import { toRunConfig } from "../config/to-run-config.js";
import { parseRequest } from "../contract/parse-request.js";
import type { RunRequest } from "../contract/request.js";
import type { ProbeResult } from "../contract/summary.js";
import { validateInput } from "../contract/validate.js";
import { type GainVerification, VerifyRequest } from "../contract/verification.js";
import type { Domain } from "../core/domain.js";
import type { VerifyInput } from "../core/service.js";
import { LocalSandboxPool } from "../sandbox/local-pool.js";
import type { SandboxPool } from "../sandbox/pool.js";
import { PROBE_TIME_BUDGET_MS, probeScoring } from "../search/probe.js";
import { Run } from "../search/run.js";
import type { StopCommand } from "../search/search-context.js";
import { summarizeRun } from "../search/state.js";
import { receiveCommands } from "../storage/command-queue.js";
import { InputStore } from "../storage/inputs.js";
import { Journal } from "../storage/journal.js";
import type { TimestampedRecord } from "../storage/records.js";
import { RunDirectory } from "../storage/run-directory.js";
import type { SharedSnapshot } from "../storage/snapshot.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import {
  beginNewRun,
  beginResumedRun,
  type DomainOpener,
  resolveBundles,
  resolveTargetSeed,
} from "./begin.js";
import { listOmittedPaths } from "./directories.js";
import { applyFunctions, assertEvaluatorMatches, type RunFunctions } from "./functions.js";
import { leaseOriginalBundle } from "./legacy-credentials.js";
import { assertAgentsAreDefined, createProposer } from "./proposers.js";
import { restoreResumableState } from "./recovery.js";
import { executeRunCommand, type RunCommand } from "./run-commands.js";
import { RunReader } from "./run-reader.js";
import { inheritGeneOptions, updateGeneOptions } from "./saved-run.js";
import { type ActivityEmitter, openScoring, requireSandbox, type ScoringOptions } from "./scoring.js";

export type SandboxPoolFactory = (settings: Settings, inputs: InputStore) => Promise<SandboxPool>;

const SHUTDOWN_STOP: StopCommand = { cause: "user", reason: "shutdown", suspend: true };

/** A lock file excludes only other processes, and this process may have several `RunManager`s. */
const lockedRunPaths = new Set<string>();

/** The exclusive right to write a run's files. */
class RunLock implements Disposable {
  /** Undefined while the journal is being read. */
  run: Run | undefined;
  /** Disposed on release. */
  readonly resources = new DisposableStack();
  readonly released = new Promise<void>((resolve) => this.resources.defer(resolve));
  #pendingStop: StopCommand | undefined;

  constructor(readonly directory: RunDirectory) {}

  attach(run: Run): void {
    this.run = run;
    if (this.#pendingStop) run.stop(this.#pendingStop);
  }

  /** Returns false if the run has ended. */
  stop(command: StopCommand): boolean {
    if (this.run?.state.result) return false;
    this.#pendingStop ??= command;
    this.run?.stop(command);
    return true;
  }

  [Symbol.dispose](): void {
    this.resources.dispose();
  }
}

/** Owns the sandboxes and the active runs of a `LocalService`, and wires each run's proposer and domain. */
export class RunManager implements AsyncDisposable {
  readonly reader: RunReader;
  readonly activity: ActivityEmitter = new EventEmitter();
  readonly #locks = new Map<string, RunLock>();
  /** By run id. */
  readonly #sharedSnapshots = new Map<string, SharedSnapshot>();
  readonly #shutdown = new AbortController();
  #activeProbeCount = 0;

  private constructor(
    readonly settings: Settings,
    readonly inputs: InputStore,
    readonly sandboxes: SandboxPool,
  ) {
    this.reader = new RunReader(settings, (id) => this.getActiveRun(id));
  }

  static async open(
    settings: Settings,
    openPool: SandboxPoolFactory = LocalSandboxPool.open,
  ): Promise<RunManager> {
    const inputs = new InputStore(settings.dataDir);
    return new RunManager(settings, inputs, await openPool(settings, inputs));
  }

  get activeRunCount(): number {
    return this.#locks.size;
  }

  getActiveRun(id: string): Run | undefined {
    return this.#locks.get(id)?.run;
  }

  /** Starts the run, or resumes it if its id exists. `released` resolves once it has ended and is unlocked. */
  async start(
    body: unknown,
    functions: RunFunctions = {},
  ): Promise<{ id: string; run: Run; released: Promise<void> }> {
    const { settings, activity } = this;
    const parsed = parseRequest(applyFunctions(body, functions), "run");
    this.#assertCanStart(parsed.request, functions);
    assertAgentsAreDefined(parsed.request, settings);
    const id = parsed.request.search_id ?? randomUUID();
    const lock = await this.#acquireLock(id);
    const { directory, resources } = lock;
    try {
      const journal = new Journal<TimestampedRecord>(directory.journalPath, () => directory.ownsLock());
      resources.defer(() => journal.close());
      const state = await restoreResumableState(journal, directory);
      const storedRequest = journal.exists ? directory.loadRequest() : undefined;
      const resolved = await resolveTargetSeed(
        inheritGeneOptions(parsed, body, storedRequest),
        settings,
        storedRequest,
      );
      const { request } = resolved;
      const config = toRunConfig(resolveBundles(request, settings, resources));
      const run = new Run(
        config,
        state,
        journal,
        directory.openCandidateStore(config.language),
        (domain, options) =>
          createProposer(functions.proposer ?? config.proposer, domain, {
            ...options,
            settings,
            sandboxes: this.sandboxes,
          }),
        {
          onRecord: (record) => activity.emit("record", id, record),
          onInternalError: (error) => activity.emit("internalError", id, error),
        },
        resources.use(directory.openTranscriptStore()),
      );
      const log = (message: string): void => run.recordOrBuffer({ type: "log", level: "warn", message });
      const options: ScoringOptions = {
        evaluator: functions.evaluator,
        modelSession: run.modelSession,
        omit: listOmittedPaths(request),
        log,
        onCredentials: log,
        sharedSnapshot: this.#sharedSnapshots.get(id),
        stored: state.seeded && {
          fingerprint: state.seeded.fingerprint,
          workspaceDirectory: leaseOriginalBundle(storedRequest, request, settings, resources),
        },
      };
      const openDomain: DomainOpener = (scoring) =>
        openScoring(this, scoring, options, run.cancellation.evaluationSignal, resources);
      const execute = state.started
        ? await beginResumedRun(run, request, directory, openDomain)
        : beginNewRun(run, id, resolved, directory, openDomain);
      directory.saveRequest(
        state.seeded && storedRequest ? updateGeneOptions(storedRequest, request) : request,
      );
      lock.attach(run);
      if (this.#shutdown.signal.aborted) run.stop(SHUTDOWN_STOP);
      const receiver = receiveCommands(directory, (command) => executeRunCommand(run, command as RunCommand));
      void execute().then(async () => {
        using _lock = lock;
        // Readers treat `search_finished` as final only if the journal is closed.
        journal.close();
        void run.steering.close();
        await receiver[Symbol.asyncDispose]();
        if (journal.isFullyWritten)
          directory.cacheSummary(summarizeRun(state, "interrupted"), directory.getJournalVersion());
      });
      return { id, run, released: lock.released };
    } catch (error) {
      lock[Symbol.dispose]();
      throw error;
    }
  }

  /** Returns false if the run has ended, and undefined if this manager does not own it. */
  stop(id: string, command: StopCommand): boolean | undefined {
    return this.#locks.get(id)?.stop(command);
  }

  /**
   * Until the result is disposed, the probe and the run whose `search_id` is `id` use one snapshot of a repository.
   * An edit between the two would otherwise cost a second cold build, of a tree that was never probed.
   */
  shareSnapshot(id: string): Disposable {
    const resources = new DisposableStack();
    this.#sharedSnapshots.set(id, { inputs: resources.use(this.inputs.createLease()) });
    resources.defer(() => this.#sharedSnapshots.delete(id));
    return resources;
  }

  async probe(
    body: unknown,
    signal: AbortSignal,
    { evaluator, log }: ScoringOptions = {},
  ): Promise<ProbeResult> {
    const deadline = performance.now() + PROBE_TIME_BUDGET_MS;
    const parsed = parseRequest(applyFunctions(body, { evaluator }), "probe");
    const { request } = await resolveTargetSeed(parsed, this.settings);
    // A run logs its credential files, so a probe mentions them only as a possible cause of its failure.
    const notes: string[] = [];
    const options = {
      evaluator,
      log,
      omit: listOmittedPaths(request),
      onCredentials: notes.push.bind(notes),
      sharedSnapshot: this.#sharedSnapshots.get(request.search_id ?? ""),
    };
    try {
      return await this.useDomain(request, signal, options, (domain, probeSignal, config) =>
        probeScoring(config.scoring, domain, probeSignal, deadline),
      );
    } catch (error) {
      throw error instanceof FatalRunError
        ? new Refusal("probe_failed", [error.message, ...notes].join("\n"))
        : error;
    }
  }

  async verify(
    input: VerifyInput,
    signal: AbortSignal,
    { evaluator, log, workingTree }: ScoringOptions,
  ): Promise<GainVerification> {
    const change = validateInput(VerifyRequest, input);
    const parsed = parseRequest(applyFunctions(input.request, { evaluator }), "probe");
    const { request } = await resolveTargetSeed(parsed, this.settings);
    const { verifyChange } = await import("./verify.js");
    const options = { evaluator, log, workingTree, omit: listOmittedPaths(request) };
    try {
      return await this.useDomain(request, signal, options, (domain, domainSignal, config) =>
        verifyChange(request, change, domain, config, domainSignal),
      );
    } catch (error) {
      throw error instanceof FatalRunError ? new Refusal("scoring_failed", error.message) : error;
    }
  }

  /** Opens the domain of `request` for the duration of `callback`. Rejects with a `Refusal` or a `FatalRunError`. */
  async useDomain<Result>(
    request: RunRequest,
    callerSignal: AbortSignal,
    options: ScoringOptions,
    callback: (domain: Domain, signal: AbortSignal, config: RunConfig) => Promise<Result>,
  ): Promise<Result> {
    this.#assertCanStart(request, options);
    const signal = AbortSignal.any([callerSignal, this.#shutdown.signal]);
    using resources = new DisposableStack();
    this.#activeProbeCount++;
    resources.defer(() => this.#activeProbeCount--);
    const config = toRunConfig(resolveBundles(request, this.settings, resources));
    const domain = await openScoring(this, config.scoring, options, signal, resources);
    await domain.prepare(options.log ?? (() => {}), signal);
    return await callback(domain, signal, config);
  }

  /** Removes the journal and the candidates of a run that has ended. */
  async remove(id: string): Promise<void> {
    using cleanup = new DisposableStack();
    using lock = await this.#acquireLock(id);
    if (!new Journal(lock.directory.journalPath).exists)
      throw new Refusal("not_found", `There is no run ${id}.`);
    cleanup.defer(lock.directory.savedInputs.prepareRelease());
    await lock.directory.remove();
  }

  /** Suspends every run so that it can be resumed, then closes the sandboxes. */
  async [Symbol.asyncDispose](): Promise<void> {
    this.#shutdown.abort();
    for (const lock of this.#locks.values()) lock.stop(SHUTDOWN_STOP);
    await Promise.all(this.#locks.values().map((lock) => lock.released));
    await this.sandboxes[Symbol.asyncDispose]();
    await this.inputs.close();
  }

  async #acquireLock(id: string): Promise<RunLock> {
    // A client that reconnects immediately may find its run still stopping.
    const previous = this.#locks.get(id);
    if (previous?.run?.cancellation.testSignal.aborted) await previous.released;
    const lock = new RunLock(new RunDirectory(this.settings, id));
    const { path } = lock.directory;
    if (lockedRunPaths.has(path) || !lock.resources.use(lock.directory.tryLock()))
      throw new Refusal("already_running", `search_id "${id}" is already running. Stop that run first.`);
    lockedRunPaths.add(path);
    this.#locks.set(id, lock);
    lock.resources.defer(() => {
      lockedRunPaths.delete(path);
      this.#locks.delete(id);
    });
    return lock;
  }

  #assertCanStart(request: RunRequest, { evaluator }: RunFunctions): void {
    const { maxRuns } = this.settings;
    if (this.activeRunCount + this.#activeProbeCount >= maxRuns) {
      const message = `${maxRuns} runs and probes are running, which is the limit (SCIENCE_AGENT_EVOLVE_MAX_RUNS). Retry later.`;
      throw new Refusal("too_many_runs", message);
    }
    assertEvaluatorMatches(request, evaluator);
    if (!evaluator) requireSandbox(this.sandboxes, toRunConfig(request).scoring);
  }
}
