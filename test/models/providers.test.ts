import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { FatalRunError } from "../../src/util/errors.js";
import { createModelFixture, MESSAGES } from "./setup.js";

const PROMPT = [
  { role: "system" as const, content: "Rules." },
  { role: "user" as const, content: "Parent. Request.", cachedPrefixLength: 8 },
];
const matchFailure = (substring) => ({ ok: false, error: expect.stringContaining(substring) });

describe("an OpenAI-compatible endpoint", () => {
  const endpoint = { model: "m", stream: false };
  const createRejection = (message) => ({
    status: 400,
    body: { error: { message, type: "invalid_request_error" } },
  });
  const ERROR_MESSAGES = {
    max_tokens:
      "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    temperature:
      "Unsupported value: 'temperature' does not support 0.7 with this model. Only the default (1) value is supported.",
    thinking: "Unknown parameter: 'thinking'.",
    reasoning_effort: "Unrecognized request argument supplied: reasoning_effort",
  };
  const rejectUnsupportedFields = ({ body }) => {
    const field = Object.keys(ERROR_MESSAGES).find((key) => key in body);
    return field ? createRejection(ERROR_MESSAGES[field]) : "Hi";
  };
  const allOptionalFields = {
    thinking: "enabled",
    thinking_effort: "max",
    options: { temperature: 0.7, model_retries: 0 },
  };

  it("that rejects fields is asked without them, once for each, and from then on", async () => {
    const { call, server, warnings } = await createModelFixture(rejectUnsupportedFields, {
      endpoint,
      ...allOptionalFields,
    });
    expect([await call(), await call()]).toMatchObject([{ text: "Hi" }, { text: "Hi" }]);
    expect(server.requests).toHaveLength(6);
    expect(server.requests[5]!.body).toEqual({
      model: "m",
      max_completion_tokens: 16_000,
      messages: MESSAGES,
    });
    expect(warnings).toEqual(
      Object.keys(ERROR_MESSAGES).map((field) => expect.stringContaining(`rejects ${field}`)),
    );
  });

  it("loses none of the calls that are in flight when it rejects", async () => {
    const { call, warnings } = await createModelFixture(rejectUnsupportedFields, {
      endpoint,
      ...allOptionalFields,
    });
    const completions = await Promise.all(Array.from({ length: 20 }, () => call()));
    expect([completions.every(({ ok }) => ok), warnings.length]).toEqual([true, 4]);
  });

  it("that rejects a system message gets its text from the user", async () => {
    const { call, server } = await createModelFixture(
      ({ body }) =>
        body.messages[0]!.role === "system" ? createRejection("System role not supported") : "Hi",
      { endpoint },
    );
    await call(undefined, PROMPT);
    expect(server.requests[1]!.body.messages).toEqual([
      { role: "user", content: "Rules.\n\nParent. Request." },
    ]);
  });

  it.each([
    ["Invalid 'temperature': decimal above maximum value.", 1],
    ["'max_tokens' or 'max_completion_tokens' is too large: 16000.", 1],
    ["request (6422 tokens) exceeds the available context size (2048 tokens), try increasing it", 1],
    [ERROR_MESSAGES.temperature, 2],
  ])("is not asked the same again after a 400: %s", async (message, calls) => {
    const { call, server } = await createModelFixture(() => createRejection(message), {
      endpoint,
      options: { temperature: 3 },
    });
    expect(await call()).toMatchObject(matchFailure(message));
    expect(server.requests).toHaveLength(calls);
  });

  it("that is the control plane's proxy gets one form of request, whatever it answers", async () => {
    const { call, server } = await createModelFixture(rejectUnsupportedFields);
    await call(undefined, PROMPT);
    const messages = PROMPT.map(({ role, content }) => ({ role, content }));
    expect(server.requests.map(({ body }) => body)).toEqual([{ max_tokens: 16_000, messages }]);
  });

  it.each([
    [{ message: { content: null, refusal: "No." }, finish_reason: "stop" }, "No."],
    [{ message: { content: "def f(" }, finish_reason: "content_filter" }, "content_filter"],
  ])("that declines is not retried, and its fragment is not used", async (choice, substring) => {
    const { call, server } = await createModelFixture(() => ({ body: { choices: [choice] } }));
    expect(await call()).toMatchObject({ ok: false, error: expect.stringMatching(`declined.*${substring}`) });
    expect(server.requests).toHaveLength(1);
  });

  it("has its cached tokens counted once, at their own price", async () => {
    const usage = { prompt_tokens: 100, total_tokens: 110, prompt_tokens_details: { cached_tokens: 80 } };
    const price = { input: 1000, output: 2000, cache_read: 100 };
    const body = { choices: [{ message: { content: "Hi" } }], usage };
    expect(
      (await (await createModelFixture(() => ({ body }), { endpoint: { price } })).call()).usage,
    ).toEqual({
      tokens: 110,
      cents: 4.8,
    });
  });

  it("is waited for as retry-after-ms says, and not retried if x-should-retry says so", async () => {
    const headers = [{ "retry-after-ms": "150", "retry-after": "9999" }, { "x-should-retry": "false" }];
    const { call, server } = await createModelFixture(({ index }) => ({
      status: 429,
      headers: headers[index],
    }));
    const start = performance.now();
    await call();
    expect(performance.now() - start).toBeGreaterThan(140);
    expect(server.requests).toHaveLength(2);
  });
});

describe("an Anthropic endpoint", () => {
  const endpoint = { api: "anthropic", model: "claude", token: "secret-key", stream: false };
  const usage = {
    input_tokens: 10,
    cache_read_input_tokens: 100,
    cache_creation_input_tokens: 40,
    output_tokens: 5,
  };
  const message = (fields = {}) => ({
    body: {
      type: "message",
      content: [{ type: "text", text: "Hi" }],
      stop_reason: "end_turn",
      usage,
      ...fields,
    },
  });
  const error = (status, type, message) => ({
    status,
    body: { type: "error", error: { type, message }, request_id: "r" },
  });

  it("gets the key, the version, the system prompt and two cache breakpoints, but no temperature", async () => {
    const { call, server } = await createModelFixture(() => message(), {
      endpoint,
      options: { temperature: 1 },
    });
    await call(undefined, PROMPT);
    const cache_control = { type: "ephemeral" };
    const { headers, body } = server.requests[0]!;
    expect(headers).toMatchObject({ authorization: "Bearer secret-key", "anthropic-version": "2026-10-21" });
    expect(body).toEqual({
      model: "claude",
      max_tokens: 16_000,
      system: [{ type: "text", text: "Rules.", cache_control }],
      messages: [
        {
          role: "user",
          content: [
            { type: "text", text: "Parent. ", cache_control },
            { type: "text", text: "Request." },
          ],
        },
      ],
    });
  });

  it.each([
    ["enabled", { thinking: { type: "adaptive" }, output_config: { effort: "xhigh" } }],
    ["disabled", { thinking: { type: "disabled" } }],
    ["auto", {}],
  ])("gets the right fields for thinking %s", async (thinking, fields) => {
    const { call, server } = await createModelFixture(() => message(), {
      endpoint,
      thinking,
      thinking_effort: "xhigh",
    });
    await call();
    expect(server.requests[0]!.body).toEqual({
      model: "claude",
      max_tokens: 16_000,
      messages: MESSAGES,
      ...fields,
    });
  });

  it.each([
    ["enabled", { thinking: { type: "enabled", budget_tokens: 8000 } }],
    ["disabled", {}],
  ])("whose model rejects thinking %s as it is sent gets a supported form", async (thinking, fields) => {
    const script = ({ body }) => {
      const type = body.thinking?.type;
      const rejectedField = type && type !== "enabled" ? `${type} thinking` : body.output_config && "effort";
      return rejectedField
        ? error(400, "invalid_request_error", `${rejectedField} is not supported on this model`)
        : message();
    };
    const { call, server } = await createModelFixture(script, { endpoint, thinking, thinking_effort: "low" });
    expect(await call()).toMatchObject({ text: "Hi" });
    expect(server.requests.at(-1)!.body).toEqual({
      model: "claude",
      max_tokens: 16_000,
      messages: MESSAGES,
      ...fields,
    });
  });

  it("has its text read without its thinking, and all four counts priced", async () => {
    const content = [
      { type: "thinking", thinking: "Hmm", signature: "s" },
      { type: "redacted_thinking", data: "d" },
      { type: "text", text: "Hi" },
    ];
    const price = { input: 1000, output: 2000, cache_read: 100 };
    const { call } = await createModelFixture(() => message({ content }), {
      endpoint: { ...endpoint, price },
    });
    expect(await call()).toEqual({
      ok: true,
      text: "Hi",
      truncated: false,
      usage: { tokens: 155, cents: 8 },
    });
  });

  it.each([
    ["max_tokens", { truncated: true }],
    ["model_context_window_exceeded", { truncated: true }],
    ["refusal", { ...matchFailure('declined to answer: "Not this."'), usage: { tokens: 155 } }],
  ])("is not retried after it stops for %s", async (stop_reason, expected) => {
    const stop_details = { type: "refusal", category: null, explanation: "Not this." };
    const { call, server } = await createModelFixture(() => message({ stop_reason, stop_details }), {
      endpoint,
    });
    expect(await call()).toMatchObject(expected);
    expect(server.requests).toHaveLength(1);
  });

  it("is retried while it is overloaded", async () => {
    const { call } = await createModelFixture(() => error(529, "overloaded_error", "Overloaded"), {
      endpoint,
      options: { model_retries: 2 },
    });
    expect(await call()).toMatchObject(matchFailure('HTTP 529 (3 attempts): "Overloaded"'));
  });

  it("ends the run if it rejects the key, which is not quoted", async () => {
    const { call } = await createModelFixture(() => error(403, "permission_error", "secret-key may not"), {
      endpoint,
    });
    const fatalError = await call().catch((thrown) => thrown);
    expect([fatalError instanceof FatalRunError, fatalError.message]).toEqual([
      true,
      expect.stringContaining('"*** may not"'),
    ]);
  });

  it("gives a completion with a valid usage, whatever JSON it sends", async () => {
    let body = "";
    const { call } = await createModelFixture(({ index }) => (index % 2 ? { body } : message()), {
      endpoint,
      options: { model_retries: 0 },
    });
    const anyJson = fc.jsonValue({ maxDepth: 2 });
    const messageShape = fc.record({
      content: anyJson,
      stop_reason: anyJson,
      stop_details: anyJson,
      usage: anyJson,
      error: anyJson,
    });
    const property = fc.property(fc.oneof(anyJson, messageShape), async (value) => {
      body = JSON.stringify(value);
      await call();
      expect((await call()).usage.tokens).toBeGreaterThanOrEqual(0);
    });
    await fc.assert(property, { seed: 1, numRuns: 100 });
  });
});
