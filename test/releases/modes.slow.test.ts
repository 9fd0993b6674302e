import { readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { stageDataset } from "../../src/tasks/dataset.js";
import {
  createCriterion,
  createScorecard,
  createScriptRequest,
  createScriptScorecard,
  createSplit,
  TASKS,
} from "../support/requests.js";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";
import { createReleaseFixture } from "./support.js";

const service = useService();
const { run, promote, post, readCurrent } = createReleaseFixture(service);
const seedFromTarget = (name) => ({ baseline_code: undefined, baseline_target: name });

test("a Python script is promoted on the workspace that its run stored", async () => {
  const workspace_dir = createTempDirectory({ "scale.txt": "2" });
  const { script, program } = TASKS.python;
  const request = createScriptRequest("python", {
    script: script.replace(
      "candidate.value(cases)",
      'candidate.value(cases) / int(open("scale.txt").read())',
    ),
    ...{ workspace_dir, scorecard: createScriptScorecard(createSplit(0, 1, 3)) },
  });
  const [first, second] = [
    await run(request, program(0.4)),
    await run(request, `import socket\n${program(0.8)}`),
  ];
  writeFileSync(join(workspace_dir, "scale.txt"), "1");
  expect((await promote("script", first, { request })).message).toContain(
    "The task has changed since the run, in: workspace.",
  );
  expect((await promote("script", first)).target.generations[1].evidence.verification.pairs).toEqual(
    [0, 1, 2].map((caseIndex) => ({ seed: 0.05, result: 0.2, caseIndex })),
  );
  rmSync(workspace_dir, { recursive: true });
  expect((await promote("script", second)).target.hold).toMatchObject({
    needs: ["network"],
    evidence: { heldOut: { candidate: 0.4 } },
  });
});

test("a dataset is verified from a private copy of only the files that it names", async () => {
  const baseDirectory = createTempDirectory({
    "rows.csv": `x,y\n${Array.from({ length: 40 }, (_, x) => `${x},${3 * x}`).join("\n")}`,
    "staged/unrelated.txt": "",
  });
  const [dataset_dir, moved] = [join(baseDirectory, "staged"), join(baseDirectory, "moved")];
  await stageDataset(
    {
      csv: join(baseDirectory, "rows.csv"),
      target: "y",
      metric: "mae",
      split: { rollout: 0, gate: 1, test: 3, seed: 0 },
    },
    dataset_dir,
  );
  const program = (slope) =>
    `export const trainAndPredict = (train: unknown, rows: any[]) => rows.map(({ x }) => ${slope} * x);\n`;
  const measure = { kind: "dataset_metric", metric: { name: "mae" }, target: "y" };
  const scorecard = createScorecard([
    createCriterion(measure, { direction: "minimize", normalize: { kind: "raw" } }),
  ]);
  const request = { language: "typescript", scorecard: scorecard, baseline_code: program(1), dataset_dir };
  const [first, second] = [await run(request, program(2)), await run(request, program(3))];
  const computeMeanTruth = (shard) =>
    JSON.parse(readFileSync(join(dataset_dir, `${shard}/truth.json`), "utf8")).reduce((a, b) => a + b) / 5;
  const meanTruth = [1, 2, 3].map(computeMeanTruth).reduce((a, b) => a + b) / 3;
  const expected = {
    verdict: "improved",
    metric: { name: "mae", direction: "minimize" },
    seedValue: expect.closeTo((2 * meanTruth) / 3),
    resultValue: expect.closeTo(meanTruth / 3),
  };

  renameSync(dataset_dir, moved);
  const stored = await promote("stored-dataset", first);
  expect(stored.target.generations[1].evidence.verification).toMatchObject(expected);
  // Version 0.1.0 did not store the inputs.
  rmSync(join(service.settings.dataDir, "evolve-runs", first, "inputs"), { recursive: true });
  expect((await promote("dataset", first)).message).toMatch(
    /terms check.*manifest.json.*is missing.*as request/,
  );
  const { target } = await promote("dataset", first, { request: { ...request, dataset_dir: moved } });
  expect(target.generations[1].evidence.verification).toMatchObject(expected);
  const third = await run({ ...request, dataset_dir: moved }, program(2.5));
  rmSync(moved, { recursive: true });
  expect((await promote("dataset", second)).target.current).toBe(2);

  const frozen = join(service.settings.dataDir, "evolve-targets/dataset/frozen");
  const names = readdirSync(frozen, { recursive: true });
  expect(names.filter((name) => name.includes("unrelated"))).toEqual([]);
  writeFileSync(
    join(
      frozen,
      names.find((name) => name.endsWith("3/truth.json")),
    ),
    "[0,0,0,0,0]",
  );
  expect((await promote("dataset", third)).code).toBe("target_damaged");
});

test("a test gate starts from a target's program, and its entrypoint is not in the fingerprint", async () => {
  const program = (limit) => `def passes(n):\n    return n < ${limit}\n`;
  const workspace_dir = createTempDirectory({
    "solution.py": program(5),
    "tests/test_all.py":
      "import pytest, solution\n@pytest.mark.parametrize('n', range(30))\ndef test_n(n):\n    assert solution.passes(n)\n",
  });
  const measure = {
    ...{
      kind: "test_gate",
      entrypoint: ["solution.py"],
      frozen: ["tests"],
      testCmd: ["python", "-m", "pytest"],
    },
    caseSplit: { gateGroups: 2, testGroups: 3 },
  };
  const request = { scorecard: createScorecard([createCriterion(measure)]), workspace_dir };
  const first = await run({ ...request, baseline_code: "ignored" }, program(18));
  writeFileSync(join(workspace_dir, "solution.py"), program(0));
  const { target } = await promote("suite", first);
  expect(target.generations[1].evidence.verification.caseCount).toBeGreaterThan(3);
  expect(await (await service.call("GET", "/targets/suite/generations/0/source")).text()).toBe(program(5));

  const second = await run({ ...request, ...seedFromTarget("suite") }, program(30));
  expect((await service.get(`/runs/${second}`)).seedTestScore).toBe(
    target.generations[1].evidence.heldOut.candidate,
  );
  expect((await promote("suite", second)).target.generations[2].evidence.heldOut.candidate).toBe(1);
});

/** A judge that returns the grade written in the candidate, after `control.hook` has resolved. */
async function createJudgeFixture() {
  const control = { hook: async (_prompt) => undefined };
  const model = await startMockModel(
    async ({ prompt }) => (await control.hook(prompt)) ?? /worth (\d)/.exec(prompt)[1],
  );
  const judge = { url: `${model.url}?key=url-secret`, token: "judge-secret" };
  const request = {
    ...{
      language: "javascript",
      rubric: "Worth.",
      judge,
      baseline_code: "// worth 1\n",
      options: { model_retries: 0 },
    },
    scorecard: createScorecard([createCriterion({ kind: "llm_judge", split: createSplit(0, 1, 2) })]),
  };
  return { control, judge, request, search: (grade) => run(request, `// worth ${grade}\n`) };
}

test("a judge is given at each promotion and never stored, and its outage is not a failed check", async () => {
  const { control, judge, search } = await createJudgeFixture();
  const id = await search(5);
  expect(await promote("judged", id)).toMatchObject({
    status: 400,
    message: expect.stringContaining("judge is required"),
  });
  control.hook = async (prompt) => (prompt.includes("worth 1") ? { status: 503 } : undefined);
  expect((await promote("judged", id, { judge })).code).toBe("scoring_failed");
  control.hook = async () => undefined;
  expect((await promote("judged", id, { judge })).target).toMatchObject({ current: 1, heldOutUses: 2 });

  const directory = join(service.settings.dataDir, "evolve-targets/judged");
  const paths = readdirSync(directory, { recursive: true }).map((name) => join(directory, name));
  const stored = paths.map((path) => (statSync(path).isFile() ? readFileSync(path, "utf8") : "")).join();
  expect(stored).toContain("Worth.");
  expect(stored).not.toMatch(/secret|127\.0\.0\.1/);
});

test("prose is approved once as unscanned, and a program that doesn't parse each time", async () => {
  const { judge, request } = await createJudgeFixture();
  const collectOutcomes = async (name, fields) => {
    const promoteWithGrade = async (grade) =>
      promote(name, await run({ ...request, ...fields }, `It is worth ${grade}.\n`), { judge });
    const { hold } = (await promoteWithGrade(2)).target;
    await post(name, "approve", { hold: hold.id, by: "ops" });
    return [...hold.needs, (await promoteWithGrade(3)).outcome];
  };
  expect(await collectOutcomes("prose", { language: "python", baseline_code: "It is worth 1.\n" })).toEqual([
    "unscanned",
    "promoted",
  ]);
  expect(await collectOutcomes("broken", {})).toEqual(["unreadable", "held"]);
});

test("exactly one of two concurrent promotions commits, first or later, and both are counted", async () => {
  const { control, judge, search } = await createJudgeFixture();
  for (const [round, grades] of [
    [2, 3],
    [4, 5],
  ].entries()) {
    const ids = [await search(grades[0]), await search(grades[1])];
    // Neither is graded until both are being evaluated.
    const arrivals = [];
    const arrived = grades.map(() => new Promise((resolve) => arrivals.push(resolve)));
    control.hook = async (prompt) => {
      const index = grades.findIndex((grade) => prompt.includes(`worth ${grade}`));
      if (index >= 0) await Promise.all([arrivals[index](), ...arrived]);
    };
    const responses = await Promise.all(ids.map((id) => promote("raced", id, { judge })));
    expect(responses.map(({ outcome, code }) => outcome ?? code).sort()).toEqual(["conflict", "promoted"]);
    expect(await readCurrent("raced")).toBe(
      `// worth ${grades[responses.findIndex(({ outcome }) => outcome)]}\n`,
    );
    expect(await service.get("/targets/raced")).toMatchObject({
      current: round + 1,
      heldOutUses: 2 * round + 2,
    });
  }
  expect((await service.get("/targets/raced/verify")).ok).toBe(true);
});
