import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import {
  createBiasedProgram,
  createDatasetFiles,
  createDatasetRequest,
} from "../../domains/dataset-support.js";
import { createTestGateRequest, NODE_PROJECT } from "../../domains/test-gate-support.js";
import { startRedis } from "../../support/redis.js";
import { formatFencedResponse } from "../../support/scripted-model.js";
import { createTempDirectory, startMockModel, startService } from "../../support/service.js";
import {
  createSearchRequest,
  createSleepExpression,
  findSleepProcesses,
  getScores,
  NO_BUBBLEWRAP_ENV,
  startCoordinator,
  startRun,
  startWorker,
  waitUntil,
} from "./support.js";

const createModelFields = async (...programs) => ({
  llm: (await startMockModel(programs.map((code) => formatFencedResponse(code)))).llm,
  expansions: programs.length,
});

function readTreeText(root) {
  const files = readdirSync(root, { recursive: true, withFileTypes: true }).filter((each) => each.isFile());
  return files.map(({ parentPath, name }) => `${name}\n${readFileSync(join(parentPath, name))}`).join("\n");
}

test("all three executing modes score through a worker as they do in process, and leave nothing in Redis", async () => {
  const redis = await startRedis();
  const [remote, local] = [await startCoordinator(redis), await startService()];
  onTestFinished(() => local.close());
  await startWorker(remote);
  const { files, ...measure } = NODE_PROJECT;
  const requests = [
    () => createSearchRequest("python", ['__import__("random").random()', "1 / 0"]),
    () => createSearchRequest("javascript", ["Math.random()", "missing()"]),
    async () => createDatasetRequest("python", await createModelFields(createBiasedProgram("python", 1))),
    async () =>
      createDatasetRequest("javascript", await createModelFields(createBiasedProgram("javascript", 1))),
    async () =>
      createTestGateRequest(
        createTempDirectory(files),
        measure,
        await createModelFields("export const double = (x) => 2 * x;\n"),
      ),
  ];
  for (const request of requests) {
    const [localRun, remoteRun] = await Promise.all(
      [local, remote].map(async (service) =>
        service.run({ ...(await request()), search_id: `same-${requests.indexOf(request)}` }),
      ),
    );
    expect(remoteRun.finished.status, remoteRun.log).toBe("succeeded");
    expect(getScores(remoteRun)[0]).toBeGreaterThan(0);
    expect(getScores(remoteRun)).toEqual(getScores(localRun));
    expect(remoteRun.getEvents("seeded")[0].baselineScore).toBe(
      localRun.getEvents("seeded")[0].baselineScore,
    );
  }
  const listJobKeys = async () => (await redis.client.keys("*")).filter((key) => /:t?\d+(:|$)/.test(key));
  await waitUntil(async () => (await listJobKeys()).length === 0);
  expect(await (await remote.call("GET", "/metrics")).text()).toMatch(
    /evolve_slots 2\n.*evolve_workers 1\n/s,
  );
});

test("truth and tokens reach neither Redis nor the worker's disk", async () => {
  const redis = await startRedis();
  const monitor = await redis.client.monitor();
  onTestFinished(() => monitor.disconnect());
  let traffic = "";
  monitor.on("monitor", (_time, args) => {
    traffic += `${args.join(" ")}\n`;
  });
  const service = await startCoordinator(redis);
  const worker = await startWorker(service);
  const files = createDatasetFiles();
  for (const name of Object.keys(files))
    if (name.endsWith("truth.json")) files[name] = "[31415.92653, 31415.92654]";
  const fields = {
    dataset_dir: createTempDirectory(files),
    ...(await createModelFields(createBiasedProgram("python", 1))),
  };
  expect((await service.run(createDatasetRequest("python", fields))).nodes[0].valid).toBe(true);
  const disk = readTreeText(worker.dataDir);
  expect(traffic).toContain("train_and_predict");
  expect(disk).toContain("x,kind");
  for (const secret of ["31415.926", "truth.json", "model-token", "internal-token", "worker-token"])
    expect(traffic + disk + worker.log).not.toContain(secret);
});

test("a run waits for a worker that can run it, and logs the wait and its end once each", async () => {
  const service = await startCoordinator(await startRedis());
  const python = await startRun(
    service,
    await createSearchRequest("python", ['float(__import__("os").environ["GIVEN"])']),
  );
  await waitUntil(() => python.getSnapshot().log.includes("Waiting for a worker"));
  await startWorker(service, NO_BUBBLEWRAP_ENV);
  expect(getScores(await service.run(await createSearchRequest("javascript", [0.5])))).toEqual([0.5]);
  expect(python.getSnapshot().getEvents("seeded")).toEqual([]);
  await startWorker(service, {}, ["--env", "GIVEN=0.7"]);
  const stream = await python.ended;
  expect(getScores(stream)).toEqual([0.7]);
  expect(stream.log.match(/Waiting for|continues/g)).toEqual(["Waiting for", "continues"]);
});

test("a small run gets a slot beside a large one", async () => {
  const service = await startCoordinator(await startRedis());
  await startWorker(service, { SCIENCE_AGENT_EVOLVE_SLOTS: "1" });
  const slow = Array.from({ length: 40 }, (_, index) => createSleepExpression(0.2, 0.2 + index / 100));
  const big = await startRun(
    service,
    await createSearchRequest("python", slow, { workers: 40, search_id: "big" }),
  );
  await waitUntil(() => big.getSnapshot().nodes.length > 0);
  expect(getScores(await service.run(await createSearchRequest("python", [0.5])))).toEqual([0.5]);
  expect(big.getSnapshot().nodes.length).toBeLessThan(30);
  await service.post("/runs/big/stop");
  await big.ended;
});

test("a stop kills the running job and cancels the waiting ones, also with Redis down", async () => {
  const redis = await startRedis();
  const service = await startCoordinator(redis);
  const worker = await startWorker(service, { SCIENCE_AGENT_EVOLVE_SLOTS: "1" });
  for (const id of ["up", "down"]) {
    const endless = [0.2, 0.3, 0.4].map((score) => createSleepExpression(999, score));
    const run = await startRun(
      service,
      await createSearchRequest("python", endless, {
        workers: 3,
        search_id: id,
        candidate_timeout_seconds: 600,
      }),
    );
    await waitUntil(() => findSleepProcesses(worker).length === 1);
    if (id === "down") await redis.kill();
    await service.post(`/runs/${id}/stop`);
    expect((await run.ended).finished.status).toBe("stopped");
    await waitUntil(() => findSleepProcesses(worker).length === 0);
  }
});
