import { mean, stdev, studentt } from "jstat";
import type { MeasuredPair, Verdict } from "../../contract/verification.js";
import type { Random } from "../../util/random.js";
import type { ComparisonMetric } from "./metric.js";

// A group-sequential paired t-test. Each analysis spends a part of `alpha`, and the parts add up to it, so all
// intervals hold simultaneously and sampling may stop at any analysis. The random order within a pair makes its
// difference symmetric under drift and skewed noise, and for symmetric heavy tails the test is conservative.

/** The share of `alpha` for all interim analyses. The last analysis has what they have not spent. */
const INTERIM_ALPHA_SHARE = 0.5;
/** The ratio of the pair counts of consecutive analyses. */
const ANALYSIS_GROWTH = 1.5;
/** The highest probability that two measurements of one program differ by a given amount other than 0. */
const MAX_DIFFERENCE_PROBABILITY = 0.25;

export type Side = "seed" | "result";

export interface SampledPair extends MeasuredPair {
  /** The result's value minus the seed's, for each block of the cases that the pair covers. */
  blockDifferences?: number[];
}

/** `value ± margin` is the interval. Both are positive if the result is better. */
export interface GainEstimate {
  /** The means of the measurements; geometric if `isLogarithmic`. */
  seedValue: number;
  resultValue: number;
  /** Whether `value` and `margin` are logarithms of ratios, rather than differences. */
  isLogarithmic: boolean;
  value: number;
  /** `Infinity` for a single pair. */
  margin: number;
  /** The standard error of `value`, from the pairs alone. */
  standardError: number;
  /** The number of cases or blocks whose variation `margin` covers, or 0. */
  caseCount: number;
}

export interface SequentialOptions {
  metric: Pick<ComparisonMetric, "description" | "isTiming">;
  /** Returns the next pairs, which cover each case once, or undefined if no more can be measured. */
  measureRound(): Promise<SampledPair[] | undefined>;
  /** The probability that any interval misses the true gain. */
  alpha: number;
  /** The pair count of the first analysis. */
  minPairs: number;
  maxPairs: number;
  /** Called after each round. Returning true ends the sampling, so it may depend on the gain only for futility. */
  shouldStop?(estimate: GainEstimate, pairCount: number): boolean;
}

export interface SequentialOutcome {
  verdict: Verdict;
  /** Undefined if no pair was measured. */
  estimate: GainEstimate | undefined;
  pairs: SampledPair[];
}

/** Measures rounds of pairs until the interval of the gain excludes 0, or a limit is reached. */
export async function compareSequentially(options: SequentialOptions): Promise<SequentialOutcome> {
  const { metric, measureRound, alpha, minPairs, maxPairs, shouldStop } = options;
  const maxAnalysisCount = Math.ceil(Math.log(maxPairs / minPairs) / Math.log(ANALYSIS_GROWTH));
  const interimAlpha = (alpha * INTERIM_ALPHA_SHARE) / Math.max(1, maxAnalysisCount);
  const pairs: SampledPair[] = [];
  let [remainingAlpha, nextAnalysisAt] = [alpha, minPairs];
  for (let round = await measureRound(); round; round = await measureRound()) {
    pairs.push(...round);
    if (pairs.length >= maxPairs) break;
    const estimate = estimateGain(pairs, metric, interimAlpha, alpha);
    if (shouldStop?.(estimate, pairs.length)) break;
    if (pairs.length < nextAnalysisAt) continue;
    const verdict = getVerdict(estimate);
    if (verdict !== "inconclusive") return { verdict, estimate, pairs };
    remainingAlpha -= interimAlpha;
    nextAnalysisAt = pairs.length * ANALYSIS_GROWTH;
  }
  if (pairs.length === 0) return { verdict: "inconclusive", estimate: undefined, pairs };
  const estimate = estimateGain(pairs, metric, remainingAlpha, alpha);
  // A constant difference is no evidence either before the first analysis.
  const differences = new Set(pairs.map(({ seed, result }) => result - seed));
  if (pairs.length < minPairs && differences.size === 1) estimate.margin = Infinity;
  return { verdict: getVerdict(estimate), estimate, pairs };
}

/** Calls `measure` for each side, one after the other in random order. */
export async function measureInRandomOrder<Value>(
  random: Random,
  measure: (side: Side) => Promise<Value>,
): Promise<Record<Side, Value>> {
  return random() < 0.5
    ? { seed: await measure("seed"), result: await measure("result") }
    : { result: await measure("result"), seed: await measure("seed") };
}

export function getVerdict({ value, margin }: Pick<GainEstimate, "value" | "margin">): Verdict {
  if (Math.abs(value) > margin) return value > 0 ? "improved" : "worse";
  return "inconclusive";
}

/** The half-width of the two-sided t interval for the mean of `values`. */
export function computeMargin(values: number[], alpha: number): number {
  if (values.length < 2) return Infinity;
  return studentt.inv(1 - alpha / 2, values.length - 1) * computeStandardError(values);
}

function computeStandardError(values: number[]): number {
  return values.length < 2 ? Infinity : stdev(values, true) / Math.sqrt(values.length);
}

/** More pairs add no cases, so the margin between cases is a single analysis, at `caseAlpha`. */
function estimateGain(
  pairs: SampledPair[],
  { description, isTiming }: SequentialOptions["metric"],
  repeatAlpha: number,
  caseAlpha: number,
): GainEstimate {
  const isLogarithmic =
    isTiming &&
    pairs.every(({ seed, result, blockDifferences }) => seed > 0 && result > 0 && !blockDifferences);
  const [transform, invert] = isLogarithmic ? [Math.log, Math.exp] : [Number, Number];
  const sign = description.direction === "maximize" ? 1 : -1;
  const getGain = ({ seed, result }: SampledPair): number => sign * (transform(result) - transform(seed));
  const gains = pairs.map(getGain);
  const caseMeans =
    pairs[0]!.blockDifferences?.map((_, index) =>
      mean(pairs.map((pair) => pair.blockDifferences![index]!)),
    ) ??
    [...Map.groupBy(pairs, ({ caseIndex }) => caseIndex).values()].map((group) => mean(group.map(getGain)));
  const caseCount = caseMeans.length > 1 ? caseMeans.length : 0;
  // On a coarse scale a few gains may be equal by chance, which gives no estimate of the noise.
  const mayBeEqualByChance =
    new Set(gains).size === 1 && 2 * MAX_DIFFERENCE_PROBABILITY ** gains.length > repeatAlpha;
  const repeatMargin = mayBeEqualByChance ? Infinity : computeMargin(gains, repeatAlpha);
  return {
    seedValue: invert(mean(pairs.map(({ seed }) => transform(seed)))),
    resultValue: invert(mean(pairs.map(({ result }) => transform(result)))),
    isLogarithmic,
    value: mean(gains),
    margin: Math.hypot(repeatMargin, caseCount && computeMargin(caseMeans, caseAlpha)),
    standardError: computeStandardError(gains),
    caseCount,
  };
}
