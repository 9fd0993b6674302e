import { existsSync } from "node:fs";
import { basename, dirname } from "node:path";
import { DEFAULTS } from "../config/defaults.js";
import { isMeasuredMetric, toScoreMetric } from "../contract/metrics.js";
import type { ScoreMetric } from "../contract/request.js";
import { validateInput } from "../contract/validate.js";
import { detectLanguage, LANGUAGES } from "../languages/registry.js";
import { omitUndefined } from "../util/objects.js";
import { isDirectory, isWithin } from "../util/paths.js";
import { TIME_IN_SECONDS } from "../util/quantities.js";
import type { ExternalTaskFlags } from "./importers/external-task.js";
import { readSearchSettings } from "./model-settings.js";
import type { TaskSource } from "./read-task-file.js";
import type { SearchTask } from "./task.js";
import { TaskFile } from "./task-file.js";

/** The settings of a repository task. Each replaces its key in evolve.yaml. */
export interface RepositoryFlags extends Pick<ExternalTaskFlags, "direction" | "split"> {
  /** Several are the objectives of a Pareto front. Each may end with ":minimize" or ":maximize". */
  metric?: string | string[];
  sources?: string[];
  context?: string[];
  setupCommand?: string;
  buildCommand?: string;
  checkCommand?: string;
  evalCommand?: string;
  profileCommand?: string;
  statement?: string;
  /** For each command. A number is in seconds. */
  timeout?: number | string;
}

export type TaskFlags = Omit<ExternalTaskFlags, "metric"> & RepositoryFlags;

/** The key in evolve.yaml of each flag that only a repository task has. The measure's fields have the flags' names. */
const FILE_KEYS = {
  sources: "sources",
  context: "context",
  setupCommand: "setup_command",
  buildCommand: "build_command",
  checkCommand: "check_command",
  evalCommand: "eval_command",
  profileCommand: "profile_command",
} as const;
const OTHER_MODE_KEYS = ["seed", "evaluator", "dataset", "tests", "judge", "criteria"] as const;

export function isRepositoryTask(file: TaskFile | undefined, flags: RepositoryFlags): boolean {
  return Object.entries(FILE_KEYS).some(([flag, key]) => flag in omitUndefined(flags) || file?.[key]);
}

/**
 * Builds a repository task from `flags` and from `source`, its evolve.yaml, if it has one.
 * @param path The absolute path of that file, which need not exist.
 */
export function loadRepositoryTask(
  path: string,
  source: TaskSource | undefined,
  flags: TaskFlags,
): SearchTask {
  if (flags.evaluator || flags.config || flags.evaluatorArgs)
    throw new Error(
      "A repository task takes no evaluator argument, --config or --evaluator-args; its evaluator is --eval-command.",
    );
  const directory = dirname(path);
  if (!isDirectory(directory))
    throw new Error(
      `${directory} is not a directory. Pass the project's directory, and its files in --sources.`,
    );
  const file = source?.file ?? validateInput(TaskFile, {});
  if (source) rejectOtherModes(source);
  const createError = (flag: string, problem: string): Error => {
    const key = flag.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
    const isFromFile = source && !(flag in omitUndefined(flags));
    return isFromFile
      ? source.createErrorAtKey([key], `${key} ${problem}`)
      : new Error(`--${key.replace("_", "-")} ${problem}`);
  };
  const fileFields = Object.fromEntries(Object.entries(FILE_KEYS).map(([flag, key]) => [flag, file[key]]));
  const flagFields = Object.fromEntries(Object.entries(flags).filter(([flag]) => flag in FILE_KEYS));
  const fields: RepositoryFlags = { ...fileFields, ...omitUndefined(flagFields) };
  if (!fields.sources?.length)
    throw createError(
      "sources",
      "is required: the paths or globs of the editable files, such as 'src/*.rs'.",
    );
  if (!fields.evalCommand?.trim())
    throw createError("evalCommand", "is required: the command that is measured, or that prints the metric.");
  const metrics = resolveMetrics(file, flags, createError);
  const onlyMetric = metrics.length === 1 ? metrics[0] : undefined;
  if (!onlyMetric && file.aggregate === "weighted_geomean")
    throw createError("aggregate", "is weighted_geomean, but several metrics are always pareto. Remove it.");

  const { rollout = 0, gate = 1, test = 0, seed = 0 } = file.split ?? {};
  const split = { rolloutShards: rollout, gateShards: gate, testShards: test, seed, ...flags.split };
  const toRelativePattern = (pattern: string): string =>
    isWithin(pattern, directory) ? pattern.slice(directory.length + 1) || "." : pattern;
  const sources = fields.sources.map(toRelativePattern);
  const context = fields.context?.map(toRelativePattern);
  const measure = { kind: "repository", ...fields, sources, context, split };
  const timeout = flags.timeout === undefined ? file.timeout : TIME_IN_SECONDS.parse(String(flags.timeout));
  const taskFilePaths = existsSync(path) ? [path] : [];
  // For these two, `file` has the defaults of a single program.
  const options = { ...file.options };
  for (const key of ["max_code_length", "memory_mb"] as const)
    options[key] = source?.statedOptions?.[key] || DEFAULTS.repository[key];
  return {
    name: basename(directory),
    directory,
    isRepository: true,
    extension: ".patch",
    ...readSearchSettings({ ...file, options }, source?.limitFields),
    minimizedMetric: onlyMetric?.direction === "minimize" ? onlyMetric.name : undefined,
    toTaskFileError(error) {
      const [, flag] = /^scorecard\.criteria\.\d+\.(?:measure\.)?(\w+)/.exec(error.path.join(".")) ?? [];
      if (flag) return createError(flag === "id" ? "metric" : flag, error.problem);
      return source?.toTaskFileError(error);
    },
    hasTestSplit: split.testShards > 0,
    sources: [directory, ...taskFilePaths],
    omit: taskFilePaths,
    request: {
      statement: flags.statement ?? file.statement,
      language: LANGUAGES.find((name) => name === detectLanguage(sources[0]!)),
      workspace_dir: directory,
      workspace_include: file.include,
      scorecard: {
        constraints: file.constraints,
        ...((!onlyMetric || file.aggregate === "pareto") && { aggregate: "pareto" }),
        criteria: metrics.map(({ name, direction }) => ({
          id: name,
          direction,
          normalize: { kind: "raw" },
          measure: { ...measure, metric: name },
        })),
      },
      score_metric: onlyMetric,
      candidate_timeout_seconds: timeout,
      max_tokens_per_call: source?.limitFields.max_tokens_per_call,
      packages: file.packages,
    },
  };
}

/** The metrics of `flags`, or else those of `file`, each with its direction. */
function resolveMetrics(
  file: TaskFile,
  flags: RepositoryFlags,
  createError: (flag: string, problem: string) => Error,
): ScoreMetric[] {
  const fileMetrics = parseMetrics(file.metric);
  const metrics = flags.metric === undefined ? fileMetrics : parseMetrics(flags.metric);
  if (metrics.length === 0)
    throw createError(
      "metric",
      "is required: wall_time, cpu_time, max_rss, or a name that the command prints.",
    );
  const isSingle = metrics.length === 1;
  if (!isSingle && (flags.direction || (file.direction && metrics === fileMetrics)))
    throw createError(
      "direction",
      "applies to a single metric. Write each of several as NAME:minimize or NAME:maximize.",
    );
  return metrics.map(({ name, direction: ownDirection }, index) => {
    if (metrics.findIndex((other) => other.name === name) < index)
      throw createError("metric", `names ${name} twice.`);
    // The file's direction belongs to the file's metric.
    const fileMetric = fileMetrics.find((other) => other.name === name);
    const fileDirection =
      fileMetric || (isSingle && fileMetrics.length === 0)
        ? (fileMetric?.direction ?? file.direction)
        : undefined;
    const direction =
      flags.direction ?? ownDirection ?? fileDirection ?? (isMeasuredMetric(name) ? "minimize" : undefined);
    if (direction) return toScoreMetric(name, direction);
    throw isSingle && !name.includes(":")
      ? createError("direction", `is required for the printed metric ${name}: maximize or minimize.`)
      : createError(
          "metric",
          `${name} needs a direction: write ${name.split(":")[0]}:minimize or ${name.split(":")[0]}:maximize.`,
        );
  });
}

function parseMetrics(metric: TaskFile["metric"] = []): (Pick<ScoreMetric, "name"> & Partial<ScoreMetric>)[] {
  if (typeof metric === "object" && !Array.isArray(metric))
    return Object.entries(metric).map(([name, direction]) => ({ name, direction }));
  return [metric].flat().map((text) => {
    const [, name = text, direction] = /^(.*):(maximize|minimize)$/.exec(text) ?? [];
    return { name, direction: direction as ScoreMetric["direction"] | undefined };
  });
}

function rejectOtherModes({ file, createErrorAtKey }: TaskSource): void {
  const key = OTHER_MODE_KEYS.find((each) => file[each] !== undefined);
  if (key)
    throw createErrorAtKey(
      [key],
      `${key} belongs to another kind of task, and can't be combined with sources and commands. Remove one or the other.`,
    );
}
