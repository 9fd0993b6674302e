/** Binary search for the first index at which `predicate` is false. All matching items must come first. */
export function findPartitionPoint<Item>(items: readonly Item[], predicate: (item: Item) => boolean): number {
  let [low, high] = [0, items.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (predicate(items[middle]!)) low = middle + 1;
    else high = middle;
  }
  return low;
}
