/**
 * Online bin packing. Bins hold 100 units. Items of 15 to 65 units, most of them near 40, arrive one at a
 * time, 500 to a case, and each must be assigned permanently before the next is seen.
 *
 * The candidate exports `chooseBin(item: number, rooms: number[]): number`. `rooms` is the free capacity of
 * each open bin that the item fits, oldest first; with no such bin there is no call. It returns an index
 * in `rooms`, or -1 to open a new bin.
 *
 * The score is how full the bins are in the end, from 0 to 1, averaged over the cases.
 */

interface Candidate {
  chooseBin(item: number, rooms: number[]): number;
}

interface Result {
  valid: boolean;
  metrics: { score: number };
  error: string;
}

const CAPACITY = 100;
const ITEMS = 500;
const SMALLEST = 15;
const LARGEST = 65;

export default function evaluate(candidate: Candidate, caseIds: number[]): Result {
  const packings = caseIds.map((caseId) => pack(candidate, generateItems(caseId)));
  const fills = packings.map((rooms) => 1 - sum(rooms) / (rooms.length * CAPACITY));
  return {
    valid: true,
    metrics: { score: sum(fills) / fills.length },
    error: describeWaste(packings.flat()),
  };
}

/** Returns the remaining capacity of each bin. */
function pack(candidate: Candidate, items: number[]): number[] {
  const closed: number[] = [];
  const open: number[] = [];
  for (const item of items) {
    const fitting: number[] = [];
    for (let bin = 0; bin < open.length; bin++) if (open[bin]! >= item) fitting.push(bin);
    const rooms = fitting.map((bin) => open[bin]!);
    const choice = rooms.length === 0 ? -1 : candidate.chooseBin(item, rooms);
    if (!Number.isInteger(choice) || choice < -1 || choice >= fitting.length)
      throw new RangeError(`chooseBin returned ${choice}, not an integer from -1 to ${fitting.length - 1}`);
    const bin = choice === -1 ? open.push(CAPACITY) - 1 : fitting[choice]!;
    open[bin]! -= item;
    if (open[bin]! < SMALLEST) closed.push(...open.splice(bin, 1));
  }
  return [...closed, ...open];
}

/** Item sizes have a triangular distribution, seeded by `caseId`. */
function generateItems(caseId: number): number[] {
  let state = Math.imul(caseId + 1, 0x9e3779b9);
  const random = (): number => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
  return Array.from({ length: ITEMS }, () =>
    Math.round(SMALLEST + ((LARGEST - SMALLEST) * (random() + random())) / 2),
  );
}

function describeWaste(rooms: number[]): string {
  const bands = [
    [0, 4],
    [5, 14],
    [15, 29],
    [30, 99],
  ] as const;
  const parts = bands.map(([low, high]) => {
    const inBand = rooms.filter((room) => room >= low && room <= high);
    return `${inBand.length} with ${low}-${high} units free (${sum(inBand)} wasted)`;
  });
  return `Of ${rooms.length} bins: ${parts.join("; ")}.`;
}

function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}
