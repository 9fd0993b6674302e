import { expect, test } from "vitest";
import { removeExpiredServices } from "../../../src/sandbox/remote/redis.js";
import { startServiceProcess } from "../../support/process.js";
import { getFreePort, REDIS_PASSWORD, startRedis } from "../../support/redis.js";
import { createHttpClient, createTempDirectory } from "../../support/service.js";
import { createSlowRequest, defineWorkerSignalTest, expectCompleteRun } from "./recovery-shared.js";
import {
  createWorkerEnv,
  findSleepProcesses,
  startCoordinator,
  startRun,
  startWorker,
  waitUntil,
} from "./support.js";

defineWorkerSignalTest({ signal: "SIGKILL", exitCode: null });

test.each([
  ["with its data", true],
  ["empty", false],
])("a run survives a Redis that restarts %s", async (_how, persistent) => {
  const redis = await startRedis({ persistent });
  const service = await startCoordinator(redis);
  const worker = await startWorker(service);
  const run = await startRun(service, await createSlowRequest(0.5));
  await waitUntil(() => findSleepProcesses(worker).length > 0);
  await redis.kill();
  await waitUntil(() => run.getSnapshot().log.includes("Waiting for Redis"));
  await redis.start();
  const { log } = await expectCompleteRun(run);
  expect(log).toContain("continues");
  expect(log + worker.log).not.toContain(REDIS_PASSWORD);
});

/** Suspends `worker`, and starts a run whose first job then waits in Redis. */
async function startRunWithWaitingJob(redis, service, worker) {
  // A first run loads the service's modules, which could outlast the suspended worker's heartbeat.
  await expectCompleteRun(await startRun(service, await createSlowRequest(0)));
  const request = await createSlowRequest(0);
  worker.child.kill("SIGSTOP");
  const run = await startRun(service, request);
  await waitUntil(async () => (await redis.client.keys("*:python:wait")).length === 1);
  return run;
}

test("a job is sent again if Redis evicts the list that it waits in", async () => {
  const redis = await startRedis();
  await redis.client.config("SET", "maxmemory-policy", "allkeys-lru");
  const service = await startCoordinator(redis);
  const worker = await startWorker(service);
  expect(worker.log).toContain("maxmemory-policy of Redis is allkeys-lru");
  const run = await startRunWithWaitingJob(redis, service, worker);
  await redis.client.del(await redis.client.keys("*:python:wait"));
  worker.child.kill("SIGCONT");
  await expectCompleteRun(run);
});

test("a job that Redis loses before any worker has it is sent again", async () => {
  const redis = await startRedis();
  const service = await startCoordinator(redis);
  const worker = await startWorker(service);
  const run = await startRunWithWaitingJob(redis, service, worker);
  await redis.client.flushall();
  worker.child.kill("SIGCONT");
  await expectCompleteRun(run);
});

test("a worker drops a dead service's jobs and serves its successor, and what was left is swept", async () => {
  const redis = await startRedis();
  const settings = { redisUrl: redis.url };
  const env = createWorkerEnv({ settings }, { SCIENCE_AGENT_EVOLVE_PORT: String(await getFreePort()) });
  const dead = await startServiceProcess({ dataDir: createTempDirectory(), env });
  const worker = await startWorker({ url: dead.url, settings });
  // Without detach the run would stop as soon as fetch garbage-collects the unread response.
  await dead.post("/runs", {
    ...(await createSlowRequest(999)),
    candidate_timeout_seconds: 600,
    detach: true,
  });
  await waitUntil(() => findSleepProcesses(worker).length > 0);
  const [service] = await redis.client.smembers("evolve:services");
  dead.child.kill("SIGKILL");
  await dead.exited;
  const { url } = await startServiceProcess({ dataDir: createTempDirectory(), env });
  await waitUntil(() => findSleepProcesses(worker).length === 0);
  await expectCompleteRun(await startRun(createHttpClient(url), await createSlowRequest(0)));
  await redis.client.del(`evolve:${service}:lease`);
  await removeExpiredServices(redis.client);
  expect(await redis.client.keys(`evolve:${service}:*`)).toEqual([]);
  expect(await redis.client.keys("evolve:*:lease")).toHaveLength(1);
});
