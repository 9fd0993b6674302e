import { globSync } from "node:fs";
import { basename, dirname, extname, resolve } from "node:path";
import { Type } from "@sinclair/typebox";
import { DEFAULTS } from "../../config/defaults.js";
import { RunRequest } from "../../contract/request.js";
import { RunOptions } from "../../contract/run-options.js";
import { DEFAULT_IMPORTED_METRIC } from "../../domains/imported-metrics.js";
import { BUILT_IN_DIMENSIONS } from "../../engines/map-elites/features.js";
import { REASONING_EFFORTS, type ReasoningEffort } from "../../models/providers/provider.js";
import { omitUndefined } from "../../util/objects.js";
import { parseJson } from "../../util/text.js";
import { readTextFile } from "../read-text.js";
import type { ModelChoice, ModelConfig } from "../task.js";
import {
  clampTimeout,
  EXTERNAL_TASK_CONTRACT,
  type ExternalTask,
  type ExternalTaskConfig,
  type ExternalTaskFiles,
  type ExternalTaskFlags,
  toPythonLiteral,
} from "./external-task.js";

const DEFAULT_TIMEOUT_SECONDS = 300;
const DEFAULT_THRESHOLDS = [0.5, 0.75, 0.9];
const DEFAULT_CONVERGENCE_THRESHOLD = 0.001;
const DEFAULT_TEMPLATE = "system_message";
const Arguments = Type.Record(Type.String(), Type.Unknown());
const PositiveNumber = Type.Number({ exclusiveMinimum: 0 });
const requestFields = RunRequest.properties;

/** Maps config keys to the equivalent run options. */
const OPTIONS = {
  random_seed: "seed",
  "llm.temperature": "temperature",
  "llm.timeout": "completion_timeout",
  "llm.retry_delay": "retry_backoff",
} as const;
/** `exploitation_ratio` is omitted: there it samples the archive, and here it selects an island's best elite. */
const GRID_OPTIONS = {
  "database.num_islands": "islands",
  "database.archive_size": "archive_size",
  "database.migration_interval": "migration_interval",
} as const;

export function importOpenEvolveTask(
  { seed, evaluator, config }: ExternalTaskFiles,
  flags: ExternalTaskFlags,
): ExternalTask {
  const engine = flags.engine ?? (config.peek("database") ? "openevolve" : "puct");
  const notes: string[] = [];
  const configuredTimeout = config.consume("evaluator.timeout", PositiveNumber) ?? DEFAULT_TIMEOUT_SECONDS;
  const timeout = clampTimeout(configuredTimeout);
  if (timeout < configuredTimeout) notes.push(`evaluator.timeout is lowered to its maximum, ${timeout} s.`);
  const thresholds = config.consume("evaluator.cascade_thresholds", Type.Array(Type.Number()));
  const isCascadeEnabled = config.consume("evaluator.cascade_evaluation", Type.Boolean()) ?? true;
  const features =
    config.consume("database.feature_dimensions", RunOptions.properties.feature_dimensions) ??
    BUILT_IN_DIMENSIONS;
  const configuredArguments = config.consume("evaluator.evaluator_args", Arguments) ?? {};
  const settings = {
    evaluator: basename(evaluator),
    thresholds: isCascadeEnabled ? (thresholds ?? DEFAULT_THRESHOLDS) : [],
    timeout,
    features,
    arguments: flags.evaluatorArgs ? parseArguments(flags.evaluatorArgs) : configuredArguments,
    artifacts: config.consume("prompt.include_artifacts", Type.Boolean()) ?? true,
    // Absent by default, so that the generated evaluator of a stored run keeps its hash.
    metric: flags.metric === DEFAULT_IMPORTED_METRIC ? undefined : flags.metric,
  };
  // The adapter enforces `timeout` for each stage, so the sandbox's timeout is the sum over the stages.
  const stageCount = isCascadeEnabled
    ? new Set(readTextFile(evaluator).match(/\bevaluate_stage[123]\b/g)).size
    : 0;
  const language = config.consume("language", Type.String())?.replace(/[^\w+#. -]/g, "");
  const contract = `${language ? `Its language is ${language}. ` : ""}${EXTERNAL_TASK_CONTRACT}`;
  const effort = consumeEffort(config, "llm.reasoning_effort");
  const expansions = config.consume("max_iterations", requestFields.expansions);
  const suffix = config.consume("file_suffix", RunOptions.properties.file_suffix);
  return {
    name: "OpenEvolve",
    notes,
    contract,
    script: `from peer_tasks.openevolve_task import main\nmain(${toPythonLiteral(settings)})\n`,
    shim: { module: "openevolve.evaluation_result", package: "openevolve" },
    models: readModelConfig(config),
    plan: {
      engine,
      expansions,
      workers: config.consume("evaluator.parallel_evaluations", requestFields.workers),
      options: omitUndefined({
        ...readOptions(config, seed, settings.metric),
        max_cents: readSpendingCap(config, expansions ?? DEFAULTS.task.expansions, notes),
        ...(engine === "openevolve" && readGridOptions(config, features)),
        file_suffix: suffix && suffix !== ".py" ? suffix : extname(seed) || ".py",
      }),
    },
    request: {
      statement: readStatement(config, notes),
      evaluator_description:
        stageCount > 1 ? `Each of its ${stageCount} stages may take ${timeout} s.` : undefined,
      candidate_timeout_seconds: clampTimeout(timeout * Math.max(1, stageCount)),
      max_tokens_per_call: config.consume("llm.max_tokens", requestFields.max_tokens_per_call),
      ...(effort && {
        thinking: "enabled",
        thinking_effort: effort,
      }),
    },
  };
}

/** The system message may be the name of a template. Adds the other templates to `notes`. */
function readStatement(config: ExternalTaskConfig, notes: string[]): string | undefined {
  const message = config.consume("prompt.system_message", Type.String()) ?? DEFAULT_TEMPLATE;
  const directoryName = config.peek("prompt.template_dir");
  const directory = typeof directoryName === "string" && resolve(dirname(config.path!), directoryName);
  const templates = directory ? globSync(["*.txt", "fragments.json"], { cwd: directory }).sort() : [];
  // Without a template in use, the key itself is listed as ignored.
  if (!directory || !templates.includes(`${message}.txt`))
    return message === DEFAULT_TEMPLATE ? undefined : message;
  config.consume("prompt.template_dir", Type.String());
  const ignored = templates.filter((name) => name !== `${message}.txt`);
  if (ignored.length > 0) notes.push(`Ignored in prompt.template_dir: ${ignored.join(", ")}.`);
  return readTextFile(resolve(directory, `${message}.txt`));
}

/** An effort that no provider has is listed as ignored. */
function consumeEffort(config: ExternalTaskConfig, key: string): ReasoningEffort | undefined {
  const effort = REASONING_EFFORTS.find((name) => name === config.peek(key));
  if (effort) config.consume(key, Type.String());
  return effort;
}

/** OpenEvolve caps each call. The result, in cents, is the most that its run could spend under those caps. */
function readSpendingCap(
  config: ExternalTaskConfig,
  expansions: number,
  notes: string[],
): number | undefined {
  const caps = config.findKeys("max_budget_usd").map((key) => config.consume(key, PositiveNumber)!);
  if (caps.length === 0) return undefined;
  const dollars = Math.max(...caps) * expansions;
  notes.push(
    `max_budget_usd for each of ${expansions} iterations caps the run at $${dollars.toFixed(2)}, unless --max-cost is given.`,
  );
  return dollars * 100;
}

/** `metric` is that of `--metric`. */
function readOptions(
  config: ExternalTaskConfig,
  seed: string,
  metric: string | undefined,
): Record<string, unknown> {
  const usesDiffs = config.consume("diff_based_evolution", Type.Boolean());
  // OpenEvolve exempts the seed from this limit, and a run here does not.
  const isSeedTooLong = readTextFile(seed).length > Number(config.peek("max_code_length"));
  return {
    ...consumeOptions(config, OPTIONS),
    ...(!isSeedTooLong && consumeOptions(config, { max_code_length: "max_code_length" })),
    edit: usesDiffs === undefined ? undefined : usesDiffs ? "diff" : "rewrite",
    convergence: metric ? undefined : readConvergence(config),
  };
}

/** A negative patience or another metric selects a different stopping rule, which is listed as ignored. */
function readConvergence(config: ExternalTaskConfig): RunOptions["convergence"] {
  const metric = config.peek("early_stopping_metric") ?? DEFAULT_IMPORTED_METRIC;
  if (!(Number(config.peek("early_stopping_patience")) > 0) || metric !== DEFAULT_IMPORTED_METRIC)
    return undefined;
  config.consume("early_stopping_metric", Type.String());
  return {
    window: config.consume("early_stopping_patience", Type.Integer())!,
    threshold: config.consume("convergence_threshold", Type.Number()) ?? DEFAULT_CONVERGENCE_THRESHOLD,
  };
}

function readGridOptions(config: ExternalTaskConfig, features: string[]): Record<string, unknown> {
  // Per-dimension bin counts are reported as ignored.
  const isUniform = typeof config.peek("database.feature_bins") !== "object";
  return {
    ...consumeOptions(config, GRID_OPTIONS),
    ...(isUniform && consumeOptions(config, { "database.feature_bins": "feature_bins" })),
    feature_dimensions: features,
  };
}

function consumeOptions(
  config: ExternalTaskConfig,
  names: Record<string, keyof RunOptions>,
): Record<string, unknown> {
  return Object.fromEntries(
    Object.entries(names).map(([key, option]) => [
      option,
      config.consume(key, RunOptions.properties[option]),
    ]),
  );
}

function parseArguments(text: string): unknown {
  const value = parseJson(text);
  if (value?.constructor === Object) return value;
  throw new Error("--evaluator-args must be a JSON object of keyword arguments.");
}

const SECONDARY_WEIGHT = 0.2;
const Weight = Type.Number({ minimum: 0 });

/** Reads the `llm` section. API keys are not expanded here, since a run may not need them. */
function readModelConfig(config: ExternalTaskConfig): ModelConfig {
  const consumeString = (key: string): string | undefined => config.consume(`llm.${key}`, Type.String());
  const provider = consumeString("provider");
  const entries = config.peek("llm.models") ?? [];
  if (!Array.isArray(entries)) throw new Error(`${config.path}: llm.models must be a list.`);
  if (config.peek("llm.model"))
    throw new Error(`${config.path}: llm.model is not a key; use llm.primary_model or llm.models.`);
  const listed = entries.map((_, index): ModelChoice => {
    const name = consumeString(`models.${index}.name`);
    if (!name) throw new Error(`${config.path}: llm.models.${index}.name is required.`);
    return {
      name,
      weight: config.consume(`llm.models.${index}.weight`, Weight),
      base: consumeString(`models.${index}.api_base`),
      key: consumeString(`models.${index}.api_key`),
      provider: consumeString(`models.${index}.provider`) ?? provider,
      effort: consumeEffort(config, `llm.models.${index}.reasoning_effort`),
    };
  });
  const readRankedModel = (rank: string, defaultWeight: number): Partial<ModelChoice> => ({
    name: consumeString(`${rank}_model`),
    weight: config.consume(`llm.${rank}_model_weight`, Weight) ?? defaultWeight,
    provider,
  });
  const [primary, secondary] = [
    readRankedModel("primary", 1),
    readRankedModel("secondary", SECONDARY_WEIGHT),
  ];
  return { base: consumeString("api_base"), key: consumeString("api_key"), listed, primary, secondary };
}
