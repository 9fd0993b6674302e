import { describe, expect, test } from "vitest";
import { createControlPlaneRequest } from "../support/requests.js";
import { useService } from "../support/service.js";

// No bubblewrap, so that these tests fail if the stub uses a sandbox.
const service = useService({ bwrap: "/nonexistent/bwrap" });
const runStub = (fields = {}) =>
  service.run(createControlPlaneRequest({ engine: "stub", expansions: 6, scorecard: {}, ...fields }));

test("needs no scorecard, model or sandbox, and shows each kind of node within six expansions", async () => {
  const { getEvents, log, finished } = await runStub();
  expect(await service.get("/health")).toMatchObject({ sandbox_local: "none" });
  expect(log).toMatch(/nothing is measured/);
  expect(getEvents("seeded")[0].baselineScore).toBe(0.5);
  expect(getEvents("merged").map(({ category, rejectedBy }) => rejectedBy ?? category)).toEqual([
    undefined,
    "candidate-failed",
    undefined,
    "size-limit",
    "below-threshold",
    undefined,
  ]);
  expect(finished).toMatchObject({ status: "succeeded", bestNodeIndex: 6, candidates: 7 });
  expect(getEvents("cost").at(-1)).toMatchObject({ tokens: 0, cents: 0 });
});

test("accepts a scorecard that is still a draft", async () => {
  const { finished } = await runStub({ scorecard: { criteria: [{ measure: { kind: "npu_job" } }] } });
  expect(finished.status).toBe("succeeded");
});

test.each([0, 0.9, -3, 1, 40])("starts from a baseline_score of %d, and improves on it", async (score) => {
  const { getEvents, finished } = await runStub({ baseline_score: score, baseline_code: "print(1)\n" });
  expect(getEvents("seeded")[0]).toMatchObject({ baselineScore: score, codeChars: 9 });
  expect(finished.bestTestScore).toBeGreaterThan(score);
});

test("a seed that an earlier dry run produced changes nothing in the script", async () => {
  const getScores = async (fields) => (await runStub(fields)).nodes.map(({ score }) => score);
  expect(await getScores({ baseline_code: "# stub candidate 2\n" })).toEqual(await getScores({}));
});

describe.each(["puct", "openevolve"])("with algorithm %s", (algorithm) => {
  test.each([1, 4, 64])("gives the same events every time, with %d workers", async (workers) => {
    const runs = await Promise.all([1, 2, 3].map(() => runStub({ algorithm, workers, expansions: 600 })));
    const [first, ...others] = runs.map(({ events }) => JSON.stringify(events.slice(1)));
    expect(others.map((other) => other === first)).toEqual([true, true]);
  });
});

test("numbers events from resume_from_sequence for an unknown run", async () => {
  const { records, nodes } = await runStub({ search_id: "unseen", resume_from_sequence: 40 });
  expect(records.map(({ sequence }) => sequence)).toEqual(records.map((_, index) => 41 + index));
  expect(nodes.length).toBe(6);
});

test("passes the probe", async () => {
  const response = await service.post("/probe", createControlPlaneRequest({ engine: "stub" }));
  expect(await response.json()).toMatchObject({ baseline: 0.5, worsened: null, flat: false });
});
