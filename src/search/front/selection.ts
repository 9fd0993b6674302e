import { compareFitness, type ParentSelection, type ValidNode } from "../../core/node.js";
import { createRandom } from "../../util/random.js";
import type { EvaluationCache } from "../evaluation-cache.js";
import type { SearchContext } from "../search-context.js";

/** The share of parents that are the default result. The others are spread over the whole front. */
const BEST_PARENT_SHARE = 0.25;

/** Draws the parent from the Pareto front if the run has one with a point, and otherwise asks the engine. */
export function selectParent({ engine, state, config }: SearchContext, iteration: number): ParentSelection {
  const random = createRandom(config.randomSeed, "select", iteration);
  const point = state.front?.drawPoint(random);
  if (!point) return engine.select(iteration, random);
  const parent = state.best && random() < BEST_PARENT_SHARE ? state.best.index : point.nodeIndex;
  return engine.selectWithParent?.(iteration, parent) ?? { parent };
}

/** After a prune, checks the nodes that the front no longer dominates as it would new ones, and adds them. */
export async function refillFront(search: SearchContext, evaluations: EvaluationCache): Promise<void> {
  const { front, nodes } = search.state;
  if (!front) return;
  // In this order, a node comes before those that it dominates.
  const challengers = nodes
    .filter((node): node is ValidNode => node.status === "valid" && front.admits(node.values))
    .sort((a, b) => compareFitness(b.fitness, a.fitness));
  for (const node of challengers) {
    if (node.isPruned || !front.admits(node.values)) continue;
    const result = await evaluations.evaluateOnGate(node.codeHash, search.cancellation.evaluationSignal);
    if (!result.ok || node.isPruned || evaluations.assessResult(result).violation) continue;
    const frontChange = front.planInsertion({ ...node, values: result.values });
    if (frontChange) search.record({ type: "readmitted", frontChange });
  }
}
