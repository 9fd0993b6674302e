import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { ShardRole } from "../core/domain.js";
import { getDefaultPositive, listDistinct } from "../domains/dataset/classification.js";
import type { ColumnType } from "../domains/dataset/column-names.js";
import { type DatasetManifest, MANIFEST_FILE, ROLES } from "../domains/dataset/directory.js";
import { CLASS_METRICS, isClassificationMetric, SHARD_MEAN_METRICS } from "../domains/dataset/metrics.js";
import { getErrorMessage } from "../util/errors.js";
import { MIN_SHARD_ROWS } from "./split/assign.js";
import { listNames, SplitChoiceError, type SplitChoices } from "./split/choices.js";
import { CRITERION_ID, hashCanonicalFiles, writeDataFiles } from "./split/files.js";
import { addHoldoutFiles, type HoldoutFile } from "./split/holdout-files.js";
import { planSplit, type ShardSettings, type SplitPlan } from "./split/plan.js";
import { selectTrainingSets } from "./split/training.js";
import { normalizeNumericColumns } from "./table/numbers.js";
import {
  applyColumnTypes,
  type ClassLabels,
  conformTable,
  dropUnlabeledRows,
  encodeTargets,
  readSourceTable,
  requireColumns,
} from "./table/source.js";
import {
  type CsvColumn,
  DataFileError,
  MissingTargetColumnError,
  normalizeLabel,
  quoteCell,
  type SourceTable,
} from "./table/table.js";
import type { TaskFile } from "./task-file.js";

const DEFAULT_HOLDOUT = 0.5;
/** With fewer rows, one gate set is too small to rank candidates, and a fit is cheap enough to repeat. */
const MAX_CROSS_VALIDATED_ROWS = 1000;
const MAX_DEFAULT_FOLDS = 10;
const LEGACY_CHOICES: SplitChoices = { id: false, group: false, time: false, duplicates: false };

/** The `dataset` section of a task file, with absolute paths. */
export interface DatasetSpec extends NonNullable<TaskFile["dataset"]> {
  split: Record<ShardRole, number> & { seed: number };
  /** Stages the data of a run of 0.1.0: a plain shuffle of all columns, with codes read as numbers. */
  isLegacy?: boolean;
}

/** The rows of all the task's files, and their split. */
export interface SplitDataset {
  table: SourceTable;
  plan: SplitPlan;
  /** The role of each shard. */
  roles: ShardRole[];
  /** The index of the first shard that comes from the validation or test file. */
  firstFileShard: number;
  labels?: ClassLabels;
  /** Whether the test rows are the ones that 0.1.0 held out, and the task uses no later feature. */
  matchesLegacySplit: boolean;
}

/** Splits the data into shards and a manifest in `directory`. Returns the target's name as written in the header. */
export async function stageDataset(spec: DatasetSpec, directory: string): Promise<{ target: string }> {
  const dataset = await splitDataset(spec);
  const { table, plan, roles, firstFileShard, labels, matchesLegacySplit } = dataset;
  const { target } = table;
  const { isLegacy = false } = spec;
  const { notes, warnings, description } = plan;
  const legacySet = { fileName: "train.csv", parts: [plan.train] };
  const sets = isLegacy ? roles.map(() => legacySet) : selectTrainingSets(plan, roles, firstFileShard);
  const shardSpecs = roles.map((role, index) => ({ role, training: sets[index]! }));
  const trainingRowCount = sets[roles.indexOf("gate")]!.parts.reduce((sum, { length }) => sum + length, 0);
  const method = plan.isCrossValidated
    ? `by ${spec.split.gate}-fold cross-validation (dataset.cross_validation), training first on`
    : "after training on";
  const summary = `Candidates are ranked ${method} ${trainingRowCount} of ${target.cells.length} rows.`;
  const positive = findPositiveClass(spec, dataset);
  const shards = writeDataFiles(directory, plan, target, shardSpecs, {
    isCanonical: isLegacy,
    keepsOrder: isLegacy,
  });
  const fingerprint = matchesLegacySplit
    ? hashCanonicalFiles(plan.plainShuffle!, plan.columns, target, roles)
    : undefined;
  writeManifest(directory, {
    criteria: { [CRITERION_ID]: { shards, labels: labels?.normalized, positive, pooled: !isLegacy } },
    types: isLegacy ? undefined : getColumnTypes(plan.columns),
    staging: { notes, summary, warnings, description, fingerprint },
  });
  return { target: target.name };
}

export function writeManifest(directory: string, manifest: Omit<DatasetManifest, "schemaVersion">): void {
  writeFileSync(join(directory, MANIFEST_FILE), JSON.stringify({ schemaVersion: 1, ...manifest }));
}

export function getColumnTypes(columns: CsvColumn[]): Record<string, ColumnType> {
  return Object.fromEntries(columns.map(({ name, isNumeric }) => [name, isNumeric ? "number" : "text"]));
}

/** Reads the task's files, and decides which columns and rows go where. */
export async function splitDataset(spec: DatasetSpec): Promise<SplitDataset> {
  const roles = ROLES.flatMap((role) => Array<ShardRole>(spec.split[role]).fill(role));
  validateSpec(spec);
  const notes: string[] = [];
  const readLabeledRows = async (
    key: "csv" | "train" | HoldoutFile["key"],
    featureNames?: string[],
  ): Promise<SourceTable> => {
    const source = await readSourceTable(spec[key]!, spec.target, featureNames).catch((error) => {
      if (error instanceof MissingTargetColumnError && !featureNames)
        throw new SplitChoiceError("target", error.message);
      throw error instanceof DataFileError ? error : new SplitChoiceError(key, getErrorMessage(error));
    });
    if (spec.isLegacy) return source;
    const { table, unlabeledCount } = dropUnlabeledRows(source);
    const rowCount = source.target.cells.length;
    if (unlabeledCount === 0) return table;
    const missing = `of the ${rowCount} rows of dataset.${key} have no ${quoteCell(source.target.name)}`;
    if (unlabeledCount === rowCount)
      throw new SplitChoiceError(
        key,
        `All ${missing}; fill it in. To predict such rows, use evolve predict.`,
      );
    notes.push(`${unlabeledCount} ${missing}, and are left out.`);
    return table;
  };

  const training = await readLabeledRows(spec.csv ? "csv" : "train");
  const hasAllRows = notes.length === 0;
  const firstFileShard = spec.validation
    ? spec.split.rollout
    : roles.length - (spec.test ? spec.split.test : 0);
  const settings = getShardSettings(spec, training, firstFileShard, roles.length);
  if (spec.isLegacy) normalizeNumericColumns(training, training.columns);
  const types = spec.isLegacy ? new Map<CsvColumn, ColumnType>() : applyColumnTypes(training, spec);

  const names = training.columns.map(({ name }) => name);
  const files: (HoldoutFile & { source: SourceTable })[] = [];
  for (const key of ["validation", "test"] as const) {
    if (!spec[key]) continue;
    const source = await readLabeledRows(key, names);
    const fileRoles = roles
      .slice(firstFileShard)
      .filter((role) => key === (role === "test" && spec.test ? "test" : "validation"));
    files.push({ key, source, table: conformTable(source, training), roles: fileRoles });
  }
  const labels = encodeTargets([training, ...files.map(({ table }) => table)], spec.metric);
  const plan = planSplit(training, spec.isLegacy ? LEGACY_CHOICES : spec, settings);
  if (spec.stratify && plan.time)
    throw new SplitChoiceError(
      "stratify",
      "A split by time can't be stratified; set dataset.time to false, or remove dataset.stratify.",
    );
  for (const { source } of files) requireColumns(source, [...plan.columns, ...plan.groupColumns]);

  const textColumns = plan.columns.filter(
    (column) => column !== training.target && types.get(column) === "text",
  );
  if (training.droppedIndex) notes.push("An unnamed column of row numbers is withheld from candidates.");
  plan.notes.unshift(...notes);
  if (textColumns.length > 0)
    plan.notes.push(`Read as text, not as numbers: ${listNames(textColumns)} (dataset.types).`);
  const usesLaterFeature =
    spec.isLegacy ||
    !SHARD_MEAN_METRICS.includes(spec.metric) ||
    types.size > 0 ||
    !hasAllRows ||
    [spec.train, spec.holdout, spec.cross_validation].some((choice) => choice !== undefined);
  return {
    ...(files.length > 0
      ? addHoldoutFiles(training, plan, files, spec, settings)
      : { table: training, plan }),
    ...{ roles, firstFileShard, labels },
    matchesLegacySplit: plan.plainShuffle !== undefined && !usesLaterFeature,
  };
}

function validateSpec(spec: DatasetSpec): void {
  const { csv, train, validation, test, metric, split } = spec;
  const rules: [isViolated: unknown, key: SplitChoiceError["key"], message: string][] = [
    [!csv && !train, "csv", "dataset needs a file; set dataset.csv, or dataset.train."],
    [
      csv && (train || validation || test),
      "csv",
      "dataset.csv is for one file; with validation or test, name the training file in dataset.train.",
    ],
    [test && split.test === 0, "test", "dataset.test is not used with a split.test of 0; raise split.test."],
    [
      spec.cross_validation && validation,
      "cross_validation",
      "dataset.cross_validation replaces dataset.validation; remove one of them.",
    ],
    [
      spec.cross_validation && split.gate < 2,
      "cross_validation",
      "dataset.cross_validation has a fold for each gate shard; set split.gate to 2 or more.",
    ],
    [
      spec.stratify && !isClassificationMetric(metric),
      "stratify",
      `dataset.stratify needs classes, but the metric ${metric} is for quantities; remove it.`,
    ],
    [
      spec.positive !== undefined && metric !== "f1",
      "positive",
      `dataset.positive applies only to the metric f1, not to ${metric}; remove it.`,
    ],
  ];
  for (const [isViolated, key, message] of rules) if (isViolated) throw new SplitChoiceError(key, message);
}

/** @param shardCount How many of the `totalShardCount` shards come from the training file. */
function getShardSettings(
  spec: DatasetSpec,
  training: SourceTable,
  shardCount: number,
  totalShardCount: number,
): ShardSettings {
  const { holdout = DEFAULT_HOLDOUT, split } = spec;
  const rowCount = training.target.cells.length;
  const minRowCount = shardCount > 0 ? Math.ceil((MIN_SHARD_ROWS * totalShardCount) / holdout) : 1;
  if (rowCount < minRowCount)
    throw new SplitChoiceError(
      spec.csv ? "csv" : "train",
      `${spec.csv ?? spec.train} has ${rowCount} rows, and ${totalShardCount} shards need ${minRowCount}; add rows, or use fewer shards in split.`,
    );
  const isCrossValidated =
    spec.cross_validation ??
    (!spec.isLegacy &&
      !spec.validation &&
      rowCount < MAX_CROSS_VALIDATED_ROWS &&
      split.gate >= 2 &&
      split.gate <= MAX_DEFAULT_FOLDS);
  return {
    shardCount,
    seed: split.seed,
    heldOutFraction: (holdout * shardCount) / totalShardCount,
    isStratified: spec.stratify ?? CLASS_METRICS.includes(spec.metric),
    folds: isCrossValidated ? { start: split.rollout, count: split.gate } : undefined,
  };
}

/** For F1 with two classes, the number of the one that is scored. Appends the decision to the plan's notes. */
function findPositiveClass(
  { metric, positive }: DatasetSpec,
  { table, plan, labels }: SplitDataset,
): number | undefined {
  if (metric !== "f1") return undefined;
  const values = listDistinct(table.target.cells.toNumbers());
  const getLabel = (value: number): string => labels?.normalized[value] ?? String(value);
  if (values.length !== 2 && positive === undefined) return undefined;
  const value =
    positive === undefined
      ? getDefaultPositive(values)
      : values.find((each) => getLabel(each) === normalizeLabel(positive));
  if (value === undefined || values.length !== 2)
    throw new SplitChoiceError(
      "positive",
      values.length === 2
        ? `dataset.positive is ${quoteCell(positive!)}; use ${values.map(getLabel).map(quoteCell).join(" or ")}.`
        : `dataset.positive applies to two classes, but ${quoteCell(table.target.name)} has ${values.length}; remove it.`,
    );
  plan.notes.push(`The F1 score is that of the class ${quoteCell(getLabel(value))} (dataset.positive).`);
  return value;
}
