import type { ScoringConfig } from "../config/run-config.js";
import { type Candidate, joinSources } from "../core/candidate.js";
import type { Domain, EvaluationResult } from "../core/domain.js";
import type { FailureKind } from "../core/failure.js";
import type { EvaluationFailure } from "../domains/jobs.js";
import { isRelativeScorecard } from "../domains/scorecard.js";
import { FatalRunError } from "../util/errors.js";

/** The failures that a change to the seed can fix. */
const REPAIRABLE_KINDS: FailureKind[] = [
  "exception",
  "invalid_result",
  "timeout",
  "out_of_memory",
  "output_limit",
  "crash",
];
// An evaluator catches errors and reports them as text, so only their messages identify these causes.
const MISSING_MODULE = /No module named/;
const ENVIRONMENT_ERROR =
  /No such file or directory|(?:command|executable|tool|compiler) not found|not installed|\binstall(?:ation)?\b|Permission denied|Read-only file system|Connection (?:refused|error)|Network is unreachable|name resolution|resolve host|offline mode/i;
/** No value that a candidate returns causes one of these in the evaluator's own code. */
const EVALUATOR_DEFECT =
  /^(?:Syntax|Indentation|Name|Reference|FileNotFound|Permission|OS)Error at evaluator\./;

/** The seed's error, and what the evaluator printed, which is for the user only. */
export function describeSeedFailure({ error, output }: EvaluationFailure): string {
  return output ? `${error}\nThe evaluator printed:\n${output}` : error;
}

/**
 * Rejects with a `FatalRunError` unless a search may start from the seed that failed with `failure`.
 * `evaluate` scores a candidate on the gate shards.
 */
export async function assertSeedIsRepairable(
  failure: EvaluationFailure,
  config: Pick<ScoringConfig, "mode" | "scorecard" | "seedRepair">,
  domain: Domain,
  evaluate: (candidate: Candidate) => Promise<EvaluationResult>,
  signal: AbortSignal,
): Promise<void> {
  const { mode, scorecard, seedRepair } = config;
  const createError = (advice = ""): FatalRunError =>
    new FatalRunError(`The seed can't be scored: ${describeSeedFailure(failure)}${advice && `\n${advice}`}`);
  const isRepairable =
    seedRepair !== "never" &&
    // A test suite's cases are those that ran for the seed.
    mode !== "test_gate" &&
    REPAIRABLE_KINDS.includes(failure.kind) &&
    !failure.isInfrastructureError &&
    joinSources(domain.seed).trim() !== "";
  if (!isRepairable) throw createError();
  if (isRelativeScorecard(scorecard))
    throw createError("The scorecard is relative to the seed's values, so the seed must have a score.");
  if (seedRepair === "always") return;

  const isEvaluatorAtFault =
    failure.isEvaluatorError ||
    MISSING_MODULE.test(failure.error) ||
    EVALUATOR_DEFECT.test(failure.errorSummary) ||
    (await isIndependentOfCandidate(failure, domain, evaluate, signal));
  if (isEvaluatorAtFault)
    throw createError(
      "The cause seems to be the evaluator or its environment. To search for a repair of the seed anyway, pass --repair-seed always.",
    );
}

/** Compares `failure` with that of an unrelated program. */
async function isIndependentOfCandidate(
  failure: EvaluationFailure,
  domain: Domain,
  evaluate: (candidate: Candidate) => Promise<EvaluationResult>,
  signal: AbortSignal,
): Promise<boolean> {
  const environmentLines = describeSeedFailure(failure)
    .split("\n")
    .filter((line) => ENVIRONMENT_ERROR.test(line));
  // A working evaluator may give the same verdict, such as "wrong answer", for all incorrect programs.
  const isVerdict = failure.kind === "invalid_result";
  if (isVerdict && environmentLines.length === 0) return false;
  const { importError, degraded } = await domain.createProbeCandidates(signal);
  let control = await evaluate(importError ?? degraded);
  // The error on import may come before the evaluator's own checks.
  if (isVerdict && importError && !control.ok && control.kind === "exception")
    control = await evaluate(degraded);
  if (control.ok) return false;
  const controlLines = describeSeedFailure(control).split("\n");
  return isVerdict
    ? environmentLines.some((line) => controlLines.includes(line))
    : control.error === failure.error;
}
