import { describe, expect, test } from "vitest";
import { createScriptRequest } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();
const script = "export default ({ metrics }) => ({ valid: true, metrics });";
const createProgram = (metrics) => `export const metrics = ${JSON.stringify(metrics)};\n`;

async function runSearch([seed, ...children], feature_dimensions, fields = {}) {
  const { llm } = await startMockModel(
    children.map((metrics) => formatFencedResponse(createProgram(metrics))),
  );
  const options = { islands: 1, feature_bins: 2, feature_dimensions };
  const task = {
    algorithm: "openevolve",
    script,
    baseline_code: createProgram(seed),
    expansions: children.length,
  };
  return service.run(createScriptRequest("javascript", { ...task, llm, options, ...fields }));
}

const listCells = ({ getEvents }) =>
  getEvents("inserted").map((each) => [each.nodeIndex, each.complexityBin, each.diversityBin]);

test("the first two metrics are the wire's two bins", async () => {
  const run = await runSearch(
    [
      { score: 3, size: 5, speed: 5 },
      { score: 1, size: 1, speed: 9 },
      { score: 1, size: 9, speed: 1 },
    ],
    ["size", "speed"],
  );
  expect(listCells(run)).toEqual([
    [0, 1, 1],
    [1, 0, 1],
    [2, 1, 0],
  ]);
  expect(run.getEvents("evaluated")[0].rawCriteria).toEqual({ score: 1, size: 1, speed: 9 });
});

test("a third axis separates programs that the first two would not", async () => {
  const programs = [3, 2].map((score) => ({ score, a: 1, b: 1, c: score }));
  expect(listCells(await runSearch(programs, ["a", "b"])).length).toBe(1);
  expect(listCells(await runSearch(programs, ["a", "b", "c"])).length).toBe(2);
});

test("an evaluator's metric replaces the built-in dimension of its name", async () => {
  const programs = [3, 2].map((score) => ({ score, complexity: score }));
  expect(listCells(await runSearch(programs, ["complexity"]))).toEqual([
    [0, 1, 0],
    [1, 0, 0],
  ]);
});

test("a weaker program never evicts a cell's elite", async () => {
  const programs = [5, 4, 5, 6, 1].map((score, id) => ({ score, size: 1, id }));
  expect(listCells(await runSearch(programs, ["size"])).map(([node]) => node)).toEqual([0, 3]);
});

describe("a missing metric", () => {
  test("on the seed is an error that names it", async () => {
    const { finished, log } = await runSearch([{ score: 1 }, { score: 2 }], ["diversity", "size"]);
    expect(finished).toMatchObject({ status: "failed", candidates: 0 });
    expect(log).toContain('no finite metric "size", which feature_dimensions names');
  });

  test("on a candidate fails that candidate alone", async () => {
    const { nodes } = await runSearch(
      [
        { score: 1, size: 1 },
        { score: 9, size: "big" },
        { score: 2, size: 1 },
      ],
      ["size"],
    );
    expect(nodes.map(({ score }) => score)).toEqual([null, 2]);
  });

  test("is ignored by PUCT", async () => {
    const { finished } = await runSearch([{ score: 1 }, { score: 2 }], ["size"], { algorithm: "puct" });
    expect(finished.status).toBe("succeeded");
  });
});

test("a resumed run fills the grid as an uninterrupted one does, and only with the same axes", async () => {
  const programs = Array.from({ length: 13 }, (_, index) => ({
    score: (index * 5) % 7,
    size: (index * 3) % 11,
  }));
  const axes = ["size", "diversity"];
  const uninterrupted = await runSearch(programs, axes);
  const search_id = "resumed-grid";
  const first = await runSearch(programs.slice(0, 7), axes, { search_id });
  const rest = [programs[0], ...programs.slice(7)];
  const resumeFields = { search_id, expansions: 12, resume_from_sequence: first.records.length };
  await expect(runSearch(rest, ["size"], resumeFields)).rejects.toThrow("options.feature_dimensions");
  const second = await runSearch(rest, axes, resumeFields);
  expect(listCells(second).length).toBeGreaterThan(0);
  expect([...listCells(first), ...listCells(second)]).toEqual(listCells(uninterrupted));
});
