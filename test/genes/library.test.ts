import { appendFileSync, existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { toGeneText } from "../../src/genes/gene.js";
import { addSuppliedGenes, GeneLibrary } from "../../src/genes/library/library.js";
import { computeGeneScore, selectGeneForLog } from "../../src/genes/selection.js";
import { toSignalMask } from "../../src/genes/signals.js";
import { createGene, createLibraryFixture, DAY_MS } from "./support.js";

const LONG_STEP =
  "Sort the items by size, then place each one in the fullest bin that still has room for it.";
const rereadState = ({ directory }) => new GeneLibrary(directory).refresh().state;
const formatLogLine = (node, fields = {}) =>
  `${JSON.stringify({ format: 1, at: 1, type: "used", run: "other", node, signals: ["steady"], gene: "a", outcome: "success", ...fields })}\n`;

describe("a gene", () => {
  it("starts at 0.40, and is promoted at 0.60 with 3 successes", () => {
    const { getGene, recordUses, getStatus } = createLibraryFixture([createGene("a"), createGene("b")]);
    expect(getGene("a").confidence).toBe(0.4);
    recordUses("a", "++");
    recordUses("b", "--+++");
    expect([getStatus("a"), getStatus("b")]).toEqual(["active", "active"]);
    recordUses("a", "+");
    recordUses("b", "++");
    expect([getStatus("a"), getStatus("b")]).toEqual(["promoted", "active"]);
    recordUses("b", "+");
    recordUses("a", "+--");
    expect([getStatus("a"), getStatus("b")]).toEqual(["active", "promoted"]);
  });

  it("is learned from a kind of change that was tried 3 times and succeeded in over 60% of them", () => {
    const { getGene, recordUses } = createLibraryFixture();
    recordUses(undefined, "++", { kind: "use restarts" });
    recordUses(undefined, "--+++", { kind: "use caching" });
    expect([getGene("learned-use-restart"), getGene("learned-use-caching")]).toEqual([undefined, undefined]);
    recordUses(undefined, "-", { kind: "use restarts" });
    recordUses(undefined, "+++", { kind: "fix clipping", signals: ["error", "invalid_parent"] });
    expect(getGene("learned-use-restart")).toMatchObject({
      category: "optimize",
      confidence: 0.4,
      strategy: ["Try this kind of change: use restarts."],
    });
    expect(getGene("learned-fix-clipping").category).toBe("repair");
  });

  it("goes dormant after 60 days unused, and is reactivated when it is supplied again", () => {
    const { library, clock, recordUses, getStatus } = createLibraryFixture([
      createGene("a"),
      createGene("b"),
    ]);
    clock.now += 59 * DAY_MS;
    recordUses("b", "+");
    expect(getStatus("a")).toBe("active");
    clock.now += DAY_MS;
    expect([getStatus("a"), getStatus("b")]).toEqual(["dormant", "active"]);
    addSuppliedGenes(library, { genes: [createGene("a")] });
    expect(getStatus("a")).toBe("active");
  });

  it("goes dormant at a significant success rate under 30% that is below the library's average", () => {
    const { library, recordUses, getStatus } = createLibraryFixture(
      ["poor", "fair", "good"].map((id) => createGene(id)),
    );
    recordUses("poor", "++--------");
    expect(getStatus("poor")).toBe("active");
    recordUses("fair", "+++-------");
    recordUses("good", "++++++++++");
    recordUses("cut-the-waste", "---------");
    expect(["poor", "fair", "cut-the-waste"].map(getStatus)).toEqual(["dormant", "active", "active"]);
    library.record([{ type: "woken", gene: "poor" }]);
    expect(getStatus("poor")).toBe("active");
  });

  it("is merged into a near-identical one, but not into its opposite", () => {
    const { getGene, recordUses } = createLibraryFixture([
      createGene("a", { strategy: [LONG_STEP], signals_match: ["timeout"] }),
      createGene("b", { strategy: [LONG_STEP.replace("Sort the", "sort all")], signals_match: ["plateau"] }),
      createGene("c", { strategy: [`Never ${LONG_STEP}`] }),
      createGene("d", { strategy: [LONG_STEP], category: "repair" }),
    ]);
    recordUses("b", "+");
    expect(["a", "b", "c", "d"].filter(getGene)).toEqual(["a", "c", "d"]);
    expect(getGene("a")).toMatchObject({ successes: 1, signals_match: ["timeout", "plateau"] });
  });

  it("that is refined into a near-duplicate merges its statistics", () => {
    const { library, getGene, recordUses } = createLibraryFixture([
      createGene("a", { strategy: [LONG_STEP] }),
      createGene("b"),
    ]);
    recordUses("a", "+");
    recordUses("b", "+-----");
    const claim = { gene: "b", run: "run" };
    library.record([
      { type: "claimed", ...claim },
      { type: "refined", ...claim, strategy: [LONG_STEP], tokens: 1 },
    ]);
    expect([getGene("a"), getGene("b")]).toMatchObject([{ successes: 2, failures: 5 }, undefined]);
  });

  it("is split if it succeeds under one signal and fails under another", () => {
    const { getGene, recordUses, getStatus } = createLibraryFixture([createGene("a")]);
    recordUses("a", "++++-");
    recordUses("a", "----", { signals: ["timeout", "steady"] });
    expect(getGene("a~timeout")).toBeUndefined();
    recordUses("a", "-", { signals: ["timeout", "steady"] });
    expect([getGene("a"), getGene("a~timeout")]).toMatchObject([
      { successes: 4, failures: 1 },
      { successes: 0, failures: 5, strategy: ["Try a."] },
    ]);
    const getSelectableIds = (...signals) =>
      ["a", "a~timeout"].filter((id) => computeGeneScore(getGene(id), toSignalMask(signals)) > 0);
    expect([getSelectableIds("steady"), getSelectableIds("timeout", "steady"), getStatus("a")]).toEqual([
      ["a"],
      ["a~timeout"],
      "promoted",
    ]);
  });

  it("is claimed for refinement by the first run, until the claim expires after an hour", () => {
    const { library, clock, getGene, recordUses } = createLibraryFixture([createGene("a")]);
    const claimAndGetHolder = (run) => {
      library.record([{ type: "claimed", gene: "a", run }]);
      return getGene("a").claim?.run;
    };
    recordUses("a", "----");
    expect(claimAndGetHolder("early")).toBeUndefined();
    recordUses("a", "-");
    expect([claimAndGetHolder("first"), claimAndGetHolder("second")]).toEqual(["first", "first"]);
    clock.now += DAY_MS / 24;
    expect(claimAndGetHolder("third")).toBe("third");
  });

  it("keeps its statistics when it is supplied again, unless its text changed", () => {
    const { library, logPath, getGene, recordUses } = createLibraryFixture([
      createGene("a"),
      createGene("cut-the-waste"),
    ]);
    recordUses("a", "+");
    const before = readFileSync(logPath, "utf8");
    addSuppliedGenes(library, { genes: [createGene("a")] });
    expect([readFileSync(logPath, "utf8"), getGene("cut-the-waste").source]).toEqual([before, "given"]);
    addSuppliedGenes(library, { genes: [createGene("a", { strategy: ["Other."] })] });
    expect(getGene("a")).toMatchObject({ strategy: ["Other."], successes: 0 });
  });

  it("with a new text removes its split copies, and unmerges its near-duplicates", () => {
    const duplicate = createGene("duplicate", { strategy: [LONG_STEP] });
    const { library, getGene, recordUses } = createLibraryFixture([
      createGene("a", { strategy: [LONG_STEP] }),
      duplicate,
    ]);
    recordUses("a", "+++++");
    recordUses("a", "-----", { signals: ["timeout"] });
    expect(["a", "duplicate", "a~timeout"].filter(getGene)).toEqual(["a", "a~timeout"]);
    addSuppliedGenes(library, { genes: [createGene("a"), duplicate] });
    expect(["a", "duplicate", "a~timeout"].filter(getGene)).toEqual(["a", "duplicate"]);
    expect(rereadState(library)).toEqual(library.state);
  });

  it("finds its near-duplicate among 3,000", () => {
    const createStep = (index) =>
      Array.from({ length: 12 }, (_, at) => `w${(index * (at + 1)) % 4999}x${at}`).join(" ");
    const genes = Array.from({ length: 3000 }, (_, index) =>
      createGene(`g${index}`, { strategy: [createStep(index)] }),
    );
    const { state } = createLibraryFixture([
      ...genes,
      createGene("duplicate", { strategy: [`${createStep(7)} too`] }),
    ]);
    expect([...state.mergedInto]).toEqual([["duplicate", "g7"]]);
  });
});

describe("a pulled gene", () => {
  function createFixtureWithPulledGene(id, fields) {
    const fixture = createLibraryFixture();
    fixture.library.record([{ type: "added", gene: toGeneText(createGene(id, fields)), source: "pulled" }]);
    return fixture;
  }

  it("ranks below an untried local gene, whatever signals it claims", () => {
    const { state, getGene } = createFixtureWithPulledGene("theirs", {
      category: "repair",
      signals_match: ["error"],
    });
    const signals = toSignalMask(["error", "steady"]);
    expect(computeGeneScore(getGene("theirs"), signals)).toBeLessThan(
      computeGeneScore(getGene("guard-the-edges"), signals),
    );
    expect(selectGeneForLog("error: it failed", state.genes.values()).geneId).toBe("fix-the-cause");
  });

  it("absorbs no local near-duplicate, even after it has succeeded", () => {
    const { library, getGene, recordUses } = createFixtureWithPulledGene("theirs", { strategy: [LONG_STEP] });
    recordUses("theirs", "+");
    addSuppliedGenes(library, { genes: [createGene("mine", { strategy: [`Now ${LONG_STEP}`] })] });
    expect(getGene("mine").strategy).toEqual([`Now ${LONG_STEP}`]);
  });

  it("does not keep the library from learning a gene of its id", () => {
    const { getGene, recordUses } = createFixtureWithPulledGene("learned-use-caching");
    recordUses(undefined, "+++", { kind: "use caching" });
    expect(getGene("learned-use-caching")).toMatchObject({ source: "learned", confidence: 0.4 });
  });
});

describe("the audit log", () => {
  it("ignores a line whose fields are invalid", () => {
    const { library, logPath } = createLibraryFixture([createGene("a")]);
    const before = structuredClone(library.state);
    const corruptions = [
      { at: undefined },
      { outcome: "sucess" },
      { node: "x" },
      { type: "refined" },
      { type: "added", source: "given", gene: { id: "a", signals_match: [] } },
    ];
    appendFileSync(logPath, corruptions.map((fields) => formatLogLine(1, fields)).join(""));
    expect(library.refresh().state).toEqual({ ...before, damagedLines: 5 });
  });

  it("rebuilds the same state as its writers, in any order of writes", async () => {
    const step = fc.tuple(
      fc.nat(1),
      fc.constantFrom("a", "b", "learned-use-caching"),
      fc.constantFrom("+", "-", "+++", "-----"),
      fc.constantFrom("steady", "timeout"),
    );
    const property = fc.property(fc.array(step, { maxLength: 20, size: "max" }), (steps) => {
      const first = createLibraryFixture([createGene("a"), createGene("b")]);
      const writers = [first, createLibraryFixture([], first.library.directory)];
      for (const [writer, id, outcomes, signal] of steps) {
        writers[writer].library.refresh();
        writers[writer].recordUses(id, outcomes, { signals: [signal], kind: "use caching" });
      }
      for (const { library } of writers) expect(library.refresh().state).toEqual(rereadState(library));
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });

  it("loses no other entry to a line that is truncated at any offset, and counts its duplicate once", () => {
    const { library, logPath, getGene } = createLibraryFixture([createGene("a")]);
    const { length } = formatLogLine(1);
    for (let node = 1; node <= length; node++) {
      appendFileSync(logPath, formatLogLine(node).slice(0, node));
      library.refresh();
      appendFileSync(
        logPath,
        formatLogLine(node, { run: "concurrent", outcome: "failure" }) + formatLogLine(node),
      );
    }
    library.refresh();
    expect(getGene("a")).toMatchObject({ successes: length, failures: length });
    expect(rereadState(library)).toEqual(library.state);
  });

  it("skips corrupted lines, and rejects a newer format", () => {
    const { library, logPath, getGene } = createLibraryFixture([createGene("a")]);
    appendFileSync(logPath, `junk\nnull\n${formatLogLine(1, { signals: 7 })}${formatLogLine(2)}`);
    expect([library.refresh().state.damagedLines, getGene("a").successes]).toEqual([3, 1]);
    appendFileSync(logPath, formatLogLine(3, { format: 2 }));
    expect(() => rereadState(library)).toThrow(/format 2; upgrade/);
  });

  it("keeps every line that a range of garbage or NUL bytes does not touch", () => {
    const { library, logPath } = createLibraryFixture([createGene("a")]);
    const header = readFileSync(logPath);
    const lines = Array.from({ length: 8 }, (_, index) => formatLogLine(index + 1));
    const lineLength = lines[0].length;
    const garbage = fc.oneof(
      fc.uint8Array({ minLength: 1, maxLength: 200, size: "max" }),
      fc.integer({ min: 1, max: 200 }).map((length) => new Uint8Array(length)),
    );
    const property = fc.property(fc.nat(5 * lineLength), garbage, (offset, bytes) => {
      const body = Buffer.from(lines.join(""));
      body.set(bytes, offset);
      writeFileSync(logPath, Buffer.concat([header, body]));
      const touchedCount =
        Math.floor((offset + bytes.length - 1) / lineLength) - Math.floor(offset / lineLength) + 1;
      expect(rereadState(library).total.successes).toBeGreaterThanOrEqual(lines.length - touchedCount);
    });
    fc.assert(property, { seed: 1, numRuns: 100 });
  });

  it("has a snapshot once it is long, which is ignored if it is corrupted or belongs to another log", async () => {
    const { library, logPath } = createLibraryFixture([createGene("a")]);
    const initialLog = readFileSync(logPath, "utf8");
    const formatUses = (fields) =>
      Array.from({ length: 45_000 }, (_, index) => formatLogLine(index + 1, fields)).join("");
    appendFileSync(logPath, formatUses());
    const { state } = await GeneLibrary.open(library.directory);
    expect(existsSync(`${logPath}.snapshot`)).toBe(true);
    // What the snapshot covers is not read again.
    writeFileSync(logPath, " ".repeat(initialLog.length) + formatUses());
    expect(rereadState(library)).toEqual(state);

    writeFileSync(logPath, initialLog + formatUses({ outcome: "failure" }));
    expect((await GeneLibrary.open(library.directory)).state.total).toEqual({
      successes: 0,
      failures: 45_000,
    });
    writeFileSync(`${logPath}.snapshot`, "junk");
    expect(rereadState(library).total.failures).toBe(45_000);
    rmSync(library.directory, { recursive: true });
    expect((await GeneLibrary.open(library.directory)).state.genes.size).toBe(0);
  });
});
