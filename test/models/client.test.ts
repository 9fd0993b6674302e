import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as delay } from "node:timers/promises";
import * as fc from "fast-check";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { createModel } from "../../src/models/call.js";
import { FatalRunError } from "../../src/util/errors.js";
import { createModelFixture, MESSAGES } from "./setup.js";

const neverRespond = () => new Promise<never>(() => {});
const matchFailure = (substring: string) => ({ ok: false, error: expect.stringContaining(substring) });

describe("the request", () => {
  it("contains only max_tokens and messages by default", async () => {
    const { call, server } = await createModelFixture(() => "Hi");
    expect(await call()).toEqual({ ok: true, text: "Hi", truncated: false, usage: { tokens: 15, cents: 0 } });
    expect(server.requests[0]!.body).toEqual({ max_tokens: 16_000, messages: MESSAGES });
    expect(server.requests[0]!.headers.authorization).toBeUndefined();
  });

  it("carries the token, the model and a temperature of 0", async () => {
    const { call, server } = await createModelFixture(() => "Hi", {
      endpoint: { token: "key", model: "m" },
      options: { temperature: 0 },
    });
    await call();
    expect(server.requests[0]).toMatchObject({
      headers: { authorization: "Bearer key" },
      body: { model: "m", temperature: 0 },
    });
  });

  it.each([
    ["enabled", { thinking: { type: "enabled" }, reasoning_effort: "high" }],
    ["disabled", { thinking: { type: "disabled" } }],
    ["auto", {}],
  ])("has the right fields for thinking %s", async (thinking, fields) => {
    const { call, server } = await createModelFixture(() => "Hi", { thinking, thinking_effort: "high" });
    await call();
    expect(server.requests[0]!.body).toEqual({ max_tokens: 16_000, messages: MESSAGES, ...fields });
  });

  it("rejects a malformed URL without quoting it", async () => {
    const { config } = await createModelFixture(neverRespond);
    expect(() => createModel(config.modelCall, { url: "http://[?key=secret" })).toThrow(
      new FatalRunError("The model's endpoint has no valid URL."),
    );
  });
});

describe("the response", () => {
  it("joins text parts and leaves out the others", async () => {
    const content = [
      { type: "text", text: "a" },
      { type: "thinking", text: "x" },
      null,
      { type: "text", text: "b" },
    ];
    expect(await (await createModelFixture(() => ({ content }))).call()).toMatchObject({ text: "ab" });
  });

  it("is truncated, and not retried, when it is empty for its length", async () => {
    const { call, server } = await createModelFixture(() => ({ content: null, finishReason: "length" }));
    expect(await call()).toMatchObject({ ok: true, text: "", truncated: true });
    expect(server.requests).toHaveLength(1);
  });

  it("counts and prices every attempt", async () => {
    const { call, recorded } = await createModelFixture(({ index }) => (index < 2 ? " " : "Hi"), {
      endpoint: { price: { input: 1000, output: 4000 } },
    });
    expect([(await call()).usage, recorded.usage]).toEqual([
      { tokens: 15, cents: 3 },
      { tokens: 30, cents: 6 },
    ]);
  });

  it("is rejected above 16 MiB, without a retry", async () => {
    const { call, server } = await createModelFixture(() => "x".repeat(16 * 2 ** 20));
    expect(await call()).toMatchObject(matchFailure("limit of 16 MiB"));
    expect(server.requests).toHaveLength(1);
  });

  it("gives a completion with a valid usage, whatever JSON it is", async () => {
    let body = "";
    const { call } = await createModelFixture(({ index }) => (index % 2 ? { body } : "Hi"), {
      options: { model_retries: 0 },
    });
    const anyJson = fc.jsonValue({ maxDepth: 2 });
    const choices = fc.array(
      fc.oneof(anyJson, fc.record({ message: fc.record({ content: anyJson }), finish_reason: anyJson })),
    );
    const usage = fc.record({
      prompt_tokens: fc.oneof(anyJson, fc.integer()),
      total_tokens: fc.oneof(anyJson, fc.integer()),
    });
    const property = fc.property(
      fc.oneof(anyJson, fc.record({ choices, usage, error: anyJson })),
      async (value) => {
        body = JSON.stringify(value);
        await call();
        expect((await call()).usage.tokens).toBeGreaterThanOrEqual(0);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });
});

describe("retries", () => {
  it.each([
    { status: 408 },
    { status: 409 },
    { status: 400, headers: { "x-should-retry": "true" } },
    { status: 429 },
    { status: 500 },
    { status: 529 },
    { content: null },
    { body: "<html>" },
  ])("follow %o", async (response) => {
    const { call } = await createModelFixture(({ index }) => (index < 2 ? response : "Hi"));
    expect(await call()).toMatchObject({ ok: true, text: "Hi" });
  });

  it.each([
    [500, {}],
    [503, { model_retries: 2 }],
  ])("of a %i with options %o end in a failure that says why", async (status, options) => {
    const { call, server } = await createModelFixture(
      () => ({
        status,
        body: { error: { message: "Over\nloaded" } },
      }),
      { options },
    );
    expect(await call()).toMatchObject(matchFailure(`HTTP ${status} (3 attempts): "Over loaded"`));
    expect(server.requests).toHaveLength(3);
  });

  it.each([307, 400, 422])("don't follow a %i", async (status) => {
    const { call, server } = await createModelFixture(() => ({ status }));
    expect(await call()).toMatchObject(matchFailure(`HTTP ${status}`));
    expect(server.requests).toHaveLength(1);
  });

  it("follow a timeout", async () => {
    const { call } = await createModelFixture(neverRespond, {
      options: { completion_timeout: 0.05, model_retries: 1 },
    });
    expect(await call()).toMatchObject(
      matchFailure("timed out after 0.05 s (options.completion_timeout) (2 attempts)"),
    );
  });

  it.each([
    ["a backoff that doubles", 0.1, () => "soon", 290],
    ["Retry-After in seconds", 0, () => "0.2", 390],
    ["Retry-After as a date", 0, () => new Date(Date.now() + 1300).toUTCString(), 290],
  ])("wait for %s", async (_, retry_backoff, header, minDelayMs) => {
    const { call } = await createModelFixture(() => ({ status: 429, headers: { "retry-after": header() } }), {
      options: { retry_backoff, model_retries: 2 },
    });
    const start = performance.now();
    await call();
    expect(performance.now() - start).toBeGreaterThan(minDelayMs);
  });

  it("don't wait a day for a quota", async () => {
    const { call } = await createModelFixture(() => ({ status: 429, headers: { "retry-after": "86400" } }));
    await expect(call()).rejects.toThrow(/asked for a wait of 86400 s.*outage_timeout/);
  });
});

describe("a fatal error", () => {
  it.each([401, 403, 404])("follows a %i at the first attempt", async (status) => {
    const { call, server } = await createModelFixture(() => ({ status }));
    await expect(call()).rejects.toBeInstanceOf(FatalRunError);
    expect(server.requests).toHaveLength(1);
  });

  it("follows ten failed calls in a row, and a success starts the count again", async () => {
    const { call } = await createModelFixture(({ index }) => (index === 9 ? "Hi" : { status: 400 }));
    for (let index = 0; index < 19; index++) expect((await call()).ok).toBe(index === 9);
    await expect(call()).rejects.toThrow(/^10 model calls in a row failed.*HTTP 400/);
  });

  it("does not follow one outage that hits many calls in flight", async () => {
    const { call } = await createModelFixture(() => ({ status: 400 }));
    const completions = await Promise.all(Array.from({ length: 30 }, () => call()));
    expect(completions.filter(({ ok }) => !ok)).toHaveLength(30);
  });
});

describe("an abort", () => {
  it.each([
    ["during a call", neverRespond],
    ["during backoff", () => ({ status: 429, headers: { "retry-after": "600" } })],
    ["just after a 401", () => ({ status: 401 })],
  ])("%s rejects with its reason", async (_, script) => {
    const { call, server } = await createModelFixture(script);
    const stop = new AbortController();
    const result = call(stop.signal);
    await vi.waitUntil(() => server.requests.length, 30_000);
    await delay(50);
    stop.abort("stopped");
    await expect(result).rejects.toBe("stopped");
  });

  it("before the connection is up sends nothing", async () => {
    const { call, server } = await createModelFixture(() => "Hi");
    await expect(call(AbortSignal.abort("early"))).rejects.toBe("early");
    const stop = new AbortController();
    const result = call(stop.signal);
    stop.abort("stopped");
    await expect(result).rejects.toBe("stopped");
    await call();
    expect(server.requests).toHaveLength(1);
  });
});

describe("connections", () => {
  it("carry 300 calls at once on one signal, without a warning", async () => {
    const warn = vi.spyOn(process, "emitWarning");
    const { call, server } = await createModelFixture(async () => {
      await vi.waitUntil(() => server.requests.length === 300, 30_000);
      return "Hi";
    });
    const { signal } = new AbortController();
    const completions = await Promise.all(Array.from({ length: 300 }, () => call(signal)));
    expect(completions.filter(({ ok }) => ok)).toHaveLength(300);
    expect(server.requests).toHaveLength(300);
    expect(warn).not.toHaveBeenCalled();
  });

  it("are kept alive, and replaced when one drops during a response", async () => {
    let calls = 0;
    let connections = 0;
    const server = createServer((_, response) => {
      if (calls++ === 10) response.write("{", () => response.destroy());
      else response.end('{"choices":[{"message":{"content":"Hi"}}]}');
    }).on("connection", () => connections++);
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => void server.close());
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}/`;
    const { call } = await createModelFixture(neverRespond, { endpoint: { url } });
    for (let index = 0; index < 20; index++) expect(await call()).toMatchObject({ text: "Hi" });
    expect(calls).toBe(21);
    expect(connections).toBeLessThanOrEqual(4);
  });
});
