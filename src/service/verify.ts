import type { RunConfig } from "../config/run-config.js";
import type { RunRequest } from "../contract/request.js";
import type { GainVerification, VerifyRequest } from "../contract/verification.js";
import { type Candidate, listChanges } from "../core/candidate.js";
import type { CaseSet, Domain, Evaluation } from "../core/domain.js";
import { addUsage, NO_USAGE } from "../core/model.js";
import { selectIsolation } from "../domains/isolation.js";
import { createPathMatcher, type PathMatcher } from "../domains/repository/sources.js";
import { applyRequest, assertEditable } from "../search/steering/submission.js";
import { verifyGain } from "../search/verification/verify.js";
import { Refusal } from "../util/errors.js";
import { truncateMiddle } from "../util/text.js";

type TaskFields = Pick<RunRequest, "scorecard" | "task_files">;

/** Matches the paths, from the task's directory, that a change may touch. */
export function createEditableMatcher({ scorecard, task_files: taskFiles }: TaskFields): PathMatcher {
  const { measure } = scorecard.criteria[0]!;
  if (measure.kind === "repository") return createPathMatcher(measure.sources, "sources");
  const seedPath = measure.kind === "test_gate" ? measure.entrypoint[0] : taskFiles?.seed;
  return (path) => seedPath === undefined || `/${seedPath}`.endsWith(`/${path}`);
}

/** Verifies the seed of `domain` with `change` against that seed. Changes to other files are left out. */
export async function verifyChange(
  request: TaskFields,
  change: VerifyRequest,
  domain: Domain,
  config: RunConfig,
  signal: AbortSignal,
): Promise<GainVerification> {
  const { candidate, ignoredPaths } = applyEditableChanges(
    domain.seed,
    change,
    createEditableMatcher(request),
  );
  const ignoredList = truncateMiddle(ignoredPaths.join(", "), 500);
  if (listChanges(domain.seed, candidate).length === 0) {
    const detail =
      ignoredList && ` These paths, from the task's directory, are not editable: ${ignoredList}.`;
    throw new Refusal("invalid_request", `There is nothing to verify: no editable file changes.${detail}`);
  }
  assertEditable(candidate, domain.seed, domain.promptContext.repository);
  const isolation = (await selectIsolation(domain, config.scoring, signal))?.mode;
  let usage = NO_USAGE;
  const evaluate = async (program: Candidate, cases: CaseSet): Promise<Evaluation> => {
    const evaluation = await domain.evaluate(program, cases, signal, { isolation });
    usage = addUsage(usage, evaluation.aggregate.usage);
    return evaluation;
  };
  // A run's result has passed the gate's cases. A change that fails them is compared on those.
  const { gate, test } = domain.cases;
  const failsGate = test.ids.length > 0 && !(await evaluate(candidate, gate)).aggregate.ok;
  const cases = failsGate ? { ...domain.cases, test: { ...test, ids: [] } } : domain.cases;
  const { verification } = await verifyGain({
    ...{ config, cases, evaluate, seed: domain.seed, result: candidate, random: Math.random },
    isBudgetExhausted: () => usage.tokens >= config.limits.maxTokens || usage.cents >= config.limits.maxCents,
  });
  if (isolation === "shared")
    verification.notes.push("The change ran in the evaluator's process, where it could falsify a score.");
  if (ignoredPaths.length === 0) return verification;
  verification.notes.push(`Changes to files that are not editable were left out: ${ignoredList}.`);
  return { ...verification, ignoredPaths };
}

function applyEditableChanges(
  seed: Candidate,
  { code, files, patch }: VerifyRequest,
  isEditable: PathMatcher,
): { candidate: Candidate; ignoredPaths: string[] } {
  const ignoredPaths = new Set<string>();
  const shouldApply = (paths: string[]): boolean => {
    if (paths.some(isEditable)) return true;
    for (const path of paths) ignoredPaths.add(path);
    return false;
  };
  const entries = files && Object.entries(files).filter(([path]) => shouldApply([path]));
  const candidate =
    entries?.length === 0
      ? seed
      : applyRequest({ code, patch, files: entries && Object.fromEntries(entries) }, seed, shouldApply);
  return { candidate, ignoredPaths: [...ignoredPaths] };
}
