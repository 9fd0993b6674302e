import { isDeepStrictEqual } from "node:util";
import { mean } from "jstat";
import type { RunConfig } from "../../config/run-config.js";
import { isMeasuredMetric } from "../../contract/metrics.js";
import type { Estimate, GainVerification } from "../../contract/verification.js";
import type { Candidate } from "../../core/candidate.js";
import type { CaseSet, CasesByRole, EvaluationResult } from "../../core/domain.js";
import {
  applyScorecard,
  listObjectives,
  type MetricValues,
  type ScorecardResult,
} from "../../domains/scorecard.js";
import {
  assertMeasured,
  divideCases,
  type EvaluationPair,
  inferTotalScale,
  type MeasurementOptions,
  PairSampler,
} from "./measurements.js";
import { type ComparisonMetric, resolveMetric } from "./metric.js";
import { verifyObjectives } from "./objectives.js";
import { revertRandomSeeds } from "./random-seeds.js";
import { compareSequentially, computeMargin, getVerdict, type SampledPair, type Side } from "./sequential.js";

const ALPHA = 0.05;
/** Fewer pairs give no useful interval, so these are measured even beyond a time budget above 0. */
const MIN_PAIRS = 3;
const FIRST_ANALYSIS_PAIRS = 6;
const MAX_PAIRS = 256;
/** Each of a judge's pairs costs tokens. */
const MAX_JUDGE_PAIRS = 12;
/** A gain is attributed to a random seed if less than this share of it remains without that change. */
const MIN_REMAINING_GAIN_SHARE = 0.25;

export interface VerificationOptions extends Omit<MeasurementOptions, "metric"> {
  config: Pick<RunConfig, "verification"> & { scoring: Pick<RunConfig["scoring"], "scorecard" | "mode"> };
  cases: CasesByRole;
  /** The reference of relative scales and limits. The default is the seed's values on the verified cases. */
  baseline?: MetricValues;
  /** Whether earlier repeats have differed. If undefined, one more repeat decides. */
  isNoisy?: boolean;
  /** Earlier values on the gate's cases. They only reveal noise, and are never part of an estimate. */
  gateValues?: Record<Side, MetricValues | undefined>;
  /** An earlier pair on all held-out cases. If the first pair equals it, no repeat is needed to rule out noise. */
  heldOutPair?: SampledPair;
  /** Whether `evaluate` may be called for both candidates at once. */
  allowsConcurrency?: boolean;
  /** Whether a budget other than `verification.maxSeconds` forbids more measurements. */
  isBudgetExhausted?(): boolean;
  /** The number of comparisons that share the error rate, this one included. The default is 1. */
  comparisonCount?: number;
}

export interface VerificationOutcome {
  verification: GainVerification;
  /** The first evaluation of each candidate on all verified cases. */
  results: Record<Side, EvaluationResult>;
  /** The values that relative scales and limits referred to. */
  baseline: MetricValues;
  /** The constraints that the candidates violate. The seed's counts only if it also does on the gate's cases. */
  violations: Partial<Record<Side, ScorecardResult["violation"]>>;
}

type Findings = Pick<GainVerification, "verdict"> & Partial<GainVerification>;

/** Compares `result` with `seed` in new measurements: on the test cases if there are any, or else on the gate's. */
export async function verifyGain(options: VerificationOptions): Promise<VerificationOutcome> {
  const { scoring, verification } = options.config;
  const objectives = listObjectives(scoring.scorecard);
  return objectives
    ? verifyObjectives(options, objectives, verifyMetric)
    : verifyMetric(options, resolveMetric(scoring.scorecard, verification.scoreMetric));
}

async function verifyMetric(
  options: VerificationOptions,
  metric: ComparisonMetric,
): Promise<VerificationOutcome> {
  const outcome = await new Verifier(options, metric).verify();
  const { verification } = outcome;
  const { verdict, gain, notes } = verification;
  const reverted = gain && revertRandomSeeds(options.seed, options.result);
  if (!reverted || !(await isGainFromRandomSeed(options, metric, reverted, verification))) return outcome;
  notes.unshift("The result differs in effect only by its random seed, so another seed may lose the gain.");
  verification.randomSeedOnly = true;
  if (verdict === "improved") verification.verdict = "inconclusive";
  return outcome;
}

async function isGainFromRandomSeed(
  options: VerificationOptions,
  metric: ComparisonMetric,
  reverted: Candidate,
  { verdict, gain, deterministic }: GainVerification,
): Promise<boolean> {
  if (isDeepStrictEqual(reverted.files, options.seed.files)) return true;
  if (verdict !== "improved" || options.isBudgetExhausted?.()) return false;
  const verifier = new Verifier(
    {
      ...options,
      result: reverted,
      isNoisy: !deterministic,
      gateValues: undefined,
    },
    metric,
  );
  const { gain: remaining } = (await verifier.verify()).verification;
  return remaining !== undefined && remaining.value < MIN_REMAINING_GAIN_SHARE * gain!.value;
}

class Verifier {
  readonly #metric: ComparisonMetric;
  readonly #sampler: PairSampler;
  readonly #cases: CaseSet;
  readonly #isHeldOut: boolean;
  /** A judge's cases are repeats of one grading. */
  readonly #isJudged: boolean;
  readonly #deadline: number;
  readonly #alpha: number;
  readonly #notes: string[] = [];

  constructor(
    private readonly options: VerificationOptions,
    metric: ComparisonMetric,
  ) {
    const { scoring, verification } = options.config;
    this.#metric = metric;
    this.#alpha = ALPHA / (options.comparisonCount ?? 1);
    this.#sampler = new PairSampler({ ...options, metric: this.#metric });
    this.#isHeldOut = options.cases.test.ids.length > 0;
    this.#cases = options.cases[this.#isHeldOut ? "test" : "gate"];
    this.#isJudged = scoring.mode === "llm_judge";
    this.#deadline = performance.now() + verification.maxSeconds * 1000;
  }

  async verify(): Promise<VerificationOutcome> {
    const { options } = this;
    const sampler = this.#sampler;
    let first = await sampler.evaluatePair(this.#cases);
    // A seed that fails makes any valid result a gain. If both fail at random, that recurs in at most 1.6% of runs.
    for (let count = 1; count < MIN_PAIRS && !first.seed.aggregate.ok && first.result.aggregate.ok; count++)
      first = await sampler.evaluatePair(this.#cases);
    assertMeasured(first.seed);
    assertMeasured(first.result);
    const [seed, result] = [first.seed.aggregate, first.result.aggregate];
    sampler.baseline =
      options.baseline ?? getValues(seed) ?? options.gateValues?.seed ?? getValues(result) ?? {};
    const violations = { seed: await this.#findSeedViolation(seed), result: this.#findViolation(result) };
    if (!this.#isHeldOut && !this.#isJudged)
      this.#notes.push("No cases were held out, so the gain was not tested on other inputs.");

    let findings: Findings = { verdict: "improved" };
    if (!result.ok || violations.result) {
      sampler.failure = result.ok ? violations.result!.message : result.errorSummary;
    } else if (!seed.ok || violations.seed) {
      const problem = seed.ok ? violations.seed!.message : seed.errorSummary;
      this.#notes.unshift(`The result is valid, and the seed is not: ${problem}`);
    } else findings = await this.#compare(first);

    const { failure } = sampler;
    const pairs = (findings.pairs ?? []).map(({ seed, result, caseIndex }) => ({ seed, result, caseIndex }));
    const verification: GainVerification = {
      metric: this.#metric.description,
      seedValue: seed.ok ? sampler.getValue(seed.values) : undefined,
      resultValue: result.ok ? sampler.getValue(result.values) : undefined,
      heldOut: this.#isHeldOut,
      caseCount: 0,
      deterministic: options.isNoisy !== true,
      ...findings,
      ...(failure !== undefined && { verdict: "worse", failure, gain: undefined, ratio: undefined }),
      pairCount: Math.max(1, pairs.length),
      pairs,
      notes:
        failure === undefined ? this.#notes : seed.ok ? [] : [`The seed fails too: ${seed.errorSummary}`],
    };
    return { verification, results: { seed, result }, violations, baseline: sampler.baseline };
  }

  #findViolation(result: EvaluationResult): ScorecardResult["violation"] {
    const { scorecard } = this.options.config.scoring;
    return result.ok ? applyScorecard(scorecard, result.values, this.#sampler.baseline).violation : undefined;
  }

  /** One violation may be noise, so the seed must repeat it. */
  async #findSeedViolation(result: EvaluationResult): Promise<ScorecardResult["violation"]> {
    const { evaluate, seed, cases } = this.options;
    return this.#findViolation(result) && this.#findViolation((await evaluate(seed, cases.gate)).aggregate);
  }

  /** Requires that both evaluations of `first` are valid. */
  async #compare(first: EvaluationPair): Promise<Findings> {
    const sampler = this.#sampler;
    const totals = [this.#toTotal(first)!];
    const isNoisy = await this.#detectNoise(totals);
    const isDivisible = this.#isHeldOut && !this.#isJudged && !totals[0]!.blockDifferences;
    const blocks = isDivisible && this.#cases.ids.length > 1 ? divideCases(this.#cases) : [];
    const pairs = await sampler.measureBlocks(
      blocks,
      (count) => !isNoisy && this.#isOutOfTime(count, MIN_PAIRS),
      !isNoisy && this.options.allowsConcurrency,
    );
    const casePairs = pairs.length > 1 ? pairs : [];
    if (!isNoisy) return this.#compareOnce(totals[0]!, casePairs, blocks.length);
    if (casePairs.length === 0) return this.#compareRepeatedly(totals, () => this.#measureTotal());
    this.#notes.push("The values are means over the held-out cases, which were measured separately.");
    const passedBlocks = casePairs.map(({ caseIndex }) => blocks[caseIndex!]!);
    const firstRound = casePairs.map((pair, caseIndex) => ({ ...pair, caseIndex }));
    return this.#compareRepeatedly(firstRound, () => sampler.measureBlocks(passedBlocks));
  }

  #toTotal(evaluations: EvaluationPair): SampledPair | undefined {
    return this.#isHeldOut ? this.#sampler.toPairWithBlocks(evaluations) : this.#sampler.toPair(evaluations);
  }

  async #measureTotal(): Promise<SampledPair[]> {
    const { role, ids } = this.#cases;
    const cases = { role, ids: this.#isJudged ? ids.slice(0, 1) : ids };
    const pair = this.#toTotal(await this.#sampler.evaluatePair(cases));
    return pair ? [pair] : [];
  }

  /** Adds to `totals` the repeat that it may need. */
  async #detectNoise(totals: SampledPair[]): Promise<boolean> {
    const { isNoisy, heldOutPair } = this.options;
    // A coarse scale often repeats a value by chance.
    if (isNoisy || this.#isJudged || isMeasuredMetric(this.#metric.description.name)) return true;
    const known = this.#isHeldOut ? undefined : this.#getKnownGatePair();
    if (known) return !hasEqualValues(known, totals[0]!);
    if (isNoisy === false || (heldOutPair && hasEqualValues(heldOutPair, totals[0]!))) return false;
    totals.push(...(await this.#measureTotal()));
    return !totals[1] || !hasEqualValues(totals[0]!, totals[1]);
  }

  #getKnownGatePair(): SampledPair | undefined {
    const { seed, result } = this.options.gateValues ?? {};
    return seed && result && { seed: this.#sampler.getValue(seed), result: this.#sampler.getValue(result) };
  }

  #isOutOfTime(pairCount: number, minPairs: number): boolean {
    return pairCount >= minPairs && performance.now() >= this.#deadline;
  }

  /** For a deterministic metric. `total` gives the gain, and the variation between cases its interval. */
  async #compareOnce(total: SampledPair, casePairs: SampledPair[], blockCount: number): Promise<Findings> {
    const sign = this.#metric.description.direction === "maximize" ? 1 : -1;
    const value = sign * (total.result - total.seed) + 0;
    const scale = casePairs.length > 0 ? inferTotalScale(total, casePairs, blockCount) : 1;
    const differences =
      total.blockDifferences ?? casePairs.map(({ seed, result }) => scale * (result - seed));
    const caseCount = differences.length > 1 ? differences.length : 0;
    const isExact = !this.#isHeldOut || (caseCount === 0 && (await this.#equalsGatePair(total)));
    const margin = isExact ? 0 : computeMargin(differences, this.#alpha);
    // The total may not be a mean or a sum, so the cases must show the gain too.
    const supportedValue = caseCount > 0 ? Math.min(value, sign * mean(differences)) : value;
    const isImproved = getVerdict({ value: supportedValue, margin }) === "improved";
    const verdict = value < 0 ? "worse" : isImproved ? "improved" : "inconclusive";
    if (isExact && this.#isHeldOut)
      this.#notes.push("The held-out values equal the search's, so the evaluator may ignore its cases.");
    else if (this.#isHeldOut && caseCount === 0) this.#notes.push(SINGLE_CASE_NOTE);
    else if (value !== 0 && Math.abs(value) <= margin)
      this.#notes.push(
        `The gain varies too much between the ${caseCount} held-out cases. Hold out more cases.`,
      );
    const pairs = casePairs.length > 0 ? casePairs : [total];
    return { verdict, gain: toEstimate(value, margin), pairs, caseCount, deterministic: true };
  }

  async #equalsGatePair(total: SampledPair): Promise<boolean> {
    const sampler = this.#sampler;
    const pair =
      this.#getKnownGatePair() ?? sampler.toPair(await sampler.evaluatePair(this.options.cases.gate));
    return pair !== undefined && hasEqualValues(pair, total);
  }

  async #compareRepeatedly(
    firstRound: SampledPair[],
    measureRound: () => Promise<SampledPair[]>,
  ): Promise<Findings> {
    const { maxSeconds } = this.options.config.verification;
    const maxPairs = this.#isJudged ? MAX_JUDGE_PAIRS : MAX_PAIRS;
    let pairCount = 0;
    let limit = `the limit of ${maxPairs} pairs was reached`;
    const findLimit = (): string | undefined => {
      if (this.#sampler.failure !== undefined) return "the result failed";
      if (this.options.isBudgetExhausted?.()) return "the run's budget was spent";
      const isOutOfTime = this.#isOutOfTime(pairCount, maxSeconds > 0 ? MIN_PAIRS : 1);
      return isOutOfTime
        ? `its ${Number(maxSeconds.toPrecision(3))} s were spent (see --verify-time)`
        : undefined;
    };
    const { verdict, estimate, pairs } = await compareSequentially({
      ...{ metric: this.#metric, alpha: this.#alpha, minPairs: FIRST_ANALYSIS_PAIRS, maxPairs },
      measureRound: async () => {
        const reachedLimit = pairCount > 0 ? findLimit() : undefined;
        const round = reachedLimit ? [] : pairCount === 0 ? firstRound : await measureRound();
        pairCount += round.length;
        if (round.length > 0) return round;
        limit = reachedLimit ?? "a measurement failed";
        return undefined;
      },
    });
    const { seedValue, resultValue, isLogarithmic, value, margin, caseCount } = estimate!;
    if (verdict === "inconclusive") this.#notes.push(`The verification ended because ${limit}.`);
    if (this.#isHeldOut && !this.#isJudged && caseCount === 0) this.#notes.push(SINGLE_CASE_NOTE);
    const toGain = (logRatio: number): number => seedValue * -Math.expm1(-logRatio);
    return {
      ...{ verdict, seedValue, resultValue, pairs, caseCount, deterministic: false },
      gain: toEstimate(value, margin, isLogarithmic ? toGain : Number),
      ratio: isLogarithmic ? toEstimate(value, margin, Math.exp) : undefined,
    };
  }
}

const SINGLE_CASE_NOTE =
  "The variation between cases was not tested: that needs at least 2 held-out cases that can be scored separately.";

function toEstimate(value: number, margin: number, transform: (value: number) => number = Number): Estimate {
  const [low, high] = [transform(value - margin), transform(value + margin)];
  return { value: transform(value), interval: Number.isFinite(high - low) ? { low, high } : undefined };
}

function hasEqualValues(a: SampledPair, b: SampledPair): boolean {
  return a.seed === b.seed && a.result === b.result;
}

function getValues(result: EvaluationResult): MetricValues | undefined {
  return result.ok ? result.values : undefined;
}
