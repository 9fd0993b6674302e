import { expect, test } from "vitest";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();
const { program } = TASKS.javascript;
const generateImprovingResponse = ({ index }) => formatFencedResponse(program(0.2 + index / 100));

/** Long enough to start the sandbox and score the seed on a loaded machine. */
const MAX_SECONDS = 12;

async function runSearch(script, options, { price, ...fields } = {}) {
  const { llm, requests } = await startMockModel(script);
  const scorecard = createScriptScorecard(createSplit(0, 1, 1));
  const body = createScriptRequest("javascript", {
    llm: { ...llm, price },
    scorecard: scorecard,
    expansions: 50,
    options,
    ...fields,
  });
  return { ...(await service.run(body)), requests, body };
}

test("max_tokens scores every billed response, and the best node on the test shards", async () => {
  const { finished, nodes, requests } = await runSearch(
    generateImprovingResponse,
    { max_tokens: 40 },
    { workers: 4 },
  );
  expect(finished).toMatchObject({ status: "budget_exhausted", stopReason: "max_tokens" });
  expect(requests.length).toBeLessThanOrEqual(6);
  expect(nodes.map(({ valid }) => valid)).toEqual(requests.map(() => true));
  expect(finished.bestTestScore).toBe(Math.max(...nodes.map(({ score }) => score)));
});

test("max_cents counts by the price, and is rejected without one", async () => {
  const { finished, getEvents, body } = await runSearch(
    generateImprovingResponse,
    { max_cents: 5 },
    { price: { input: 1000, output: 2000 } },
  );
  expect(getEvents("cost").map(({ cents }) => cents)).toEqual(
    [2, 4, 6].map((cents) => expect.closeTo(cents)),
  );
  expect(finished).toMatchObject({ status: "budget_exhausted", stopReason: "max_cents" });
  const unpriced = { ...body, llm: { ...body.llm, price: undefined } };
  expect((await service.postForError("/runs", unpriced)).message).toContain(
    "options.max_cents needs a price",
  );
});

test("an exhausted budget allows no repair", async () => {
  const { requests } = await runSearch(({ index }) => formatFencedResponse(program(`oops${index}`)), {
    max_tokens: 1,
    repair_attempts: 2,
  });
  expect(requests.length).toBe(1);
});

test("max_seconds ends a call that hangs, but not the scoring of a response", async () => {
  // The run starts before its first call, so this program loads until after the deadline.
  const createSlowProgram = () =>
    `while (Date.now() < ${Date.now() + MAX_SECONDS * 1000});\nexport const value = () => 0.5;`;
  const { finished, getEvents } = await runSearch(
    ({ index }) => (index === 0 ? formatFencedResponse(createSlowProgram()) : new Promise(() => {})),
    { max_seconds: MAX_SECONDS },
    { workers: 2 },
  );
  expect(getEvents("merged").map(({ category }) => category)).toEqual([undefined]);
  expect(finished).toMatchObject({
    status: "budget_exhausted",
    stopReason: "max_seconds",
    bestTestScore: 0.5,
  });
});

test("calls that max_seconds aborted are retried once it is raised", async () => {
  const script = (call) => (call.index < 2 ? new Promise(() => {}) : generateImprovingResponse(call));
  const { body, requests } = await runSearch(
    script,
    { max_seconds: MAX_SECONDS },
    { search_id: "aborted-calls", workers: 2, expansions: 2 },
  );
  const { nodes, finished } = await service.run({ ...body, options: {} });
  expect([requests.length, finished.status, nodes.map(({ valid }) => valid)]).toEqual([
    4,
    "succeeded",
    [true, true],
  ]);
});

test("target_score and patience end a run as a success", async () => {
  const reached = await runSearch(generateImprovingResponse, { target_score: 0.215 });
  expect(reached.finished).toMatchObject({ status: "succeeded", stopReason: "target_score", candidates: 4 });
  const stalled = await runSearch(({ index }) => formatFencedResponse(program(0.5 - index / 100)), {
    patience: 3,
  });
  expect(stalled.finished).toMatchObject({
    status: "succeeded",
    stopReason: "patience",
    candidates: 5,
    bestTestScore: 0.5,
  });
});

test("a budget covers all executions, so only a larger one lets the run continue", async () => {
  const { body, requests } = await runSearch(
    generateImprovingResponse,
    { max_tokens: 30 },
    { search_id: "raised-budget" },
  );
  await service.run(body);
  expect(requests.length).toBe(2);
  const { getEvents } = await service.run({ ...body, options: { max_tokens: 60 } });
  expect([requests.length, getEvents("cost").at(-1).tokens]).toEqual([4, 60]);
});
