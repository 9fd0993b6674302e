import type { CsvColumn } from "../table/table.js";
import type { SplitChoices } from "./choices.js";
import { countGroups, getGroupSizes, groupEqualRows, type RowGroups } from "./row-groups.js";
import type { TimeOrder } from "./time.js";

/** A target with at most this many values is discrete, so rows can be equal by chance. */
const MAX_DISCRETE_VALUES = 20;
/** Rows with equal features are copies if their targets vary by less than this fraction of the variance. */
const MAX_VARIANCE_FRACTION = 0.01;
/** Approximate copies are recognized only if they are at least this fraction of the rows. */
const MIN_COPY_FRACTION = 0.1;
/** With fewer distinct rows per shard, the features enumerate a small domain, which every shard must cover. */
const MIN_DISTINCT_ROWS_PER_SHARD = 2;
const MIN_DISTINCT_ROWS = 10;
const TEXT_SAMPLE_SIZE = 1000;

interface Duplicates {
  groups: RowGroups;
  /** The number of rows that repeat an earlier one. */
  count: number;
  /** Whether equal features usually have different targets, so that equal rows are independent observations. */
  isByChance: boolean;
  /** Whether equal features have nearly the same target. */
  isConsistent: boolean;
}

/** The groups of equal rows that must stay together, if any. Appends the decision to `notes`. */
export function groupDuplicates(
  features: CsvColumn[],
  target: CsvColumn,
  time: TimeOrder | undefined,
  { duplicates: choice }: SplitChoices,
  shardCount: number,
  notes: string[],
): RowGroups | undefined {
  if (choice === false) return undefined;
  const minDistinctRows = Math.max(MIN_DISTINCT_ROWS, MIN_DISTINCT_ROWS_PER_SHARD * shardCount);
  const isDiverse = (groups: RowGroups): boolean => countGroups(groups) >= minDistinctRows;
  const distinguishingColumns = [...(time?.columns ?? []), ...features.filter(isDistinctText)];
  const otherFeatures = features.filter((column) => !distinguishingColumns.includes(column));
  let duplicates = otherFeatures.length > 0 ? findDuplicates(otherFeatures, target) : undefined;
  // Rows that differ in their time or their name are copies only if the other features determine the target.
  if (
    distinguishingColumns.length > 0 &&
    (duplicates || otherFeatures.length === 0) &&
    !(duplicates?.isConsistent && isDiverse(duplicates.groups))
  )
    duplicates = findDuplicates([...otherFeatures, ...distinguishingColumns], target);
  if (!duplicates) return undefined;
  const { groups, count, isByChance } = duplicates;
  if (choice || (!isByChance && isDiverse(groups))) {
    notes.push(
      `${count} rows repeat another, and equal rows stay on one side of the split (dataset.duplicates).`,
    );
    return groups;
  }
  notes.push(
    `${count} rows repeat another, as is expected of features with so few values, so they are split like any others. If they are copies, set dataset.duplicates to true.`,
  );
  return undefined;
}

function isDistinctText({ cells, isNumeric }: CsvColumn): boolean {
  const sample = cells.take(TEXT_SAMPLE_SIZE);
  return !isNumeric && new Set(sample).size === sample.length;
}

/** Finds the rows that are equal in `features` and `target`, or equal in `features` with nearly the same target. */
function findDuplicates(features: CsvColumn[], target: CsvColumn): Duplicates | undefined {
  const rowCount = target.cells.length;
  const byFeatures = groupEqualRows(features);
  const repeatCount = rowCount - countGroups(byFeatures);
  if (repeatCount === 0) return undefined;

  const values = target.cells.toNumbers();
  const sumSquares = (getReference: (row: number) => number): number =>
    values.reduce((sum, value, row) => sum + (value - getReference(row)) ** 2, 0);
  const mean = values.reduce((sum, value) => sum + value / rowCount, 0);
  // The difference of two rows has twice the variance of one.
  const withinVariance = sumSquares((row) => values[byFeatures[row]!]!) / (2 * repeatCount);
  const isConsistent = withinVariance <= (MAX_VARIANCE_FRACTION * sumSquares(() => mean)) / rowCount;
  if (isConsistent && repeatCount >= MIN_COPY_FRACTION * rowCount)
    return { groups: byFeatures, count: repeatCount, isByChance: false, isConsistent };

  const groups = groupEqualRows([...features, target]);
  const count = rowCount - countGroups(groups);
  if (count === 0) return undefined;
  const sizes = getGroupSizes(byFeatures);
  const mixedGroups = new Set(byFeatures.filter((first, row) => values[first] !== values[row]));
  const mixedRepeatCount = mixedGroups.values().reduce((sum, first) => sum + sizes[first]! - 1, 0);
  const isByChance = 2 * mixedRepeatCount > repeatCount && new Set(values).size <= MAX_DISCRETE_VALUES;
  return { groups, count, isByChance, isConsistent };
}
