import type { ModelProposerConfig } from "../../config/run-config.js";
import { joinSources, MAIN_FILE } from "../../core/candidate.js";
import { compareFitness, type SearchNode } from "../../core/node.js";
import type { ProgramNode, Proposal, ProposalContext, Proposer } from "../../core/proposer.js";
import { computeJaccardDistance, createTokenSet, type TokenSet } from "../../util/tokens.js";
import type { CandidateGenerator } from "./generator.js";

/** Returns undefined if the operator does not apply to `context`. */
export type MutationOperator = (
  context: ProposalContext,
  signal: AbortSignal,
) => Promise<Proposal | undefined>;

/** Tries `operators` in order. `defaultProposer` handles the remaining expansions, and all repairs. */
export function combineOperators(operators: MutationOperator[], defaultProposer: Proposer): Proposer {
  return {
    ...defaultProposer,
    async propose(context, signal) {
      for (const operator of operators) {
        const proposal = await operator(context, signal);
        if (proposal) return proposal;
      }
      return defaultProposer.propose(context, signal);
    },
  };
}

export function withProbability(probability: number, operator: MutationOperator): MutationOperator {
  return async (context, signal) => (context.random() < probability ? operator(context, signal) : undefined);
}

/** Tunes the literals of a valid parent. It must cost no model call, so its failures are not repaired. */
export function createTuneOperator(tuner: Proposer): MutationOperator {
  return async (context, signal) => {
    if (!context.parent.fitness) return undefined;
    const proposal = await tuner.propose(context, signal);
    return "candidate" in proposal ? { ...proposal, final: true } : undefined;
  };
}

/** Drafts are among a run's first nodes. */
const MAX_SEARCHED_NODES = 200;

export function listDrafts({ nodes }: ProposalContext): SearchNode[] {
  return nodes.slice(0, MAX_SEARCHED_NODES).filter(({ operator }) => operator === "draft");
}

/** Above this length a rewrite is expensive, and is likely to break code that the task does not concern. */
const MAX_LENGTH_FOR_NEW_DESIGN = 12_000;
const DRAFT_GOALS = {
  whole: "Keep only the interface of the current version, and design the rest afresh.",
  part: "Choose one part that limits the result, design that part afresh, and leave the rest as it is.",
};

/**
 * The `draftCount` expansions from `firstDraftIteration` start from the seed, whichever parent the engine selected.
 * The draft of a long program or of a repository redesigns one part of it, with edits.
 */
export function createDraftOperator(
  generator: CandidateGenerator,
  { draftCount, firstDraftIteration }: ModelProposerConfig,
): MutationOperator {
  return async (context, signal) => {
    const draftNumber = context.iteration - firstDraftIteration + 1;
    if (draftNumber > draftCount) return undefined;
    const seedContext = { ...context.withParent(0), siblings: [], best: undefined };
    const seed = seedContext.parent.candidate;
    const isWhole = MAIN_FILE in seed.files && joinSources(seed).length <= MAX_LENGTH_FOR_NEW_DESIGN;
    const sections = [
      ...(await generator.formatter.formatParentStatus(seedContext)),
      generator.formatter.formatAttemptList("Other drafts", listDrafts(context)),
      `This is draft ${draftNumber} of ${draftCount}, each with an approach of its own. ${DRAFT_GOALS[isWhole ? "whole" : "part"]}`,
    ];
    const responseFormat = generator.selectResponseFormat(seed, isWhole);
    const base = context.parent.index === 0 ? undefined : 0;
    return generator.generateCandidate(
      { operator: "draft", base, parent: seed, sections, responseFormat },
      context,
      signal,
    );
  };
}

const POOL_SIZE = 16;
/** The mate is sampled from this many of the most distant candidates, so that it varies for one parent. */
const TOP_K = 3;
const CROSSOVER_GOAL =
  "Combine the strengths of the current and the second version in one that is better than both.";

/** Combines a valid parent with a high-scoring, dissimilar candidate, if there is one. */
export function createCrossoverOperator(generator: CandidateGenerator): MutationOperator {
  const pool = new CrossoverPool();
  return async (context, signal) => {
    const { parent } = context;
    const mate = parent.fitness && pool.chooseMate(context);
    if (!mate) return undefined;
    const parentStatus = await generator.formatter.formatParentStatus(context);
    const sections = [...parentStatus, generator.formatter.formatMate(mate, parent), CROSSOVER_GOAL];
    const responseFormat = generator.selectResponseFormat(parent.candidate);
    return generator.generateCandidate(
      { operator: "crossover", parent: parent.candidate, sections, responseFormat },
      context,
      signal,
    );
  };
}

/** The best `POOL_SIZE` candidates. Its state is derived from the committed nodes, processing each once. */
class CrossoverPool {
  /** Best first. */
  #pool: { node: SearchNode; tokens?: TokenSet }[] = [];
  /** By node index: the node that it was tuned from, or itself. Nodes with one origin share a pool entry. */
  readonly #originIndices: number[] = [];

  chooseMate({ nodes, parent, getProgram, random }: ProposalContext): ProgramNode | undefined {
    if (this.#pool.some(({ node }) => node.isPruned)) [this.#pool, this.#originIndices.length] = [[], 0];
    while (this.#originIndices.length < nodes.length) this.#addNode(nodes[this.#originIndices.length]!);
    const parentTokens = createTokenSet(joinSources(parent.candidate));
    const farthest = this.#pool
      .filter(({ node }) => !this.#haveSameOrigin(node, parent))
      .map((entry) => {
        entry.tokens ??= createTokenSet(joinSources(getProgram(entry.node.index).candidate));
        return { index: entry.node.index, distance: computeJaccardDistance(parentTokens, entry.tokens) };
      })
      .sort((a, b) => b.distance - a.distance)
      .slice(0, TOP_K);
    const mate = farthest[Math.floor(random() * farthest.length)];
    return mate && getProgram(mate.index);
  }

  #addNode(node: SearchNode): void {
    this.#originIndices.push(
      node.operator === "tune" ? this.#originIndices[node.selection!.parent]! : node.index,
    );
    if (node.isPruned) return;
    const sameOriginEntry = this.#pool.find((entry) => this.#haveSameOrigin(entry.node, node));
    if (compareFitness(node.fitness, sameOriginEntry?.node.fitness) <= 0) return;
    this.#pool = [...this.#pool.filter((entry) => entry !== sameOriginEntry), { node }]
      .sort((a, b) => compareFitness(b.node.fitness, a.node.fitness))
      .slice(0, POOL_SIZE);
  }

  #haveSameOrigin(a: SearchNode, b: SearchNode): boolean {
    return a.codeHash === b.codeHash || this.#originIndices[a.index] === this.#originIndices[b.index];
  }
}
