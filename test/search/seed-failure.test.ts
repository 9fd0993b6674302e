import { describe, expect, test } from "vitest";
import {
  createCriterion,
  createScorecard,
  createScriptRequest,
  createScriptScorecard,
  createSplit,
  TASKS,
} from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();
const { program } = TASKS.javascript;
const FAILING_SEED = program("missing");

async function search(fields, options = {}) {
  const model = await startMockModel([0.4, 0.7].map((score) => formatFencedResponse(program(score))));
  const request = createScriptRequest("javascript", {
    baseline_code: FAILING_SEED,
    scorecard: createScriptScorecard(createSplit(1, 2, 2)),
    llm: model.llm,
    expansions: 1,
    options: { repair_seed: "auto", ...options },
    ...fields,
  });
  return { ...(await service.run(request)), model, request };
}

describe.each(["puct", "openevolve"])("a seed that fails under %s", (algorithm) => {
  test("is repaired, and its run resumes", async () => {
    const { getEvents, finished, log, model, request } = await search({
      algorithm,
      search_id: `repair-${algorithm}`,
    });
    expect(getEvents("seeded")[0].baselineScore).toBeNull();
    expect(log).toContain("The seed fails, so the search starts by repairing it: ReferenceError");
    expect(model.requests[0].prompt).toContain("missing is not defined");
    expect(finished).toMatchObject({ status: "succeeded", bestNodeIndex: 1, bestTestScore: 0.4 });
    const resumed = await service.run({ ...request, expansions: 2, resume_from_sequence: 1 });
    expect(resumed.finished).toMatchObject({ status: "succeeded", bestNodeIndex: 2, bestTestScore: 0.7 });
  });
});

const { measure } = createScriptScorecard(createSplit(0, 1, 0)).criteria[0];
const relative = { direction: "minimize", normalize: { kind: "relative_to_baseline" } };
const UNAVAILABLE = 'export default () => ({ valid: false, error: "gfortran is not installed" });';

test.each([
  ["repair_seed is never", {}, { repair_seed: "never" }, "ReferenceError at candidate.js"],
  [
    "the tuner proposes",
    { llm: undefined, baseline_code: program("missing + 2.5") },
    { proposer: "tuner" },
    "ReferenceError at candidate.js",
  ],
  [
    "the scorecard is relative",
    { scorecard: createScorecard([createCriterion(measure, relative)]) },
    {},
    "relative to the seed",
  ],
  [
    "the evaluator has an undefined name",
    { script: "export default () => typo;" },
    {},
    "the evaluator or its environment",
  ],
  [
    "the evaluator reports no result",
    { script: "export default () => 1;" },
    {},
    "the evaluator or its environment",
  ],
  [
    "the evaluator reports a missing tool",
    { script: UNAVAILABLE, baseline_code: program(1) },
    {},
    "the evaluator or its environment",
  ],
])("the run ends before any model call if %s", async (_, fields, options, message) => {
  const { finished, log, model } = await search(fields, options);
  expect([finished.status, model.requests.length]).toEqual(["failed", 0]);
  expect(log).toContain(message);
});

test("repair_seed always overrides the diagnosis", async () => {
  const { model } = await search(
    { script: UNAVAILABLE, baseline_code: program(1) },
    { repair_seed: "always" },
  );
  expect(model.requests).toHaveLength(1);
});

test("the probe reports a repairable seed instead of refusing it", async () => {
  const request = createScriptRequest("javascript", {
    baseline_code: FAILING_SEED,
    scorecard: createScriptScorecard(createSplit(0, 1, 0)),
    options: { repair_seed: "auto" },
  });
  const result = await (await service.post("/probe", request)).json();
  expect(result).toMatchObject({ flat: false, seedError: expect.stringContaining("ReferenceError") });
});

test("convergence counts only valid nodes, and only gains of at least the threshold", async () => {
  const programs = [0.5, "missing", "other", 0.505, 0.6, 0.601, 0.602, 0.9].map(program);
  const { llm } = await startMockModel(programs.map((code) => formatFencedResponse(code)));
  const options = { convergence: { window: 2, threshold: 0.01 } };
  const { nodes, finished } = await service.run(
    createScriptRequest("javascript", { llm, expansions: 8, options }),
  );
  expect([nodes.length, finished.stopReason]).toEqual([7, "patience"]);
});
