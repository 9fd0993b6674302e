// Best fit: put the item where it leaves the smallest gap, and open a bin only when it fits nowhere.

/** The cost of leaving a gap of 0, 10, 20 … units. */
const GAP_COSTS = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];
/** How much the gap counts when the bin is a new one. */
const NEW_BIN_WEIGHT = 1.0;

export function chooseBin(item: number, rooms: number[]): number {
  const costs = rooms.map((room) => gapCost(room - item));
  const lowest = Math.min(...costs);
  return lowest <= NEW_BIN_WEIGHT * gapCost(100 - item) ? costs.indexOf(lowest) : -1;
}

function gapCost(gap: number): number {
  const position = gap / 10;
  const below = GAP_COSTS[Math.floor(position)]!;
  const above = GAP_COSTS[Math.ceil(position)]!;
  return below + (above - below) * (position - Math.floor(position));
}
