import { appendFileSync } from "node:fs";
import { join } from "node:path";
import type { ShardRole } from "../../core/domain.js";
import { readTextChunks } from "../../util/files.js";
import type { ColumnType } from "./column-names.js";
import { formatCsv, isNumericColumn, toTypedColumns } from "./csv.js";
import type { GroundTruth } from "./predictions.js";
import { type CsvTable, type DatasetShard, readColumns, visitRows } from "./shards.js";

/** About this many cells are formatted and written at a time. */
const CHUNK_CELLS = 8192;

/** One call of a candidate's function. */
export interface PredictionCall {
  trainFile: string;
  testFile: string;
  rowCount: number;
  /** The indices of its shards. */
  shards: number[];
  groundTruths: GroundTruth[];
}

/** The input files of `calls`: one training file, and test rows of one role. */
export interface PredictionBatch {
  role: ShardRole;
  /** The path of each file, by its name in the sandbox. */
  files: Map<string, string>;
  calls: PredictionCall[];
}

export interface BatchLayout {
  format: "csv" | "json";
  /** Whether shards are timed, and so not joined. */
  timed: boolean;
  /** An empty directory, for the batches' files. */
  outputDirectory: string;
}

/**
 * Groups the shards that can be predicted together. Batches never share files, since the training rows or
 * input columns of one may be the ground truth of another.
 */
export function writeBatches(
  shards: DatasetShard[],
  { format, timed, outputDirectory }: BatchLayout,
  types: Map<string, ColumnType>,
): PredictionBatch[] {
  let fileCount = 0;
  const createPath = (): string => join(outputDirectory, String(fileCount++));
  return [...Map.groupBy(shards, ({ train }) => train)].flatMap(([train, sameTrainingShards]) => {
    const writeTables = format === "csv" ? writeCsvTables : createJsonWriter(train, types);
    const trainPath = createPath();
    if (format === "json") writeTables(trainPath, [train]);
    else for (const text of readTextChunks(train.path)) appendFileSync(trainPath, text);
    const byLayout = Map.groupBy(sameTrainingShards, ({ role, test }) =>
      JSON.stringify([role, test.columns]),
    );
    return Array.from(byLayout.values(), (group) => {
      const trainFile = `train.${format}`;
      const files = new Map([[trainFile, trainPath]]);
      const byCall = Map.groupBy(group, ({ test }) => timed && test);
      const calls = Array.from(byCall.values(), (joined, listIndex) => {
        const testFile = timed ? `test-${listIndex}.${format}` : `test.${format}`;
        const { tables, rowCount, groundTruths } = joinRows(joined);
        files.set(testFile, createPath());
        writeTables(files.get(testFile)!, tables);
        const indices = [...new Set(joined.map(({ index }) => index))];
        return { trainFile, testFile, rowCount, shards: indices, groundTruths };
      });
      return { role: group[0]!.role, files, calls };
    });
  });
}

/** Criteria that have the same test rows share them. */
function joinRows(shards: DatasetShard[]): {
  tables: CsvTable[];
  rowCount: number;
  groundTruths: GroundTruth[];
} {
  const offsets = new Map<CsvTable, number>();
  let rowCount = 0;
  const groundTruths = shards.map(({ criterion: { id, metric }, index, test, truth, groups, classes }) => {
    if (!offsets.has(test)) {
      offsets.set(test, rowCount);
      rowCount += test.rowCount;
    }
    return { criterionId: id, metric, shard: index, offset: offsets.get(test)!, truth, groups, classes };
  });
  return { tables: [...offsets.keys()], rowCount, groundTruths };
}

function visitRowChunks(tables: CsvTable[], visit: (rows: string[][]) => void): void {
  let rows: string[][] = [];
  for (const table of tables)
    visitRows(table, (cells) => {
      if (rows.push(cells) * cells.length < CHUNK_CELLS) return;
      visit(rows);
      rows = [];
    });
  if (rows.length > 0) visit(rows);
}

function writeCsvTables(path: string, tables: CsvTable[]): void {
  appendFileSync(path, formatCsv([tables[0]!.columns]));
  visitRowChunks(tables, (rows) => appendFileSync(path, formatCsv(rows)));
}

/**
 * Writes `{names, chunks}`, where a chunk has an array of values for each column. The training rows decide which
 * columns are numeric, so a column has one type in every role.
 */
function createJsonWriter(train: CsvTable, types: Map<string, ColumnType>): typeof writeCsvTables {
  const untyped = train.columns.filter((name) => !types.has(name));
  const detected = readColumns(train, untyped);
  const numeric = new Set([
    ...train.columns.filter((name) => types.get(name) === "number"),
    ...untyped.filter((name, index) => isNumericColumn(name, detected[index]!)),
  ]);
  return (path, tables) => {
    const names = tables[0]!.columns;
    let prefix = `{"names":${JSON.stringify(names)},"chunks":[`;
    visitRowChunks(tables, (rows) => {
      appendFileSync(path, prefix + JSON.stringify(toTypedColumns(names, rows, numeric)));
      prefix = ",";
    });
    appendFileSync(path, "]}");
  };
}
