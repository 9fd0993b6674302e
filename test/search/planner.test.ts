import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, vi } from "vitest";
import { RunView } from "../../src/client/run-view.js";
import { applySearchDefaults } from "../../src/config/search-defaults.js";
import { GeneLibrary } from "../../src/genes/library/library.js";
import { getRunDirectoryPath } from "../../src/service/directories.js";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { readStream, startMockModel, useService } from "../support/service.js";

const service = useService();
const { program } = TASKS.javascript;
const respondWithWorse = ({ index }) => formatFencedResponse(program(-1 - index));
const isPlanRequest = ({ prompt }) => prompt.includes("Propose 3 ideas");
const formatIdeas = (...titles) =>
  titles.map((title, index) => `${index + 1}. ${title}: Apply it.`).join("\n");

async function createRun(writeProgram, writePlan, expansions, options = {}, fields = {}) {
  const [writer, planner] = [await startMockModel(writeProgram), await startMockModel(writePlan)];
  const body = createScriptRequest("javascript", {
    llm: writer.llm,
    planner: planner.llm,
    expansions,
    options: { c_puct: 0, repair_attempts: 0, ...options },
    ...fields,
  });
  return { body, writer, planner };
}

describe("the planner", () => {
  it("proposes ideas on a plateau, tries each on the best, and learns the one that succeeds", async () => {
    const { body, writer, planner } = await createRun(
      (call) => {
        if (call.prompt.includes("Beta: Apply it.")) return formatFencedResponse(program(5));
        return call.prompt.includes("Gamma: Apply")
          ? formatFencedResponse(program("oops"))
          : respondWithWorse(call);
      },
      [formatIdeas("Alpha", "Beta", "Gamma"), formatIdeas("Alpha", "Delta")],
      23,
      { gene_library: "ideas" },
      { search_id: "planned" },
    );
    body.planner = { ...body.planner, token: "planner-secret", price: { input: 1e4, output: 1e4 } };
    const { nodes, records, getEvents } = await service.run(body);

    expect(
      nodes
        .filter(({ ideaId }) => ideaId)
        .map((node) => [node.nodeIndex, node.ideaId, node.baseIndex ?? node.parentIndex]),
    ).toEqual([
      [11, 1, 0],
      [12, 2, 0],
      [13, 3, 12],
      [14, 1, 11],
      [15, 3, 12],
      [23, 4, 12],
    ]);
    expect(planner.requests[1].prompt).toMatch(
      /return 5;.*# Earlier ideas\n- Alpha → no gain.*\n- Beta → a new best.*5\n- Gamma → no gain, failed: Ref/s,
    );
    const view = await RunView.fromBatches([records]);
    expect(
      [...view.ideas.values()].map(({ title, outcome, nodeIndexes }) => [title, outcome, nodeIndexes]),
    ).toEqual([
      ["Alpha", "no_gain", [11, 14]],
      ["Beta", "improved", [12]],
      ["Gamma", "failed", [13, 15]],
      ["Delta", "no_gain", [23]],
    ]);
    expect(view.plans).toMatchObject(
      [0, 12].map((baseIndex) => ({ baseIndex, model: "planner", tokens: 15, cents: 15 })),
    );
    expect(getEvents("cost").at(-1)).toMatchObject({ tokens: 15 * (writer.requests.length + 2), cents: 30 });
    expect(
      readFileSync(join(getRunDirectoryPath(service.settings, "planned"), "request.json"), "utf8"),
    ).not.toContain("planner-secret");

    const { genes } = new GeneLibrary(join(service.settings.dataDir, "evolve-genes/ideas")).refresh().state;
    expect([...genes.keys()].filter((id) => id.startsWith("idea-"))).toEqual(["idea-beta"]);
    expect(nodes.map(({ geneId }) => geneId)).not.toContain("idea-beta");
    const later = await service.run({ ...body, search_id: undefined, planner: undefined, expansions: 20 });
    expect(later.nodes.map(({ geneId }) => geneId)).toContain("idea-beta");
  });

  it("makes one call for all workers, and none again on a resume", async () => {
    let isResumed = false;
    const { body, writer, planner } = await createRun(
      (call) =>
        call.prompt.includes("Apply it.") && !isResumed ? new Promise(() => {}) : respondWithWorse(call),
      () => formatIdeas("Alpha", "Beta", "Gamma"),
      10_000,
      {},
      { search_id: "suspended", workers: 3 },
    );
    const first = service.post("/runs", body).then(readStream);
    await vi.waitFor(
      () => expect(writer.requests.filter(({ prompt }) => prompt.includes("Apply it."))).toHaveLength(3),
      20_000,
    );
    await service.post("/runs/suspended/stop", { suspend: true });
    const { nodes } = await first;
    isResumed = true;
    const resumed = await service.run({ ...body, expansions: nodes.length + 3 });
    expect(resumed.nodes.flatMap(({ ideaId }) => ideaId ?? []).sort()).toEqual([1, 2, 3]);
    expect(planner.requests).toHaveLength(1);
  });

  it.each([
    ["prose", "I have no ideas."],
    ["code", formatFencedResponse("- x\n1. y")],
    ["an error", { status: 400 }],
  ])("loses only the call to a response that is %s", async (_name, response) => {
    const { body, writer, planner } = await createRun(respondWithWorse, () => response, 21);
    const { nodes, log } = await service.run(body);
    expect([nodes.filter(({ valid }) => valid).length, writer.requests.length]).toEqual([21, 21]);
    expect([planner.requests.length, log]).toEqual([2, expect.stringContaining("gave no ideas")]);
  });

  it("is replaced by the writer if its key is rejected", async () => {
    const { body } = await createRun(
      (call) => (isPlanRequest(call) ? formatIdeas("Alpha") : respondWithWorse(call)),
      () => ({ status: 401 }),
      11,
    );
    const { nodes, log, finished } = await service.run(body);
    expect([nodes[10].ideaId, finished.status]).toEqual([1, "succeeded"]);
    expect(log).toContain("replace planner");
  });

  it("is the last call if it spends the budget, and a resume tries its ideas", async () => {
    const fields = { search_id: "spent" };
    const writePlan = () => formatIdeas("Alpha");
    const { body, writer } = await createRun(
      respondWithWorse,
      writePlan,
      12,
      { max_tokens: 15 * 11 },
      fields,
    );
    expect((await service.run(body)).finished.stopReason).toBe("max_tokens");
    expect(writer.requests).toHaveLength(10);
    await service.run({ ...body, options: { ...body.options, max_tokens: 1000 } });
    expect(writer.requests[10].prompt).toContain("Alpha: Apply it.");
  });

  it("sees hints, and counts toward the budget", async () => {
    const writeProgram = async (call) => {
      if (call.index === 0) await service.post("/runs/hinted/hints", { text: "Avoid recursion." });
      return respondWithWorse(call);
    };
    const { body, planner } = await createRun(
      writeProgram,
      () => formatIdeas("Alpha"),
      50,
      { max_tokens: 15 * 12 },
      { search_id: "hinted" },
    );
    const { nodes, finished } = await service.run(body);
    expect([nodes.length, finished.stopReason]).toEqual([11, "max_tokens"]);
    expect(planner.requests[0].prompt).toContain("Avoid recursion.");
  });
});

describe("tuning within an expansion", () => {
  const runWithDelay = async (options, fields = {}) => {
    const { llm, requests } = await startMockModel(({ index }) =>
      sleep(5, formatFencedResponse(program([0.5, -1000.5][index]))),
    );
    return {
      requests,
      ...(await service.run(createScriptRequest("javascript", { llm, expansions: 2, options, ...fields }))),
    };
  };

  it("improves a new best with no call and no expansion, and leaves other nodes alone", async () => {
    const { nodes, requests } = await runWithDelay({ tune_time_ratio: 1e5, target_score: 1e300 });
    expect(nodes.map(({ tuning }) => tuning?.untunedScore)).toEqual([0.5, undefined]);
    expect(nodes[0].score).toBeGreaterThan(0.5);
    expect(requests).toHaveLength(2);
    expect(requests[1].prompt).toContain(`return ${nodes[0].score}`);
  });

  it.each([
    ["calls are fast", { tune_time_ratio: 0.01 }, {}],
    ["it is not requested", {}, {}],
    [
      "scores are noisy",
      { tune_time_ratio: 1e5 },
      {
        script:
          "export default ({ value }) => ({ valid: true, metrics: { score: value([]) + Date.now() / 1e13 + Math.random() / 1e3 } });",
      },
    ],
  ])("is skipped if %s", async (_name, options, fields) => {
    const { nodes } = await runWithDelay(options, fields);
    expect(nodes.map(({ valid, tuning }) => [valid, tuning])).toEqual(Array(2).fill([true, undefined]));
  });
});

it("scores additional seeds first, with no call, and drafts from the first seed", async () => {
  const { llm, requests } = await startMockModel(respondWithWorse);
  const additional_seeds = [program(7), program("oops")];
  const { nodes } = await service.run(
    createScriptRequest("javascript", {
      llm,
      additional_seeds,
      expansions: 4,
      options: { drafts: 1, c_puct: 0 },
    }),
  );
  expect(nodes.map(({ operator, score }) => [operator, score])).toEqual([
    ["seed", 7],
    ["seed", null],
    ["draft", -1],
    ["rewrite", -2],
  ]);
  expect(requests.map(({ prompt }) => /return ([\d.]+);/.exec(prompt)[1])).toEqual(["0.1", "7"]);
});

it("gives a search with a model drafts, ideas and tuning, unless it sets them", () => {
  const llm = { url: "http://127.0.0.1:1/" };
  expect(applySearchDefaults({ llm, expansions: 100 }).options).toEqual({
    drafts: 8,
    ideas: 3,
    tune_time_ratio: 1,
  });
  expect(applySearchDefaults({ llm, options: { ideas: 0 } }).options).toMatchObject({ drafts: 0, ideas: 0 });
  expect(applySearchDefaults({ expansions: 100 }).options).toBeUndefined();
});
