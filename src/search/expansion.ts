import { createCandidate, findPathError } from "../core/candidate.js";
import { addUsage, NO_USAGE } from "../core/model.js";
import {
  compareFitness,
  getProposalOrigin,
  type NodeFailure,
  type ProposalMetadata,
  type SearchNode,
} from "../core/node.js";
import type { FailedAttempt, ProgramNode, Proposal, ProposalContext } from "../core/proposer.js";
import { isRawScorecard } from "../domains/scorecard.js";
import type { StoredProposal } from "../storage/records.js";
import { createRandom } from "../util/random.js";
import type { EvaluationCache } from "./evaluation-cache.js";
import { type NodeResult, toNodeResult, truncateSummary } from "./node-result.js";
import { getExhaustedBudget, type SearchContext } from "./search-context.js";
import type { Expansion } from "./state.js";
import { type ExpansionTimes, isWorthTuning, tuneResult } from "./tuning.js";

/** Proposes, evaluates and repairs, and returns the best attempt. Recorded proposals are used before new ones. */
export async function runExpansion(
  search: SearchContext,
  evaluations: EvaluationCache,
  expansion: Expansion,
): Promise<NodeResult> {
  const times: ExpansionTimes = { proposalMs: 0, evaluationMs: 0 };
  let attempt = await findBestAttempt(search, evaluations, expansion, times);
  if (isWorthTuning(search, attempt, times))
    attempt = await tuneResult(
      search,
      evaluations,
      createProposalContext(search, evaluations, expansion),
      attempt,
      times,
    );
  const usages = expansion.proposals.flatMap(({ usage }) => usage ?? []);
  return usages.length > 0 ? { ...attempt, usage: usages.reduce(addUsage, NO_USAGE) } : attempt;
}

async function findBestAttempt(
  search: SearchContext,
  evaluations: EvaluationCache,
  expansion: Expansion,
  times: ExpansionTimes,
): Promise<NodeResult> {
  const { cancellation, proposer, config } = search;
  const { iteration, proposals } = expansion;
  let context: ProposalContext | undefined;
  const requestProposal = async (): Promise<Proposal> => {
    cancellation.proposalSignal.throwIfAborted();
    const seedIndex = search.state.countProposedBefore(iteration);
    const additionalSeed = config.loop.additionalSeeds[seedIndex];
    if (additionalSeed !== undefined && proposals.length === 0) {
      const summary = `Seed ${seedIndex + 2}`;
      return { candidate: createCandidate(additionalSeed), operator: "seed", base: 0, summary, final: true };
    }
    context ??= createProposalContext(search, evaluations, expansion);
    if (proposals.length === 0) return proposer.propose(context, cancellation.proposalSignal);
    return proposer.repair!(
      context,
      await describeFailure(search, evaluations, proposals),
      cancellation.proposalSignal,
    );
  };

  let best: NodeResult | undefined;
  for (let attemptIndex = 0; ; attemptIndex++) {
    if (!proposals[attemptIndex]) {
      const mayRepair =
        proposer.repair && attemptIndex <= config.loop.repairAttempts && !getExhaustedBudget(search);
      if (best && !mayRepair) return best;
      try {
        const startedAt = performance.now();
        search.record({
          type: "proposed",
          iteration,
          proposal: storeProposal(search, await requestProposal()),
        });
        times.proposalMs += performance.now() - startedAt;
      } catch (error) {
        // `maxSeconds` expired during a repair, so the best attempt so far is the result.
        if (best && cancellation.proposalSignal.aborted && !cancellation.evaluationSignal.aborted)
          return best;
        throw error;
      }
    }
    const proposal = proposals[attemptIndex]!;
    if (proposal.codeHash === undefined) {
      const { kind, error, isInfrastructureError } = proposal;
      const failure = { kind, errorSummary: truncateSummary(error), isInfrastructureError };
      best ??= { ...pickMetadata(proposal), status: "no_candidate", failure, error };
      if (proposal.diagnosis) continue;
      return best;
    }

    const startedAt = performance.now();
    // The time of a submitted or resumed proposal is unknown.
    const proposalSeconds = context ? times.proposalMs / 1000 : undefined;
    const result = await evaluations.evaluateOnGate(
      proposal.codeHash,
      cancellation.evaluationSignal,
      proposalSeconds,
    );
    times.evaluationMs = performance.now() - startedAt;
    const attempt: NodeResult = {
      ...pickMetadata(proposal),
      // The first proposal describes the change; a repair describes only its fix.
      summary: proposals[0]!.summary ?? proposal.summary,
      selfRating: proposal.selfRating ?? proposals[0]!.selfRating,
      ...toNodeResult(evaluations, proposal, result),
    };
    if (!best?.fitness || compareFitness(attempt.fitness, best.fitness) > 0) best = attempt;
    const isZeroWithError = result.ok && result.isReportedError && attempt.fitness?.score === 0;
    const needsRepair = result.ok
      ? isZeroWithError && !isRawScorecard(config.scoring.scorecard)
      : !result.isInfrastructureError && result.kind !== "dropped";
    if (!needsRepair || proposal.final) return best;
  }
}

export function createCanceledResult({ proposals }: Expansion): NodeResult {
  const failure: NodeFailure = { kind: "cancelled", errorSummary: "cancelled", isInfrastructureError: true };
  const error = "Canceled before it was scored.";
  const proposal = proposals.findLast((each) => each.codeHash !== undefined);
  if (!proposal) return { status: "no_candidate", failure, error };
  const { codeHash, codeChars } = proposal;
  return { ...pickMetadata(proposal), status: "invalid", codeHash, codeChars, failure, error };
}

function pickMetadata(proposal: StoredProposal): ProposalMetadata {
  const { summary, selfRating, memo } = proposal;
  return { summary, selfRating, memo, ...getProposalOrigin(proposal) };
}

async function describeFailure(
  search: SearchContext,
  evaluations: EvaluationCache,
  proposals: StoredProposal[],
): Promise<FailedAttempt> {
  const last = proposals.at(-1)!;
  const codeHashes = proposals.flatMap(({ codeHash }) => codeHash ?? []);
  const attempt = {
    ...getProposalOrigin(last),
    summary: proposals[0]!.summary,
    diagnosis: last.diagnosis,
    unusableProposalCount: proposals.length - codeHashes.length,
  };
  const codeHash = codeHashes.at(-1);
  if (!codeHash) return attempt;
  const error =
    (await evaluations.getFeedback(codeHash, search.cancellation.evaluationSignal)) ?? "It scored 0.";
  return { ...attempt, scored: { candidate: search.candidates.get(codeHash), error } };
}

function storeProposal({ candidates }: SearchContext, proposal: Proposal): StoredProposal {
  if ("error" in proposal) return proposal;
  const { candidate, ...rest } = proposal;
  const error = findPathError(candidate);
  return error
    ? { ...rest, kind: "bad_reply", error, diagnosis: error }
    : { ...rest, ...candidates.put(candidate) };
}

function createProposalContext(
  search: SearchContext,
  evaluations: EvaluationCache,
  { iteration, selection }: Expansion,
): ProposalContext {
  const { state, candidates, cancellation, config } = search;
  /** The nearest ancestor replaces a node whose file is missing or corrupted. */
  const loadProgram = (requested: SearchNode): ProgramNode => {
    let node = requested;
    while (node.selection && !candidates.tryGet(node.codeHash!)) {
      const warning = `The file of node ${node.index} is missing or corrupted, so its parent's program replaces it.`;
      if (!state.corruptedNodeIndexes.has(node.index)) search.log("warn", warning);
      state.corruptedNodeIndexes.add(node.index);
      node = state.getNearestAncestorWithCode(node.selection.parent);
    }
    return { ...node, candidate: candidates.get(node.codeHash!) };
  };
  const getProgram = (index: number): ProgramNode => loadProgram(state.nodes[index]!);
  const random = createRandom(config.randomSeed, "propose", iteration);
  const createContext = (parent: ProgramNode): ProposalContext => ({
    iteration,
    random,
    parent,
    getFeedback: (other) =>
      evaluations.getFeedback((other ?? parent).codeHash!, cancellation.evaluationSignal),
    analyzeProgram: (node, maxSeconds) => evaluations.analyzer.analyzeProgram(node, maxSeconds),
    getFailureDetail: (node, maxSeconds) => evaluations.analyzer.getFailureDetail(node, maxSeconds),
    isolationMode: state.isolation?.mode,
    recordTranscript: (entry) => search.transcripts?.append(iteration, entry),
    siblings: state.getChildren(parent.index),
    hints: state.hints,
    get best() {
      return state.best;
    },
    plateau: state.plateau,
    inspirations: (selection.inspirations ?? [])
      .filter((index) => !state.nodes[index]!.isPruned)
      .map(getProgram),
    nodes: state.nodes,
    getProgram,
    warn: (message) => search.log("warn", message),
    withParent: (index) => createContext(getProgram(index)),
    recordPlan: (result) => search.record({ type: "planned", ...result }),
    getRemainingBudget: () => ({
      tokens: config.limits.maxTokens - state.usage.tokens,
      cents: config.limits.maxCents - state.usage.cents,
    }),
    recordUsage: (usage) => search.record({ type: "spent", usage }),
  });
  return createContext(loadProgram(state.getNearestAncestorWithCode(selection.parent)));
}
