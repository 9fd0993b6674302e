import * as fc from "fast-check";
import { expect, test } from "vitest";
import { compareFitness } from "../../src/core/node.js";
import { applyScorecard } from "../../src/domains/scorecard.js";
import { createCriterion, createScorecard } from "../support/requests.js";
import vectors from "../vectors/scorecard.json" with { type: "json" };

const KINDS = [
  { kind: "identity", direction: "maximize" },
  { kind: "reciprocal", direction: "minimize" },
  { kind: "relative_to_baseline", direction: "minimize" },
  { kind: "clamp", direction: "maximize", lo: -2, hi: 3 },
  { kind: "clamp", direction: "minimize", lo: -2, hi: 3 },
  { kind: "raw", direction: "maximize" },
  { kind: "raw", direction: "minimize" },
];
const hundredths = fc.integer({ min: -1000, max: 1000 }).map((each) => each / 100);

function getFitness({ direction = "maximize", ...normalize }, x, baseline = 1) {
  const card = createScorecard([createCriterion({}, { direction, normalize })]);
  return applyScorecard(card, { score: x }, { score: baseline }).fitness;
}

function aggregateValues(aggregate, weights, values) {
  const criteria = weights.map((weight, index) => createCriterion({}, { id: String(index), weight }));
  return applyScorecard(createScorecard(criteria, { aggregate }), { ...values }, { ...values }).fitness;
}

test.each(vectors.normalize)("$kind turns $x into $value", ({ x, baseline, value, ...normalize }) => {
  expect(getFitness(normalize, x, baseline).score).toBeCloseTo(value, 14);
});

test.each(vectors.aggregate)("$kind of $values is $score", ({ kind, weights, values, score }) => {
  expect(aggregateValues(kind, weights, values).score).toBeCloseTo(score, 14);
});

test("relative_to_baseline is 0 against a baseline of 0", () => {
  expect(getFitness({ kind: "relative_to_baseline" }, 5, 0).score).toBe(0);
});

test.each(KINDS)(
  "$kind, to $direction, ranks the better value higher even where both are clipped",
  async (kind) => {
    await fc.assert(
      fc.property(hundredths, hundredths, hundredths, (a, b, baseline) => {
        const order = compareFitness(getFitness(kind, a, baseline), getFitness(kind, b, baseline));
        expect(Math.sign(order) + 0).toBe(Math.sign(kind.direction === "maximize" ? a - b : b - a) + 0);
      }),
      { seed: 1, numRuns: 500 },
    );
  },
);

test.each(KINDS)(
  "$kind, to $direction, is finite for any finite value, and clipped unless raw",
  async (kind) => {
    const finite = fc.double({ noNaN: true, noDefaultInfinity: true });
    await fc.assert(
      fc.property(finite, finite, (x, baseline) => {
        const { score, clippedAmount } = getFitness(kind, x, baseline);
        expect(Number.isFinite(score) && Number.isFinite(clippedAmount)).toBe(true);
        expect(kind.kind === "raw" || (score >= 0 && score <= 1)).toBe(true);
      }),
      { seed: 2, numRuns: 500 },
    );
  },
);

test.each(["weighted_sum", "weighted_geomean"])(
  "%s depends only on the weights' ratios",
  async (aggregate) => {
    const parts = fc.array(fc.tuple(fc.integer({ min: 1, max: 9 }), hundredths), { minLength: 1 });
    await fc.assert(
      fc.property(parts, fc.integer({ min: 2, max: 1000 }), (pairs, factor) => {
        const values = pairs.map(([, value]) => value);
        const weights = (times) => pairs.map(([weight]) => weight * times);
        expect(aggregateValues(aggregate, weights(factor), values)).toEqual(
          aggregateValues(aggregate, weights(1), values),
        );
      }),
      { seed: 3 },
    );
  },
);

test.each(["weighted_sum", "weighted_geomean"])("%s breaks a tie from clipping, and nothing else", (kind) => {
  const order = (a, b) => compareFitness(aggregateValues(kind, [1, 1], a), aggregateValues(kind, [1, 1], b));
  expect(order([0.5, -1], [0.5, -2])).toBeGreaterThan(0);
  expect(order([0.6, 1], [0.5, 900])).toBeGreaterThan(0);
});

test.each([
  ["<", 20, false],
  ["<=", 20, true],
  [">", 20, false],
  [">=", 20, true],
  ["<=", { relativeToBaseline: 2 }, true],
  ["<=", { relativeToBaseline: 1.9 }, false],
])("the constraint %s %j tests the measured 20, against a seed's 10", (op, value, holds) => {
  const constraints = [{ id: "limit", criterionId: "score", op, value }];
  const { violation } = applyScorecard(
    createScorecard([createCriterion({})], { constraints }),
    { score: 20 },
    { score: 10 },
  );
  expect(violation?.id).toBe(holds ? undefined : "limit");
});
