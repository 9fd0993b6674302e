import type { Scorecard } from "../contract/scorecard.js";
import type { EvaluationResult } from "../core/domain.js";
import type { Fitness } from "../core/node.js";
import { applyScorecard, type MetricValues } from "../domains/scorecard.js";

export interface SeedSample {
  /** The median result, or the first failure. */
  result: EvaluationResult;
  /** The maximum minus the minimum of the unclipped scores. */
  spread: number;
  /** The same, after clipping. */
  clippedSpread: number;
}

/** The score before clipping to [0, 1], which preserves differences outside that range. */
export function getUnclippedScore({ score, clippedAmount }: Fitness): number {
  return score + clippedAmount;
}

/** Evaluates the seed `maxSampleCount` times, or `maxEqualCount` times while its scores are equal, as time allows. */
export async function sampleSeed(
  scorecard: Scorecard,
  maxSampleCount: number,
  evaluate: () => Promise<EvaluationResult>,
  { hasTimeForSample = (): boolean => true, maxEqualCount = Math.min(2, maxSampleCount) } = {},
): Promise<SeedSample> {
  const samples: { result: EvaluationResult; score: number; clipped: number }[] = [];
  let baseline: MetricValues | undefined;
  // Sequential, since concurrent evaluations would affect each other's timings.
  while (
    samples.length <
    (samples.every(({ score }) => score === samples[0]!.score) ? maxEqualCount : maxSampleCount)
  ) {
    const result = await evaluate();
    if (!result.ok) return { result, spread: 0, clippedSpread: 0 };
    baseline ??= result.values;
    const { fitness } = applyScorecard(scorecard, result.values, baseline);
    samples.push({ result, score: getUnclippedScore(fitness), clipped: fitness.score });
    if (!hasTimeForSample()) break;
  }
  samples.sort((a, b) => a.score - b.score);
  const clipped = samples.map((sample) => sample.clipped);
  return {
    result: samples[samples.length >> 1]!.result,
    spread: samples.at(-1)!.score - samples[0]!.score,
    clippedSpread: Math.max(...clipped) - Math.min(...clipped),
  };
}
