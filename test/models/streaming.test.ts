import { setTimeout as delay } from "node:timers/promises";
import * as fc from "fast-check";
import { describe, expect, it, vi } from "vitest";
import { getProvider } from "../../src/models/providers/registry.js";
import { formatServerSentEvent, streamEvents, WIRE_FORMATS } from "../support/wire-formats.js";
import { captureTimeout, createModelFixture, MESSAGES } from "./setup.js";

const TEXT = "def f():\n    return 'é😀'\n".repeat(20);
const { chat } = WIRE_FORMATS;
const matchFailure = (substring) => ({ ok: false, error: expect.stringContaining(substring) });

describe.each([
  ["openai", chat],
  ["openai-responses", WIRE_FORMATS.responses],
  ["anthropic", WIRE_FORMATS.anthropic],
  ["gemini", WIRE_FORMATS.gemini],
])("%s", (api, format) => {
  const endpoint = { api, model: "m" };
  const expected = { ok: true, text: TEXT, truncated: false, usage: { tokens: 120, cents: 0 } };
  const firstHalf = format.createEvents(TEXT).slice(0, 40);

  it("gives the same completion streamed and unstreamed", async () => {
    const streamed = await createModelFixture(() => streamEvents(format.createEvents(TEXT)), { endpoint });
    const unstreamed = await createModelFixture(() => ({ body: format.createBody(TEXT) }), {
      endpoint: { ...endpoint, stream: false },
    });
    expect([await streamed.call(), await unstreamed.call()]).toEqual([expected, expected]);
    const isStreamed = ({ server }) =>
      server.requests[0].body.stream === true || server.requests[0].path.endsWith("alt=sse");
    expect([streamed, unstreamed].map(isStreamed)).toEqual([true, false]);
  });

  it.each([
    ["ends early", streamEvents(firstHalf), "ended its stream"],
    ["is dropped", streamEvents(firstHalf, "drop"), "dropped the connection"],
    ["stalls", streamEvents(firstHalf, "stall"), "sent no output for 77 s"],
    ["reports an error", streamEvents([...firstHalf, format.overloadEvent]), "Overloaded"],
    ["has a malformed event", streamEvents([...firstHalf, "{", ...format.createEvents("x")]), "not JSON"],
  ])("discards a stream that %s, and estimates its tokens", async (name, response, reason) => {
    const options = { model_retries: 0, completion_timeout: 77 };
    const fireTimeout = captureTimeout(options.completion_timeout);
    const { call, session } = await createModelFixture(() => response, { endpoint, options });
    const result = call();
    if (name === "stalls") {
      await expect.poll(() => session.getActivity().streamedTokens).toBeGreaterThan(0);
      fireTimeout();
    }
    const completion = await result;
    expect(completion).toMatchObject(matchFailure(reason));
    if (name === "has a malformed event") return;
    expect(completion.usage.estimatedTokens).toSatisfy((count) => count > 60 && count < 90);
  });

  it("treats an overload within a stream as an outage", async () => {
    const { call, warnings } = await createModelFixture(
      ({ index }) => streamEvents(index < 2 ? [format.overloadEvent] : format.createEvents(TEXT)),
      { endpoint },
    );
    expect([await call(), warnings]).toEqual([expected, [expect.stringMatching(/Overloaded.*paused/)]]);
  });

  it("parses any JSON without throwing", () => {
    const anyJson = fc.jsonValue({ maxDepth: 2 });
    const samples = [format.createBody("a"), format.overloadEvent, ...format.createEvents("a")];
    // Replaces the n-th value within a real message.
    const property = fc.property(fc.constantFrom(...samples), fc.nat(20), anyJson, (sample, index, value) => {
      let count = 0;
      const json = JSON.parse(JSON.stringify(sample), (_, original) =>
        count++ === index ? value : original,
      );
      for (const parse of [getProvider(api).parseResponse, getProvider(api).parseStreamEvent])
        expect(typeof (parse(json ?? {}).text ?? "")).toBe("string");
    });
    fc.assert(property, { seed: 1, numRuns: 500 });
  });
});

describe("a stream", () => {
  const endpoint = { model: "m" };
  const sendSlowly = (chunks, intervalMs) => ({
    async send(response) {
      response.writeHead(200, { "content-type": "text/event-stream" });
      for (const chunk of chunks) {
        if (response.destroyed) return;
        response.write(chunk);
        await delay(intervalMs);
      }
      response.end();
    },
  });

  it("may outlast completion_timeout, and may split a character between packets", async () => {
    const bytes = Buffer.from(chat.createEvents("😀").map(formatServerSentEvent).join(""));
    const middle = bytes.indexOf("😀") + 2;
    const offsets = [0, 10, 20, 30, middle, middle + 30, middle + 40, middle + 50, bytes.length];
    const chunks = offsets.slice(1).map((end, index) => bytes.subarray(offsets[index], end));
    const { call } = await createModelFixture(() => sendSlowly(chunks, 300), {
      endpoint,
      options: { completion_timeout: 1.8, model_retries: 0 },
    });
    expect(await call()).toMatchObject({ text: "😀", usage: { tokens: 120 } });
  });

  it("of nothing but keep-alive comments times out", async () => {
    const { call } = await createModelFixture(() => sendSlowly(Array(1000).fill(": ping\n\n"), 20), {
      endpoint,
      options: { completion_timeout: 0.1, model_retries: 0 },
    });
    expect(await call()).toMatchObject(matchFailure("completion_timeout"));
  });

  it("that is complete is used, even if the connection is dropped before its usage", async () => {
    const events = chat.createEvents("x".repeat(67)).slice(0, -2);
    const { call } = await createModelFixture(() => streamEvents(events, "drop"), { endpoint });
    expect(await call()).toMatchObject({ ok: true, usage: { tokens: 22, estimatedTokens: 22 } });
  });

  it("reports its progress, and its tokens when it is aborted", async () => {
    const events = chat.createEvents("x".repeat(67)).slice(0, -3);
    const { call, session, recorded } = await createModelFixture(() => streamEvents(events, "stall"), {
      endpoint: { ...endpoint, price: { input: 10_000, output: 10_000 } },
    });
    const stop = new AbortController();
    const result = call(stop.signal);
    await vi.waitUntil(() => session.getActivity().streamedTokens === 20, 30_000);
    stop.abort("stopped");
    await expect(result).rejects.toBe("stopped");
    expect(recorded.usage).toEqual({ tokens: 22, cents: 22, estimatedTokens: 22 });
    expect(session.getActivity()).toEqual({ callsInFlight: 0, streamedTokens: 0, outages: [] });
  });

  it.each([
    ["Unrecognized request argument supplied: stream_options", "stream_options", { stream: true }],
    ["Unsupported value: 'stream' does not support true with this model.", "stream", {}],
  ])("is requested in another form after %s", async (message, field, fields) => {
    const { call, server } = await createModelFixture(
      ({ body }) => (field in body ? { status: 400, body: { error: { message } } } : "Hi"),
      { endpoint },
    );
    expect(await call()).toMatchObject({ text: "Hi" });
    expect(server.requests[1].body).toEqual({
      model: "m",
      max_tokens: 16_000,
      messages: MESSAGES,
      ...fields,
    });
  });
});

describe("the request", () => {
  const messages = [{ role: "system", content: "Rules." }, ...MESSAGES];
  const chatFields = { model: "m", messages, stream: true, stream_options: { include_usage: true } };
  const bearer = { authorization: "Bearer key" };
  const templateFields = { reasoning_effort: "minimal", chat_template_kwargs: { enable_thinking: true } };

  it.each([
    ["openai", bearer, { ...chatFields, max_tokens: 900, reasoning_effort: "minimal" }],
    [
      "azure",
      { "api-key": "key" },
      { ...chatFields, max_completion_tokens: 900, reasoning_effort: "minimal" },
    ],
    ["openrouter", bearer, { ...chatFields, max_tokens: 900, reasoning: { effort: "minimal" } }],
    ["ollama", bearer, { ...chatFields, max_tokens: 900, reasoning_effort: "minimal" }],
    ["vllm", bearer, { ...chatFields, max_tokens: 900, ...templateFields }],
    ["llama.cpp", bearer, { ...chatFields, max_tokens: 900, ...templateFields }],
    [
      "openai-responses",
      bearer,
      {
        model: "m",
        input: messages,
        max_output_tokens: 900,
        reasoning: { effort: "minimal" },
        store: false,
        stream: true,
      },
    ],
    [
      "anthropic",
      bearer,
      {
        ...{ model: "m", max_tokens: 900, stream: true, messages: MESSAGES, system: expect.any(Array) },
        ...{ thinking: { type: "adaptive" }, output_config: { effort: "low" } },
      },
    ],
    [
      "gemini",
      { "x-goog-api-key": "key" },
      {
        systemInstruction: { parts: [{ text: "Rules." }] },
        contents: [{ role: "user", parts: [{ text: "Hello" }] }],
        generationConfig: { maxOutputTokens: 900, thinkingConfig: { thinkingLevel: "MINIMAL" } },
      },
    ],
  ])("to %s has its key, headers, limit and effort", async (api, headers, body) => {
    const endpoint = { api, model: "m", token: "key", reasoning_effort: "minimal", max_output_tokens: 900 };
    const { call, server } = await createModelFixture(() => ({ status: 400 }), {
      endpoint: { ...endpoint, headers: { "X-Team": "red" } },
    });
    await call(undefined, messages);
    expect(server.requests[0].body).toEqual(body);
    expect(server.requests[0].headers).toMatchObject({ ...headers, "x-team": "red" });
  });
});

it.each([
  [
    "gemini",
    { candidates: [{ content: { parts: [{ text: "a" }] }, finishReason: "MAX_TOKENS" }] },
    { truncated: true },
  ],
  [
    "gemini",
    { candidates: [{ content: { parts: [{ text: "a" }] }, finishReason: "RECITATION" }] },
    matchFailure("RECITATION"),
  ],
  ["gemini", { promptFeedback: { blockReason: "SAFETY" } }, matchFailure("SAFETY")],
  [
    "openai-responses",
    { status: "incomplete", incomplete_details: { reason: "max_output_tokens" } },
    { truncated: true },
  ],
  [
    "openai-responses",
    { status: "failed", error: { code: "invalid_prompt", message: "Flagged" } },
    matchFailure("Flagged"),
  ],
  [
    "openrouter",
    { choices: [{ message: { content: "a" } }], usage: { total_tokens: 9, cost: 0.5 } },
    { usage: { cents: 50 } },
  ],
])("%s response %j needs no retry", async (api, body, expected) => {
  const { call, server } = await createModelFixture(() => ({ body }), { endpoint: { api, model: "m" } });
  expect([await call(), server.requests.length]).toMatchObject([expected, 1]);
});

it("a reply that uses exactly its limit is truncated, even if the server says that it is complete", async () => {
  const { call } = await createModelFixture(
    () => streamEvents(WIRE_FORMATS.responses.createEvents("def f(", 64)),
    {
      endpoint: { api: "openai-responses", model: "m", max_output_tokens: 64 },
    },
  );
  expect(await call()).toMatchObject({ text: "def f(", truncated: true });
});
