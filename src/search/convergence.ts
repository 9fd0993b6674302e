import type { RunOptions } from "../contract/run-options.js";
import type { SearchNode } from "../core/node.js";

/** OpenEvolve's early stopping. Its state is a fold over the committed nodes, so a resume needs no record. */
export class ConvergenceDetector {
  /** Starts after the seed, which does not count. */
  #nextIndex = 1;
  #referenceScore = -Infinity;
  #nodesWithoutImprovement = 0;

  constructor(private readonly options: RunOptions["convergence"]) {}

  /** Whether the last `window` valid nodes have all failed to improve by `threshold`. */
  hasConverged(nodes: readonly SearchNode[]): boolean {
    if (!this.options) return false;
    for (const { fitness } of nodes.slice(this.#nextIndex)) {
      if (!fitness) continue;
      const gain = fitness.score - this.#referenceScore;
      if (gain > 0 && gain >= this.options.threshold)
        [this.#referenceScore, this.#nodesWithoutImprovement] = [fitness.score, 0];
      else this.#nodesWithoutImprovement++;
    }
    this.#nextIndex = nodes.length;
    return this.#nodesWithoutImprovement >= this.options.window;
  }
}
