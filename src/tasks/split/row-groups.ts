import type { CsvColumn } from "../table/table.js";

/** A partition of the rows: for each row, the index of the first row of its group. */
export type RowGroups = Int32Array;

export function createSingletonGroups(rowCount: number): RowGroups {
  return new Int32Array(rowCount).map((_, row) => row);
}

/** Groups the rows that are equal in all `columns`. A `Map` of joined cells takes several times as long. */
export function groupEqualRows(columns: CsvColumn[]): RowGroups {
  const rowCount = columns[0]!.cells.length;
  const hashes = new Int32Array(rowCount);
  for (const { cells } of columns) {
    for (let row = 0; row < rowCount; row++) hashes[row] = hashCell(cells.get(row), hashes[row]!);
  }
  // An open-addressing table of rows, at most half full, indexed by the hash's high bits.
  const shift = Math.clz32(rowCount) - 1;
  const slots = new Int32Array(2 ** (32 - shift)).fill(-1);
  return hashes.map((hash, row) => {
    for (let slot = hash >>> shift; ; slot = (slot + 1) % slots.length) {
      const other = slots[slot]!;
      if (other < 0) slots[slot] = row;
      if (other < 0) return row;
      if (hashes[other] === hash && columns.every(({ cells }) => cells.get(other) === cells.get(row)))
        return other;
    }
  });
}

/** FNV-1a, with a final multiplication that spreads the last character over the high bits. */
function hashCell(cell: string, initial: number): number {
  let hash = initial ^ 0x811c9dc5;
  for (let index = 0; index < cell.length; index++)
    hash = Math.imul(hash ^ cell.charCodeAt(index), 0x01000193);
  return Math.imul(hash ^ (hash >>> 15), 0x9e3779b1);
}

/** The finest partition in which rows that share a group in `first` or in `second` share a group. */
export function mergeGroups(first: RowGroups, second: RowGroups): RowGroups {
  const parents = first.slice();
  const findRoot = (start: number): number => {
    let row = start;
    while (parents[row] !== row) row = parents[row] = parents[parents[row]!]!;
    return row;
  };
  for (let row = 0; row < second.length; row++) {
    const [root, otherRoot] = [findRoot(row), findRoot(second[row]!)];
    parents[Math.max(root, otherRoot)] = Math.min(root, otherRoot);
  }
  return parents.map((_, row) => findRoot(row));
}

export function countGroups(groups: RowGroups): number {
  return groups.reduce((count, first, row) => count + Number(first === row), 0);
}

/** The size of each group, at the index of its first row. */
export function getGroupSizes(groups: RowGroups): Int32Array {
  const sizes = new Int32Array(groups.length);
  for (const first of groups) sizes[first]!++;
  return sizes;
}
