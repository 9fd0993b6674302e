import type { CsvColumn } from "../table/table.js";
import { getGroupSizes, type RowGroups } from "./row-groups.js";

export const MIN_SHARD_ROWS = 2;
/** A group with more than this fraction of the rows is too large for a shard. */
const MAX_HELD_OUT_GROUP_FRACTION = 0.25;
const MAX_LAG = 31;
const LAG_SAMPLE_SIZE = 200;
/** A lag feature matches the target in at least this fraction of the rows where the target changes. */
const MIN_LAG_MATCH_FRACTION = 0.95;
const MIN_LAG_MATCHES = 15;

/** Row indices. A row may be in neither. */
export interface RowAssignment {
  train: number[];
  shards: number[][];
}

export function hasEnoughRows(shards: number[][]): boolean {
  return shards.every(({ length }) => length >= MIN_SHARD_ROWS);
}

/**
 * Fills the shards with whole groups, in the order of `permutation`. The remaining groups are for training.
 *
 * @param classes Each row's class, to keep their proportions in every shard.
 */
export function assignAtRandom(
  permutation: number[],
  groups: RowGroups,
  shardCount: number,
  heldOutFraction: number,
  classes?: Float64Array,
): RowAssignment {
  if (shardCount === 0) return { train: permutation, shards: [] };
  const sizes = getGroupSizes(groups);
  const maxSize = Math.max(1, MAX_HELD_OUT_GROUP_FRACTION * groups.length);
  const groupOrder = permutation.filter((row) => groups[row] === row && sizes[row]! <= maxSize);
  const shardSize = Math.floor((groups.length * heldOutFraction) / shardCount);
  return fillShards(
    permutation,
    groups,
    interleaveClasses(groupOrder, classes),
    sizes,
    shardSize,
    shardCount,
  );
}

/** Reorders `rows` so that every range has the classes in about the same proportions. */
function interleaveClasses(rows: number[], classes: Float64Array | undefined): number[] {
  if (!classes) return rows;
  const [sizes, ranks] = [new Map<number, number>(), new Float64Array(classes.length)];
  for (const row of rows) {
    ranks[row] = (sizes.get(classes[row]!) ?? 0) + 1;
    sizes.set(classes[row]!, ranks[row]);
  }
  // A class of one row falls just after the middle, which by default is for training.
  for (const row of rows) ranks[row] = (ranks[row]! - 0.49) / sizes.get(classes[row]!)!;
  return rows.toSorted((a, b) => ranks[a]! - ranks[b]!);
}

/** The index in `order`, which is sorted by time, of the first held-out row: the nearest change of time. */
export function findTimeBoundary(order: number[], times: Float64Array, heldOutFraction: number): number {
  const middle = Math.min(Math.ceil(order.length * (1 - heldOutFraction)), order.length - 1);
  const time = times[order[middle]!];
  const start = order.findIndex((row) => times[row] === time);
  const end = order.findLastIndex((row) => times[row] === time) + 1;
  return start > 0 && (end === order.length || middle - start <= end - middle) ? start : end;
}

/**
 * Divides `rows` into shards of consecutive rows. A group goes where its first row does.
 *
 * @param classes Each row's class, to keep their proportions in every shard.
 */
export function divideGroups(
  rows: number[],
  groups: RowGroups,
  shardCount: number,
  classes?: Float64Array,
): number[][] {
  const sizes = new Int32Array(groups.length);
  const groupOrder = rows.map((row) => groups[row]!).filter((first) => sizes[first]!++ === 0);
  return fillShards(
    rows,
    groups,
    interleaveClasses(groupOrder, classes),
    sizes,
    rows.length / shardCount,
    shardCount,
  ).shards;
}

/** Each shard takes groups from `groupOrder` until the running total is nearest its multiple of `shardSize`. */
function fillShards(
  rows: number[],
  groups: RowGroups,
  groupOrder: number[],
  sizes: Int32Array,
  shardSize: number,
  shardCount: number,
): RowAssignment {
  const shardByGroup = new Int32Array(groups.length).fill(-1);
  let [shard, shardRowCount, total] = [0, 0, 0];
  for (const [index, first] of groupOrder.entries()) {
    const size = sizes[first]!;
    const isFull =
      total + size / 2 > (shard + 1) * shardSize || groupOrder.length - index < shardCount - shard;
    if (isFull && shardRowCount >= MIN_SHARD_ROWS) [shard, shardRowCount] = [shard + 1, 0];
    if (shard === shardCount) break;
    shardByGroup[first] = shard;
    shardRowCount += size;
    total += size;
  }
  const assignment: RowAssignment = { train: [], shards: Array.from({ length: shardCount }, () => []) };
  for (const row of rows) (assignment.shards[shardByGroup[groups[row]!]!] ?? assignment.train).push(row);
  return assignment;
}

export interface LagFeature {
  column: CsvColumn;
  /** The feature of a row is the target of the row this many positions earlier. */
  lag: number;
}

/** Finds the features that repeat the target of an earlier row of `order`, such as yesterday's price. */
export function findLagFeatures(order: number[], features: CsvColumn[], target: CsvColumn): LagFeature[] {
  const rows = order.slice(-LAG_SAMPLE_SIZE);
  const targets = rows.map((row) => target.cells.get(row));
  const changes = [...rows.keys()].filter((index) => index > 0 && targets[index] !== targets[index - 1]);
  return features.flatMap((column) => {
    const lag = Array.from({ length: MAX_LAG }, (_, index) => index + 1).find((offset) => {
      const indices = changes.filter((index) => index + offset < rows.length);
      const matchCount = indices.filter(
        (index) => column.cells.get(rows[index + offset]!) === targets[index],
      ).length;
      return matchCount >= Math.max(MIN_LAG_MATCHES, MIN_LAG_MATCH_FRACTION * indices.length);
    });
    return lag ? { column, lag } : [];
  });
}

/** Drops each row whose features contain the target of a kept row, since a call sees many test rows at once. */
export function dropRevealingRows(rows: number[], lagFeatures: LagFeature[]): number[] {
  const isKept: boolean[] = [];
  return rows.filter((_, index) => {
    isKept.push(!lagFeatures.some(({ lag }) => isKept[index - lag]));
    return isKept[index];
  });
}
