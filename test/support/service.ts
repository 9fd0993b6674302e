import { globSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { startServer } from "../../src/http/server.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { checkInvariants } from "./invariants.js";
import { startScriptedModel } from "./scripted-model.js";

export const ENV_DIR = join(PACKAGE_ROOT, ".cache/envs");

/** Creates a directory with `files`, which is removed after the test. */
export function createTempDirectory(files = {}) {
  const root = mkdtempSync(join(tmpdir(), "evolve-test-"));
  onTestFinished(() => rmSync(root, { recursive: true, force: true }));
  for (const [name, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), content);
  }
  return root;
}

/** A scripted model for one test. If `script` is an array, its responses are sent in order, and the last repeats. */
export async function startMockModel(script) {
  const responder = Array.isArray(script)
    ? ({ index }) => script[Math.min(index, script.length - 1)]
    : script;
  const model = await startScriptedModel(responder);
  onTestFinished(() => model.close());
  return { ...model, llm: { url: model.url, token: "model-token" } };
}

export async function* streamRecords(response) {
  let partialLine = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const lines = (partialLine + text).split("\n");
    partialLine = lines.pop();
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

export function indexEventsByType(records) {
  const events = records.map(({ event }) => event);
  const getEvents = (type) => events.filter((event) => event.type === type);
  const logs = getEvents("log").map(({ message }) => message);
  return {
    records,
    events,
    getEvents,
    nodes: getEvents("expanded"),
    finished: events.at(-1),
    log: logs.join("\n"),
  };
}

export async function readStream(response) {
  if (response.status !== 200) throw new Error(`${response.status} ${await response.text()}`);
  const records = [];
  for await (const record of streamRecords(response)) records.push(record);
  return indexEventsByType(records);
}

export function createHttpClient(url, token?) {
  const authorization = token ? { authorization: `Bearer ${token}` } : {};
  const call = (method, path, body?, init = {}) =>
    fetch(url + path, {
      method,
      body: body === undefined ? undefined : JSON.stringify(body),
      ...init,
      headers: { "content-type": "application/json", ...authorization, ...init.headers },
    });
  return {
    url,
    call,
    post: (path, body?, init?) => call("POST", path, body, init),
    get: async (path) => (await call("GET", path)).json(),
    /** Runs to completion, and checks the stream's invariants. */
    async run(body) {
      const stream = await readStream(await call("POST", "/runs", body));
      if (!body.resume_from_sequence) checkInvariants(stream.records);
      return stream;
    },
    /** Returns the status and the `detail` of an error response. */
    async postForError(path, body) {
      const response = await call("POST", path, body);
      return { status: response.status, ...(await response.json()).detail };
    },
  };
}

export async function startService(overrides = {}, heartbeatMs?) {
  const dataDir = mkdtempSync(join(tmpdir(), "evolve-data-"));
  const env = { SCIENCE_AGENT_DATA_DIR: dataDir, SCIENCE_AGENT_EVOLVE_ENV_DIR: ENV_DIR };
  const settings = { ...readSettings(env), port: 0, token: "internal-token", slots: 2, ...overrides };
  const server = await startServer(settings, heartbeatMs);
  return {
    ...createHttpClient(server.url, settings.token),
    settings,
    async close() {
      await server.close();
      rmSync(dataDir, { recursive: true, force: true });
    },
  };
}

/** Waits until the input trees of finished runs are removed, which continues after their last event. */
export function waitForInputRemoval({ settings }) {
  const listRemaining = () => globSync("evolve-inputs/*/{!(trees),trees/*}", { cwd: settings.dataDir });
  return expect.poll(listRemaining).toEqual([]);
}

/** One real service for the enclosing suite. */
export function useService(overrides = {}, heartbeatMs?) {
  const service = {} as Awaited<ReturnType<typeof startService>>;
  beforeAll(async () => {
    Object.assign(service, await startService(overrides, heartbeatMs));
  });
  afterAll(() => service.close());
  return service;
}
