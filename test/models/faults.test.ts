import { setTimeout as delay } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { createModel } from "../../src/models/call.js";
import { ModelAccessError } from "../../src/util/errors.js";
import { startScriptedModel } from "../support/scripted-model.js";
import { captureTimeout, createModelFixture, MESSAGES } from "./setup.js";

const endpoint = { model: "m" };
const matchFailure = (substring) => ({ ok: false, error: expect.stringContaining(substring) });
const createError = (status, error, headers?) => ({ status, headers, body: { error } });

describe("an outage", () => {
  it.each([
    ["the control plane's proxy", {}, { status: 529 }],
    ["a model", endpoint, { status: 429 }],
    ["a model", endpoint, { status: 500 }],
    ["a model", endpoint, { send: (response) => response.destroy() }],
  ])(
    "of %s (%o, %o) fails none of 8 calls, pauses them all and is logged once",
    async (_, endpoint, fault) => {
      let recoversAt = 0;
      const { call, server, warnings } = await createModelFixture(
        ({ index }) => {
          // The outage is timed from the last call's first attempt, so that every call meets it.
          if (index < 7) return fault;
          recoversAt ||= performance.now() + 400;
          return performance.now() < recoversAt ? fault : "Hi";
        },
        { endpoint, options: { retry_backoff: 0.05 } },
      );
      const completions = await Promise.all(Array.from({ length: 8 }, () => call()));
      expect(completions.map(({ text }) => text)).toEqual(Array(8).fill("Hi"));
      expect(warnings).toEqual([expect.stringContaining("paused, and retried for up to 1800 s")]);
      // Independent retries would send about 64.
      expect(server.requests.length).toBeLessThan(36);
    },
  );

  it("lowers the concurrency to what the server accepts, and raises it afterwards", async () => {
    let [capacity, inFlightCount, peakCount, rejectedCount] = [3, 0, 0, 0];
    const { call } = await createModelFixture(
      async () => {
        if (inFlightCount >= capacity) return ++rejectedCount && { status: 429 };
        peakCount = Math.max(peakCount, ++inFlightCount);
        await delay(10);
        inFlightCount--;
        return "Hi";
      },
      { endpoint },
    );
    const runWorkers = () =>
      Promise.all(
        Array.from({ length: 12 }, async () => {
          for (let count = 0; count < 6; count++) expect((await call()).ok).toBe(true);
        }),
      );
    await runWorkers();
    expect(rejectedCount).toBeLessThan(40);
    capacity = Infinity;
    await runWorkers();
    expect(peakCount).toBeGreaterThan(5);
  });

  it.each([
    [
      "Gemini's retryDelay",
      {
        status: 429,
        body: [
          {
            error: {
              code: 429,
              message: "You exceeded your current quota, please check your plan and billing details.",
              details: [{}, { retryDelay: "0.3s" }],
            },
          },
        ],
      },
    ],
    ["OpenRouter's 402", createError(402, { message: "In-flight budget" }, { "retry-after": "0.3" })],
  ])("waits for %s, in every client of the endpoint", async (_, fault) => {
    const times = [];
    const { call, config, server, session, warnings } = await createModelFixture(
      () => (times.push(performance.now()) === 1 ? fault : "Hi"),
      { endpoint },
    );
    const first = call();
    await vi.waitUntil(() => warnings.length, { timeout: 30_000, interval: 5 });
    const judge = createModel(config.modelCall, { url: server.url, ...endpoint }, session);
    expect(await Promise.all([first, judge(MESSAGES, new AbortController().signal)])).toMatchObject([
      { ok: true },
      { ok: true },
    ]);
    expect(times[1] - times[0]).toBeGreaterThan(290);
  });

  it("is fatal after outage_timeout", async () => {
    const { call } = await createModelFixture(() => ({ status: 503 }), { options: { outage_timeout: 0.1 } });
    await expect(call()).rejects.toThrow(/HTTP 503.*unavailable for \d+ s, and the limit is 0.1 s/);
  });

  it("is not declared for one prompt that always fails", async () => {
    const { call, server, warnings } = await createModelFixture(() => ({ status: 500 }), { endpoint });
    expect([await call(), server.requests.length, warnings]).toMatchObject([
      matchFailure("HTTP 500"),
      16,
      [],
    ]);
  });

  it("is waited out if a server goes down, but not if it was never up", async () => {
    const options = { outage_timeout: 0.5 };
    const used = await createModelFixture(() => "Hi", { endpoint, options });
    const unused = await createModelFixture(() => "Hi", { endpoint });
    await used.call();
    await Promise.all([used.server.close(), unused.server.close()]);
    await expect(unused.call()).rejects.toThrow(/could not be reached \(3 attempts\).*server is running/);
    await expect(used.call()).rejects.toThrow(/could not be reached.*outage_timeout/);
  });
});

it.each([
  [
    createError(429, { code: "insufficient_quota", message: "You exceeded your current quota" }),
    /current quota.*no credit/,
  ],
  [createError(402, { code: 402, message: "Insufficient credits" }), /Insufficient credits.*no credit/],
  [
    createError(400, { type: "invalid_request_error", message: "Your credit balance is too low" }),
    /no credit/,
  ],
  [
    createError(429, { message: "Limit", details: { error_code: "enforced_spend_limit_reached" } }),
    /no credit/,
  ],
  [createError(403, { message: "Budget limit exceeded for this guardrail" }), /no credit/],
  [createError(200, { code: 402, message: "Insufficient credits" }), /no credit/],
  [createError(400, { message: "Bad", details: [{ reason: "API_KEY_INVALID" }] }), /Check the token/],
  [
    createError(400, {
      message: "Unsupported value: 'reasoning_effort' does not support 'max' with this model.",
    }),
    /does not support 'max'.*other than "max"/,
  ],
  [
    createError(400, { message: "Invalid value. Supported values are: 'low'.", param: "reasoning.effort" }),
    /other than "max"/,
  ],
])("%j is fatal at the first attempt", async (fault, pattern) => {
  const { call, server } = await createModelFixture(() => fault, {
    endpoint,
    thinking: "enabled",
    thinking_effort: "max",
  });
  const error = await call().catch((thrown) => thrown);
  expect([error instanceof ModelAccessError, error.message, server.requests.length]).toEqual([
    true,
    expect.stringMatching(pattern),
    1,
  ]);
});

it.each([
  [
    createError(403, { message: "Provider returned error", metadata: { raw: '{"detail":"violence"}' } }),
    "violence",
  ],
  [
    createError(403, { message: "Your input was flagged", metadata: { reasons: ["harassment"] } }),
    "harassment",
  ],
  [
    {
      body: {
        choices: [{ message: { content: "" }, finish_reason: "stop" }],
        usage: { total_tokens: 96_000 },
      },
    },
    "used 96000",
  ],
  [
    createError(400, {
      message:
        "This model's maximum context length is 8192 tokens. However, you requested 25000 tokens (9000 in the messages, 16000 in the completion).",
    }),
    "9000 in the messages",
  ],
])("%j fails one call, with the cause, and is sent once", async (fault, cause) => {
  const { call, server } = await createModelFixture(() => fault);
  expect([await call(), server.requests.length]).toMatchObject([matchFailure(cause), 1]);
});

it("does not use the text of a response whose finish_reason is error", async () => {
  const { call } = await createModelFixture(() => ({ content: "The first edit", finishReason: "error" }));
  expect(await call()).toMatchObject(matchFailure("finish_reason is error"));
});

it("estimates the usage of a response without one, and of a timeout", async () => {
  const fireTimeout = captureTimeout(77);
  const { call } = await createModelFixture(
    ({ index }) =>
      index === 0 ? { body: { choices: [{ message: { content: "x".repeat(70) } }] } } : { send: fireTimeout },
    { options: { completion_timeout: 77, model_retries: 0 } },
  );
  expect([(await call()).usage, (await call()).usage]).toEqual([
    { tokens: 22, cents: 0, estimatedTokens: 22 },
    { tokens: 2, cents: 0, estimatedTokens: 2 },
  ]);
});

it.each([
  (limit) =>
    `This model's maximum context length is 8192 tokens. However, you requested ${limit + 1000} tokens (1000 in the messages, ${limit} in the completion).`,
  (limit) =>
    `'max_tokens' or 'max_completion_tokens' is too large: ${limit}. This model's maximum context length is 8192 tokens and your request has 1000 input tokens (${limit} > 8192 - 1000).`,
  (limit) =>
    `This model's maximum context length is 8192 tokens. However, you requested ${limit} output tokens and your prompt contains at least ${Math.max(8193 - limit, 1)} input tokens, for a total of at least 8193 tokens.`,
  (limit) => `max_tokens=${limit} cannot be greater than max_model_len=max_total_tokens=8192.`,
  (limit) =>
    `max_tokens: ${limit} > 7192, which is the maximum allowed number of output tokens for claude-3-5`,
])("lowers the output limit, and keeps it lowered (%#)", async (describeError) => {
  const { call, server, warnings } = await createModelFixture(({ body }) =>
    body.max_tokens > 7192
      ? { status: 400, body: { object: "error", message: describeError(body.max_tokens) } }
      : "Hi",
  );
  const messages = [{ role: "user", content: "x".repeat(3500) }];
  expect([await call(undefined, messages), await call(undefined, messages)]).toMatchObject([
    { ok: true },
    { ok: true },
  ]);
  expect(server.requests.map(({ body }) => body.max_tokens > 6500)).toEqual([true, true, true]);
  expect(warnings).toEqual([expect.stringContaining("rejects a limit of 16000 output tokens")]);
});

describe("HTTP_PROXY", () => {
  async function callWithProxy(noProxy, formatProxy = (url) => url.origin) {
    const proxy = await startScriptedModel(() => "From the proxy");
    onTestFinished(() => proxy.close());
    for (const name of ["http_proxy", "no_proxy"]) vi.stubEnv(name, undefined);
    vi.stubEnv("HTTP_PROXY", formatProxy(new URL(proxy.url)));
    vi.stubEnv("NO_PROXY", noProxy);
    const { call, server } = await createModelFixture(() => "From the server");
    return { text: (await call()).text, proxied: proxy.requests, url: server.url };
  }

  it("receives the call, with its credentials", async () => {
    const { text, proxied, url } = await callWithProxy("", ({ host }) => `user:pass@${host}`);
    const headers = { "proxy-authorization": `Basic ${btoa("user:pass")}` };
    expect([text, proxied]).toMatchObject(["From the proxy", [{ path: url, headers }]]);
  });

  it("is bypassed for a host in NO_PROXY", async () => {
    expect(await callWithProxy("localhost,127.0.0.1")).toMatchObject({
      text: "From the server",
      proxied: [],
    });
  });

  it("is named, but not quoted, if it is malformed", async () => {
    await expect(callWithProxy("", () => "http://user:secret@[")).rejects.toThrow(
      /^HTTP_PROXY is not a URL(?!.*secret)/,
    );
  });
});

it("reports a header that cannot be sent", async () => {
  const { call } = await createModelFixture(() => "Hi", {
    endpoint: { headers: { "Transfer-Encoding": "gzip" } },
  });
  await expect(call()).rejects.toThrow("Check the endpoint's headers");
});
