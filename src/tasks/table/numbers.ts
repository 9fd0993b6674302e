import type { Cells } from "../../domains/dataset/cells.js";
import { hasNameKind } from "../../domains/dataset/column-names.js";
import { isMissingValue, NUMBER } from "../../domains/dataset/csv.js";
import { type CsvColumn, quoteCell, type SourceTable } from "./table.js";

const DECIMAL_SEPARATORS = [".", ","] as const;
type DecimalSeparator = (typeof DECIMAL_SEPARATORS)[number];

/** Digits are grouped in threes, or in the Indian system: in twos before the last three. */
const NUMBER_PATTERNS: Record<DecimalSeparator, RegExp> = {
  ".": /^(\d*|[1-9]\d{0,2}(?:[, '’]\d{2,3})*[, '’]\d{3})(?:\.(\d*))?(?:e([-+]?\d+))?$/i,
  ",": /^(\d*|[1-9]\d{0,2}(?:[. '’]\d{3})+)(?:,(\d*))?(?:e([-+]?\d+))?$/i,
};
/** The fast path for most cells. */
const SHORT_PLAIN_NUMBER = /^-?\d{1,15}(\.\d+)?$/;
/** Up to `MAX_CANONICAL_LENGTH`, numbers for which `String(Number(cell)) === cell`, which avoids both conversions. */
const CANONICAL_NUMBER = /^(?:0|-?(?:[1-9]\d*|0(?=\.(?!0{6})))(?:\.\d*[1-9])?)$/;
const MAX_CANONICAL_LENGTH = 15;
/** A period that cannot be a thousands separator. */
const DECIMAL_POINT = /\.(?!\d{3}$)/;
/** If more than this fraction of a column's values are numbers, its other values are errors. */
const NUMERIC_COLUMN_THRESHOLD = 0.9;

/** What parsing a column with each decimal separator finds. A row is -1 if there is none. */
interface ColumnScan {
  firstInvalidRow: Record<DecimalSeparator, number>;
  /** The first row whose value depends on the separator. */
  firstAmbiguousRow: number;
  /** The counts of cells that are numbers with some separator, and with none. Missing values are neither. */
  numberCount: number;
  textCount: number;
  /** With a decimal point: whether some number is not in its shortest form, and whether all are plain. */
  isRespelled: boolean;
  isPlain: boolean;
  /** Whether a missing value is written as text, such as NA. */
  hasMissingText: boolean;
}

/** Marks the numeric ones among `columns`, and normalizes their cells. Throws on an ambiguous number. */
export function normalizeNumericColumns(table: SourceTable, columns: CsvColumn[]): void {
  const scans = new Map<CsvColumn, ColumnScan>();
  for (const column of columns) {
    const scan = scanColumn(column.cells);
    if (scan && checkNumericColumn(column, scan, table)) scans.set(column, scan);
  }
  // A column that parses with only one separator disambiguates the other columns.
  const evidentSeparators = new Set(
    [...scans.values()]
      .map(findValidSeparators)
      .filter((validSeparators) => validSeparators.length === 1)
      .flat(),
  );
  for (const [column, scan] of scans) {
    const validSeparators = findValidSeparators(scan);
    const row = scan.firstAmbiguousRow;
    const isPlainCsv = (): boolean =>
      table.delimiter === "," &&
      !evidentSeparators.has(",") &&
      !column.cells.some((cell) => cell.includes(","));
    const [separator, alternative] =
      validSeparators.length === 1
        ? validSeparators
        : row < 0 || isPlainCsv()
          ? (["."] as const)
          : evidentSeparators;
    if (!separator || alternative) {
      const cell = column.cells.get(row);
      const problem = `${quoteCell(cell)} in ${quoteCell(column.name)} may be ${normalizeNumber(cell, ".")} or ${normalizeNumber(cell, ",")}`;
      throw table.createRowError(row, `${problem}; remove the thousands separators, or add a fourth decimal`);
    }
    const source = column.cells;
    const normalized = source.map((cell) => normalizeNumber(cell, separator)!);
    column.isNumeric = true;
    // Plain numbers are normalized on access, which is fast enough to save a copy of the column.
    if (separator === "," || !scan.isPlain) column.cells = normalized.materialize();
    else if (scan.isRespelled || scan.hasMissingText) {
      column.cells = normalized;
      if (scan.isRespelled && column !== table.target)
        column.sourceCells = scan.hasMissingText
          ? source.map((cell) => (isMissingNumber(cell) ? "" : cell))
          : source;
    }
  }
}

/** What people and spreadsheets write for a missing value among numbers. */
export function isMissingNumber(cell: string): boolean {
  return cell.length < 5 && (isMissingValue(cell) || /^[-–—?]$/.test(cell));
}

/** Throws an error for the first cell of the column that is not a number. */
export function throwNonNumericError({ name, cells }: CsvColumn, table: SourceTable, fix: string): never {
  const row = cells.findIndex((cell) =>
    DECIMAL_SEPARATORS.every((separator) => normalizeNumber(cell, separator) === undefined),
  );
  throw table.createRowError(
    row,
    `${quoteCell(cells.get(row))} in ${quoteCell(name)} is not a number; ${fix}`,
  );
}

/** Returns undefined as soon as the column has too much text to be numeric. */
function scanColumn(cells: Cells): ColumnScan | undefined {
  const scan: ColumnScan = {
    ...{ firstInvalidRow: { ".": -1, ",": -1 }, firstAmbiguousRow: -1, numberCount: 0, textCount: 0 },
    ...{ isRespelled: false, isPlain: true, hasMissingText: false },
  };
  const { firstInvalidRow } = scan;
  for (let row = 0; row < cells.length; row++) {
    const cell = cells.get(row);
    const withPoint = normalizeNumber(cell, ".");
    // A normalized integer has the same value with either separator, and a ruled-out comma matters no more.
    const skipsComma =
      withPoint !== undefined && (firstInvalidRow[","] >= 0 || (withPoint === cell && !cell.includes(".")));
    const withComma = skipsComma ? withPoint : normalizeNumber(cell, ",");
    if (withPoint === undefined && firstInvalidRow["."] < 0) firstInvalidRow["."] = row;
    if (withComma === undefined && firstInvalidRow[","] < 0) firstInvalidRow[","] = row;
    if (withPoint !== withComma && scan.firstAmbiguousRow < 0) scan.firstAmbiguousRow = row;
    const value = withPoint ?? withComma;
    if (value) scan.numberCount++;
    else if (value === "") scan.hasMissingText ||= cell !== "";
    else if (++scan.textCount > (1 - NUMERIC_COLUMN_THRESHOLD) * cells.length + 1) return undefined;
    if (withPoint && withPoint !== cell) {
      scan.isRespelled = true;
      scan.isPlain &&= NUMBER.test(cell);
    }
  }
  return scan;
}

/** Returns whether the column is numeric. Throws if it has a few cells of text, or both separators. */
function checkNumericColumn(column: CsvColumn, scan: ColumnScan, table: SourceTable): boolean {
  if (findValidSeparators(scan).length > 0) return true;
  const { numberCount, textCount } = scan;
  if (numberCount <= NUMERIC_COLUMN_THRESHOLD * (numberCount + textCount)) return false;
  if (textCount > 0) {
    const isCode = (["identifier", "entity", "version"] as const).some((kind) =>
      hasNameKind(column.name, kind),
    );
    if (isCode) return false;
    const featureFix = "correct it, leave the cell empty, or list the column as text in dataset.types";
    throwNonNumericError(
      column,
      table,
      column === table.target ? "correct it, or remove the row" : featureFix,
    );
  }
  const [first, second] = Object.values(scan.firstInvalidRow).sort((a, b) => a - b);
  const pair = `${quoteCell(column.cells.get(second!))} and, above it, ${quoteCell(column.cells.get(first!))}`;
  throw table.createRowError(second!, `${quoteCell(column.name)} has ${pair}; use one decimal separator`);
}

function findValidSeparators({ firstInvalidRow }: ColumnScan): DecimalSeparator[] {
  return DECIMAL_SEPARATORS.filter((separator) => firstInvalidRow[separator] < 0);
}

/** Accepts signs, accounting parentheses, currency symbols and percentages, which become fractions. */
function normalizeNumber(cell: string, separator: DecimalSeparator): string | undefined {
  if (separator === "." && cell.length <= MAX_CANONICAL_LENGTH && CANONICAL_NUMBER.test(cell)) return cell;
  if (SHORT_PLAIN_NUMBER.test(cell)) {
    if (separator === "." || !cell.includes(".")) return String(Number(cell));
    if (DECIMAL_POINT.test(cell)) return undefined;
  }
  if (isMissingNumber(cell)) return "";
  if (!/\p{N}/u.test(cell)) return undefined;
  const signed = cell
    .normalize("NFKC")
    .replace(/(?<=^\D?)\p{Sc} ?| ?\p{Sc}(?=\D?$)/u, "")
    .replace(/[−–]/g, "-")
    .replace(/^\((.*)\)$|^(.*)-$/, "-$1$2");
  const [, sign, digits = "", percent] = /^(?:\+|(-))?(.*?)( ?%)?$/.exec(signed) ?? [];
  const [, grouped = "", fraction = "", exponent = 0] = NUMBER_PATTERNS[separator].exec(digits) ?? [];
  const integerPart = grouped.replace(/\D/g, "");
  if (!integerPart && !fraction) return undefined;
  // Long identifiers keep their digits.
  if (digits === integerPart && !percent && !Number.isSafeInteger(Number(integerPart)))
    return `${sign ?? ""}${integerPart}`;
  const value = Number(`${sign ?? ""}${integerPart}.${fraction}e${Number(exponent) - (percent ? 2 : 0)}`);
  return Number.isFinite(value) ? String(value) : undefined;
}
