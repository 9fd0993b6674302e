import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { readSettings } from "../../../src/config/settings.js";
import { JOB_FORMAT } from "../../../src/contract/workers.js";
import { startServer } from "../../../src/http/server.js";
import { collectGarbage } from "../../../src/service/gc/collect.js";
import { search } from "../../../src/service/library.js";
import { runEvolve, spawnEvolve } from "../../support/process.js";
import { getFreePort, startRedis } from "../../support/redis.js";
import { createHttpClient, createTempDirectory, startService } from "../../support/service.js";
import { createWheelhouse } from "../../support/wheels.js";
import { createPythonJob } from "../support.js";
import {
  createSearchRequest,
  createWorkerEnv,
  getScores,
  startCoordinator,
  startRun,
  startWorker,
  WORKER_TOKEN,
  waitUntil,
} from "./support.js";

const getUnreachableRedis = async () => ({ url: `redis://127.0.0.1:${await getFreePort()}` });

/** A worker with environments of its own, whose pip has no index. */
function startOfflineWorker(service) {
  return startWorker(service, {
    SCIENCE_AGENT_EVOLVE_ENV_DIR: createTempDirectory(),
    PIP_NO_INDEX: "1",
    PIP_FIND_LINKS: "",
  });
}

/** For tests that send jobs themselves. */
async function startBareCoordinator() {
  const { url: redisUrl } = await startRedis();
  const settings = readSettings({
    SCIENCE_AGENT_DATA_DIR: createTempDirectory(),
    SCIENCE_AGENT_EVOLVE_PORT: "0",
    ...createWorkerEnv({ settings: { redisUrl } }),
  });
  const server = await startServer(settings);
  onTestFinished(() => server.close());
  return { ...server, settings };
}

test("a worker that missed a run's installation makes its own, and leaves to gc what no job uses", async () => {
  const service = await startBareCoordinator();
  const envDir = createTempDirectory();
  const { dataDir } = await startWorker(service, {
    SCIENCE_AGENT_EVOLVE_ENV_DIR: envDir,
    SCIENCE_AGENT_EVOLVE_WARM: "0",
    PIP_NO_INDEX: "1",
    PIP_FIND_LINKS: createWheelhouse([{ name: "tiny" }]),
  });
  const warnings = [];
  const sandbox = service.runs.sandboxes.openSession((message) => warnings.push(message));
  const { signal } = new AbortController();
  const outcome = await sandbox.run(createPythonJob("import tiny\nprint(tiny.ANSWER)", ["tiny"]), signal);
  expect([outcome.stdout, warnings]).toEqual([
    "42\n",
    [
      expect.stringMatching(/Installing tiny.*on the worker/),
      expect.stringMatching(/Fetching tiny 1 \(1 of 1\).*on the worker/),
      expect.stringMatching(/1 fetched, 0 reused.*on the worker/),
      expect.stringMatching(/cold path.*SCIENCE_AGENT_EVOLVE_WARM.*on the worker/),
    ],
  ]);
  await sandbox.provision(["tiny"], () => {}, signal);
  // Negative, so that a release in the same millisecond counts as old.
  const { removed } = await collectGarbage({ ...service.settings, dataDir, envDir }, { ageMs: -1000 });
  expect(removed.map(({ kind }) => kind)).toEqual(["environment", "environment", "package", "package"]);
  expect((await sandbox.run(createPythonJob("print(1)"), signal)).stdout).toBe("1\n");
});

test("a result that Redis has no memory for fails the run with that cause, and not the candidate", async () => {
  const redis = await startRedis();
  const service = await startCoordinator(redis);
  await startWorker(service);
  await redis.client.config("SET", "maxmemory", "8mb");
  const { finished, log, nodes } = await service.run(
    await createSearchRequest("javascript", ['"x".repeat(1e7)']),
  );
  expect([finished.status, nodes]).toEqual(["failed", []]);
  expect(log).toMatch(/Redis rejected a job's result.*maxmemory/);
});

test("a failed installation reaches the run, with its log line and its cause", async () => {
  const service = await startCoordinator(await startRedis());
  await startOfflineWorker(service);
  const { finished, log } = await service.run(
    await createSearchRequest("python", [0.5], { packages: ["sympy"] }),
  );
  expect(finished.status).toBe("failed");
  expect(log).toMatch(/Installing .*sympy.*on the worker .*Could not install .*sympy.*on the worker/s);
});

test("a broken worker is skipped, and fails a run only when there is no other", async () => {
  const service = await startCoordinator(await startRedis());
  const [broken, healthy] = await Promise.all([startWorker(service), startWorker(service)]);
  rmSync(join(broken.dataDir, "evolve-inputs"), { recursive: true, force: true });
  writeFileSync(join(broken.dataDir, "evolve-inputs"), "no room for inputs");
  const scores = [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9];
  const stream = await service.run(await createSearchRequest("javascript", scores, { workers: 8 }));
  expect(getScores(stream).sort()).toEqual(scores);
  expect(stream.log.match(/excludes the worker/g)).toHaveLength(1);
  healthy.child.kill();
  await healthy.exited;
  const alone = await service.run(await createSearchRequest("javascript", scores));
  expect(alone.finished.status).toBe("failed");
  expect(alone.log).toMatch(/sandbox can't start.*on the worker/);
});

test("an exclusive job has its worker to itself", async () => {
  const service = await startBareCoordinator();
  await startWorker(service);
  const sandbox = service.runs.sandboxes.openSession();
  const job = createPythonJob(
    "import time\nbegan = time.time()\ntime.sleep(0.1)\nprint([began, time.time()])",
  );
  const outcomes = await Promise.all(
    [false, true, false, false].map((exclusive) =>
      sandbox.run({ ...job, exclusive }, new AbortController().signal),
    ),
  );
  const spans = outcomes.map(({ stdout }) => JSON.parse(stdout));
  const [startTime, ended] = spans[1];
  expect(spans.filter(([from, to]) => from < ended && to > startTime)).toHaveLength(1);
});

test("the workers' token authorizes their two routes and no other, and the internal token neither of the two", async () => {
  const service = await startCoordinator(await getUnreachableRedis());
  const opened = [];
  for (const [path, { parameters: _, ...operations }] of Object.entries(
    (await service.get("/openapi.json")).paths,
  )) {
    for (const [method, { security }] of Object.entries(operations)) {
      if (security?.length === 0) continue;
      const getStatus = async (token) =>
        (
          await createHttpClient(service.url, token).call(
            method.toUpperCase(),
            path.replace(/\{\w+\}/g, "0".repeat(64)),
          )
        ).status;
      if ((await getStatus(WORKER_TOKEN)) === 401) continue;
      opened.push(path);
      expect([await getStatus(service.settings.token), await getStatus(undefined)]).toEqual([401, 401]);
    }
  }
  expect(opened).toEqual(["/worker/check-in", "/worker/inputs/{sha256}"]);
  const refusal = await createHttpClient(service.url, WORKER_TOKEN).postForError("/worker/check-in", {
    format: JOB_FORMAT + 1,
  });
  expect(refusal).toMatchObject({ status: 409, message: expect.stringContaining("same version") });
});

test.each([
  ["no worker token", { workerToken: undefined }, /Set SCIENCE_AGENT_EVOLVE_WORKER_TOKEN/],
  ["equal tokens", { workerToken: "internal-token" }, /must differ/],
  ["grants of its own", { grants: { mounts: [], env: {}, network: true, devices: [] } }, /to evolve worker/],
  ["a wrong Redis URL", { redisUrl: "http://:hunter2@127.0.0.1:1" }, /^(?!.*hunter2).*must be redis:/],
])("a service with %s does not start", async (_what, overrides, message) => {
  await expect(
    startCoordinator(await getUnreachableRedis(), { dataDir: createTempDirectory(), ...overrides }),
  ).rejects.toThrow(message);
});

test("a worker that is misconfigured reports the fix, and exits", async () => {
  const service = await startCoordinator(await getUnreachableRedis());
  const plain = await startService({ workerToken: WORKER_TOKEN });
  onTestFinished(() => plain.close());
  const cases = [
    [service, { SCIENCE_AGENT_EVOLVE_REDIS_URL: "" }, "Set SCIENCE_AGENT_EVOLVE_REDIS_URL"],
    [service, { SCIENCE_AGENT_EVOLVE_WORKER_TOKEN: "wrong" }, "Set SCIENCE_AGENT_EVOLVE_WORKER_TOKEN"],
    [plain, {}, "uses no workers"],
  ];
  for (const [{ url }, env, message] of cases) {
    const ended = await runEvolve(["worker", "--server", url], {
      dataDir: createTempDirectory(),
      env: createWorkerEnv(service, env),
    });
    expect(ended).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  }
});

test("a worker that was given a replica reports it, and is not counted", async () => {
  const [primary, replica] = await Promise.all([startRedis(), startRedis()]);
  await replica.client.replicaof("127.0.0.1", new URL(primary.url).port);
  const service = await startCoordinator(primary);
  const env = createWorkerEnv({ settings: { redisUrl: replica.url } });
  const { child } = spawnEvolve(["worker", "--server", service.url], { dataDir: createTempDirectory(), env });
  let log = "";
  child.stderr.on("data", (chunk) => {
    log += chunk;
  });
  await waitUntil(() => log.includes("READONLY"));
  expect((await service.get("/workers")).workers).toBe(0);
});

test("a wrong Redis password is named as the cause, and not quoted", async () => {
  const { url } = await startRedis();
  const service = await startCoordinator({ url: url.replace(/:[^:]*@/, ":hunter2@") });
  const run = await startRun(
    service,
    await createSearchRequest("javascript", [0.5], { search_id: "locked-out" }),
  );
  await waitUntil(() => run.getSnapshot().log.includes("Waiting for Redis"));
  await service.post("/runs/locked-out/stop");
  expect((await run.ended).log).toMatch(/^(?!.*hunter2).*WRONGPASS/s);
});

test("the library runs in process, whatever the Redis variable says", async () => {
  vi.stubEnv("SCIENCE_AGENT_EVOLVE_REDIS_URL", (await getUnreachableRedis()).url);
  onTestFinished(() => vi.unstubAllEnvs());
  const run = search(await createSearchRequest("javascript", [0.5]), { dataDir: createTempDirectory() });
  for await (const _ of run);
  expect((await run.summary()).status).toBe("succeeded");
});
