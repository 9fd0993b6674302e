import type { ScoreMetric } from "../../contract/request.js";
import type { Scorecard } from "../../contract/scorecard.js";
import { applyScorecard, type MetricValues } from "../../domains/scorecard.js";
import { getUnclippedScore } from "../noise.js";

const TIMING_NAME_PATTERN = /(?:^|[\W_])(?:(?:run)?time|seconds|latency|duration|elapsed|[mun]s)(?:$|[\W_])/i;

/** The quantity in which two candidates are compared. */
export interface ComparisonMetric {
  description: ScoreMetric;
  /** Whether values are durations, whose noise is multiplicative. */
  isTiming: boolean;
  /** The value in the metric's own unit. `baseline` is the reference of a relative scale. */
  getValue(values: MetricValues, baseline: MetricValues): number;
}

/** The scorecard's only weighted criterion, or else its aggregate score. `scoreMetric` is the request's. */
export function resolveMetric(scorecard: Scorecard, scoreMetric?: ScoreMetric): ComparisonMetric {
  const [criterion, ...others] = scorecard.criteria.filter(({ weight }) => weight > 0);
  if (!criterion || others.length > 0) {
    return {
      description: { name: "score", direction: "maximize" },
      isTiming: false,
      getValue: (values, baseline) => getUnclippedScore(applyScorecard(scorecard, values, baseline).fitness),
    };
  }
  const { id, direction, measure, normalize } = criterion;
  const name = measure.kind === "dataset_metric" ? measure.metric.name : id;
  const isDescribed = normalize.kind === "raw" && scoreMetric !== undefined && scoreMetric.name !== "score";
  const description = isDescribed ? scoreMetric : { name, direction };
  // An imported evaluator reports a minimized metric negated.
  const sign = description.direction === direction ? 1 : -1;
  return {
    description,
    isTiming: isTiming(description),
    getValue: (values) => sign * values[id]!,
  };
}

export function toObjectiveMetric(objective: ScoreMetric): ComparisonMetric {
  return {
    description: objective,
    isTiming: isTiming(objective),
    getValue: (values) => values[objective.name]!,
  };
}

function isTiming({ name, direction, unit }: ScoreMetric): boolean {
  return direction === "minimize" && (unit === "s" || TIMING_NAME_PATTERN.test(name));
}
