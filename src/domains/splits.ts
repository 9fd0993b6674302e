import type { Split } from "../contract/scorecard.js";
import type { CasesByRole, ShardRole } from "../core/domain.js";

const STATE_SIZE = 624;
const TWIST_OFFSET = 397;

/** Assigns `ids`, by default 0, 1, 2 and so on, to the roles in the order rollout, gate, test. */
export function partitionCases(
  { rollout, gate, test }: Record<ShardRole, number>,
  ids = createRange(rollout + gate + test),
): CasesByRole {
  return {
    rollout: { role: "rollout", ids: ids.slice(0, rollout) },
    gate: { role: "gate", ids: ids.slice(rollout, rollout + gate) },
    test: { role: "test", ids: ids.slice(rollout + gate) },
  };
}

/** The shuffled case ids that a script evaluator receives. */
export function assignCaseIds(split: Split): CasesByRole {
  const { rolloutShards: rollout, gateShards: gate, testShards: test, seed } = split;
  return partitionCases({ rollout, gate, test }, createPythonPermutation(rollout + gate + test, seed));
}

function createRange(length: number): number[] {
  return Array<number>(length)
    .fill(0)
    .map((_, index) => index);
}

/** 0 … length − 1, permuted as by CPython's `random.Random(seed).shuffle`. The control plane relies on it. */
export function createPythonPermutation(length: number, seed: number): number[] {
  const nextUint32 = createMersenneTwister(Math.abs(seed));
  const order = createRange(length);
  for (let last = length - 1; last > 0; last--) {
    const unusedBits = Math.clz32(last + 1);
    let swapIndex = nextUint32() >>> unusedBits;
    while (swapIndex > last) swapIndex = nextUint32() >>> unusedBits;
    [order[last], order[swapIndex]] = [order[swapIndex]!, order[last]!];
  }
  return order;
}

/** MT19937, seeded from the 32-bit words of `seed` by `init_by_array`. */
function createMersenneTwister(seed: number): () => number {
  const key = seed < 2 ** 32 ? [seed] : [seed % 2 ** 32, Math.floor(seed / 2 ** 32)];
  const state = new Uint32Array(STATE_SIZE);
  const mix = (index: number, factor: number): number =>
    Math.imul(state[index - 1]! ^ (state[index - 1]! >>> 30), factor);
  state[0] = 19650218;
  for (let index = 1; index < STATE_SIZE; index++) state[index] = mix(index, 1812433253) + index;

  let position = 1;
  const mixNextWord = (factor: number, addend: number): void => {
    state[position] = (state[position]! ^ mix(position, factor)) + addend;
    if (++position === STATE_SIZE) [state[0], position] = [state[STATE_SIZE - 1]!, 1];
  };
  for (let step = 0; step < STATE_SIZE; step++)
    mixNextWord(1664525, key[step % key.length]! + (step % key.length));
  for (let step = 1; step < STATE_SIZE; step++) mixNextWord(1566083941, -position);
  state[0] = 0x80000000;

  let cursor = 0;
  return () => {
    const joined = (state[cursor]! & 0x80000000) | (state[(cursor + 1) % STATE_SIZE]! & 0x7fffffff);
    let word = state[(cursor + TWIST_OFFSET) % STATE_SIZE]! ^ (joined >>> 1) ^ (joined & 1 ? 0x9908b0df : 0);
    state[cursor] = word;
    cursor = (cursor + 1) % STATE_SIZE;
    word ^= word >>> 11;
    word ^= (word << 7) & 0x9d2c5680;
    word ^= (word << 15) & 0xefc60000;
    return (word ^ (word >>> 18)) >>> 0;
  };
}
