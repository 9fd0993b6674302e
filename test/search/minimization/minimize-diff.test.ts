import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { createCandidate, getSource } from "../../../src/core/candidate.js";
import { CandidateDiff } from "../../../src/search/minimization/candidate-diff.js";
import { minimizeDiff } from "../../../src/search/minimization/minimize-diff.js";
import { createRandom } from "../../../src/util/random.js";

/** `computeCost` receives the candidate's files, and returns undefined for an invalid one. */
async function minimize(seedFiles, winnerFiles, computeCost, overrides = {}) {
  const diff = new CandidateDiff({ files: seedFiles }, { files: winnerFiles });
  let callCount = 0;
  const { edits, minimization } = await minimizeDiff({
    diff,
    metric: { description: { name: "cost", unit: "ms", direction: "minimize" }, isTiming: false },
    async evaluate(subset, role, signal) {
      callCount++;
      return computeCost(diff.apply(subset).files, role, signal);
    },
    hasRolloutCases: false,
    seedValue: await computeCost(seedFiles),
    winnerValue: await computeCost(winnerFiles),
    isNoisy: false,
    maxEvaluations: undefined,
    maxSeconds: 60,
    random: createRandom(1),
    signal: new AbortController().signal,
    ...overrides,
  });
  expect(minimization.evaluationCount).toBe(callCount);
  return { ...minimization, files: diff.apply(edits).files };
}

/** 20 assignments, of which those in `changedIndexes` are 1. */
function createFiles(changedIndexes, separator = "call();\n") {
  const lines = ALL.map((index) => `v${index} = ${Number(changedIndexes.includes(index))};\n${separator}`);
  return { main: lines.join("") };
}
const ALL = [...Array(20).keys()];
const isChanged = ({ main }, index) => main.includes(`v${index} = 1;`);
const computeAdditiveCost = (files) =>
  100 - 5 * isChanged(files, 2) - 10 * isChanged(files, 9) - 20 * isChanged(files, 17);

test("all edits give the target and none the seed, for random texts", () => {
  const random = createRandom("texts");
  const lines = ["a\n", "b\n", "\n", "a = 1\r\n", "a = 2\n", "  }\n"];
  const createText = () =>
    Array.from({ length: random() * 12 }, () => lines[Math.floor(random() * lines.length)]).join("") +
    (random() < 0.3 ? "end" : "");
  for (let count = 0; count < 300; count++) {
    const [seed, target] = [createText(), createText()];
    const diff = new CandidateDiff(createCandidate(seed), createCandidate(target));
    expect([getSource(diff.apply([])), getSource(diff.apply(diff.edits))]).toEqual([seed, target]);
  }
});

test.each([
  ["20 hunks", "call();\n", 20, [5, 19, 35]],
  ["one hunk of 20 lines", "", 1, [3, 10, 18]],
])(
  "%s are reduced to the 3 that matter, with their contributions",
  async (_name, separator, hunkCount, lines) => {
    const result = await minimize(
      createFiles([], separator),
      createFiles(ALL, separator),
      computeAdditiveCost,
    );
    expect(result).toMatchObject({
      metric: "cost",
      unit: "ms",
      originalHunkCount: hunkCount,
      limit: undefined,
    });
    expect(result.files).toEqual(createFiles([2, 9, 17], separator));
    expect(result.hunks.map(({ line }) => line)).toEqual(lines);
    expect(result.hunks.map(({ contribution }) => contribution)).toEqual([5, 10, 20]);
    expect(result.evaluationCount).toBeLessThanOrEqual(40);
  },
);

test("hunks that work only together stay together, and go together if they are unneeded", async () => {
  const result = await minimize(createFiles([]), createFiles(ALL), (files) => {
    const has = (index) => isChanged(files, index);
    if (has(4) !== has(15) || (has(1) && !has(12))) return undefined;
    return has(1) && has(18) ? 50 : 100;
  });
  expect(result.files).toEqual(createFiles([1, 12, 18]));
  expect(result.hunks.map(({ effect, contribution }) => contribution ?? effect)).toEqual([
    50,
    "required",
    50,
  ]);
});

test("a harmful hunk is reverted, and its loss is not spent on a useful one", async () => {
  const computeCost = (files) => computeAdditiveCost(files) + 7 * isChanged(files, 19);
  expect((await minimize(createFiles([]), createFiles([2, 9, 17, 19]), computeCost)).files).toEqual(
    createFiles([2, 9, 17]),
  );
});

test("added and deleted files are kept only if they are needed", async () => {
  const result = await minimize(
    { "a.c": "slow\n", "hook.c": "delay\n", "other.c": "other\n" },
    { "a.c": "fast\n", "fast.h": "// note\nfast\n", "unused.h": "unused\n", "empty.h": "" },
    (files) => {
      if (files["a.c"] === "fast\n" && !files["fast.h"]?.includes("fast")) return undefined;
      return (files["a.c"] === "fast\n" ? 1 : 5) + ("hook.c" in files ? 2 : 0);
    },
  );
  expect(result.files).toEqual({ "a.c": "fast\n", "fast.h": "fast\n", "other.c": "other\n" });
  expect(result.hunks).toMatchObject([
    { path: "a.c", contribution: 4, preview: "+fast" },
    { path: "fast.h", effect: "required", line: 1 },
    { path: "hook.c", contribution: 2, removedLineCount: 1, addedLineCount: 0, preview: "-delay" },
  ]);
});

test("a hunk that only the rollout cases need is kept", async () => {
  const computeCost = (files, role) =>
    role === "rollout" ? 9 - isChanged(files, 5) : computeAdditiveCost(files);
  const result = await minimize(createFiles([]), createFiles(ALL), computeCost, { hasRolloutCases: true });
  expect(result.files).toEqual(createFiles([2, 5, 9, 17]));
  expect(result.hunks[1].effect).toBe("required");
});

test("the evaluation budget holds, and what it leaves keeps the gain", async () => {
  const result = await minimize(createFiles([]), createFiles(ALL), computeAdditiveCost, {
    maxEvaluations: 10,
  });
  expect(result).toMatchObject({ limit: "evaluations", evaluationCount: 10 });
  expect(computeAdditiveCost(result.files)).toBe(65);
  expect(result.hunks.length).toBeLessThan(20);
});

test("the time budget aborts an evaluation that hangs", async () => {
  const computeCost = (files, _role, signal) =>
    signal ? setTimeout(60_000, 0, { signal }) : computeAdditiveCost(files);
  const result = await minimize(createFiles([]), createFiles(ALL), computeCost, { maxSeconds: 0.02 });
  expect(result).toMatchObject({ limit: "seconds", files: createFiles(ALL) });
});

test("noise is detected, and a gain is reduced only if it stands out from it", async () => {
  const random = createRandom("noise");
  const minimizeWithNoise = (range) =>
    minimize(createFiles([]), createFiles(ALL), (files) => computeAdditiveCost(files) + range * random());
  const clear = await minimizeWithNoise(2);
  expect(clear.files).toEqual(createFiles([2, 9, 17]));
  for (const [index, expected] of [5, 10, 20].entries())
    expect(Math.abs(clear.hunks[index].contribution - expected)).toBeLessThan(2);
  expect(await minimizeWithNoise(300)).toMatchObject({ limit: "noise", files: createFiles(ALL) });
});

test("a budget of 30 evaluations reverts the unneeded hunks of a noisy gain, and is reported", async () => {
  const random = createRandom("small budget");
  const computeCost = (files) => computeAdditiveCost(files) + random();
  const result = await minimize(createFiles([]), createFiles([4, 9, 12, 17, 19]), computeCost, {
    isNoisy: true,
    maxEvaluations: 30,
  });
  expect(result).toMatchObject({ files: createFiles([9, 17]), limit: "evaluations" });
});

test("a hunk whose effect the noise hides is kept, and the result names that limit", async () => {
  let callCount = 0;
  // Without hunk 4, the pairs show a loss of 3.5 ± 10, which is neither clear nor bounded by the tolerance.
  const computeCost = (files) =>
    computeAdditiveCost(files) + (isChanged(files, 4) ? 0 : 3.5 + (callCount++ % 2 ? 10 : -10));
  const result = await minimize(createFiles([]), createFiles([4, 17]), computeCost, { isNoisy: true });
  expect(result).toMatchObject({ files: createFiles([4, 17]), limit: "noise" });
});
