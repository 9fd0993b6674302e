import { listDistinct, roundHalfEven } from "../domains/dataset/classification.js";
import { hasNameKind } from "../domains/dataset/column-names.js";
import { isClassificationMetric, PROBABILITY_METRICS } from "../domains/dataset/metrics.js";
import { createPythonPermutation } from "../domains/splits.js";
import { FatalRunError } from "../util/errors.js";
import {
  type DatasetSpec,
  getColumnTypes,
  type SplitDataset,
  splitDataset,
  writeManifest,
} from "./dataset.js";
import { listNames } from "./split/choices.js";
import { CRITERION_ID, writeDataFiles } from "./split/files.js";
import { sortByTime } from "./split/time.js";
import { readTable } from "./table/read.js";
import { conformTable, requireColumns } from "./table/source.js";
import {
  type CsvColumn,
  concatTables,
  DataFileError,
  findColumns,
  quoteCell,
  type Table,
} from "./table/table.js";

export interface PredictionTable {
  /** The id columns, then the target, or with more than two classes' probabilities, one column for each class. */
  columns: string[];
  /** One for each row of the input, in its order. Ids and text labels are strings. */
  rows: (string | number)[][];
  /** What the predictions are, such as `the probability that "churn" is "yes"`. */
  description: string;
}

export interface StagedPrediction {
  target: string;
  trainingRowCount: number;
  /** @param predicted As `Domain.predict` returns them. */
  createTable(predicted: Float64Array): PredictionTable;
}

/** Stages all the rows of `spec` for training, and the rows of the file at `path` as the only gate shard. */
export async function stagePrediction(
  spec: DatasetSpec,
  directory: string,
  path: string,
  idNames: string[] | undefined,
): Promise<StagedPrediction> {
  // All the rows are for training, so a search for equal rows would change nothing.
  const dataset = await splitDataset({ ...spec, duplicates: false });
  const { table: training, plan } = dataset;
  const features = plan.columns.filter((column) => column !== training.target);
  const source = await readTable(
    path,
    features.map(({ name }) => name),
  );
  requireColumns(source, features);
  const rowCount = source.columns[0]!.cells.length;
  if (rowCount === 0) throw new DataFileError(`${path} has no rows to predict; add some below its header.`);
  const idColumns = selectIdColumns(source, dataset, idNames);

  // Only the features are read, so a target column in the file never reaches the program.
  const featureColumns = features.map(({ name }) => findColumns(source.columns, name)[0]!);
  const unlabeled = conformTable({ ...source, columns: featureColumns }, training);
  unlabeled.target.cells = unlabeled.target.cells.map(() => training.target.cells.get(0));
  const table = concatTables([training, unlabeled]);
  const columns = plan.columns.map((column) => table.columns[training.columns.indexOf(column)]!);
  const trainingRowCount = training.target.cells.length;
  const train = createPythonPermutation(trainingRowCount, spec.split.seed);
  if (plan.time) sortByTime(train, plan.time.times);
  const rows = Array.from({ length: rowCount }, (_, row) => trainingRowCount + row);
  const shards = writeDataFiles(
    directory,
    { columns, train, shards: [rows] },
    table.target,
    [{ role: "gate", training: { fileName: "train.csv", parts: [train] } }],
    { isCanonical: spec.isLegacy === true, keepsOrder: true },
  );
  writeManifest(directory, {
    criteria: { [CRITERION_ID]: { shards } },
    types: getColumnTypes(columns),
    staging: { notes: [], warnings: [], isUnlabeled: true },
  });
  return {
    target: training.target.name,
    trainingRowCount,
    createTable(predicted) {
      const { names, description, convert } = createOutputFormat(spec, dataset);
      return {
        columns: [...idColumns.map(({ name }) => name), ...names],
        rows: rows.map((_, row) => [
          ...idColumns.map(({ cells }) => cells.get(row)),
          ...Array.from(predicted.subarray(row * names.length, (row + 1) * names.length), convert),
        ]),
        description,
      };
    },
  };
}

/** The stated columns; or else the identifiers; or else the group and time; or else the row numbers. */
function selectIdColumns(
  source: Table,
  { table, plan }: SplitDataset,
  idNames: string[] | undefined,
): CsvColumn[] {
  if (idNames)
    return idNames.map((name) => {
      const [column] = findColumns(source.columns, name);
      if (column) return column;
      throw source.createHeaderError(
        `there is no id column ${quoteCell(name)}; use one of ${listNames(source.columns)}`,
      );
    });
  const findInSource = (columns: CsvColumn[]): CsvColumn[] =>
    columns.flatMap(({ name }) => findColumns(source.columns, name));
  const known = findInSource(table.columns);
  const extraIds = source.columns.filter(
    (column) =>
      !known.includes(column) &&
      (["identifier", "possibleIdentifier", "entity"] as const).some((kind) =>
        hasNameKind(column.name, kind),
      ),
  );
  const rowNumbers = source.droppedIndex ?? source.columns[0]!.cells.map((_, row) => String(row + 1));
  return (
    [
      [...findInSource(plan.idColumns), ...extraIds],
      findInSource([...plan.groupColumns, ...(plan.time?.columns ?? [])]),
    ].find(({ length }) => length > 0) ?? [{ name: "row", cells: rowNumbers }]
  );
}

function createOutputFormat(
  { metric }: DatasetSpec,
  { table: { target }, labels }: SplitDataset,
): { names: string[]; description: string; convert(value: number): string | number } {
  const name = quoteCell(target.name);
  if (!isClassificationMetric(metric)) return { names: [target.name], description: name, convert: Number };
  if (PROBABILITY_METRICS.includes(metric)) {
    const classes = labels?.spellings ?? listDistinct(target.cells.toNumbers()).map(String);
    const measure = metric === "auc" ? "score" : "probability";
    return classes.length > 2
      ? { names: classes, description: `the ${measure} of each class of ${name}`, convert: Number }
      : {
          names: [target.name],
          description: `the ${measure} that ${name} is ${quoteCell(classes[1]!)}`,
          convert: Number,
        };
  }
  const convert = (value: number): string | number => {
    const label = labels ? labels.spellings[roundHalfEven(value)] : roundHalfEven(value);
    if (label !== undefined) return label;
    throw new FatalRunError(
      `The program predicts ${value}, but the classes of ${name} are numbered from 0 to ${labels!.spellings.length - 1}.`,
    );
  };
  return { names: [target.name], description: `the class of ${name}`, convert };
}
