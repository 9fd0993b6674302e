import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { computeCriterion, computePseudoValues } from "../../src/domains/dataset/aggregate.js";
import { getDefaultPositive } from "../../src/domains/dataset/classification.js";
import { CLASS_METRICS, METRIC_FUNCTIONS } from "../../src/domains/dataset/metrics.js";
import { checkPredictions } from "../../src/domains/dataset/predictions.js";

const vectors = JSON.parse(readFileSync(new URL("../vectors/scorecard.json", import.meta.url), "utf8"));
const computeMetric = (name, predicted, truth) =>
  METRIC_FUNCTIONS[name](Float64Array.from(predicted), Float64Array.from(truth));

/** Validates a result, and computes each ground truth's metric. */
function scorePredictions(submission) {
  const checked = checkPredictions(submission);
  if ("errorSummary" in checked) return checked;
  const values = submission.groundTruths.map(({ metric, truth, classes }, index) =>
    METRIC_FUNCTIONS[metric](checked.predictions[index], truth, classes),
  );
  return { values };
}

test.each(vectors.metrics)(
  "$name of $predicted against $truth is $value",
  ({ name, predicted, truth, value }) => {
    expect(computeMetric(name, predicted, truth)).toBe(value);
  },
);

test("r2 is 0 for a constant truth whose mean is inexact", () => {
  expect(computeMetric("r2", [0.1, 0.1, 0.1], [0.1, 0.1, 0.1])).toBe(0);
  expect(computeMetric("r2", [1, 2, 3], [0.1, 0.1, 0.1])).toBe(0);
});

test.each([1e-200, 1e154, 1e200, 4e307])("r2 is the same on the scale %d", (scale) => {
  const scaled = (values) => values.map((value) => value * scale);
  expect(computeMetric("r2", scaled([1, 2, 4]), scaled([1, 2, 3]))).toBeCloseTo(0.5, 12);
});

test("accuracy rounds both sides half to even", () => {
  expect(computeMetric("accuracy", [-0.5, -1.5, -2.5, 2, 0.49999999999999994], [0, -2, -2, 2.5, 0])).toBe(1);
});

test("no predictions measure better than the truth itself", async () => {
  const number = fc.double({ noNaN: true, noDefaultInfinity: true });
  const property = fc.property(fc.array(fc.tuple(number, number), { minLength: 1 }), (rows) => {
    const [predicted, truth] = [0, 1].map((side) => rows.map((row) => row[side]));
    for (const [name, sign] of Object.entries({ rmse: -1, mae: -1, r2: 1, accuracy: 1 })) {
      expect(sign * computeMetric(name, predicted, truth)).toBeLessThanOrEqual(
        sign * computeMetric(name, truth, truth),
      );
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

test("predictions as bytes score the same as in JSON, and a partial number is rejected", async () => {
  const groundTruths = [{ criterionId: "score", metric: "mae", offset: 1, truth: Float64Array.of(0) }];
  const scoreResult = (value) =>
    scorePredictions({ result: JSON.stringify(value), rowCount: 2, groundTruths });
  const property = fc.property(fc.array(fc.double(), { maxLength: 3 }), (numbers) => {
    const doubles = Buffer.from(Float64Array.from(numbers).buffer).toString("base64");
    expect(scoreResult({ doubles })).toEqual(scoreResult(numbers));
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
  expect(scoreResult({ doubles: "AAAA" })).toEqual({
    errorSummary: "The predictions are not a sequence of numbers.",
  });
});

test("any result is either one finite number a row, or a failure", async () => {
  const groundTruths = [{ criterionId: "score", metric: "mae", offset: 1, truth: Float64Array.of(0) }];
  const numbers = fc.array(fc.double(), { maxLength: 3 });
  const property = fc.property(fc.oneof(fc.jsonValue(), numbers), (value) => {
    const scores = scorePredictions({ result: JSON.stringify(value), rowCount: 2, groundTruths });
    const isSound = Array.isArray(value) && value.length === 2 && value.every(Number.isFinite);
    expect(scores).toMatchObject(
      isSound ? { values: [Math.abs(value[1])] } : { errorSummary: expect.any(String) },
    );
  });
  await fc.assert(property, { seed: 1, numRuns: 500 });
});

const { cases } = JSON.parse(
  readFileSync(new URL("../vectors/datasets/metrics.json", import.meta.url), "utf8"),
);

/** Divides the rows into shards of four, and validates `predicted` for them. */
function predictShards({ metric, truth, predicted, positive, trained = undefined }) {
  const values = [...new Set(truth)].sort((a, b) => a - b);
  const classes = { values, positive: positive ?? getDefaultPositive(values), trained: trained ?? values };
  const groundTruths = Array.from({ length: Math.ceil(truth.length / 4) }, (_, shard) => ({
    metric,
    offset: 4 * shard,
    truth: Float64Array.from(truth.slice(4 * shard, 4 * shard + 4)),
    classes: CLASS_METRICS.includes(metric) ? classes : undefined,
  }));
  const checked = checkPredictions({
    result: JSON.stringify(predicted),
    rowCount: truth.length,
    groundTruths,
  });
  if ("errorSummary" in checked) return checked;
  const shards = groundTruths.map((shard, index) => ({ ...shard, predicted: checked.predictions[index] }));
  return { shards, isPooled: true };
}

test.each(cases)("$metric of $name is scikit-learn's, over shards of one class", (vector) => {
  expect(computeCriterion(predictShards(vector)).value).toBeCloseTo(vector.value, 12);
});

test("a class that the training file lacks has the probability 0", () => {
  const predicted = [
    [0.5, 0.5],
    [0.5, 0.5],
    [0.75, 0.25],
  ];
  const { value } = computeCriterion(
    predictShards({ metric: "log_loss", truth: [0, 1, 2], predicted, trained: [0, 2] }),
  );
  expect(value).toBeCloseTo(-Math.log(0.5 * Number.EPSILON * 0.25) / 3, 12);
});

test.each([
  ["rmsle", [1, 2], [0, -1], /-1 or less/],
  ["log_loss", [0, 1], [0.5, 1.5], /not a probability/],
  [
    "log_loss",
    [0, 1],
    [
      [1, 1],
      [1, 1],
    ],
    /do not sum to 1/,
  ],
  ["auc", [0, 1, 2], [0, 1, 2], /a probability for each class/],
  [
    "rmse",
    [0, 1],
    [
      [0, 1],
      [0, 1],
    ],
    /not a finite number/,
  ],
])("%s of %j rejects %j", (metric, truth, predicted, message) => {
  expect(predictShards({ metric, truth, predicted }).errorSummary).toMatch(message);
});

test("the pseudo-values of a mean are those of its rows, or of its groups", () => {
  const criterion = predictShards({ metric: "mae", truth: [0, 0, 0, 0], predicted: [1, 2, 3, 6] });
  const round = ([values]) => values.map((value) => Number(value.toFixed(9)));
  expect(round(computePseudoValues([criterion]))).toEqual([1, 2, 3, 6]);
  criterion.shards[0].groups = Float64Array.of(7, 9, 7, 9);
  expect(round(computePseudoValues([criterion]))).toEqual([2, 4]);
});

test.each(cases)("the pseudo-values for $metric of $name have its value as their mean", (vector) => {
  const [values] = computePseudoValues([predictShards(vector)]);
  expect(values).toHaveLength(vector.truth.length);
  expect(values.reduce((sum, value) => sum + value) / values.length).toBeCloseTo(vector.value, 9);
});
