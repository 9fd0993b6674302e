import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { buildDiffRows, highlightCode } from "../../src/dashboard/node/code-rows.js";
import { computeLayout } from "../../src/dashboard/tree/layout.js";

const PROPERTY_OPTIONS = { seed: 6, numRuns: 200 };
const TOKENS = [
  "def ",
  "x",
  "1.5",
  "\n",
  "\n",
  "\r",
  " ",
  '"',
  "'",
  "`",
  "#",
  "//",
  "<",
  ">",
  "&amp;",
  "</span>",
  "é😀",
];
const code = fc.array(fc.constantFrom(...TOKENS), { maxLength: 60 }).map((pieces) => pieces.join(""));
const getLineText = (line) => line.map(({ text }) => text).join("");

function buildTree(parents) {
  const nodes = [{ children: [] }];
  for (const parentIndex of parents)
    nodes[parentIndex].children.push(nodes.push({ parentIndex, children: [] }) - 1);
  return nodes;
}

describe("the tree's layout", () => {
  it("keeps nodes in bounds and a row apart, and crosses no edges", async () => {
    const check = (picks) => {
      const nodes = buildTree(picks.map((pick, index) => pick % (index + 1)));
      const { levels, y, rowCount } = computeLayout(nodes);
      expect(levels.flat()).toHaveLength(nodes.length);
      expect(y.every((position) => position >= 0.5 && position <= rowCount - 0.5)).toBe(true);
      for (const level of levels) {
        for (const [rank, below] of level.slice(1).entries()) {
          expect(y[below] - y[level[rank]]).toBeGreaterThan(0.999);
          expect(y[nodes[below].parentIndex]).toBeGreaterThanOrEqual(y[nodes[level[rank]].parentIndex]);
        }
      }
    };
    await fc.assert(fc.property(fc.array(fc.nat(), { maxLength: 60, size: "max" }), check), PROPERTY_OPTIONS);
  });

  it("handles a chain and a star of 200,000 nodes", () => {
    expect(computeLayout(buildTree(Array(200_000).keys())).levels).toHaveLength(200_001);
    expect(computeLayout(buildTree(Array(200_000).fill(0))).rowCount).toBe(200_000);
  });
});

describe("a source", () => {
  it("keeps every character when it is highlighted, with CRLF as a line break", async () => {
    const check = (text, language) => {
      expect(highlightCode(text, language).map(getLineText).join("\n")).toBe(text.replaceAll("\r\n", "\n"));
    };
    await fc.assert(
      fc.property(code, fc.constantFrom("python", "javascript", "typescript"), check),
      PROPERTY_OPTIONS,
    );
  });

  it("has a diff whose rows match their line numbers", async () => {
    const check = (before, after) => {
      const rows = buildDiffRows(before, after, "python").filter(({ kind }) => kind !== "gap");
      expect(rows.length > 0).toBe(before !== after);
      for (const { kind, number, line } of rows)
        expect(getLineText(line)).toBe((kind === "removed" ? before : after).split(/\r?\n/)[number - 1]);
    };
    await fc.assert(fc.property(code, code, check), PROPERTY_OPTIONS);
  });
});
