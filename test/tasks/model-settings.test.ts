import { afterEach, beforeEach, describe, expect, test, vi } from "vitest";
import { parseRequest } from "../../src/contract/parse-request.js";
import { findCatalogEntry } from "../../src/models/catalog.js";
import { loadTask } from "../../src/service/library.js";
import { COST_IN_CENTS, TIME_IN_SECONDS, TOKEN_COUNT } from "../../src/util/quantities.js";
import { createTempDirectory } from "../support/service.js";

// No test in this file sends a request.
const LOCAL = "http://127.0.0.1:1/v1";
const REMOTE = "https://models.invalid/v1";

beforeEach(() => {
  for (const name of Object.keys(process.env))
    if (/^(OPENAI|ANTHROPIC|VLLM|OLLAMA)_/.test(name)) vi.stubEnv(name, undefined);
  vi.stubEnv("OPENAI_API_KEY", "openai-key");
  vi.stubEnv("ANTHROPIC_API_KEY", "anthropic-key");
});
afterEach(() => vi.unstubAllEnvs());

async function loadRequest(files, overrides) {
  await using task = await loadTask(createTempDirectory(files), overrides);
  return parseRequest(task.request, "run").request;
}
const loadYaml = (yaml, overrides, scoring = "evaluator: e.js") =>
  loadRequest({ "s.js": "1", "e.js": "2", "evolve.yaml": `seed: s.js\n${scoring}\n${yaml}\n` }, overrides);
const loadImported = (llm, overrides) =>
  loadRequest(
    {
      "initial_program.py": "x = 1",
      "evaluator.py": "def evaluate(path): return {'combined_score': 1}",
      "config.yaml": JSON.stringify({ llm: { primary_model: "m", ...llm } }),
    },
    overrides,
  );

test.each([
  [
    COST_IN_CENTS,
    { 5: 500, "$2.50": 250, "0.07": 7, "50c": 50, "3 USD": 300, "1,200$": 120_000 },
    ["2,5", "5€", "$5c"],
  ],
  [
    TOKEN_COUNT,
    { 8000: 8000, "1.1k": 1100, "2M": 2e6, "1,000,000": 1e6, "1e6": 1e6, "3 million tokens": 3e6 },
    ["1.5", "2x"],
  ],
  [
    TIME_IN_SECONDS,
    { 90: 90, "20m": 1200, "1h30m": 5400, "1.5 hours": 5400, "1d 2s": 86_402 },
    ["1h30", "5ms", "1:30"],
  ],
])("amounts are parsed with their units: %#", (quantity, valid, invalid) => {
  for (const [text, expected] of Object.entries(valid)) expect(quantity.parse(text), text).toBe(expected);
  for (const text of [...invalid, "", "0", "-1", "1e999"]) expect(quantity.parse(text), text).toBeUndefined();
});

describe("the catalog", () => {
  test.each([
    ["gpt-4o", "https://api.openai.com/v1", undefined, 2.5],
    ["gpt-4o-mini-2024-07-18", LOCAL, undefined, 0.15],
    ["gpt-5", LOCAL, "openai-responses", 1.25],
    ["gpt-4o", REMOTE, "azure", 2.5],
    ["claude-sonnet-4-5-20250929", "https://api.anthropic.com/v1", "anthropic", 3],
    ["anthropic/claude-haiku-4-5", REMOTE, undefined, 1],
    ["anthropic/claude-haiku-4.5", REMOTE, "openrouter", 1],
    ["gemini-3.1-pro-preview", "https://generativelanguage.googleapis.com/v1beta/openai", undefined, 2],
    ["gpt-4o", REMOTE, "ollama", 0],
    ["openrouter/auto", REMOTE, "openrouter", undefined],
    ["gpt-oss-20b", LOCAL, undefined, undefined],
    ["gpt-4o-custom", LOCAL, undefined, undefined],
    ["constructor", LOCAL, undefined, undefined],
  ])("gives %s at %s (%s) the input price %s", (model, url, api, expected) => {
    expect(findCatalogEntry({ model, url, api })?.price?.input).toBe(expected);
  });

  test("fills in only what an endpoint with a model lacks", () => {
    const price = { input: 7, output: 9 };
    const llm = [{ url: LOCAL }, { url: LOCAL, model: "gpt-4o", price }];
    expect(parseRequest({ baseline_code: "1", script: "2", llm }, "run").request.llm).toEqual([
      { url: LOCAL },
      { url: LOCAL, model: "gpt-4o", price, max_output_tokens: 16_384, context_tokens: 128_000 },
    ]);
  });
});

describe("evolve.yaml", () => {
  const YAML = `model: anthropic/claude-haiku-4-5
reasoning_effort: high
temperature: 0.5
max_tokens_per_call: 32k
max_cost: $2.50
max_tokens: 2M
max_time: 1h30m`;

  test("sets the model, its parameters and the budgets", async () => {
    expect(await loadYaml(YAML)).toMatchObject({
      llm: {
        api: "anthropic",
        model: "claude-haiku-4-5",
        token: "anthropic-key",
        reasoning_effort: "high",
        price: { output: 5 },
      },
      max_tokens_per_call: 32_000,
      options: { proposer: "model", temperature: 0.5, max_cents: 250, max_tokens: 2e6, max_seconds: 5400 },
    });
  });

  test("is overridden, and its price is not applied to another model", async () => {
    const overrides = {
      model: "gpt-4o",
      reasoningEffort: "none",
      temperature: 0,
      maxCost: 1,
      maxTime: "1m",
      maxTokensPerCall: 99,
    };
    expect(await loadYaml(`${YAML}\nprice: { input: 0, output: 0 }`, overrides)).toMatchObject({
      llm: { model: "gpt-4o", token: "openai-key", reasoning_effort: "none", price: { output: 10 } },
      max_tokens_per_call: 99,
      options: { temperature: 0, max_cents: 100, max_tokens: 2e6, max_seconds: 60 },
    });
    const llm = { url: LOCAL, price: { input: 1, output: 1 } };
    expect((await loadYaml(YAML, { llm })).llm).toEqual(llm);
    expect((await loadYaml(`${YAML}\noptions: { proposer: tuner }`)).llm).toBeUndefined();
  });

  test("lists models of several providers, and a judge", async () => {
    const yaml = `base_url: ${LOCAL}
max_cost: 1
model:
  - vllm/small
  - { name: anthropic/new, base_url: "http://127.0.0.1:2", weight: 2, reasoning_effort: max, price: { input: 1, output: 2 } }
  - gpt-4o`;
    expect(await loadYaml(yaml, {}, "judge: { rubric: e.js, model: vllm/grader }")).toMatchObject({
      llm: [
        { url: `${LOCAL}/chat/completions`, model: "small", price: { output: 0 } },
        { url: "http://127.0.0.1:2/v1/messages", weight: 2, reasoning_effort: "max", price: { output: 2 } },
        { url: "https://api.openai.com/v1/chat/completions" },
      ],
      judge: { url: `${LOCAL}/chat/completions`, model: "grader" },
    });
  });

  test.each([
    ["max_time: soon", "3: max_time is soon, but must be a time above 0"],
    ["max_cost: 0", "3: max_cost is 0, but must be US dollars above 0"],
    ["reasoning_effort: huge", "3: reasoning_effort must be one of none, minimal, low"],
    ["model:\n  - name: m\n    api_key: k", "5: model[0].api_key is not known"],
    ["max_cost: 1\noptions:\n  max_cents: 5", "5: options.max_cents repeats a top-level setting"],
  ])("with %j is rejected at its line", async (yaml, message) => {
    await expect(loadYaml(yaml)).rejects.toThrow(`evolve.yaml:${message}`);
  });
});

describe("a key from the environment", () => {
  test.each([
    `model: m\nbase_url: ${REMOTE}`,
    `model: m\nbase_url: ${LOCAL}`,
    `model: [{ name: m, api: anthropic, base_url: "${REMOTE}" }]`,
    "model: m\nbase_url: https://api.openai.com@models.invalid/v1",
    "model: m\nbase_url: https://openrouter.ai/api/v1",
  ])("is not sent to a host that evolve.yaml chose: %j", async (yaml) => {
    vi.stubEnv("OPENAI_CUSTOM_HEADERS", "x-secret: header-key");
    for (const overrides of [{}, { model: "m", trustHosts: ["other.invalid"] }])
      expect(JSON.stringify((await loadYaml(yaml, overrides)).llm)).not.toContain("-key");
  });

  test("is sent once the user names that host", async () => {
    const yaml = `model: m\nbase_url: ${REMOTE}`;
    for (const overrides of [{ baseUrl: REMOTE }, { trustHosts: ["models.invalid"] }])
      expect((await loadYaml(yaml, overrides)).llm.token).toBe("openai-key");
    vi.stubEnv("OPENAI_BASE_URL", REMOTE);
    expect((await loadYaml(yaml)).llm.token).toBe("openai-key");
  });

  // biome-ignore lint/suspicious/noTemplateCurlyInString: OpenEvolve's syntax for a variable
  test.each([undefined, "${ANTHROPIC_API_KEY}"])(
    "needs that for an imported config too: %s",
    async (api_key) => {
      const llm = { api_base: REMOTE, api_key };
      await expect(loadImported(llm)).rejects.toThrow("add --trust-host models.invalid");
      expect((await loadImported(llm, { trustHosts: ["models.invalid"] })).llm.token).toMatch(/-key$/);
    },
  );

  test("is not involved if the imported config has its own", async () => {
    expect((await loadImported({ api_base: REMOTE, api_key: "literal" })).llm.token).toBe("literal");
  });
});
