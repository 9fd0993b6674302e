import type { CsvColumn, SourceTable } from "../table/table.js";
import { findColumns, quoteCell } from "../table/table.js";
import type { TaskFile } from "../task-file.js";

/** The keys of `dataset` in evolve.yaml that override detection. */
export type SplitChoices = Pick<
  NonNullable<TaskFile["dataset"]>,
  | "id"
  | "group"
  | "time"
  | "date_order"
  | "duplicates"
  | "types"
  | "holdout"
  | "stratify"
  | "cross_validation"
>;

/** The user must set or correct `dataset.<key>`. */
export class SplitChoiceError extends Error {
  constructor(
    readonly key: keyof NonNullable<TaskFile["dataset"]>,
    message: string,
  ) {
    super(message);
  }
}

/** The columns that `dataset.<key>` names. `false` names none. */
export function resolveColumns(
  table: SourceTable,
  key: keyof SplitChoices,
  choice: string | string[] | false,
): CsvColumn[] {
  return (choice === false ? [] : [choice].flat()).map((name) => {
    const [column, other] = findColumns(table.columns, name);
    if (column && !other && (column !== table.target || key === "types")) return column;
    const features = table.columns.filter((each) => each !== table.target);
    throw new SplitChoiceError(
      key,
      `dataset.${key} names ${quoteCell(name)}; use one of ${listNames(features)}.`,
    );
  });
}

export function listNames(columns: CsvColumn[]): string {
  const names = columns.slice(0, 30).map(({ name }) => quoteCell(name));
  return `${names.join(", ")}${columns.length > names.length ? ", …" : ""}`;
}
