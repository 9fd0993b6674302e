import { expect, test } from "vitest";
import { toRunConfig } from "../../src/config/to-run-config.js";
import { parseRequest } from "../../src/contract/parse-request.js";
import { createCandidate } from "../../src/core/candidate.js";
import { createFunctionDomain } from "../../src/domains/function.js";
import { createScriptRequest, createScriptScorecard, createSplit } from "../support/requests.js";

function createDomain(evaluator, fields = {}) {
  const scorecard = createScriptScorecard(createSplit(1, 2, 1));
  const { request } = parseRequest(createScriptRequest("javascript", { scorecard, ...fields }), "probe");
  return createFunctionDomain(toRunConfig(request).scoring, evaluator, {});
}

async function evaluateWith(evaluator, fields = {}, signal = new AbortController().signal) {
  const domain = createDomain(evaluator, fields);
  return (await domain.evaluate(createCandidate("abc"), domain.cases.gate, signal)).aggregate;
}

test("the function receives the source and a copy of the case ids", async () => {
  const calls = [];
  const domain = createDomain(async (source, { cases }) => {
    calls.push([source, cases.splice(0)]);
    return { valid: true, metrics: { score: source.length }, error: "too short" };
  });
  const evaluation = await domain.evaluate(
    createCandidate("abc"),
    domain.cases.gate,
    new AbortController().signal,
  );
  expect(evaluation.aggregate).toMatchObject({ ok: true, values: { score: 3 }, feedback: "too short" });
  expect(domain.cases.gate.ids).toHaveLength(2);
  expect(calls).toEqual([["abc", domain.cases.gate.ids]]);
});

test.each([
  [undefined, /reported no result/],
  [0.5, /reported no result/],
  [{ valid: false, error: "wrong answer" }, /invalid.\nwrong answer/],
  [{ valid: true }, /no metric "score"/],
  [{ valid: true, metrics: { score: Number.NaN } }, /not a finite number/],
  [{ valid: true, metrics: { score: "1" } }, /not a finite number/],
])("the result %j fails the candidate", async (result, message) => {
  expect(await evaluateWith(() => result)).toMatchObject({
    ok: false,
    kind: "invalid_result",
    error: expect.stringMatching(message),
  });
});

test("an exception fails the candidate, and its summary omits the message", async () => {
  const result = await evaluateWith(() => {
    throw new RangeError("case 7");
  });
  expect(result).toMatchObject({ ok: false, kind: "exception", errorSummary: "RangeError" });
  expect(result.error).toContain("case 7");
});

test("a timeout aborts the function's signal and fails the candidate", async () => {
  let signal: AbortSignal;
  const evaluator = (_, context) => {
    signal = context.signal;
    return new Promise(() => {});
  };
  expect(await evaluateWith(evaluator, { candidate_timeout_seconds: 1 })).toMatchObject({ kind: "timeout" });
  expect(signal.aborted).toBe(true);
});

test("cancellation rejects, and is not a failure of the candidate", async () => {
  const controller = new AbortController();
  const evaluation = evaluateWith(() => new Promise(() => {}), {}, controller.signal);
  controller.abort(new Error("stopped"));
  await expect(evaluation).rejects.toThrow("stopped");
});
