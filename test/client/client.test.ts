import { setTimeout } from "node:timers/promises";
import { build } from "esbuild";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { Client, ConnectionError, RefusalError } from "../../src/client/index.js";
import { checkInvariants } from "../support/invariants.js";
import { startServiceProcess } from "../support/process.js";
import { getFreePort } from "../support/redis.js";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, indexEventsByType, startMockModel, useService } from "../support/service.js";
import { collectRecords, startTcpProxy } from "./support.js";

const service = useService({}, 50);
const createClient = (url = service.url, options = {}) =>
  new Client({ url, token: "internal-token", ...options });
const createTunerRequest = (fields = {}) =>
  createScriptRequest("javascript", { options: { proposer: "tuner", compact_events: true }, ...fields });
const createImprovedResponse = ({ index }) => formatFencedResponse(TASKS.javascript.program(1 + index));
const createHangingRequest = async (fields = {}) =>
  createScriptRequest("javascript", { llm: (await startMockModel([new Promise(() => {})])).llm, ...fields });
const getSequences = (records) => records.map(({ sequence }) => sequence);
const getExpectedSequences = (records) => records.map((_, index) => index + 1);

test("a run can be started, listed, read, replayed and deleted", async () => {
  const client = createClient();
  const script =
    "export default (c) => ({ valid: true, metrics: { score: c.value() }, error: 'got ' + c.value() });";
  const run = client.search(createTunerRequest({ script }));
  const records = await collectRecords(run);
  checkInvariants(records);
  expect(await client.health()).toMatchObject({ status: "healthy" });
  expect(await client.list()).toContainEqual(await client.get(run.id));
  const { codeHash } = indexEventsByType(records).getEvents("seeded")[0];
  expect(await client.candidate(run.id, codeHash)).toBe(TASKS.javascript.program(0.1));
  for (const { nodeIndex, score } of indexEventsByType(records).nodes.filter(({ valid }) => valid))
    expect((await client.node(run.id, nodeIndex)).feedback).toContain(`got ${score}`);
  await expect(client.node(run.id, 99)).rejects.toMatchObject({ code: "not_found" });
  expect((await collectRecords(client.events(run.id, { after: 3, compact: true }).batches())).flat()).toEqual(
    records.slice(3),
  );
  expect(await collectRecords(client.events(run.id, { after: records.length }))).toEqual([]);

  await collectRecords(client.search(createTunerRequest({ script, search_id: run.id, expansions: 7 })));
  expect(await client.node(run.id, 7)).toBeTypeOf("object");
  expect(await client.stop(run.id)).toBe(false);
  await client.delete(run.id);
  await expect(client.node(run.id, 0)).rejects.toMatchObject({ status: 404, code: "not_found" });
});

test("a probe returns the service's result", async () => {
  expect(await createClient().probe(createTunerRequest())).toMatchObject({ baseline: 0.1, flat: false });
});

test("a rejection is a typed error, and a URL that never responded is not retried", async () => {
  const rejection = await collectRecords(createClient().search({ expansions: 0 })).catch((error) => error);
  expect(rejection).toBeInstanceOf(RefusalError);
  expect(rejection).toMatchObject({ status: 400, code: "invalid_request" });
  const unauthorizedClient = createClient(service.url, { token: "wrong" });
  await expect(collectRecords(unauthorizedClient.events("any"))).rejects.toMatchObject({
    code: "unauthorized",
  });
  const proxy = await startTcpProxy(service.url, { getByteLimit: () => 0 });
  await expect(collectRecords(createClient(proxy.url).events("any"))).rejects.toBeInstanceOf(ConnectionError);
  expect(proxy.failureCount).toBe(1);
});

test("at whatever byte connections are dropped, a replay has no gap and no duplicate", async () => {
  const run = createClient().search({ engine: "stub", expansions: 12 });
  const expectedRecords = await collectRecords(run);
  const byteLimits = fc.array(fc.integer({ min: 400, max: 3000 }), { minLength: 1, maxLength: 3 });
  await fc.assert(
    fc.property(byteLimits, async (sizes) => {
      const remainingSizes = [...sizes];
      const proxy = await startTcpProxy(service.url, {
        getByteLimit: () => remainingSizes.shift() ?? Infinity,
      });
      expect(await collectRecords(createClient(proxy.url).events(run.id))).toEqual(expectedRecords);
      expect(proxy.failureCount).toBeGreaterThan(0);
    }),
    { seed: 1, numRuns: 10 },
  );
});

test.each([false, true])("a search survives dropped connections (detach: %s)", async (detach) => {
  const proxy = await startTcpProxy(service.url, { getByteLimit: () => 4000 });
  const { llm } = await startMockModel(async (call) => setTimeout(20, createImprovedResponse(call)));
  const request = createScriptRequest("javascript", { llm, detach, expansions: 15 });
  const records = await collectRecords(createClient(proxy.url).search(request));
  expect(getSequences(records)).toEqual(getExpectedSequences(records));
  expect(indexEventsByType(records).getEvents("search_finished")).toMatchObject([
    { status: "succeeded", candidates: 16 },
  ]);
  expect(proxy.failureCount).toBeGreaterThan(1);
});

test.each(["SIGKILL", "SIGTERM"])(
  "a search continues after the service is restarted by %s",
  async (signal) => {
    const dataDir = createTempDirectory();
    // The proxy connects to this port until the restart, so no other server may get it.
    const env = { SCIENCE_AGENT_EVOLVE_PORT: String(await getFreePort()) };
    const first = await startServiceProcess({ dataDir, env });
    const proxy = await startTcpProxy(first.url);
    const { llm } = await startMockModel((call) =>
      call.index === 2 ? restart() : createImprovedResponse(call),
    );
    async function restart() {
      first.child.kill(signal);
      await first.exited;
      proxy.target = (await startServiceProcess({ dataDir })).url;
      return "";
    }
    const connectionStates = [];
    const client = new Client({ url: proxy.url, onConnection: (state) => connectionStates.push(state) });
    const records = await collectRecords(client.search(createScriptRequest("javascript", { llm })));
    expect(getSequences(records)).toEqual(getExpectedSequences(records));
    expect(indexEventsByType(records).getEvents("search_finished")).toMatchObject([
      { status: "succeeded", candidates: 7 },
    ]);
    expect(connectionStates).toEqual([false, true]);
  },
);

test("heartbeats keep an idle stream open, and a stream without them times out and reconnects", async () => {
  const { llm } = await startMockModel(async (call) => setTimeout(2500, createImprovedResponse(call)));
  const connectionStates = [];
  const options = { silenceMs: 1500, onConnection: (state) => connectionStates.push(state) };
  const run = createClient(service.url, options).search(
    createScriptRequest("javascript", { llm, expansions: 1 }),
  );
  const expectedRecords = await collectRecords(run);
  expect(connectionStates).toEqual([]);

  const sizes = [700];
  const proxy = await startTcpProxy(service.url, {
    getByteLimit: () => sizes.shift() ?? Infinity,
    failure: "hang",
  });
  expect(await collectRecords(createClient(proxy.url, options).events(run.id))).toEqual(expectedRecords);
  expect(connectionStates).toEqual([false, true]);
});

test("a stream fails if the service is unreachable for reconnectMs", async () => {
  const run = createClient().search({ engine: "stub" });
  await collectRecords(run);
  const sizes = [700];
  const proxy = await startTcpProxy(service.url, { getByteLimit: () => sizes.shift() ?? 0 });
  const client = createClient(proxy.url, { reconnectMs: 300 });
  await expect(collectRecords(client.events(run.id))).rejects.toBeInstanceOf(ConnectionError);
});

test.each([false, true])("leaving a search's loop stops its run (detach: %s)", async (detach) => {
  const client = createClient();
  const run = client.search(await createHangingRequest({ detach }));
  for await (const { event } of run) if (event.type === "selected") break;
  await expect.poll(async () => (await client.get(run.id)).status, { timeout: 20_000 }).toBe("stopped");
});

test("an abort throws its reason, and aborting events() does not stop the run", async () => {
  const client = createClient();
  const run = client.search(await createHangingRequest());
  for await (const { event } of run) {
    if (event.type !== "selected") continue;
    const signal = AbortSignal.timeout(200);
    await expect(collectRecords(client.events(run.id, { signal }))).rejects.toMatchObject({
      name: "TimeoutError",
    });
    expect(await client.node(run.id, 0)).toEqual({});
    expect(await client.stop(run.id, { reason: "enough" })).toBe(true);
  }
  expect(await client.get(run.id)).toMatchObject({ status: "stopped", stopReason: "enough" });
});

test("the client bundles for a browser from its own files and the shared error types alone", async () => {
  const options = { bundle: true, write: false, metafile: true, platform: "browser" } as const;
  const { metafile } = await build({ entryPoints: ["src/client/index.ts"], ...options });
  expect(Object.keys(metafile.inputs).filter((path) => !path.startsWith("src/client/"))).toEqual([
    "src/util/errors.ts",
  ]);
});
