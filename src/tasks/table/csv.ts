import { CellsBuilder } from "../../domains/dataset/cells.js";
import { type CsvRecord, UNCLOSED_QUOTE_MESSAGE, visitCsvRecords } from "../../domains/dataset/csv.js";
import { readTextChunks } from "../../util/files.js";
import { truncateMiddle } from "../../util/text.js";
import {
  collapseWhitespace,
  DataFileError,
  MissingTargetColumnError,
  normalizeLabel,
  quoteCell,
  type RawTable,
} from "./table.js";

const DELIMITERS = [",", ";", "\t", "|"];
/** The number of rows that are searched for the header. */
const MAX_TITLE_ROWS = 50;

/**
 * Reads the CSV file at `contentPath`, including a spreadsheet export, without its titles and blank rows. The
 * header is the row that contains one of `headerNames`. Errors name `path`.
 */
export function readCsvTable(contentPath: string, path: string, headerNames: string[]): RawTable {
  const createLineError = (line: number, message: string): Error =>
    new DataFileError(`${path}:${line}: ${message}.`);
  const { header, delimiter } = findHeader(contentPath, path, headerNames);
  const names = header.cells.map(collapseWhitespace);
  const width = names.findLastIndex(Boolean) + 1;

  const builders = Array.from({ length: width }, () => new CellsBuilder());
  /** From `row` on, a row's line is its index plus `offset`. */
  const skips: { row: number; offset: number }[] = [];
  let rowCount = 0;
  const firstCharacter = header.cells[width - 1]!.trim()[0];
  visitCsvRecords(readTextChunks(contentPath), { delimiter }, (record) => {
    const { cells } = record;
    for (let index = 0; index < cells.length; index++) cells[index] = cells[index]!.trim();
    if (record.misquoted) throw createLineError(record.line, `the row ${UNCLOSED_QUOTE_MESSAGE}`);
    const repeatsHeader =
      cells[width - 1]?.[0] === firstCharacter &&
      names.every((name, column) => name === collapseWhitespace(cells[column] ?? ""));
    if (record.line <= header.line || repeatsHeader || !cells.some(Boolean)) return;
    if (cells.length < width || cells.findLastIndex(Boolean) >= width) {
      const fix =
        cells.length < width
          ? "fill it in or remove it"
          : `put a cell that contains ${quoteCell(delimiter)} in quotes`;
      const found = `${quoteCell(cells.join(delimiter))} has ${cells.length} cells under a header of ${width}`;
      throw createLineError(record.line, `the row ${found}; ${fix}`);
    }
    if (skips.at(-1)?.offset !== record.line - rowCount)
      skips.push({ row: rowCount, offset: record.line - rowCount });
    rowCount++;
    for (let index = 0; index < width; index++) builders[index]!.push(cells[index]!);
  });
  return {
    delimiter,
    columns: builders.map((builder, index) => ({ name: names[index]!, cells: builder.build() })),
    createHeaderError: (message) => createLineError(header.line, message),
    createRowError: (row, message) =>
      createLineError(row + skips.findLast((skip) => skip.row <= row)!.offset, message),
  };
}

/** Finds the widest row that contains one of `names`, under any delimiter. A title row may contain it too, but is narrower. */
function findHeader(
  contentPath: string,
  path: string,
  names: string[],
): { header: CsvRecord; delimiter: string } {
  const found: { header: CsvRecord; delimiter: string; nonEmptyCells: string[] }[] = [];
  for (const delimiter of DELIMITERS) {
    visitCsvRecords(readTextChunks(contentPath), { delimiter, limit: MAX_TITLE_ROWS }, (header) => {
      found.push({ header, delimiter, nonEmptyCells: header.cells.map(collapseWhitespace).filter(Boolean) });
    });
  }
  found.sort((a, b) => b.nonEmptyCells.length - a.nonEmptyCells.length || a.header.line - b.header.line);
  const labels = new Set(names.map(normalizeLabel));
  const best = found.find(({ nonEmptyCells }) =>
    nonEmptyCells.some((cell) => labels.has(normalizeLabel(cell))),
  );
  if (best) return best;
  const [widest] = found;
  if (!widest?.nonEmptyCells.length) throw new Error(`${path} is empty; give it a header and rows.`);
  const cells = truncateMiddle(widest.nonEmptyCells.map(quoteCell).join(", "), 500);
  throw new MissingTargetColumnError(
    `${path}:${widest.header.line}: no header has a column ${quoteCell(names[0]!)} and at least one other column; this line has ${cells}. Correct the name, or the header.`,
  );
}
