import { setTimeout } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { checkInvariants } from "../support/invariants.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { readStream, startMockModel, startService, useService } from "../support/service.js";

const service = useService({}, 50);
const NEVER = new Promise(() => {});
const POLL_OPTIONS = { timeout: 30_000 };
const { program } = TASKS.javascript;

/** Starts a run that commits one valid node, then hangs in its second model call. */
async function startHangingRun(search_id, init?, fields = {}) {
  const { llm, requests } = await startMockModel([formatFencedResponse(program(0.5)), NEVER]);
  const body = createScriptRequest("javascript", {
    search_id,
    llm,
    scorecard: createScriptScorecard(createSplit(0, 1, 1)),
    ...fields,
  });
  const response = await service.post("/runs", body, init);
  await expect.poll(() => requests.length, POLL_OPTIONS).toBe(2);
  return { response, body };
}

describe("stop", () => {
  test("cancels the expansions in flight, and returns the reason", async () => {
    const { response, body } = await startHangingRun("stop-user");
    expect((await service.get("/health")).running).toBe("1");
    expect(await service.postForError("/runs", body)).toMatchObject({ status: 409, code: "already_running" });
    expect(
      await (await service.post("/runs/stop-user/stop", { cause: "other", reason: "enough" })).json(),
    ).toEqual({ stopped: true });

    const { records, finished, getEvents } = await readStream(response);
    checkInvariants(records);
    expect(getEvents("merged").at(-1).category).toBe("cancelled");
    expect(finished).toEqual({
      type: "search_finished",
      status: "stopped",
      stopReason: "enough",
      isolation: "stateless",
      bestNodeIndex: 1,
      candidates: 3,
      expansionsPlanned: 6,
    });
    expect(await (await service.post("/runs/stop-user/stop")).json()).toEqual({ stopped: false });
  });

  test("for a budget still scores the test shards, and a second stop doesn't change that", async () => {
    const { response } = await startHangingRun("stop-budget");
    await service.post("/runs/stop-budget/stop", { cause: "budget" });
    await service.post("/runs/stop-budget/stop", { cause: "user" });
    expect((await readStream(response)).finished).toMatchObject({
      status: "stopped",
      stopReason: "budget",
      bestTestScore: 0.5,
    });
  });

  test.each([
    ["python", "while True: pass"],
    ["javascript", "for (;;);"],
  ])("kills an endless %s evaluation, and frees its slot", async (language, code) => {
    const { llm, requests } = await startMockModel([
      formatFencedResponse(code),
      formatFencedResponse(`${code}\n\n${language === "python" ? "#" : "//"} 2`),
    ]);
    const search_id = `stop-${language}`;
    const response = await service.post(
      "/runs",
      createScriptRequest(language, { search_id, llm, workers: 2, candidate_timeout_seconds: 3600 }),
    );
    await expect.poll(() => requests.length, POLL_OPTIONS).toBe(2);
    await setTimeout(100);
    await service.post(`/runs/${search_id}/stop`, undefined, { body: "" });
    expect((await readStream(response)).getEvents("merged").map(({ category }) => category)).toEqual([
      "cancelled",
      "cancelled",
    ]);
    expect(
      (await service.run(createScriptRequest(language, { options: { proposer: "tuner" } }))).finished.status,
    ).toBe("succeeded");
  });

  test("of an unknown run is not an error", async () => {
    expect(await (await service.post("/runs/nobody/stop", {})).json()).toEqual({ stopped: false });
  });

  test("follows from closing the connection, unless the run is detached", async () => {
    const controller = new AbortController();
    await startHangingRun("attached", { signal: controller.signal });
    await startHangingRun("detached", { signal: controller.signal }, { detach: true });
    controller.abort();
    await expect
      .poll(() => service.get("/runs/attached"), POLL_OPTIONS)
      .toMatchObject({ status: "stopped", stopReason: "disconnect" });
    expect(await service.get("/runs/detached")).toMatchObject({
      status: "running",
      best: { nodeIndex: 1, score: 0.5 },
      cost: { tokens: 15 },
    });

    const followerResponse = await service.call("GET", "/runs/detached/events");
    expect((await service.call("DELETE", "/runs/detached")).status).toBe(409);
    await service.post("/runs/detached/stop");
    checkInvariants((await readStream(followerResponse)).records);
  });
});

test("an idle stream sends newlines as heartbeats", async () => {
  const { response } = await startHangingRun("silent");
  let text = "";
  for await (const chunk of response.body) {
    text += Buffer.from(chunk);
    if (text.includes("}\n\n\n")) break;
  }
  expect(text).toContain("\n\n\n");
});

test("a run beyond maxRuns is rejected", async () => {
  const limitedService = await startService({ maxRuns: 1 });
  const { llm } = await startMockModel([NEVER]);
  const first = await limitedService.post("/runs", createScriptRequest("javascript", { llm }));
  expect(await limitedService.postForError("/runs", { engine: "stub" })).toMatchObject({
    status: 429,
    code: "too_many_runs",
  });
  const streamResult = readStream(first);
  await limitedService.close();
  expect((await streamResult).finished).toMatchObject({ status: "stopped", stopReason: "shutdown" });
});

test("a finished run can be listed, replayed from any sequence number, read and deleted", async () => {
  const { records, nodes } = await service.run(
    createScriptRequest("javascript", { search_id: "past", options: { proposer: "tuner" } }),
  );
  expect((await service.get("/runs")).runs[0]).toMatchObject({
    searchId: "past",
    status: "succeeded",
    lastSequence: records.length,
  });
  expect((await readStream(await service.call("GET", "/runs/past/events?after=7"))).records).toEqual(
    records.slice(7),
  );
  expect(await (await service.call("GET", `/runs/past/candidates/${nodes[0].codeHash}`)).text()).toContain(
    "export function",
  );
  expect((await service.call("GET", "/runs/past/events?after=x")).status).toBe(400);
  expect((await service.call("GET", "/runs/past/candidates/..%2Fother")).status).toBe(400);
  expect((await service.call("DELETE", "/runs/..%2Fevolve-inputs")).status).toBe(400);
  expect((await service.call("GET", `/runs/past/candidates/${"0".repeat(64)}`)).status).toBe(404);

  expect(await (await service.call("DELETE", "/runs/past")).json()).toEqual({ deleted: true });
  for (const route of [
    "GET /runs/past",
    "GET /runs/past/events",
    `GET /runs/past/candidates/${nodes[0].codeHash}`,
    "DELETE /runs/past",
  ]) {
    expect((await service.call(...route.split(" "))).status).toBe(404);
  }
});
