import { mean } from "jstat";
import type { FrontPoint } from "../../contract/front.js";
import type { ScoreMetric } from "../../contract/request.js";
import type { EvaluationResult } from "../../core/domain.js";
import { compareFitness } from "../../core/node.js";
import { computeGain, computeRelativeGain } from "../../core/objectives.js";
import { applyScorecard, type MetricValues } from "../../domains/scorecard.js";
import { createRandom } from "../../util/random.js";
import { type Challenger, type Opponent, Pretest } from "../pretest.js";
import { applyChange, FIRST_ANALYSIS_PAIRS, isRaceOver, MAX_PAIRS, takeRaceAlpha } from "../race.js";
import type { SearchContext } from "../search-context.js";
import { toObjectiveMetric } from "../verification/metric.js";
import {
  compareSequentially,
  type GainEstimate,
  measureInRandomOrder,
  type Side,
} from "../verification/sequential.js";
import type { ParetoFront } from "./pareto-front.js";

const MAX_OPPONENTS = 3;
/** Futility ends these races later than those of one metric, so at the same error rate more would be won by luck. */
const ALPHA_SHARE = 0.5;
/** A smaller relative difference in a noisy objective is a tie, however significant it is. */
const NOISY_RESOLUTION = 0.01;
/** An objective is exact once its values have repeated in this many pairs. On a coarse scale, fewer do by chance. */
const MIN_EXACT_PAIRS = 6;
/** In standard errors. */
const SEED_TOLERANCE_ERRORS = 3;

type Sample = Record<Side, MetricValues>;

/** Decides, where an objective is noisy, which of a challenger's differences from the front are real. */
export class FrontRaceRunner {
  /** The objectives whose repeated values were equal in every race, and those whose values were not. */
  readonly #isNoisyByName = new Map<string, boolean>();
  readonly #raceCounts = new Map<string, number>();
  #pairCount = 0;
  readonly pretest: Pretest;

  constructor(
    private readonly search: SearchContext,
    private readonly front: ParetoFront,
  ) {
    this.pretest = new Pretest(search, front.objectives.map(toObjectiveMetric));
  }

  /** Whether the challenger beats the latest measurements of the point that is nearest to dominating it. */
  async beatsRecentSamples(challenger: Challenger, signal: AbortSignal): Promise<boolean> {
    const opponent = this.#findOpponent(challenger.first.values);
    return opponent !== undefined && this.pretest.beatsRecentSamples(challenger, opponent, signal);
  }

  /**
   * Races the challenger against the points that are nearest to dominating it, and against the best node if it
   * would replace that. Returns its failure, or `first` with the last opponent's value in each noisy objective
   * in which they do not clearly differ.
   */
  async runRaces(challenger: Challenger, signal: AbortSignal): Promise<EvaluationResult> {
    const { state, config, candidates } = this.search;
    const racedHashes = new Set([challenger.codeHash]);
    let result: EvaluationResult = challenger.first;
    for (let raceCount = 0; result.ok && (raceCount === 0 || this.front.admits(result.values)); raceCount++) {
      const opponent = this.#findOpponent(result.values);
      if (!opponent || racedHashes.has(opponent.codeHash) || raceCount === MAX_OPPONENTS) break;
      racedHashes.add(opponent.codeHash);
      result = await this.#runRace(challenger, opponent, signal);
    }
    // Values that were derived from another point's can beat the best node's by the errors of both.
    for (let { best } = state; best && result.ok && !racedHashes.has(best.codeHash); { best } = state) {
      const { fitness } = applyScorecard(config.scoring.scorecard, result.values, state.nodes[0]!.values!);
      if (compareFitness(fitness, best.fitness) <= 0 || !candidates.tryGet(best.codeHash)) break;
      racedHashes.add(best.codeHash);
      result = await this.#runRace(challenger, best, signal);
    }
    return result;
  }

  /** Noise can't explain a lead in an exact objective, so points that it leads in one come last. */
  #findOpponent(values: MetricValues): FrontPoint | undefined {
    const { objectives, points } = this.front;
    const ranked = points.map((point) => {
      const leads = objectives.map((objective) => computeRelativeGain(objective, values, point.values));
      const hasExactLead = objectives.some(
        ({ name }, index) => leads[index]! > 0 && this.#isNoisyByName.get(name) === false,
      );
      return { point, rank: Number(hasExactLead), lead: Math.max(...leads) };
    });
    ranked.sort((a, b) => a.rank - b.rank || a.lead - b.lead);
    return ranked.find(({ point }) => this.search.candidates.tryGet(point.codeHash))?.point;
  }

  async #runRace(challenger: Challenger, opponent: Opponent, signal: AbortSignal): Promise<EvaluationResult> {
    const { search, pretest } = this;
    const { objectives } = this.front;
    const { codeHash, first } = challenger;
    const values = { ...first.values };
    const isPromising = await pretest.testChallenger(challenger, opponent, signal);
    if (isPromising === false) {
      for (const objective of objectives)
        if (computeGain(objective, values, opponent.values) > 0)
          values[objective.name] = opponent.values[objective.name]!;
      return { ...first, values };
    }
    if (isPromising !== true) return isPromising;
    const alpha = ALPHA_SHARE * takeRaceAlpha(this.#raceCounts, opponent.codeHash);
    const random = createRandom(search.config.randomSeed, "race", codeHash);
    const deadline = performance.now() + search.config.verification.maxSeconds * 1000;
    const samples: Sample[] = [];
    let failure: EvaluationResult | undefined;
    const getSample = async (index: number): Promise<Sample | undefined> => {
      if (index < samples.length || failure) return samples[index];
      const { seed, result } = await measureInRandomOrder(random, (side) =>
        pretest.takeSample(side === "seed" ? opponent.codeHash : codeHash, signal),
      );
      if (!result.ok) failure = result;
      if (!seed.ok || !result.ok) return undefined;
      samples.push({ seed: seed.values, result: result.values });
      this.#pairCount++;
      return samples[index];
    };
    await getSample(0);
    await getSample(1);

    const seedValues = search.state.nodes[0]!.values!;
    const isExact = ({ name, unit }: ScoreMetric): boolean =>
      unit === undefined &&
      !this.#isNoisyByName.get(name) &&
      samples.every(
        ({ seed, result }) => seed[name] === opponent.values[name] && result[name] === first.values[name],
      );
    while (this.#pairCount < MIN_EXACT_PAIRS && objectives.some(isExact))
      if (!(await getSample(samples.length))) break;
    const noisyObjectives = objectives.filter((objective) => !isExact(objective));
    for (const objective of objectives) this.#isNoisyByName.set(objective.name, !isExact(objective));
    const hasExactLead = objectives.some(
      (objective) => isExact(objective) && computeGain(objective, values, opponent.values) > 0,
    );
    // A loss matters only beside a lead, so the objectives that seem to lead are compared first.
    const getMeanGain = (objective: ScoreMetric): number =>
      mean(samples.map(({ seed, result }) => computeRelativeGain(objective, result, seed)));
    let hasLead = hasExactLead;
    for (const objective of noisyObjectives.toSorted((a, b) => getMeanGain(b) - getMeanGain(a))) {
      const { name } = objective;
      let pairCount = 0;
      const { verdict, estimate } = await compareSequentially({
        metric: toObjectiveMetric(objective),
        alpha: alpha / noisyObjectives.length,
        minPairs: FIRST_ANALYSIS_PAIRS,
        maxPairs: MAX_PAIRS,
        measureRound: async () => {
          const sample = await getSample(pairCount++);
          return sample && [{ seed: sample.seed[name]!, result: sample.result[name]! }];
        },
        shouldStop: (gain, count) =>
          count >= samples.length &&
          isRaceOver(
            search,
            { ...gain, value: hasLead ? Math.abs(gain.value) : gain.value },
            count,
            deadline,
          ),
      });
      if (!estimate) continue;
      values[name] = applyChange(opponent.values[name]!, estimate.seedValue, estimate.resultValue);
      const gain = computeRelativeGain(objective, values, opponent.values);
      // The race of a challenger without a lead ends before its loss is significant.
      const isUntestedLoss = !hasLead && gain < 0;
      if (Math.abs(gain) < NOISY_RESOLUTION || (verdict === "inconclusive" && !isUntestedLoss))
        values[name] = opponent.values[name]!;
      else if (gain > 0) hasLead = true;
      else if (this.#isAtSeedValue(objective, values, opponent, estimate)) values[name] = seedValues[name]!;
    }
    return failure ?? { ...first, values };
  }

  /** A challenger that only lacks the opponent's gain must not count as worse than the seed by noise. */
  #isAtSeedValue(
    objective: ScoreMetric,
    values: MetricValues,
    opponent: Opponent,
    estimate: GainEstimate,
  ): boolean {
    const seedValues = this.search.state.nodes[0]!.values!;
    const { standardError, isLogarithmic, resultValue } = estimate;
    const relativeError = isLogarithmic ? standardError : standardError / (Math.abs(resultValue) || 1);
    const loss = -computeRelativeGain(objective, values, seedValues);
    const tolerance = Math.max(NOISY_RESOLUTION, SEED_TOLERANCE_ERRORS * relativeError);
    return computeGain(objective, opponent.values, seedValues) > 0 && loss > 0 && loss < tolerance;
  }
}
