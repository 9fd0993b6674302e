import { mean } from "jstat";
import { expect, test } from "vitest";
import { compareSequentially } from "../../src/search/verification/sequential.js";
import { simulateSearch } from "./race-support.js";

test.each([1, 2] as const)(
  "with %d noisy objectives, a no-op costs few measurements, and a clear gain is accepted",
  async (objectiveCount) => {
    const gains = [...Array(40).fill(0), 5];
    const { candidates, verdict } = await simulateSearch({
      noiseName: "normal",
      objectiveCount,
      gains,
      seed: 1,
    });
    expect(candidates.map(({ isAccepted }) => isAccepted)).toEqual(gains.map((gain) => gain > 0));
    expect(mean(candidates.slice(0, -1).map((each) => each.extraEvaluationCount))).toBeLessThan(
      2 * objectiveCount,
    );
    expect(verdict).toBe("improved");
  },
);

test("a constant difference on a coarse scale is a gain only once chance can't explain it", async () => {
  const { verdict, pairs } = await compareSequentially({
    metric: { description: { name: "score", direction: "maximize" }, isTiming: false },
    measureRound: async () => [{ seed: 1, result: 2 }],
    ...{ alpha: 0.05, minPairs: 4, maxPairs: 24 },
  });
  expect([verdict, pairs.length]).toEqual(["improved", 6]);
});
