import { readdirSync, readFileSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { createRandom } from "../../src/util/random.js";
import { startServiceProcess } from "../support/process.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import {
  createTempDirectory,
  readStream,
  startMockModel,
  useService,
  waitForInputRemoval,
} from "../support/service.js";
import { checkResumeAfterKills, createTunerRequest } from "./resume-support.js";

const service = useService();
const { program } = TASKS.javascript;
const getJournalPath = (id) => join(service.settings.dataDir, "evolve-runs", id, "journal.ndjson");
describe("kill -9", () => {
  test("loses and repeats nothing", () =>
    checkResumeAfterKills(service, { algorithm: "puct", workers: 1, killCount: 3, expansions: 30 }));

  test("uses the response that was being scored, and lets no second process write the run", async () => {
    const dataDir = createTempDirectory();
    const slow = `import time\ntime.sleep(2.5)\n${TASKS.python.program(0.5)}`;
    const { llm, requests } = await startMockModel([formatFencedResponse(slow)]);
    const body = createScriptRequest("python", { search_id: "billed", llm, expansions: 1, detach: true });
    const [first, second] = await Promise.all([
      startServiceProcess({ dataDir }),
      startServiceProcess({ dataDir }),
    ]);
    await (await first.post("/runs", body)).body.cancel();
    await expect
      .poll(async () => (await first.get("/runs/billed")).cost.tokens, { timeout: 30_000 })
      .toBe(15);
    // A suspended owner keeps its lock, and cannot finish the run before it is killed.
    first.child.kill("SIGSTOP");
    expect(await second.postForError("/runs", body)).toMatchObject({ status: 409, code: "already_running" });
    first.child.kill("SIGKILL");
    await first.exited;
    expect((await second.get("/runs/billed")).status).toBe("interrupted");
    expect([(await second.run(body)).nodes[0].score, requests.length]).toEqual([0.5, 1]);
  });
});

test("a finished run is replayed as it was, and a larger count extends it", async () => {
  const body = createTunerRequest({ search_id: "extended", expansions: 5 });
  const first = await service.run(body);
  expect((await service.run(body)).records).toEqual(first.records);

  const rest = await service.run({ ...body, expansions: 9, resume_from_sequence: first.records.length });
  expect([rest.records[0].sequence, rest.nodes.length]).toEqual([first.records.length + 1, 4]);
  const full = await service.run({ ...body, expansions: 9 });
  expect(full.events[first.records.length - 1]).toMatchObject({
    type: "log",
    message: expect.stringContaining("resumed"),
  });
  expect(full.nodes).toEqual(
    (await service.run({ ...body, search_id: "uninterrupted", expansions: 9 })).nodes,
  );

  const repeated = await service.run({ ...body, expansions: 9, resume_from_sequence: full.records.length });
  expect(repeated.records).toMatchObject([{ sequence: full.records.length + 1, event: full.finished }]);
});

test.each(["puct", "openevolve"])(
  "a %s run resumed at its last event streams what a replay does",
  async (algorithm) => {
    const body = createTunerRequest({
      search_id: `replay-${algorithm}`,
      algorithm,
      expansions: 12,
      workers: 3,
    });
    const { length } = (await service.run(body)).records;
    const rest = await service.run({ ...body, expansions: 24, resume_from_sequence: length });
    expect(rest.nodes).toHaveLength(12);
    expect(rest.records).toEqual((await service.run({ ...body, expansions: 24 })).records.slice(length));
  },
);

test("a response that a stop canceled is scored after the resume, without another call", async () => {
  const slow = `import time\ntime.sleep(1.5)\n${TASKS.python.program(0.5)}`;
  const { llm, requests } = await startMockModel([formatFencedResponse(slow)]);
  const body = createScriptRequest("python", { search_id: "stopped", llm, expansions: 2 });
  const response = await service.post("/runs", body);
  await expect
    .poll(async () => (await service.get("/runs/stopped")).cost.tokens, { timeout: 30_000 })
    .toBe(15);
  await service.post("/runs/stopped/stop");
  await readStream(response);
  const { nodes } = await service.run(body);
  expect([nodes.map(({ score }) => score), requests.length]).toEqual([[null, 0.5], 1]);
});

test("a stop that comes while a resume is being prepared is not lost", async () => {
  const workspace_dir = createTempDirectory(
    Object.fromEntries(Array.from({ length: 200 }, (_, index) => [`${index}.txt`, "x"])),
  );
  const body = createTunerRequest({ search_id: "early-stop", expansions: 1, workspace_dir });
  await service.run(body);
  const resumed = service.run({ ...body, expansions: 100_000 });
  await expect.poll(async () => (await service.get("/health")).running, { interval: 5 }).toBe("1");
  expect(await (await service.post("/runs/early-stop/stop")).json()).toEqual({ stopped: true });
  expect((await resumed).finished.status).toBe("stopped");
});

test("a run that failed continues once the cause is fixed", async () => {
  const { llm } = await startMockModel([
    formatFencedResponse(program(0.2)),
    { status: 404 },
    formatFencedResponse(program(0.3)),
  ]);
  const body = createScriptRequest("javascript", { search_id: "fixed", llm, expansions: 2 });
  expect((await service.run({ ...body, script: "not a program" })).finished).toMatchObject({
    status: "failed",
    candidates: 0,
  });
  expect((await service.run(body)).finished).toMatchObject({ status: "failed", candidates: 2 });
  expect((await service.run(body)).nodes.map(({ score }) => score)).toEqual([0.2, 0.3]);
});

test("a resume with a different fingerprint gets a 409 that names the key", async () => {
  const workspace_dir = createTempDirectory({ "notes.txt": "one", "cases/1.txt": "one" });
  const body = createTunerRequest({
    search_id: "fingerprint",
    script: `${TASKS.javascript.script}\nconst CASE_DIRECTORY = "cases";`,
    workspace_dir,
    scorecard: createScriptScorecard(createSplit(0, 1, 0)),
  });
  const { records } = await service.run(body);
  const expectMismatch = async (fields, label) =>
    expect(await service.postForError("/runs", { ...body, ...fields })).toEqual({
      status: 409,
      code: "resume_mismatch",
      message: expect.stringContaining(label),
    });
  await expectMismatch({ script: `${body.script};` }, "evaluator");
  await expectMismatch({ baseline_code: program(0.2) }, "seed program");
  await expectMismatch({ scorecard: createScriptScorecard(createSplit(0, 2, 0)) }, "scorecard");
  await expectMismatch({ options: { proposer: "tuner", seed: 1 } }, "random seed");
  await expectMismatch({ algorithm: "openevolve" }, "engine");
  await expectMismatch({ expansions: 2 }, "expansions");
  await expectMismatch({ resume_from_sequence: records.length + 1 }, "past its last event");
  const relabeled = {
    ...body,
    scorecard: createScriptScorecard(createSplit(0, 1, 0), { confirmedAt: "later" }),
    workers: 3,
  };
  expect((await service.run(relabeled)).records).toEqual(records);
  writeFileSync(join(workspace_dir, "notes.txt"), "two");
  writeFileSync(join(workspace_dir, "cases/2.txt"), "two");
  expect((await service.run({ ...body, expansions: records.length })).log).toContain(
    "stored copy of notes.txt",
  );
  writeFileSync(join(workspace_dir, "cases/1.txt"), "two");
  await expectMismatch({ expansions: 100 }, "its workspace changed after it started, in cases/1.txt.");
});

test("an unknown id can't be resumed, however often that is tried", async () => {
  for (const _ of [1, 2]) {
    const { records, log, finished } = await service.run(
      createTunerRequest({ search_id: "unknown", resume_from_sequence: 40 }),
    );
    expect([records[0].sequence, finished.status, log]).toEqual([
      41,
      "failed",
      expect.stringContaining("There is no run unknown"),
    ]);
  }
  expect((await service.call("GET", "/runs/unknown")).status).toBe(404);
});

test("a journal truncated at any offset resumes to the same run", async () => {
  const body = createTunerRequest({
    search_id: "truncated",
    expansions: 8,
    scorecard: createScriptScorecard(createSplit(1, 1, 1)),
  });
  const { events } = await service.run(body);
  const random = createRandom("truncations");
  for (let attempt = 0; attempt < 25; attempt++) {
    truncateSync(
      getJournalPath("truncated"),
      Math.floor(random() * statSync(getJournalPath("truncated")).size),
    );
    expect((await service.run(body)).events).toEqual(events);
  }
});

test("no token is written to any file", async () => {
  const { llm } = await startMockModel([
    { status: 400, body: "bad key model-token" },
    formatFencedResponse(program(0.2)),
  ]);
  await service.run(createScriptRequest("javascript", { llm, expansions: 2 }));
  await waitForInputRemoval(service);
  const files = readdirSync(service.settings.dataDir, { recursive: true, withFileTypes: true }).filter(
    (entry) => entry.isFile(),
  );
  const written = files.map((file) => readFileSync(join(file.parentPath, file.name), "utf8")).join();
  expect(written).toContain("bad key");
  expect(written).not.toMatch(/model-token|internal-token/);
});
