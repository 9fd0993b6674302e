import type { ScoringConfig } from "../config/run-config.js";
import type { ProbeResult } from "../contract/summary.js";
import { type Candidate, joinSources } from "../core/candidate.js";
import { type Domain, type EvaluationResult, getDiagnostics, getVisibleRole } from "../core/domain.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import type { Fitness } from "../core/node.js";
import { assertScoreIsNotMean } from "../domains/imported-metrics.js";
import { getSeedSamples, selectIsolation } from "../domains/isolation.js";
import { applyScorecard, isRawScorecard, type MetricValues } from "../domains/scorecard.js";
import { FatalRunError } from "../util/errors.js";
import { formatNumber } from "../util/text.js";
import { getUnclippedScore, type SeedSample, sampleSeed } from "./noise.js";
import { assertSeedIsRepairable, describeSeedFailure } from "./seed-failure.js";
import { resolveMetric } from "./verification/metric.js";

const SEED_SAMPLE_COUNT = 4;
/** The control plane waits 300 s for an answer. */
export const PROBE_TIME_BUDGET_MS = 260_000;
/** Scales the noise, so that floating-point error never decides a tie between noise and loss. */
const ROUNDING_TOLERANCE = 1 + 1e-9;

/** `loss` is the seed's score minus the candidate's, and `noise` the seed's spread in the same units. */
interface SeedComparison {
  score: number;
  loss: number;
  noise: number;
}

/**
 * Checks that the scoring ranks a degraded seed below the seed. Rejects with a `FatalRunError` that names the fix.
 * It skips the repeats of the seed, and then the import check, if they would end after `deadline` (`performance.now()`).
 */
export async function probeScoring(
  config: ScoringConfig,
  domain: Domain,
  signal: AbortSignal,
  deadline: number,
): Promise<ProbeResult> {
  const { scorecard, mode, seedRepair } = config;
  if (!joinSources(domain.seed).trim())
    throw new FatalRunError("The seed is blank: set baseline_code to a first version that can be scored.");
  const startedAt = performance.now();
  let evaluationCount = 0;
  const hasTimeFor = (count: number): boolean =>
    performance.now() + (count * (performance.now() - startedAt)) / evaluationCount < deadline;
  // Python parses the seed in a second fork server, whose startup then overlaps that of the first.
  const probeCandidates = domain.createProbeCandidates(signal);
  const [selection] = await Promise.all([
    selectIsolation(domain, config, signal),
    probeCandidates.catch(() => {}),
  ]);
  const knownResults = getSeedSamples(selection);
  evaluationCount = knownResults.length;
  const evaluateOnGate = async (candidate: Candidate): Promise<EvaluationResult> => {
    evaluationCount++;
    return (await domain.evaluate(candidate, domain.cases.gate, signal, { isolation: selection?.mode }))
      .aggregate;
  };
  const sampled = await sampleSeed(
    scorecard,
    SEED_SAMPLE_COUNT,
    async () => knownResults.pop() ?? evaluateOnGate(domain.seed),
    // One more sample, the degraded copy and the import check.
    { hasTimeForSample: () => hasTimeFor(3) },
  );
  const { result } = sampled;
  const invalidSeedResult = { baseline: 0, worsened: null, flat: false, label: "none" };
  if (!result.ok) {
    await assertSeedIsRepairable(result, config, domain, evaluateOnGate, signal);
    return { ...invalidSeedResult, seedError: describeSeedFailure(result) };
  }
  assertScoreIsNotMean(result);
  const seed = result.values;
  const { fitness, violation } = applyScorecard(scorecard, seed, seed);
  const baseline = fitness.score;
  if (violation && seedRepair !== "never") return { ...invalidSeedResult, seedError: violation.message };
  if (violation)
    throw new FatalRunError(`The seed is invalid; fix it or relax the limit. ${violation.message}`);
  if (baseline >= (scorecard.solvedThreshold ?? Infinity)) {
    const metric = isRawScorecard(scorecard) ? resolveMetric(scorecard).description : undefined;
    const seedValue = new MetricFormatter(metric).formatScore(baseline);
    throw new FatalRunError(
      `The seed already scores ${seedValue}, which reaches solvedThreshold (${scorecard.solvedThreshold}): make the scoring harder, or raise the threshold.`,
    );
  }

  assertGainIsPossible(config, seed);

  /** Returns undefined if `candidate` is invalid. */
  const compareCandidate = async (candidate: Candidate): Promise<SeedComparison | undefined> => {
    const other = await evaluateOnGate(candidate);
    if (!other.ok && other.isInfrastructureError)
      throw new FatalRunError(`The probe could not finish: ${other.error}`);
    const assessment = other.ok ? applyScorecard(scorecard, other.values, seed) : undefined;
    return assessment && !assessment.violation
      ? compareWithSeed(assessment.fitness, fitness, sampled)
      : undefined;
  };
  const { degraded, label, importError, createVariant } = await probeCandidates;
  const degradation = await compareCandidate(degraded);
  const passed = { baseline, worsened: degradation?.score ?? null, flat: false, label };
  // This service computes a dataset's metric, which ranks predictions however poor the seed's are.
  if (mode === "dataset_metric") return passed;
  if (degradation?.loss === 0 && degradation.noise === 0) {
    // The seed may be as poor as its degraded copy, so the tie alone says nothing about the scoring.
    const variant = hasTimeFor(1) ? await createVariant?.() : undefined;
    const variantComparison = variant && (await compareCandidate(variant));
    if (variantComparison && variantComparison.loss !== 0) return passed;
    // Tests whose failure messages depend on the candidate can be made to pass.
    if (variant && mode === "test_gate" && hasTimeFor(2)) {
      const cases = domain.cases[getVisibleRole(domain.cases)];
      const getFeedback = async (candidate: Candidate): Promise<string | undefined> =>
        getDiagnostics((await domain.evaluate(candidate, cases, signal)).aggregate);
      if ((await getFeedback(degraded)) !== (await getFeedback(variant))) return passed;
    }
    if (!scorecard.criteria.every(({ id, direction }) => direction === "maximize" && seed[id] === 0))
      return { ...passed, flat: true };
    const note = `The seed and a degraded copy (${label}) both score 0, so the probe can't tell whether the scoring can rank.`;
    return { ...passed, note };
  }
  if (degradation && degradation.loss <= degradation.noise) return { ...passed, flat: true };
  if (degradation && degradation.noise >= degradation.loss / 2) {
    throw new FatalRunError(
      `The seed's score varies by ${formatNumber(degradation.noise)} between measurements, and degrading it (${label}) lowers the score by only ${formatNumber(degradation.loss)}: reduce the noise with more shards or fixed random seeds.`,
    );
  }
  const importErrorComparison = importError && hasTimeFor(1) && (await compareCandidate(importError));
  if (importErrorComparison && importErrorComparison.loss <= importErrorComparison.noise) {
    throw new FatalRunError(
      "A candidate that raises on import scores like the seed: make the evaluator report it as invalid, rather than fall back on other code.",
    );
  }
  return passed;
}

/** Throws if the seed has the optimum of every criterion. A script's metrics have no known optimum. */
function assertGainIsPossible({ mode, scorecard }: ScoringConfig, seed: MetricValues): void {
  if (mode !== "test_gate" && mode !== "dataset_metric" && mode !== "llm_judge") return;
  if (scorecard.criteria.some(({ id, direction }) => seed[id] !== (direction === "maximize" ? 1 : 0))) return;
  const messages = {
    test_gate: "passes every test in the gate groups, which rank candidates. Add tests that it fails",
    dataset_metric: "predicts every row of the gate shards. Check that no column reveals the target",
    llm_judge: "gets the judge's highest grade. Make the rubric stricter",
  };
  throw new FatalRunError(`No gain is possible: the seed already ${messages[mode]}.`);
}

/** As in a search, compares clipped scores, and unclipped ones only if the difference is within the noise. */
function compareWithSeed(
  other: Fitness,
  seed: Fitness,
  { spread, clippedSpread }: SeedSample,
): SeedComparison {
  const { score } = other;
  const loss = seed.score - score;
  const noise = clippedSpread * ROUNDING_TOLERANCE;
  if (loss < 0 || loss > 2 * noise) return { score, loss, noise };
  return {
    score,
    loss: getUnclippedScore(seed) - getUnclippedScore(other),
    noise: spread * ROUNDING_TOLERANCE,
  };
}
