import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { classifyChange, extractCodeWords } from "../../src/genes/change-kinds.js";
import { formatGenePrompt, isProse, recordOutcome, toGeneText } from "../../src/genes/gene.js";
import { chooseCategory, chooseGene } from "../../src/genes/selection.js";
import { getFailureSignals, matchSignals, toSignalMask, toSignalNames } from "../../src/genes/signals.js";
import { createGenePool } from "../../src/genes/store.js";
import { createRandom } from "../../src/util/random.js";
import { createGene } from "./support.js";

function samplePercentages(sample) {
  const random = createRandom("shares");
  const percentages = {};
  for (let sampleIndex = 0; sampleIndex < 4000; sampleIndex++) {
    const key = sample(random);
    percentages[key] = (percentages[key] ?? 0) + 1 / 40;
  }
  return percentages;
}

describe("signals", () => {
  it.each([
    [{ kind: "exception", errorName: "ValueError" }, ["error:ValueError", "error"]],
    [{ kind: "exception", errorName: "SecretCaseError" }, ["error"]],
    [{ kind: "exception", errorName: "MemoryError" }, ["out_of_memory"]],
    [{ kind: "exception", errorName: "TimeoutError" }, ["timeout"]],
    [{ kind: "crash" }, ["error"]],
    [{ kind: "timeout" }, ["timeout"]],
    [{ kind: "out_of_memory" }, ["out_of_memory"]],
    [{ kind: "constraint_violated" }, ["constraint_violated"]],
    [{ kind: "unchanged" }, ["duplicate"]],
    [{ kind: "bad_reply" }, ["bad_reply"]],
    [{ kind: "dropped" }, []],
  ])("of %j are %j, whatever the message says", (failure, signals) => {
    expect(
      toSignalNames(
        getFailureSignals({ index: 1, failure: { ...failure, errorSummary: "Timed out with a KeyError." } }),
      ),
    ).toEqual(signals);
  });

  it("are matched by plain text, with alternatives, and by Evolver's names", () => {
    const getMatchedSignals = (pattern) => toSignalNames(matchSignals([pattern]));
    expect(getMatchedSignals("TYPEERROR|超时")).toEqual(["error:TypeError"]);
    expect(getMatchedSignals("/^timeout$|duplicate/i")).toEqual(["timeout", "duplicate"]);
    expect(getMatchedSignals("stable_success_plateau")).toEqual(["plateau"]);
    for (const pattern of ["/(.*)*x/", "/.*/", "/(/", "|", ""])
      expect(getMatchedSignals(pattern)).toEqual([]);
  });
});

describe("a category", () => {
  it.each([
    ["balanced", ["steady"], [20, 30, 50]],
    ["innovate", ["steady"], [5, 15, 80]],
    ["harden", ["steady"], [40, 40, 20]],
    ["repair-only", ["plateau"], [80, 20, 0]],
    ["auto", ["improving"], [0, 100, 0]],
    ["auto", ["plateau"], [0, 50, 50]],
    ["auto", ["timeout", "steady"], [50, 50, 0]],
    ["auto", ["invalid_parent", "plateau"], [100, 0, 0]],
  ])("under %s and %j is sampled with the weights %j", (strategy, signals, expected) => {
    const sampled = samplePercentages((random) =>
      chooseCategory(strategy, toSignalMask(signals), undefined, random),
    );
    for (const [index, category] of ["repair", "optimize", "innovate"].entries())
      expect(Math.abs((sampled[category] ?? 0) - expected[index])).toBeLessThanOrEqual(
        expected[index] && 2.5,
      );
  });

  it("that is excluded is never sampled, and a weight of 0 stays 0", () => {
    const sampled = (strategy) =>
      Object.keys(
        samplePercentages((random) =>
          chooseCategory(strategy, toSignalMask(["invalid_parent"]), "repair", random),
        ),
      );
    expect([sampled("repair-only"), sampled("auto").sort()]).toEqual([
      ["optimize"],
      ["innovate", "optimize"],
    ]);
  });
});

describe("a gene", () => {
  const sampled = (pool, category, ...signals) =>
    samplePercentages(
      (random) => chooseGene(pool.values(), () => true, category, toSignalMask(signals), random)?.id,
    );

  it("is chosen only if it matches, and most often if it names the current failure", () => {
    const percentages = sampled(createGenePool({}), "repair", "timeout", "steady");
    expect(Object.keys(percentages).sort()).toEqual(["fit-the-time", "guard-the-edges"]);
    expect(percentages["fit-the-time"]).toBeGreaterThan(80);
  });

  it.each([{ validation: ["node check.js"] }, { constraints: { max_files: 20 } }])(
    "of another tool, with %j, ranks below a bundled one until it is promoted",
    (fields) => {
      const genes = [createGene("foreign", { category: "repair", signals_match: ["error"], ...fields })];
      const pool = createGenePool({ genes, capsules: [{ id: "kit", trigger: ["error"], gene: "foreign" }] });
      expect(sampled(pool, "repair", "error", "steady").foreign ?? 0).toBeLessThan(3);
      for (let count = 0; count < 3; count++) recordOutcome(pool.get("foreign"), true);
      expect(sampled(pool, "repair", "error", "steady").foreign).toBeGreaterThan(80);
    },
  );

  it("is chosen more often once it has succeeded", () => {
    const pool = createGenePool({});
    recordOutcome(pool.get("cut-the-waste"), true);
    expect(sampled(pool, "optimize", "steady")["cut-the-waste"]).toBeGreaterThan(60);
  });

  it("is offered by its capsule's trigger, and a capsule with an unknown gene is reported", () => {
    const warnings = [];
    const capsules = [
      { id: "kit", trigger: ["plateau"], genes: ["odd"] },
      { id: "stray", gene: "unknown" },
    ];
    const pool = createGenePool(
      { genes: [createGene("odd", { signals_match: ["webhook"] })], capsules },
      (text) => warnings.push(text),
    );
    expect(sampled(pool, "optimize", "steady").odd).toBeUndefined();
    expect(sampled(pool, "optimize", "plateau").odd).toBeGreaterThan(60);
    expect(warnings).toEqual([expect.stringMatching(/: stray\.$/)]);
  });

  it("is formatted as a bounded list, whatever it contains", async () => {
    const step = fc.array(fc.constantFrom("\n", "\r", "\u2028", "# x", "```", "\x1b[2J", "a".repeat(200)), {
      maxLength: 5,
    });
    const steps = fc.array(
      step.map((pieces) => `.${pieces.join("")}`),
      { minLength: 1, maxLength: 30 },
    );
    const property = fc.property(steps, (strategy) => {
      const text = formatGenePrompt(
        toGeneText(createGene("any", { strategy, preconditions: strategy, constraints: strategy })),
      );
      expect(text.length).toBeLessThan(1040);
      expect(text).toMatch(/^# A tactic.*(\n- \P{Cc}+)+$/u);
    });
    await fc.assert(property, { seed: 1 });
  });

  it("that is bundled may be shared", () => {
    expect(
      [...createGenePool({}).values()].flatMap(({ strategy }) => strategy).filter((step) => !isProse(step)),
    ).toEqual([]);
  });
});

describe("a kind of change", () => {
  it.each([
    ["Memoized `dist()` in the inner loop", "use caching"],
    ["I added an LRU cache for distances, so that sorting is faster.", "use caching"],
    ["Replace the greedy placement with simulated annealing", "use simulated annealing"],
    ["Use 2-opt instead of restarts", "use local search"],
    ["Increased the number of restarts from 5 to 20.", "increase restarts"],
    ["Lowered `lr`, the learning rate", undefined],
    ["Removed the cache.", "remove caching"],
    ["Inline the helper calls to save time.", "inline helper calls"],
    ["Use hexagonal packing for Acme's circles", "use hexagonal packing"],
    ["Changed MAX_DEPTH from 3 to 5.", undefined],
    ["Here is the improved version of the code:", undefined],
    ["A change.", undefined],
  ])("of %j is %j", (summary, kind) => {
    expect(classifyChange(summary, new Set())).toBe(kind);
  });

  it("contains no word of the seed, and nothing but a few plain words", async () => {
    const seedWords = extractCodeWords("def zorblat(quuxRate): return 41.5");
    const pieces = [
      "Add",
      "zorblat",
      "quux",
      "quuxRate",
      "x_1",
      "f(y)",
      "41.5",
      "`hidden`",
      "Acme",
      "a/b.py",
      "wider",
      "gaps",
    ];
    const property = fc.property(fc.array(fc.constantFrom(...pieces)), (words) => {
      const kind = classifyChange(`Use ${words.join(" ")}`, seedWords);
      expect(kind ?? "use gaps").toMatch(/^use( wider| gaps){1,2}$/);
    });
    await fc.assert(property, { seed: 1, numRuns: 300 });
  });
});
