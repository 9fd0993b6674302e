import { describe, expect, test } from "vitest";
import { RunView } from "../../../src/client/run-view.js";
import { checkInvariants } from "../../support/invariants.js";
import { formatFencedResponse } from "../../support/scripted-model.js";
import { startMockModel } from "../../support/service.js";
import { createFixture } from "./support.js";

const submitCode = async (service, code, fields = {}) =>
  (await service.submitCandidate("run", { code, wait: true, ...fields })).node;

test("a run without a proposer scores submissions, and a stop minimizes and verifies its result", async () => {
  const { other, startRun, evaluations } = createFixture();
  const { view, records, finished } = await startRun({ options: { minimal_patch: true } });
  expect(await submitCode(other, "fail\n")).toMatchObject({ nodeIndex: 1, valid: false, score: null });
  const winner = "note\ngain 1\ngain 4\n";
  expect(await submitCode(other, winner, { summary: "Add 4." })).toMatchObject({
    nodeIndex: 2,
    score: 5,
    accepted: true,
  });
  expect(evaluations.every(({ cases }) => cases.join() === evaluations[0].cases.join())).toBe(true);

  expect(await other.stop("run")).toBe(true);
  expect(await finished).toMatchObject({
    ...{ status: "stopped", bestNodeIndex: 2, candidates: 3 },
    resultNode: { nodeIndex: 3, parentIndex: 2, score: 5 },
    minimization: { originalHunkCount: 2, hunks: [{ line: 2, contribution: 4 }] },
    verification: { verdict: "improved", heldOut: true },
  });
  checkInvariants(records);
  const heldOutSources = evaluations
    .filter(({ cases }) => cases[0] !== evaluations[0].cases[0])
    .map(({ source }) => source);
  expect(new Set(heldOutSources)).toEqual(new Set(["gain 1\n", "gain 1\ngain 4\n"]));
  expect(view.nodes.slice(2)).toMatchObject([
    { operator: "submit", changeSummary: "Add 4.", children: [3] },
    { operator: "minimize" },
  ]);
  const { best, resultNode } = await other.get("run");
  expect(await other.candidate("run", best.codeHash)).toBe(winner);
  expect(await other.candidate("run", resultNode.codeHash)).toBe("gain 1\ngain 4\n");
  expect(await other.node("run", 3)).toEqual({});
  await expect(other.addHint("run", { text: "late" })).rejects.toMatchObject({ code: "conflict" });
  expect(await other.stop("run")).toBe(false);
});

test("a resume keeps the minimal patch of an unchanged best node, and replaces that of a beaten one", async () => {
  const { owner, startRun, evaluations } = createFixture();
  const runOneExpansion = async (expansions, code, options = { minimal_patch: true }) => {
    const { finished } = await startRun({ expansions, options });
    await submitCode(owner, code);
    return finished;
  };
  const first = await runOneExpansion(1, "note\ngain 1\ngain 4\n");
  expect(first).toMatchObject({ status: "succeeded", resultNode: { nodeIndex: 2 } });
  evaluations.length = 0;
  const second = await runOneExpansion(2, "gain 2\n");
  expect(second.resultNode).toEqual({ ...first.resultNode, nodeIndex: 3 });
  expect(evaluations.map(({ source }) => source)).toEqual(["gain 2\n"]);
  const third = await runOneExpansion(3, "gain 9\nnote\n");
  expect(await owner.candidate("run", third.resultNode.codeHash)).toBe("gain 9\n");
  const view = await RunView.fromBatches(owner.events("run").batches());
  expect(view.nodes.map(({ children }) => children)).toEqual([[1, 2, 3], [], [], [4], []]);
  const fourth = await runOneExpansion(4, "gain 0\n", {});
  expect([fourth.bestNodeIndex, fourth.resultNode, fourth.minimization]).toEqual([3, undefined, undefined]);
});

test("invalid commands are rejected, and use no expansion", async () => {
  const { owner, startRun } = createFixture();
  const seed = "fixed\n// EVOLVE-BLOCK-START\ngain 1\n// EVOLVE-BLOCK-END\n";
  const { finished } = await startRun({ baseline_code: seed, expansions: 1 });
  const patch = "--- a/seed.js\n+++ b/seed.js\n@@ -3 +3 @@\n-gain 1\n+gain 3\n";
  for (const [request, message] of [
    [{}, "exactly one"],
    [{ code: seed, patch }, "exactly one"],
    [{ code: 1 }, "code"],
    [{ code: seed, parent: 7 }, "no node 7"],
    [{ code: seed.replace("fixed", "gain 5") }, "outside the EVOLVE-BLOCK"],
    [{ files: { a: "", b: "" } }, "one editable file"],
    [{ patch: "text" }, "no hunk"],
    [{ patch: patch.replace("gain 1", "gain 2") }, "does not apply"],
  ])
    await expect(owner.submitCandidate("run", request)).rejects.toThrow(message);
  await expect(owner.addHint("run", { text: " \n" })).rejects.toMatchObject({ code: "invalid_request" });
  await expect(owner.pruneNode("run", 0)).rejects.toThrow("the seed");
  await expect(owner.pruneNode("run", -1)).rejects.toMatchObject({ code: "invalid_request" });
  await expect(owner.pruneNode("unknown", 1)).rejects.toMatchObject({ code: "not_found" });

  const outcomes = await Promise.allSettled([1, 2].map(() => owner.submitCandidate("run", { patch })));
  expect(outcomes.toSorted((a, b) => a.status.localeCompare(b.status))).toMatchObject([
    { value: { iteration: 1 } },
    { reason: { code: "conflict" } },
  ]);
  expect(await finished).toMatchObject({ status: "succeeded", candidates: 2, bestNodeIndex: 1 });
});

test("a run without a proposer scores its additional seeds, whenever a submission arrives", async () => {
  const { owner, startRun } = createFixture();
  const { view, finished } = await startRun({ additional_seeds: ["gain 2\n", "gain 3\n"], expansions: 3 });
  await submitCode(owner, "gain 4\n");
  await finished;
  expect(view.nodes.map(({ score }) => score).sort()).toEqual([1, 2, 3, 4]);
});

describe.each(["puct", "openevolve"])("%s", (algorithm) => {
  test("after a resume, prompts have the hints and nothing of a pruned branch", async () => {
    const { owner, other, startRun } = createFixture();
    const first = await startRun({ algorithm });
    await submitCode(owner, "gain 2\n");
    await submitCode(owner, "gain 50 PRUNED\n", { summary: "PRUNED" });
    await submitCode(owner, "gain 60 PRUNED\n", { parent: 2 });
    await submitCode(owner, "gain 3\n");
    await submitCode(owner, "gain 50 PRUNED\n");
    expect(await other.pruneNode("run", 2)).toMatchObject({
      nodeIndexes: [2, 3, 5],
      best: { nodeIndex: 4, score: 3 },
    });
    await expect(submitCode(owner, "gain 7\n", { parent: 3 })).rejects.toThrow("is pruned");
    await expect(submitCode(owner, "gain 50 PRUNED\n")).rejects.toThrow("identical to a pruned node");
    expect(await other.addHint("run", { text: "Prefer odd gains." })).toEqual({ hintCount: 1 });
    await owner.stop("run", { suspend: true });
    await first.finished;

    const model = await startMockModel(({ index }) =>
      formatFencedResponse(`gain 2.${index}\n${"note\n".repeat(index)}`),
    );
    const options = { proposer: "model", crossover_ratio: 0.5, c_puct: algorithm === "puct" ? 5 : undefined };
    const { view, finished } = await startRun({ algorithm, llm: model.llm, expansions: 15, options });
    expect(await finished).toMatchObject({ status: "succeeded", bestNodeIndex: 4 });
    const prompts = model.requests.map(({ prompt }) => prompt);
    expect(
      prompts.filter((prompt) => prompt.includes("Prefer odd gains.") && !prompt.includes("PRUNED")),
    ).toHaveLength(10);
    expect(view.hints).toEqual(["Prefer odd gains."]);
    expect(view.best.nodeIndex).toBe(4);
    expect(view.nodes.filter(({ pruned }) => pruned).map(({ nodeIndex }) => nodeIndex)).toEqual([2, 3, 5]);
  });

  test("a prune also excludes the expansion in flight, and a submission does not wait for a worker", async () => {
    const { owner, startRun } = createFixture();
    const release = Promise.withResolvers();
    const parents = [];
    const propose = async ({ parent, iteration }) => {
      parents.push(parent.source);
      if (iteration === 2) await release.promise;
      return `gain ${[0, 50, 90][iteration] ?? 0}\n`;
    };
    const options = algorithm === "puct" ? { c_puct: 0 } : { islands: 1, exploitation_ratio: 1 };
    const { view, finished } = await startRun({ algorithm, expansions: 6, options }, propose);
    await expect.poll(() => parents, { interval: 5 }).toHaveLength(2);
    expect(await submitCode(owner, "gain 2\n")).toMatchObject({ nodeIndex: 2, accepted: false });
    await owner.pruneNode("run", 1);
    release.resolve();
    expect(await finished).toMatchObject({ bestNodeIndex: 2, candidates: 7 });
    expect(view.nodes[3]).toMatchObject({ score: 90, pruned: true, accepted: false });
    expect(parents.slice(1)).toEqual(["gain 50\n", "gain 2\n", "gain 2\n", "gain 2\n"]);
  });
});
