import { mean } from "jstat";
import { expect, test } from "vitest";
import { simulateSearch } from "./race-support.js";

// All noise is seeded and the clock is simulated, so each share is the same in every execution.
const RUN_COUNT = 12;

async function simulateRuns(simulation, runCount = RUN_COUNT) {
  const runs = [];
  for (let seed = 0; seed < runCount; seed++) runs.push(await simulateSearch({ ...simulation, seed }));
  return runs.flatMap(({ candidates }) => candidates);
}

test.each([
  ["normal", 0, { maxExtraCount: 0.7, minShares: [0.4, 0.9] }],
  ["normal", 30, { maxExtraCount: 4, minShares: [0.8, 1] }],
  ["drifting slower", 30, { maxExtraCount: 4, minShares: [0.5, 0.9] }],
  ["drifting faster", 0, { maxExtraCount: 3, minShares: [0.5, 1] }],
])(
  "in %s noise with proposals of %d s, gains are accepted and no-ops are not",
  async (noiseName, proposalSeconds, expected) => {
    const gains = [2, 5, 2, 5].flatMap((gain) => [0, 0, 0, 0, 0, gain]);
    const candidates = await simulateRuns({ noiseName, proposalSeconds, gains });
    const byGain = Map.groupBy(candidates, ({ gain }) => gain);
    const getShare = (gain) => mean(byGain.get(gain).map(({ isAccepted }) => Number(isAccepted)));
    expect(getShare(0)).toBeLessThan(0.01);
    expect(mean(byGain.get(0).map((each) => each.extraEvaluationCount))).toBeLessThan(expected.maxExtraCount);
    expect(getShare(2)).toBeGreaterThanOrEqual(expected.minShares[0]);
    expect(getShare(5)).toBeGreaterThanOrEqual(expected.minShares[1]);
  },
);

test.each([
  ["on a coarse scale", { noiseName: "two values" }],
  [
    "beside trade-offs",
    {
      noiseName: "normal",
      tradeOffs: [
        [2, -3],
        [-3, 2],
        [3, -4],
        [-4, 3],
      ],
    },
  ],
])("with two noisy objectives %s, a no-op rarely becomes the best", async (_name, simulation) => {
  const settings = { ...simulation, objectiveCount: 2, proposalSeconds: 30, gains: Array(20).fill(0) };
  const candidates = await simulateRuns(settings, 2 * RUN_COUNT);
  expect(candidates.filter(({ isAccepted }) => isAccepted).length).toBeLessThanOrEqual(1);
});
