import { expect, test } from "vitest";
import { startRedis } from "../../support/redis.js";
import {
  createSearchRequest,
  getScores,
  NO_BUBBLEWRAP_ENV,
  startCoordinator,
  startRun,
  startWorker,
  waitUntil,
} from "./support.js";

test("two services on one Redis use only their own workers", async () => {
  const redis = await startRedis();
  const [served, unserved] = [await startCoordinator(redis), await startCoordinator(redis)];
  await startWorker(served, NO_BUBBLEWRAP_ENV);
  const waiting = await startRun(unserved, await createSearchRequest("javascript", [0.3]));
  await waitUntil(() => waiting.getSnapshot().log.includes("Waiting for a worker"));
  await startWorker(unserved, NO_BUBBLEWRAP_ENV);
  const other = await served.run(await createSearchRequest("javascript", [0.6]));
  expect([getScores(await waiting.ended), getScores(other)]).toEqual([[0.3], [0.6]]);
  expect(await redis.client.scard("evolve:services")).toBe(2);
});
