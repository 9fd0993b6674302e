import { statSync } from "node:fs";
import { setImmediate } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { DEFAULTS } from "../config/defaults.js";
import type { Settings } from "../config/settings.js";
import type { EventRecord } from "../contract/events.js";
import { inferScoreMetric } from "../contract/metrics.js";
import type { NodeDetail, RunSummary, RunTask } from "../contract/summary.js";
import type { Candidate } from "../core/candidate.js";
import { getDiagnostics } from "../core/domain.js";
import type { SearchNode } from "../core/node.js";
import { type EngineName, findEngine } from "../engines/registry.js";
import { type EventStreamOptions, streamEvents } from "../search/events.js";
import type { Run } from "../search/run.js";
import type { RunState } from "../search/state.js";
import { restoreState, summarizeRun } from "../search/state.js";
import type { CandidateStore } from "../storage/candidates.js";
import { Journal } from "../storage/journal.js";
import { JOURNAL_FORMAT, type TimestampedRecord } from "../storage/records.js";
import { RunDirectory } from "../storage/run-directory.js";
import { Refusal } from "../util/errors.js";
import { describeTask } from "./run-task.js";

const MAX_CACHED_RUNS = 4;

/** `iterations` are the expansions whose proposals the node has. */
type StoredNodeDetail = NodeDetail & { iterations: number[] };

/** Data that is read repeatedly from an inactive run. It is valid while the journal's `version` is unchanged. */
interface CachedRun {
  /** Undefined if there is no journal. */
  version: string | undefined;
  directory: RunDirectory;
  candidates?: CandidateStore;
  /** Null if the request has none. */
  metric?: RunSummary["metric"] | null;
  /** Each node's detail, so that the journal is read once. */
  nodes?: Promise<StoredNodeDetail[]>;
}

/** Reads active and stored runs, without sandboxes. */
export class RunReader {
  readonly #cache = new LRUCache<string, CachedRun>({ max: MAX_CACHED_RUNS });

  constructor(
    private readonly settings: Settings,
    private readonly getActiveRun: (id: string) => Run | undefined = () => undefined,
  ) {}

  /** Lists the runs, newest first. A run whose journal has a newer format, or can't be opened, is skipped. */
  async list(): Promise<RunSummary[]> {
    const summaries: RunSummary[] = [];
    for (const id of await RunDirectory.listIds(this.settings)) {
      await this.getSummary(id).then(
        (summary) => summaries.push(summary),
        () => {},
      );
      await setImmediate();
    }
    return summaries.sort((a, b) => b.createdAt.localeCompare(a.createdAt));
  }

  async getSummary(id: string): Promise<RunSummary> {
    const directory = new RunDirectory(this.settings, id);
    const summary = await this.#summarizeJournal(id, directory);
    if (summary.taskFiles) return summary;
    const metadata = directory.loadLegacyMetadata();
    // The journal of version 0.1.0 does not name the metric. That of an active run does.
    if (!summary.metric && !metadata.metric && !this.getActiveRun(id)) {
      const cached = this.#getCachedRun(id);
      if (cached.metric === undefined) cached.metric = loadScoreMetric(directory) ?? null;
      if (cached.metric) metadata.metric = cached.metric;
    }
    return { ...metadata, ...summary };
  }

  async #summarizeJournal(id: string, directory: RunDirectory): Promise<RunSummary> {
    const run = this.getActiveRun(id);
    if (run?.state.started) {
      const modelActivity = run.state.result ? undefined : run.modelSession.getActivity();
      return { ...summarizeRun(run.state, "running"), ...(modelActivity && { modelActivity }) };
    }
    const version = directory.getJournalVersion();
    let summary = version === undefined ? undefined : directory.loadCachedSummary(version);
    if (!summary) {
      summary = await summarizeStoredRun(id, directory, this.#openJournal(id));
      directory.cacheSummary(summary, version);
    }
    return summary.status === "interrupted" && directory.isLockedByAnother()
      ? { ...summary, status: "running" }
      : summary;
  }

  /** A run whose request is missing has a task without criteria. */
  async getTask(id: string): Promise<RunTask> {
    const request = new RunDirectory(this.settings, id).loadRequest();
    if (request) return describeTask(request);
    await this.getSummary(id);
    return { criteria: [] };
  }

  /** Replays the run, and follows it if it is active in this process. */
  streamEvents(id: string, options: EventStreamOptions): AsyncGenerator<EventRecord[]> {
    return streamEvents(this.getActiveRun(id)?.journal ?? this.#openJournal(id), options);
  }

  async getCandidate(id: string, codeHash: string): Promise<Candidate> {
    const cached = this.#getCachedRun(id);
    cached.candidates ??= cached.directory.openCandidateStore((await this.getSummary(id)).language);
    // `codeHash` becomes a file name, and a library call bypasses the route's schema.
    const isValidHash = /^sha256:[0-9a-f]{64}$/.test(codeHash);
    const candidate = isValidHash && cached.candidates.tryGet(codeHash);
    // The caller may modify the copy.
    if (candidate) return { files: { ...candidate.files } };
    if (isValidHash && cached.candidates.has(codeHash))
      throw new Refusal("not_found", `The file of the candidate ${codeHash} of the run ${id} was altered.`);
    throw new Refusal("not_found", `The run ${id} has no candidate ${codeHash}.`);
  }

  async getNodeDetail(id: string, index: number, includesTranscript = false): Promise<NodeDetail> {
    const cached = this.#getCachedRun(id);
    const state = this.getActiveRun(id)?.state;
    const node = state?.findNode(index);
    const detail = state
      ? node && createNodeDetail(state, node)
      : (await this.#loadNodeDetails(id, cached))[index];
    if (!detail) throw new Refusal("not_found", `The run ${id} has no node ${index}.`);
    const { iterations, ...fields } = detail;
    if (!includesTranscript) return fields;
    return { ...fields, transcript: await cached.directory.openTranscriptStore().readEntries(iterations) };
  }

  #loadNodeDetails(id: string, cached: CachedRun): Promise<StoredNodeDetail[]> {
    cached.nodes ??= restoreState(this.#openJournal(id)).then(
      (state) => state.nodes.concat(state.resultNode ?? []).map((node) => createNodeDetail(state, node)),
      (error) => {
        cached.nodes = undefined;
        throw error;
      },
    );
    return cached.nodes;
  }

  #getCachedRun(id: string): CachedRun {
    // The first search of a library's service may change `dataDir`.
    const key = `${this.settings.dataDir}/${id}`;
    const cached = this.#cache.get(key);
    const directory = cached?.directory ?? new RunDirectory(this.settings, id);
    const version = directory.getJournalVersion();
    if (cached && cached.version === version) return cached;
    const entry = { version, directory };
    if (version) this.#cache.set(key, entry);
    return entry;
  }

  #openJournal(id: string): Journal<TimestampedRecord> {
    const journal = new Journal<TimestampedRecord>(new RunDirectory(this.settings, id).journalPath);
    if (journal.size === 0 && !journal.hasCorruptedTail)
      throw new Refusal("not_found", `There is no run ${id}.`);
    journal.close();
    return journal;
  }
}

function loadScoreMetric(directory: RunDirectory): RunSummary["metric"] {
  const request = directory.loadRequest();
  // A dry run has no scorecard.
  return request?.scorecard && inferScoreMetric(request);
}

async function summarizeStoredRun(
  id: string,
  directory: RunDirectory,
  journal: Journal<TimestampedRecord>,
): Promise<RunSummary> {
  const state = await restoreState(journal);
  if (!journal.damage) return summarizeRun(state, "interrupted");
  if (!state.started) {
    const request = directory.loadRequest();
    const { algorithm, engine = algorithm, language, expansions } = { ...DEFAULTS.controlPlane, ...request };
    state.apply({
      ...{ type: "started", format: JOURNAL_FORMAT, searchId: id, language, expansions },
      ...{
        engine: (findEngine(engine)?.name ?? "stub") as EngineName | "stub",
        scorecardHash: "",
        numberedFrom: 0,
        sequence: 0,
      },
      at: statSync(directory.journalPath).mtimeMs,
      metadata: { metric: request?.score_metric, taskFiles: request?.task_files },
    });
  }
  const { line, problem } = journal.damage;
  const message = `Line ${line} of the journal ${problem}. The run is shown, and resumes, as it was before that line.`;
  return { ...summarizeRun(state, "interrupted"), status: "damaged", damage: { line, message } };
}

/** With rollout shards, a candidate has diagnostics only once it has been evaluated on them. */
function createNodeDetail(state: RunState, { codeHash = "", iteration }: SearchNode): StoredNodeDetail {
  const iterations = [iteration, ...(state.inheritedIterations.get(iteration) ?? [])];
  const evaluation = state.getEvaluation(codeHash, "rollout") ?? state.getEvaluation(codeHash, "gate");
  return { feedback: evaluation && getDiagnostics(evaluation), logs: evaluation?.logs, iterations };
}
