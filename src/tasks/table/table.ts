import { Cells } from "../../domains/dataset/cells.js";
import { truncateMiddle } from "../../util/text.js";

/** The name that pandas gives it. */
const UNNAMED_INDEX = "Unnamed: 0";
const SUMMARY_ROW_LABEL = /^((grand |sub-?)?totals?|sum|average|mean|gesamt|summe):?$/i;

/** An error whose message names the data file, and the line or row if it has one. */
export class DataFileError extends Error {}

/** The file has no target column. */
export class MissingTargetColumnError extends DataFileError {}

export interface CsvColumn {
  name: string;
  /** In a numeric column, each number is in its shortest form, so equal values have equal cells. */
  cells: Cells;
  isNumeric?: boolean;
  /** A feature's cells as written, if they are plain numbers and differ from `cells`, as 1.10 does. */
  sourceCells?: Cells;
}

/** A file's columns as they are stored. Each may be unnamed. */
export interface RawTable {
  delimiter: string;
  columns: CsvColumn[];
  createHeaderError(message: string): Error;
  /** Creates an error that names the line of data row `row`. */
  createRowError(row: number, message: string): Error;
}

/** A table whose columns have distinct names, without padding. */
export interface Table extends RawTable {
  /** An unnamed column of row numbers, which is not among `columns`. */
  droppedIndex?: Cells;
}

export interface SourceTable extends Table {
  /** One of `columns`. */
  target: CsvColumn;
}

export function createTable(raw: RawTable): Table {
  const allColumns = raw.columns.map(({ name, cells }) => ({ name: collapseWhitespace(name), cells }));
  const columns = allColumns.filter((column) => column.name || !isPadding(column));
  const droppedIndex = allColumns.find(
    (column) => !columns.includes(column) && column.cells.some(Boolean),
  )?.cells;
  // pandas and R write the index, which may be dates or shuffled row numbers, as an unnamed first column.
  if (allColumns[0]) allColumns[0].name ||= UNNAMED_INDEX;
  for (const column of columns) {
    const position = `column ${allColumns.indexOf(column) + 1}`;
    if (!column.name) throw raw.createHeaderError(`${position} has no name; give it one, or remove it`);
    if (columns.find(({ name }) => name === column.name) !== column)
      throw raw.createHeaderError(`${position} repeats the name ${quoteCell(column.name)}; rename it`);
  }
  rejectSummaryRow(columns, raw.createRowError);
  return { ...raw, columns, droppedIndex };
}

/** The same table with only `rows`. Errors still name the rows' lines in the file. */
export function selectRows(table: SourceTable, rows: Int32Array): SourceTable {
  const columns = table.columns.map(({ name, cells }) => ({ name, cells: cells.select(rows) }));
  return {
    ...table,
    columns,
    target: columns[table.columns.indexOf(table.target)]!,
    createRowError: (row, message) => table.createRowError(rows[row]!, message),
  };
}

/** The rows of all `tables`, which must have the same columns. */
export function concatTables(tables: SourceTable[]): SourceTable {
  const first = tables[0]!;
  const columns = first.columns.map((column, index) => {
    const parts = tables.map((table) => table.columns[index]!);
    return {
      ...column,
      cells: Cells.concat(parts.map(({ cells }) => cells)),
      sourceCells: Cells.concat(parts.map(({ cells, sourceCells }) => sourceCells ?? cells)),
    };
  });
  const createRowError = (row: number, message: string, [table, ...rest] = tables): Error => {
    const { length } = table!.target.cells;
    return row < length ? table!.createRowError(row, message) : createRowError(row - length, message, rest);
  };
  return { ...first, columns, target: columns[first.columns.indexOf(first.target)]!, createRowError };
}

/** The column that is spelled as `name`, or else those that match it in any letter case. */
export function findColumns(columns: CsvColumn[], name: string): CsvColumn[] {
  const exact = columns.find((column) => column.name === collapseWhitespace(name));
  return exact ? [exact] : columns.filter((column) => normalizeLabel(column.name) === normalizeLabel(name));
}

export function quoteCell(text: string): string {
  return JSON.stringify(truncateMiddle(text, 60));
}

/** Normalizes whitespace, Unicode form, letter case and a trailing period. */
export function normalizeLabel(text: string): string {
  return collapseWhitespace(text)
    .normalize("NFKC")
    .toLowerCase()
    .replace(/(?<=\p{L})\.$/u, "");
}

export function collapseWhitespace(text: string): string {
  return text.trim().replace(/\s+/g, " ").normalize();
}

/** An unnamed column that is empty, or that numbers the rows as pandas and R do. */
function isPadding({ cells }: CsvColumn): boolean {
  const isSequenceFrom = (from: number): boolean => cells.every((cell, row) => cell === String(from + row));
  return !cells.some(Boolean) || isSequenceFrom(0) || isSequenceFrom(1);
}

/** A trailing row of totals would be read as an extreme outlier. */
function rejectSummaryRow(columns: CsvColumn[], createRowError: SourceTable["createRowError"]): void {
  const lastIndex = (columns[0]?.cells.length ?? 0) - 1;
  const cells = lastIndex < 0 ? undefined : columns.find((column) => column.cells.get(lastIndex))?.cells;
  const label = cells?.get(lastIndex) ?? "";
  if (SUMMARY_ROW_LABEL.test(label) && !cells!.some((cell, row) => cell === label && row < lastIndex)) {
    throw createRowError(
      lastIndex,
      `the row ${quoteCell(label)} appears to be a summary of the other rows; remove it`,
    );
  }
}
