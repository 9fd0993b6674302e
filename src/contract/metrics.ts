// The names and units of metrics. It imports no schema, so that read-only commands do not load TypeBox.
import type { RunRequest, ScoreMetric } from "./request.js";
import type { Criterion } from "./scorecard.js";

/** The unit of each metric that the sandbox measures from outside. All of them are minimized. */
export const MEASURED_METRIC_UNITS = { wall_time: "s", cpu_time: "s", max_rss: "MiB" } as const;
export type MeasuredMetric = keyof typeof MEASURED_METRIC_UNITS;

export function isMeasuredMetric(name: string): name is MeasuredMetric {
  return Object.hasOwn(MEASURED_METRIC_UNITS, name);
}

export function toScoreMetric(name: string, direction: ScoreMetric["direction"]): ScoreMetric {
  return { name, direction, ...(isMeasuredMetric(name) && { unit: MEASURED_METRIC_UNITS[name] }) };
}

/** The name under which people see the criterion's value. */
export function getMetricName({ id, measure }: Pick<Criterion, "id" | "measure">): string {
  return measure.kind === "dataset_metric" ? measure.metric.name : id;
}

/** A raw score is its criterion's value, negated if that is minimized. People must see the value. */
export function inferScoreMetric({
  score_metric: metric,
  scorecard,
}: RunRequest): RunRequest["score_metric"] {
  const { id, direction, normalize, measure } = scorecard.criteria[0]!;
  const isNamed = metric && (metric.name !== "score" || metric.direction === "minimize");
  if (
    isNamed ||
    scorecard.criteria.length > 1 ||
    normalize.kind !== "raw" ||
    (id === "score" && measure.kind !== "dataset_metric" && direction === "maximize")
  )
    return metric;
  return { name: getMetricName({ id, measure }), direction };
}
