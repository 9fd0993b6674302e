import { Cells } from "../../domains/dataset/cells.js";
import type { ColumnType } from "../../domains/dataset/column-names.js";
import { isCodeColumn, isMissingValue, NUMBER } from "../../domains/dataset/csv.js";
import { isClassificationMetric, type TruthMetric } from "../../domains/dataset/metrics.js";
import { listNames, resolveColumns, type SplitChoices } from "../split/choices.js";
import { isMissingNumber, normalizeNumericColumns, throwNonNumericError } from "./numbers.js";
import { readTable } from "./read.js";
import {
  type CsvColumn,
  findColumns,
  normalizeLabel,
  quoteCell,
  type SourceTable,
  selectRows,
  type Table,
} from "./table.js";

// From a file's table to one with typed columns and a numeric target.

const TYPE_SAMPLE_SIZE = 100;

export interface LabeledTable {
  table: SourceTable;
  /** The number of rows that are left out, since they have no target. */
  unlabeledCount: number;
}

/**
 * Reads a file that has the column `targetName`.
 *
 * @param featureNames Other names by which to find the header, so that a file without the target is recognized.
 */
export async function readSourceTable(
  path: string,
  targetName: string,
  featureNames: string[] = [],
): Promise<SourceTable> {
  const table = await readTable(path, [targetName, ...featureNames]);
  const [target, otherMatch] = findColumns(table.columns, targetName);
  const name = quoteCell(targetName);
  if (!target) {
    const fix =
      featureNames.length > 0
        ? "to predict rows that have no target, use evolve predict"
        : "correct the target";
    throw table.createHeaderError(`there is no column ${name} among ${listNames(table.columns)}; ${fix}`);
  }
  if (otherMatch)
    throw table.createHeaderError(`several columns match ${name}; spell the target as one of them`);
  if (table.columns.length < 2)
    throw table.createHeaderError(`there is no column but ${name}; add a feature`);
  return { ...table, target };
}

export function dropUnlabeledRows(table: SourceTable): LabeledTable {
  const { cells } = table.target;
  // Among text labels, "None" is usually a class.
  const hasTextLabels = cells.some((cell) => !/\d/.test(cell) && !isMissingNumber(cell));
  const rows = cells.findRows(
    (cell) => !isMissingNumber(cell) || (hasTextLabels && /^(none|-)$/i.test(cell)),
  );
  const unlabeledCount = cells.length - rows.length;
  return { table: unlabeledCount > 0 ? selectRows(table, rows) : table, unlabeledCount };
}

/** Normalizes the numeric columns. Returns the stated types, and `text` for the other features that are codes. */
export function applyColumnTypes(table: SourceTable, choices: SplitChoices): Map<CsvColumn, ColumnType> {
  const types = findColumnTypes(table, choices);
  normalizeNumericColumns(
    table,
    table.columns.filter((column) => types.get(column) !== "text"),
  );
  for (const [column, type] of types)
    if (type === "number" && !column.isNumeric)
      throwNonNumericError(column, table, "correct it, or dataset.types");
  return types;
}

/** Throws unless `table` has each of the training file's `columns`. */
export function requireColumns(table: Table, columns: CsvColumn[]): void {
  const missing = columns.find(({ name }) => findColumns(table.columns, name).length !== 1);
  if (missing)
    throw table.createHeaderError(
      `the training column ${quoteCell(missing.name)} is not among ${listNames(table.columns)}; add it, or correct its name`,
    );
}

/** Gives `table` the columns of `training`, in their order and with their types. An absent column is empty. */
export function conformTable(table: Table, training: SourceTable): SourceTable {
  const emptyCells = new Cells(table.columns[0]!.cells.length, () => "");
  const columns: CsvColumn[] = training.columns.map(({ name }) => ({
    name,
    cells: findColumns(table.columns, name)[0]?.cells ?? emptyCells,
  }));
  const conformed = { ...table, columns, target: columns[training.columns.indexOf(training.target)]! };
  const numeric = columns.filter((_, index) => training.columns[index]!.isNumeric);
  normalizeNumericColumns(conformed, numeric);
  for (const column of numeric)
    if (!column.isNumeric)
      throwNonNumericError(column, conformed, "correct it, since the training rows have numbers");
  return conformed;
}

function findColumnTypes(
  table: SourceTable,
  { types: stated = {} }: SplitChoices,
): Map<CsvColumn, ColumnType> {
  const types = new Map(
    Object.entries(stated).map(([name, type]) => [resolveColumns(table, "types", name)[0]!, type]),
  );
  for (const column of table.columns) {
    const { name, cells } = column;
    if (column === table.target || types.has(column)) continue;
    const sample = cells.take(TYPE_SAMPLE_SIZE).filter((cell) => !isMissingValue(cell));
    const isMostlyNumbers = 2 * sample.filter((cell) => NUMBER.test(cell)).length >= sample.length;
    if (isMostlyNumbers && isCodeColumn(name, cells)) types.set(column, "text");
  }
  return types;
}

export interface ClassLabels {
  /** In normalized form, ascending. A class's number is its index. */
  normalized: string[];
  /** The first spelling of each. */
  spellings: string[];
}

/** Validates the targets of `tables`, and replaces text labels by their numbers. */
export function encodeTargets(tables: SourceTable[], metric: TruthMetric): ClassLabels | undefined {
  const isClassification = isClassificationMetric(metric);
  const first = tables[0]!;
  if (first.target.isNumeric) {
    for (const { target, createRowError } of tables) {
      const rejectCells = (isInvalid: (value: number) => boolean, problem: string): void => {
        const row = target.cells.findIndex((cell) => isInvalid(Number(cell)));
        if (row >= 0)
          throw createRowError(
            row,
            `${quoteCell(target.cells.get(row))} in ${quoteCell(target.name)} ${problem}`,
          );
      };
      if (isClassification)
        rejectCells(
          (value) => !Number.isInteger(value),
          "is not a class; for quantities use the metric rmse",
        );
      if (metric === "rmsle")
        rejectCells(
          (value) => value <= -1,
          "is -1 or less, for which rmsle is undefined; use the metric rmse",
        );
    }
    return undefined;
  }
  if (!isClassification)
    throwNonNumericError(
      first.target,
      first,
      "correct it, or for labels use the metric accuracy, f1, auc or log_loss",
    );
  const cells = [...new Set(Cells.concat(tables.map(({ target }) => target.cells)))];
  const cellsByLabel = Map.groupBy(cells, normalizeLabel);
  const normalized = [...cellsByLabel.keys()].sort();
  const numberByCell = new Map(
    normalized.flatMap((label, index) => cellsByLabel.get(label)!.map((cell) => [cell, String(index)])),
  );
  for (const { target } of tables) {
    target.cells = target.cells.map((cell) => numberByCell.get(cell)!).materialize();
    target.isNumeric = true;
  }
  return { normalized, spellings: normalized.map((label) => cellsByLabel.get(label)![0]!) };
}
