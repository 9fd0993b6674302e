import type { Criterion, MeasureOf } from "../../contract/scorecard.js";
import { type Classes, computeAuc, computeF1, computeLogLoss, roundHalfEven } from "./classification.js";

export type MetricName = MeasureOf<"dataset_metric">["metric"]["name"];
/** The metrics that compare predictions with the truth. */
export type TruthMetric = Exclude<MetricName, "seconds">;

export const METRIC_DIRECTIONS: Record<MetricName, Criterion["direction"]> = {
  rmse: "minimize",
  mae: "minimize",
  r2: "maximize",
  accuracy: "maximize",
  rmsle: "minimize",
  auc: "maximize",
  log_loss: "minimize",
  f1: "maximize",
  seconds: "minimize",
};

/** The metrics that score a probability for each class. */
export const PROBABILITY_METRICS: TruthMetric[] = ["auc", "log_loss"];
/** The metrics that depend on the set of classes. */
export const CLASS_METRICS: TruthMetric[] = [...PROBABILITY_METRICS, "f1"];
/** The control plane defines these as the mean over shards. The others are computed over all the rows. */
export const SHARD_MEAN_METRICS: TruthMetric[] = ["rmse", "mae", "r2", "accuracy"];

/** Each function returns a non-finite value on overflow. Only `CLASS_METRICS` read `classes`. */
export const METRIC_FUNCTIONS: Record<
  TruthMetric,
  (predicted: Float64Array, truth: Float64Array, classes: Classes) => number
> = {
  rmse: (predicted, truth) => Math.sqrt(computeMeanBy(truth, (value, row) => (predicted[row]! - value) ** 2)),
  mae: (predicted, truth) => computeMeanBy(truth, (value, row) => Math.abs(predicted[row]! - value)),
  accuracy: (predicted, truth) =>
    computeMeanBy(truth, (value, row) => Number(roundHalfEven(predicted[row]!) === roundHalfEven(value))),
  rmsle: (predicted, truth) =>
    Math.sqrt(computeMeanBy(truth, (value, row) => (Math.log1p(predicted[row]!) - Math.log1p(value)) ** 2)),
  auc: computeAuc,
  log_loss: computeLogLoss,
  f1: computeF1,
  r2(predicted, truth) {
    // The computed variance may be nonzero here: the mean of 0.1, 0.1 and 0.1 is not exactly 0.1.
    if (truth.every((value) => value === truth[0])) return 0;
    // Dividing by a power of two is exact, and keeps the truth's squares in range.
    const largest = truth.reduce((max, value) => Math.max(max, Math.abs(value)), 0);
    const unit = 2 ** Math.min(Math.floor(Math.log2(largest)), 1023);
    const mean = computeMeanBy(truth, (value) => value / unit);
    const residual = computeMeanBy(truth, (value, row) => (predicted[row]! / unit - value / unit) ** 2);
    return 1 - residual / computeMeanBy(truth, (value) => (value / unit - mean) ** 2);
  },
};

export function computeMeanBy(
  values: ArrayLike<number>,
  term: (value: number, index: number) => number = (value) => value,
): number {
  let sum = 0;
  for (let index = 0; index < values.length; index++) sum += term(values[index]!, index);
  return sum / values.length;
}

export function isClassificationMetric(metric: TruthMetric): boolean {
  return metric === "accuracy" || CLASS_METRICS.includes(metric);
}

export function isPooledMetric(metric: TruthMetric, { pooled }: { pooled?: boolean }): boolean {
  return pooled === true || !SHARD_MEAN_METRICS.includes(metric);
}
