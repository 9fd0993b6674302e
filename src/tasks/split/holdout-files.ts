import type { ShardRole } from "../../core/domain.js";
import { createPythonPermutation } from "../../domains/splits.js";
import { type CsvColumn, concatTables, type SourceTable } from "../table/table.js";
import { divideGroups, dropRevealingRows, findLagFeatures, hasEnoughRows } from "./assign.js";
import { listNames, SplitChoiceError, type SplitChoices } from "./choices.js";
import { groupDuplicates } from "./duplicates.js";
import { groupByValue } from "./identifiers.js";
import type { ShardSettings, SplitPlan } from "./plan.js";
import { createSingletonGroups, mergeGroups } from "./row-groups.js";
import { findTimeOrder, sortByTime } from "./time.js";

/** The user's validation or test file. Its table has the columns of the training file that candidates get. */
export interface HoldoutFile {
  key: "validation" | "test";
  table: SourceTable;
  /** The roles of the shards that it fills. */
  roles: ShardRole[];
}

/**
 * Appends the shards of `files` to `plan`, the split of `training`, and checks each file for leaks from the files
 * before it. The returned plan's rows and columns are those of the returned table, which joins all the files.
 */
export function addHoldoutFiles(
  training: SourceTable,
  plan: SplitPlan,
  files: HoldoutFile[],
  choices: SplitChoices,
  settings: ShardSettings,
): { table: SourceTable; plan: SplitPlan } {
  const table = concatTables([training, ...files.map((file) => file.table)]);
  const { target } = table;
  const toJoined = (columns: CsvColumn[]): CsvColumn[] =>
    columns.map((column) => table.columns[training.columns.indexOf(column)]!);
  const [columns, groupColumns] = [toJoined(plan.columns), toJoined(plan.groupColumns)];
  const timeNames = plan.time?.columns.map(({ name }) => name);
  const time =
    timeNames && findTimeOrder(table, { ...choices, time: timeNames.length > 0 ? timeNames : true });
  const features = columns.filter((column) => column !== target && !time?.columns.includes(column));
  const singletons = createSingletonGroups(target.cells.length);
  const entities = groupColumns.map(groupByValue).reduce(mergeGroups, singletons);
  const copies = groupDuplicates(features, target, time, choices, settings.shardCount, []) ?? singletons;
  const groups = mergeGroups(entities, copies);
  const [shards, notes, warnings] = [[...plan.shards], [...plan.notes], [...plan.warnings]];

  let start = training.target.cells.length;
  for (const { key, table: fileTable, roles } of files) {
    const rowCount = fileTable.target.cells.length;
    const earlier =
      start === training.target.cells.length ? "dataset.train" : "dataset.train or dataset.validation";
    const describeRows = (count: number): string => `${count} of the ${rowCount} rows of dataset.${key}`;
    const allRows = createPythonPermutation(rowCount, settings.seed).map((row) => start + row);
    const countRows = (predicate: (row: number) => boolean): number => allRows.filter(predicate).length;
    /** A leak contradicts a stated choice, but may be intended if the column was only detected. */
    const reportLeak = (choice: "group" | "time", count: number, problem: string): void => {
      if (count === 0) return;
      const message = `${describeRows(count)} ${problem}, so the score may be too good; move these rows, or set dataset.${choice} to false.`;
      if (choices[choice]) throw new SplitChoiceError(key, message);
      warnings.push(message);
    };
    const sharedCount = countRows((row) => entities[row]! < start);
    reportLeak("group", sharedCount, `have a ${listNames(groupColumns)} that is also in ${earlier}`);
    let rows = allRows;
    if (time) {
      const lastTime = time.times.subarray(0, start).reduce((a, b) => Math.max(a, b));
      const earlyCount = countRows((row) => time.times[row]! < lastTime && time.times[row] !== -Infinity);
      reportLeak("time", earlyCount, `are earlier, by ${listNames(time.columns)}, than a row of ${earlier}`);
      const order = sortByTime(allRows, time.times);
      const lagFeatures = findLagFeatures(order, features, target);
      rows = dropRevealingRows(order, lagFeatures);
      if (rows.length < rowCount)
        notes.push(
          `${describeRows(rowCount - rows.length)} are not used, since ${listNames(lagFeatures.map(({ column }) => column))} would reveal the target of another test row.`,
        );
    }
    const newRows = rows.filter((row) => copies[row]! >= start);
    const repeats = `${describeRows(rows.length - newRows.length)} repeat a row of ${earlier}`;
    if (newRows.length < rows.length)
      warnings.push(`${repeats}, and are not used. To keep them, set dataset.duplicates to false.`);
    const classes = plan.isStratified ? target.cells.toNumbers() : undefined;
    // All the shards of one role are scored together, so only those of two roles must not share a group.
    const shardGroups = roles[0] === roles.at(-1) ? singletons : groups;
    const divided = divideGroups(newRows, shardGroups, roles.length, classes);
    if (!hasEnoughRows(divided))
      throw new SplitChoiceError(
        key,
        newRows.length < rows.length
          ? `${repeats}, which leaves too few for ${roles.length} shards; give the files different rows.`
          : `The ${rows.length} rows of dataset.${key} can't fill ${roles.length} shards; add rows, or use fewer shards in split.`,
      );
    shards.push(...divided);
    notes.push(
      `The ${[...new Set(roles)].join(" and ")} shards have the ${newRows.length} rows of dataset.${key}.`,
    );
    start += rowCount;
  }
  const description = warnings.length === 0 ? plan.description : undefined;
  return {
    table,
    plan: { ...plan, shards, columns, groupColumns, groups, time, notes, warnings, description },
  };
}
