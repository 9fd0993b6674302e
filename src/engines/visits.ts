/**
 * Visit counts of a tree, which can be thousands of levels deep. Backpropagation is lazy: visits are
 * merged, and propagate only as far up as a read requires. Reading recent nodes never traverses to the root.
 */
export class VisitCounter {
  readonly #parents: number[] = [];
  readonly #depths: number[] = [];
  readonly #counts: number[] = [];
  /** For each node, the visits not yet propagated to its parent. */
  readonly #pendingVisitCounts: number[] = [];
  /** The nodes with pending visits, in ascending order. A parent's index is below its children's. */
  readonly #dirtyNodes: number[] = [];
  total = 0;

  /** The root, which has no parent, starts at 0 visits and any other node at 1. */
  add(parent = -1): void {
    const count = parent < 0 ? 0 : 1;
    this.#parents.push(parent);
    this.#depths.push(parent < 0 ? 0 : this.#depths[parent]! + 1);
    this.#counts.push(count);
    this.#pendingVisitCounts.push(0);
    this.total += count;
  }

  /** Adds a visit to a node and to each of its ancestors. */
  backpropagateVisit(node: number): void {
    this.#addVisits(node, 1);
    this.total += this.#depths[node]! + 1;
  }

  getCount(node: number): number {
    const dirtyNodes = this.#dirtyNodes;
    while (dirtyNodes.length > 0 && dirtyNodes[dirtyNodes.length - 1]! > node) {
      const dirtyNode = dirtyNodes.pop()!;
      this.#addVisits(this.#parents[dirtyNode]!, this.#pendingVisitCounts[dirtyNode]!);
      this.#pendingVisitCounts[dirtyNode] = 0;
    }
    return this.#counts[node]!;
  }

  /** The node and its ancestors, up to the root. */
  getAncestorVisits(node: number): { nodeIndex: number; visits: number }[] {
    const entries = [];
    for (let index = node; index >= 0; index = this.#parents[index]!)
      entries.push({ nodeIndex: index, visits: this.getCount(index) });
    return entries;
  }

  #addVisits(node: number, visits: number): void {
    const dirtyNodes = this.#dirtyNodes;
    if (this.#pendingVisitCounts[node] === 0) {
      let index = dirtyNodes.length;
      for (; index > 0 && dirtyNodes[index - 1]! > node; index--) dirtyNodes[index] = dirtyNodes[index - 1]!;
      dirtyNodes[index] = node;
    }
    this.#counts[node]! += visits;
    this.#pendingVisitCounts[node]! += visits;
  }
}
