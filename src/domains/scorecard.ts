import { isMeasuredMetric, MEASURED_METRIC_UNITS } from "../contract/metrics.js";
import type { ScoreMetric } from "../contract/request.js";
import type { Constraint, Criterion, Scorecard } from "../contract/scorecard.js";
import { STAGE_METRIC } from "../core/domain.js";
import type { Fitness } from "../core/node.js";
import { computeRelativeGain } from "../core/objectives.js";
import { formatNumber } from "../util/text.js";

export type MetricValues = Record<string, number>;

export interface ScorecardResult {
  fitness: Fitness;
  /** Normalized values by criterion id. */
  criteria: MetricValues;
  violation?: { id: string; message: string; measured: number; limit: number };
}

const COMPARATORS: Record<Constraint["op"], (value: number, limit: number) => boolean> = {
  "<": (value, limit) => value < limit,
  "<=": (value, limit) => value <= limit,
  ">": (value, limit) => value > limit,
  ">=": (value, limit) => value >= limit,
};

/** Computes the score of `values`. `baseline` has the seed's values on the gate. */
export function applyScorecard(
  scorecard: Scorecard,
  values: MetricValues,
  baseline: MetricValues,
): ScorecardResult {
  const computeScores = scorecard.aggregate === "pareto" ? computeParetoScores : computeWeightedScores;
  const { fitness, criteria } = computeScores(scorecard, values, baseline);
  const violation = scorecard.constraints
    .map((item) => checkConstraint(item, values, baseline))
    .find(Boolean);
  if (STAGE_METRIC in values) fitness.stage = values[STAGE_METRIC];
  return { fitness, criteria, violation };
}

function computeWeightedScores(
  scorecard: Scorecard,
  values: MetricValues,
  baseline: MetricValues,
): ScorecardResult {
  const totalWeight = scorecard.criteria.reduce((sum, { weight }) => sum + weight, 0);
  const isGeometric = scorecard.aggregate === "weighted_geomean" && scorecard.criteria.length > 1;
  const criteria: MetricValues = {};
  let [score, excess] = [Number(isGeometric), 0];
  for (const criterion of scorecard.criteria) {
    const weight = criterion.weight / totalWeight;
    const unclipped = normalizeValue(criterion, values[criterion.id]!, baseline[criterion.id]!);
    const value = criterion.normalize.kind === "raw" ? unclipped : Math.min(1, Math.max(0, unclipped));
    criteria[criterion.id] = value;
    score = isGeometric ? score * value ** weight : score + weight * value;
    excess += weight * (unclipped - value);
  }
  return { fitness: { score, clippedAmount: Number.isFinite(excess) ? excess : 0 }, criteria };
}

/**
 * The score is the weighted mean of the relative gains over `baseline`. If any objective is worse, only the losses
 * count, so the best node gives up no objective; the gains then break ties, so the best node is never dominated.
 */
function computeParetoScores(
  scorecard: Scorecard,
  values: MetricValues,
  baseline: MetricValues,
): ScorecardResult {
  const totalWeight = scorecard.criteria.reduce((sum, { weight }) => sum + weight, 0);
  const criteria: MetricValues = {};
  let [gain, loss] = [0, 0];
  for (const { id, direction, weight } of scorecard.criteria) {
    const change = computeRelativeGain({ name: id, direction }, values, baseline);
    criteria[id] = Math.max(-Number.MAX_VALUE, Math.min(Number.MAX_VALUE, change));
    if (change > 0) gain += (weight / totalWeight) * criteria[id];
    else loss += (weight / totalWeight) * criteria[id];
  }
  return {
    fitness: loss < 0 ? { score: loss, clippedAmount: gain } : { score: gain, clippedAmount: 0 },
    criteria,
  };
}

/** The criteria with a weight, if the aggregate is `pareto`. Each name is a criterion's id. */
export function listObjectives({ aggregate, criteria }: Scorecard): ScoreMetric[] | undefined {
  if (aggregate !== "pareto") return undefined;
  return criteria
    .filter(({ weight }) => weight > 0)
    .map(({ id: name, direction, measure }) => {
      if (measure.kind === "repository" && isMeasuredMetric(measure.metric))
        return { name, direction, unit: MEASURED_METRIC_UNITS[measure.metric] };
      const isSeconds = measure.kind === "dataset_metric" && measure.metric.name === "seconds";
      return { name, direction, ...(isSeconds && { unit: "s" }) };
    });
}

/** Whether a score or a constraint refers to the seed's values. */
export function isRelativeScorecard({ aggregate, criteria, constraints }: Scorecard): boolean {
  return (
    aggregate === "pareto" ||
    criteria.some(({ normalize }) => normalize.kind === "relative_to_baseline") ||
    constraints.some(({ value }) => typeof value !== "number")
  );
}

export function isRawScorecard(scorecard: Scorecard): boolean {
  return scorecard.aggregate === "pareto" || scorecard.criteria[0]!.normalize.kind === "raw";
}

/** Each formula stays monotonic outside [0, 1], so that the unclipped value can break ties. */
function normalizeValue({ normalize, direction }: Criterion, x: number, b: number): number {
  switch (normalize.kind) {
    case "identity":
      return x;
    case "raw":
      return direction === "minimize" ? 0 - x : x;
    case "reciprocal":
      return x < 0 ? 1 - x : 1 / (1 + x);
    case "relative_to_baseline":
      if (x <= 0) return 1 - x;
      // r / (1 + r) with r = b / x, in a form that can't overflow.
      return b <= 0 ? -x : 1 / (1 + x / b);
    case "clamp": {
      const fraction = (x - normalize.lo!) / (normalize.hi! - normalize.lo!);
      return direction === "minimize" ? 1 - fraction : fraction;
    }
  }
}

function checkConstraint(
  constraint: Constraint,
  values: MetricValues,
  baseline: MetricValues,
): ScorecardResult["violation"] {
  const { id, name = id, criterionId, op, value } = constraint;
  const limit = typeof value === "number" ? value : baseline[criterionId]! * value.relativeToBaseline;
  const measured = values[criterionId]!;
  if (COMPARATORS[op](measured, limit)) return undefined;
  const rule = `${criterionId} is ${formatNumber(measured)}, and must be ${op} ${formatNumber(limit)}`;
  return { id, message: `Violates the constraint "${name}": ${rule}.`, measured, limit };
}
