import {
  asyncBufferFromFile,
  type FileMetaData,
  type ParquetParsers,
  parquetMetadataAsync,
  parquetScan,
  parquetSchema,
  type SchemaElement,
} from "hyparquet";
import { compressors } from "hyparquet-compressors";
import { Cells, CellsBuilder } from "../../domains/dataset/cells.js";
import { getErrorMessage } from "../../util/errors.js";
import { type CsvColumn, DataFileError, quoteCell, type RawTable } from "./table.js";

const DAY_MS = 86_400_000;
const MIDNIGHT = " 00:00:00";
/** The name under which pandas stores an index that has none. */
const UNNAMED_INDEX = "__index_level_0__";

/** Dates and timestamps become the text that pandas writes to a CSV file. */
const PARSERS: Partial<ParquetParsers> = {
  dateFromDays: (days) => new Date(days * DAY_MS).toISOString().split("T")[0],
  timestampFromMilliseconds: (ticks) => formatTimestamp(ticks, 3),
  timestampFromMicroseconds: (ticks) => formatTimestamp(ticks, 6),
  timestampFromNanoseconds: (ticks) => formatTimestamp(ticks, 9),
};

/** Reads the Parquet file at `contentPath`, one column at a time. Errors name `path`. */
export async function readParquetTable(contentPath: string, path: string): Promise<RawTable> {
  try {
    const file = await asyncBufferFromFile(contentPath);
    const metadata = await parquetMetadataAsync(file);
    const columns = readRangeIndex(metadata);
    for (const { element, children } of parquetSchema(metadata).children) {
      const { name } = element;
      if (children.length > 0 || element.repetition_type === "REPEATED")
        throw new DataFileError(
          `${path}: the column ${quoteCell(name)} has lists or structs; expand it into columns, or remove it.`,
        );
      const scan = await parquetScan({ file, metadata, columns: [name], compressors, parsers: PARSERS });
      const builder = new CellsBuilder();
      for (const range of scan.ranges)
        for (const value of await scan.readColumn({ column: name, ...range }))
          builder.push(formatValue(value, element));
      const cells = finishTimestamps(builder.build(), element);
      if (name === UNNAMED_INDEX) columns.unshift({ name: "", cells });
      else columns.push({ name, cells });
    }
    return {
      delimiter: ",",
      columns,
      createHeaderError: (message) => new DataFileError(`${path}: ${message}.`),
      createRowError: (row, message) => new DataFileError(`${path}, row ${row + 1}: ${message}.`),
    };
  } catch (error) {
    if (error instanceof DataFileError) throw error;
    throw new Error(`${path} can't be read as Parquet (${getErrorMessage(error)}); write it again.`);
  }
}

/** pandas stores an index of evenly spaced integers, such as ids, only in its metadata. */
function readRangeIndex({ key_value_metadata: entries, num_rows: rowCount }: FileMetaData): CsvColumn[] {
  const [index] = JSON.parse(entries?.find(({ key }) => key === "pandas")?.value ?? "{}").index_columns ?? [];
  if (index?.kind !== "range" || !index.name) return [];
  const { name, start, stop, step } = index;
  // The metadata outlives a change of the rows by another library.
  if (Math.ceil((stop - start) / step) !== Number(rowCount)) return [];
  return [{ name: String(name), cells: new Cells(Number(rowCount), (row) => String(start + row * step)) }];
}

function formatValue(value: unknown, { type }: SchemaElement): string {
  if (value === null || value === undefined || Number.isNaN(value)) return "";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (typeof value === "object") return JSON.stringify(value);
  if (type !== "FLOAT") return String(value).trim();
  // The shortest decimal that has this single-precision value.
  for (let digits = 6; ; digits++) {
    const rounded = Number((value as number).toPrecision(digits));
    if (Math.fround(rounded) === value) return String(rounded);
  }
}

function formatTimestamp(ticks: bigint, fractionDigits: number): string {
  const ticksPerSecond = 10n ** BigInt(fractionDigits);
  const fraction = ((ticks % ticksPerSecond) + ticksPerSecond) % ticksPerSecond;
  const date = new Date(1000 * Number((ticks - fraction) / ticksPerSecond));
  return `${date.toISOString().slice(0, -4).replace("T", " ")}${String(fraction).padStart(fractionDigits, "0")}`;
}

/** Removes a fraction, or a time of day, that is zero in every row, so that the column keeps one format. */
function finishTimestamps(
  cells: Cells,
  { type, logical_type: logicalType, converted_type }: SchemaElement,
): Cells {
  const timestampType = logicalType?.type === "TIMESTAMP" ? logicalType : undefined;
  if (!timestampType && type !== "INT96" && !converted_type?.startsWith("TIMESTAMP")) return cells;
  const removeSuffix = (source: Cells, suffix: RegExp): Cells =>
    source.every((cell) => !cell || suffix.test(cell))
      ? source.map((cell) => cell.replace(suffix, ""))
      : source;
  const trimmed = removeSuffix(cells, /\.0+$/);
  return (
    timestampType?.isAdjustedToUTC
      ? trimmed.map((cell) => cell && `${cell}+00:00`)
      : removeSuffix(trimmed, RegExp(`${MIDNIGHT}$`))
  ).materialize();
}
