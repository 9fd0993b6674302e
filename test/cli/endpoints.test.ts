import { beforeEach, expect, test, vi } from "vitest";
import { formatResumeHint } from "../../src/cli/shell.js";
import { getProvider, PROVIDER_NAMES } from "../../src/models/providers/registry.js";
import { resolveEndpoints } from "../../src/service/endpoints.js";

test.each([
  ["anthropic", "http://localhost:1", "/v1/messages"],
  ["anthropic", "http://localhost:1/v1/", "/v1/messages"],
  ["anthropic", "http://localhost:1/proxy/v1/messages", "/proxy/v1/messages"],
  ["openai", "http://localhost:1/v1?version=2", "/v1/chat/completions?version=2"],
])("the %s base %s leads to %s", (api, baseUrl, path) => {
  expect(resolveEndpoints({ plan: {} }, { model: ["m"], api, baseUrl }).llm.url).toBe(
    `http://localhost:1${path}`,
  );
});

const resolveModels = (flags, task = {}) => resolveEndpoints({ plan: {}, ...task }, flags).llm;

beforeEach(() => {
  for (const { apiKeyVariables, baseUrlVariables, headersVariable } of PROVIDER_NAMES.map(getProvider))
    for (const name of [...apiKeyVariables, ...baseUrlVariables, headersVariable ?? []].flat())
      vi.stubEnv(name, undefined);
});

// These URLs are compared as data, and never requested.
test.each([
  ["openai", "OPENAI_API_KEY", "https://api.openai.com/v1/chat/completions"],
  ["openai-responses", "OPENAI_API_KEY", "https://api.openai.com/v1/responses"],
  ["anthropic", "ANTHROPIC_API_KEY", "https://api.anthropic.com/v1/messages"],
  ["gemini", "GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent"],
  ["gemini", "GOOGLE_API_KEY", "https://generativelanguage.googleapis.com/v1beta/models/m:generateContent"],
  ["openrouter", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1/chat/completions"],
])("--model %s/m needs only %s", (api, variable, url) => {
  expect(() => resolveModels({ model: [`${api}/m`] })).toThrow(/no key. Set \w+_API_KEY/);
  vi.stubEnv(variable, "key");
  expect(resolveModels({ model: [`${api}/m`] })).toEqual({ api, url, model: "m", token: "key" });
});

test.each([
  ["vllm/org/m", {}, "http://127.0.0.1:8000/v1/chat/completions"],
  ["llama.cpp/org/m", {}, "http://127.0.0.1:8080/v1/chat/completions"],
  ["ollama/org/m", {}, "http://127.0.0.1:11434/v1/chat/completions"],
  ["ollama/org/m", { OLLAMA_HOST: "localhost" }, "http://localhost:11434/v1/chat/completions"],
  ["ollama/org/m", { OLLAMA_HOST: "localhost:1" }, "http://localhost:1/v1/chat/completions"],
  [
    "azure/org/m",
    { AZURE_OPENAI_ENDPOINT: "http://localhost:1/" },
    "http://localhost:1/openai/v1/chat/completions",
  ],
  [
    "azure/org/m",
    { AZURE_OPENAI_ENDPOINT: "http://localhost:1/openai/deployments/d?api-version=2" },
    "http://localhost:1/openai/deployments/d/chat/completions?api-version=2",
  ],
])("--model %s with %o gets its URL, and not OpenAI's key", (name, env, url) => {
  for (const [variable, value] of Object.entries({ ...env, OPENAI_API_KEY: "key" }))
    vi.stubEnv(variable, value);
  expect(resolveModels({ model: [name] })).toMatchObject({ url, model: "org/m", token: undefined });
});

test.each([
  [{ model: ["anthropic/m"], baseUrl: "http://localhost:1/api/v1" }, undefined, "anthropic/m"],
  [{ model: ["anthropic/m"], baseUrl: "http://localhost:1" }, "anthropic", "m"],
  [{ model: ["vllm/openai/m"], baseUrl: "http://localhost:1/v1" }, "vllm", "openai/m"],
  [{ model: ["ollama/m"], baseUrl: "http://localhost:1", api: "openai" }, "openai", "ollama/m"],
  [{ model: ["Qwen/m"], baseUrl: "http://localhost:1" }, undefined, "Qwen/m"],
])("%o selects the API %s and the model %s", (flags, api, model) => {
  expect(resolveModels(flags)).toMatchObject({ api, model });
});

test("a prefixed model gets neither the base URL nor the key of an imported config", () => {
  const models = { base: "http://localhost:1/v1", key: "config-key" };
  expect(resolveModels({ model: ["ollama/m"] }, { models })).toMatchObject({
    url: expect.stringContaining(":11434"),
    token: undefined,
  });
});

test("headers come from --header and the provider's variable, and go to one server", () => {
  vi.stubEnv("OPENAI_CUSTOM_HEADERS", "X-A: 1\nX-B: 2\n");
  const flags = { model: ["m"], baseUrl: "http://localhost:1", header: ["x-b: a: b"] };
  expect(resolveModels(flags).headers).toEqual({ "x-a": "1", "x-b": "a: b" });
  expect(() => resolveModels({ ...flags, header: ["secret"] })).toThrow(/^--header takes(?!.*secret)/);
  expect(() => resolveModels({ model: ["vllm/m", "ollama/m"], header: ["A: b"] })).toThrow("several servers");
});

test("the resume hint omits a header's value", () => {
  const hint = formatResumeHint("id", ["run", "--header", "X-Key: secret", "--header=A:secret"]);
  expect(hint).toContain(`--header "X-Key: $X_KEY_HEADER" --header="A: $A_HEADER" --resume id`);
  expect(hint).not.toContain("secret");
});
