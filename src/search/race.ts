import { mean } from "jstat";
import type { EvaluationResult } from "../core/domain.js";
import { compareFitness, type Fitness, type ValidNode } from "../core/node.js";
import { applyScorecard, type MetricValues } from "../domains/scorecard.js";
import { createRandom } from "../util/random.js";
import { type Challenger, Pretest } from "./pretest.js";
import { getExhaustedBudget, type SearchContext } from "./search-context.js";
import { type ComparisonMetric, resolveMetric } from "./verification/metric.js";
import { compareSequentially, type GainEstimate, measureInRandomOrder } from "./verification/sequential.js";

/** Each race is another chance to win by luck, so an incumbent's n-th has the first one's error rate over n^1.5. */
const [FIRST_RACE_ALPHA, ALPHA_DECAY_EXPONENT] = [0.04, 1.5];
const MIN_ALPHA = 0.001;
export const FIRST_ANALYSIS_PAIRS = 4;
/** The time budget does not end a race before this many pairs. */
const MIN_PAIRS_ON_TIMEOUT = 5;
export const MAX_PAIRS = 24;
/** A challenger is dropped once its t statistic is at most this much for each pair after the second. */
const FUTILITY_SLOPE = 0.08;

export const RACE_NOTICE =
  "a candidate becomes the best only if it is clearly better in repeated measurements.";

/** Decides, on a noisy metric, whether a challenger replaces the best node (the incumbent). */
export class RaceRunner {
  readonly #metric: ComparisonMetric;
  readonly pretest: Pretest;
  /** By the incumbent's code hash. */
  readonly #raceCounts = new Map<string, number>();

  constructor(private readonly search: SearchContext) {
    const { scoring, verification } = search.config;
    this.#metric = resolveMetric(scoring.scorecard, verification.scoreMetric);
    this.pretest = new Pretest(search, [this.#metric]);
  }

  /** Whether the challenger beats the best node's latest measurements, which drift may have moved from its values. */
  beatsRecentSamples(challenger: Challenger, signal: AbortSignal): Promise<boolean> {
    return this.pretest.beatsRecentSamples(challenger, this.search.state.best!, signal);
  }

  /**
   * Measures the challenger and `best` in new pairs, if it passes the pretest. Returns its failure, or `first` with
   * values that differ from those of `best` as the pairs did. They beat those of `best` only if it is clearly better.
   */
  async runRace(challenger: Challenger, best: ValidNode, signal: AbortSignal): Promise<EvaluationResult> {
    const { search, pretest } = this;
    const { codeHash, first } = challenger;
    const isPromising = await pretest.testChallenger(challenger, best, signal);
    if (isPromising === false) return { ...first, values: this.#capValues(first.values, best) };
    if (isPromising !== true) return isPromising;
    const random = createRandom(search.config.randomSeed, "race", codeHash);
    const deadline = performance.now() + search.config.verification.maxSeconds * 1000;
    const samples: { seed: MetricValues; result: MetricValues }[] = [];
    let failure: EvaluationResult | undefined;
    const { verdict } = await compareSequentially({
      metric: this.#metric,
      alpha: takeRaceAlpha(this.#raceCounts, best.codeHash),
      minPairs: FIRST_ANALYSIS_PAIRS,
      maxPairs: MAX_PAIRS,
      measureRound: async () => {
        const { seed, result } = await measureInRandomOrder(random, (side) =>
          pretest.takeSample(side === "seed" ? best.codeHash : codeHash, signal),
        );
        if (!result.ok) failure = result;
        if (!seed.ok || !result.ok) return undefined;
        samples.push({ seed: seed.values, result: result.values });
        return [{ seed: this.#getValue(seed.values), result: this.#getValue(result.values) }];
      },
      shouldStop: (estimate, pairCount) => isRaceOver(search, estimate, pairCount, deadline),
    });
    if (failure) return failure;
    const { criteria } = search.config.scoring.scorecard;
    const values = { ...first.values };
    for (const { id } of samples.length > 0 ? criteria : []) {
      const means = [
        mean(samples.map(({ seed }) => seed[id]!)),
        mean(samples.map(({ result }) => result[id]!)),
      ];
      values[id] = applyChange(best.values[id]!, means[0]!, means[1]!);
    }
    return { ...first, values: verdict === "improved" ? values : this.#capValues(values, best) };
  }

  /** Returns values that tie with those of `best` if `values` would beat them. */
  #capValues(values: MetricValues, best: ValidNode): MetricValues {
    if (compareFitness(this.#getFitness(values), best.fitness) <= 0) return values;
    const weighted = this.search.config.scoring.scorecard.criteria.filter(({ weight }) => weight > 0);
    return { ...values, ...Object.fromEntries(weighted.map(({ id }) => [id, best.values[id]!])) };
  }

  #getValue(values: MetricValues): number {
    return this.#metric.getValue(values, this.search.state.nodes[0]!.values ?? values);
  }

  #getFitness(values: MetricValues): Fitness {
    const { config, state } = this.search;
    return applyScorecard(config.scoring.scorecard, values, state.nodes[0]!.values ?? values).fitness;
  }
}

/** Counts a race against `opponentHash` in `raceCounts`, and returns its error rate. */
export function takeRaceAlpha(raceCounts: Map<string, number>, opponentHash: string): number {
  const raceCount = (raceCounts.get(opponentHash) ?? 0) + 1;
  raceCounts.set(opponentHash, raceCount);
  return Math.max(MIN_ALPHA, FIRST_RACE_ALPHA / raceCount ** ALPHA_DECAY_EXPONENT);
}

/** Whether more pairs are futile, or beyond `deadline` or the run's budget. */
export function isRaceOver(
  search: SearchContext,
  { value, standardError }: GainEstimate,
  pairCount: number,
  deadline: number,
): boolean {
  return (
    (pairCount >= 2 && value <= FUTILITY_SLOPE * (pairCount - 2) * standardError) ||
    (pairCount >= MIN_PAIRS_ON_TIMEOUT &&
      (performance.now() >= deadline || getExhaustedBudget(search) !== undefined))
  );
}

/** Changes `value` as `from` changed to `to`: by their ratio, which cancels drift, unless `from` is near 0. */
export function applyChange(value: number, from: number, to: number): number {
  const drift = value / from;
  return drift > 0.1 && drift < 10 ? to * drift : to + (value - from);
}
