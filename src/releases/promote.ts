import { setMaxListeners } from "node:events";
import { rm } from "node:fs/promises";
import { toRunConfig } from "../config/to-run-config.js";
import type { RunRequest } from "../contract/request.js";
import type { PromoteRequest, Promotion, PromotionEvidence } from "../contract/targets.js";
import { type Fingerprint, omitFileKeys } from "../core/fingerprint.js";
import { selectIsolation, withIsolation } from "../domains/isolation.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import { sha256 } from "../util/hash.js";
import { type BestCandidate, loadBestCandidate, type PromotionContext } from "./context.js";
import { assertFingerprintMatches, GateError, runPromotionChecks } from "./promotion-checks.js";
import { type PromotionAttempt, recordRejection } from "./rejection.js";
import { scanProgram } from "./scan/scan.js";
import {
  buildRequestFromSnapshot,
  computePromotionFingerprint,
  ignoreLogFiles,
  stageTask,
} from "./scoring.js";
import {
  loadScoringSnapshot,
  removeUnusedSnapshots,
  saveScoringSnapshot,
  type TargetDirectory,
} from "./targets/directory.js";
import { readTargetState, runTransaction, type Transaction, withEntryReader } from "./targets/ledger.js";
import {
  type GenerationState,
  getCurrentGeneration,
  getCurrentGenerationState,
  type LedgerEntryOfType,
  type ProgramReference,
  type TargetFingerprint,
  type TargetState,
  type VerifiedCandidate,
} from "./targets/state.js";
import { assertNotPaused } from "./targets/target-store.js";

/** Checks a run's best candidate, then makes it live or pending approval. Records a `Refusal`, and rejects with it. */
export async function promoteRun(
  context: PromotionContext,
  name: string,
  promotion: PromoteRequest,
): Promise<Promotion> {
  const { targets } = context;
  const attempt: PromotionAttempt = {
    program: { source: "", origin: { searchId: promotion.search_id, nodeIndex: 0 } },
    hasJudge: promotion.judge !== undefined,
  };
  const outcome = await attemptPromotion(context, name, promotion, attempt).catch(async (error) => {
    await recordRejection(targets, name, attempt, error);
    throw error instanceof FatalRunError ? new Refusal("scoring_failed", error.message) : error;
  });
  return { outcome, target: await targets.describeAfterUpdate(name) };
}

/** Updates `attempt` as it proceeds. */
async function attemptPromotion(
  context: PromotionContext,
  name: string,
  promotion: PromoteRequest,
  attempt: PromotionAttempt,
): Promise<Promotion["outcome"]> {
  const { runs, targets } = context;
  const directory = targets.getDirectory(name);
  const state = await readTargetState(directory);
  assertNotPaused(name, state);
  const stored = await loadBestCandidate(runs, promotion.search_id, promotion.node_index);
  const { searchId, nodeIndex } = stored;
  attempt.program = { source: sha256(stored.code), origin: { searchId, nodeIndex } };
  const comparable = await ignoreLogFiles(runs, stored, directory, state);
  const plan = await planPromotion(directory, state, comparable, attempt.program);
  const { bestCandidate, original } = plan;
  const { terms } = state;
  const parameters = { target: name, original, judge: promotion.judge };
  const runRequest = promotion.request ?? bestCandidate.request;
  const tempPath = await directory.allocateTempPath();
  try {
    const scoring = terms
      ? await loadScoringSnapshot(directory, terms.inputs)
      : await stageTask(context, directory, tempPath, { ...bestCandidate, request: runRequest }, parameters);
    const request = buildRequestFromSnapshot(scoring, parameters);
    const { evidence, fingerprint, comparison } = await evaluatePromotion(
      context,
      directory,
      request,
      plan,
      attempt,
    );

    await directory.saveSource(bestCandidate.code);
    if (!terms) await directory.saveSource(original);
    const { language } = request;
    const targetFingerprint = terms ?? {
      ...fingerprint,
      language,
      suffix: bestCandidate.suffix,
      inputs: await saveScoringSnapshot(directory, tempPath),
    };
    const { hours, uses, max_failure_rate: maxFailureRate } = promotion.probation;
    const candidate = { ...plan.program, evidence, probation: { hours, uses, maxFailureRate } };
    return await runTransaction(directory, targets.clock, (transaction) =>
      commitPromotion(transaction, name, plan, targetFingerprint, candidate, comparison),
    );
  } finally {
    await rm(tempPath, { recursive: true, force: true });
    if (!terms) await removeUnusedSnapshots(directory, await readTargetState(directory));
  }
}

/** Performs the checks that do not use the held-out shards. */
async function planPromotion(
  directory: TargetDirectory,
  state: TargetState,
  bestCandidate: BestCandidate,
  program: ProgramReference,
): Promise<PromotionPlan> {
  const { code, seed } = bestCandidate;
  // `evaluatePromotion` compares the files, since a target of version 0.1.0 may have credential files that the run lacks.
  if (state.terms)
    assertMatchesTarget(omitFileKeys(bestCandidate.fingerprint), omitFileKeys(state.terms.parts), directory);
  const against = getCurrentGeneration(state);
  const readSource = async (generation?: GenerationState): Promise<string> =>
    generation ? directory.readSource(generation.source) : seed;
  const original = await readSource(state.generations[0]);
  const current = await readSource(getCurrentGenerationState(state));
  if (code === current) {
    const description = against === undefined ? "its seed" : `generation ${against}`;
    throw new GateError({ gate: "improvement" }, `The run's best candidate is ${description}, unchanged.`);
  }
  assertNotRolledBack(directory.name, state, program);
  return { bestCandidate, currentGeneration: against, original, current, program };
}

function assertMatchesTarget(run: Fingerprint, target: Fingerprint, { name }: TargetDirectory): void {
  assertFingerprintMatches(
    run,
    target,
    (labels) => `The run's scoring differs from that of the target ${name} in: ${labels}.`,
  );
}

/** A rolled-back program would pass the checks again, so a repeated command would undo the rollback. */
function assertNotRolledBack(name: string, { generations }: TargetState, { source }: ProgramReference): void {
  const generation = generations.findLastIndex((entry) => entry.source === source);
  if (!generations[generation]?.rolledBack) return;
  const advice = `To make it live again, roll ${name} back to generation ${generation}.`;
  throw new Refusal(
    "conflict",
    `The run's best candidate is generation ${generation}, which was rolled back. ${advice}`,
  );
}

/** A compare-and-swap: the evidence is valid only if the generation that it was compared with is still current. */
function commitPromotion(
  { state, record }: Transaction,
  name: string,
  { bestCandidate, program, currentGeneration }: PromotionPlan,
  terms: TargetFingerprint,
  candidate: VerifiedCandidate,
  comparison: string,
): Promotion["outcome"] {
  assertNotPaused(name, state);
  if (getCurrentGeneration(state) !== currentGeneration) {
    const reason = `${name} changed to generation ${getCurrentGeneration(state)} during the evaluation. Promote again to compare with that generation.`;
    throw new Refusal("conflict", reason);
  }
  assertNotRolledBack(name, state, program);
  const origin = { searchId: bestCandidate.searchId, nodeIndex: 0 };
  if (!state.terms) record({ type: "created", terms, source: sha256(bestCandidate.seed), origin });
  const capabilities = new Set(candidate.evidence.findings!.map(({ capability }) => capability));
  const needs = [...capabilities.difference(new Set(state.granted))];
  const isHeld = needs.length > 0 || candidate.evidence.verification!.verdict === "inconclusive";
  if (isHeld) record({ type: "held", needs, comparison, ...candidate });
  else record({ type: "promoted", generation: state.generations.length, ...candidate });
  return isHeld ? "held" : "promoted";
}

/** The programs that a promotion compares. */
interface PromotionPlan {
  bestCandidate: BestCandidate;
  program: ProgramReference;
  /** Undefined for a first promotion. */
  currentGeneration: number | undefined;
  current: string;
  original: string;
}

/**
 * Runs the promotion checks. Records the use of the held-out shards before them.
 * A comparison that the ledger has a verdict for is not repeated, since a repeat could pass by chance.
 */
function evaluatePromotion(
  { runs, targets, signal: callerSignal, local }: PromotionContext,
  directory: TargetDirectory,
  request: RunRequest,
  { bestCandidate, program, current, currentGeneration = 0 }: PromotionPlan,
  attempt: PromotionAttempt,
): Promise<{
  evidence: PromotionEvidence;
  fingerprint: Pick<TargetFingerprint, "hash" | "parts">;
  comparison: string;
}> {
  const options = { log: local?.log, stored: { fingerprint: bestCandidate.fingerprint } };
  return runs.useDomain(request, callerSignal, options, async (domain, signal) => {
    // Each concurrent job of the verification listens to `signal`.
    setMaxListeners(0, signal);
    const fingerprint = computePromotionFingerprint(request, domain);
    assertMatchesTarget(bestCandidate.fingerprint, fingerprint.parts, directory);
    const state = await readTargetState(directory);
    const comparison = sha256(
      [state.terms?.hash ?? fingerprint.hash, sha256(current), program.source].join(),
    );
    const span = state.verdicts?.[comparison];
    const previous =
      span && (await withEntryReader(directory, (read) => read<LedgerEntryOfType<"held" | "refused">>(span)));
    if (previous?.type === "refused") throw new Refusal("gate_failed", previous.reason, previous.failure);
    if (previous)
      return { evidence: { ...previous.evidence, against: currentGeneration }, fingerprint, comparison };
    const heldOutUse = await runTransaction(directory, targets.clock, ({ state, record }) => {
      const termsHash = state.terms?.hash ?? fingerprint.hash;
      record({ type: "trial", termsHash, ...program });
      return state.trials[termsHash]!;
    });
    attempt.comparison = comparison;
    const { verification, seed } = bestCandidate;
    // A result that never ran in the run may have lacked a sandbox grant.
    const runVerification =
      current === seed && verification?.resultValue !== undefined ? verification : undefined;
    const programs = { candidate: bestCandidate.code, current, against: currentGeneration };
    const isolation = bestCandidate.isolation ?? (await selectIsolation(domain, {}, signal))?.mode;
    const evidence = await runPromotionChecks(
      withIsolation(domain, isolation),
      toRunConfig({ ...request, score_metric: bestCandidate.metric }),
      { ...programs, heldOutUse, runVerification },
      signal,
    );
    const findings = await scanProgram(bestCandidate.code, domain, runs.sandboxes, signal);
    return { evidence: { ...evidence, findings }, fingerprint, comparison };
  });
}
