export interface TreeLayout {
  /** The nodes of each depth, which is a column, from the top down. */
  levels: number[][];
  /** Each node's center, in rows. */
  y: Float64Array;
  rowCount: number;
}

/**
 * Keeps each level in its parents' order, so that no edges cross, and each node near its parent.
 * The tree is only as tall as its widest level, where a classic tidy tree of a deep search is mostly empty.
 */
export function computeLayout(nodes: { parentIndex?: number; children: number[] }[]): TreeLayout {
  const levels: number[][] = [];
  for (
    let level = nodes.length > 0 ? [0] : [];
    level.length > 0;
    level = level.flatMap((index) => nodes[index]!.children)
  )
    levels.push(level);
  const rowCount = levels.reduce((max, { length }) => Math.max(max, length), 1);
  const y = new Float64Array(nodes.length).fill(rowCount / 2);
  for (const level of levels.slice(1)) {
    // Moves halfway to the center; otherwise a chain of last children would drift to the edge.
    const positions = resolveOverlaps(
      level.map((index) => (y[nodes[index]!.parentIndex!]! + rowCount / 2) / 2),
      rowCount,
    );
    for (const [rank, index] of level.entries()) y[index] = positions[rank]!;
  }
  return { levels, y, rowCount };
}

/** Returns the nearest positions that are at least one row apart. Overlapping neighbors are merged into a block. */
function resolveOverlaps(preferredPositions: number[], rowCount: number): number[] {
  const blocks: { shift: number; count: number }[] = [];
  for (const [rank, position] of preferredPositions.entries()) {
    let block = { shift: position - rank, count: 1 };
    while (blocks.length > 0 && blocks.at(-1)!.shift > block.shift) {
      const above = blocks.pop()!;
      const count = above.count + block.count;
      block = { shift: (above.shift * above.count + block.shift * block.count) / count, count };
    }
    blocks.push(block);
  }
  return blocks
    .flatMap(({ shift, count }) => Array<number>(count).fill(shift))
    .map((shift, rank) => rank + Math.min(Math.max(shift, 0.5), rowCount - preferredPositions.length + 0.5));
}
