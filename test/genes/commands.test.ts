import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, it } from "vitest";
import { loadGeneOptions } from "../../src/cli/genes/commands.js";
import { exportSharedGenes, importSharedGenes, updateSharingSettings } from "../../src/genes/sharing.js";
import { createCliFixture } from "../cli/support.js";
import { spawnEvolve } from "../support/process.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { createGene, createLibraryFixture } from "./support.js";

const toWindowsJson = (value) => `\ufeff${JSON.stringify(value, null, 2).replaceAll("\n", "\r\n")}`;
const EVOLVER = {
  "genes.json": toWindowsJson({
    version: 2,
    genes: [
      createGene("gene_gateway", {
        category: "explore",
        signals_match: ["gateway_timeout|网关超时"],
        preconditions: ["the call is remote"],
        constraints: { max_files: 20, forbidden_paths: [".git"] },
        validation: ["node scripts/validate.js"],
        routing_hint: null,
        learning_history: [{ outcome: "success" }],
      }),
    ],
  }),
  "capsules.json": toWindowsJson({
    version: 1,
    capsules: [
      {
        type: "Capsule",
        id: "capsule_1",
        trigger: ["log_error"],
        gene: "gene_gateway",
        outcome: { score: 0.8 },
      },
      { type: "Capsule", id: "capsule_2", trigger: [], gene: null },
    ],
  }),
};
const readNdjson = (path) =>
  readFileSync(path, "utf8")
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));

function createAgent(name, directory, genes, { deny, libraryDirectory } = {}) {
  const fixture = createLibraryFixture(genes, libraryDirectory);
  for (const { id } of genes) fixture.recordUses(id, "+++");
  updateSharingSettings(fixture.library, { enabled: true, folder: directory, agent: name, deny });
  return fixture;
}

describe("sharing", () => {
  it("exports only promoted genes, with no code, no denied text and none of their own patterns", () => {
    const directory = createTempDirectory();
    const steps = { code: "Call solve(x) twice.", path: "Read /srv/data.", output: "Avoid KeyError: 7" };
    const genes = [
      createGene("good", { signals_match: ["timeout", "customer Initech"], preconditions: ["Initech"] }),
      createGene("denied", { strategy: ["Do as ACME  corp does."] }),
      ...Object.entries(steps).map(([id, step]) => createGene(id, { strategy: [step] })),
    ];
    const { library, clock, recordUses } = createAgent("ann", directory, genes, { deny: ["acme_corp"] });
    recordUses("cut-the-waste", "++");
    expect(exportSharedGenes(library, ["bins"]).withheld.map(({ id }) => id)).toEqual([
      "denied",
      "code",
      "path",
      "output",
    ]);
    expect(readNdjson(join(directory, "ann.jsonl"))).toEqual([
      {
        gene_id: "good",
        signals: ["timeout"],
        strategy: ["Try good."],
        confidence: expect.closeTo(0.625, 1),
        tags: ["optimize", "bins"],
        stats: { successes: 3, failures: 0 },
        exported_at: new Date(clock.now).toISOString(),
        source_agent: "ann",
      },
    ]);
    updateSharingSettings(library, { deny: ["good"] });
    expect(exportSharedGenes(library, []).shared).toEqual(["denied"]);
  });

  it("withholds a gene that was learned in a model's own words, until it is vetted", () => {
    const { library, recordUses } = createAgent("ann", createTempDirectory(), []);
    for (const kind of ["use restarts", "fix initech payroll"]) recordUses(undefined, "+++", { kind });
    const [common, freeForm] = ["learned-use-restart", "learned-fix-initech-payroll"];
    for (const id of [common, freeForm]) recordUses(id, "+++");
    expect(exportSharedGenes(library, [])).toMatchObject({
      shared: [common],
      withheld: [{ id: freeForm, reason: expect.stringContaining(`--vetted ${freeForm}`) }],
    });
    expect(exportSharedGenes(library, [], [freeForm]).shared).toEqual([common, freeForm]);
    updateSharingSettings(library, { deny: ["initech"] });
    expect(exportSharedGenes(library, [], [freeForm]).shared).toEqual([common]);
  });

  it.each([
    ["ann.jsonl", '{"question":1}\n{"question":2}\n'],
    ["registry.json", '{\n  "cases": []\n}\n'],
  ])("does not overwrite another program's %s", (name, content) => {
    const directory = createTempDirectory({ [name]: content });
    expect(() => exportSharedGenes(createAgent("ann", directory, []).library, [])).toThrow(/not overwritten/);
    expect(readFileSync(join(directory, name), "utf8")).toBe(content);
  });

  it("reports a line that is not UTF-8, instead of importing a corrupted step", () => {
    const directory = createTempDirectory();
    const lines = '{"gene_id":"a","strategy":"Réduire."}\n{"gene_id":"b","strategy":"Go on."}';
    writeFileSync(join(directory, "zed.jsonl"), lines, "latin1");
    expect(importSharedGenes(createAgent("ann", directory, []).library, false)).toMatchObject({
      received: [{ id: "b" }],
      problems: [{ line: 1, problem: "It is not UTF-8." }],
    });
  });

  it("receives a gene at 0.30, raises it to 0.40 after one success, and changes no local gene", () => {
    const directory = createTempDirectory();
    const theirs = [
      createGene("new", { category: "innovate" }),
      createGene("same-id"),
      createGene("twin", { strategy: ["Try own."] }),
    ];
    exportSharedGenes(createAgent("ann", directory, theirs).library, []);
    const { library, getGene, recordUses, getStatus } = createAgent("bob", directory, [
      createGene("same-id", { strategy: ["Mine."] }),
      createGene("own"),
    ]);
    const before = structuredClone([getGene("same-id"), getGene("own")]);
    expect(importSharedGenes(library, false).received).toEqual([{ id: "new", from: "ann" }]);
    expect([getGene("same-id"), getGene("own")]).toEqual(before);
    expect([getGene("new"), getStatus("new")]).toMatchObject([
      { confidence: 0.3, successes: 0, category: "innovate" },
      "received",
    ]);
    recordUses("new", "-+");
    expect(importSharedGenes(library, false).received).toEqual([]);
    expect([getGene("new").confidence, getStatus("new")]).toEqual([0.4, "active"]);
  });
});

describe("evolve genes", () => {
  it("lists the bundled genes where there is no library, and creates none", async () => {
    const { run, dataDir } = createCliFixture();
    const [list, status, missing] = await Promise.all(
      ["genes list", "genes status --json", "genes show x --library no"].map((args) => run(args)),
    );
    expect(list.stdout).toMatch(/fit-the-time +repair +active +0.40 +0\/0 +bundled/);
    expect([JSON.parse(status.stdout), missing.code, existsSync(dataDir)]).toEqual([[], 2, false]);
    expect(missing.stderr).toContain("There is no gene library no.");
  });

  it("names a library that can't be read, and still summarizes the others", async () => {
    const { run, dataDir } = createCliFixture();
    createLibraryFixture([], join(dataDir, "evolve-genes/sound"));
    mkdirSync(join(dataDir, "evolve-genes/broken/audit.jsonl"), { recursive: true });
    expect(await run("genes status")).toMatchObject({
      code: 2,
      stdout: expect.stringMatching(/Library: +sound/),
      stderr: expect.stringContaining("broken can't be read"),
    });
  });

  it("keeps a task's own genes if --genes has only capsules", async () => {
    const genes = [join(createCliFixture(EVOLVER).cwd, "capsules.json")];
    expect(Object.keys(await loadGeneOptions({ genes }))).toEqual(["capsules"]);
  });

  it("adds Evolver's files as they are, and names what is wrong with another", async () => {
    const { run } = createCliFixture({
      ...EVOLVER,
      "bad.json": JSON.stringify([createGene("a"), createGene("b", { category: "x" })]),
    });
    const added = await run("genes add capsules.json genes.json --library mine");
    expect(added).toMatchObject({ code: 0, stderr: expect.stringContaining("capsule_2") });
    const [shown, bad, off] = await Promise.all(
      ["genes show gene_gateway", "genes add bad.json", "genes share"].map((args) => run(args)),
    );
    expect(shown.stdout).toMatch(/innovate.*capsule_1.*- Try gene_gateway.\n- Only if: the call is remote/s);
    expect(bad).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("bad.json: genes[1].category must be one of"),
    });
    expect(off).toMatchObject({ code: 2, stderr: expect.stringContaining("Sharing is off") });
  });

  it.each([
    ["Traceback (most recent call last):\nKeyError: 3", [], "fix-the-cause"],
    ["step 9 timed out", [], "fit-the-time"],
    ["no improvement in 40 rounds", [], "change-the-method"],
    ["", [], "best-next-step"],
    ["请求失败: 网关超时", ["--genes", "genes.json"], "gene_gateway"],
  ])("suggests for %j", async (log, args, geneId) => {
    const { child } = spawnEvolve(["genes", "suggest", "--json", ...args], createCliFixture(EVOLVER));
    child.stdin.end(log);
    expect(JSON.parse(await text(child.stdout))).toMatchObject({
      geneId,
      prompt: expect.stringContaining("\n- "),
    });
  });

  it("reports bad lines by number and pulls the rest, unless it is a dry run", async () => {
    const { run, cwd } = createCliFixture();
    const formatSharedGene = (gene_id) =>
      JSON.stringify({ gene_id, signals: ["error"], strategy: `Do ${gene_id}.`, confidence: 1 });
    mkdirSync(join(cwd, "pool"));
    writeFileSync(
      join(cwd, "pool/zed.jsonl"),
      `\ufeff${formatSharedGene("a")}\r\n{oops\r\n\r\n{"gene_id":"c"}\r\n${formatSharedGene("b")}`,
    );
    await run("genes sharing on --library mine --folder pool");
    const dry = await run("genes pull --dry-run");
    expect(dry.stderr).toBe(
      "zed.jsonl, line 2: It is not valid JSON.\nzed.jsonl, line 4: strategy is required.\n",
    );
    expect(readdirSync(join(cwd, "data/evolve-genes/mine"))).toEqual(["sharing.json"]);
    await run("genes pull");
    const { genes } = JSON.parse((await run("genes list --json")).stdout);
    expect(genes.filter(({ status }) => status === "received")).toMatchObject(
      ["a", "b"].map((id) => ({ id, category: "repair", confidence: 0.3 })),
    );
  });

  it("writes a complete registry when several share at once", async () => {
    const { run, cwd, dataDir } = createCliFixture();
    const [directory, names] = [join(cwd, "pool"), ["ann", "bob", "cyd", "dee"]];
    for (const name of names)
      createAgent(name, directory, [createGene(`of-${name}`)], {
        libraryDirectory: join(dataDir, "evolve-genes", name),
      });
    await Promise.all(names.map((name) => run(`genes share --library ${name} --tags a,b`)));
    expect(JSON.parse(readFileSync(join(directory, "registry.json"), "utf8")).agents).toEqual(
      names.map((agent) => ({ agent, file: `${agent}.jsonl`, genes: [`of-${agent}`] })),
    );
    expect(readdirSync(directory)).toHaveLength(5);
  });

  it("learns from evolve run, and evolve show names the gene", async () => {
    const { run } = createCliFixture({
      "mine.json": JSON.stringify(createGene("mine", { category: "repair" })),
    });
    const { url } = await startMockModel(({ prompt, index }) =>
      formatFencedResponse(
        /```javascript\n(.*?)```/s.exec(prompt)[1].replace("return", `return /* ${index} */`),
      ),
    );
    await run("init task");
    const flags =
      "--expansions 4 --workers 1 --strategy repair-only --gene-library lib --genes mine.json --no-probe";
    const result = await run(
      `run task --model m --base-url ${url.replace("/chat/completions", "")} ${flags}`,
      {
        env: { OPENAI_API_KEY: "unused" },
      },
    );
    expect(result).toMatchObject({ code: 0, stderr: "" });
    const [node, status, mine] = await Promise.all(
      ["show 1", "genes status --json", "genes show mine --json"].map((args) => run(args)),
    );
    expect(node.stdout).toMatch(/Gene: +\S+\nSignals: +improving/);
    expect(JSON.parse(status.stdout)).toMatchObject([{ library: "lib", runs: 1, uses: { failures: 4 } }]);
    expect(JSON.parse(mine.stdout).stats.failures).toBeGreaterThan(0);
  });
});
