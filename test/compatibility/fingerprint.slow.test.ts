import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { CLI_RUN_IDS, copyFixture } from "./support.js";

const setOption = (name, value) => (request) => ({ options: { ...request.options, [name]: value } });
const appendTo = (field) => (request) => ({ [field]: `${request[field]}// changed\n` });
const changeScorecard = ({ scorecard }) => ({ scorecard: { ...scorecard, aggregate: "weighted_geomean" } });
const replaceWorkspace = () => ({ workspace_dir: createTempDirectory({ "notes.txt": "Changed.\n" }) });

/** A stored run, the public fingerprint key, and the request fields that change only that key. */
const SCORING_CHANGES = [
  ["killed", "scorecard", changeScorecard],
  ["killed", "evaluator (script)", appendTo("script")],
  ["killed", "random seed (options.seed)", setOption("seed", 1)],
  ["killed", "workspace", replaceWorkspace],
  ["killed", "language", () => ({ language: "typescript" })],
  ["judge", "rubric", appendTo("rubric")],
  ["judge", "source_material", appendTo("source_material")],
  ["judge", "packages", () => ({ packages: ["six"] })],
  ["judge", "options.file_suffix", setOption("file_suffix", ".md")],
  ["judge", "options.requirements", setOption("requirements", ["six>=1"])],
];
const GRID_KEY = "grid (options.islands, feature_bins or migration_interval)";
const SEARCH_CHANGES = [
  ["killed", "engine", () => ({ algorithm: "puct" })],
  ["killed", "seed program (baseline_code)", appendTo("baseline_code")],
  ["killed", GRID_KEY, setOption("islands", 3)],
  ["killed", GRID_KEY, setOption("feature_bins", 9)],
  ["killed", GRID_KEY, setOption("migration_interval", 2)],
  ["killed", "options.feature_dimensions", setOption("feature_dimensions", ["size"])],
  ["failures", "options.cascade", setOption("cascade", undefined)],
];
/** A stored CLI run, its task, the fingerprint key, and the file that it covers. */
const FILE_CHANGES = [
  ["tuner", "script", "workspace", "goal.js"],
  ["dataset", "dataset", "data", "data.csv"],
  ["tests", "tests", "frozen files", "test/double.test.mjs"],
  ["tests", "tests", "workspace", "notes.txt"],
];
const changeFile = (text) => (text.startsWith("x,y") ? text.replace("1,3", "1,4") : `${text}// changed\n`);

async function createChangedRequest(fixture, runId, change) {
  const [{ llm }, { llm: judge }] = [
    await startMockModel([formatFencedResponse("// Changed.")]),
    await startMockModel(["5"]),
  ];
  const request = fixture.readJson(`requests/${runId}.json`);
  return { ...request, ...change(request), llm, ...(runId === "judge" && { judge }) };
}

test.each([...SCORING_CHANGES, ...SEARCH_CHANGES])(
  "resuming %s is rejected if %s changed",
  async (runId, key, change) => {
    const fixture = copyFixture();
    const service = await fixture.startService();
    const journal = readFileSync(fixture.getJournalPath(runId));
    expect(
      await service.postForError("/runs", await createChangedRequest(fixture, runId, change)),
    ).toMatchObject({
      code: "resume_mismatch",
      message: expect.stringContaining(key),
    });
    expect(readFileSync(fixture.getJournalPath(runId))).toEqual(journal);
  },
);

test.each(FILE_CHANGES)(
  "resuming the CLI run %s of tasks/%s is rejected if %s changed",
  async (name, task, key, file) => {
    const { editFile, runCli } = copyFixture();
    editFile(join("tasks", task, file), changeFile);
    const { code, stderr } = await runCli(`run tasks/${task} --resume ${CLI_RUN_IDS[name]} --tuner`);
    expect([code, stderr]).toEqual([2, expect.stringContaining(key)]);
  },
);

// The CLI also sends the entrypoint as baseline_code, whose key would be reported first.
test("resuming a test gate over HTTP is rejected if its entrypoint changed", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  fixture.editFile("tasks/tests/double.mjs", changeFile);
  const request = fixture.readJson(`data/evolve-runs/${CLI_RUN_IDS.tests}/request.json`);
  expect(
    await service.postForError("/runs", { ...request, llm: (await startMockModel([""])).llm }),
  ).toMatchObject({
    code: "resume_mismatch",
    message: expect.stringContaining("seed program (entrypoint)"),
  });
});

test.each(SCORING_CHANGES)(
  "a first promotion of %s is rejected if %s changed",
  async (runId, key, change) => {
    const fixture = copyFixture();
    const service = await fixture.startService();
    const { judge, llm: _llm, ...request } = await createChangedRequest(fixture, runId, change);
    expect(
      await service.postForError("/targets/new/promote", { search_id: runId, request, judge }),
    ).toMatchObject({
      gate: "terms",
      changed: [key],
    });
  },
);

test.each(SCORING_CHANGES)(
  "a stored target rejects a new run like %s if %s changed",
  async (runId, key, change) => {
    const fixture = copyFixture();
    const service = await fixture.startService();
    const isJudged = runId === "judge";
    const stored = fixture.readJson(`data/evolve-runs/${CLI_RUN_IDS.tuner}/request.json`);
    const workspace_dir = createTempDirectory({ "goal.js": "export const goal = 10;\n" });
    const scriptRequest = { ...stored, workspace_dir };
    const changeScriptRequest =
      key === "workspace"
        ? () => ({ workspace_dir: createTempDirectory({ "goal.js": "export const goal = 11;\n" }) })
        : key === "scorecard"
          ? ({ scorecard }) => ({
              scorecard: { criteria: scorecard.criteria.map((each) => ({ ...each, direction: "maximize" })) },
            })
          : change;
    const request = isJudged
      ? await createChangedRequest(fixture, runId, change)
      : { ...scriptRequest, ...changeScriptRequest(scriptRequest) };
    await service.run({ ...request, search_id: "changed", expansions: 1 });
    const body = { search_id: "changed", judge: request.judge };
    expect(
      await service.postForError(`/targets/${isJudged ? "judge" : "script"}/promote`, body),
    ).toMatchObject({
      gate: "terms",
      changed: [key],
    });
  },
);

test.each(FILE_CHANGES)(
  "promotions of %s and of a new run of tasks/%s are rejected if %s changed",
  async (name, task, key, file) => {
    const { editFile, runCli } = copyFixture();
    editFile(join("tasks", task, file), changeFile);
    const firstPromotion = await runCli(`release promote ${CLI_RUN_IDS[name]} --as new`);
    expect((await runCli(`run tasks/${task} --tuner --no-probe --expansions 1`)).code).toBe(0);
    const laterPromotion = await runCli(`release promote --as ${task}`);
    for (const { code, stderr } of [firstPromotion, laterPromotion])
      expect([code, stderr]).toEqual([1, expect.stringMatching(`terms check.*: ${key}\\.`)]);
  },
);
