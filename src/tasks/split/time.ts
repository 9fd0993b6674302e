import { hasNameKind, splitWords } from "../../domains/dataset/column-names.js";
import { isMissingNumber } from "../table/numbers.js";
import { type CsvColumn, quoteCell, type SourceTable } from "../table/table.js";
import { resolveColumns, SplitChoiceError, type SplitChoices } from "./choices.js";
import { DATE_ORDERS, type DateOrder, parseDate, parseMonthName } from "./dates.js";

const SAMPLE_SIZE = 50;
/** With fewer distinct values, a sorted `day` or `time` is more likely a category or a setting. */
const MIN_TIME_STEPS = 20;
const YEAR_RANGE = [1000, 2200] as const;
/** From 1995 to 2039, in s, ms, µs and ns. */
const UNIX_TIME_RANGES = [1, 1e3, 1e6, 1e9].map((unit) => [8e8 * unit, 2.2e9 * unit] as const);
const COMPACT_DATE = /^(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d(\d{4}|\d{6})?)?$/;
/** Columns that subdivide a year column, from the most significant. */
const YEAR_PARTS = [
  /^(quarter|qtr)$/,
  /^(month|mnth|mo|mo sold)$/,
  /^week$/,
  /^day( of (month|year))?$/,
  /^(hour|hr)$/,
];

export interface TimeOrder {
  /** Empty if time is the file's row order. */
  columns: CsvColumn[];
  /** For each row, a number that increases with time. Rows without a time have -Infinity. */
  times: Float64Array;
}

/** The time order that `dataset.time` states, or else the one that the columns show. */
export function findTimeOrder(table: SourceTable, choices: SplitChoices): TimeOrder | undefined {
  const { time, date_order: dateOrder } = choices;
  if (time === true)
    return { columns: [], times: new Float64Array(table.target.cells.length).map((_, row) => row) };
  const columns =
    time === undefined ? detectTimeColumns(table, choices) : resolveColumns(table, "time", time);
  if (columns.length === 0) return undefined;
  const times = columns.map((column) => parseTimes(column, table, dateOrder)).reduce(combineTimes);
  return time === undefined && times.every((value) => value === times[0]) ? undefined : { columns, times };
}

/** Sorts `rows` in place. Ties keep the file's order, in which a lag is a constant number of rows. */
export function sortByTime(rows: number[], times: Float64Array): number[] {
  return rows.sort((a, b) => times[a]! - times[b]! || a - b);
}

function detectTimeColumns(table: SourceTable, { id, group }: SplitChoices): CsvColumn[] {
  const excluded = [
    table.target,
    ...resolveColumns(table, "id", id ?? false),
    ...resolveColumns(table, "group", group ?? false),
  ];
  const features = table.columns.filter(
    (column) => !excluded.includes(column) && !hasNameKind(column.name, "attributeDate"),
  );
  const dates = features.filter(isDateColumn);
  // Of several dates, the one by which the file is sorted is when the row was recorded.
  const date = dates.length > 1 ? (dates.find(isSortedByDate) ?? dates[0]) : dates[0];
  if (date) return [date];
  const year = features.find(isYearColumn);
  if (!year) return features.filter(isTimeStepColumn).slice(0, 1);
  const isOrdinal = (column: CsvColumn): boolean =>
    sampleCells(column).every((cell) => parseOrdinal(cell) >= 0);
  const parts = YEAR_PARTS.flatMap(
    (pattern) => features.find((column) => pattern.test(splitWords(column.name)) && isOrdinal(column)) ?? [],
  );
  return [year, ...parts];
}

/** Evenly spaced cells that are not missing. If most are missing, one empty cell, which matches no format. */
function sampleCells({ cells }: CsvColumn): string[] {
  const length = Math.min(SAMPLE_SIZE, cells.length);
  const sample = Array.from({ length }, (_, index) => cells.get(Math.floor((index * cells.length) / length)));
  const present = sample.filter((cell) => !isMissingTime(cell));
  return 2 * present.length > length ? present : [""];
}

function isMissingTime(cell: string): boolean {
  return isMissingNumber(cell) || (cell.length === 3 && cell.toLowerCase() === "nat");
}

function isInRange(cell: string, [minimum, maximum]: readonly [number, number]): boolean {
  return Number(cell) >= minimum && Number(cell) <= maximum;
}

function isDateColumn(column: CsvColumn): boolean {
  const { name, cells, isNumeric } = column;
  const sample = sampleCells(column);
  if (sample[0] === "" || cells.every((cell) => cell === cells.get(0))) return false;
  const isNamedDate = hasNameKind(name, "date");
  if (isNumeric) {
    // A 0/1 flag such as up_to_date, or a day of the month, is not a point in time.
    if (isNamedDate && /^(date|datetime|timestamp)$/.test(splitWords(name)))
      return sample.some((cell) => Number(cell) > 31);
    const isUnixTime = UNIX_TIME_RANGES.some((range) => sample.every((cell) => isInRange(cell, range)));
    const isCalendarValue = isUnixTime || sample.every((cell) => COMPACT_DATE.test(cell));
    const isSpreadsheetDate = isNamedDate && sample.every((cell) => isInRange(cell, [20_000, 60_000]));
    return (
      isSpreadsheetDate ||
      (isCalendarValue && (isNamedDate || hasNameKind(name, "possibleDate") || isSortedByDate(column)))
    );
  }
  const isDate = (cell: string): boolean =>
    /\d/.test(cell) && DATE_ORDERS.some((order) => !Number.isNaN(parseDate(cell, order)));
  // A column that is named as a date but has an unknown format must cause an error, not a shuffle.
  return (
    sample.filter((cell) => isDate(cell) || (isNamedDate && /\d\d/.test(cell))).length > 0.8 * sample.length
  );
}

/** Named as a year, or a sequence of consecutive years. */
function isYearColumn(column: CsvColumn): boolean {
  const { name, cells } = column;
  if (hasNameKind(name, "year")) return sampleCells(column).every((cell) => isInRange(cell, YEAR_RANGE));
  const isSequence = cells.every(
    (cell, row) => isInRange(cell, [1500, 2100]) && Number(cell) === Number(cells.get(0)) + row,
  );
  return isSequence && cells.length >= MIN_TIME_STEPS;
}

function isSortedByDate(column: CsvColumn): boolean {
  const sample = sampleCells(column);
  return DATE_ORDERS.some((order) =>
    isMonotonic(sample.map((cell) => (column.isNumeric ? Number(cell) : parseDate(cell, order)))),
  );
}

/** A number or a time of day that is sorted, or a day or step number that takes every value of a long range. */
function isTimeStepColumn({ name, cells }: CsvColumn): boolean {
  if (!hasNameKind(name, "timeStep")) return false;
  const values = cells.toNumbers(parseOrdinal);
  const distinct = Float64Array.from(new Set(values)).sort();
  if (distinct.length < MIN_TIME_STEPS) return false;
  const isCompleteRange =
    distinct.length > 60 && distinct.every((value, index) => value === distinct[0]! + index);
  return isCompleteRange || isMonotonic(values);
}

/** Whether the values ascend or descend. False if one is NaN. */
export function isMonotonic(values: number[] | Float64Array): boolean {
  const direction = values.at(-1)! >= values[0]! ? 1 : -1;
  return values.every((value, index) => index === 0 || direction * value >= direction * values[index - 1]!);
}

/** Parses a number, a month's name, a quarter or a time of day. */
function parseOrdinal(cell: string): number {
  if (cell.includes(":")) return parseDate(`1/1/1970 ${cell}`, "dmy");
  return /^\p{L}{3}/u.test(cell) ? parseMonthName(cell) : Number(cell.replace(/^q/i, "") || Number.NaN);
}

function parseTimes(column: CsvColumn, table: SourceTable, dateOrder: DateOrder | undefined): Float64Array {
  const { name, cells } = column;
  const parseCells = (parse: (cell: string) => number): Float64Array =>
    cells.toNumbers((cell) => (isMissingTime(cell) ? -Infinity : parse(cell)));
  if (column.isNumeric) return parseCells(Number);
  // 01022024 has no separators, and as a number it would sort by its day.
  const sample = sampleCells(column).filter((cell) => !/^\d{6,}$/.test(cell));
  if (sample.length > 0 && sample.every((cell) => parseOrdinal(cell) >= 0) && !hasNameKind(name, "date")) {
    const ordinals = parseCells(parseOrdinal);
    if (!ordinals.includes(Number.NaN)) return ordinals;
  }

  const isYearFirst = cells.every((cell) => /^\d{4}/.test(cell) || isMissingTime(cell));
  const plausible = DATE_ORDERS.filter((order) =>
    sample.every((cell) => !Number.isNaN(parseDate(cell, order))),
  );
  const orders = dateOrder
    ? [dateOrder]
    : isYearFirst
      ? (["ymd"] as const)
      : plausible.length > 0
        ? plausible
        : DATE_ORDERS;
  const interpretations = orders.map((order) => {
    const cache = new Map<string, number>();
    return { order, times: parseCells((cell) => parseDate(cell, order, cache)) };
  });
  const valid = interpretations.filter(({ times }) => !times.includes(Number.NaN));
  if (valid.length === 0) {
    const row = Math.max(...interpretations.map(({ times }) => times.findIndex(Number.isNaN)));
    throw table.createRowError(
      row,
      `${quoteCell(cells.get(row))} in ${quoteCell(name)} is not a date in the column's format; write it as 2024-12-31, or set dataset.time to another column or to false`,
    );
  }
  const sorted = valid.find(({ times }) => isMonotonic(times.filter(Number.isFinite)));
  // Dates with periods start with the day.
  const isDotted = sample.every((cell) => /^\d+\.\d+\./.test(cell));
  const [first, ...others] = sorted ? [sorted] : valid;
  const alternative = others.find(({ order }) => !isDotted && (order !== "ymd" || sample[0]!.includes("-")));
  const row = alternative?.times.findIndex((value, index) => value !== first!.times[index]) ?? -1;
  if (row < 0) return first!.times;
  throw new SplitChoiceError(
    "date_order",
    `${quoteCell(cells.get(row))} in ${quoteCell(name)} is ambiguous; set dataset.date_order to ${first!.order} or ${alternative!.order}.`,
  );
}

/** Ranks the rows by `major`, then by `minor`. */
function combineTimes(major: Float64Array, minor: Float64Array): Float64Array {
  const [majorRanks, minorRanks] = [major, minor].map(
    (times) => new Map(Array.from(Float64Array.from(new Set(times)).sort(), (value, rank) => [value, rank])),
  );
  return major.map((value, row) =>
    value === -Infinity ? value : majorRanks!.get(value)! * minorRanks!.size + minorRanks!.get(minor[row]!)!,
  );
}
