import { appendFileSync, mkdirSync } from "node:fs";
import { dirname, join } from "node:path";
import type { ShardRole } from "../../core/domain.js";
import { formatCsvRecord, needsQuotes } from "../../domains/dataset/csv.js";
import { hashShards, type ShardEntry } from "../../domains/dataset/directory.js";
import { createPythonPermutation } from "../../domains/splits.js";
import { hashChunks, sha256 } from "../../util/hash.js";
import type { CsvColumn } from "../table/table.js";
import type { RowAssignment } from "./assign.js";
import type { SplitPlan } from "./plan.js";
import { countGroups, groupEqualRows } from "./row-groups.js";
import { isMonotonic } from "./time.js";
import type { TrainingSet } from "./training.js";

/** The z-score of the target's autocorrelation above which a row's position in the file predicts its target. */
const MAX_AUTOCORRELATION_SCORE = 4;
/** The number of first rows that are tested before a whole column is parsed. */
const MONOTONIC_SAMPLE_SIZE = 100;
const CHUNK_CHARS = 2 ** 15;
export const CRITERION_ID = "score";

interface FileOptions {
  /** Whether numbers are in their shortest form, as in 0.1.0, and not as written. */
  isCanonical: boolean;
  /** Whether rows stay in the plan's order, even if that reveals their target. */
  keepsOrder: boolean;
}

type FilePlan = Pick<SplitPlan, "columns" | "train" | "shards" | "time"> &
  Partial<Pick<SplitPlan, "groups" | "isStratified">>;

/** Writes the training files and each shard's files, and returns the manifest's shards. */
export function writeDataFiles(
  directory: string,
  plan: FilePlan,
  target: CsvColumn,
  shardSpecs: { role: ShardRole; training: TrainingSet }[],
  { isCanonical, keepsOrder }: FileOptions,
): ShardEntry[] {
  const { columns, train, shards, groups, time } = plan;
  const features = columns.filter((column) => column !== target);
  const values = target.cells.toNumbers();
  const shuffleRows = keepsOrder ? undefined : createRowShuffler(values, features, plan);
  const appendChunks = (names: string[], chunks: Iterable<string>): void => {
    for (const name of names) mkdirSync(dirname(join(directory, name)), { recursive: true });
    for (const chunk of chunks) for (const name of names) appendFileSync(join(directory, name), chunk);
  };

  const sets = [...new Set(shardSpecs.map(({ training }) => training))];
  appendChunks(
    sets.map(({ fileName }) => fileName),
    [formatHeader(columns)],
  );
  // Each part is formatted once, for all the files that have it.
  for (const part of new Set([train, ...shards, ...sets.flatMap(({ parts }) => parts)])) {
    const names = sets.filter(({ parts }) => parts.includes(part)).map(({ fileName }) => fileName);
    if (names.length > 0) appendChunks(names, formatRows(columns, shuffleRows?.(part) ?? part, isCanonical));
  }

  const hasGroups = groups && countGroups(groups) < groups.length;
  return shardSpecs.map(({ role, training }, index) => {
    const rows = shuffleRows?.(shards[index]!) ?? shards[index]!;
    const [test, truth, groupsFile] = [`${index}/test.csv`, `${index}/truth.json`, `${index}/groups.json`];
    appendChunks([test], [formatHeader(features)]);
    appendChunks([test], formatRows(features, rows, isCanonical));
    appendChunks([truth], [formatTruth(rows, values)]);
    const entry = { index, role, train: training.fileName, test, truth };
    if (!time && !hasGroups) return entry;
    // Consecutive rows are correlated, so a period of √n rows counts as one observation.
    const periodLength = Math.ceil(Math.sqrt(rows.length));
    const getGroup = (row: number, position: number): number =>
      time ? rows[position - (position % periodLength)]! : groups![row]!;
    appendChunks([groupsFile], [JSON.stringify(rows.map(getGroup))]);
    return { ...entry, groups: groupsFile };
  });
}

/** The dataset's hash if it were staged in canonical form, with one training file. Stored targets of 0.1.0 have it. */
export function hashCanonicalFiles(
  { train, shards }: RowAssignment,
  columns: CsvColumn[],
  target: CsvColumn,
  roles: ShardRole[],
): string {
  const features = columns.filter((column) => column !== target);
  const values = target.cells.toNumbers();
  const hashRows = (header: CsvColumn[], rows: number[]): string =>
    hashChunks(Iterator.concat([formatHeader(header)], formatRows(header, rows, true)));
  const trainHash = hashRows(columns, train);
  return hashShards(
    shards.map((rows, index) => ({
      ...{ id: CRITERION_ID, index, role: roles[index]! },
      hashes: [trainHash, hashRows(features, rows), sha256(formatTruth(rows, values))],
    })),
  );
}

function formatHeader(columns: CsvColumn[]): string {
  return `${formatCsvRecord(columns.map(({ name }) => name))}\n`;
}

function formatTruth(rows: number[], values: Float64Array): string {
  return JSON.stringify(rows.map((row) => values[row]));
}

/** The lines of `rows`, in chunks. */
function* formatRows(columns: CsvColumn[], rows: Iterable<number>, isCanonical: boolean): Generator<string> {
  const sources = columns.map(({ cells, sourceCells }) => (!isCanonical && sourceCells) || cells);
  let chunk = "";
  for (const row of rows) {
    const record = sources.map((cells) => cells.get(row));
    const isPlain =
      record.length > 1 && columns.every(({ isNumeric }, index) => isNumeric || !needsQuotes(record[index]!));
    chunk += `${isPlain ? record.join(",") : formatCsvRecord(record)}\n`;
    if (chunk.length < CHUNK_CHARS) continue;
    yield chunk;
    chunk = "";
  }
  yield chunk;
}

/**
 * A candidate can repeat the seeded shuffle, and so recover each row's position in the file, or in a stratified
 * split its rank. If that predicts the target, and no feature gives it, this returns a shuffle whose seed depends
 * on the ground truth.
 */
function createRowShuffler(
  values: Float64Array,
  features: CsvColumn[],
  { time, isStratified }: FilePlan,
): ((rows: number[]) => number[]) | undefined {
  if (time || !(isStratified || isRevealedByPosition(values, features))) return undefined;
  const seed = Number.parseInt(sha256(new Uint8Array(values.buffer)).slice(0, 13), 16);
  return (rows) => createPythonPermutation(rows.length, seed + (rows[0] ?? 0)).map((index) => rows[index]!);
}

function isRevealedByPosition(values: Float64Array, features: CsvColumn[]): boolean {
  const mean = values.reduce((sum, value) => sum + value / values.length, 0);
  const sumProducts = (lag: number): number =>
    values.reduce((sum, value, row) => sum + (value - mean) * ((values[row + lag] ?? mean) - mean), 0);
  const score = (Math.abs(sumProducts(1)) / sumProducts(0)) * Math.sqrt(values.length);
  const givesPosition = (column: CsvColumn): boolean =>
    isMonotonic(column.cells.take(MONOTONIC_SAMPLE_SIZE).map(Number)) &&
    isMonotonic(column.cells.toNumbers()) &&
    2 * countGroups(groupEqualRows([column])) > values.length;
  return (
    score > MAX_AUTOCORRELATION_SCORE && !features.some((column) => column.isNumeric && givesPosition(column))
  );
}
