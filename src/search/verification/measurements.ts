import { mean } from "jstat";
import type { Candidate } from "../../core/candidate.js";
import { type CaseSet, type Evaluation, STAGE_METRIC } from "../../core/domain.js";
import type { EvaluationFailure } from "../../domains/jobs.js";
import type { MetricValues } from "../../domains/scorecard.js";
import { FatalRunError } from "../../util/errors.js";
import type { Random } from "../../util/random.js";
import type { ComparisonMetric } from "./metric.js";
import { measureInRandomOrder, type SampledPair, type Side } from "./sequential.js";

/** Bounds the evaluations of one round, for an evaluator that reports only totals. */
const MAX_CASE_BLOCKS = 16;

export type EvaluationPair = Record<Side, Evaluation>;

export interface MeasurementOptions extends Record<Side, Candidate> {
  evaluate(candidate: Candidate, cases: CaseSet): Promise<Evaluation>;
  metric: ComparisonMetric;
  random: Random;
}

/** Evaluates two candidates in pairs, and converts the evaluations to values of the metric. */
export class PairSampler {
  /** The reference of relative scales. It must be set before any conversion. */
  baseline: MetricValues = {};
  /** The first failure of the result on cases that the seed passed. */
  failure: string | undefined;

  constructor(private readonly options: MeasurementOptions) {}

  evaluatePair(cases: CaseSet): Promise<EvaluationPair> {
    const { options } = this;
    return measureInRandomOrder(options.random, (side) => options.evaluate(options[side], cases));
  }

  getValue(values: MetricValues): number {
    return this.options.metric.getValue(values, this.baseline);
  }

  /** Returns undefined if either evaluation failed, and then sets `failure` if only the result is at fault. */
  toPair({
    seed: { aggregate: seed },
    result: { aggregate: result },
  }: EvaluationPair): SampledPair | undefined {
    if (!seed.ok) return undefined;
    if (!result.ok) {
      if (!isMeasurementError(result)) this.failure ??= result.errorSummary;
      return undefined;
    }
    const [seedStage = 0, resultStage = 0] = [seed.values[STAGE_METRIC], result.values[STAGE_METRIC]];
    if (resultStage < seedStage) this.failure ??= `It is dropped after stage ${resultStage}.`;
    return { seed: this.getValue(seed.values), result: this.getValue(result.values) };
  }

  /** Like `toPair`, with `blockDifferences` if the evaluations have a result for each block or case. */
  toPairWithBlocks(evaluations: EvaluationPair): SampledPair | undefined {
    const pair = this.toPair(evaluations);
    const seedValues = pair && this.#getBlockValues(evaluations.seed);
    if (!seedValues) return pair;
    const resultValues = this.#getBlockValues(evaluations.result)!;
    return { ...pair, blockDifferences: resultValues.map((value, index) => value - seedValues[index]!) };
  }

  /**
   * Measures one pair on each block, in order, and omits a block on which an evaluation fails.
   * `isConcurrent` runs a pair's evaluations at once, which is valid only for a deterministic metric.
   */
  async measureBlocks(
    blocks: readonly CaseSet[],
    shouldStop: (pairCount: number) => boolean = () => false,
    isConcurrent = false,
  ): Promise<SampledPair[]> {
    const pairs: SampledPair[] = [];
    for (const [caseIndex, block] of blocks.entries()) {
      if (this.failure !== undefined || shouldStop(pairs.length)) break;
      const pair = this.toPair(
        await (isConcurrent ? this.#evaluateConcurrently(block) : this.evaluatePair(block)),
      );
      if (pair) pairs.push({ ...pair, caseIndex });
    }
    return pairs;
  }

  async #evaluateConcurrently(cases: CaseSet): Promise<EvaluationPair> {
    const { options } = this;
    const [seed, result] = await Promise.all([
      options.evaluate(options.seed, cases),
      options.evaluate(options.result, cases),
    ]);
    return { seed, result };
  }

  #getBlockValues({ aggregate, splitByBlock }: Evaluation): number[] | undefined {
    if (!aggregate.ok || !splitByBlock) return undefined;
    const blocks = splitByBlock();
    // A pseudo-value may be outside its metric's range, so the score is linearized around the aggregate.
    return blocks.map((block) => {
      const shifted = Object.entries(aggregate.values).map(([id, value]) => [
        id,
        value + ((block[id] ?? value) - value) / blocks.length,
      ]);
      const value = this.getValue(aggregate.values);
      return value + (this.getValue(Object.fromEntries(shifted)) - value) * blocks.length;
    });
  }
}

/** Divides `cases` into blocks whose sizes differ by at most 1. */
export function divideCases({ role, ids }: CaseSet): CaseSet[] {
  const groups = Map.groupBy(ids, (_, index) => index % MAX_CASE_BLOCKS);
  return [...groups.values()].map((group) => ({ role, ids: group }));
}

/** Returns `blockCount` if the evaluator's total is nearer to the sum of the blocks' values than to their mean, or else 1. */
export function inferTotalScale(total: SampledPair, pairs: SampledPair[], blockCount: number): number {
  const computeDistance = (scale: number): number =>
    Math.abs(total.seed - scale * mean(pairs.map(({ seed }) => seed))) +
    Math.abs(total.result - scale * mean(pairs.map(({ result }) => result)));
  return computeDistance(blockCount) < computeDistance(1) ? blockCount : 1;
}

/** A judge's outage or disagreement is not evidence about the program, so it rejects with a `FatalRunError`. */
export function assertMeasured({ aggregate }: Evaluation): void {
  if (!aggregate.ok && isMeasurementError(aggregate)) throw new FatalRunError(aggregate.errorSummary);
}

function isMeasurementError({ isInfrastructureError, kind }: EvaluationFailure): boolean {
  return isInfrastructureError === true || kind === "judge_error";
}
