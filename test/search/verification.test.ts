import { setImmediate } from "node:timers/promises";
import { describe, expect, test, vi } from "vitest";
import { createCandidate, getSource } from "../../src/core/candidate.js";
import { formatVerdict } from "../../src/core/verdict.js";
import { revertRandomSeeds } from "../../src/search/verification/random-seeds.js";
import { openService } from "../../src/service/library.js";
import { createRandom } from "../../src/util/random.js";
import { createScriptScorecard, createSplit } from "../support/requests.js";
import { createTempDirectory } from "../support/service.js";
import { NOISE_MODELS, simulateVerification, verifyMeasurements } from "./verification-support.js";

describe("the comparison", () => {
  test.each(Object.keys(NOISE_MODELS))("finds a gain of one standard deviation in %s noise", async (name) => {
    const runs = await Promise.all([1, 2, 3, 4, 5].map((seed) => simulateVerification(name, 1, seed)));
    expect(runs.map(({ verification }) => verification.verdict)).toEqual(Array(5).fill("improved"));
    expect(runs.filter(({ isCovered }) => isCovered).length).toBeGreaterThanOrEqual(4);
  });

  test("gives a timing as a ratio, and stops as soon as it is clear", async () => {
    const random = createRandom("timing");
    const measure = (side) => (side === "seed" ? 1.82 : 1.21) * (0.99 + 0.02 * random());
    expect(formatVerdict(await verifyMeasurements(measure, { isTiming: true }))).toMatch(
      /^improved: wall_time 1\.8\d+ → 1\.2\d*, 1\.5\d× faster \(1\.4\d to 1\.5\d\), 6 pairs$/,
    );
    const slower = await verifyMeasurements((side) => 1 / measure(side), { isTiming: true });
    expect(formatVerdict(slower)).toMatch(/^worse: .* 1\.5\d× slower \(1\.4\d to 1\.5\d\)/);
  });

  test.each([
    [0, 2],
    [1e-9, 3],
  ])("with a budget of %d s measures %d pairs, and names the budget", async (maxSeconds, pairCount) => {
    const random = createRandom("budget");
    const verification = await verifyMeasurements(random, { maxSeconds });
    expect(verification).toMatchObject({ verdict: "inconclusive", pairCount, deterministic: false });
    expect(verification.notes.at(-1)).toContain("--verify-time");
  });

  test("calls a repair a gain, but not a result that fails as often as its seed", async () => {
    const repair = await verifyMeasurements((side) => (side === "seed" ? NaN : 1));
    expect(repair.verdict).toBe("improved");
    const random = createRandom("failures");
    const measure = () => (random() < 0.6 ? NaN : 1);
    const runs = await Promise.all(Array.from({ length: 200 }, () => verifyMeasurements(measure)));
    expect(runs.filter(({ verdict }) => verdict === "improved").length).toBeLessThanOrEqual(10);
    expect((await verifyMeasurements(() => NaN)).notes).toEqual(["The seed fails too: The value is NaN."]);
  });

  test.each([
    ["equal", 1, 2],
    ["different", 5, 3],
  ])(
    "with an earlier held-out pair that is %s, repeats the first pair only if needed",
    async (_, result, count) => {
      const measure = vi.fn((side) => (side === "seed" ? 0 : 1));
      const verification = await verifyMeasurements(
        measure,
        { testCaseCount: 4 },
        { heldOutPair: { seed: 0, result } },
      );
      expect(verification).toMatchObject({ verdict: "improved", deterministic: true, caseCount: 4 });
      expect(measure).toHaveBeenCalledTimes(2 * 4 * count);
    },
  );

  test.each([
    [{ allowsConcurrency: true, isNoisy: false }, 2],
    [{ allowsConcurrency: true, isNoisy: true }, 1],
    [{ allowsConcurrency: false, isNoisy: false }, 1],
  ])("with %o runs at most %d evaluations at once", async (options, expectedCount) => {
    let [activeCount, maxActiveCount] = [0, 0];
    const evaluate = async (candidate) => {
      maxActiveCount = Math.max(maxActiveCount, ++activeCount);
      await setImmediate();
      activeCount--;
      return { aggregate: { ok: true, values: { score: getSource(candidate) === "seed" ? 0 : 1 } } };
    };
    const verification = await verifyMeasurements(undefined, { testCaseCount: 4 }, { ...options, evaluate });
    expect(verification).toMatchObject({ verdict: "improved", gain: { value: 1 } });
    expect(maxActiveCount).toBe(expectedCount);
  });

  test("does not generalize from one held-out case", async () => {
    const measure = (side, caseId) => (side === "seed" ? 0 : 1 + caseId);
    const verification = await verifyMeasurements(measure, { testCaseCount: 1 });
    expect(verification).toMatchObject({ verdict: "inconclusive", gain: { value: 2, interval: undefined } });
    expect(verification.notes[0]).toContain("at least 2 held-out cases");
  });
});

test.each([
  ["rng = random.Random(1)", "rng = random.Random(77)"],
  ["SEED = 0x10\nsize = 3", "SEED = 5\nsize = 3"],
  ["KMeans(8, random_state=0)", "KMeans(8, random_state=41)"],
  ["const SEED: u64 = 1_000;", "const SEED: u64 = 7;"],
  ["std::mt19937 rng{1}; seed := 2", "std::mt19937 rng{3}; seed := 4"],
])("the random seed of %s is restored", (seed, result) => {
  expect(getSource(revertRandomSeeds(createCandidate(seed), createCandidate(result)))).toBe(seed);
});

test("a count, a size and a comparison are not random seeds", () => {
  const createProgram = (value) =>
    createCandidate(`num_seeds = ${value}; rng.random(${value}); seed == ${value}`);
  expect(revertRandomSeeds(createProgram(1), createProgram(2))).toBeUndefined();
});

describe("a run", () => {
  /** Searches `sources` in order. `score` gets a source and a case id, and may throw. */
  function createSearch(score, { testCaseCount = 0, seed = "0", ...fields } = {}) {
    const dataDir = createTempDirectory();
    const evaluatedSources = [];
    const evaluate = (source, { cases }) => {
      evaluatedSources.push(source);
      const sum = cases.reduce((total, caseId) => total + score(source, caseId), 0);
      return { valid: true, metrics: { score: sum / cases.length } };
    };
    const [criterion] = createScriptScorecard(createSplit(0, 1, testCaseCount)).criteria;
    const scorecard = { criteria: [{ ...criterion, normalize: { kind: "raw" } }] };
    const request = { search_id: "run", language: "javascript", baseline_code: seed, scorecard, ...fields };
    return async (sources) => {
      await using service = openService({ dataDir });
      evaluatedSources.length = 0;
      const proposer = ({ iteration }) => sources[iteration - 1];
      const functions = { proposer, evaluator: { version: "1", evaluate } };
      const options = { repair_attempts: 0, ...fields.options };
      await Array.fromAsync(service.search({ ...request, options, expansions: sources.length }, functions));
      return { ...(await service.get("run")), evaluatedSources: [...evaluatedSources] };
    };
  }
  const listSources = (count, format) => Array.from({ length: count }, (_, index) => format(index));

  test("on a deterministic metric measures one more pair, and says what was not tested", async () => {
    const { verification, evaluatedSources } = await createSearch(Number)(["1", "2"]);
    expect(verification).toMatchObject({
      ...{ verdict: "improved", seedValue: 0, resultValue: 2, pairCount: 1 },
      ...{ gain: { value: 2, interval: { low: 2, high: 2 } }, heldOut: false, deterministic: true },
      notes: [expect.stringContaining("No cases were held out")],
    });
    expect(evaluatedSources.slice(-2).sort()).toEqual(["0", "2"]);
    expect(evaluatedSources.length).toBeLessThanOrEqual(8);
  });

  test("on a noisy metric ignores lucky candidates, measures a clear loser once, and reuses its verdict", async () => {
    const random = createRandom("noise");
    const search = createSearch((source) => Number.parseFloat(source) + random());
    const sources = [...listSources(30, (index) => `0 // ${index}`), "-5"];
    const unchanged = await search(sources);
    expect([unchanged.best.nodeIndex, unchanged.verification.verdict]).toEqual([0, "inconclusive"]);
    expect(unchanged.evaluatedSources.filter((source) => source === "-5")).toHaveLength(1);

    const improved = await search([...sources, "2"]);
    expect([improved.best.nodeIndex, improved.verification.verdict]).toEqual([32, "improved"]);
    const resumed = await search([...sources, "2", "-6"]);
    expect([resumed.verification, resumed.evaluatedSources]).toEqual([improved.verification, ["-6"]]);
  });

  test("finds the noise of candidates whose seed is deterministic", async () => {
    const random = createRandom("hidden noise");
    const search = createSearch((source) => (source === "0" ? 0.5 : random()));
    const { best, verification } = await search(listSources(30, (index) => `random ${index}`));
    expect([best.nodeIndex, verification.verdict]).toEqual([0, "inconclusive"]);
  });

  test("finds a gain after the machine has slowed down", async () => {
    const random = createRandom("drift");
    let callCount = 0;
    const search = createSearch(
      (source) => Number.parseFloat(source) + 0.1 * random() - (++callCount > 3 ? 5 : 0),
    );
    const { best } = await search([...listSources(10, (index) => `0 // ${index}`), "1"]);
    expect(best.nodeIndex).toBe(11);
  });

  test("does not call a hash of the program and the case a gain", async () => {
    const search = createSearch((source, caseId) => createRandom(source, caseId)(), { testCaseCount: 8 });
    const { best, verification } = await search(listSources(30, (index) => `constant ${index}`));
    expect(best.nodeIndex).toBeGreaterThan(0);
    expect(verification).toMatchObject({ heldOut: true, caseCount: 8 });
    expect(verification.verdict).not.toBe("improved");
  });

  test.each([
    ["Random(2); size = 1", "inconclusive", true],
    ["Random(2); size = 1; unused = 1", "inconclusive", true],
    ["Random(2); size = 9", "improved", undefined],
  ])("gives %s the verdict %s", async (source, verdict, randomSeedOnly) => {
    const score = (text) =>
      text
        .match(/\d/g)
        .slice(0, 2)
        .reduce((sum, digit) => sum + Number(digit), 0);
    const { verification } = await createSearch(score, { seed: "Random(1); size = 1" })([source]);
    expect([verification.verdict, verification.randomSeedOnly]).toEqual([verdict, randomSeedOnly]);
  });
});
