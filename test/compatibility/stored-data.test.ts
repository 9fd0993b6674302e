import { globSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadTask } from "../../src/tasks/task.js";
import { checkInvariants } from "../support/invariants.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, readStream, startMockModel } from "../support/service.js";
import { CLI_RUN_IDS, copyFixture, readExpectedEvents, readFixtureJson } from "./support.js";

const RUN_IDS = ["failures", "killed", "judge", ...Object.values(CLI_RUN_IDS)];
const createProgram = (value) => `export function value() {\n  return ${value};\n}\n`;
const readEvents = async (service, runId, after = 0) =>
  (await readStream(await service.call("GET", `/runs/${runId}/events?after=${after}`))).records;

test("every run replays the same events and sequence numbers, from any position", async () => {
  const service = await copyFixture().startService();
  for (const runId of RUN_IDS) {
    const expected = readExpectedEvents(runId);
    expect(await readEvents(service, runId), runId).toEqual(expected);
    expect(await readEvents(service, runId, 5), runId).toEqual(expected.slice(5));
  }
});

test.each([true, false])("summaries and targets are the same (cache files: %s)", async (hasCacheFiles) => {
  const fixture = copyFixture();
  const cacheFiles = globSync(["*/*/summary.json", "*/*/head.json"], { cwd: join(fixture.root, "data") });
  expect(cacheFiles).not.toEqual([]);
  if (!hasCacheFiles) for (const path of cacheFiles) rmSync(join(fixture.root, "data", path));
  const service = await fixture.startService();
  for (const [path, expected] of Object.entries(fixture.readJson("expected/http.json")))
    expect(await service.get(path), path).toMatchObject(expected);
});

test.each(Object.keys(readFixtureJson("expected/cli.json")))("evolve %s is the same", async (commandLine) => {
  const fixture = copyFixture();
  const { stdout, stderr, code } = await fixture.runCli(commandLine);
  expect(code, stderr).toBe(0);
  const expected = fixture.readJson("expected/cli.json")[commandLine];
  // An idle gene becomes dormant, so its status depends on the current date.
  if (commandLine === "genes list --json") for (const gene of expected.genes) delete gene.status;
  expect(JSON.parse(stdout)).toMatchObject(expected);
});

test("the killed run resumes with the repair that was in flight", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const stored = readExpectedEvents("killed");
  const model = await startMockModel(({ index }) => formatFencedResponse(createProgram(0.5 + index / 10)));
  const request = { ...fixture.readJson("requests/killed.json"), llm: model.llm };
  const resumed = await service.run({ ...request, resume_from_sequence: stored.length });

  expect(resumed.finished).toMatchObject({ status: "succeeded", candidates: 6, bestTestScore: 0.7 });
  expect(model.requests.map(({ prompt }) => prompt.includes("no such line"))).toEqual([true, false, false]);
  checkInvariants([...stored, ...resumed.records]);
  expect(await readEvents(service, "killed")).toEqual([...stored, ...resumed.records]);
});

test("a resume that is interrupted at any record leaves a journal that resumes again", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const stored = readExpectedEvents("killed");
  const { llm } = await startMockModel([formatFencedResponse(createProgram(0.5))]);
  const request = { ...fixture.readJson("requests/killed.json"), expansions: 3, llm };
  const journalPath = fixture.getJournalPath("killed");
  const storedSize = readFileSync(journalPath).length;
  const { finished } = await service.run(request);
  const journal = readFileSync(journalPath);

  for (let offset = storedSize; offset < journal.length; offset = journal.indexOf("\n", offset) + 1) {
    writeFileSync(journalPath, journal.subarray(0, offset + 10));
    const resumed = await service.run(request);
    expect(resumed.records.slice(0, stored.length)).toEqual(stored);
    expect(resumed.finished).toEqual(finished);
  }
});

test("the stopped run resumes, and does not evaluate a stored failure again", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const stored = readExpectedEvents("failures");
  const timedOut = stored.find(({ event }) => event.error?.startsWith("Timed out")).event;
  const source = await (await service.call("GET", `/runs/failures/candidates/${timedOut.codeHash}`)).text();
  const { llm } = await startMockModel([
    formatFencedResponse(source),
    formatFencedResponse(createProgram(0.8)),
  ]);
  const request = { ...fixture.readJson("requests/failures.json"), candidate_timeout_seconds: 30, llm };
  const { records, nodes, finished } = await service.run(request);

  expect(records.slice(0, stored.length - 1)).toEqual(stored.slice(0, -1));
  expect(nodes.at(-2).error).toBe(timedOut.error);
  expect(nodes.at(-1).signals).toContain("timeout");
  expect(finished).toMatchObject({ status: "succeeded", candidates: 17, bestTestScore: 0.8 });
});

test("the finished judge run is extended", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const [{ llm }, { llm: judge }] = [
    await startMockModel([formatFencedResponse("Pay on Monday.")]),
    await startMockModel(["10"]),
  ];
  const request = { ...fixture.readJson("requests/judge.json"), expansions: 2, llm, judge };
  expect((await service.run(request)).finished).toMatchObject({ status: "succeeded", bestNodeIndex: 2 });
});

test.each([
  ["tuner", "script"],
  ["dataset", "dataset"],
  ["tests", "tests"],
  ["openevolve", "openevolve"],
  ["shinka", "shinka"],
])("the finished CLI run %s is extended", async (name, task) => {
  const runId = CLI_RUN_IDS[name];
  const stored = readExpectedEvents(runId);
  const { candidates } = stored.at(-1).event;
  const { stdout, stderr, code } = await copyFixture().runCli(
    `run tasks/${task} --resume ${runId} --tuner --expansions ${candidates} --json`,
  );
  expect(code, stderr).toBe(0);
  const records = stdout.trim().split("\n").map(JSON.parse);
  checkInvariants(records);
  expect(records.slice(0, stored.length - 1)).toMatchObject(
    stored.slice(0, -1).map(({ sequence, event }) => ({ sequence, event: { type: event.type } })),
  );
  expect(records.at(-1).event).toMatchObject({ status: "succeeded", candidates: candidates + 1 });
});

// The generated evaluator is in the fingerprint, so a change to its text prevents every stored import from resuming.
test.each(["openevolve", "shinka"])("the %s importer generates the same evaluator text", async (name) => {
  const { root, readJson } = copyFixture();
  const { request } = await loadTask(join(root, "tasks", name), createTempDirectory());
  expect(request.script).toBe(readJson(`data/evolve-runs/${CLI_RUN_IDS[name]}/request.json`).script);
});

test("the stored target accepts an approval and a promotion from a stored run, and stays intact", async () => {
  const fixture = copyFixture();
  const service = await fixture.startService();
  const { hold, termsHash } = fixture.readJson("expected/http.json")["/targets/script"];
  const post = async (action, body) => (await service.post(`/targets/script/${action}`, body)).json();

  expect(await post("approve", { hold: hold.id, by: "reviewer" })).toMatchObject({ current: 3 });
  expect(await post("promote", { search_id: CLI_RUN_IDS.rolledBack })).toMatchObject({
    detail: { code: "conflict" },
  });
  const { outcome, target } = await post("promote", { search_id: CLI_RUN_IDS.unpromoted });
  expect({ outcome, ...target }).toMatchObject({ outcome: "promoted", current: 4, termsHash });
  // The count continues only if the fingerprint computed today has the stored hash.
  expect(target.generations[4].evidence.heldOutUse).toBe(4);
  expect(await (await service.call("GET", "/targets/script/current")).text()).toBe(createProgram(9.875));
  expect((await fixture.runCli("release verify")).code).toBe(0);
});

test.each([
  ["tuner", "script", 0],
  // Its few held-out rows give an inconclusive verdict, which waits for approval.
  ["dataset", "dataset", 4],
  ["tests", "tests", 0],
])(
  "a first promotion of the CLI run %s computes the stored fingerprint",
  async (name, storedTarget, expectedCode) => {
    const fixture = copyFixture();
    const { stdout, stderr, code } = await fixture.runCli(
      `release promote ${CLI_RUN_IDS[name]} --as new --json`,
    );
    expect(code, stderr).toBe(expectedCode);
    const { terms, termsHash } = fixture.readJson("expected/http.json")[`/targets/${storedTarget}`];
    const { target } = JSON.parse(stdout);
    expect([target.terms, target.termsHash]).toEqual([terms, termsHash]);
  },
);

test("a stored HTTP run shows its minimized metric, not the negated score", async () => {
  const fixture = copyFixture();
  const runId = CLI_RUN_IDS.dataset;
  const expected = (await fixture.runCli(`show ${runId}`)).stdout;
  rmSync(join(fixture.root, "data/evolve-runs", runId, "cli.json"));
  const { stdout } = await fixture.runCli(`show ${runId}`);
  expect(stdout).toContain("rmse, lower is better");
  expect(stdout).toBe(expected);
});
