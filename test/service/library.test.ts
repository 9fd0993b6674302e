import { execFile } from "node:child_process";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { Refusal, schemas, search } from "../../src/index.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { collectRecords } from "../client/support.js";
import { checkInvariants } from "../support/invariants.js";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, ENV_DIR, indexEventsByType, startMockModel } from "../support/service.js";

const createOptions = (more = {}) => ({
  dataDir: createTempDirectory(),
  settings: { envDir: ENV_DIR },
  ...more,
});
const createTunerRequest = (language, fields = {}) =>
  createScriptRequest(language, { options: { proposer: "tuner" }, ...fields });

test("a search yields its events, and its candidates can be read in the loop and after it", async () => {
  const { llm } = await startMockModel([formatFencedResponse(TASKS.javascript.program(0.9))]);
  const run = search(createScriptRequest("javascript", { llm, expansions: 1 }), createOptions());
  const records = [];
  for await (const record of run) {
    records.push(record);
    if (record.event.type === "seeded") expect(await run.candidate(record.event.codeHash)).toContain("0.1");
  }
  checkInvariants(records);
  const { best, status } = await run.summary();
  expect([status, best.score]).toEqual(["succeeded", 0.9]);
  expect(await run.candidate(best.codeHash)).toContain("return 0.9");
  expect(await run.node(1)).toEqual({});
  await expect(run.candidate(`sha256:../${run.id}/${best.codeHash.slice(7)}`)).rejects.toBeInstanceOf(
    Refusal,
  );
});

test("a search that was left can be resumed by its id", async () => {
  const options = createOptions();
  // Until the resume the model does not respond, so the first execution cannot finish.
  const resumeStarted = Promise.withResolvers();
  const { llm } = await startMockModel(async ({ index }) => {
    await resumeStarted.promise;
    return formatFencedResponse(TASKS.javascript.program(index));
  });
  const request = createScriptRequest("javascript", { llm, expansions: 50 });
  const first = search(request, options);
  for await (const _ of first) {
    const duplicate = search({ ...request, search_id: first.id }, options);
    await expect(collectRecords(duplicate)).rejects.toMatchObject({ code: "already_running" });
    break;
  }
  expect(await first.summary()).toMatchObject({ status: "stopped", stopReason: "user" });
  resumeStarted.resolve();
  const batches = await collectRecords(search({ ...request, search_id: first.id }, options).batches());
  expect(indexEventsByType(batches.flat()).finished).toMatchObject({ status: "succeeded", candidates: 51 });
});

test.each(["javascript", "python"])("a %s search can be left while its sandbox starts", async (language) => {
  for (const ms of [0, 1, 2, 4, 8, 16]) {
    const run = search(createTunerRequest(language, { expansions: 10_000 }), createOptions());
    for await (const _ of run) if (await setTimeout(ms, true)) break;
    expect(await run.summary()).toMatchObject({ status: "stopped" });
  }
});

test("an abort stops the run and throws its reason", async () => {
  const controller = new AbortController();
  const reason = new Error("enough");
  const { llm } = await startMockModel(() => new Promise(() => controller.abort(reason)));
  const options = createOptions({ signal: controller.signal });
  const run = search(createScriptRequest("javascript", { llm }), options);
  await expect(collectRecords(run)).rejects.toBe(reason);
  expect(await run.summary()).toMatchObject({ status: "stopped" });
  await expect(collectRecords(search({ engine: "stub" }, options))).rejects.toBe(reason);
});

test("a bad request throws a Refusal that names the field", async () => {
  await expect(collectRecords(search({ workers: 0 }, createOptions()))).rejects.toMatchObject({
    code: "invalid_request",
    message: expect.stringContaining("workers"),
  });
});

test("the request's schema asks for no field that has a default", () => {
  expect(schemas.runRequest.required).toBeUndefined();
  expect(schemas.eventRecord.required).toEqual(["createdAt", "event", "sequence"]);
});

test.each([
  ["javascript", "search_started"],
  ["javascript", "expanded"],
  ["javascript", "nothing"],
  ["python", "search_started"],
  ["python", "expanded"],
  ["python", "nothing"],
])("a process that searches in %s and breaks at %s exits by itself, silently", async (language, type) => {
  const { llm } = await startMockModel(({ index }) => formatFencedResponse(TASKS[language].program(index)));
  const request = createScriptRequest(language, { llm, expansions: type === "nothing" ? 2 : 10_000 });
  const directory = createTempDirectory({
    "main.mjs": `import { search } from ${JSON.stringify(join(PACKAGE_ROOT, "dist/index.js"))};
      const run = search(${JSON.stringify(request)}, ${JSON.stringify(createOptions())});
      for await (const { event } of run) if (event.type === "${type}") break;
      console.log((await run.summary()).status);`,
  });
  expect(
    await promisify(execFile)(process.execPath, [join(directory, "main.mjs")], { timeout: 50_000 }),
  ).toEqual({
    stdout: type === "nothing" ? "succeeded\n" : "stopped\n",
    stderr: "",
  });
});
