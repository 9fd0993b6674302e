import { compareFitness, type SearchNode, type ValidNode } from "../../core/node.js";
import type { EvaluationCache } from "../evaluation-cache.js";
import { refillFront } from "../front/selection.js";
import type { SearchContext } from "../search-context.js";
import type { RunState } from "../state.js";

/** Whether `node` derives from a node for which `isPruned` holds, or has one of the `prunedHashes`. */
export function inheritsPruning(
  { selection, base, codeHash }: SearchNode,
  isPruned: (index: number) => boolean | undefined,
  prunedHashes: ReadonlySet<string | undefined>,
): boolean {
  if (!selection) return false;
  return Boolean(
    isPruned(selection.parent) || (base !== undefined && isPruned(base)) || prunedHashes.has(codeHash),
  );
}

/** The indexes of node `rootIndex`, of its duplicates and of their descendants, in ascending order. */
export function listBranch({ nodes }: RunState, rootIndex: number): number[] {
  const hashes = new Set(listPrunableHashes(nodes, rootIndex));
  const branch = new Set<number>();
  for (const node of nodes) {
    if (node.index === rootIndex || inheritsPruning(node, (index) => branch.has(index), hashes))
      branch.add(node.index);
  }
  return [...branch];
}

/** The hash of node `index`, unless it has none or is the seed's, which is never pruned. */
export function listPrunableHashes(nodes: readonly SearchNode[], index: number): string[] {
  const { codeHash } = nodes[index]!;
  return codeHash === undefined || codeHash === nodes[0]!.codeHash ? [] : [codeHash];
}

/**
 * A prune falls back on an earlier best node. Nodes that never were the best may score higher, but perhaps only by
 * screening or by noise, so each is checked as a new best would be.
 */
export async function reselectBest(search: SearchContext, evaluations: EvaluationCache): Promise<void> {
  const { state, cancellation } = search;
  if (!state.hasPrunedNodes) return;
  await refillFront(search, evaluations);
  const challengers = state.nodes
    .filter(
      (node): node is ValidNode => !node.isPruned && compareFitness(node.fitness, state.best?.fitness) > 0,
    )
    .sort((a, b) => compareFitness(b.fitness, a.fitness));
  for (const node of challengers) {
    if (compareFitness(node.fitness, state.best?.fitness) <= 0) return;
    if (node.index === state.best?.index) continue;
    const result = await evaluations.evaluateOnGate(node.codeHash, cancellation.evaluationSignal);
    if (!result.ok || node.isPruned) continue;
    const { fitness, criteria, violation } = evaluations.assessResult(result);
    if (!violation && compareFitness(fitness, state.best?.fitness) > 0)
      search.record({ type: "reselected", best: { ...node, fitness, criteria, values: result.values } });
  }
}
