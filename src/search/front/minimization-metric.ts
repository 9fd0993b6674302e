import type { ScoreMetric } from "../../contract/request.js";
import type { ValidNode } from "../../core/node.js";
import { computeGain } from "../../core/objectives.js";
import type { MetricValues } from "../../domains/scorecard.js";
import { evaluateAgain } from "../pretest.js";
import type { SearchContext } from "../search-context.js";
import type { ComparisonMetric } from "../verification/metric.js";

/** For a noisy objective with a smaller gain, a loss is measured against this fraction of its value. */
const MIN_NOISY_SCALE = 0.1;

/** The objectives that the sandbox measures, or whose value for `node` changes in a new evaluation. */
export async function listNoisyObjectives(
  search: SearchContext,
  objectives: ScoreMetric[],
  node: ValidNode,
): Promise<ScoreMetric[]> {
  if (!search.state.isNoisy) return [];
  const result = await evaluateAgain(search, node.codeHash, search.cancellation.testSignal);
  return objectives.filter(
    ({ name, unit }) => unit !== undefined || !result.ok || result.values[name] !== node.values[name],
  );
}

/**
 * The metric that a minimal patch of several objectives must keep. It adds up each objective's change from `winner`
 * as a share of its gain over `seed`. In an exact objective only a loss counts, so no gain can offset it.
 */
export function createRetainedGainMetric(
  objectives: ScoreMetric[],
  noisyObjectives: ScoreMetric[],
  seed: MetricValues,
  winner: MetricValues,
): ComparisonMetric {
  const computeShare = (objective: ScoreMetric, values: MetricValues): number => {
    const change = computeGain(objective, values, winner);
    const gain = Math.abs(computeGain(objective, winner, seed));
    const magnitude = Math.abs(winner[objective.name]!) || 1;
    if (noisyObjectives.includes(objective)) return change / Math.max(gain, MIN_NOISY_SCALE * magnitude);
    // The tolerance for noise must not cover a small exact loss.
    if (noisyObjectives.length > 0) return change < 0 ? -objectives.length : 0;
    return Math.min(0, change) / (gain || magnitude);
  };
  return {
    description: { name: "share of the gains", direction: "maximize" },
    isTiming: false,
    getValue: (values) =>
      objectives.reduce((sum, objective) => sum + computeShare(objective, values) / objectives.length, 1),
  };
}
