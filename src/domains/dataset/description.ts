import { formatCodeBlock, truncateMiddle } from "../../util/text.js";
import type { Classes } from "./classification.js";
import { formatCsv } from "./csv.js";
import type { CriterionEntry } from "./directory.js";
import { isPooledMetric, type TruthMetric } from "./metrics.js";
import type { DataCriterion, DatasetShard } from "./shards.js";

const MAX_TABLES = 3;
const MAX_COLUMNS = 200;
const MAX_CELL_CHARS = 80;
const MAX_SAMPLE_CHARS = 8000;
const MAX_LABELS = 100;

const METRIC_DESCRIPTIONS: Record<TruthMetric, string> = {
  rmse: "the root mean squared error",
  mae: "the mean absolute error",
  r2: "R², against the shard's own mean",
  accuracy: "the share of rows that are right, once rounded to whole numbers",
  rmsle: "the root mean squared error of log(1 + value)",
  auc: "the area under the ROC curve",
  log_loss: "the mean negative logarithm of the true class's probability",
  f1: "the F1 score",
};

/** Describes the data and the metrics for the prompt. It quotes training rows only. */
export function describeDataset(
  shards: DatasetShard[],
  criteria: DataCriterion[],
  entries: CriterionEntry[],
): string {
  const gate = shards.filter(({ role }) => role === "gate");
  const byColumns = Map.groupBy(gate, ({ train }) => JSON.stringify(train.columns));
  const tables = byColumns.values().take(MAX_TABLES).toArray();
  const metrics = criteria.map((criterion, listIndex) => {
    const { targets, classes } = gate.find((shard) => shard.criterion === criterion)!;
    const target = targets.slice(0, MAX_COLUMNS).map(quoteCell).join(" or ");
    const labels = entries[listIndex]!.labels?.slice(0, MAX_LABELS).map(
      (text, id) => `${id} = ${quoteCell(text)}`,
    );
    const legend = labels ? ` (${labels.join(", ")})` : "";
    return `- ${criterion.id}: ${METRIC_DESCRIPTIONS[criterion.metric]}, for the target ${target}${legend}${classes ? `. ${describeClasses(criterion.metric, classes)}` : ""}`;
  });
  const isPooled = criteria.every(({ metric }, listIndex) => isPooledMetric(metric, entries[listIndex]!));
  return [
    ...tables.map(([shard]) => describeTable(shard!)),
    `The test rows lack the target. Each metric is computed ${isPooled ? "over all of them" : "for each shard of them, and averaged"}:`,
    ...metrics,
  ].join("\n");
}

function describeClasses(metric: TruthMetric, { values, positive }: Classes): string {
  const isBinary = values.length === 2;
  if (metric === "f1")
    return `Predict a class for each row. The score is ${isBinary ? `that of the class ${positive}` : "the unweighted mean over the classes"}.`;
  return isBinary
    ? `Predict the probability of the class ${values[1]}.`
    : `In place of one number, predict a list of ${values.length} probabilities for each row, in ascending order of the classes, as predict_proba does.`;
}

function describeTable({ train: { columns, sampleRows, rowCount } }: DatasetShard): string {
  const sample = [columns, ...sampleRows].map((cells) =>
    cells.slice(0, MAX_COLUMNS).map((cell) => truncateMiddle(cell, MAX_CELL_CHARS)),
  );
  while (sample.length > 2 && formatCsv(sample).length > MAX_SAMPLE_CHARS) sample.pop();
  const truncationNote = columns.length > MAX_COLUMNS ? ` (the first ${MAX_COLUMNS} columns)` : "";
  return `The training data has ${rowCount} rows and ${columns.length} columns. It begins${truncationNote}:\n${formatCodeBlock(formatCsv(sample), "csv")}`;
}

function quoteCell(text: string): string {
  return JSON.stringify(truncateMiddle(text, MAX_CELL_CHARS));
}
