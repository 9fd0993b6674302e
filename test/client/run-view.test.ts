import { expect, test } from "vitest";
import { Client } from "../../src/client/index.js";
import { RunView } from "../../src/client/run-view.js";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";
import { collectRecords } from "./support.js";

const service = useService();

test.each([false, true])("the totals match the run's summary (totalsOnly: %s)", async (totalsOnly) => {
  const client = new Client({ url: service.url, token: service.settings.token });
  const responses = [0.4, "missing()", 0.2, 0.7].map((value) =>
    formatFencedResponse(TASKS.javascript.program(value)),
  );
  const { llm } = await startMockModel(responses);
  const run = client.search(
    createScriptRequest("javascript", { llm, expansions: 4, options: { repair_attempts: 0 } }),
  );
  const view = new RunView({ totalsOnly });
  for (const record of await collectRecords(run)) view.applyRecord(record);

  const { best, cost, lastSequence, status } = await client.get(run.id);
  expect(view).toMatchObject({
    best,
    ...cost,
    lastSequence,
    finished: { status },
    expansionCount: 4,
    failureCount: 1,
  });
  expect(view.nodes.map(({ score }) => score)).toEqual(totalsOnly ? [] : [0.1, 0.4, null, 0.2, 0.7]);
  expect(view.nodes.map(({ bestScore }) => bestScore)).toEqual(totalsOnly ? [] : [0.1, 0.4, 0.4, 0.4, 0.7]);
  expect(view.bestNodes.map(({ nodeIndex }) => nodeIndex)).toEqual(totalsOnly ? [] : [0, 1, 4]);
});

test("a diff's base skips an ancestor that has no source", async () => {
  const events = [
    { type: "seeded", nodeIndex: 0, baselineScore: 0, codeHash: "seed" },
    { type: "expanded", nodeIndex: 1, parentIndex: 0, score: null, valid: false },
    { type: "expanded", nodeIndex: 2, parentIndex: 1, score: 1, valid: true, codeHash: "child" },
  ];
  const view = await RunView.fromBatches([events.map((event, index) => ({ event, sequence: index + 1 }))]);
  expect(view.getLineage(view.nodes[2]).map(({ nodeIndex }) => nodeIndex)).toEqual([2, 1, 0]);
  expect(view.getDiffBase(view.nodes[2])).toBe(view.nodes[0]);
  expect(view.getDiffBase(view.nodes[0])).toBeUndefined();
});
