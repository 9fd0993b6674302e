import type { IsolationMode } from "../contract/isolation.js";
import type { ScoreMetric } from "../contract/request.js";
import type { NodeDetail } from "../contract/summary.js";
import type { SourceLanguage } from "../languages/registry.js";
import type { Candidate } from "./candidate.js";
import type { FailureCause } from "./failure.js";
import type { Fingerprint } from "./fingerprint.js";
import type { Usage } from "./model.js";
import type { CommandJob } from "./sandbox.js";

/** Gate (validation) shards rank nodes, and test shards score the best one. A model sees only rollout diagnostics. */
export type ShardRole = "rollout" | "gate" | "test";

/** The metric in which an evaluator with its own cascade reports the last stage that ran. */
export const STAGE_METRIC = "cascade_stage";

/** The numeric metrics that the evaluator of an imported task returned. */
export interface ImportedMetrics {
  names: string[];
  /** The names whose value is 0 or false. */
  zeroNames: string[];
  /** Set if the score is the mean of these metrics, because the evaluator returned no `combined_score`. */
  averagedNames?: string[];
}

/** The result of one candidate on a set of cases. */
export type EvaluationResult = {
  /** `Evaluation.seconds`, for prompts. */
  seconds?: number;
  usage?: Usage;
  logs?: NodeDetail["logs"];
  unsandboxed?: true;
} & (
  | {
      ok: true;
      /** A finite value for every criterion id, and for any feature dimension or stage that was reported. */
      values: Record<string, number>;
      /** The values from the first stage of `options.cascade`, on a prefix of the gate. */
      screened?: Record<string, number>;
      feedback?: string;
      /** Whether `feedback` is an error that the evaluator reported, rather than captured output. */
      isReportedError?: boolean;
      importedMetrics?: ImportedMetrics;
    }
  | (FailureCause & {
      ok: false;
      error: string;
      /** The failure's kind and location, without case data: "ValueError at candidate.py:3". */
      errorSummary: string;
      /** The candidate is not the cause (a judge outage, for example), so the result is not repaired or cached. */
      isInfrastructureError?: boolean;
      /** The result violates the evaluator's contract. If that happens for the seed, no search starts. */
      isEvaluatorError?: boolean;
      /** For the seed and the probe's import check: what the evaluator printed, if `error` omits it. It is never sent to a model. */
      output?: string;
    })
);

export function getDiagnostics(result: EvaluationResult): string | undefined {
  return result.ok ? result.feedback : result.error;
}

/** Some or all of the cases (shards) of one role. */
export interface CaseSet {
  role: ShardRole;
  ids: readonly number[];
}

export type CasesByRole = Record<ShardRole, CaseSet>;

export interface Evaluation {
  /** The result over all requested cases. */
  aggregate: EvaluationResult;
  /** Wall time, without queueing or start-up. It decides whether screening is worthwhile. */
  seconds?: number;
  /**
   * For a valid result on rows: each criterion's jackknife pseudo-value for each independent block of rows. The
   * blocks are the same for every candidate, and the values' mean is the aggregate, so differences between two
   * candidates are paired samples of the gain, for any metric. A test suite has a block for each test.
   */
  splitByBlock?(): Record<string, number>[];
}

/** Returns the aggregate result with its wall time, in whole milliseconds. */
export function getTimedResult({ aggregate, seconds }: Evaluation): EvaluationResult {
  return seconds === undefined ? aggregate : { ...aggregate, seconds: Math.round(seconds * 1000) / 1000 };
}

export interface EvaluationOptions {
  /** One of `Domain.isolationModes`. The default is the strictest. */
  isolation?: IsolationMode;
  /**
   * Only for the seed, which is trusted: it shares the evaluator's global random generators, as in the loosest
   * mode, so that a seed which draws from them has comparable scores in both modes.
   */
  isCalibration?: boolean;
}

/** The role whose diagnostics a model may see. */
export function getVisibleRole(cases: CasesByRole): ShardRole {
  return cases.rollout.ids.length > 0 ? "rollout" : "gate";
}

/** The parts of the system prompt that come from the domain. */
export interface PromptContext {
  /** "text" if the candidate is prose or configuration. */
  language: SourceLanguage;
  /** What a candidate must provide, and how it is scored. */
  contract: string;
  /** The modules and APIs that a candidate may use. */
  environment?: string;
  /** If set, the candidate is a JSON object, and only the values of these top-level keys may change. */
  editableKeys?: string[];
  /** What the scorecard measures. The service sets it. */
  metric?: ScoreMetric;
  /** Whether diagnostics come from other cases than scores do. The service sets it. */
  hasRolloutCases?: boolean;
  /** The name and version of what runs a candidate, such as "Python 3.15.0". Called after `Domain.prepare`. */
  getRuntimeVersion?(signal: AbortSignal): Promise<string | undefined>;
  /** Returns the time and memory limits, as in "60 s per evaluation, 2048 MiB". Called after `Domain.prepare`. */
  describeLimits?(): string;
  /** Files that a model reads but cannot change, by path. They must not contain held-out data. */
  contextFiles?: Readonly<Record<string, string>>;
  /** Set if prompts and responses name a candidate's files by path. Each file's language is then detected. */
  repository?: RepositoryPromptContext;
}

export interface RepositoryPromptContext {
  /** The task's `sources`: paths and globs. */
  sources: readonly string[];
  /** Whether a candidate may add, change or delete the file at `path`. */
  isSource(path: string): boolean;
  commands: { build?: string; check?: string; eval: string };
}

/** Deliberately bad candidates, with which the probe checks that the scoring can rank. */
export interface ProbeCandidates {
  /** A copy of the seed that any sound scoring ranks lower. */
  degraded: Candidate;
  /** A short description of how `degraded` differs from the seed. */
  label: string;
  /** A program that throws on import, if the evaluator could hide that by falling back on other code. */
  importError?: Candidate;
  /** Like `degraded`, but with another return value, for a seed that is equivalent to `degraded`. */
  createVariant?(): Promise<Candidate>;
}

/** A scoring mode applied to one task. It is independent of the engine and the proposer. */
export interface Domain {
  seed: Candidate;
  promptContext: PromptContext;
  cases: CasesByRole;
  /** The hashes of the input files that define the scores. */
  fingerprint: Fingerprint;
  /** The location of those files while the domain is open: all of `directory`, or the paths in `only`. */
  files?: { directory: string; only?: string[] };
  /** Whether a run re-evaluates the seed to measure noise. False if that costs tokens or has no use. */
  measuresNoise: boolean;
  /**
   * The modes that `evaluate` supports, from strictest to loosest. The loosest is the reference for the seed,
   * and a search may screen in it. Absent if no evaluator calls the candidate, as with a dataset or a judge.
   */
  isolationModes?: readonly IsolationMode[];
  /** Rejects with a `FatalRunError` if no candidate can run apart from the evaluator on this machine. */
  checkIsolation?(signal: AbortSignal): Promise<void>;
  /** What a run logs about its inputs when it starts. */
  notices?: { level: "info" | "warn"; message: string }[];
  /** Slow setup, such as installing packages. Called once, before any evaluation. */
  prepare(log: (message: string) => void, signal: AbortSignal): Promise<void>;
  /** A candidate's failure is a result. Rejects only on abort, or with a `FatalRunError`. */
  evaluate(
    candidate: Candidate,
    cases: CaseSet,
    signal: AbortSignal,
    options?: EvaluationOptions,
  ): Promise<Evaluation>;
  /** For a dataset: the predictions for the gate rows, row by row. A candidate's failure is a `FatalRunError`. */
  predict?(candidate: Candidate, signal: AbortSignal): Promise<Float64Array>;
  /** Returns where a valid candidate spends its time on the visible cases. It is no measurement. */
  createProfile?(candidate: Candidate, signal: AbortSignal): Promise<string | undefined>;
  /** For a repository: what a coding agent's copy of `candidate` is made from. */
  describeWorkspace?(
    candidate: Candidate,
    hiddenPatterns: string[],
  ): { job: CommandJob; hiddenPaths: string[] };
  createProbeCandidates(signal: AbortSignal): Promise<ProbeCandidates>;
}
