import { expect, test } from "vitest";
import { formatGainOverOriginal } from "../../../src/core/held-out-result.js";
import { addHeldOutResults } from "../../../src/releases/targets/held-out-results.js";

const metric = { name: "wall_time", unit: "s", direction: "minimize" };
const createEvidence = (against, seedValue, resultValue, fields = {}) => ({
  against,
  verification: { metric, seedValue, resultValue, ratio: seedValue && { value: seedValue / resultValue } },
  ...fields,
});

test("a speedup over the original multiplies paired ratios, so a slower machine does not hide it", () => {
  const [first, second] = [createEvidence(0, 4, 2), createEvidence(1, 6, 4)];
  const target = {
    generations: [{}, { evidence: first }, { evidence: second }],
    hold: { evidence: createEvidence(1, 2, 5) },
  };
  addHeldOutResults(target, undefined);
  const gains = [...target.generations, target.hold].map(({ result }) => formatGainOverOriginal(result));
  expect(gains).toEqual([undefined, "2× faster", "3× faster", "1.25× slower"]);
});

test("an original that fails has no value, and no generation has a gain over it", () => {
  const evidence = [createEvidence(0, undefined, 2), createEvidence(1, 2, 1)];
  const generations = [{}, ...evidence.map((each) => ({ evidence: each }))];
  addHeldOutResults({ generations }, undefined);
  expect(generations.map(({ result }) => [result.value, formatGainOverOriginal(result)])).toEqual([
    [undefined, undefined],
    [2, undefined],
    [1, undefined],
  ]);
});

test("the original has the values of its other criteria, by name", () => {
  const measure = { kind: "custom_script" };
  const criteria = [
    { id: "time", weight: 1, measure },
    { id: "rss", name: "Peak memory", weight: 0, measure },
  ];
  const values = { values: { time: 2, rss: 30 }, currentValues: { time: 4, rss: 20 } };
  const generations = [{}, { evidence: createEvidence(0, 4, 2, values) }];
  addHeldOutResults({ generations }, { criteria });
  expect(generations[0].result).toEqual({ metric, value: 4, otherValues: { "Peak memory": 20 } });
});
