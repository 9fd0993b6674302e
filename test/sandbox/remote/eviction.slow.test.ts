import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { createCliFixture } from "../../cli/support.js";
import { spawnEvolve } from "../../support/process.js";
import { startRedis } from "../../support/redis.js";
import { createTempDirectory } from "../../support/service.js";
import { createSlowRequest, expectCompleteRun } from "./recovery-shared.js";
import {
  createSearchRequest,
  createSleepExpression,
  createWorkerEnv,
  getScores,
  startCoordinator,
  startRun,
  startWorker,
  waitUntil,
} from "./support.js";

async function startQueue() {
  const redis = await startRedis();
  const service = await startCoordinator(redis);
  await startWorker(service);
  const deleteKeys = async (pattern) => {
    const keys = await redis.client.keys(pattern);
    return keys.length === 0 ? 0 : redis.client.del(keys);
  };
  return { service, deleteKeys };
}

test("a run survives the loss of each kind of key", async () => {
  const { service, deleteKeys } = await startQueue();
  for (const pattern of ["*:active", "*:t*[0-9]", "*:replies:*", "*:m[ae][rt]*", "*:lease"]) {
    const run = await startRun(service, await createSlowRequest(0.2));
    let deletedCount = 0;
    for (let round = 0; round < 40 || (deletedCount === 0 && round < 1000); round++) {
      deletedCount += await deleteKeys(pattern);
      await setTimeout(25);
    }
    expect(deletedCount, pattern).toBeGreaterThan(0);
    await expectCompleteRun(run);
  }
});

test("a job whose lock is evicted repeatedly is not blamed for crashes", async () => {
  const { service, deleteKeys } = await startQueue();
  await Promise.all([startWorker(service), startWorker(service)]);
  const run = await startRun(service, await createSearchRequest("python", [createSleepExpression(14, 0.05)]));
  let deletedCount = 0;
  await waitUntil(async () => {
    deletedCount += await deleteKeys("*:python:*:lock");
    return run.getSnapshot().getEvents("search_finished").length > 0;
  });
  const stream = await run.ended;
  expect(deletedCount).toBeGreaterThan(4);
  expect([stream.finished.status, getScores(stream)], stream.log).toEqual(["succeeded", [0.05]]);
});

test("the service and doctor report an evicting policy", async () => {
  const { url: redisUrl, client } = await startRedis();
  const env = { ...createWorkerEnv({ settings: { redisUrl } }), OPENAI_API_KEY: "", ANTHROPIC_API_KEY: "" };
  const { child } = spawnEvolve(["serve"], { dataDir: createTempDirectory(), env });
  let log = "";
  child.stderr.on("data", (chunk) => {
    log += chunk;
  });
  await waitUntil(() => log.includes("redis available"));
  expect(log).not.toContain("evict");
  await client.config("SET", "maxmemory-policy", "volatile-lru");
  await waitUntil(() => /volatile-lru.*redis may evict keys/.test(log));
  const { stdout } = await createCliFixture().run("doctor", { env });
  expect(stdout).toMatch(/warn +Redis .*volatile-lru.*\n.*CONFIG SET maxmemory-policy noeviction/);
});
