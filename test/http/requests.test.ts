import { request as httpRequest } from "node:http";
import * as fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  createControlPlaneRequest,
  createCriterion,
  createScorecard,
  createScriptRequest,
  createScriptScorecard,
  createSplit,
} from "../support/requests.js";
import { createHttpClient, readStream, startService, useService } from "../support/service.js";

const service = useService();
const createTunerRequest = (fields = {}) =>
  createScriptRequest("javascript", { ...fields, options: { proposer: "tuner", ...fields.options } });
const script = { kind: "custom_script", split: createSplit(0, 1, 0) };
const createCriterionFields = (fields) => ({ scorecard: createScorecard([createCriterion(script, fields)]) });

describe("access", () => {
  test("health needs no token, and returns strings", async () => {
    expect(await createHttpClient(service.url).get("/health")).toEqual({
      status: "healthy",
      engine: "era,openevolve,puct,stub",
      running: "0",
      sandbox_local: "bwrap",
    });
  });

  test.each([undefined, "wrong", "internal-token-and-more"])(
    "every other route rejects the token %s",
    async (token) => {
      for (const route of [
        "POST /runs",
        "POST /probe",
        "POST /runs/a/stop",
        "GET /runs",
        "GET /runs/a/events",
        "DELETE /runs/a",
      ]) {
        const response = await createHttpClient(service.url, token).call(...route.split(" "));
        expect([response.status, (await response.json()).detail.code]).toEqual([401, "unauthorized"]);
      }
    },
  );

  test("without a token it serves only loopback, and no web page", async () => {
    await expect(startService({ token: undefined, host: "0.0.0.0" })).rejects.toThrow("INTERNAL_TOKEN");
    const tokenlessService = await startService({ token: undefined });
    const getStatus = (headers) =>
      new Promise((resolve) => {
        httpRequest(`${tokenlessService.url}/runs`, { headers }, (response) =>
          resolve(response.resume().statusCode),
        ).end();
      });
    expect(await getStatus({})).toBe(200);
    expect(await getStatus({ host: "localhost:1", origin: "http://localhost:1" })).toBe(200);
    expect(await getStatus({ host: "localhost:1", origin: "http://127.0.0.1:3000" })).toBe(401);
    for (const host of ["rebound.example", "127.0.0.1.example", "localhost@rebound.example"]) {
      expect(await getStatus({ host })).toBe(401);
    }
    for (const origin of ["https://page.example", "null"]) expect(await getStatus({ origin })).toBe(401);
    await tokenlessService.close();
  });
});

describe("a malformed request gets a 400 that names the field", () => {
  test.each([
    [{ expansions: "3" }, "expansions"],
    [{ expansions: 0 }, "expansions"],
    [{ workers: 257 }, "workers"],
    [{ search_id: "../up" }, "search_id must be 1 to 200"],
    [{ language: "cobol" }, "language must be one of python"],
    [{ packages: ["--index-url=x"] }, "packages[0]"],
    [{ llm: { url: "/relative", token: "t" } }, "llm.url"],
    [{ llm: { url: "http://127.0.0.1:1", token: "a\r\nx: y" } }, "llm.token"],
    [{ script: "" }, "script is required"],
    [{ baseline_code: "" }, "baseline_code is required"],
    [{ expansion: 3 }, "expansion is not known; did you mean expansions?"],
    [{ baselineCode: "x" }, "did you mean baseline_code?"],
    [{ options: { cpuct: 1 } }, "options.cpuct is not known; the nearest known key is c_puct"],
    [{ options: { mode: "fast" } }, "options.mode must be one of serial, async, sync"],
    [{ options: { proposer: "model" } }, "llm is required"],
    [
      createCriterionFields({ direction: "minimize" }),
      "criteria[0].direction is minimize, but identity can only maximize",
    ],
    [
      createCriterionFields({ normalize: { kind: "clamp", lo: 1, hi: 1 } }),
      "criteria[0].normalize needs lo and hi",
    ],
    [createCriterionFields({ measure: { kind: "npu_job" } }), "npu_job, which this service does not run"],
    [
      createCriterionFields({ measure: { kind: "other" } }),
      "criteria[0].measure.kind must be one of custom_script",
    ],
    [{ scorecard: createScriptScorecard(createSplit(1, 0, 1)) }, "criteria[0].measure.split.gateShards"],
    [
      {
        scorecard: createScorecard([
          createCriterion(script),
          createCriterion({ kind: "llm_judge" }, { id: "b" }),
        ]),
      },
      "criteria[1].measure.kind",
    ],
    [
      {
        scorecard: createScriptScorecard(createSplit(0, 1, 0), {
          constraints: [{ id: "c", criterionId: "x", op: "<", value: 1 }],
        }),
      },
      "constraints[0].criterionId",
    ],
  ])("%j", async (fields, message) => {
    const error = await service.postForError("/runs", createTunerRequest(fields));
    expect(error).toMatchObject({ status: 400, code: "invalid_request" });
    expect(error.message).toContain(message);
  });
});

test("unknown algorithms, engines and routes have their own error codes", async () => {
  expect(await service.postForError("/runs", createTunerRequest({ algorithm: "x" }))).toMatchObject({
    status: 400,
    code: "unknown_algorithm",
  });
  expect(await service.postForError("/runs", createTunerRequest({ engine: "x" }))).toMatchObject({
    status: 400,
    code: "unknown_engine",
  });
  expect(await service.postForError("/idea-tree/run", {})).toMatchObject({
    status: 404,
    message: expect.stringContaining("/idea-tree"),
  });
});

test("fields that have no effect are mentioned in the stream", async () => {
  const { getEvents, events } = await service.run(
    createControlPlaneRequest(
      createTunerRequest({
        algorithm: "era",
        tenant_hint: 1,
        judge: { url: "", token: "" },
        options: { staleness: "guarded", async_ratio: 2 },
      }),
    ),
  );
  expect(events[0].algorithm).toBe("puct");
  expect(getEvents("log")).toMatchObject([
    { level: "warn", message: expect.stringContaining("tenant_hint") },
    { level: "info", message: expect.stringContaining("have no effect") },
  ]);
});

test("a body is JSON regardless of its content type, with or without a byte order mark", async () => {
  const init = {
    body: `\uFEFF${JSON.stringify(createTunerRequest())}`,
    headers: { "content-type": "application/x-www-form-urlencoded" },
  };
  const response = await service.post("/runs", undefined, init);
  const { events, finished } = await readStream(response);
  expect(response.headers.get("content-type")).toBe("application/x-ndjson");
  expect(response.headers.get("x-search-id")).toBe(events[0].searchId);
  expect(finished.status).toBe("succeeded");
});

test.each([
  ['{"llm": {"token": sk-secret}}', 400, "not valid JSON"],
  ["[]", 400, "must be a JSON object"],
  [`{"sandbox": ${"[".repeat(100_000)}${"]".repeat(100_000)}}`, 400, "nested more than 32"],
  [`{"statement": "${"x".repeat(17 * 2 ** 20)}"}`, 413, "16 MiB"],
])("a body that is malformed or exceeds a limit is rejected (%#)", async (body, status, message) => {
  const response = await service.post("/runs", undefined, { body });
  const { detail } = await response.json();
  expect([response.status, detail.message]).toEqual([status, expect.stringContaining(message)]);
  expect(detail.message).not.toContain("secret");
});

test("the connection stays open after a body that exceeds the limit, so the client can finish its write", async () => {
  const response = await service.post("/runs", undefined, { body: Buffer.alloc(17 * 2 ** 20) });
  expect([response.status, response.headers.get("connection")]).toEqual([413, null]);
});

test("without bubblewrap, Python is rejected and JavaScript runs", async () => {
  const serviceWithoutBubblewrap = await startService({ bwrap: "/nonexistent/bwrap" });
  const python = createScriptRequest("python", {
    sandbox: { backend: "direct" },
    options: { proposer: "tuner" },
  });
  expect((await serviceWithoutBubblewrap.get("/health")).sandbox_local).toBe("none");
  expect(await serviceWithoutBubblewrap.postForError("/runs", python)).toMatchObject({
    status: 400,
    code: "sandbox_unavailable",
  });
  expect((await serviceWithoutBubblewrap.run(createTunerRequest())).finished.status).toBe("succeeded");
  await serviceWithoutBubblewrap.close();
});

test("any value in any field gives a 400 or a complete stream, never an internal error", async () => {
  const validRequest = createControlPlaneRequest(
    createTunerRequest({ expansions: 1, scorecard: createScriptScorecard(createSplit(1, 1, 1)) }),
  );
  const listFieldPaths = (value) =>
    Object.entries(value ?? {}).flatMap(([key, inner]) => [
      [key],
      ...(typeof inner === "object" ? listFieldPaths(inner).map((path) => [key, ...path]) : []),
    ]);
  // The fuzzer must not name directories to read.
  const paths = listFieldPaths(validRequest).filter(([field]) => !field.endsWith("_dir"));
  const arbitraryValue = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.constantFrom(-1, 0, 1, 0.5, 1e308, "__proto__"),
  );
  const property = fc.property(fc.constantFrom(...paths), arbitraryValue, async (path, value) => {
    const body = structuredClone(validRequest);
    path.slice(0, -1).reduce((parent, key) => parent[key], body)[path.at(-1)] = value;
    const response = await service.post("/runs", body);
    if (response.status !== 200) {
      expect([response.status, (await response.json()).detail]).toEqual([
        400,
        { code: expect.any(String), message: expect.any(String) },
      ]);
      return;
    }
    const { finished, log } = await readStream(response);
    expect(finished.type).toBe("search_finished");
    expect(log).not.toContain("Internal error");
  });
  await fc.assert(property, { seed: 7, numRuns: 400 });
});
