import type { Cells } from "../../domains/dataset/cells.js";
import { hasNameKind } from "../../domains/dataset/column-names.js";
import { isMissingValue } from "../../domains/dataset/csv.js";
import type { CsvColumn, SourceTable } from "../table/table.js";
import { resolveColumns, type SplitChoices } from "./choices.js";
import { countGroups, getGroupSizes, groupEqualRows, mergeGroups, type RowGroups } from "./row-groups.js";

/** A column identifies rows if it has at least this many distinct values per distinct row. */
const MIN_DISTINCT_FRACTION = 0.9;
/** With fewer distinct values, a column that is named as an entity, or only as an id, is a category. */
const MIN_ENTITY_COUNT = 5;
const MIN_ID_COUNT = 20;
/** With fewer rows, an ordinary feature may be a sequence by chance. */
const MIN_COUNTER_ROWS = 10;
/** A second group column is used unless it would join more than this fraction of the rows. */
const MAX_GROUP_FRACTION = 0.25;
const SAMPLE_SIZE = 100;
const UUID_OR_HASH = /^\{?(?=.*[a-f])(?=.*\d)[\da-f]{8}(-?[\da-f]{4}){2,}[\da-f]*\}?$/i;

export interface Identifiers {
  /** The columns that identify a row. */
  idColumns: CsvColumn[];
  /** The columns that identify an entity with several rows. */
  groupColumns: CsvColumn[];
  /** A counter that stays a feature, because there is no other. */
  keptCounter?: CsvColumn;
}

/** The columns that `dataset.id` and `dataset.group` state, or else those among `features` that match by name or by values. */
export function findIdentifiers(
  table: SourceTable,
  features: CsvColumn[],
  choices: SplitChoices,
): Identifiers {
  const statedIds = resolveColumns(table, "id", choices.id ?? false);
  const statedGroups = resolveColumns(table, "group", choices.group ?? false);
  const [namedIds, shapedIds, repeated]: [CsvColumn[], CsvColumn[], [CsvColumn, number][]] = [[], [], []];
  let distinctRowCount: number | undefined;
  for (const column of features) {
    if (statedIds.includes(column) || statedGroups.includes(column)) continue;
    const { name } = column;
    const sample = column.cells.take(SAMPLE_SIZE).filter((cell) => !isMissingValue(cell));
    if (sample.length === 0 || (column.isNumeric && sample.some((cell) => cell.includes(".")))) continue;
    const isEntity = hasNameKind(name, "entity");
    const isNamed =
      isEntity || hasNameKind(name, "identifier") || sample.every((cell) => UUID_OR_HASH.test(cell));
    const isPossibleId = hasNameKind(name, "possibleIdentifier");
    if (!isNamed && !isPossibleId && !(column.isNumeric ? isCounter(column.cells) : isSerialCode(sample)))
      continue;

    const present = column.cells.select(column.cells.findRows(Boolean));
    const valueCount = countGroups(groupEqualRows([{ name, cells: present }]));
    const hasValuePer = (rowCount: number): boolean => valueCount >= MIN_DISTINCT_FRACTION * rowCount;
    if (!hasValuePer(present.length)) distinctRowCount ??= countGroups(groupEqualRows(table.columns));
    if (hasValuePer(Math.min(present.length, distinctRowCount ?? Infinity)) && valueCount > 2)
      (isNamed || isPossibleId ? namedIds : shapedIds).push(column);
    else if (
      isNamed &&
      !hasNameKind(name, "category") &&
      valueCount >= (isEntity ? MIN_ENTITY_COUNT : MIN_ID_COUNT)
    )
      repeated.push([column, isEntity ? valueCount - table.target.cells.length : valueCount]);
  }
  // Entities come first, then the columns with the largest groups.
  const candidates = repeated.sort((a, b) => a[1] - b[1]).map(([column]) => column);
  const groupColumns = choices.group === undefined ? selectGroupColumns(candidates) : statedGroups;
  if (choices.id !== undefined) return { idColumns: statedIds, groupColumns };
  const featureCount = table.columns.length - 1 - groupColumns.length - namedIds.length;
  const keptCounter =
    featureCount === shapedIds.length ? shapedIds.find(({ isNumeric }) => isNumeric) : undefined;
  const idColumns = [...namedIds, ...shapedIds.filter((column) => column !== keptCounter)];
  return { idColumns, groupColumns, keptCounter };
}

/**
 * Whether each new value is one more than the last, in either direction through the file. A sequence that
 * starts between 2 and 99, or below 0, is more likely an age, a size or a temperature, and one of years is a time.
 */
function isCounter(cells: Cells): boolean {
  const lastRow = cells.length - 1;
  const isReversed = Number(cells.get(0)) > Number(cells.get(lastRow));
  const start = Number(cells.get(isReversed ? lastRow : 0));
  let next = start;
  const isSequence = cells.every((_, row) => {
    const value = Number(cells.get(isReversed ? lastRow - row : row));
    if (value === next) next++;
    return value >= start && value < next;
  });
  const isYear = start >= 1500 && next <= 2100;
  return (
    isSequence &&
    next - start >= MIN_COUNTER_ROWS &&
    (start === 0 || start === 1 || (start >= 100 && !isYear))
  );
}

/** Codes such as `A-0017`, `img_17.png` and `00017`, which differ only in digits, or random tokens of one length. */
function isSerialCode(sample: string[]): boolean {
  const templates = new Set(sample.map((cell) => cell.replace(/\d+/, "0")));
  const [template = ""] = templates;
  // A number that is followed by a unit, as in 12kg, is a quantity.
  if (templates.size === 1) return /^(\D+0\D*|0)$/.test(template);
  const isToken = (cell: string): boolean => cell.length === sample[0]!.length && /^[\w-]{8,}$/.test(cell);
  return sample.every(isToken) && 2 * sample.filter((cell) => /\d[a-z]/i.test(cell)).length > sample.length;
}

/** Nested columns, such as patient and visit, are all used. Of crossed ones, such as user and item, the first is. */
function selectGroupColumns(candidates: CsvColumn[]): CsvColumn[] {
  const getLargestSize = (groups: RowGroups): number =>
    getGroupSizes(groups).reduce((a, b) => Math.max(a, b));
  let selected: RowGroups | undefined;
  return candidates.filter((column) => {
    const groups = selected ? mergeGroups(selected, groupByValue(column)) : groupByValue(column);
    if (
      selected &&
      getLargestSize(groups) > Math.max(getLargestSize(selected), MAX_GROUP_FRACTION * groups.length)
    )
      return false;
    selected = groups;
    return true;
  });
}

/** Groups the rows that have the same value in `column`. A row with a missing value is a group of its own. */
export function groupByValue(column: CsvColumn): RowGroups {
  return groupEqualRows([column]).map((first, row) =>
    first !== row && isMissingValue(column.cells.get(row)) ? row : first,
  );
}
