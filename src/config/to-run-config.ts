import type { RunRequest } from "../contract/request.js";
import type { Scorecard } from "../contract/scorecard.js";
import { type EngineConfig, findEngine } from "../engines/registry.js";
import { DEFAULTS } from "./defaults.js";
import { computeFingerprint, computeScorecardHash } from "./fingerprint.js";
import type {
  AgentsConfig,
  ModelCallConfig,
  ProposerConfig,
  RunConfig,
  ScoringConfig,
} from "./run-config.js";
import { STUB_ENGINE } from "./run-config.js";

const STUB_SCORECARD: Scorecard = {
  schemaVersion: 1,
  aggregate: "weighted_sum",
  criteria: [
    {
      id: "score",
      direction: "maximize",
      weight: 1,
      normalize: { kind: "raw" },
      measure: { kind: "custom_script", split: { rolloutShards: 0, gateShards: 1, testShards: 1, seed: 0 } },
    },
  ],
  constraints: [{ id: "size-limit", criterionId: "size", op: "<=", value: 1 }],
};

/** Converts a request from `parseRequest`. Resolve its `baseline_target` and bundles first. */
export function toRunConfig(parsed: RunRequest): RunConfig {
  const isStub = parsed.engine === "stub";
  const request = isStub ? { ...parsed, scorecard: STUB_SCORECARD } : parsed;
  const { options } = request;
  const engine = toEngineConfig(request);
  const scoring = toScoringConfig(request, engine);
  return {
    language: request.language,
    candidateSuffix: options.file_suffix ?? (scoring.mode === "llm_judge" ? ".txt" : undefined),
    randomSeed: options.seed,
    engine,
    reportedEngine: isStub ? "stub" : engine.name,
    proposer: isStub ? { kind: "stub" } : toProposerConfig(request),
    proposerWarning: isStub ? undefined : describeUnusedGenes(request),
    scoring,
    loop: {
      expansions: request.expansions,
      workers: options.mode === "serial" ? 1 : request.workers,
      // Rounds make a dry run independent of how fast its stream is read.
      isSynchronous: isStub ? options.mode !== "serial" : options.mode === "sync",
      repairAttempts: options.repair_attempts,
      tuneTimeRatio: options.tune_time_ratio ?? DEFAULTS.controlPlane.tune_time_ratio,
      additionalSeeds: request.additional_seeds ?? [],
      maxCodeLength: options.max_code_length,
    },
    limits: {
      maxTokens: options.max_tokens ?? Infinity,
      maxCents: options.max_cents ?? Infinity,
      maxSeconds: options.max_seconds ?? Infinity,
      targetScore: options.target_score ?? Infinity,
      maxIterationsWithoutImprovement: options.patience ?? Infinity,
      convergence: options.convergence,
    },
    minimization: options.minimal_patch
      ? { maxEvaluations: options.minimization_evaluations, maxSeconds: options.minimization_seconds }
      : undefined,
    verification: {
      maxSeconds: options.verify_seconds ?? DEFAULTS.controlPlane.verify_seconds,
      scoreMetric: request.score_metric,
      decidesStatus: request.task_files !== undefined,
    },
    stream: {
      resumeFromSequence: request.resume_from_sequence,
      detach: request.detach,
      compactEvents: options.compact_events,
    },
    fingerprint: computeFingerprint(request, engine),
    scorecardHash: request.scorecard_hash ?? computeScorecardHash(request),
  };
}

function toEngineConfig({ engine, algorithm, options }: RunRequest): EngineConfig {
  const definition = findEngine(engine === "stub" ? STUB_ENGINE : (engine ?? algorithm))!;
  return {
    name: definition.name,
    ...definition.toConfig(options, options.proposer === "tuner" ? "tuner" : "model"),
  } as EngineConfig;
}

function toProposerConfig(request: RunRequest): ProposerConfig {
  const { options } = request;
  if (options.proposer !== "model") return { kind: options.proposer };
  const { strategy, genes, capsules } = options;
  return {
    kind: "model",
    agents: toAgentsConfig(request),
    endpoints: [request.llm ?? []].flat(),
    modelCall: toModelCallConfig(request),
    statement: request.statement,
    scorecard: request.scorecard,
    scoreMetric: request.score_metric,
    editFormat: options.edit,
    requestsSelfRating: options.prior_exponent > 0,
    maxCodeLength: options.max_code_length,
    plannerEndpoint: request.planner,
    ideaCount: options.ideas ?? DEFAULTS[request.planner ? "search" : "controlPlane"].ideas,
    draftCount: options.drafts ?? DEFAULTS.controlPlane.drafts,
    firstDraftIteration: 1 + (request.additional_seeds?.length ?? 0),
    tuneRatio: options.tune_ratio,
    crossoverRatio: options.crossover_ratio,
    genes: { strategy, genes, capsules, libraryName: options.gene_library },
  };
}

function toAgentsConfig({ agents, llm, workers, expansions, options }: RunRequest): AgentsConfig | undefined {
  return (
    agents && {
      names: agents.names,
      timeoutSeconds: agents.timeout_seconds ?? DEFAULTS.agents.timeout_seconds,
      maxToolCalls: agents.max_tool_calls ?? DEFAULTS.agents.max_tool_calls,
      share: llm ? (agents.share ?? DEFAULTS.agents.share) : 1,
      hiddenPatterns: agents.hidden ?? [],
      price: agents.price,
      workers: options.mode === "serial" ? 1 : Math.min(workers, expansions),
    }
  );
}

function describeUnusedGenes({ options }: RunRequest): string | undefined {
  if (!(options.genes || options.capsules || options.gene_library)) return undefined;
  if (options.proposer === "tuner") return "Genes and their library are not used by the tuner.";
  if (options.strategy === "off") return 'Genes and their library are not used under strategy "off".';
  return undefined;
}

function toScoringConfig(request: RunRequest, engine: EngineConfig): ScoringConfig {
  const { scorecard, language, statement, packages, options } = request;
  const job = {
    timeoutSeconds: request.candidate_timeout_seconds,
    memoryMb: options.memory_mb,
    exclusive: options.exclusive,
    randomSeed: options.seed,
  };
  const { cascade, isolation } = options;
  const common = {
    scorecard,
    workspaceInclude: request.workspace_include,
    language,
    statement,
    packages,
    job,
    cascade,
    isolation,
    seedRepair: options.repair_seed ?? DEFAULTS.controlPlane.repair_seed,
  };
  // `parseRequest` requires `baseline_code` and `script` in the modes that read them.
  const baselineCode = request.baseline_code!;
  if (request.engine === "stub")
    return { ...common, mode: "stub", baselineCode, baselineScore: request.baseline_score };
  const { measure } = scorecard.criteria[0]!;
  switch (measure.kind) {
    case "custom_script":
      return {
        ...common,
        mode: measure.kind,
        measure,
        baselineCode,
        script: request.script!,
        workspaceDirectory: request.workspace_dir,
        fileSuffix: options.file_suffix,
        seedPath: request.task_files?.seed,
        evaluatorDescription: request.evaluator_description,
        requirements: options.requirements ?? [],
        engineMetrics: engine.metrics ?? [],
      };
    case "dataset_metric":
      return { ...common, mode: measure.kind, baselineCode, datasetDirectory: request.dataset_dir };
    case "test_gate":
      return {
        ...common,
        mode: measure.kind,
        targetCode: request.baseline_target ? baselineCode : undefined,
        workspaceDirectory: request.workspace_dir,
      };
    case "repository":
      return {
        ...common,
        mode: measure.kind,
        measure,
        workspaceDirectory: request.workspace_dir,
        targetCode: request.baseline_target ? baselineCode : undefined,
        isUpload: request.workspace_bundle !== undefined,
        timeoutFactor: options.timeout_factor,
        engineMetrics: engine.metrics ?? [],
      };
    case "llm_judge":
      return {
        ...common,
        mode: measure.kind,
        measure,
        baselineCode,
        rubric: request.rubric,
        sourceMaterial: request.source_material,
        judge: request.judge,
        modelCall: toModelCallConfig(request),
        workers: request.workers,
      };
  }
}

function toModelCallConfig({ options, ...request }: RunRequest): ModelCallConfig {
  return {
    maxTokensPerCall: request.max_tokens_per_call,
    thinking: request.thinking,
    thinkingEffort: request.thinking_effort,
    temperature: options.temperature,
    timeoutSeconds: options.completion_timeout,
    outageTimeoutSeconds: options.outage_timeout,
    maxRetries: options.model_retries,
    retryBackoffSeconds: options.retry_backoff,
  };
}
