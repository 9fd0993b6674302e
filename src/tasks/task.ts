import { existsSync, statSync } from "node:fs";
import { basename, dirname, extname, join, relative, resolve } from "node:path";
import type { Endpoint } from "../contract/request.js";
import type { RunSummary } from "../contract/summary.js";
import type { InvalidFieldError } from "../contract/validate.js";
import { METRIC_DIRECTIONS } from "../domains/dataset/metrics.js";
import { detectLanguage, getExtension, hasRuntime, LANGUAGES } from "../languages/registry.js";
import type { stageDataset } from "./dataset.js";
import { readSearchSettings } from "./model-settings.js";
import { readTaskFile, type SeededTaskSource, type TaskSource, validateTask } from "./read-task-file.js";
import { isRepositoryTask, loadRepositoryTask, type TaskFlags } from "./repository.js";
import type { TaskFile } from "./task-file.js";

const TASK_FILE = "evolve.yaml";
const SPLIT_VERSION = 2;
const DATA_FILE_KEYS = ["csv", "train", "validation", "test"] as const;

/** A loaded task directory. */
export interface SearchTask {
  name: string;
  /** Where patches apply. Absent for an imported task, whose patches apply beside its seed. */
  directory?: string;
  isRepository?: boolean;
  /** The file extension of the result: that of the seed, or of a patch for a repository task. */
  extension: string;
  /** The search settings, which flags override. */
  plan: { engine: string; options: object } & Partial<
    Pick<TaskFile, "expansions" | "workers" | "judge" | "price">
  >;
  /** Set for a task imported from another tool. `notes` lists the settings that are ignored. */
  importer?: { name: string; notes: string[] };
  /** From an imported task's config. */
  models?: ModelConfig;
  taskFileModels?: TaskFileModels;
  /** The name of the minimized metric, if scores are its negation. */
  minimizedMetric?: string;
  /** Converts a request error to one that names its line in evolve.yaml, if the field comes from that file. */
  toTaskFileError?: (error: InvalidFieldError) => Error | undefined;
  hasTestSplit: boolean;
  /** Set if a dataset was staged, unless as 0.1.0 did. */
  splitVersion?: number;
  /** The run request, without model endpoints. */
  request: Record<string, unknown>;
  /** The files that define the task, the seed first. The seed of a repository task is its directory. */
  sources: string[];
  /** Paths in the task directory that are excluded from the workspace. */
  omit: string[];
}

export interface ModelChoice {
  name: string;
  weight?: number;
  base?: string;
  /** The key itself, or `${VARIABLE}`. */
  key?: string;
  provider?: string;
  /** From a task file, or the prefix of a name that was given as provider/name. */
  api?: Endpoint["api"];
  effort?: Endpoint["reasoning_effort"];
  price?: Endpoint["price"];
  contextTokens?: number;
}

/** The models that evolve.yaml names, and their defaults. A name may have a provider's prefix. */
export interface TaskFileModels extends Pick<ModelChoice, "api" | "base" | "effort"> {
  listed: ModelChoice[];
  planner?: ModelChoice;
  judge?: string;
}

/** The models that a task's config names, and the base URL and key that they share. */
export interface ModelConfig extends Pick<ModelChoice, "base" | "key"> {
  listed: ModelChoice[];
  primary: Partial<ModelChoice>;
  secondary: Partial<ModelChoice>;
}

/** Returns the run for which a task is being loaded again, if any. */
export type FindStoredRun = (
  task: Pick<SearchTask, "name" | "sources">,
) => Promise<Pick<RunSummary, "taskFiles"> | undefined>;

/**
 * A dataset is staged in `tempDirectory`, which must exist until the run has started. It is split in the way
 * that it was for the run that `findStoredRun` returns. `stage` replaces the staging for a search.
 */
export async function loadTask(
  location: string,
  tempDirectory: string,
  flags: TaskFlags = {},
  findStoredRun?: FindStoredRun,
  stage?: typeof stageDataset,
): Promise<SearchTask> {
  const { path, source } = findTaskFile(location, flags);
  if (isRepositoryTask(source?.file, flags)) return loadRepositoryTask(path, source, flags);
  if (flags.statement !== undefined || flags.timeout !== undefined)
    throw new Error("--statement and --timeout apply only to a repository task, which has --sources.");
  if (!source) {
    const { metric } = flags;
    if (Array.isArray(metric))
      throw new Error("Only a repository task takes several --metric flags; pass one, or add --sources.");
    const task = (await import("./importers/load.js")).loadExternalTask(location, { ...flags, metric });
    if (task) return task;
    throw new Error(`${location} is not a task directory: ${describeMissingTask(location)}`);
  }
  if (flags.config || flags.evaluatorArgs)
    throw new Error(
      `--config and --evaluator-args apply only to OpenEvolve and ShinkaEvolve tasks; this task has ${TASK_FILE}.`,
    );
  if (flags.metric || flags.direction)
    throw new Error(
      `--metric and --direction apply only to repository, OpenEvolve and ShinkaEvolve tasks; set direction or criteria in ${TASK_FILE}.`,
    );
  if (flags.split)
    throw new Error(
      `--split applies only to repository, OpenEvolve and ShinkaEvolve tasks; set split in ${TASK_FILE}.`,
    );
  const directory = dirname(path);
  validateTask(source, directory);
  const { file, limitFields, additionalSeeds } = source;
  const name = basename(directory);
  const storedRun =
    file.dataset && (await findStoredRun?.({ name, sources: [resolve(directory, file.seed)] }));
  const isLegacy = storedRun !== undefined && storedRun.taskFiles?.split_version === undefined;
  const {
    measure,
    criterion,
    fields,
    omit = [],
  } = await buildTaskScoring(source, directory, tempDirectory, isLegacy, stage);
  const criteria = file.criteria ?? [
    { id: "score", direction: "maximize", normalize: { kind: "identity" }, ...criterion },
  ];
  const [firstCriterion] = criteria;
  const isNegated =
    file.aggregate !== "pareto" &&
    firstCriterion?.direction === "minimize" &&
    firstCriterion.normalize.kind === "raw";
  return {
    name,
    directory,
    splitVersion: file.dataset && !isLegacy ? SPLIT_VERSION : undefined,
    extension: extname(file.seed),
    ...readSearchSettings(file, limitFields),
    minimizedMetric: isNegated ? (file.dataset?.metric ?? firstCriterion.id) : undefined,
    toTaskFileError: source.toTaskFileError,
    hasTestSplit: resolveSplit(file).test > 0,
    sources: listTaskFilePaths(source, path),
    omit: [path, ...omit, ...additionalSeeds.map((name) => resolve(directory, name))],
    request: {
      statement: file.statement,
      language: LANGUAGES.find((name) => name === detectLanguage(file.evaluator ?? file.seed)),
      baseline_code: source.readReferencedFile(file.seed, "seed"),
      ...(additionalSeeds.length > 0 && {
        additional_seeds: additionalSeeds.map((name) => source.readReferencedFile(name, "seed")),
      }),
      scorecard: {
        aggregate: file.aggregate,
        constraints: file.constraints,
        criteria: criteria.map((entry) => ({ ...entry, measure })),
      },
      algorithm: file.engine,
      candidate_timeout_seconds: file.timeout,
      max_tokens_per_call: limitFields.max_tokens_per_call,
      packages: file.packages,
      workspace_include: file.include,
      ...fields,
    },
  };
}

/** The task file at `path` and the files that it names, the seed first. */
export function listTaskFilePaths({ file, additionalSeeds }: TaskSource, path: string): string[] {
  return [
    file.seed,
    path,
    file.evaluator,
    ...DATA_FILE_KEYS.map((key) => file.dataset?.[key]),
    file.judge?.rubric,
    file.judge?.source,
    ...additionalSeeds,
  ].flatMap((name) => (name ? resolve(dirname(path), name) : []));
}

function describeMissingTask(location: string): string {
  if (!existsSync(location)) return "there is no such file or directory.";
  if (!statSync(location).isDirectory())
    return `pass the directory that contains ${TASK_FILE}, or pass an OpenEvolve or ShinkaEvolve evaluator after the program.`;
  if (existsSync(resolve(location, "evolve.yml"))) return `rename its evolve.yml to ${TASK_FILE}.`;
  return `it has no ${TASK_FILE}, no OpenEvolve initial_program.* and evaluator.py, and no ShinkaEvolve initial.* and evaluate.py.
A minimal ${TASK_FILE} has the lines "seed: FILE" and "evaluator: FILE"; evolve init writes an example.
To optimize a project instead, pass --sources, --eval-command and --metric.`;
}

interface TaskScoring {
  measure: object;
  /** Overrides for the default criterion, which maximizes a score from 0 to 1. */
  criterion?: object;
  fields: object;
  omit?: string[];
}

/** Converts the task file's scoring section to a measure and its request fields. */
async function buildTaskScoring(
  { file, createErrorAtKey, readReferencedFile }: SeededTaskSource,
  directory: string,
  tempDirectory: string,
  isLegacy: boolean,
  stage: typeof stageDataset | undefined,
): Promise<TaskScoring> {
  const { evaluator, dataset, tests, judge } = file;
  const resolvePath = (name: string): string => resolve(directory, name);
  const counts = resolveSplit(file);
  const { rollout, gate, test, seed } = counts;
  const split = { rolloutShards: rollout, gateShards: gate, testShards: test, seed };

  if (evaluator) {
    if (!hasRuntime(detectLanguage(evaluator))) {
      const extensions = new Intl.ListFormat("en-GB", { type: "disjunction" }).format(
        LANGUAGES.map(getExtension),
      );
      throw createErrorAtKey(["evaluator"], `The evaluator ${evaluator} must be a ${extensions} file.`);
    }
    const script = readReferencedFile(evaluator, "evaluator");
    if (!script) throw createErrorAtKey(["evaluator"], `The evaluator ${evaluator} is empty.`);
    return {
      measure: { kind: "custom_script", split },
      criterion: { direction: file.direction ?? "maximize", normalize: { kind: "raw" } },
      fields: { script, workspace_dir: dirname(resolvePath(evaluator)) },
      omit: [resolvePath(evaluator), resolvePath(file.seed)],
    };
  }
  if (dataset) {
    stage ??= (await import("./dataset-thread.js")).stageDatasetInThread;
    const { SplitChoiceError } = await import("./split/choices.js");
    const dataset_dir = join(tempDirectory, "dataset");
    const paths = Object.fromEntries(
      DATA_FILE_KEYS.map((key) => [key, dataset[key] && resolvePath(dataset[key])]),
    );
    const { target } = await stage({ ...dataset, ...paths, split: counts, isLegacy }, dataset_dir).catch(
      (error) => {
        if (error instanceof SplitChoiceError) throw createErrorAtKey(["dataset", error.key], error.message);
        // Other errors already name their data file.
        throw error;
      },
    );
    const direction = METRIC_DIRECTIONS[dataset.metric];
    return {
      measure: { kind: "dataset_metric", metric: { name: dataset.metric, direction }, target, split },
      criterion: { direction, normalize: { kind: "raw" } },
      fields: { dataset_dir },
    };
  }
  if (tests) {
    const caseSplit = { rolloutGroups: rollout, gateGroups: gate, testGroups: test, seed };
    const entrypoint = [relative(directory, resolvePath(file.seed))];
    const commands = { testCmd: tests.command, setupCmd: tests.setup };
    return {
      measure: { kind: "test_gate", caseSplit, entrypoint, frozen: tests.frozen, ...commands },
      fields: { workspace_dir: directory },
    };
  }
  const { rubric, source, samples, scale, variance_threshold } = judge!;
  return {
    measure: {
      kind: "llm_judge",
      split,
      scale,
      samplesPerCandidate: samples,
      varianceThreshold: variance_threshold,
    },
    fields: {
      rubric: readReferencedFile(rubric, "judge", "rubric"),
      source_material: source && readReferencedFile(source, "judge", "source"),
    },
  };
}

/** An evaluator defaults to one case, since it may ignore case ids; rows, tests and gradings can always be split. */
function resolveSplit({ evaluator, judge, split }: TaskFile): Required<NonNullable<TaskFile["split"]>> {
  if (evaluator) return { rollout: 0, gate: 1, test: 0, seed: 0, ...split };
  if (judge) return { rollout: 0, gate: 3, test: 3, seed: 0, ...split };
  return { rollout: 2, gate: 4, test: 2, seed: 0, ...split };
}

/** `path` need not exist. `source` is undefined if the task has no evolve.yaml. */
export function findTaskFile(location: string, flags: TaskFlags): { path: string; source?: TaskSource } {
  const path = /\.ya?ml$/.test(location) ? resolve(location) : resolve(location, TASK_FILE);
  return { path, source: !flags.evaluator && existsSync(path) ? readTaskFile(path) : undefined };
}
