import { expect, it } from "vitest";
import { createCandidate } from "../../src/core/candidate.js";
import { createFunctionProposer } from "../../src/proposers/function.js";
import { FatalRunError } from "../../src/util/errors.js";
import { createRandom } from "../../src/util/random.js";
import { createProposalContext } from "./tuner/search.js";

const parent = { index: 0, code: "x = 1\n", fitness: { score: 0.5, clippedAmount: 0 } };

function callProposer(propose, overrides = {}, signal = new AbortController().signal) {
  const context = { ...createProposalContext(parent, [], 7), ...overrides };
  return createFunctionProposer(propose).propose(context, signal);
}

it("passes the documented context, and nothing else", async () => {
  const { signal } = new AbortController();
  let received: unknown;
  const propose = async ({ getFeedback, random, ...rest }) => {
    received = { ...rest, feedback: await getFeedback(), sample: random() };
    return "x = 2\n";
  };
  const proposal = await callProposer(propose, { iteration: 3, getFeedback: async () => "too low" }, signal);
  expect(proposal).toEqual({ candidate: createCandidate("x = 2\n") });
  expect(received).toEqual({
    parent: { source: "x = 1\n", files: { main: "x = 1\n" }, score: 0.5 },
    iteration: 3,
    signal,
    feedback: "too low",
    sample: createRandom(7)(),
  });
});

it("accepts code with a summary", async () => {
  expect(await callProposer(() => ({ code: "x = 2\n", summary: "Double x." }))).toEqual({
    candidate: createCandidate("x = 2\n"),
    summary: "Double x.",
  });
});

it.each([
  [() => JSON.parse("{"), /threw: .*JSON/],
  [() => Promise.reject("offline"), /threw: offline$/],
  [() => undefined, /returned undefined\. Return a string/],
  [() => null, /returned null\./],
  [() => ({ source: "x" }), /returned \{ source: 'x' \}\./],
  [() => ({ code: "x", summary: 1 }), /returned \{ code: 'x', summary: 1 \}\./],
])("reports a failed proposal for %s", async (propose, message) => {
  expect(await callProposer(propose)).toEqual({
    kind: "proposer_error",
    error: expect.stringMatching(message),
  });
});

it("rejects on abort, even if the function never returns", async () => {
  const controller = new AbortController();
  const pending = callProposer(() => new Promise(() => {}), {}, controller.signal);
  controller.abort();
  await expect(pending).rejects.toMatchObject({ name: "AbortError" });
});

it("propagates a fatal error from getFeedback", async () => {
  const getFeedback = () => Promise.reject(new FatalRunError("The sandbox is unavailable."));
  await expect(callProposer((context) => context.getFeedback(), { getFeedback })).rejects.toThrow(
    FatalRunError,
  );
});
