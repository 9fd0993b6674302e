import { createCandidate, getSource } from "../../../src/core/candidate.js";
import type { SearchNode } from "../../../src/core/node.js";
import type { Proposer } from "../../../src/core/proposer.js";
import { Puct } from "../../../src/engines/puct/puct.js";
import { PlateauTracker } from "../../../src/search/plateau.js";
import { createRandom } from "../../../src/util/random.js";

export interface TunerProblem {
  code: string;
  /** Undefined if the program is invalid. */
  score(code: string): number | undefined;
}

/** A node with its source, instead of a `Candidate`. */
export type SourceNode = SearchNode & { code: string };

export interface TunerSearchOptions {
  cPuct: number;
  expansions: number;
  inFlight: number;
  seed: number;
}

export function createProposalContext(
  { code, ...node }: SourceNode,
  siblings: SearchNode[],
  ...key: number[]
) {
  const parent = { ...node, candidate: createCandidate(code) };
  const random = createRandom(...key);
  const feedback = () => Promise.reject(new Error("feedback() costs an evaluation"));
  return {
    iteration: 1,
    random,
    plateau: new PlateauTracker(),
    parent,
    siblings,
    getFeedback: feedback,
    best: undefined,
    inspirations: [],
    nodes: [],
    getProgram: () => parent,
    warn: () => {},
    withParent: () => {
      throw new Error("The tuner must start from the parent.");
    },
    recordPlan: () => {},
    recordUsage: () => {},
  };
}

/** Runs the real engine and `proposer` in process. Expansions are committed in dispatch order. */
export async function runInProcessSearch(
  proposer: Proposer,
  problem: TunerProblem,
  plan: TunerSearchOptions,
): Promise<SourceNode[]> {
  const engine = new Puct(plan.cPuct);
  const { signal } = new AbortController();
  const nodes: SourceNode[] = [];
  const children: SourceNode[][] = [];
  const pendingExpansions: Parameters<typeof commitNode>[] = [];

  function commitNode(proposal: { code: string; memo?: unknown }, selection?: { parent: number }) {
    const score = problem.score(proposal.code);
    const fitness = score === undefined ? undefined : { score, clippedAmount: 0 };
    const node = { index: nodes.length, code: proposal.code, memo: proposal.memo, fitness } as SourceNode;
    nodes.push(node);
    children.push([]);
    if (selection) children[selection.parent]!.push(node);
    engine.add({ ...node, selection });
  }

  commitNode(problem);
  for (let iteration = 1; iteration <= plan.expansions; iteration++) {
    const selection = engine.select();
    engine.dispatch(selection);
    const context = createProposalContext(
      nodes[selection.parent]!,
      children[selection.parent]!,
      plan.seed,
      iteration,
    );
    const proposal = await proposer.propose(context, signal);
    if ("error" in proposal) throw new Error(proposal.error);
    pendingExpansions.push([{ code: getSource(proposal.candidate), memo: proposal.memo }, selection]);
    if (pendingExpansions.length === plan.inFlight) commitNode(...pendingExpansions.shift()!);
  }
  for (const expansion of pendingExpansions) commitNode(...expansion);
  return nodes;
}

export function findBestNode(nodes: SourceNode[]): SourceNode {
  const getScore = (node: SourceNode) => node.fitness?.score ?? -Infinity;
  return nodes.reduce((best, node) => (getScore(node) > getScore(best) ? node : best));
}
