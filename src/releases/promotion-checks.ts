import type { RunConfig } from "../config/run-config.js";
import type { Scorecard } from "../contract/scorecard.js";
import type { GateFailure, PromotionEvidence } from "../contract/targets.js";
import type { GainVerification, Verdict } from "../contract/verification.js";
import { listChanges } from "../core/candidate.js";
import type { Domain, EvaluationResult } from "../core/domain.js";
import { type Fingerprint, findChangedKeys, getKeyLabel } from "../core/fingerprint.js";
import { formatVerdict } from "../core/verdict.js";
import { applyScorecard, isRelativeScorecard, type MetricValues } from "../domains/scorecard.js";
import { assertMeasured } from "../search/verification/measurements.js";
import type { SampledPair } from "../search/verification/sequential.js";
import { verifyGain } from "../search/verification/verify.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import { parseProgramText } from "./program.js";

const VERDICTS_BY_RANK: Verdict[] = ["worse", "inconclusive", "improved"];

/** A failed promotion check. `failure.gate` names the check. */
export class GateError extends Refusal {
  constructor(
    readonly failure: GateFailure,
    reason: string,
  ) {
    super("gate_failed", `Rejected by the ${failure.gate} check. ${reason}`, failure);
  }
}

/** A generation that the candidate is compared with fails its evaluation. */
export class GenerationFailureError extends FatalRunError {}

export function createNoTestSplitError(): GateError {
  const reason =
    "Promotion requires a test split to detect overfitting, but the run has no test cases. Repeat the search with split.test of at least 1 in evolve.yaml, or testShards in a request. For an OpenEvolve or ShinkaEvolve task, make the evaluator select its cases by SCIENCE_AGENT_SHARDS, and run it with --split 2,4,4 (see docs/migrating.md).";
  return new GateError({ gate: "held_out" }, reason);
}

/** `formatReason` is called with the labels of the keys that differ. */
export function assertFingerprintMatches(
  actual: Fingerprint,
  expected: Fingerprint,
  formatReason: (labels: string) => string,
): void {
  const changed = findChangedKeys(actual, expected);
  if (changed.length > 0)
    throw new GateError({ gate: "terms", changed }, formatReason(changed.map(getKeyLabel).join(", ")));
}

interface CandidateComparison extends Pick<PromotionEvidence, "against" | "heldOutUse"> {
  candidate: string;
  current: string;
  /** The run's own verification, if that compared the same programs. A promotion's verdict is never better. */
  runVerification: GainVerification | undefined;
}

/**
 * Verifies the candidate against the current program on the test split; `domain.seed` is generation 0.
 * Throws a `GateError` if the verdict is `worse`.
 */
export async function runPromotionChecks(
  domain: Domain,
  config: RunConfig,
  { candidate, current, against, heldOutUse, runVerification }: CandidateComparison,
  signal: AbortSignal,
): Promise<PromotionEvidence> {
  const { scorecard } = config.scoring;
  const currentProgram = parseProgramText(current, domain);
  const baseline =
    listChanges(domain.seed, currentProgram).length === 0
      ? undefined
      : await evaluateBaseline(domain, scorecard, signal);
  const outcome = await verifyGain({
    ...{ config, baseline, cases: domain.cases },
    seed: currentProgram,
    result: parseProgramText(candidate, domain),
    evaluate: (program, cases) => domain.evaluate(program, cases, signal),
    random: Math.random,
    heldOutPair: runVerification && getDeterministicPair(runVerification),
    allowsConcurrency: true,
  });
  const { results, violations } = outcome;
  // It passed these shards before, so the cause may be this machine, and any candidate would then outscore it.
  if (!results.seed.ok && against > 0) {
    const advice = "Pass the sandbox grants that it needs, such as --mount, or roll it back first.";
    throw new GenerationFailureError(
      `Generation ${against} now fails on the held-out shards: ${results.seed.errorSummary}\n${advice}`,
    );
  }
  const getRank = ({ verdict }: GainVerification): number => VERDICTS_BY_RANK.indexOf(verdict);
  const verification =
    runVerification && getRank(runVerification) < getRank(outcome.verification)
      ? runVerification
      : outcome.verification;
  const getScore = (result: EvaluationResult): number | undefined =>
    result.ok ? applyScorecard(scorecard, result.values, outcome.baseline).fitness.score : undefined;
  const evidence: PromotionEvidence = {
    ...{ against, heldOutUse, verification },
    heldOut: { candidate: getScore(results.result), current: getScore(results.seed) },
    values: results.result.ok ? results.result.values : undefined,
    currentValues: results.seed.ok ? results.seed.values : undefined,
    originalViolates: against === 0 ? violations.seed?.id : undefined,
  };
  if (violations.result) {
    const { message, ...violation } = violations.result;
    throw new GateError({ gate: "constraints", violation, evidence }, `On the held-out shards: ${message}`);
  }
  if (verification.verdict !== "worse") return evidence;
  const reason =
    verification.failure === undefined
      ? `Against generation ${against}, the verdict is ${formatVerdict(verification)}.`
      : `It fails on the held-out shards: ${verification.failure}`;
  throw new GateError({ gate: "improvement", evidence }, reason);
}

/** Returns undefined unless `verification` compared one metric, without noise, on the held-out cases. */
function getDeterministicPair(verification: GainVerification): SampledPair | undefined {
  const { deterministic, heldOut, objectives, seedValue: seed, resultValue: result } = verification;
  return deterministic && heldOut && !objectives && seed !== undefined && result !== undefined
    ? { seed, result }
    : undefined;
}

/** The baseline for relative scales and limits is generation 0, so that they do not drift between generations. */
async function evaluateBaseline(
  domain: Domain,
  scorecard: Scorecard,
  signal: AbortSignal,
): Promise<MetricValues> {
  if (!isRelativeScorecard(scorecard)) return {};
  const heldOut = await domain.evaluate(domain.seed, domain.cases.test, signal);
  assertMeasured(heldOut);
  const { aggregate: result } = heldOut.aggregate.ok
    ? heldOut
    : await domain.evaluate(domain.seed, domain.cases.gate, signal);
  if (!result.ok)
    throw new GenerationFailureError(
      `Generation 0, the baseline for relative scores, fails: ${result.errorSummary}`,
    );
  return result.values;
}
