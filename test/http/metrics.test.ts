import { expect, onTestFinished, test } from "vitest";
import { serveOnLoopback } from "../../src/http/server.js";
import { startServiceProcess } from "../support/process.js";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createHttpClient, createTempDirectory, startMockModel, startService } from "../support/service.js";
import { createLocalService } from "./support.js";

const { program } = TASKS.javascript;

async function startTestService(overrides = {}) {
  const service = await startService(overrides);
  onTestFinished(() => service.close());
  return service;
}

async function scrapeMetrics(service) {
  const lines = (await (await service.call("GET", "/metrics")).text()).split("\n");
  const samples = lines.filter((line) => line.startsWith("evolve_")).map((line) => line.slice(7).split(" "));
  return Object.fromEntries(samples.map(([name, value]) => [name, Number(value)]));
}

test("the metrics count runs, calls and failures by cause, behind the token", async () => {
  const service = await startTestService();
  const replies = [
    { status: 429 },
    formatFencedResponse(program(0.5)),
    formatFencedResponse(program("missing()")),
    { status: 500 },
  ];
  const { llm } = await startMockModel(replies);
  const options = { model_retries: 1, retry_backoff: 0 };
  const { getEvents } = await service.run(createScriptRequest("javascript", { llm, expansions: 3, options }));
  expect((await fetch(`${service.url}/metrics`)).status).toBe(401);
  const metrics = await scrapeMetrics(service);
  expect(metrics).toMatchObject({
    runs_active: 0,
    runs_started_total: 1,
    'runs_ended_total{status="succeeded"}': 1,
    candidates_total: 3,
    'candidate_failures_total{cause="candidate-failed"}': 1,
    'candidate_failures_total{cause="no-proposal"}': 1,
    'evaluation_failures_total{cause="exception"}': 1,
    model_call_duration_seconds_count: 5,
    'model_call_failures_total{cause="rate-limited"}': 1,
    'model_call_failures_total{cause="server-error"}': 2,
    model_tokens_total: getEvents("cost").at(-1).tokens,
    'refusals_total{code="unauthorized"}': 1,
  });
  expect(metrics['evaluation_duration_seconds_count{runtime="isolate"}']).toBeGreaterThanOrEqual(3);
});

test("the queue's depth is the evaluations that wait for a slot", async () => {
  const service = await startTestService({ slots: 1 });
  const { llm } = await startMockModel(({ index }) =>
    formatFencedResponse(program(`(() => { for (;;) ${index}; })()`)),
  );
  const request = createScriptRequest("javascript", { llm, workers: 3, search_id: "queued" });
  const runResult = service.run(request);
  const load = { runs_active: 1, slots: 1, slots_busy: 1, queue_depth: 2 };
  await expect.poll(() => scrapeMetrics(service), { timeout: 30_000 }).toMatchObject(load);
  await service.post("/runs/queued/stop");
  await runResult;
  expect(await scrapeMetrics(service)).toMatchObject({ runs_active: 0, queue_depth: 0 });
});

test("the service logs JSON lines with the run's id, no secret and nothing for a candidate", async () => {
  const env = { SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: "secret-internal" };
  const { url, child, stderr } = await startServiceProcess({ dataDir: createTempDirectory(), env });
  const service = createHttpClient(url, "secret-internal");
  const model = await startMockModel([{ status: 403, body: "secret-model and secret-query are wrong" }]);
  const llm = { url: `${model.url}?key=secret-query`, token: "secret-model" };
  await service.run({ engine: "stub", search_id: "good", expansions: 20 });
  await service.run(createScriptRequest("javascript", { search_id: "faulty", llm }));
  await service.post("/runs", { search_id: "bad", workers: 0, llm });
  await createHttpClient(url, "secret-wrong").get("/runs/good?token=secret-url");
  await service.get("/runs/%zz?token=secret-url");
  child.kill("SIGTERM");
  const log = await stderr;
  expect(log).not.toContain("secret-");
  const lines = log
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(lines.filter(({ runId }) => runId)).toMatchObject([
    { runId: "good", level: "info", msg: "run started", engine: "stub" },
    { runId: "good", msg: "run ended", status: "succeeded", candidates: 21 },
    { runId: "faulty", msg: "run started" },
    { runId: "faulty", level: "error", msg: "run fault", reason: expect.stringContaining("403") },
    { runId: "faulty", msg: "run ended", status: "failed" },
    { runId: "bad", level: "warn", msg: "request refused", code: "invalid_request", route: "/runs" },
    { runId: "good", msg: "request refused", code: "unauthorized" },
  ]);
  expect(lines.length).toBeLessThan(15);
});

test("runs that are served on loopback outlive their server, and a public route stays local", async () => {
  const service = createLocalService();
  const server = await serveOnLoopback(service);
  const { runs } = server;
  const { id } = await runs.start({ engine: "stub" });
  expect(await createHttpClient(server.url).get(`/runs/${id}`)).toMatchObject({ searchId: id });
  const crossOriginResponse = await fetch(`${server.url}/openapi.json`, {
    headers: { origin: "https://example.com" },
  });
  expect(crossOriginResponse.status).toBe(401);
  await server.close();
  const { run } = await runs.start({ engine: "stub" });
  for await (const _ of run.streamEvents());
  expect(run.state.result.status).toBe("succeeded");
});
