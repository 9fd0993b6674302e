import { createPythonPermutation } from "../../domains/splits.js";
import type { CsvColumn, SourceTable } from "../table/table.js";
import {
  assignAtRandom,
  divideGroups,
  dropRevealingRows,
  findLagFeatures,
  findTimeBoundary,
  hasEnoughRows,
  type RowAssignment,
} from "./assign.js";
import { listNames, SplitChoiceError, type SplitChoices } from "./choices.js";
import { groupDuplicates } from "./duplicates.js";
import { findIdentifiers, groupByValue } from "./identifiers.js";
import { countGroups, createSingletonGroups, mergeGroups, type RowGroups } from "./row-groups.js";
import { findTimeOrder, sortByTime, type TimeOrder } from "./time.js";

/** A split by group must leave at least this fraction of the intended training rows. */
const MIN_TRAIN_FRACTION = 0.5;
/** A split by both time and group needs no confirmation if it drops at most this fraction of the later rows. */
const MAX_DROPPED_FRACTION = 0.2;

export interface SplitPlan extends RowAssignment {
  /** The columns that candidates get, including the target. */
  columns: CsvColumn[];
  idColumns: CsvColumn[];
  groupColumns: CsvColumn[];
  /** The rows that must stay in one file. */
  groups: RowGroups;
  /** Set if each file's rows are in time order, and not shuffled. */
  time?: TimeOrder;
  isStratified: boolean;
  /** Whether the gate shards are folds, each of which trains on others. */
  isCrossValidated: boolean;
  /** The rows before any division into folds, if all the columns are kept and every row is shuffled on its own. */
  plainShuffle?: RowAssignment;
  warnings: string[];
  /** For the log: each decision, and the key that overrides it. */
  notes: string[];
  /** For the prompt: how the test rows differ from the training rows. */
  description?: string;
}

export interface ShardSettings {
  shardCount: number;
  seed: number;
  /** The fraction of the rows that is assigned to shards. */
  heldOutFraction: number;
  /** Whether a random split keeps the proportions of the target's classes. */
  isStratified: boolean;
  /** The range of shards that are folds of a cross-validation. */
  folds?: { start: number; count: number };
}

/** Decides which columns candidates get, and which rows go where. The target must be numeric. */
export function planSplit(table: SourceTable, choices: SplitChoices, settings: ShardSettings): SplitPlan {
  const { target } = table;
  const rowCount = target.cells.length;
  const notes: string[] = [];
  // A user who states only one of time and group has chosen it over the other.
  const time = findTimeOrder(table, {
    ...choices,
    time: choices.time ?? (hasValue(choices.group) ? false : undefined),
  });
  const untimed = table.columns.filter((column) => column !== target && !time?.columns.includes(column));
  const { idColumns, groupColumns, keptCounter } = findIdentifiers(table, untimed, {
    ...choices,
    group: choices.group ?? (hasValue(choices.time) ? false : undefined),
  });
  const withheld = [...idColumns, ...groupColumns];
  const columns = table.columns.filter((column) => !withheld.includes(column));
  if (columns.length < 2) {
    const key = idColumns.length > 0 ? "id" : "group";
    throw new SplitChoiceError(
      key,
      `${listNames(withheld)} is withheld as an identifier, which leaves no feature; add one, or set dataset.${key} to false.`,
    );
  }
  if (idColumns.length > 0)
    notes.push(`Row identifiers are withheld from candidates: ${listNames(idColumns)} (dataset.id).`);
  if (keptCounter)
    notes.push(
      `${listNames([keptCounter])} counts the rows, but is kept as the only feature. If it is a time, set dataset.time.`,
    );

  // A stated id column may be any column to withhold, so its repeats need not be one entity.
  const linkedColumns = choices.id === undefined ? withheld : groupColumns;
  const entityGroups = linkedColumns.map(groupByValue).reduce(mergeGroups, createSingletonGroups(rowCount));
  if (groupColumns.length > 0)
    notes.push(
      `Rows with the same ${listNames(groupColumns)} stay on one side of the split, as ${countGroups(entityGroups)} groups, and the column is withheld (dataset.group).`,
    );
  const features = untimed.filter((column) => !withheld.includes(column));
  const duplicateGroups = groupDuplicates(features, target, time, choices, settings.shardCount, notes);
  const groups = duplicateGroups ? mergeGroups(entityGroups, duplicateGroups) : entityGroups;

  const { heldOutFraction, folds } = settings;
  const isStratified = settings.isStratified && !time;
  const common = {
    ...{ columns, idColumns, groupColumns, groups, time, isStratified, notes, warnings: [] },
    isCrossValidated: folds !== undefined,
  };
  if (!time) {
    const permutation = createPythonPermutation(rowCount, settings.seed);
    const classes = isStratified ? target.cells.toNumbers() : undefined;
    if (isStratified)
      notes.push("Each file has the target's classes in the same proportions (dataset.stratify).");
    const assignment = assignAtRandom(permutation, groups, settings.shardCount, heldOutFraction, classes);
    let { train, shards } = assignment;
    if (folds) {
      const pooled = new Set([train, ...shards.slice(folds.start, folds.start + folds.count)].flat());
      const rows = permutation.filter((row) => pooled.has(row));
      shards = shards.toSpliced(
        folds.start,
        folds.count,
        ...divideGroups(rows, groups, folds.count, classes),
      );
      train = [];
    }
    if (
      !hasEnoughRows(shards) ||
      assignment.train.length < MIN_TRAIN_FRACTION * (1 - heldOutFraction) * rowCount
    ) {
      const key = groupColumns.length > 0 ? "group" : "duplicates";
      const source = key === "group" ? `by ${listNames(groupColumns)}` : "of equal rows";
      throw new SplitChoiceError(
        key,
        `The ${countGroups(groups)} groups ${source} can't fill ${settings.shardCount} shards and a training set; use fewer shards in split, or set dataset.${key} to false.`,
      );
    }
    const description =
      groupColumns.length > 0
        ? `The test rows are of other entities (${listNames(groupColumns)}) than the training rows.`
        : undefined;
    const isPlain = withheld.length === 0 && !duplicateGroups && !isStratified;
    return { ...common, train, shards, plainShuffle: isPlain ? assignment : undefined, description };
  }

  const { times } = time;
  const timeName = time.columns.length > 0 ? listNames(time.columns) : "the file's row order";
  const description = `The test rows are later than all the training rows, by ${timeName}.`;
  const order = sortByTime([...times.keys()], times);
  if (settings.shardCount === 0) return { ...common, train: order, shards: [], description };
  const boundary = findTimeBoundary(order, times, heldOutFraction);
  const [train, later] = [order.slice(0, boundary), order.slice(boundary)];
  notes.push(
    `The split is by time, ${timeName}: the earliest ${boundary} of ${rowCount} rows are for training (dataset.time).`,
  );
  if (groupColumns.length > 0 && choices.group === undefined) {
    const droppedCount = later.length - later.filter(createUnseenFilter(train, entityGroups)).length;
    if (droppedCount > MAX_DROPPED_FRACTION * later.length)
      throw new SplitChoiceError(
        "time",
        `The rows have a time, ${timeName}, and repeat ${listNames(groupColumns)}. To predict later rows, set dataset.time to ${formatChoice(time.columns)}; to predict new entities, set dataset.group to ${formatChoice(groupColumns)}.`,
      );
  }
  const lagFeatures = findLagFeatures(order, features, target);
  const independent = dropRevealingRows(later, lagFeatures);
  if (lagFeatures.length > 0)
    notes.push(
      `${later.length - independent.length} later rows are not used, since ${listNames(lagFeatures.map(({ column }) => column))} would reveal the target of another test row.`,
    );
  const heldOut = independent.filter(createUnseenFilter(train, groups));
  if (heldOut.length < independent.length)
    notes.push(
      `${independent.length - heldOut.length} later rows are not used, since they repeat a training row or its group.`,
    );
  const assignment = { train, shards: divideGroups(heldOut, groups, settings.shardCount) };
  if (!hasEnoughRows(assignment.shards)) {
    const key =
      heldOut.length === independent.length ? "time" : groupColumns.length > 0 ? "group" : "duplicates";
    throw new SplitChoiceError(
      key,
      `A split by time, ${timeName}, leaves ${heldOut.length} new rows, which can't fill ${settings.shardCount} shards; use fewer shards in split, or set dataset.${key} to false.`,
    );
  }
  return { ...common, ...assignment, description };
}

/** Returns a predicate for the rows whose group has no row in `train`. */
function createUnseenFilter(train: number[], groups: RowGroups): (row: number) => boolean {
  const isInTraining = new Uint8Array(groups.length);
  for (const row of train) isInTraining[groups[row]!] = 1;
  return (row) => !isInTraining[groups[row]!];
}

function hasValue(choice: SplitChoices["time"]): boolean {
  return [choice].flat().some(Boolean);
}

function formatChoice(columns: CsvColumn[]): string {
  return columns.length > 1 ? `[${listNames(columns)}]` : listNames(columns);
}
