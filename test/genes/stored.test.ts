import { join } from "node:path";
import { expect, it } from "vitest";
import { GeneLibrary } from "../../src/genes/library/library.js";
import { getGeneStatus } from "../../src/genes/library/state.js";

// Three real runs, a `genes add` and a `genes pull` wrote this log. It is never regenerated.
const DIRECTORY = join(import.meta.dirname, "../vectors/genes-format-1");

it("opens a library of format 1 to the state that it had", async () => {
  const { state } = await GeneLibrary.open(DIRECTORY);
  const genes = [...state.genes.values()];
  const now = Math.max(...genes.map(({ activeAt }) => activeAt));
  const rows = genes
    .filter(({ source, successes, failures }) => source !== "bundled" || successes + failures > 0)
    .map((gene) => {
      const { id, source, confidence, successes, failures } = gene;
      return `${id} ${source} ${getGeneStatus(state, gene, now)} ${confidence.toFixed(2)} +${successes} -${failures}`;
    });
  expect(rows.sort()).toEqual([
    "a pulled received 0.30 +0 -0",
    "b pulled received 0.30 +0 -0",
    "best-next-step bundled active 0.55 +4 -2",
    "build-then-refine bundled active 0.33 +0 -1",
    "change-the-method bundled active 0.20 +0 -5",
    "change-the-representation bundled active 0.33 +0 -1",
    "cut-the-waste bundled active 0.50 +1 -0",
    "drop-an-assumption bundled active 0.29 +0 -2",
    "guard-the-edges bundled dormant 0.13 +0 -10",
    "learned-use-zorblax-wombat learned active 0.40 +0 -0",
    "tune-the-constants bundled active 0.43 +1 -1",
    "widest-loop given active 0.58 +12 -7",
    "widest-loop~plateau split active 0.20 +0 -5",
  ]);
  expect(state).toMatchObject({
    total: { successes: 18, failures: 34 },
    refinementTokens: 45,
    damagedLines: 0,
  });
  expect([genes.length, [...state.lastNodeByRun.values()], [...state.mergedInto]]).toEqual([
    20,
    [10, 40, 8],
    [["twin", "widest-loop"]],
  ]);
  expect(state.genes.get("change-the-method")).toMatchObject({
    strategy: ["Be bolder.", "Then check."],
    capsules: new Map([["when-stuck", ["plateau"]]]),
  });
});
