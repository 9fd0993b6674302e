import { globSync, readFileSync, statSync } from "node:fs";
import { expect, test } from "vitest";
import { createRandom } from "../../src/util/random.js";
import {
  createCriterion,
  createScorecard,
  createScriptRequest,
  createSplit,
  TASKS,
} from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { readStream, startMockModel, useService } from "../support/service.js";
import { streamEvents, WIRE_FORMATS } from "../support/wire-formats.js";

const service = useService();
const createResponse = (score) => formatFencedResponse(TASKS.javascript.program(score));
const createRequest = (llm, fields = {}) => createScriptRequest("javascript", { llm, ...fields });
const countValid = (nodes) => nodes.filter(({ valid }) => valid).length;
const NO_CREDIT = { status: 429, body: { error: { code: "insufficient_quota", message: "Quota exceeded" } } };
const LONG_PAUSE = { status: 529, headers: { "retry-after": "600" } };

const createJudgedRequest = (llm, judge, fields = {}) => ({
  ...{ llm, judge, expansions: 1, baseline_code: "A draft.\n", rubric: "Reward plain words." },
  scorecard: createScorecard([
    createCriterion({ kind: "llm_judge", rubricCas: "sha256:0", split: createSplit(0, 1, 1) }),
  ]),
  ...fields,
});

test("200 expansions give 200 scored nodes and the mock's token count, when a third of the calls fail in bursts", async () => {
  const { chat } = WIRE_FORMATS;
  const random = createRandom(1, "faults", 0);
  const billedError = {
    ...chat.overloadEvent,
    error: undefined,
    usage: { prompt_tokens: 100, total_tokens: 107 },
  };
  const faults = [
    ...[408, 409, 429, 500, 502, 503, 529].map((status) => [{ status }, 0]),
    [{ send: (response) => response.destroy() }, 0],
    [streamEvents([chat.overloadEvent]), 0],
    [streamEvents([...chat.createEvents(createResponse(1e6)).slice(0, -3), billedError]), 107],
    [{ body: chat.createBody("", 3) }, 103],
  ];
  let [remainingFailures, failureCount, tokens] = [0, 0, 0];
  const { llm, requests } = await startMockModel(({ index }) => {
    // Bursts have 5.5 calls on average.
    if (remainingFailures === 0 && failureCount < index / 3 && random() < 0.3)
      remainingFailures = 1 + Math.floor(random() * 10);
    if (remainingFailures === 0) {
      tokens += 101 + index;
      return streamEvents(chat.createEvents(createResponse(index + 1), 1 + index));
    }
    const [fault, billedTokens] = faults[Math.floor(random() * faults.length)];
    [remainingFailures, failureCount, tokens] = [
      remainingFailures - 1,
      failureCount + 1,
      tokens + billedTokens,
    ];
    return fault;
  });
  const { nodes, finished, getEvents } = await service.run(
    createRequest({ ...llm, model: "m" }, { expansions: 200, workers: 8, options: { retry_backoff: 0.005 } }),
  );
  expect([finished.status, nodes.length, countValid(nodes)]).toEqual(["succeeded", 200, 200]);
  expect(getEvents("cost").at(-1)).toEqual({ type: "cost", tokens, cents: 0 });
  expect(nodes.some(({ score }) => score === 1e6)).toBe(false);
  expect(failureCount / requests.length).toBeGreaterThan(0.31);
  expect(getEvents("log").map(({ level }) => level)).toEqual(["warn", "info"]);
});

test.each([
  ["lost credit", NO_CREDIT, /Quota exceeded.*no credit/],
  ["a long outage", { status: 503 }, /HTTP 503.*outage_timeout/],
])("%s ends the run with its cause, and a resume loses no expansion", async (_, fault, cause) => {
  let isFixed = false;
  const { llm } = await startMockModel(({ index }) =>
    index < 2 || isFixed ? createResponse(index + 1) : fault,
  );
  const options = { outage_timeout: 0.1, retry_backoff: 0 };
  const request = createRequest(llm, {
    search_id: `fault-${fault.status}`,
    expansions: 10,
    workers: 3,
    options,
  });
  const first = await service.run(request);
  expect([first.finished.status, first.log]).toEqual(["failed", expect.stringMatching(cause)]);
  isFixed = true;
  const second = await service.run({ ...request, resume_from_sequence: first.records.at(-1).sequence });
  expect([second.finished.status, countValid([...first.nodes, ...second.nodes])]).toEqual(["succeeded", 10]);
});

test("a judge's lost credit on the test shards does not end as succeeded", async () => {
  const { llm } = await startMockModel([formatFencedResponse("Better.")]);
  const judge = await startMockModel(["4", "6", NO_CREDIT]);
  const { finished, log } = await service.run(createJudgedRequest(llm, judge.llm));
  expect([finished.status, log]).toEqual(["failed", expect.stringMatching(/judge failed.*no credit/)]);
});

test("a pause shows in the summary, and a stop ends it", async () => {
  const { llm } = await startMockModel([LONG_PAUSE]);
  const stream = service
    .post("/runs", createRequest({ ...llm, model: "m" }, { search_id: "paused" }))
    .then(readStream);
  await expect
    .poll(async () => (await service.get("/runs/paused")).modelActivity?.outages)
    .toMatchObject([{ model: "m", reason: "answered HTTP 529" }]);
  await service.post("/runs/paused/stop", { suspend: true });
  expect(await stream).toMatchObject({ nodes: [], finished: { status: "stopped" } });
});

test.each([
  ["the proposer", [LONG_PAUSE], ["4"]],
  ["the judge of a candidate", [formatFencedResponse("Better.")], ["4", LONG_PAUSE]],
  ["the judge of the seed", [], [LONG_PAUSE]],
])("max_seconds ends a pause of %s", async (_, proposals, grades) => {
  const [proposer, judge] = [await startMockModel(proposals), await startMockModel(grades)];
  const request = createJudgedRequest(proposer.llm, judge.llm, { options: { max_seconds: 0.3 } });
  const { finished, nodes } = await readStream(await service.post("/runs", request));
  expect([finished.status, finished.stopReason, nodes]).toEqual(["budget_exhausted", "max_seconds", []]);
});

test("the other models go on during a pause, and the first to recover ends a pause of all", async () => {
  const down = await startMockModel([LONG_PAUSE]);
  const flaky = await startMockModel(({ index }) => (index < 3 ? { status: 429 } : createResponse(index)));
  const llm = [
    { ...down.llm, model: "down", weight: 1000 },
    { ...flaky.llm, model: "flaky" },
  ];
  const { nodes } = await service.run(
    createRequest(llm, { expansions: 8, options: { retry_backoff: 0.01 } }),
  );
  expect([countValid(nodes), down.requests.length]).toEqual([8, 1]);
});

test.each([
  [
    "responses without usage",
    ({ index }) => ({ body: { choices: [{ message: { content: createResponse(index) } }] } }),
    {},
  ],
  ["timeouts", () => new Promise(() => {}), { completion_timeout: 0.25, retry_backoff: 0 }],
])("%s count toward max_tokens, and are marked as estimated", async (name, script, options) => {
  const { llm, requests } = await startMockModel(script);
  const id = name.split(" ")[0];
  const { finished, getEvents } = await service.run(
    createRequest(
      { ...llm, model: "m" },
      { search_id: id, expansions: 50, options: { max_tokens: 1000, ...options } },
    ),
  );
  const { type: _type, ...cost } = getEvents("cost").at(-1);
  expect([finished.stopReason, cost.estimatedTokens]).toEqual(["max_tokens", cost.tokens]);
  expect((await service.get(`/runs/${id}`)).cost).toEqual(cost);
  expect(requests.length).toBeLessThan(10);
});

test("a key or a header's value reaches neither an event, an error nor a stored file", async () => {
  const { llm } = await startMockModel(({ index, headers }) =>
    index === 0 ? { status: 503, body: JSON.stringify(headers) } : { status: 400, body: "No user SECRET-2" },
  );
  const endpoint = { ...llm, token: "SECRET-1", headers: { "X-Auth": "Token SECRET-2" } };
  const { events } = await service.run(
    createRequest(endpoint, { expansions: 1, options: { retry_backoff: 0 } }),
  );
  const refusal = await service.postForError(
    "/runs",
    createRequest({ ...llm, headers: { "X-Auth": "SECRET\n" } }),
  );
  const files = globSync(`${service.settings.dataDir}/**`).filter((path) => statSync(path).isFile());
  expect([refusal.status, JSON.stringify(events)]).toEqual([400, expect.stringContaining("No user ***")]);
  expect(JSON.stringify([events, refusal, files.map((path) => readFileSync(path, "utf8"))])).not.toContain(
    "SECRET",
  );
});
