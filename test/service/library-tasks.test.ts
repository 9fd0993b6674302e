// Imports the built package by its name, so these tests also cover its `exports`.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { connectService, loadTask, openService, search } from "evolve-sidecar";
import { expect, test } from "vitest";
import { createScriptScorecard, createSplit } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";

const server = useService();

const DATASET_TASK = {
  "evolve.yaml": "seed: seed.js\ndataset: { csv: data.csv, target: y }\nexpansions: 1\n",
  "seed.js": "export const trainAndPredict = (train, rows) => rows.map(({ x }) => 1.5 * x);\n",
  "data.csv": `x,y\n${Array.from({ length: 80 }, (_, x) => `${x},${2 * x}\n`).join("")}`,
};

/** The candidates are numbers in a text file, which the proposer increments. */
const createNumberRequest = (fields = {}) => ({
  baseline_code: "1",
  scorecard: createScriptScorecard(createSplit(0, 2, 2)),
  expansions: 2,
  ...fields,
  options: { file_suffix: ".txt" },
});
const proposer = ({ parent }) => String(Number(parent.source) + 1);
const evaluator = {
  version: "1",
  evaluate: (source) => ({ valid: true, metrics: { score: Number(source) / 10 } }),
};

test("a task directory is loaded, probed, searched with a proposer function, and promoted", async () => {
  const dataDir = createTempDirectory();
  await using service = openService({ dataDir });
  await using task = await loadTask(createTempDirectory(DATASET_TASK));
  expect(await service.probe(task.request)).toMatchObject({ flat: false });
  const run = service.search(task.request, { proposer: ({ parent }) => parent.source.replace("1.5", "2") });
  await Array.fromAsync(run);
  await task[Symbol.asyncDispose]();
  expect(await service.get(run.id)).toMatchObject({
    metric: { name: "rmse", direction: "minimize" },
    best: { nodeIndex: 1 },
  });
  expect(readdirSync(join(dataDir, "evolve-runs", run.id))).not.toContain("cli.json");
  // The staged dataset is gone, so the promotion loads the task again.
  expect(await service.promote("model", { search_id: run.id })).toMatchObject({ outcome: "promoted" });
  expect((await service.getCurrentProgram("model")).code).toContain("2 * x");
});

test("connectService uploads a task's files to the server", async () => {
  await using task = await loadTask(createTempDirectory(DATASET_TASK), { expansions: 2 });
  await using service = connectService({ url: server.url, token: server.settings.token });
  expect(await service.probe(task.request)).toMatchObject({ flat: false });
  const run = service.search(task.request);
  expect((await Array.fromAsync(run)).at(-1).event).toMatchObject({ status: "succeeded", candidates: 3 });
  const stored = JSON.parse(
    readFileSync(join(server.settings.dataDir, "evolve-runs", run.id, "request.json")),
  );
  expect([stored.dataset_dir, stored.dataset_bundle]).toEqual([
    undefined,
    expect.stringMatching(/^[0-9a-f]{64}$/),
  ]);
});

test("an invalid task file is reported with its line", async () => {
  const directory = createTempDirectory({
    ...DATASET_TASK,
    "evolve.yaml": `${DATASET_TASK["evolve.yaml"]}timeout: -1\n`,
  });
  await expect(loadTask(directory)).rejects.toThrow(/evolve\.yaml:4.*timeout/);
});

test("a run with an evaluator function resumes only with the same version and source", async () => {
  const options = {
    dataDir: createTempDirectory(),
    settings: { bwrap: "/nonexistent" },
    proposer,
    evaluator,
  };
  const first = search(createNumberRequest({ search_id: "numbers" }), options);
  await Array.fromAsync(first);
  expect((await first.summary()).best.score).toBe(0.3);

  const request = createNumberRequest({ search_id: "numbers", expansions: 3 });
  const resume = (overrides, fields = {}) =>
    Array.fromAsync(search({ ...request, ...fields }, { ...options, ...overrides }));
  const mismatch = { code: "resume_mismatch", message: expect.stringContaining("evaluator") };
  await expect(resume({ evaluator: { ...evaluator, version: "2" } })).rejects.toMatchObject(mismatch);
  await expect(
    resume({ evaluator: { ...evaluator, evaluate: () => ({ valid: false }) } }),
  ).rejects.toMatchObject(mismatch);
  const { script } = JSON.parse(readFileSync(join(options.dataDir, "evolve-runs/numbers/request.json")));
  await expect(resume({ evaluator: undefined }, { script })).rejects.toThrow(
    'evaluator function (version "1"',
  );
  await resume({});
  expect((await first.summary()).best.score).toBe(0.4);
});

test("a run with an evaluator function is promoted only with that function", async () => {
  await using service = openService({ dataDir: createTempDirectory() });
  const run = service.search(createNumberRequest(), { proposer, evaluator });
  await Array.fromAsync(run);
  const promote = (options) => service.promote("number", { search_id: run.id }, options);
  for (const options of [{}, { evaluator: { ...evaluator, version: "2" } }])
    await expect(promote(options)).rejects.toThrow('evaluator function (version "1"');
  const { target } = await promote({ evaluator });
  expect((target.hold ?? target.generations[1]).evidence.heldOut).toEqual({ current: 0.1, candidate: 0.3 });
});

test.each([
  [{ llm: { url: "http://127.0.0.1:1/v1" } }, { proposer, evaluator }, "replaces llm"],
  [{}, { proposer, evaluator: evaluator.evaluate }, "evaluator must be { version, evaluate }"],
])("invalid functions are rejected: %#", async (fields, functions, message) => {
  const run = search(createNumberRequest(fields), { dataDir: createTempDirectory(), ...functions });
  await expect(Array.fromAsync(run)).rejects.toThrow(message);
});
