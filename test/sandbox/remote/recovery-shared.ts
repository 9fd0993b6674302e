import { expect, test } from "vitest";
import { startRedis } from "../../support/redis.js";
import {
  createSearchRequest,
  createSleepExpression,
  findSleepProcesses,
  getScores,
  startCoordinator,
  startRun,
  startWorker,
  waitUntil,
} from "./support.js";

export const SCORES = [0.2, 0.3, 0.4];
export const createSlowRequest = (seconds) =>
  createSearchRequest(
    "python",
    SCORES.map((score) => createSleepExpression(seconds, score)),
    { workers: 3 },
  );

export async function expectCompleteRun(run) {
  const stream = await run.ended;
  expect(stream.finished.status, stream.log).toBe("succeeded");
  expect(getScores(stream).sort()).toEqual(SCORES);
  return stream;
}

/** `exitCode` is the worker's, after it gets `signal`. */
export function defineWorkerSignalTest({ signal, exitCode }) {
  test(`the jobs of a worker that gets ${signal} go to another, and count once`, async () => {
    const service = await startCoordinator(await startRedis());
    const workers = await Promise.all([startWorker(service), startWorker(service)]);
    const run = await startRun(service, await createSlowRequest(0.7));
    const busy = await waitUntil(() => workers.find((worker) => findSleepProcesses(worker).length > 0));
    busy.child.kill(signal);
    expect((await busy.exited)[0]).toBe(exitCode);
    await expectCompleteRun(run);
  });
}
