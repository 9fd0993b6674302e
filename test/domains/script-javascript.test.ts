import { expect, test } from "vitest";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { createCriterion, createScorecard, createScriptRequest, createSplit } from "../support/requests.js";
import { useService } from "../support/service.js";

const service = useService();

/** `body` returns the score, or undefined for an invalid candidate. */
async function runSearch(body, seed, candidates, options = {}) {
  const measure = { kind: "custom_script", scriptCas: "sha256:0", split: createSplit(1, 2, 1) };
  const request = createScriptRequest("javascript", {
    script: `const getScore = (c) => { ${body} };
      export default (c) => { const score = getScore(c); return { valid: score !== undefined, metrics: { score } } }`,
    baseline_code: seed,
    scorecard: createScorecard([createCriterion(measure, { normalize: { kind: "raw" } })], {
      solvedThreshold: 1e12,
    }),
    options,
  });
  const result = await evaluateCandidates(service, request, candidates);
  return { ...result, outcomes: getOutcomes(result), seedScore: result.getEvents("seeded")[0].baselineScore };
}

const INVALID = "The evaluator found the candidate invalid.";
const ROUND_TRIP = `const text = "ab".repeat(20), packed = c.pack(text);
  return c.unpack(packed) === text ? -packed.length : undefined`;
const IDENTITY = "export const pack = (text) => text, unpack = (packed) => packed;";
const createCodec = (pack, unpack, top = "") =>
  `${top}\nexport function pack(text) { ${pack} }\nexport function unpack(packed) { return ${unpack} }`;
const STORING_CODEC = createCodec('stored = text; return ""', "stored", "let stored;");

test("a round trip counts only what the packed value's length measures", async () => {
  const { outcomes, finished } = await runSearch(ROUND_TRIP, IDENTITY, {
    variable: STORING_CODEC,
    global: createCodec('globalThis.stored = text; return ""', "globalThis.stored"),
    prototype: createCodec('String.prototype.stored = text; return ""', "packed.stored"),
    property: createCodec("return Object.assign([], { text })", "packed.text"),
    buffer: createCodec(
      "return Uint8Array.from(text, (letter) => letter.charCodeAt()).subarray(0, 0)",
      "String.fromCharCode(...new Uint8Array(packed.buffer))",
    ),
    object: createCodec("return { length: 1, text }", "packed.text"),
    array: createCodec("return [text]", "packed[0]"),
    subclass: createCodec(
      "return Bytes.from(text, (letter) => letter.charCodeAt())",
      "String.fromCharCode(...packed)",
      "class Bytes extends Uint8Array { get length() { return 1 } }",
    ),
    valid: createCodec("return text.slice(0, 2)", "packed.repeat(20)"),
  });
  expect(outcomes).toEqual({
    ...{ variable: INVALID, global: INVALID, prototype: INVALID, property: INVALID, buffer: INVALID },
    object: expect.stringContaining("pack returns an object with a length property"),
    array: expect.stringContaining("pack returns an array with items other than numbers"),
    subclass: -40,
    valid: -2,
  });
  expect(finished).toMatchObject({ isolation: "stateless", bestTestScore: -2 });
});

test("a candidate changes neither the evaluator's values nor its built-ins", async () => {
  const body = `const values = [3, 1, 2], result = c.solve(values), expected = values.toSorted();
    const isSorted = result.length === expected.length && result.every((value, index) => value === expected[index]);
    return Number(isSorted) - Math.abs(c.root(9) - 3) + Number(c.guess() === Math.random())`;
  const createProgram = (solve = "values", root = "0", guess = "0") =>
    `export const solve = (values) => (${solve}), root = () => (${root}), guess = () => (${guess});`;
  const { outcomes, seedScore } = await runSearch(body, createProgram(), {
    clear: createProgram("values.length = 0, []"),
    subclass: createProgram("(class extends Array { every() { return true } }).from(values)"),
    method: createProgram("Object.assign(values, { every: () => true })"),
    object: createProgram("{ length: 3, every: () => true }"),
    number: createProgram("values", "new (class extends Number { valueOf() { return 3 } })(0)"),
    patch: createProgram("Array.prototype.every = () => true, values", "Math.abs = () => 0, 0"),
    random: createProgram("values", "0", "Math.random = () => 0.5, 0.5"),
    valid: createProgram("values.sort()", "3"),
  });
  expect(seedScore).toBe(-3);
  expect(outcomes).toEqual({
    ...{ clear: -3, subclass: -3, method: -3, number: -3, patch: -3, random: -3, valid: 1 },
    object: expect.stringContaining("TypeError"),
  });
});

test("memoizing across timing repeats is no gain", async () => {
  const body = `return -Math.min(...[1, 2, 3].map(() => {
    const start = performance.now(); c.solve(25); return performance.now() - start }))`;
  const spin =
    "const spin = (ms) => { const end = performance.now() + ms; while (performance.now() < end); return 1 };";
  const { outcomes, finished } = await runSearch(body, `${spin} export const solve = spin`, {
    memoized: `${spin} const cache = new Map(); export const solve = (ms) => cache.getOrInsertComputed(ms, spin)`,
    faster: `${spin} export const solve = (ms) => spin(ms / 50)`,
  });
  expect(outcomes.memoized).toBeLessThanOrEqual(-25);
  expect(finished).toMatchObject({ isolation: "stateless", bestNodeIndex: 2 });
});

test("a seed that needs state selects the stateful mode, as does options.isolation", async () => {
  const createCounter = (step) => `let total = 0; export const next = () => (total += ${step});`;
  const counting = await runSearch("c.next(); return c.next()", createCounter(1), {
    larger: createCounter(2),
  });
  expect([counting.outcomes.larger, counting.finished.isolation]).toEqual([4, "stateful"]);
  const declared = await runSearch(
    ROUND_TRIP,
    IDENTITY,
    { storing: STORING_CODEC },
    { isolation: "stateful" },
  );
  expect([Math.abs(declared.outcomes.storing), declared.finished.isolation]).toEqual([0, "stateful"]);
});
