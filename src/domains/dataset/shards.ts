import type { ShardRole } from "../../core/domain.js";
import { readTextChunks } from "../../util/files.js";
import { type Cells, CellsBuilder } from "./cells.js";
import { getDefaultPositive, listDistinct } from "./classification.js";
import { UNCLOSED_QUOTE_MESSAGE, visitCsvRecords } from "./csv.js";
import type { CriterionEntry, DataFile, DatasetDirectory } from "./directory.js";
import { CLASS_METRICS, type TruthMetric } from "./metrics.js";
import type { GroundTruth } from "./predictions.js";

const SAMPLE_ROWS = 5;

export interface DataCriterion {
  id: string;
  metric: TruthMetric;
  target?: string;
}

export interface CsvTable extends DataFile {
  columns: string[];
  /** The first `SAMPLE_ROWS` rows. */
  sampleRows: string[][];
  rowCount: number;
}

/** One criterion's validated shard. Tables are deduplicated by hash. */
export interface DatasetShard {
  criterion: DataCriterion;
  index: number;
  role: ShardRole;
  train: CsvTable;
  test: CsvTable;
  /** In shared memory, so that threads need not copy it. */
  truth: Float64Array;
  truthHash: string;
  groups?: Float64Array;
  classes?: GroundTruth["classes"];
  /** The target column, or if the scorecard names none, the columns that the test rows lack. */
  targets: string[];
}

/** Returns a function that reads and validates the shards of a criterion, in the order of their indices. */
export function createShardReader(
  datasetDirectory: DatasetDirectory,
): (criterion: DataCriterion, entry: CriterionEntry) => DatasetShard[] {
  const tables = new Map<DataFile, CsvTable>();
  const readTable = (name: string): CsvTable =>
    tables.getOrInsertComputed(datasetDirectory.read(name), parseTable);
  const readNumbers = (name: string, test: CsvTable): { values: Float64Array; hash: string } => {
    const { value, hash } = datasetDirectory.readJson(name);
    return { values: parseGroundTruth(value, name, test), hash };
  };
  return (criterion, { shards: entries, positive }) => {
    const shards = entries
      .toSorted((a, b) => a.index - b.index)
      .map(({ index, role, ...names }): DatasetShard => {
        const [train, test] = [readTable(names.train), readTable(names.test)];
        const targets = findTargetColumns(train, test, criterion.target);
        const { values: truth, hash: truthHash } = readNumbers(names.truth, test);
        if (criterion.metric === "rmsle" && truth.some((value) => value <= -1))
          throw new Error(
            `${names.truth} has a value of -1 or less, for which rmsle is undefined; use rmse.`,
          );
        const groups = names.groups === undefined ? undefined : readNumbers(names.groups, test).values;
        return { criterion, index, role, train, test, truth, truthHash, groups, targets };
      });
    return CLASS_METRICS.includes(criterion.metric) ? addClasses(shards, positive) : shards;
  };
}

/** The classes are the values of the target in the training files and in the ground truth. */
function addClasses(shards: DatasetShard[], statedPositive: number | undefined): DatasetShard[] {
  const { criterion, targets } = shards[0]!;
  const prefix = `The criterion "${criterion.id}" has the metric ${criterion.metric}`;
  if (targets.length > 1) throw new Error(`${prefix}, but no target; set measure.target.`);
  const trainedByTable = new Map<CsvTable, number[]>();
  for (const { train } of shards)
    trainedByTable.getOrInsertComputed(train, () =>
      listDistinct(readColumns(train, targets)[0]!.toNumbers()),
    );
  const values = listDistinct(
    [...trainedByTable.values(), ...shards.map(({ truth }) => listDistinct(truth))].flat(),
  );
  if (values.length < 2 || !values.every(Number.isInteger))
    throw new Error(`${prefix}, so its target "${targets[0]}" needs two or more classes, as whole numbers.`);
  const positive = statedPositive ?? getDefaultPositive(values);
  if (!values.includes(positive))
    throw new Error(`${prefix}, and positive is ${positive}; set it to a value of "${targets[0]}".`);
  return shards.map((shard) => ({
    ...shard,
    classes: { values, positive, trained: trainedByTable.get(shard.train)! },
  }));
}

function parseTable(file: DataFile): CsvTable {
  const sampleRows: string[][] = [];
  let rowCount = 0;
  const columns = visitRows(file, (cells) => {
    if (rowCount++ < SAMPLE_ROWS) sampleRows.push(cells);
  });
  if (rowCount === 0) throw new Error(`${file.name} has no rows; give it a header and at least one row.`);
  return { ...file, columns, sampleRows, rowCount };
}

/** Reads a staged CSV file, and returns its header. Throws unless it is comma-separated, with rows of equal length. */
export function visitRows({ name, path }: DataFile, visit: (cells: string[]) => void): string[] {
  let columns: string[] = [];
  visitCsvRecords(
    trimFinalLineBreaks(readTextChunks(path)),
    { delimiter: "," },
    ({ cells, line, misquoted }) => {
      const width = columns.length;
      if (misquoted) throw new Error(`Line ${line} of ${name} ${UNCLOSED_QUOTE_MESSAGE}.`);
      // With one column, a blank line is a row whose value is missing.
      if (width !== 1 && cells.length === 1 && cells[0] === "") return;
      if (width === 0) columns = cells;
      else if (cells.length === width) visit(cells);
      else
        throw new Error(
          `Line ${line} of ${name} has ${cells.length} cells under a header of ${width}; give every row one cell for each column.`,
        );
    },
  );
  return columns;
}

function* trimFinalLineBreaks(chunks: Iterable<string>): Generator<string> {
  let lineBreaks = "";
  for (const chunk of chunks) {
    let end = chunk.length;
    while (chunk[end - 1] === "\n") end--;
    if (end > 0) yield lineBreaks + chunk.slice(0, end);
    lineBreaks = end > 0 ? chunk.slice(end) : lineBreaks + chunk;
  }
}

export function readColumns(table: CsvTable, names: string[]): Cells[] {
  const builders = names.map((name) => [table.columns.indexOf(name), new CellsBuilder()] as const);
  if (names.length > 0)
    visitRows(table, (cells) => {
      for (const [column, builder] of builders) builder.push(cells[column]!);
    });
  return builders.map(([, builder]) => builder.build());
}

/** Also rejects a file of another kind, such as ground truth, given as `train` or `test`. */
function findTargetColumns(train: CsvTable, test: CsvTable, target: string | undefined): string[] {
  if (target !== undefined && !train.columns.includes(target)) {
    throw new Error(`${train.name} has no column "${target}"; correct the target, or the file's header.`);
  }
  const [trainColumns, testColumns] = [new Set(train.columns), new Set(test.columns)];
  const targets = target === undefined ? train.columns.filter((name) => !testColumns.has(name)) : [target];
  if (targets.length === 0 || testColumns.has(targets[0]!)) {
    throw new Error(`${test.name} still has the target column, which leaks the ground truth; remove it.`);
  }
  const unknownColumnIndex = test.columns.findIndex((name) => !trainColumns.has(name));
  if (unknownColumnIndex >= 0) {
    throw new Error(
      `Column ${unknownColumnIndex + 1} of ${test.name} is not in ${train.name}; give both the same header, except for the target.`,
    );
  }
  return targets;
}

function parseGroundTruth(
  values: unknown,
  truth: string,
  { name: test, rowCount: rows }: CsvTable,
): Float64Array {
  if (!Array.isArray(values)) throw new Error(`${truth} is not an array; give one number for each test row.`);
  if (values.length !== rows) {
    throw new Error(
      `${truth} has ${values.length} values for the ${rows} rows of ${test}; give one for each row, in order.`,
    );
  }
  const invalidIndex = values.findIndex((value) => !Number.isFinite(value));
  if (invalidIndex >= 0)
    throw new Error(`Value ${invalidIndex + 1} of ${truth} is not a finite number; give numbers only.`);
  const shared = new Float64Array(new SharedArrayBuffer(rows * Float64Array.BYTES_PER_ELEMENT));
  shared.set(values);
  return shared;
}
