import type { Random } from "../../util/random.js";
import type { ComparisonMetric } from "../verification/metric.js";
import { compareSequentially, type GainEstimate, measureInRandomOrder } from "../verification/sequential.js";
import type { Edit } from "./candidate-diff.js";

/** The fraction of the gain that rounding may account for. */
const ROUNDING_TOLERANCE = 1e-9;
/** The bounds on the fraction of a noisy gain that may be lost unnoticed. Between them, it is one pair's noise. */
const [MIN_NOISE_TOLERANCE, MAX_NOISE_TOLERANCE] = [0.05, 0.2];
/** With fewer evaluations left, the tolerance is this multiple of one pair's noise, which takes a third of the pairs. */
const [LOW_EVALUATION_COUNT, LOW_BUDGET_TOLERANCE_FACTOR] = [100, 2];
const MAX_PAIRS = 30;
/** The calibration takes this many pairs, and then ends once the gain is this many standard errors. */
const CALIBRATION = { minPairs: 6, margin: 10 };
const LOW_BUDGET_CALIBRATION = { minPairs: 3, margin: 5 };
const MAX_CONTRIBUTION_PAIRS = 8;
/** In standard errors. A wrong rejection only leaves a hunk in the patch until it is tested again. */
const [ACCEPTANCE_MARGIN, REJECTION_MARGIN] = [2, 3];
/** In standard errors. A subset with such a loss in two pairs is not tested again. */
const FINAL_REJECTION_MARGIN = 5;

/** Evaluates the seed with `edits`. Returns the metric's value, or undefined if that candidate is invalid. */
export type Measure = (edits: readonly Edit[]) => Promise<number | undefined>;

/**
 * `lossFraction` is the fraction of the gain that was lost, and is undefined for an invalid candidate.
 * `isUndecided`: the measurements neither showed a loss nor bounded it.
 */
export type Trial =
  { isAccepted: true } | { isAccepted: false; lossFraction?: number; isUndecided?: boolean };

/** Compares subsets of the winner's edits. */
export interface Comparator {
  /** Whether `edits` keep the winner's gain. The caller adopts every accepted subset. */
  testSubset(edits: readonly Edit[]): Promise<Trial>;
  /** How much worse `subset` is than `edits`, in the metric's unit. Undefined if either is invalid. */
  measureLoss(edits: readonly Edit[], subset: readonly Edit[]): Promise<number | undefined>;
}

export interface ComparatorOptions {
  metric: Pick<ComparisonMetric, "description" | "isTiming">;
  winner: readonly Edit[];
  measure: Measure;
  /** A further condition for accepting `edits`. If it fails, they count as invalid. */
  passesChecks(edits: readonly Edit[]): Promise<boolean>;
  random: Random;
  /** The number of evaluations that the budgets probably still allow. */
  estimateEvaluationsLeft(): number;
}

export function getSubsetKey(edits: readonly Edit[]): string {
  return edits.map(({ index }) => index).join();
}

/** For a metric without noise: each subset is evaluated once. `seedValue` is undefined if the seed is invalid. */
export function createExactComparator(
  { metric, winner, measure, passesChecks }: ComparatorOptions,
  winnerValue: number,
  seedValue: number | undefined,
): Comparator {
  const sign = metric.description.direction === "maximize" ? 1 : -1;
  const values = new Map([
    [getSubsetKey(winner), Promise.resolve<number | undefined>(winnerValue)],
    [getSubsetKey([]), Promise.resolve(seedValue)],
  ]);
  const measureOnce: Measure = (edits) =>
    values.getOrInsertComputed(getSubsetKey(edits), () => measure(edits));
  // Reverting a harmful hunk raises it.
  let bestValue = winnerValue;
  return {
    async testSubset(edits) {
      const value = await measureOnce(edits);
      if (value === undefined) return { isAccepted: false };
      const [loss, gain] = [sign * (bestValue - value), Math.abs(bestValue - (seedValue ?? 0))];
      if (loss > ROUNDING_TOLERANCE * gain) return { isAccepted: false, lossFraction: loss / gain };
      if (!(await passesChecks(edits))) return { isAccepted: false };
      if (loss < 0) bestValue = value;
      return { isAccepted: true };
    },
    async measureLoss(edits, subset) {
      const [value, subsetValue] = [await measureOnce(edits), await measureOnce(subset)];
      return value === undefined || subsetValue === undefined ? undefined : sign * (value - subsetValue);
    },
  };
}

/**
 * For a noisy metric: a subset is accepted only if paired measurements bound its loss. The baseline is always the
 * winner, so small losses can't add up. Returns undefined if the gain is too small beside the noise for any bound.
 */
export async function createPairedComparator(
  { metric, winner, measure, passesChecks, random, estimateEvaluationsLeft }: ComparatorOptions,
  isSeedValid: boolean,
): Promise<Comparator | undefined> {
  const sign = metric.description.direction === "maximize" ? 1 : -1;
  const invalidKeys = new Set<string>();
  const isBudgetLow = (): boolean => estimateEvaluationsLeft() < LOW_EVALUATION_COUNT;
  // The variance of a pair's difference is pooled over all comparisons, so that one pair can show a clear loss.
  let [sumOfSquares, degreesOfFreedom] = [0, 0];
  const getStandardError = (pairCount: number): number =>
    Math.sqrt(sumOfSquares / degreesOfFreedom / pairCount);

  const compare = async (
    baseline: readonly Edit[],
    subject: readonly Edit[],
    shouldStop: (estimate: GainEstimate, pairCount: number) => boolean,
  ): Promise<(GainEstimate & { pairCount: number }) | undefined> => {
    let isInvalid = invalidKeys.has(getSubsetKey(subject));
    let roundCount = 0;
    const measureRound = async (): Promise<{ seed: number; result: number }[] | undefined> => {
      // The subject goes first in the first pair, since an invalid one needs no baseline.
      const pair = await measureInRandomOrder(roundCount++ === 0 ? () => 1 : random, async (side) => {
        const value = isInvalid ? undefined : await measure(side === "seed" ? baseline : subject);
        isInvalid = value === undefined;
        return value!;
      });
      return isInvalid ? undefined : [pair];
    };
    const limits = { alpha: 0.05, minPairs: MAX_PAIRS, maxPairs: MAX_PAIRS };
    const { estimate, pairs } = await compareSequentially({ metric, measureRound, shouldStop, ...limits });
    if (isInvalid) {
      invalidKeys.add(getSubsetKey(subject));
      return undefined;
    }
    const pairCount = pairs.length;
    if (pairCount > 1) sumOfSquares += estimate!.standardError ** 2 * pairCount * (pairCount - 1);
    degreesOfFreedom += pairCount - 1;
    return { ...estimate!, pairCount };
  };

  const calibration = await compare(
    isSeedValid ? [] : winner,
    winner,
    ({ value, standardError }, pairCount) => {
      const { minPairs, margin } = isBudgetLow() ? LOW_BUDGET_CALIBRATION : CALIBRATION;
      return pairCount >= minPairs && (!isSeedValid || value > margin * standardError);
    },
  );
  if (!calibration) return undefined;
  const gain = isSeedValid ? calibration.value : getStandardError(1) / MIN_NOISE_TOLERANCE;
  const getTolerance = (): number => {
    const noise = getStandardError(1) * (isBudgetLow() ? LOW_BUDGET_TOLERANCE_FACTOR : 1);
    return Math.min(MAX_NOISE_TOLERANCE * gain, Math.max(MIN_NOISE_TOLERANCE * gain, noise));
  };
  if (getTolerance() < ACCEPTANCE_MARGIN * getStandardError(MAX_PAIRS)) return undefined;

  const isClearLoss = (value: number, pairCount: number): boolean =>
    value < -REJECTION_MARGIN * getStandardError(pairCount);
  const isBoundedLoss = (value: number, pairCount: number): boolean =>
    pairCount > 1 && value - ACCEPTANCE_MARGIN * getStandardError(pairCount) >= -getTolerance();
  /** By subset key: the comparisons with the winner that showed a clear loss. */
  const losses = new Map<string, { value: number; pairCount: number }>();
  return {
    async testSubset(edits) {
      const known = losses.get(getSubsetKey(edits)) ?? { value: 0, pairCount: 0 };
      if (known.pairCount > 1 && known.value < -FINAL_REJECTION_MARGIN * getStandardError(known.pairCount))
        return { isAccepted: false, lossFraction: -known.value / gain };
      let isAccepted = false;
      const estimate = await compare(winner, edits, ({ value }, pairCount) => {
        if (isClearLoss(value, pairCount)) return true;
        isAccepted = isBoundedLoss(value, pairCount);
        // More pairs are unlikely to bound a loss that is already estimated above the tolerance.
        return isAccepted || value + getStandardError(pairCount) < -getTolerance();
      });
      if (!estimate) return { isAccepted: false };
      if (isAccepted) return { isAccepted: await passesChecks(edits) };
      const { value, pairCount } = estimate;
      const isClear = isClearLoss(value, pairCount);
      // The smaller of two losses counts, since one outlier can cause the other.
      if (isClear)
        losses.set(getSubsetKey(edits), {
          value: known.pairCount > 0 ? Math.max(value, known.value) : value,
          pairCount: known.pairCount + pairCount,
        });
      return { isAccepted, lossFraction: -value / gain, isUndecided: !isClear && pairCount === MAX_PAIRS };
    },
    async measureLoss(edits, subset) {
      const estimate = await compare(
        edits,
        subset,
        ({ value }, pairCount) =>
          pairCount >= MAX_CONTRIBUTION_PAIRS ||
          (pairCount > 1 && Math.abs(value) > 10 * getStandardError(pairCount)),
      );
      return estimate && sign * (estimate.seedValue - estimate.resultValue);
    },
  };
}
