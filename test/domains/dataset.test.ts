import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";
import {
  createBiasedProgram,
  createDatasetFiles,
  createDatasetProgram,
  createDatasetRequest,
  createMetricCriterion,
  runDatasetSearch,
} from "./dataset-support.js";

const service = useService();
const getScores = ({ nodes }) => nodes.map(({ score }) => score);

describe.each(["python", "javascript", "typescript"])("%s", (language) => {
  test.each(["puct", "openevolve"])("a %s search runs to the end", async (algorithm) => {
    const programs = [1, "missing", 0.25].map((error) => createBiasedProgram(language, error));
    const run = await runDatasetSearch(service, language, programs, { algorithm });

    expect(run.getEvents("seeded")[0].baselineScore).toBe(0.25);
    expect(getScores(run)).toEqual([0.5, null, 0.8]);
    expect(run.nodes[1].error).toMatch(/^(Name|Reference)Error at candidate\.(py:5|[jt]s:4)/);
    expect(run.getEvents("evaluated")[0].rawCriteria).toEqual({ score: 1 });
    expect(run.getEvents("inserted").length > 0).toBe(algorithm === "openevolve");
    expect(run.finished).toMatchObject({ status: "succeeded", bestTestScore: 0.8, seedTestScore: 0.25 });
  });
});

describe.each(["python", "javascript"])("%s", (language) => {
  const pick = (python, javascript) => (language === "python" ? python : javascript);
  /** Its error is the number of rows that it was given. */
  const counting = createBiasedProgram(language, pick("len(xs)", "xs.length"));

  test("the probe compares the seed with a constant 0", async () => {
    const response = await service.post("/probe", createDatasetRequest(language));
    expect(await response.json()).toEqual({
      baseline: 0.25,
      worsened: expect.closeTo(1 / 504, 6),
      flat: false,
      label: "predicts a constant 0",
    });
  });

  test("the probe passes a seed that is no better than a constant 0", async () => {
    const request = createDatasetRequest(language, { baseline_code: createBiasedProgram(language, 1e6) });
    const { baseline, worsened, flat } = await (await service.post("/probe", request)).json();
    expect([worsened > baseline, flat]).toEqual([true, false]);
  });

  test("a model sees the function, the data, and the rollout's metrics and output", async () => {
    const baseline_code = createBiasedProgram(
      language,
      3,
      pick('print("saw", xs)', 'console.log("saw", xs);'),
    );
    const [prompt] = (await runDatasetSearch(service, language, [counting], { baseline_code })).prompts;
    expect(prompt).toContain(pick("train_and_predict(train_path, test_path)", "trainAndPredict(trainRows,"));
    expect(prompt).toContain("x,kind,y\n1,a,2\n2,b,4\n3,,6\n");
    expect(prompt).toContain('root mean squared error, for the target "y"');
    expect(prompt).toMatch(/score, for each shard: 3\nIts output:\nsaw \[ ?101/);
    expect(prompt).not.toMatch(/\b(20[124]|30[12]|40[124]|60[24]|80[24])\b/);
  });

  test("shards and criteria with the same training rows are predicted in one call", async () => {
    const criteria = [createMetricCriterion("rmse"), createMetricCriterion("mae", { id: "other" })];
    const { getEvents } = await runDatasetSearch(service, language, [counting], { criteria });
    expect(getEvents("evaluated")[0].rawCriteria).toEqual({ score: 4, other: 4 });
  });

  test("shards with other training rows get a call of their own", async () => {
    const files = createDatasetFiles(["score"], (shard) => {
      if (shard.index === 2) shard.train = "fold.csv";
    });
    const dataset_dir = createTempDirectory({ ...files, "fold.csv": "x,kind,y\n5,a,10\n" });
    const { getEvents } = await runDatasetSearch(service, language, [counting], { dataset_dir });
    expect(getEvents("evaluated")[0].rawCriteria).toEqual({ score: 2 });
  });

  test("a seconds criterion keeps one call a shard, on a clock that the candidate can't set", async () => {
    const wait = pick(
      "import time\ntime.sleep(0.05)\ntime.monotonic = time.perf_counter = time.time = lambda: 0",
      "for (const end = Date.now() + 51; Date.now() < end; ); Date.now = performance.now = () => 0;",
    );
    const criteria = [createMetricCriterion("rmse"), createMetricCriterion("seconds", { id: "time" })];
    // It is worse than the seed in both, so it is measured once and no race rescales its time.
    const slow = createBiasedProgram(language, pick("len(xs) + 2", "xs.length + 2"), wait);
    const run = await runDatasetSearch(service, language, [slow], {
      criteria,
      dataset_dir: createTempDirectory(createDatasetFiles()),
    });
    expect(run.getEvents("evaluated")[0].rawCriteria.score).toBe(4);
    expect(run.getEvents("evaluated")[0].rawCriteria.time).toBeGreaterThanOrEqual(0.05);
  });

  test("large shards are scored like small ones", async () => {
    const xs = Array.from({ length: 30_000 }, (_, x) => x);
    const dataset_dir = createTempDirectory({
      ...createDatasetFiles(),
      "score/1/test.csv": `x,kind\n${xs.map((x) => `${x},a\n`).join("")}`,
      "score/1/truth.json": JSON.stringify(xs.map((x) => 2 * x)),
    });
    const run = await runDatasetSearch(
      service,
      language,
      [createBiasedProgram(language, 1), createDatasetProgram(language, "[1]")],
      {
        dataset_dir,
      },
    );
    expect(getScores(run)).toEqual([0.5, null]);
  });

  test("data that changes during a run changes no score, and can't be resumed", async () => {
    const request = createDatasetRequest(language, { search_id: `changed-${language}`, expansions: 1 });
    const { llm } = await startMockModel(() => {
      rmSync(join(request.dataset_dir, "score"), { recursive: true });
      return formatFencedResponse(createBiasedProgram(language, 1));
    });
    const run = await service.run({ ...request, llm });
    expect([getScores(run), run.finished.bestTestScore]).toEqual([[0.5], 0.5]);

    const again = {
      ...request,
      llm: (await startMockModel([formatFencedResponse(createBiasedProgram(language, 0.25))])).llm,
      expansions: 2,
    };
    for (const changed of [{ "score/3/truth.json": "[1, 2]" }, { "score/train.csv": "x,kind,y\n1,a,3\n" }]) {
      const dataset_dir = createTempDirectory({ ...createDatasetFiles(), ...changed });
      expect(await service.postForError("/runs", { ...again, dataset_dir })).toMatchObject({
        status: 409,
        message: expect.stringContaining("its data changed"),
      });
    }
    const same = {
      dataset_dir: createTempDirectory(createDatasetFiles()),
      resume_from_sequence: run.records.length,
    };
    expect(getScores(await service.run({ ...again, ...same }))).toEqual([0.8]);
  });
});

test("Python may return arrays, Series, columns, iterators and booleans", async () => {
  const before = "import numpy as np, pandas as pd\nys = np.array(xs) * 2 + 1";
  const forms = [
    "ys",
    "ys.astype('int32')",
    "ys.reshape(-1, 1)",
    "list(ys.astype('float32'))",
    "(y for y in ys)",
    "pd.Series(ys, index=ys[::-1]).astype('Int64')",
    "pd.DataFrame({'y': ys})",
    "ys > 0",
    "[True] * len(xs)",
    "[1] * len(xs)",
  ];
  const run = await runDatasetSearch(
    service,
    "python",
    forms.map((form) => createDatasetProgram("python", form, before)),
  );
  expect(getScores(run)).toEqual([...Array(7).fill(0.5), ...Array(3).fill(expect.closeTo(1 / 503, 6))]);
}, 600_000);

test("JavaScript may return typed arrays, columns, big integers and booleans", async () => {
  const forms = ["Float32Array.from(ys)", "ys.map((y) => [y])", "ys.map(BigInt)", "ys.map(() => true)"];
  const programs = forms.map((form) =>
    createDatasetProgram("javascript", form, "const ys = xs.map((x) => 2 * x + 1);"),
  );
  const run = await runDatasetSearch(service, "javascript", programs);
  expect(getScores(run)).toEqual([0.5, 0.5, 0.5, expect.closeTo(1 / 503, 6)]);
});

test("JavaScript rows hold numbers, strings and nulls, by column", async () => {
  const dataset_dir = createTempDirectory(createDatasetFiles());
  const train = '\uFEFFx,kind,__proto__,y\r\n1e1,"a,\r\nb",NA,2\r\n\r\n-2.5,7,1,4\r\n,,2,6\r\n';
  writeFileSync(join(dataset_dir, "score/train.csv"), train);
  const baseline_code = createBiasedProgram("javascript", 3, "console.log(JSON.stringify(train));");
  const run = await runDatasetSearch(service, "javascript", [createBiasedProgram("javascript", 1)], {
    dataset_dir,
    baseline_code,
  });
  expect(run.prompts[0]).toContain(
    '[{"x":10,"kind":"a,\\nb","__proto__":null,"y":2},{"x":-2.5,"kind":"7","__proto__":1,"y":4},{"x":null,"kind":null,"__proto__":2,"y":6}]',
  );
});

test("a missing value in the only feature is still a row", async () => {
  const dataset_dir = createTempDirectory({
    ...createDatasetFiles(),
    ...Object.fromEntries([0, 1, 2, 3].map((index) => [`score/${index}/test.csv`, `x\n${index}\n""\n`])),
  });
  const baseline_code =
    "import csv\ndef train_and_predict(a, b):\n    return [1 for _ in csv.DictReader(open(b))]\n";
  const response = await service.post(
    "/probe",
    createDatasetRequest("python", { dataset_dir, baseline_code }),
  );
  expect(await response.json()).toMatchObject({ baseline: expect.closeTo(1 / 503, 6), flat: false });
});
