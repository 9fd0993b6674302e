import { readFileSync } from "node:fs";
import { onTestFinished, vi } from "vitest";
import { checkInvariants } from "../../support/invariants.js";
import { isAlive, listDescendants, spawnEvolve } from "../../support/process.js";
import { createScriptRequest, TASKS } from "../../support/requests.js";
import { formatFencedResponse } from "../../support/scripted-model.js";
import {
  createTempDirectory,
  indexEventsByType,
  startMockModel,
  startService,
  streamRecords,
} from "../../support/service.js";

export const WORKER_TOKEN = "worker-token";
export const NO_BUBBLEWRAP_ENV = { SCIENCE_AGENT_EVOLVE_BWRAP: "/nonexistent/bwrap" };

export const waitUntil = (condition) => vi.waitUntil(condition, { timeout: 90_000, interval: 25 });

/** A service that can run nothing itself. If `redis` has a client, it resolves once the service is connected. */
export async function startCoordinator(redis, overrides = {}) {
  const settingsWithoutSandbox = { bwrap: "/nonexistent/bwrap", python: "/nonexistent/python" };
  const countServices = () => redis.client?.scard("evolve:services");
  const previousCount = await countServices();
  const service = await startService({
    redisUrl: redis.url,
    workerToken: WORKER_TOKEN,
    ...settingsWithoutSandbox,
    ...overrides,
  });
  onTestFinished(() => service.close());
  if (redis.client) await waitUntil(async () => (await countServices()) > previousCount);
  return service;
}

export function createWorkerEnv({ settings }, env = {}) {
  return {
    SCIENCE_AGENT_EVOLVE_REDIS_URL: settings.redisUrl,
    SCIENCE_AGENT_EVOLVE_WORKER_TOKEN: WORKER_TOKEN,
    ...env,
  };
}

/** `evolve worker` with a data directory of its own, once it takes jobs. */
export async function startWorker(service, env = {}, flags = []) {
  const dataDir = createTempDirectory();
  const options = { dataDir, env: createWorkerEnv(service, env) };
  const worker = { ...spawnEvolve(["worker", "--server", service.url, ...flags], options), dataDir, log: "" };
  worker.child.stderr.on("data", (chunk) => {
    worker.log += chunk;
  });
  await waitUntil(() => worker.log.includes("is ready") || worker.child.exitCode !== null);
  if (worker.child.exitCode !== null) throw new Error(worker.log);
  return worker;
}

/** A request whose model proposes programs that return these expressions, in turn. */
export async function createSearchRequest(language, expressions, fields = {}) {
  const { llm } = await startMockModel(
    expressions.map((each) => formatFencedResponse(TASKS[language].program(each))),
  );
  return createScriptRequest(language, { llm, expansions: expressions.length, ...fields });
}

/** A Python expression that scores `score`, after a `sleep` process that the test can see. */
export const createSleepExpression = (seconds, score) =>
  `__import__("subprocess").run(["sleep", "${seconds}"]) and ${score}`;

export function findSleepProcesses({ child }) {
  return listDescendants(child.pid).filter((pid) => {
    try {
      return readFileSync(`/proc/${pid}/comm`, "utf8") === "sleep\n" && isAlive(pid);
    } catch {
      return false;
    }
  });
}

/** Starts a run. `getSnapshot()` returns its events so far. */
export async function startRun(service, body) {
  const response = await service.post("/runs", body);
  const records = [];
  const ended = (async () => {
    for await (const record of streamRecords(response)) records.push(record);
    checkInvariants(records);
    return indexEventsByType(records);
  })();
  return { ended, getSnapshot: () => indexEventsByType(records) };
}

export const getScores = ({ nodes }) => nodes.map(({ score, error }) => score ?? error);
