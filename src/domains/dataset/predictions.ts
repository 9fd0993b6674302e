import type { Classes } from "./classification.js";
import { PROBABILITY_METRICS, type TruthMetric } from "./metrics.js";

/** A driver's result in place of predictions. Mirrored in src/sandbox/harness/dataset_driver.py. */
export const NO_FUNCTION = "no function";

/** The length of the longest number and its comma. A longer result is rejected without parsing. */
const MAX_CHARS_PER_VALUE = 32;
/** Allows for probabilities in single precision. */
const PROBABILITY_SUM_TOLERANCE = 1e-4;

/** One criterion's truth for one shard, whose rows start at `offset` among a call's. */
export interface GroundTruth {
  criterionId: string;
  metric: TruthMetric;
  /** The shard's index. */
  shard: number;
  offset: number;
  truth: Float64Array;
  /** For each row, a number that it shares with the rows that it depends on. By default, rows are independent. */
  groups?: Float64Array;
  /** Set for the metrics in `CLASS_METRICS`. `trained` has those that occur in the training file. */
  classes?: Classes & { trained: number[] };
}

export interface PredictionSubmission {
  /** The job's untrusted result. Expected: a JSON array of numbers or rows, or `{"doubles": "<base64>", "width"?: n}`. */
  result: string;
  rowCount: number;
  groundTruths: GroundTruth[];
}

/** The summary includes neither row data nor text that the candidate controls. */
interface PredictionError {
  errorSummary: string;
  detail?: string;
}

/** `predictions` has an array for each ground truth, in the form that its metric takes. */
export type CheckedPredictions = { predictions: Float64Array[] } | PredictionError;

/** `width` values for each row, row by row. */
interface Matrix {
  values: Float64Array;
  width: number;
}

export function checkPredictions({
  result,
  rowCount,
  groundTruths,
}: PredictionSubmission): CheckedPredictions {
  const createCountError = (count: number | string): PredictionError => ({
    errorSummary: "The predictions are not one for each test row.",
    detail: `There are ${rowCount} test rows, but ${count} predictions.`,
  });
  const maxWidth = groundTruths.reduce((max, { classes }) => Math.max(max, classes?.values.length ?? 1), 1);
  if (result.length > MAX_CHARS_PER_VALUE * (maxWidth * rowCount + 1)) return createCountError("more");
  const matrix = parseMatrix(result);
  if (!matrix) return { errorSummary: "The predictions are not a sequence of numbers." };
  const { values, width } = matrix;
  if (values.length !== rowCount * width) return createCountError(values.length / width);
  const isMisshapen = width > 1 && groundTruths.some(({ classes }) => !classes);
  const invalidIndex = isMisshapen ? 0 : values.findIndex((value) => !Number.isFinite(value));
  if (invalidIndex >= 0) {
    const errorSummary = "A prediction is not a finite number (NaN, infinite or of another type).";
    return { errorSummary, detail: `The first is at index ${Math.floor(invalidIndex / width)}.` };
  }
  const predictions: Float64Array[] = [];
  for (const groundTruth of groundTruths) {
    const { offset, truth } = groundTruth;
    const rows = { values: values.subarray(offset * width, (offset + truth.length) * width), width };
    const converted = checkRange(rows, groundTruth) ?? convertForMetric(rows, groundTruth);
    if ("errorSummary" in converted) return converted;
    predictions.push(converted);
  }
  return { predictions };
}

function parseMatrix(text: string): Matrix | undefined {
  try {
    const value = JSON.parse(text);
    if (typeof value.doubles === "string") {
      const { doubles, width = 1 } = value;
      const values = new Float64Array(new Uint8Array(Buffer.from(doubles, "base64")).buffer);
      return Number.isInteger(width) && width > 0 ? { values, width } : undefined;
    }
    if (!Array.isArray(value)) return undefined;
    const width = value[0]?.length;
    const isMatrix = width > 1 && value.every((row) => Array.isArray(row) && row.length === width);
    const items: unknown[] = isMatrix ? value.flat() : value;
    const values = Float64Array.from(items, (item) => (typeof item === "number" ? item : Number.NaN));
    return { values, width: isMatrix ? width : 1 };
  } catch {
    return undefined;
  }
}

function checkRange({ values, width }: Matrix, { metric, offset }: GroundTruth): PredictionError | undefined {
  const findError = (
    errorSummary: string,
    isInvalid: (value: number, index: number) => boolean,
  ): PredictionError | undefined => {
    const index = values.findIndex(isInvalid);
    if (index < 0) return undefined;
    return { errorSummary, detail: `The first is at index ${offset + Math.floor(index / width)}.` };
  };
  if (metric === "rmsle")
    return findError("A prediction is -1 or less, for which rmsle is undefined.", (value) => value <= -1);
  if (metric !== "log_loss") return undefined;
  const sumRow = (start: number): number => values.subarray(start, start + width).reduce((a, b) => a + b);
  return (
    findError("A prediction is not a probability, from 0 to 1.", (value) => value < 0 || value > 1) ??
    findError(
      "The probabilities of a row do not sum to 1.",
      (_, index) =>
        width > 1 && index % width === 0 && Math.abs(sumRow(index) - 1) > PROBABILITY_SUM_TOLERANCE,
    )
  );
}

/** A row may have a column for each class, or as `predict_proba` gives it, for each class of the training file. */
function convertForMetric(
  { values, width }: Matrix,
  { metric, classes, truth }: GroundTruth,
): Float64Array | PredictionError {
  const takesProbabilities = PROBABILITY_METRICS.includes(metric);
  if (!classes || (width === 1 && (!takesProbabilities || classes.values.length === 2))) return values;
  const labels = [classes.values, classes.trained].find(({ length }) => length === width);
  if (!labels)
    return {
      errorSummary: "The predictions do not have a probability for each class.",
      detail: `There are ${classes.values.length} classes, but a row has ${width} values.`,
    };
  if (!takesProbabilities)
    return Float64Array.from(truth, (_, row) => {
      const scores = values.subarray(row * width, (row + 1) * width);
      return labels[scores.indexOf(scores.reduce((a, b) => Math.max(a, b)))]!;
    });
  const scored = classes.values.length === 2 ? classes.values.slice(1) : classes.values;
  const columns = scored.map((label) => labels.indexOf(label));
  return new Float64Array(truth.length * columns.length).map((_, index) => {
    const column = columns[index % columns.length]!;
    return column < 0 ? 0 : values[Math.floor(index / columns.length) * width + column]!;
  });
}
