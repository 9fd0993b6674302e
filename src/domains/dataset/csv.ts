import Papa from "papaparse";
import type { Cells } from "./cells.js";
import { hasNameKind } from "./column-names.js";

/** A number that every CSV reader parses. */
export const NUMBER = /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;
/** Digits that a conversion to a number would change: 01067, 1E5, or more than a double holds. */
const DIGIT_CODE = /^(0\d+|\d+E\d+|\d{17,}|9\d{15})$/;
const DECIMAL_SEPARATOR = /[.,]/;
const SEPARATOR_OR_DIGIT_CODE = RegExp(`${DECIMAL_SEPARATOR.source}|${DIGIT_CODE.source}`);

export interface CsvRecord {
  cells: string[];
  /** The 1-based line number of its start. A quoted line break makes a record span lines. */
  line: number;
  /** Whether it has a misplaced or unclosed quote, which makes `cells` unreliable. */
  misquoted: boolean;
}

const NEEDS_QUOTES = /[",\r\n\ufeff]|^ | $/;

export const UNCLOSED_QUOTE_MESSAGE =
  'has a quote that is not closed; put the cell in quotes, and write "" for a quote in it';

/** Calls `visit` with each record, including blank ones, up to `limit`. `chunks` must have LF line endings. */
export function visitCsvRecords(
  chunks: Iterable<string>,
  { delimiter, limit = Infinity }: { delimiter: string; limit?: number },
  visit: (record: CsvRecord) => void,
): void {
  let [line, recordCount] = [1, 0];
  /** Returns the text of the last record, which may continue in the next chunk. */
  const parseText = (text: string, isLast: boolean): string => {
    let start = 0;
    let lineEnd = text.indexOf("\n");
    // Papa Parse removes one leading byte order mark, and does not count it in `meta.cursor`.
    Papa.parse<string[]>(text.startsWith("\ufeff") ? `\ufeff${text}` : text, {
      delimiter,
      newline: "\n",
      // The "fast" mode calls `split` for each line, which is slower than the general parser.
      fastMode: false,
      step({ data, errors, meta }, parser) {
        if (recordCount >= limit || (!isLast && meta.cursor >= text.length)) return parser.abort();
        recordCount++;
        visit({ cells: data, line, misquoted: errors.length > 0 });
        start = meta.cursor;
        for (; lineEnd >= 0 && lineEnd < start; lineEnd = text.indexOf("\n", lineEnd + 1)) line++;
      },
    });
    return text.slice(start);
  };
  let [pending, remainderLength] = ["", 0];
  for (const chunk of chunks) {
    pending += chunk;
    // Waiting for the text to double keeps the time linear if a record is long, as after an unclosed quote.
    if (pending.length < 2 * remainderLength) continue;
    pending = parseText(pending, false);
    remainderLength = pending.length;
    if (recordCount >= limit) return;
  }
  parseText(pending, true);
}

export function formatCsv(records: string[][]): string {
  return `${records.map(formatCsvRecord).join("\n")}\n`;
}

/** Whether `formatCsvRecord` may quote `cell`. */
export function needsQuotes(cell: string): boolean {
  return NEEDS_QUOTES.test(cell);
}

/** A lone empty cell is quoted, or readers would skip it as a blank line. */
export function formatCsvRecord(cells: string[]): string {
  // Fast path: Papa Parse is several times slower on records that need no quotes.
  const unquoted = cells.some(needsQuotes) ? "" : cells.join(",");
  return unquoted || Papa.unparse([cells], { quotes: cells.length === 1 });
}

/** What pandas, R and spreadsheets write for a missing value. */
export function isMissingValue(cell: string): boolean {
  return /^(|n\/?a|#n\/a|<na>|nan|null|none)$/i.test(cell);
}

/** Whether cells that parse as numbers are codes, such as postal codes or version numbers. */
export function isCodeColumn(name: string, cells: Cells): boolean {
  if (hasNameKind(name, "timeUnit")) return false;
  // One pass suffices for a column of integers.
  if (!cells.some((cell) => SEPARATOR_OR_DIGIT_CODE.test(cell))) return false;
  if (!cells.some((cell) => DECIMAL_SEPARATOR.test(cell))) return true;
  const hasTrailingZero = (cell: string): boolean => cell.endsWith("0") && /^\d+\.[1-9]0$/.test(cell);
  if (hasNameKind(name, "version")) return cells.some(hasTrailingZero);
  // As numbers, 1.1 and 1.10 would become one value.
  const shortened = new Set<string>();
  for (let row = 0; row < cells.length; row++) {
    const cell = cells.get(row);
    if (hasTrailingZero(cell)) shortened.add(cell.slice(0, -1));
  }
  return shortened.size > 0 && cells.some((cell) => cell.at(-2) === "." && shortened.has(cell));
}

/** Whether every value is a number or missing, and the column is not one of codes. */
export function isNumericColumn(name: string, cells: Cells): boolean {
  const trimmed = cells.map((cell) => cell.trim());
  return trimmed.every((cell) => NUMBER.test(cell) || isMissingValue(cell)) && !isCodeColumn(name, trimmed);
}

/** Converts `rows` to columns for JavaScript: numbers in `numeric` columns, and null for missing values. */
export function toTypedColumns(
  names: string[],
  rows: string[][],
  numeric: Set<string>,
): (number | string | null)[][] {
  return names.map((name, column) => {
    const parseCell = numeric.has(name) ? parseNumericCell : (cell: string) => cell || null;
    return rows.map((row) => parseCell(row[column]!));
  });
}

function parseNumericCell(cell: string): number | string | null {
  if (NUMBER.test(cell.trim())) return Number(cell);
  return isMissingValue(cell.trim()) ? null : cell;
}
