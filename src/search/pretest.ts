import { median } from "jstat";
import { LRUCache } from "lru-cache";
import { isMeasuredMetric } from "../contract/metrics.js";
import { type EvaluationResult, getTimedResult } from "../core/domain.js";
import type { ValidNode } from "../core/node.js";
import type { MetricValues } from "../domains/scorecard.js";
import type { SearchContext } from "./search-context.js";
import type { ComparisonMetric } from "./verification/metric.js";

// A race takes several pairs, so a challenger is first compared with its opponent's earlier measurements, in a
// sequential probability ratio test. That only decides who races: a race uses new pairs, so its error rate holds.

/** A candidate's level is the median of this many of its latest samples. */
const LEVEL_SAMPLE_COUNT = 5;
const MAX_SAMPLE_COUNT = 32;
const MAX_SAMPLED_CANDIDATES = 256;
/** The standard deviation of normal noise, as a multiple of the median distance from a neighbor, or from the median. */
const DEVIATION_FACTORS = { neighbor: 1.048, median: 1.483 };
/**
 * The bounds on a timing's relative deviation. Two builds of one program can differ by the lower, however steady each
 * is. The upper keeps a burst of load from hiding a large gain.
 */
const [MIN_TIMING_DEVIATION, MAX_TIMING_DEVIATION] = [0.01, 0.1];

/**
 * The settings for a proposal that takes no longer than an evaluation, and for an expensive one. Leads are in standard
 * deviations of the opponent's measurements. After `maxTrailingCount` candidates in a row trail an opponent, it is
 * measured again, in case the machine has slowed down.
 */
const CHEAP_SETTINGS = { requiredLead: 1.5, maxTrailingCount: 6 };
const EXPENSIVE_SETTINGS = { requiredLead: -1, maxTrailingCount: 2 };
/** A proposal is expensive if it takes as long as this many evaluations. */
const EXPENSIVE_PROPOSAL_RATIO = 30;
/** A faster proposal counts as free, so that a search with an instant proposer does not depend on the clock. */
const MIN_PROPOSAL_SECONDS = 1;
/** Each further measurement must add this much to the sum of the leads: half of the smallest gain of interest. */
const LEAD_PER_MEASUREMENT = 0.5;
/** A sum that exceeds the required one by this much needs no further measurement. */
const DECISIVE_SURPLUS = 3;
const MAX_PRETEST_MEASUREMENTS = 4;

export type ValidEvaluation = Extract<EvaluationResult, { ok: true }>;
export type Opponent = Pick<ValidNode, "codeHash" | "values">;

export interface Challenger {
  codeHash: string;
  first: ValidEvaluation;
  /** What it would cost to propose another candidate. */
  proposalSeconds: number;
}

/** Keeps the repeated measurements of one execution, and drops the challengers that they show not to be worth a race. */
export class Pretest {
  /** By code hash. `samples` are oldest first. */
  readonly #histories = new LRUCache<string, { samples: MetricValues[]; trailingCount: number }>({
    max: MAX_SAMPLED_CANDIDATES,
    memoMethod: () => ({ samples: [], trailingCount: 0 }),
  });

  /** A challenger needs a lead in one of `metrics`. */
  constructor(
    private readonly search: SearchContext,
    private readonly metrics: ComparisonMetric[],
  ) {}

  /** Whether a metric is a timing, or is measured by the sandbox. */
  get expectsNoise(): boolean {
    return this.metrics.some(({ isTiming, description }) => isTiming || isMeasuredMetric(description.name));
  }

  addSample(codeHash: string, values: MetricValues): void {
    const history = this.#histories.memo(codeHash);
    history.samples = [...history.samples, values].slice(-MAX_SAMPLE_COUNT);
  }

  /** Calls `evaluateAgain`, and keeps a valid result as a sample. */
  async takeSample(codeHash: string, signal: AbortSignal): Promise<EvaluationResult> {
    const result = await evaluateAgain(this.search, codeHash, signal);
    if (result.ok) this.addSample(codeHash, result.values);
    return result;
  }

  /** Whether the challenger beats the opponent's latest measurements. It must be called for each new candidate. */
  async beatsRecentSamples(
    challenger: Challenger,
    opponent: Opponent,
    signal: AbortSignal,
  ): Promise<boolean> {
    const history = this.#histories.memo(opponent.codeHash);
    const hasLead = (): boolean =>
      this.#computeLeads(challenger.first.values, opponent).some((lead) => lead > 0);
    history.trailingCount = hasLead() ? 0 : history.trailingCount + 1;
    const maxTrailingCount = getSetting("maxTrailingCount", challenger);
    if (history.trailingCount >= maxTrailingCount && this.search.candidates.tryGet(opponent.codeHash)) {
      history.trailingCount = 0;
      // Only a majority of the latest samples moves the level.
      for (let count = 0; count < LEVEL_SAMPLE_COUNT / 2; count++) {
        const result = await evaluateAgain(this.search, opponent.codeHash, signal);
        if (!result.ok) break;
        const hasSlowedDown = this.#computeLeads(result.values, opponent).some((lead) => lead < -1);
        this.addSample(opponent.codeHash, result.values);
        if (!hasSlowedDown) break;
      }
    }
    return hasLead();
  }

  /** Returns whether the challenger should race `opponent`, or the failure of one of its measurements. */
  async testChallenger(
    challenger: Challenger,
    opponent: Opponent,
    signal: AbortSignal,
  ): Promise<boolean | EvaluationResult> {
    const { codeHash, first } = challenger;
    const requiredLead = getSetting("requiredLead", challenger);
    let surpluses = this.#computeLeads(first.values, opponent).map((lead) =>
      lead > 0 ? lead - requiredLead : 0,
    );
    for (let count = 1; ; count++) {
      const surplus = Math.max(...surpluses);
      if (surplus <= 0) return false;
      if (surplus > DECISIVE_SURPLUS || count === MAX_PRETEST_MEASUREMENTS) return true;
      const result = await this.takeSample(codeHash, signal);
      if (!result.ok) return result;
      surpluses = this.#computeLeads(result.values, opponent).map((lead, index) =>
        surpluses[index]! > 0 ? surpluses[index]! + lead - LEAD_PER_MEASUREMENT : 0,
      );
    }
  }

  /** For each metric, the lead of `values` over the opponent's level. Without known noise, any difference is infinite. */
  #computeLeads(values: MetricValues, opponent: Opponent): number[] {
    const { samples } = this.#histories.memo(opponent.codeHash);
    const baseline = this.search.state.nodes[0]!.values ?? opponent.values;
    return this.metrics.map(({ getValue, isTiming, description }) => {
      const measured = [values, ...(samples.length > 0 ? samples : [opponent.values])].map((each) =>
        getValue(each, baseline),
      );
      const isLogarithmic = isTiming && measured.every((each) => each > 0);
      const [value, ...history] = isLogarithmic ? measured.map(Math.log) : measured;
      let deviation = estimateDeviation(history);
      if (isLogarithmic)
        deviation = Math.min(MAX_TIMING_DEVIATION, Math.max(MIN_TIMING_DEVIATION, deviation));
      const difference = value! - median(history.slice(-LEVEL_SAMPLE_COUNT));
      return difference && ((description.direction === "maximize" ? 1 : -1) * difference) / deviation;
    });
  }
}

/** Evaluates a candidate on the gate's cases, bypassing the cache. */
export async function evaluateAgain(
  { domain, candidates, state }: SearchContext,
  codeHash: string,
  signal: AbortSignal,
): Promise<EvaluationResult> {
  const options = { isolation: state.isolation?.mode };
  return getTimedResult(await domain.evaluate(candidates.get(codeHash), domain.cases.gate, signal, options));
}

/** Interpolates between the settings, by the logarithm of the proposal's time in evaluations. */
function getSetting(name: keyof typeof CHEAP_SETTINGS, { proposalSeconds, first }: Challenger): number {
  const ratio =
    proposalSeconds < MIN_PROPOSAL_SECONDS ? 1 : Math.max(1, proposalSeconds / (first.seconds ?? 0));
  const weight = Math.min(1, Math.log(ratio) / Math.log(EXPENSIVE_PROPOSAL_RATIO));
  return (1 - weight) * CHEAP_SETTINGS[name] + weight * EXPENSIVE_SETTINGS[name];
}

/**
 * The smaller of two robust estimates of the standard deviation: drift inflates one, and an outlier among three values
 * the other. An estimate that is too low leads to races, whose samples correct it.
 */
function estimateDeviation(values: number[]): number {
  if (values.length < 2) return 0;
  const center = median(values);
  return Math.min(
    DEVIATION_FACTORS.neighbor *
      median(values.slice(1).map((value, index) => Math.abs(value - values[index]!))),
    DEVIATION_FACTORS.median * median(values.map((value) => Math.abs(value - center))),
  );
}
