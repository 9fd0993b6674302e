import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { GeneLibrary } from "../../src/genes/library/library.js";
import { sha256 } from "../../src/util/hash.js";
import { createRandom } from "../../src/util/random.js";
import { startServiceProcess } from "../support/process.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, readStream, startMockModel, useService } from "../support/service.js";
import { createGene, createLibraryFixture, DAY_MS } from "./support.js";

const service = useService();
const { program } = TASKS.javascript;
const respondWithBetter = ({ index }) => formatFencedResponse(program(1 + index), "Memoize `value()`.");
const respondWithWorse = ({ index }) => formatFencedResponse(program(-1 - index));
const isRefinement = ({ prompt }) => prompt.startsWith("You revise a tactic");
const getLibraryDirectory = (name, dataDir = service.settings.dataDir) => join(dataDir, "evolve-genes", name);
const readLibraryState = (...location) => new GeneLibrary(getLibraryDirectory(...location)).refresh().state;
const readLogEntries = (name, type) =>
  readFileSync(join(getLibraryDirectory(name), "audit.jsonl"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line))
    .filter((entry) => entry.type === type);

async function runSearch(script, expansions, options = {}, fields = {}) {
  const { llm, requests } = await startMockModel(script);
  const body = createScriptRequest("javascript", {
    llm,
    expansions,
    options: { c_puct: 0, ...options },
    ...fields,
  });
  const stream = await service.run(body);
  return { ...stream, body, requests, prompts: requests.map(({ body }) => body.messages[1].content) };
}

describe("without a library", () => {
  it("optimizes while the score rises, reuses successful changes, and stores nothing", async () => {
    const { nodes, prompts } = await runSearch(respondWithBetter, 40);
    expect(new Set(nodes.map(({ operator, signals }) => `${operator} ${signals}`))).toEqual(
      new Set(["rewrite improving"]),
    );
    expect(prompts[0]).not.toContain("# A tactic");
    const tacticPrompt = prompts[nodes.findIndex(({ geneId }) => geneId)];
    expect(tacticPrompt).toMatch(/return \d+;.*Result.*# A tactic.*\n- .*Answer with a rewrite.$/s);
    expect(nodes.map(({ geneId }) => geneId)).toContain("learned-use-caching");
    expect(existsSync(join(service.settings.dataDir, "evolve-genes"))).toBe(false);
  });

  it("uses no bundled gene by default, except one that a capsule triggers", async () => {
    const capsules = [{ id: "stuck", trigger: ["long_plateau"], genes: ["change-the-method"] }];
    const { nodes, requests } = await runSearch(respondWithWorse, 50, { capsules });
    expect(nodes.slice(0, 30).filter(({ geneId }) => geneId)).toEqual([]);
    expect(new Set(nodes.flatMap(({ geneId }) => geneId ?? []))).toEqual(new Set(["change-the-method"]));
    expect(requests).toHaveLength(50);
  });

  it("uses no gene under strategy off, whatever else is given", async () => {
    const { nodes, prompts } = await runSearch(respondWithWorse, 30, {
      strategy: "off",
      gene_library: "off",
    });
    expect(nodes.filter((node) => node.geneId ?? node.signals ?? node.baseIndex)).toEqual([]);
    expect(prompts.join()).not.toContain("# A tactic");
    expect(existsSync(getLibraryDirectory("off"))).toBe(false);
  });

  it.each([
    [{ strategy: "off", gene_library: "unused" }, 'not used under strategy "off"'],
    [{ proposer: "tuner", genes: [createGene("a")] }, "not used by the tuner"],
    [{ genes: [createGene("a"), createGene("b", { signals_match: ["slow"] })] }, "no run uses them: b."],
  ])("warns of genes that it will not use: %j", async (options, warning) => {
    expect((await runSearch(respondWithBetter, 1, options)).log).toContain(warning);
  });

  it("excludes repair when the same error recurs", async () => {
    const script = ({ index }) => formatFencedResponse(program(`oops${index}`));
    const { nodes } = await runSearch(script, 30, { strategy: "repair-only" });
    const repairs = nodes.slice(1).map(({ geneId }) => (/cause|edges/.test(geneId) ? "R" : "."));
    expect(nodes[1].signals).toEqual(["error:ReferenceError", "error", "improving"]);
    expect(repairs.join("")).toContain("RRR.");
    expect(repairs.join("")).not.toContain("RRRR");
  });

  it("signals a duplicate candidate", async () => {
    const { nodes } = await runSearch([formatFencedResponse(program(0))], 3);
    expect(nodes.map(({ signals }) => signals.includes("duplicate"))).toEqual([false, false, true]);
  });

  it("takes a user's gene, keeps its name through a repair, and runs no validation", async () => {
    const markerPath = join(createTempDirectory(), "ran");
    const genes = [
      createGene("mine", { validation: [`touch ${markerPath}`], constraints: { max_files: 1 }, extra: {} }),
    ];
    const script = ({ index }) => formatFencedResponse(program(index % 2 ? -index : "oops"));
    const { nodes, prompts } = await runSearch(script, 40, { genes, repair_attempts: 1 });
    const node = nodes.find(({ geneId }) => geneId === "mine");
    expect([node.valid, existsSync(markerPath)]).toEqual([true, false]);
    expect(prompts[2 * (node.nodeIndex - 1)]).toContain("\n- Try mine.\n");
  });

  it.each([
    [{ strategy: "wild" }, /options.strategy must be one of auto/],
    [{ gene_library: "../up" }, /options.gene_library must be 1 to 64/],
    [{ genes: [createGene("a", { strategy: [] })] }, /genes\[0\].strategy is required/],
    [{ genes: [createGene("a", { strategy: ["x".repeat(1001)] })] }, /genes\[0\].strategy\[0\] is invalid/],
  ])("rejects %#: a bad option", async (options, message) => {
    const body = createScriptRequest("javascript", { llm: { url: "http://127.0.0.1:1/" }, options });
    expect(await service.postForError("/runs", body)).toMatchObject({
      status: 400,
      message: expect.stringMatching(message),
    });
  });

  it("makes the same choices when it is resumed", async () => {
    const script = (call) => {
      const prompt = call.prompt.replace(/; evaluated in .*? s\b/g, "");
      if (prompt.includes("Propose 3 ideas"))
        return `1. Idea ${sha256(prompt)}\n2. Another ${sha256(prompt)}`;
      const random = createRandom(sha256(prompt));
      return formatFencedResponse(
        program(random() < 0.2 ? "oops" : (random() / 9.9).toFixed(6)),
        "Add restarts.",
      );
    };
    const { nodes, body } = await runSearch(script, 60, {
      strategy: "balanced",
      repair_attempts: 1,
      ideas: 3,
    });
    const resumed = [];
    let resume_from_sequence = 0;
    for (const expansions of [7, 45, 60]) {
      const execution = await service.run({
        ...body,
        search_id: "resumed",
        expansions,
        resume_from_sequence,
      });
      resumed.push(...execution.nodes);
      resume_from_sequence = execution.records.at(-1).sequence;
    }
    expect(resumed).toEqual(nodes);
    expect(nodes.some(({ ideaId }) => ideaId)).toBe(true);
    expect(nodes.some(({ baseIndex }) => baseIndex)).toBe(true);
  });
});

describe("with a library", () => {
  it("logs each use, and offers what it learned to its own later runs alone", async () => {
    const { nodes } = await runSearch(respondWithBetter, 12, { gene_library: "first", strategy: "harden" });
    expect(readLogEntries("first", "used")).toMatchObject(
      nodes.map(({ nodeIndex: node, geneId, signals }) => ({
        format: 1,
        node,
        gene: geneId,
        signals,
        outcome: "success",
      })),
    );
    const getUsedGeneIds = async (gene_library) =>
      (await runSearch(respondWithWorse, 30, { gene_library })).nodes.map(({ geneId }) => geneId);
    expect(await getUsedGeneIds("first")).toContain("learned-use-caching");
    expect(await getUsedGeneIds("second")).not.toContain("learned-use-caching");
  });

  it("leaks nothing of a held-out failure into signals, prompts or the log", async () => {
    const script = ({ index }) =>
      formatFencedResponse(
        `export function value(cases) { throw new Error("Timed out: " + "HELD".repeat(cases.length)); } // ${index}`,
      );
    const scorecard = createScriptScorecard(createSplit(1, 2, 0));
    const { nodes, prompts } = await runSearch(script, 4, { gene_library: "held" }, { scorecard });
    expect([nodes[0].error, nodes[1].signals]).toEqual([
      expect.stringContaining("HELDHELD"),
      ["error", "improving"],
    ]);
    expect(prompts.join() + JSON.stringify(readLogEntries("held", "used"))).not.toContain("HELD");
  });

  it("counts no failure for a model that is down, or an expansion that is cancelled", async () => {
    const script = async ({ index }) => {
      if (index < 2) return { status: 500 };
      if (index === 2) return formatFencedResponse(program(0));
      await service.post("/runs/outage/stop", {});
      return new Promise(() => {});
    };
    const { nodes } = await runSearch(
      script,
      9,
      { gene_library: "outage", model_retries: 0 },
      { search_id: "outage" },
    );
    expect(nodes.map(({ valid }) => valid)).toEqual([false, false, true, false]);
    expect(readLogEntries("outage", "used")).toMatchObject([{ node: 3, outcome: "failure" }]);
  });

  it("offers no dormant gene, and says so if all are", async () => {
    const { clock, library } = createLibraryFixture([], getLibraryDirectory("idle"));
    clock.now -= 61 * DAY_MS;
    library.record([...library.state.genes.keys()].map((gene) => ({ type: "woken", gene })));
    const { nodes, log } = await runSearch(respondWithWorse, 2, { gene_library: "idle" });
    expect(nodes.map(({ geneId }) => geneId)).toEqual([undefined, undefined]);
    expect(log).toContain("evolve genes wake --library idle");
  });

  it("has a gene that failed 5 times rewritten once, across concurrent runs, and counts the tokens", async () => {
    createLibraryFixture([createGene("weak")], getLibraryDirectory("refined")).recordUses("weak", "-----");
    const script = (call) =>
      isRefinement(call) ? "Here:\n1. Be **bolder**.\n2. Then check." : respondWithBetter(call);
    const runs = await Promise.all(
      [1, 2, 3].map(() => runSearch(script, 4, { gene_library: "refined" }, { workers: 2 })),
    );
    const [refinement, ...others] = runs.flatMap(({ requests }) => requests.filter(isRefinement));
    expect([refinement.prompt.includes("Try weak."), refinement.prompt.includes("value"), others]).toEqual([
      true,
      false,
      [],
    ]);
    for (const { getEvents, requests } of runs)
      expect(getEvents("cost").at(-1).tokens).toBe(15 * requests.length);
    expect(readLibraryState("refined").genes.get("weak").strategy).toEqual(["Be bolder.", "Then check."]);
  });

  it("keeps a gene whose rewrite is code, and counts the tokens toward the budget", async () => {
    createLibraryFixture([createGene("weak")], getLibraryDirectory("budget")).recordUses("weak", "-----");
    const script = (call) => (isRefinement(call) ? "- Set x = f(y)" : respondWithBetter(call));
    const { nodes, finished } = await runSearch(script, 9, { gene_library: "budget", max_tokens: 30 });
    expect([nodes.length, finished.stopReason]).toEqual([1, "max_tokens"]);
    expect(readLibraryState("budget").genes.get("weak")).toMatchObject({
      strategy: ["Try weak."],
      consecutiveFailures: 0,
    });
  });

  it("on a resume logs what a crash left out, once, and nothing in another library", async () => {
    const { body, records } = await runSearch(
      respondWithBetter,
      5,
      { gene_library: "truncated", strategy: "harden" },
      { search_id: "truncated" },
    );
    const log = join(getLibraryDirectory("truncated"), "audit.jsonl");
    writeFileSync(log, readFileSync(log, "utf8").slice(0, -20));
    expect(readLibraryState("truncated").total.successes).toBe(4);
    const second = await service.run({
      ...body,
      expansions: 7,
      resume_from_sequence: records.at(-1).sequence,
    });
    const options = { ...body.options, gene_library: "other" };
    await service.run({
      ...body,
      options,
      expansions: 8,
      resume_from_sequence: second.records.at(-1).sequence,
    });
    expect([
      readLibraryState("truncated").total.successes,
      readLibraryState("other").total.successes,
    ]).toEqual([7, 1]);
  });

  it.each([
    ["gene_library", "dropped", "replacement", "used the gene library dropped, and now continues without it"],
    ["genes", [createGene("mine")], [createGene("other")], "without genes that it used: mine."],
  ])("a resume inherits %s, and warns if it is replaced", async (option, value, replacement, warning) => {
    const { body } = await runSearch(
      respondWithBetter,
      6,
      { [option]: value },
      { search_id: `drops-${option}` },
    );
    const omitted = { ...body.options, [option]: undefined };
    expect((await service.run({ ...body, options: omitted, expansions: 7 })).log).not.toContain("without");
    const options = { ...body.options, [option]: replacement };
    expect((await service.run({ ...body, options, expansions: 8 })).log).toContain(warning);
  });

  it.each([
    ["unreadable", (log) => mkdirSync(log), /can't be read: EISDIR/],
    ["newer", (log) => writeFileSync(log, '{"format":2}\n'), /format 2; upgrade/],
    ["unwritable", (log) => symlinkSync(join(log, "../gone/log"), log), /can't be written: ENOENT/],
  ])(
    "continues if it is %s, and logs the uses on a resume after it is fixed",
    async (name, corruptLog, warning) => {
      const log = join(getLibraryDirectory(name), "audit.jsonl");
      mkdirSync(getLibraryDirectory(name), { recursive: true });
      corruptLog(log);
      const first = await runSearch(
        respondWithBetter,
        4,
        { gene_library: name, strategy: "harden" },
        { search_id: name },
      );
      expect([first.finished.status, first.nodes.filter(({ geneId }) => geneId).length]).toEqual([
        "succeeded",
        4,
      ]);
      expect(first.getEvents("log").map(({ message }) => message)).toEqual([expect.stringMatching(warning)]);
      rmSync(getLibraryDirectory(name), { recursive: true });
      await service.run({ ...first.body, expansions: 5 });
      expect(readLibraryState(name).total).toEqual({ successes: 5, failures: 0 });
    },
  );

  it("continues with its state if it is removed during a run, and counts each use once", async () => {
    const [originalPath, movedPath] = [getLibraryDirectory("moved"), join(createTempDirectory(), "away")];
    createLibraryFixture([createGene("proven")], originalPath).recordUses("proven", "+".repeat(20));
    const script = (call) => {
      if (call.index === 2) renameSync(originalPath, movedPath);
      return respondWithBetter(call);
    };
    const { body, nodes, log } = await runSearch(
      script,
      10,
      { gene_library: "moved", strategy: "harden" },
      { search_id: "moved" },
    );
    expect(log).toContain("The run continues");
    expect(nodes.slice(3).map(({ geneId }) => geneId)).toContain("proven");
    renameSync(movedPath, originalPath);
    await service.run({ ...body, expansions: 11 });
    expect(readLibraryState("moved").total.successes).toBe(31);
  });

  it("loses nothing when two services share it and one is killed", async () => {
    const dataDir = createTempDirectory();
    const [survivor, killedService] = await Promise.all([
      startServiceProcess({ dataDir }),
      startServiceProcess({ dataDir }),
    ]);
    let isKilled = false;
    const { llm, requests } = await startMockModel(respondWithBetter);
    const stalledModel = await startMockModel((call) =>
      call.index < 25 || isKilled ? respondWithBetter(call) : new Promise(() => {}),
    );
    const body = createScriptRequest("javascript", {
      llm,
      expansions: 60,
      workers: 3,
      options: { gene_library: "both", strategy: "harden" },
    });
    const killedRunBody = { ...body, llm: stalledModel.llm, search_id: "killed" };
    const runs = [survivor.run(body), survivor.run(body)];
    const interruptedStream = killedService
      .post("/runs", killedRunBody)
      .then(readStream)
      .catch(() => {});
    await vi.waitFor(() => expect(stalledModel.requests.length).toBeGreaterThan(20), {
      timeout: 30_000,
      interval: 2,
    });
    killedService.child.kill("SIGKILL");
    await Promise.all([killedService.exited, interruptedStream, ...runs]);
    isKilled = true;
    await readStream(await survivor.post("/runs", killedRunBody));
    const { total, lastNodeByRun: lastNodes, damagedLines } = readLibraryState("both", dataDir);
    expect(requests.length).toBeGreaterThanOrEqual(120);
    expect([total.successes + total.failures, [...lastNodes.values()], damagedLines]).toEqual([
      180,
      [60, 60, 60],
      0,
    ]);
  });
});
