import { expect, test } from "vitest";
import { parseRequest } from "../../src/contract/parse-request.js";
import { MetricFormatter } from "../../src/core/metric-formatter.js";
import { createScriptRequest } from "../support/requests.js";

const WALL_TIME = { name: "wall_time", direction: "minimize", unit: "s" };

test.each([
  [{ name: "cost", direction: "minimize" }, -1_234_566, -1_234_560, "1234566 → 1234560"],
  [undefined, 2.6359831, 2.6359834, "2.6359831 → 2.6359834"],
  [undefined, 0.5, 0.99999999, "0.5 → 0.99999999"],
  [undefined, 0.3, 0.1 + 0.2, "0.3 → 0.3"],
  [undefined, 0, 1.46e-14, "0 → 1.46e-14"],
  [undefined, undefined, 1e300, "– → 1e+300"],
  [WALL_TIME, -1.823456, 0, "1.823 s → 0 s"],
  [WALL_TIME, -1.82341, -1.82339, "1.82341 s → 1.82339 s"],
])("under %j, the scores %s and %s read %s", (metric, from, to, expected) => {
  expect(new MetricFormatter(metric).formatChange(from, to)).toBe(expected);
});

test("a difference has the metric's sign and unit", () => {
  expect(new MetricFormatter(WALL_TIME).formatDifference(-2, -1.5)).toBe("-0.5 s");
  expect(new MetricFormatter(undefined).formatDifference(1, 1.25)).toBe("+0.25");
});

test.each([
  [{ id: "loss", direction: "minimize" }, undefined, { name: "loss", direction: "minimize" }],
  [
    { id: "f1", direction: "maximize" },
    { name: "score", direction: "maximize" },
    { name: "f1", direction: "maximize" },
  ],
  [{ id: "score", direction: "maximize" }, WALL_TIME, WALL_TIME],
  [{ id: "loss", direction: "minimize", normalize: { kind: "reciprocal" } }, undefined, undefined],
])("the criterion %j with the score_metric %j is shown as %j", (criterion, score_metric, expected) => {
  const scorecard = {
    criteria: [{ normalize: { kind: "raw" }, measure: { kind: "custom_script" }, ...criterion }],
  };
  const { request } = parseRequest(createScriptRequest("javascript", { scorecard, score_metric }), "probe");
  expect(request.score_metric).toEqual(expected);
});
