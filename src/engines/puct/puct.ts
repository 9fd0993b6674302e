import type { CellPlacement, Engine } from "../../core/engine.js";
import { compareFitness, type ParentSelection, type SearchNode } from "../../core/node.js";
import { findPartitionPoint } from "../partition-point.js";
import { VisitCounter } from "../visits.js";

const MAX_BLOCK_SIZE = 128;

interface PuctSelection extends ParentSelection {
  rankScore: number;
  puct: number;
}

/** Nodes of consecutive ranks. `select` skips a block whose upper bound is below the best PUCT so far. */
interface RankBlock {
  nodes: SearchNode[];
  /** A lower bound, which stays valid because visit counts only increase. */
  minVisitCount: number;
}

/**
 * Flat UCB tree search (FUTS), as in google-research/era. Any node u can be the next parent:
 *
 *     PUCT(u) = RankScore(u) + c_puct · P(u) · √N_total / (1 + V(u))
 */
export class Puct implements Engine<PuctSelection> {
  readonly visits = new VisitCounter();
  /** All nodes in ascending order of fitness, with ties in index order. */
  readonly #blocks: RankBlock[] = [];
  #nodeCount = 0;
  readonly #ratings = { count: 0, sum: 0, weightSum: 0, max: 1 };

  constructor(
    private readonly cPuct: number,
    private readonly priorExponent = 0,
  ) {}

  /** Returns the node with the highest PUCT, or the lowest index of a tie. */
  select(): PuctSelection {
    const blocks = this.#blocks;
    const nodeCount = this.#nodeCount;
    const { getPrior, maxPrior } = this.#computePriors();
    const sqrtTotalVisits = Math.sqrt(this.visits.total);
    const computeRankScore = (rank: number): number => (nodeCount === 1 ? 0.5 : rank / (nodeCount - 1));
    const computePuct = (rankScore: number, prior: number, visitCount: number): number =>
      rankScore + (this.cPuct * prior * sqrtTotalVisits) / (1 + visitCount);

    let best = { parent: 0, rankScore: 0, puct: -Infinity };
    for (let blockIndex = blocks.length - 1, firstRank = nodeCount; blockIndex >= 0; blockIndex--) {
      const block = blocks[blockIndex]!;
      const maxRankScore = computeRankScore(firstRank - 1);
      firstRank -= block.nodes.length;
      // With two or more nodes V(u) ≥ 1, so this bounds all lower blocks too.
      if (computePuct(maxRankScore, maxPrior, 1) < best.puct) break;
      // The ancestors in a deep tree have high ranks, but also high visit counts.
      if (computePuct(maxRankScore, maxPrior, block.minVisitCount) < best.puct) continue;
      block.minVisitCount = Infinity;
      for (let offset = block.nodes.length - 1; offset >= 0; offset--) {
        const node = block.nodes[offset]!;
        const visitCount = this.visits.getCount(node.index);
        block.minVisitCount = Math.min(block.minVisitCount, visitCount);
        const rankScore = computeRankScore(firstRank + offset);
        const puct = computePuct(rankScore, getPrior(node), visitCount);
        if (puct > best.puct || (puct === best.puct && node.index < best.parent))
          best = { parent: node.index, rankScore, puct };
      }
    }
    return best;
  }

  /** The visit is counted at dispatch, so that concurrent expansions select different parents. */
  dispatch({ parent }: ParentSelection): number {
    this.visits.backpropagateVisit(parent);
    return this.visits.getCount(parent);
  }

  add(node: SearchNode): CellPlacement[] {
    this.visits.add(node.selection?.parent);
    if (node.isPruned) return [];
    this.#insertByRank(node);
    if (node.selfRating !== undefined) {
      this.#ratings.count++;
      this.#ratings.sum += node.selfRating;
      this.#ratings.weightSum += node.selfRating ** this.priorExponent;
      this.#ratings.max = Math.max(this.#ratings.max, node.selfRating);
    }
    return [];
  }

  /** P(u) = pᵏ / Σpᵏ for self-ratings p, where an unrated node has the mean. It is uniform if k is 0. */
  #computePriors(): { getPrior: (node: SearchNode) => number; maxPrior: number } {
    const nodeCount = this.#nodeCount;
    const k = this.priorExponent;
    const { count, sum, weightSum, max } = this.#ratings;
    if (k === 0 || count === 0) return { getPrior: () => 1 / nodeCount, maxPrior: 1 / nodeCount };
    const mean = sum / count;
    const total = weightSum + (nodeCount - count) * mean ** k;
    return { getPrior: (node) => (node.selfRating ?? mean) ** k / total, maxPrior: max ** k / total };
  }

  #insertByRank(node: SearchNode): void {
    const blocks = this.#blocks;
    const ranksLower = (other: SearchNode): boolean => compareFitness(other.fitness, node.fitness) <= 0;
    const blockIndex = Math.max(0, findPartitionPoint(blocks, ({ nodes }) => ranksLower(nodes[0]!)) - 1);
    const nodes = blocks[blockIndex]?.nodes ?? [];
    nodes.splice(findPartitionPoint(nodes, ranksLower), 0, node);
    blocks[blockIndex] = { nodes, minVisitCount: 0 };
    if (nodes.length > MAX_BLOCK_SIZE)
      blocks.splice(blockIndex + 1, 0, { nodes: nodes.splice(MAX_BLOCK_SIZE / 2), minVisitCount: 0 });
    this.#nodeCount++;
  }
}
