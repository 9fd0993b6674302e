import { expect, test, vi } from "vitest";
import { Client } from "../../src/client/index.js";
import { createCriterion, createScorecard, createSplit } from "../support/requests.js";
import { startMockModel, useService } from "../support/service.js";

/** With this heartbeat, the headers of a probe are due after 190 ms. */
const service = useService({}, 10);

async function createProbeRequest(script) {
  const judge = await startMockModel(script);
  const measure = { kind: "llm_judge", rubricCas: "sha256:0", split: createSplit(0, 1, 0) };
  const scorecard = createScorecard([createCriterion(measure)]);
  return {
    judge,
    request: { baseline_code: "A draft.\n", rubric: "Plain words.", scorecard, judge: judge.llm },
  };
}

test.each([
  [1, 3],
  [80, 2],
  [200, 2],
])("a probe whose evaluations take %i s runs %i of them", async (seconds, expectedCount) => {
  const getRealTime = performance.now.bind(performance);
  let offsetMs = 0;
  vi.spyOn(performance, "now").mockImplementation(() => getRealTime() + offsetMs);
  const { judge, request } = await createProbeRequest(({ prompt }) => {
    offsetMs += seconds * 1000;
    return prompt.includes("A draft.") ? "6" : "1";
  });
  expect(await (await service.post("/probe", request)).json()).toMatchObject({ baseline: 0.6, flat: false });
  expect(judge.requests).toHaveLength(expectedCount);
});

test.each([
  ["result", "1", { worsened: 0.1, flat: false }],
  ["refusal", { status: 403 }, { flat: true, detail: { code: "probe_failed" } }],
])(
  "a probe that outlasts the header timeout sends its headers first, and then its %s",
  async (_, grade, expected) => {
    const headersSent = Promise.withResolvers();
    const { request } = await createProbeRequest(({ prompt }) =>
      prompt.includes("A draft.") ? "6" : headersSent.promise.then(() => grade),
    );
    const response = await service.post("/probe", request);
    headersSent.resolve();
    expect([response.status, await response.json()]).toMatchObject([200, expected]);
  },
);

test("the client turns a late refusal into an error", async () => {
  const headersSent = Promise.withResolvers();
  const { request } = await createProbeRequest(() => headersSent.promise.then(() => ({ status: 403 })));
  const fetch = (url, init) => globalThis.fetch(url, init).finally(headersSent.resolve);
  const client = new Client({ url: service.url, token: service.settings.token, fetch });
  await expect(client.probe(request)).rejects.toMatchObject({ status: 400, code: "probe_failed" });
});
