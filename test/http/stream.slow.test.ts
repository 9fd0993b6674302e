import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { readStream, useService } from "../support/service.js";

const service = useService({}, 50);

test("a stalled reader applies backpressure to the run, and then receives every event", async () => {
  const body = {
    search_id: "stalled",
    engine: "stub",
    expansions: 60_000,
    options: { compact_events: true },
  };
  const response = await service.post("/runs", body);
  const getCandidateCount = async () => (await service.get("/runs/stalled")).candidates;
  const isPaused = async () => {
    const before = await getCandidateCount();
    await setTimeout(300);
    return before === (await getCandidateCount());
  };
  // It takes tens of thousands of expansions to fill the socket's buffers.
  await expect.poll(isPaused, { timeout: 120_000 }).toBe(true);
  expect(await getCandidateCount()).toBeLessThan(40_000);
  const { nodes, finished } = await readStream(response);
  expect([nodes.length, finished.status]).toEqual([60_000, "succeeded"]);
}, 180_000);
