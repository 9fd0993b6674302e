import { execFileSync } from "node:child_process";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { assignCaseIds, createPythonPermutation } from "../../src/domains/splits.js";
import { createSplit } from "../support/requests.js";
import vectors from "../vectors/splits.json" with { type: "json" };

test.each(vectors.casePermutations)("seed $seed assigns $total cases as the control plane does", (vector) => {
  const { rollout, gate, test } = assignCaseIds({
    ...createSplit(vector.total >> 1, vector.total - (vector.total >> 1), 0),
    seed: vector.seed,
  });
  expect([...rollout.ids, ...gate.ids, ...test.ids]).toEqual(vector.caseIds);
});

test("each role gets its count of cases, and no case is in two", async () => {
  const count = fc.nat(40);
  await fc.assert(
    fc.property(count, count, count, fc.maxSafeInteger(), (r, g, s, seed) => {
      const { rollout, gate, test } = assignCaseIds({ ...createSplit(r, g, s), seed });
      expect([rollout.ids.length, gate.ids.length, test.ids.length]).toEqual([r, g, s]);
      expect([...rollout.ids, ...gate.ids, ...test.ids].sort((a, b) => a - b)).toEqual([
        ...Array(r + g + s).keys(),
      ]);
    }),
    { seed: 1 },
  );
});

test("the shuffle is CPython's, for negative and 53-bit seeds and for long lists", async () => {
  const seeds = fc.oneof(fc.nat(100), fc.integer(), fc.maxSafeInteger());
  const cases = await fc.sample(fc.tuple(fc.nat(300), seeds), { seed: 2, numRuns: 300 });
  cases.push([30_000, 1], [9, 2 ** 32 - 1], [9, 2 ** 32], [9, Number.MIN_SAFE_INTEGER]);
  const script = `import json, random, sys
for length, seed in json.load(sys.stdin):
    order = list(range(length))
    random.Random(seed).shuffle(order)
    print(*order)`;
  const printed = execFileSync("python3", ["-c", script], { input: JSON.stringify(cases), encoding: "utf8" });
  expect(cases.map(([length, seed]) => `${createPythonPermutation(length, seed).join(" ")}\n`).join("")).toBe(
    printed,
  );
});
