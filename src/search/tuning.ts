import { compareFitness, type SearchNode } from "../core/node.js";
import type { ProgramNode, ProposalContext } from "../core/proposer.js";
import { createRandom } from "../util/random.js";
import type { EvaluationCache } from "./evaluation-cache.js";
import { type NodeResult, toNodeResult } from "./node-result.js";
import type { SearchContext } from "./search-context.js";

/** Tuning starts only if its time is at least this long, and suffices for `MIN_EVALUATIONS`. */
const MIN_TUNING_MS = 2000;
const [MIN_EVALUATIONS, MAX_EVALUATIONS] = [10, 64];
const MAX_CONSECUTIVE_FAILURES = 20;

/** What one expansion has measured in this execution. */
export interface ExpansionTimes {
  /** The total for its proposal and repairs. */
  proposalMs: number;
  /** Its last evaluation. */
  evaluationMs: number;
}

/** A new best is tuned. So is a draft or an idea, which would otherwise be compared with a tuned best. */
export function isWorthTuning(
  { config, state, proposer }: SearchContext,
  { fitness, operator }: NodeResult,
  { proposalMs, evaluationMs }: ExpansionTimes,
): boolean {
  if (config.loop.tuneTimeRatio * proposalMs < Math.max(MIN_TUNING_MS, MIN_EVALUATIONS * evaluationMs))
    return false;
  // Under noise the tuner would select lucky measurements, and a judge's evaluations cost tokens.
  if (!proposer.tuner || !fitness || state.isNoisy || config.scoring.mode === "llm_judge") return false;
  // Tuning raises the score, so it would move a trade-off away from its region of a Pareto front.
  const isNewDesign = !state.front && (operator === "draft" || operator === "idea");
  return isNewDesign || compareFitness(fitness, state.best?.fitness) > 0;
}

/** Tunes the numeric literals of the valid `result` before its node is committed, so that tuning uses no expansion. */
export async function tuneResult(
  search: SearchContext,
  evaluations: EvaluationCache,
  context: ProposalContext,
  result: NodeResult,
  { proposalMs }: ExpansionTimes,
): Promise<NodeResult> {
  const { config, cancellation } = search;
  const timeLimitMs = config.loop.tuneTimeRatio * proposalMs;
  try {
    const { best, evaluationCount } = await climbLiterals(search, evaluations, context, result, timeLimitMs);
    if (evaluationCount === 0) return result;
    const confirmed = await evaluations.evaluateOnGate(best.codeHash!, cancellation.evaluationSignal);
    const tuned = toNodeResult(evaluations, search.candidates.put(best.candidate), confirmed);
    const tuning = { evaluationCount, untunedScore: result.fitness!.score };
    return {
      ...result,
      ...(compareFitness(tuned.fitness, result.fitness) > 0 && tuned),
      tuning,
    } as NodeResult;
  } catch (error) {
    // A stop keeps the model's own version, which is already scored.
    if (cancellation.evaluationSignal.aborted) return result;
    throw error;
  }
}

/** Hill climbing with the proposer's tuner. Its nodes are never committed; only their evaluations are recorded. */
async function climbLiterals(
  { proposer, candidates, cancellation, config }: SearchContext,
  evaluations: EvaluationCache,
  context: ProposalContext,
  result: NodeResult,
  timeLimitMs: number,
): Promise<{ best: ProgramNode; evaluationCount: number }> {
  const deadline = performance.now() + timeLimitMs;
  const random = createRandom(config.randomSeed, "tune", context.iteration);
  const position = { index: context.nodes.length, iteration: context.iteration, depth: 0 };
  let best: ProgramNode = { ...position, ...result, candidate: candidates.get(result.codeHash!) };
  let siblings: SearchNode[] = [];
  let evaluationCount = 0;
  while (
    evaluationCount < MAX_EVALUATIONS &&
    siblings.length < MAX_CONSECUTIVE_FAILURES &&
    best.fitness!.score < config.limits.targetScore &&
    performance.now() < deadline &&
    !cancellation.proposalSignal.aborted
  ) {
    const tunerContext = { ...context, parent: best, siblings, random };
    const proposal = await proposer.tuner!.propose(tunerContext, cancellation.proposalSignal);
    if (!("candidate" in proposal)) break;
    const { candidate, memo } = proposal;
    const reference = candidates.put(candidate);
    const evaluation = await evaluations.getOrEvaluate(
      reference.codeHash,
      "gate",
      cancellation.evaluationSignal,
    );
    const node = { ...position, ...toNodeResult(evaluations, reference, evaluation), memo };
    evaluationCount++;
    if (compareFitness(node.fitness, best.fitness) > 0) [best, siblings] = [{ ...node, candidate }, []];
    else siblings.push(node);
  }
  return { best, evaluationCount };
}
