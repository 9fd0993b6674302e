import type { Minimization } from "../../contract/minimization.js";
import { type CandidateDiff, type Edit, groupIntoHunks } from "./candidate-diff.js";
import {
  type ComparatorOptions,
  createExactComparator,
  createPairedComparator,
  getSubsetKey,
  type Measure,
} from "./comparator.js";
import { Reducer } from "./reducer.js";

/** The share of each budget after which no more lines are reverted, so that contributions can still be measured. */
const LINE_REDUCTION_SHARE = 0.8;
const DEFAULT_MAX_EVALUATIONS = { exact: 100, noisy: 500 };

export interface MinimizationProblem extends Pick<ComparatorOptions, "metric" | "random"> {
  diff: CandidateDiff;
  /** Returns the metric's value for the seed with `edits`, or undefined if that candidate is invalid. */
  evaluate(
    edits: readonly Edit[],
    role: "gate" | "rollout",
    signal: AbortSignal,
  ): Promise<number | undefined>;
  /** Whether there are rollout cases. A reduction must not fail them, or lose what the winner gains on them. */
  hasRolloutCases: boolean;
  /** The values that the search measured. `seedValue` is undefined if the seed is invalid. */
  seedValue: number | undefined;
  winnerValue: number;
  isNoisy: boolean;
  maxEvaluations: number | undefined;
  maxSeconds: number;
  signal: AbortSignal;
}

class BudgetExhaustedError extends Error {
  constructor(readonly limit: Minimization["limit"]) {
    super();
  }
}

/** Finds the edits that the gain or the checks need, and measures their contributions. */
export async function minimizeDiff(
  problem: MinimizationProblem,
): Promise<{ edits: readonly Edit[]; minimization: Minimization }> {
  const { diff, metric, seedValue, maxSeconds } = problem;
  const startedAt = performance.now();
  let { isNoisy } = problem;
  let [evaluationCount, budgetShare] = [0, 1];
  let limit: Minimization["limit"];

  const getMaxEvaluations = (): number =>
    problem.maxEvaluations ?? DEFAULT_MAX_EVALUATIONS[isNoisy ? "noisy" : "exact"];
  const evaluate = async (edits: readonly Edit[], role: "gate" | "rollout"): Promise<number | undefined> => {
    if (evaluationCount >= getMaxEvaluations() * budgetShare) throw new BudgetExhaustedError("evaluations");
    const remainingMs = startedAt + maxSeconds * 1000 * budgetShare - performance.now();
    if (remainingMs <= 0) throw new BudgetExhaustedError("seconds");
    evaluationCount++;
    const deadline = new AbortController();
    using _timer = setTimeout(() => deadline.abort(), Math.min(remainingMs, 2 ** 30));
    try {
      return await problem.evaluate(edits, role, AbortSignal.any([problem.signal, deadline.signal]));
    } catch (error) {
      throw deadline.signal.aborted && !problem.signal.aborted ? new BudgetExhaustedError("seconds") : error;
    }
  };
  const runWithinBudget = (work: () => Promise<void>): Promise<void> =>
    work().catch((error) => {
      if (!(error instanceof BudgetExhaustedError)) throw error;
      limit ??= error.limit;
    });

  const rolloutValues = new Map<string, Promise<number | undefined>>();
  const measureRollout: Measure = (edits) =>
    rolloutValues.getOrInsertComputed(getSubsetKey(edits), () => evaluate(edits, "rollout"));
  const options: ComparatorOptions = {
    ...problem,
    winner: diff.edits,
    measure: (edits) => evaluate(edits, "gate"),
    estimateEvaluationsLeft() {
      const affordableCount = (evaluationCount * maxSeconds * 1000) / (performance.now() - startedAt);
      return Math.min(getMaxEvaluations(), affordableCount) - evaluationCount;
    },
    async passesChecks(edits) {
      const expected = problem.hasRolloutCases ? await measureRollout(diff.edits) : undefined;
      if (expected === undefined) return true;
      const value = await measureRollout(edits);
      if (value === undefined) return false;
      return isNoisy || (metric.description.direction === "maximize" ? value >= expected : value <= expected);
    },
  };

  let reducer = new Reducer(diff, undefined);
  let canCompare = false;
  await runWithinBudget(async () => {
    // The winner may be noisy although the seed is not.
    isNoisy ||= (await evaluate(diff.edits, "gate")) !== problem.winnerValue;
    const comparator = isNoisy
      ? await createPairedComparator(options, seedValue !== undefined)
      : createExactComparator(options, problem.winnerValue, seedValue);
    canCompare = comparator !== undefined;
    reducer = new Reducer(diff, comparator);
    if (canCompare) {
      await reducer.revertHunks();
      budgetShare = LINE_REDUCTION_SHARE;
      await reducer.revertLines();
    }
    if (!canCompare || reducer.hasUndecidedHunk) limit = "noise";
  });
  budgetShare = 1;
  if (canCompare) await runWithinBudget(() => reducer.measureContributions());
  const { name, unit } = metric.description;
  const originalHunkCount = groupIntoHunks(diff.edits).length;
  return {
    edits: reducer.kept,
    minimization: {
      metric: name,
      unit,
      originalHunkCount,
      evaluationCount,
      limit,
      hunks: reducer.describeKeptHunks(),
    },
  };
}
