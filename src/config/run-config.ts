import type { Endpoint, RunRequest } from "../contract/request.js";
import type { RunOptions } from "../contract/run-options.js";
import type { MeasureOf, Scorecard } from "../contract/scorecard.js";
import type { Fingerprint } from "../core/fingerprint.js";
import type { EngineConfig, EngineName } from "../engines/registry.js";
import type { Language } from "../languages/registry.js";

/** The engine of a dry run, whose proposer and domain are scripted. */
export const STUB_ENGINE = "puct";

/** A validated request with every default applied, grouped by consumer. Only `toRunConfig` creates one. */
export interface RunConfig {
  language: Language;
  /** The candidates' file suffix, if they are not programs in `language`. */
  candidateSuffix: string | undefined;
  randomSeed: number;
  engine: EngineConfig;
  /** The engine's name in journals and summaries: `engine.name`, or "stub" for a dry run. */
  reportedEngine: EngineName | "stub";
  proposer: ProposerConfig;
  /** Logged at each start and resume, if the request has options that `proposer` ignores. */
  proposerWarning: string | undefined;
  scoring: ScoringConfig;
  loop: {
    expansions: number;
    /** 1 in serial mode. */
    workers: number;
    /** Whether expansions run in rounds of `workers`, and are committed in dispatch order. */
    isSynchronous: boolean;
    repairAttempts: number;
    /** The time for tuning a candidate, as a multiple of the time that its proposals took. */
    tuneTimeRatio: number;
    /** The sources that the first expansions score, instead of a proposal. */
    additionalSeeds: string[];
    maxCodeLength: number;
  };
  /** A limit that the request omits is `Infinity`. */
  limits: {
    maxTokens: number;
    maxCents: number;
    maxSeconds: number;
    targetScore: number;
    maxIterationsWithoutImprovement: number;
    convergence: RunOptions["convergence"];
  };
  /** Undefined if the best node is not minimized. An undefined limit has a default that depends on the run. */
  minimization: { maxEvaluations?: number; maxSeconds?: number } | undefined;
  verification: {
    maxSeconds: number;
    /** The request's description of its scores. */
    scoreMetric: RunRequest["score_metric"];
    /** Whether the verdict `worse` fails the run. For the control plane, the status describes the search alone. */
    decidesStatus: boolean;
  };
  stream: { resumeFromSequence: number; detach: boolean; compactEvents: boolean };
  /** The request's part of the fingerprint. The domain adds the hashes of its files. */
  fingerprint: Fingerprint;
  scorecardHash: string;
}

/** The parameters of each model call, for a proposer or a judge. */
export interface ModelCallConfig {
  maxTokensPerCall: number;
  thinking: RunRequest["thinking"];
  thinkingEffort: RunRequest["thinking_effort"];
  temperature: number | undefined;
  timeoutSeconds: number;
  outageTimeoutSeconds: number;
  /** If set, it also limits the retries during an outage. */
  maxRetries: number | undefined;
  retryBackoffSeconds: number;
}

export interface GeneConfig extends Pick<RunOptions, "strategy" | "genes" | "capsules"> {
  libraryName: string | undefined;
}

export interface AgentsConfig {
  names: string[];
  timeoutSeconds: number;
  maxToolCalls: number;
  /** The agents' share of the expansions. */
  share: number;
  hiddenPatterns: string[];
  /** For an agent that reports tokens, but no cost. */
  price: Endpoint["price"];
  /** The number of sessions among which a budget is divided. */
  workers: number;
}

export interface ModelProposerConfig {
  kind: "model";
  agents?: AgentsConfig;
  /** Empty if only agents propose. */
  endpoints: Endpoint[];
  /** If undefined, `endpoints` plan too. */
  plannerEndpoint: Endpoint | undefined;
  /** 0 disables the planner. */
  ideaCount: number;
  modelCall: ModelCallConfig;
  statement: string | undefined;
  scorecard: Scorecard;
  scoreMetric: RunRequest["score_metric"];
  editFormat: RunOptions["edit"];
  /** Whether the model is asked to rate its own proposal, for the engine's prior. */
  requestsSelfRating: boolean;
  maxCodeLength: number;
  draftCount: number;
  /** Additional seeds precede the drafts. */
  firstDraftIteration: number;
  tuneRatio: number;
  crossoverRatio: number;
  genes: GeneConfig;
}

export type ProposerConfig = ModelProposerConfig | { kind: "tuner" | "none" } | { kind: "stub" };

/** What all sandbox jobs of a run share. */
export interface JobConfig {
  timeoutSeconds: number;
  memoryMb: number;
  exclusive: boolean;
  randomSeed: number;
}

interface CommonScoringConfig {
  scorecard: Scorecard;
  language: Language;
  statement: string | undefined;
  packages: string[];
  /** The credential files that the workspace keeps. */
  workspaceInclude: string[] | undefined;
  job: JobConfig;
  cascade: RunOptions["cascade"];
  /** The strictest mode to try. */
  isolation: RunOptions["isolation"];
  seedRepair: NonNullable<RunOptions["repair_seed"]>;
}

export interface ScriptScoringConfig extends CommonScoringConfig {
  mode: "custom_script";
  /** The first criterion's. */
  measure: MeasureOf<"custom_script">;
  baselineCode: string;
  script: string;
  workspaceDirectory: string | undefined;
  fileSuffix: string | undefined;
  /** Without `fileSuffix`, its extension gives the language in prompts. */
  seedPath: string | undefined;
  evaluatorDescription: string | undefined;
  requirements: string[];
  /** Metrics that the engine reads, in addition to the criteria. */
  engineMetrics: string[];
}

export interface DatasetScoringConfig extends CommonScoringConfig {
  mode: "dataset_metric";
  baselineCode: string;
  datasetDirectory: string | undefined;
}

export interface TestGateScoringConfig extends CommonScoringConfig {
  mode: "test_gate";
  /** The program of `baseline_target`. If undefined, the seed is the workspace's entrypoint. */
  targetCode: string | undefined;
  workspaceDirectory: string | undefined;
}

export interface RepositoryScoringConfig extends CommonScoringConfig {
  mode: "repository";
  /** The first criterion's. The others differ only in `metric`. */
  measure: MeasureOf<"repository">;
  workspaceDirectory: string | undefined;
  isUpload: boolean;
  /** The program of `baseline_target`, which replaces the workspace's sources. */
  targetCode: string | undefined;
  /** If set, a candidate's command may take about this multiple of the seed's time, within `job.timeoutSeconds`. */
  timeoutFactor: number | undefined;
  /** Metrics that the engine reads, in addition to the criteria. */
  engineMetrics: string[];
}

export interface JudgeScoringConfig extends CommonScoringConfig {
  mode: "llm_judge";
  /** The first criterion's. */
  measure: MeasureOf<"llm_judge">;
  baselineCode: string;
  rubric: string | undefined;
  sourceMaterial: string | undefined;
  judge: Endpoint | undefined;
  modelCall: ModelCallConfig;
  workers: number;
}

export interface StubScoringConfig extends CommonScoringConfig {
  mode: "stub";
  baselineCode: string | undefined;
  baselineScore: number | undefined;
}

export type ScoringConfig =
  | ScriptScoringConfig
  | DatasetScoringConfig
  | TestGateScoringConfig
  | RepositoryScoringConfig
  | JudgeScoringConfig
  | StubScoringConfig;
