import {
  existsSync,
  lutimesSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { startServer } from "../../src/http/server.js";
import { EnvironmentCache } from "../../src/sandbox/python/environments.js";
import { collectGarbage } from "../../src/service/gc/collect.js";
import { InputStore } from "../../src/storage/inputs.js";
import {
  createArchive,
  createTypedClient,
  getBundlesDirectory,
  readDirectoryTree,
  uploadBundle,
} from "../support/bundles.js";
import { runEvolve, startServiceProcess } from "../support/process.js";
import { createScriptRequest } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, startService } from "../support/service.js";

const DAY_MS = 86_400_000;
const SHARED_INPUTS = "inputs evolve-files";
const createTunerRequest = (search_id, fields = {}) =>
  createScriptRequest("javascript", { search_id, expansions: 1, options: { proposer: "tuner" }, ...fields });
const uploadTextBundle = (service, content) =>
  uploadBundle(service, createArchive({ path: "a.txt", content }));
const listRemovedNames = ({ removed }) => removed.map(({ kind, name }) => `${kind} ${name}`).sort();
const listRemovedKinds = ({ removed }) => removed.map(({ kind }) => kind).sort();
const collectAll = (settings) => collectGarbage(settings, { ageMs: 0, unfinished: true });

async function startTestService(overrides = {}) {
  const service = await startService({ envDir: createTempDirectory(), ...overrides });
  onTestFinished(() => service.close());
  return service;
}

/** `evolve gc`, in a process of its own. */
async function runGc({ settings: { dataDir, envDir } }, flags) {
  const env = { SCIENCE_AGENT_EVOLVE_ENV_DIR: envDir };
  return runEvolve(["gc", ...flags.split(" ")], { dataDir, env });
}
const getGcReport = async (service, flags) => JSON.parse((await runGc(service, `${flags} --json`)).stdout);

/** A run that waits for its model until `resolveReply` is called. */
async function startBlockedRun(service, language, fields) {
  let resolveReply = (_reply) => {};
  const reply = new Promise((resolve) => {
    resolveReply = resolve;
  });
  const model = await startMockModel(() => reply);
  const ended = service.run(createScriptRequest(language, { expansions: 1, llm: model.llm, ...fields }));
  await expect.poll(() => model.requests.length, { timeout: 40_000 }).toBe(1);
  return { ended, resolveReply };
}

test("gc removes finished runs and unused bundles, and keeps what is live or can be resumed", async () => {
  const service = await startTestService();
  const [used, unused, paused, live] = await Promise.all(
    ["a", "b", "c", "d"].map((text) => uploadTextBundle(service, text)),
  );
  await service.run(createTunerRequest("done", { workspace_bundle: used }));
  const stopped = await startBlockedRun(service, "javascript", {
    search_id: "paused",
    workspace_bundle: paused,
  });
  await createTypedClient(service).stop("paused");
  await stopped.ended;
  await startBlockedRun(service, "javascript", { search_id: "live", workspace_bundle: live });

  expect(await runGc(service, "--dry-run")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--older-than"),
  });
  expect((await runGc(service, "--older-than 1h")).stdout).toContain("Nothing to remove");
  const planned = await getGcReport(service, "--older-than 0 --dry-run");
  expect(listRemovedNames(planned)).toEqual(
    [`bundle ${used}`, `bundle ${unused}`, SHARED_INPUTS, "run done"].sort(),
  );
  expect(await getGcReport(service, "--older-than 0")).toEqual({
    ...planned,
    dryRun: false,
    resumable: ["paused"],
  });
  expect(readdirSync(service.settings.candidateDir).sort()).toEqual(["live", "paused"]);

  expect(listRemovedNames(await collectAll(service.settings))).toEqual([
    `bundle ${paused}`,
    SHARED_INPUTS,
    "run paused",
  ]);
  expect((await runGc(service, "--older-than 0 --unfinished")).stdout).toContain("Nothing to remove");
  expect(readdirSync(getBundlesDirectory(service)).filter((name) => !name.startsWith("."))).toEqual([live]);
});

test("what a killed service left is removed, and what gc doesn't know is not", async () => {
  const [dataDir, envDir] = [createTempDirectory(), createTempDirectory()];
  const settings = readSettings({ SCIENCE_AGENT_DATA_DIR: dataDir, SCIENCE_AGENT_EVOLVE_ENV_DIR: envDir });
  const server = { ...(await startServiceProcess({ dataDir })), settings };
  const workspace_bundle = await uploadTextBundle(server, "a");
  const { ended } = await startBlockedRun(server, "javascript", { search_id: "cut", workspace_bundle });
  const start = createArchive({ path: "half.bin", size: 4096 });
  const body = new ReadableStream({ start: (controller) => controller.enqueue(start) });
  const failures = Promise.allSettled([ended, createTypedClient(server).putBundle("0".repeat(64), body)]);
  await expect
    .poll(() => readdirSync(getBundlesDirectory(server), { recursive: true }).join(), { timeout: 20_000 })
    .toContain("half.bin");
  expect(listRemovedNames(await collectAll(settings))).toEqual([]);
  server.child.kill("SIGKILL");
  await Promise.all([server.exited, failures]);

  const foreign = [
    ...[
      "evolve-genes/x/genes.json",
      "evolve-targets/x/ledger",
      "evolve-candidates/other/a.py",
      "evolve-inputs/mine",
    ],
    ...["evolve-runs/notes/a.txt", "evolve-runs/newer/journal.ndjson", "evolve-bundles/mine.tar"],
    `evolve-bundles/${"2".repeat(64)}/a.txt`,
    "evolve-inputs/1-1@mine/a.txt",
  ].map((path) => join(dataDir, path));
  foreign.push(join(envDir, "mine/pyvenv.cfg"), join(envDir, `${"a".repeat(16)}-backup/a.txt`));
  for (const path of [...foreign, join(envDir, `${"b".repeat(16)}-abcdef/pyvenv.cfg`)]) {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(path, '{"type":"started","format":99}\n');
  }
  mkdirSync(join(dataDir, "evolve-runs/unborn"));
  symlinkSync(`${server.child.pid}-1`, join(dataDir, "evolve-runs/unborn/lock"));

  const report = await collectGarbage(settings, { ageMs: DAY_MS });
  expect(new Set(listRemovedKinds(report))).toEqual(new Set(["debris"]));
  expect(Object.keys({ ...readDirectoryTree(dataDir), ...readDirectoryTree(envDir) }).join()).not.toMatch(
    /half\.bin|unborn|trees|hold@|abcdef/,
  );
  expect(listRemovedNames(await collectAll(settings))).toEqual([
    `bundle ${workspace_bundle}`,
    SHARED_INPUTS,
    "run cut",
  ]);
  expect(foreign.filter((path) => !existsSync(path))).toEqual([]);
});

test("the inputs of a process in another container stay until they have had no heartbeat for a day", async () => {
  const dataDir = createTempDirectory();
  const store = new InputStore(dataDir);
  onTestFinished(() => store.close());
  const { hash } = await store.put(new Map([["a.txt", { content: "a" }]]));
  // As in a pod: the same host name, and other process ids.
  const wrapper = ["unshare", "-Upf", "--map-user=1000", "--keep-caps", "--mount-proc"];
  const env = { SCIENCE_AGENT_EVOLVE_ENV_DIR: createTempDirectory() };
  const runGcInNamespace = () => runEvolve(["gc", "--older-than", "0"], { dataDir, env, wrapper });
  expect(await runGcInNamespace()).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Nothing to remove"),
  });
  const then = new Date(Date.now() - 2 * DAY_MS);
  lutimesSync(dirname(store.root), then, then);
  await runGcInNamespace();
  expect(existsSync(store.getPath(hash))).toBe(false);
});

test("an environment stays while it has a user, and is built again after its removal", async () => {
  const settings = readSettings({ SCIENCE_AGENT_DATA_DIR: createTempDirectory() });
  const environments = new EnvironmentCache(settings.python, settings.envDir);
  onTestFinished(() => environments[Symbol.asyncDispose]());
  const users = [environments.retain([]), environments.retain([])];
  const { bin } = await environments.get([]);
  users[0][Symbol.dispose]();
  expect((await getGcReport({ settings }, "--older-than 0")).removed).toEqual([]);
  users[1][Symbol.dispose]();
  expect((await getGcReport({ settings }, "--older-than 1h")).removed).toEqual([]);
  expect([listRemovedKinds(await collectAll(settings)), existsSync(bin)]).toEqual([["environment"], false]);
  expect(existsSync((await environments.get([])).bin)).toBe(true);
});

test("a service keeps the environment of a live run, releases it afterwards, and builds it again", async () => {
  const service = await startTestService({ warm: false });
  const { ended, resolveReply } = await startBlockedRun(service, "python", {});
  expect(listRemovedKinds(await collectAll(service.settings))).toEqual([]);
  resolveReply(formatFencedResponse("def value(cases):\n    return 0.5\n"));
  expect((await ended).nodes[0].score).toBe(0.5);
  await expect
    .poll(async () => listRemovedKinds(await collectAll(service.settings)))
    .toContain("environment");
  const again = await service.run(
    createScriptRequest("python", { expansions: 1, options: { proposer: "tuner" } }),
  );
  expect(again.finished.status).toBe("succeeded");
});

test("a warm fork server keeps its environment after its run has ended", async () => {
  const service = await startTestService();
  await service.run(createScriptRequest("python", { expansions: 1, options: { proposer: "tuner" } }));
  expect(listRemovedKinds(await getGcReport(service, "--older-than 0"))).toEqual(["run"]);
});

test("the service removes what is old only if retainDays is set", async () => {
  const { settings, ...service } = await startTestService();
  const [old, recent] = await Promise.all(
    ["a", "b"].map((text) => uploadTextBundle({ ...service, settings }, text)),
  );
  await service.run(createTunerRequest("old"));
  await service.run(createTunerRequest("recent"));
  const then = Date.now() - 3 * DAY_MS;
  const [root, journal] = [
    getBundlesDirectory({ settings }),
    join(settings.dataDir, "evolve-runs/old/journal.ndjson"),
  ];
  lutimesSync(join(root, old), new Date(then), new Date(then));
  writeFileSync(journal, readFileSync(journal, "utf8").replaceAll(/"at":\d+/g, `"at": ${then}`));
  const listExistence = () =>
    [journal, join(root, old), join(root, recent), join(settings.candidateDir, "recent")].map(existsSync);

  const keeping = await startServer(settings);
  await createTypedClient({ ...keeping, settings }).list();
  await keeping.close();
  expect(listExistence()).toEqual([true, true, true, true]);
  const removing = await startServer({ ...settings, retainDays: 2 });
  onTestFinished(() => removing.close());
  await expect.poll(listExistence, { timeout: 20_000 }).toEqual([false, false, true, true]);
});
