import { afterAll, beforeAll, expect, test, vi } from "vitest";
import { defineEngine } from "../../src/engines/definition.js";
import { createScriptRequest } from "../support/requests.js";
import type { startService } from "../support/service.js";

/** Selects the node `lookback` indexes before the newest one. */
const chain = defineEngine({
  name: "chain",
  aliases: ["linear"],
  label: "Chain",
  defineOptions: (Type) => ({ lookback: Type.Integer({ minimum: 0, default: 0 }) }),
  defineEventFields: (Type) => ({ selected: { newestIndex: Type.Optional(Type.Integer()) } }),
  toConfig: ({ lookback }) => ({ lookback }),
  async createEngine({ lookback }) {
    let newestIndex = 0;
    return {
      select: () => ({ parent: Math.max(0, newestIndex - lookback), newestIndex }),
      add({ index }) {
        newestIndex = index;
        return [];
      },
    };
  },
});

let service: Awaited<ReturnType<typeof startService>>;

// The schemas are built when their modules load, so the service is loaded anew after the registration.
beforeAll(async () => {
  vi.resetModules();
  (await import("../../src/engines/registry.js")).ENGINE_DEFINITIONS.push(chain);
  service = await (await import("../support/service.js")).startService();
});
afterAll(async () => {
  vi.resetModules();
  await service.close();
});

const createRequest = (fields, options = {}) =>
  createScriptRequest("javascript", { ...fields, options: { proposer: "tuner", ...options } });

test("a registered engine is listed by the health route and the request schema", async () => {
  expect((await service.get("/health")).engine).toBe("chain,era,linear,openevolve,puct,stub");
  const { schemas } = await import("../../src/index.js");
  expect(schemas.runRequest.properties.options.properties.lookback).toMatchObject({ default: 0 });
});

test("its options are validated", async () => {
  const response = await service.post("/runs", createRequest({ algorithm: "chain" }, { lookback: -1 }));
  expect(response.status).toBe(400);
  expect(await response.text()).toContain("options.lookback is invalid");
});

test("it runs under an alias, reports its own event fields, and resumes from the journal", async () => {
  const request = createRequest(
    { search_id: "chained", algorithm: "linear", expansions: 4 },
    { lookback: 1 },
  );
  const { events, nodes, records, finished } = await service.run(request);
  expect(events[0]).toMatchObject({ type: "search_started", algorithm: "chain" });
  expect(finished.status).toBe("succeeded");
  expect(nodes.map(({ parentIndex }) => parentIndex)).toEqual([0, 0, 1, 2]);
  const selections = events.filter(({ type }) => type === "selected");
  expect(selections.map(({ newestIndex }) => newestIndex)).toEqual([0, 1, 2, 3]);
  expect(await service.get("/runs/chained")).toMatchObject({ engine: "chain" });

  const resumed = await service.run({ ...request, expansions: 6, resume_from_sequence: records.length });
  expect(resumed.nodes.map(({ parentIndex }) => parentIndex)).toEqual([3, 4]);
});
