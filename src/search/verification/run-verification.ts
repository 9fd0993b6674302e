import type { Evaluation, EvaluationResult } from "../../core/domain.js";
import type { ValidNode } from "../../core/node.js";
import type { VerifiedResult } from "../../storage/records.js";
import { getErrorMessage, ModelAccessError } from "../../util/errors.js";
import { createRandom } from "../../util/random.js";
import type { EvaluationCache } from "../evaluation-cache.js";
import { getExhaustedBudget, type SearchContext } from "../search-context.js";
import { resolveMetric } from "./metric.js";
import { type VerificationOptions, verifyGain } from "./verify.js";

export type VerifiedNode = Pick<ValidNode, "codeHash" | "values">;

/** The budget of one of several verifications. Only that of the run's result logs messages. */
interface VerificationShare {
  comparisonCount: number;
  maxSeconds: number;
  isResult: boolean;
}

/**
 * Verifies `node` against the seed, once for each candidate: a resume reads the verdict from the journal.
 * Returns undefined if the run was stopped, or if nothing could be measured.
 */
export async function verifyResult(
  search: SearchContext,
  evaluations: EvaluationCache,
  node: VerifiedNode,
  share?: VerificationShare,
): Promise<VerifiedResult | undefined> {
  const { state, cancellation, config } = search;
  const { codeHash } = node;
  // The caller revokes the judge's token before it posts a stop.
  const isJudgeRevoked =
    cancellation.stop && !cancellation.stop.finish && config.scoring.mode === "llm_judge";
  if (state.verifiedResults.has(codeHash) || isJudgeRevoked || cancellation.testSignal.aborted)
    return state.verifiedResults.get(codeHash);
  try {
    const isSeed = codeHash === state.nodes[0]!.codeHash;
    const result = await (isSeed
      ? describeUnchangedSeed(search, evaluations, node)
      : compareWithSeed(search, evaluations, node, share));
    search.record({ type: "verified", codeHash, result });
    return result;
  } catch (error) {
    // A resume verifies it, once the judge is available.
    if (error instanceof ModelAccessError) throw error;
    if (!cancellation.testSignal.aborted)
      search.log("warn", `The result could not be verified: ${getErrorMessage(error)}`);
    return undefined;
  }
}

async function compareWithSeed(
  search: SearchContext,
  evaluations: EvaluationCache,
  node: VerifiedNode,
  share: VerificationShare | undefined,
): Promise<VerifiedResult> {
  const { state, cancellation, config, domain, candidates } = search;
  const isJudged = config.scoring.mode === "llm_judge";
  const isBudgetExhausted = (): boolean =>
    (cancellation.stop !== undefined && !cancellation.stop.finish) ||
    (isJudged && getExhaustedBudget(search) !== undefined);
  if (isJudged && domain.cases.test.ids.length === 0 && isBudgetExhausted())
    throw new Error("the run's budget is spent. Raise it and resume.");
  const { comparisonCount, maxSeconds = config.verification.maxSeconds, isResult = true } = share ?? {};
  if (isResult && state.isNoisy && !isBudgetExhausted())
    search.log(
      "info",
      `Verifying the gain in repeated measurements, for up to ${config.verification.maxSeconds} s.`,
    );
  const { verification, results } = await verifyGain({
    ...{ cases: domain.cases, isBudgetExhausted, comparisonCount },
    config: { ...config, verification: { ...config.verification, maxSeconds } },
    seed: domain.seed,
    result: candidates.get(node.codeHash),
    evaluate: createEvaluator(search),
    random: createRandom(config.randomSeed, "verify", node.codeHash),
    isNoisy: state.isNoisy || (state.confirmedHashes.has(node.codeHash) ? false : undefined),
    allowsConcurrency: config.loop.workers > 1,
    gateValues: { seed: state.nodes[0]!.values, result: node.values },
  });
  if (!verification.heldOut || !isResult) return { verification };
  return {
    verification,
    bestTestScore: scoreTestResult(search, evaluations, results.result, "the best candidate"),
    seedTestScore: scoreTestResult(search, evaluations, results.seed, "the seed"),
  };
}

async function describeUnchangedSeed(
  search: SearchContext,
  evaluations: EvaluationCache,
  { values }: VerifiedNode,
): Promise<VerifiedResult> {
  const { config, domain, state } = search;
  const heldOut = domain.cases.test.ids.length > 0;
  const result = heldOut
    ? (await createEvaluator(search)(domain.seed, domain.cases.test)).aggregate
    : undefined;
  const score = result && scoreTestResult(search, evaluations, result, "the best candidate");
  const metric = resolveMetric(config.scoring.scorecard, config.verification.scoreMetric);
  const value = result?.ok === false ? undefined : metric.getValue(result?.values ?? values, values);
  return {
    verification: {
      ...{ verdict: "inconclusive", metric: metric.description, seedValue: value, resultValue: value },
      ...{
        gain: { value: 0, interval: { low: 0, high: 0 } },
        pairCount: 0,
        pairs: [],
        heldOut,
        caseCount: 0,
      },
      deterministic: !state.isNoisy,
      notes: [
        state.front
          ? "No candidate beat the seed without giving up an objective."
          : "No candidate beat the seed, so there is no gain to verify.",
      ],
    },
    bestTestScore: score,
    seedTestScore: score,
  };
}

/** Bypasses the evaluation cache, and records a judge's usage. */
function createEvaluator({
  domain,
  state,
  cancellation,
  record,
}: SearchContext): VerificationOptions["evaluate"] {
  return async (candidate, cases): Promise<Evaluation> => {
    const options = { isolation: state.isolation?.mode };
    const evaluation = await domain.evaluate(candidate, cases, cancellation.testSignal, options);
    const { usage } = evaluation.aggregate;
    if (usage) record({ type: "spent", usage });
    return evaluation;
  };
}

function scoreTestResult(
  { log }: SearchContext,
  evaluations: EvaluationCache,
  result: EvaluationResult,
  subject: string,
): number | undefined {
  if (!result.ok) {
    log("warn", `On the test shards, ${subject} failed: ${result.error}`);
    return undefined;
  }
  const { fitness, violation } = evaluations.assessResult(result);
  if (violation) log("warn", `On the test shards, ${subject}: ${violation.message}`);
  return fitness.score;
}
