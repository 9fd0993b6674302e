import { getMetricName } from "../../contract/metrics.js";
import type { ScoreMetric } from "../../contract/request.js";
import type { Scorecard } from "../../contract/scorecard.js";
import type { HeldOutResult, PromotionEvidence, Target } from "../../contract/targets.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { resolveMetric } from "../../search/verification/metric.js";

/**
 * Sets `result` on the generations and the hold. A gain over the original accumulates the paired comparisons
 * that lead to it, since timings from different promotions are not comparable.
 */
export function addHeldOutResults({ generations, hold }: Target, scorecard: Scorecard | undefined): void {
  for (const version of [...generations, ...(hold ? [hold] : [])]) {
    const { evidence } = version;
    if (!evidence) continue;
    const { metric, value, previousValue } = getComparedValues(evidence, scorecard);
    const previous = generations[evidence.against]!;
    const isFirst = evidence.against === 0;
    if (isFirst) {
      const otherValues = nameOtherValues(evidence.currentValues, scorecard);
      previous.result ??= { metric, value: previousValue, otherValues };
    }
    // Version 0.1.0 stored only the scores of a normalized metric, which can't be added to its values.
    const base = previous.result?.metric.name === metric.name ? previous.result : undefined;
    const [baseGain, baseRatio] = isFirst ? [0, 1] : [base?.gainOverOriginal, base?.ratioOverOriginal];
    const ratio = evidence.verification?.ratio?.value;
    const hasGain = value !== undefined && previousValue !== undefined && baseGain !== undefined;
    version.result = {
      ...{ metric, value, previousValue },
      gainOverOriginal: hasGain
        ? baseGain + new MetricFormatter(metric).toValue(value - previousValue)
        : undefined,
      ratioOverOriginal: ratio && baseRatio && ratio * baseRatio,
      otherValues: nameOtherValues(evidence.values, scorecard),
    };
  }
}

/** Evidence of version 0.1.0 has only scores, which convert to the metric if it is not normalized. */
function getComparedValues(
  { verification, heldOut }: PromotionEvidence,
  scorecard: Scorecard | undefined,
): Pick<HeldOutResult, "metric" | "value" | "previousValue"> {
  if (verification) {
    const { metric, resultValue: value, seedValue: previousValue } = verification;
    return { metric, value, previousValue };
  }
  const metric: ScoreMetric = scorecard?.criteria.every(({ normalize }) => normalize.kind === "raw")
    ? resolveMetric(scorecard).description
    : { name: "score", direction: "maximize" };
  const toValue = (score?: number): number | undefined => score && new MetricFormatter(metric).toValue(score);
  return { metric, value: toValue(heldOut.candidate), previousValue: toValue(heldOut.current) };
}

/** Omits the only weighted criterion, which is the metric. */
function nameOtherValues(
  values: Record<string, number> = {},
  scorecard: Scorecard | undefined,
): Record<string, number> {
  const criteria = scorecard?.criteria ?? [];
  const hasAggregate = criteria.filter(({ weight }) => weight > 0).length > 1;
  return Object.fromEntries(
    criteria
      .filter(({ id, weight }) => id in values && (hasAggregate || weight === 0))
      .map(({ id, name, measure }) => [name ?? getMetricName({ id, measure }), values[id]!]),
  );
}
