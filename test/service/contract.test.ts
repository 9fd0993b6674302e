import { join } from "node:path";
import { afterAll, describe, expect, test } from "vitest";
import { Client } from "../../src/client/index.js";
import { packFolder, Refusal } from "../../src/index.js";
import { LocalService } from "../../src/service/local.js";
import { sha256 } from "../../src/util/hash.js";
import { checkInvariants } from "../support/invariants.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";

const server = useService();
const { program } = TASKS.javascript;
let localService: LocalService | undefined;
afterAll(() => localService?.[Symbol.asyncDispose]());

const IMPLEMENTATIONS = {
  LocalService() {
    const dataDir = join(server.settings.dataDir, "local");
    localService ??= new LocalService({
      ...server.settings,
      dataDir,
      candidateDir: join(dataDir, "candidates"),
    });
    return localService;
  },
  Client: () => new Client({ url: server.url, token: server.settings.token }),
};

/** A request whose only expansion improves the score from 0.1 to 0.9. */
async function createImprovingRequest(fields = {}) {
  const { llm } = await startMockModel([formatFencedResponse(program(0.9))]);
  const scorecard = createScriptScorecard(createSplit(0, 2, 2));
  return createScriptRequest("javascript", {
    llm: { ...llm, model: "mock" },
    scorecard,
    expansions: 1,
    ...fields,
  });
}

async function expectRefusal(promise, code, status) {
  const error = await promise.catch((reason) => reason);
  expect(error).toBeInstanceOf(Refusal);
  expect(error).toMatchObject({ code, status });
}

describe.each(Object.entries(IMPLEMENTATIONS))("%s", (_name, getService) => {
  test("a run can be read after its search, with its metric, and then deleted", async () => {
    const service = getService();
    const metric = { name: "error", direction: "minimize" };
    const run = service.search(await createImprovingRequest({ score_metric: metric }));
    const records = await Array.fromAsync(run);
    checkInvariants(records);
    expect(records[0].event).toMatchObject({ type: "search_started", metric });

    const summary = await service.get(run.id);
    expect(summary).toMatchObject({ status: "succeeded", metric, models: ["mock"], best: { score: 0.9 } });
    expect(await service.list()).toContainEqual(summary);
    expect(await Array.fromAsync(service.events(run.id, { after: 2 }))).toEqual(records.slice(2));
    expect(await service.candidate(run.id, summary.best.codeHash)).toBe(program(0.9));
    expect(await service.getCandidateFiles(run.id, summary.best.codeHash)).toEqual({
      files: { main: program(0.9) },
    });
    expect(await service.getTask(run.id)).toMatchObject({
      criteria: [{ id: "score", direction: "maximize" }],
    });
    await expectRefusal(service.getTask("absent"), "not_found", 404);
    expect(await service.node(run.id, 1)).toEqual({});
    await expectRefusal(service.node(run.id, 2), "not_found", 404);

    await service.delete(run.id);
    await expectRefusal(service.get(run.id), "not_found", 404);
  });

  test("a run takes hints, submissions and prunes", async () => {
    const service = getService();
    const run = service.search(createScriptRequest("javascript", { options: { proposer: "none" } }));
    for await (const { event } of run) {
      if (event.type !== "seeded") continue;
      expect(await service.addHint(run.id, { text: "Aim high." })).toEqual({ hintCount: 1 });
      expect(await service.submitCandidate(run.id, { code: program(0.9), wait: true })).toMatchObject({
        node: { nodeIndex: 1, score: 0.9, accepted: true },
      });
      expect(await service.pruneNode(run.id, 1)).toMatchObject({ nodeIndexes: [1], best: { nodeIndex: 0 } });
      await expectRefusal(service.pruneNode(run.id, 2), "not_found", 404);
      await expectRefusal(
        service.submitCandidate(run.id, { files: { "a.js": null } }),
        "invalid_request",
        400,
      );
      await service.stop(run.id, { finish: true });
    }
    expect(await service.get(run.id)).toMatchObject({ stopReason: "finish", best: { nodeIndex: 0 } });
    await expectRefusal(service.addHint(run.id, { text: "Too late." }), "conflict", 409);
  });

  test("stop suspends a running run, and a search with its id resumes it", async () => {
    const service = getService();
    const { llm } = await startMockModel(() => new Promise(() => {}));
    const request = await createImprovingRequest({ search_id: "suspended" });
    for await (const { event } of service.search({ ...request, llm })) {
      if (event.type !== "selected") continue;
      expect(await service.health()).toMatchObject({ status: "healthy", running: "1" });
      await expectRefusal(Array.fromAsync(service.search(request)), "already_running", 409);
      expect(await service.stop("suspended", { reason: "test", suspend: true })).toBe(true);
    }
    expect(await service.get("suspended")).toMatchObject({ status: "stopped", stopReason: "test" });
    expect(await service.stop("suspended")).toBe(false);
    await expectRefusal(
      Array.fromAsync(service.search({ ...request, script: "changed" })),
      "resume_mismatch",
      409,
    );
    expect((await Array.fromAsync(service.search(request))).at(-1).event).toMatchObject({
      status: "succeeded",
      bestNodeIndex: 1,
    });
  });

  test("leaving the loop stops the run", async () => {
    const service = getService();
    const { llm } = await startMockModel(() => new Promise(() => {}));
    const run = service.search(createScriptRequest("javascript", { llm }));
    for await (const _record of run) break;
    await expect.poll(async () => (await service.get(run.id)).status, { timeout: 30_000 }).toBe("stopped");
  });

  test("a probe scores a seed that reads an uploaded bundle", async () => {
    const service = getService();
    const { hash, stream } = await packFolder(createTempDirectory({ "goal.js": "export const goal = 0.5;" }));
    expect(await service.hasBundle(hash)).toBe(false);
    await expectRefusal(service.putBundle(hash, new Uint8Array(1024)), "invalid_request", 400);
    await service.putBundle(hash, stream());
    expect(await service.hasBundle(hash)).toBe(true);
    const script = `import { goal } from "./goal.js";
      export default (candidate) => ({ valid: true, metrics: { score: goal + candidate.value() } });`;
    const request = createScriptRequest("javascript", { script, workspace_bundle: hash });
    expect(await service.probe(request)).toMatchObject({ baseline: 0.6, flat: false });
  });

  test("a change gets a verdict, without its edits to other files", async () => {
    const service = getService();
    const taskFiles = { seed: "/task/seed.js", imported: false };
    const request = createScriptRequest("javascript", { task_files: taskFiles });
    const files = { "seed.js": program(0.4), "evaluator.js": "" };
    expect(await service.verify({ request, files })).toMatchObject({
      ...{ verdict: "improved", seedValue: 0.1, resultValue: 0.4 },
      ignoredPaths: ["evaluator.js"],
    });
    await expectRefusal(service.verify({ request, patch: "no patch" }), "invalid_request", 400);
    await expectRefusal(service.verify({ request }), "invalid_request", 400);
  });

  test("a promoted run becomes a target that can be read, paused, reported on and rolled back", async () => {
    const service = getService();
    const run = service.search(await createImprovingRequest());
    await Array.fromAsync(run);
    expect(await service.promote("live", { search_id: run.id })).toMatchObject({
      outcome: "promoted",
      target: { current: 1 },
    });
    expect((await service.listTargets()).targets).toMatchObject([{ name: "live" }]);
    expect(await service.getCurrentProgram("live")).toEqual({
      code: program(0.9),
      hash: sha256(program(0.9)),
      generation: 1,
    });
    expect(await service.getGenerationSource("live", 0)).toBe(program(0.1));
    await expectRefusal(service.approvePromotion("live", { hold: 1, by: "test" }), "conflict", 409);

    expect(await service.setTargetPaused("live", true, { reason: "test" })).toMatchObject({ paused: true });
    await expectRefusal(service.promote("live", { search_id: run.id }), "paused", 409);
    expect(await service.setTargetPaused("live", false)).toMatchObject({ paused: false });
    expect(await service.submitReport("live", { generation: 1, uses: 1 })).toMatchObject({
      current: 1,
      rolledBack: false,
    });
    const { current, head } = await service.rollBackTarget("live");
    expect(current).toBe(0);
    expect((await service.listDecisions("live")).decisions.map(({ type }) => type).join(" ")).toBe(
      "created promoted paused rejected resumed rollback",
    );
    await expectRefusal(service.listDecisions("absent"), "not_found", 404);
    expect(await service.verifyTarget("live", { head: head.hash })).toMatchObject({ ok: true });
    expect(await service.verifyTarget("live", { head: "0".repeat(64) })).toMatchObject({ ok: false });
  });

  test("invalid arguments and unknown names are rejected", async () => {
    const service = getService();
    await expectRefusal(Array.fromAsync(service.search({ workers: 0 })), "invalid_request", 400);
    await expectRefusal(service.get("../outside"), "invalid_request", 400);
    await expectRefusal(service.delete("../outside"), "invalid_request", 400);
    await expectRefusal(service.hasBundle("short"), "invalid_request", 400);
    await expectRefusal(service.getTarget("Not a name"), "invalid_request", 400);
    await expectRefusal(service.submitReport("live", { generation: -1 }), "invalid_request", 400);
    await expectRefusal(Array.fromAsync(service.events("absent")), "not_found", 404);
    await expectRefusal(service.getTarget("absent"), "not_found", 404);
    await expectRefusal(service.promote("absent", { search_id: "absent" }), "not_found", 404);
  });
});
