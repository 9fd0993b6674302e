import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { setTimeout } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { startRedis } from "../../support/redis.js";
import { createTempDirectory } from "../../support/service.js";
import { defineWorkerSignalTest, expectCompleteRun, SCORES } from "./recovery-shared.js";
import {
  createSearchRequest,
  createSleepExpression,
  findSleepProcesses,
  startCoordinator,
  startRun,
  startWorker,
  waitUntil,
} from "./support.js";

defineWorkerSignalTest({ signal: "SIGTERM", exitCode: 0 });

test("a run survives a network partition between its only worker and the service, while inputs are pending", async () => {
  const service = await startCoordinator(await startRedis());
  const sockets = new Set();
  let isBroken = false;
  const proxy = createServer((socket) => {
    if (isBroken) return socket.destroy();
    sockets.add(socket);
    pipeline(socket, connect(Number(new URL(service.url).port), "127.0.0.1"), socket, () => {});
  }).listen(0, "127.0.0.1");
  onTestFinished(() => void proxy.close());
  await once(proxy, "listening");
  await startWorker({ ...service, url: `http://127.0.0.1:${proxy.address().port}` });
  isBroken = true;
  for (const socket of sockets) socket.destroy();
  const workspace_dir = createTempDirectory({ "a.txt": "a" });
  const run = await startRun(service, await createSearchRequest("javascript", SCORES, { workspace_dir }));
  await setTimeout(2000);
  isBroken = false;
  await expectCompleteRun(run);
});

test("a job that kills every worker ends its run, and is not scored", async () => {
  const redis = await startRedis();
  const service = await startCoordinator(redis);
  const run = await startRun(service, await createSearchRequest("python", [createSleepExpression(999, 0.5)]));
  let deaths = 0;
  for (const hasFinished = () => run.getSnapshot().getEvents("search_finished").length > 0; ; deaths++) {
    const worker = await startWorker(service);
    await waitUntil(() => hasFinished() || findSleepProcesses(worker).length > 0);
    if (hasFinished()) break;
    worker.child.kill("SIGKILL");
    await worker.exited;
    // Simulates the expiry of the job's lock.
    for (const lock of await redis.client.keys("*:python:*:lock")) await redis.client.del(lock);
  }
  const { finished, log, getEvents } = await run.ended;
  expect([deaths, finished.status]).toEqual([4, "failed"]);
  expect(log).toContain("4 workers died");
  expect(getEvents("merged").map(({ category }) => category)).not.toContain("candidate-failed");
});
