import { describe, expect, it } from "vitest";
import { CALL_EVALUATOR, useRuntime } from "./isolate-shared.js";

const STATELESS = { stateless: true };
/** A callback among the arguments selects a new context, and plain data the shared one. */
const CONTEXTS = [
  ["the shared context", "0"],
  ["a new context", "() => {}"],
];

export function defineStatelessTests() {
  const { runJob, runToFailure, runToResult } = useRuntime({ useBubblewrap: false });

  describe.each(CONTEXTS)("in %s", (_, extraArgument) => {
    const evaluator = `export default async (c) => {
    c.pack("secret", ${extraArgument});
    await 0;
    return c.unpack(${extraArgument}) === "secret";
  }`;
    const storeIn = (target) =>
      `export function pack(text) { try { ${target} = text } catch {} }
     export const unpack = () => ${target};`;
    const CANDIDATES = {
      "a module variable": `let stored; ${storeIn("stored")}`,
      "a function's property": storeIn("pack.text"),
      "a closure": `export const { pack, unpack } = ((text) => ({ pack(t) { text = t }, unpack: () => text }))()`,
      "a private field on a built-in": `class Box extends (function (o) { return o }) { #text; static set(o, t) { o.#text = t }
        static get(o) { return #text in o && o.#text } }
      export function pack(text) { try { Box.set(new Box(Math), text) } catch {} }
      export const unpack = () => Box.get(Math)`,
      "the last match": `export function pack(text) { /(.*)/.exec(text) } export const unpack = () => RegExp.$1`,
      "a microtask": `export function pack(text) { Promise.resolve().then(() => { Array.prototype.text = text }) }
      export const unpack = () => [].text`,
      "a replaced method": `export function pack(text) { Array.prototype.at = () => text } export const unpack = () => [].at()`,
      "an inserted prototype": `export function pack(text) { Object.setPrototypeOf(RegExp.prototype, { text }) }
      export const unpack = () => /x/.text`,
      "a global, with no catch": `export function pack(text) { globalThis.text = text } export const unpack = () => globalThis.text`,
      ...Object.fromEntries(
        [
          "globalThis.text",
          "Object.prototype.text",
          "Array.prototype[0]",
          "String.prototype.text",
          "RegExp.input",
          "Error.stackTraceLimit",
          "console.log.text",
          "[].map.text",
          "Object.getPrototypeOf(Int8Array).text",
          "Object.getPrototypeOf([].keys()).text",
          "Object.getPrototypeOf(Iterator.concat()).text",
          "Object.getPrototypeOf(async function* () {}).prototype.text",
          "Object.getOwnPropertyDescriptor(Map.prototype, 'size').get.text",
        ].map((target) => [target, storeIn(target)]),
      ),
    };

    it.each(Object.entries(CANDIDATES))("no text passes between calls in %s", async (_name, candidate) => {
      expect(await runToResult(evaluator, candidate)).toBe(true);
      expect(await runToResult(evaluator, candidate, STATELESS)).toBe(false);
    });

    it("draws the same random numbers as a stateful job, whatever earlier calls drew", async () => {
      const drawing = `export default (c, n) => [n, 1, 1].map((count) => c.draw(count, ${extraArgument}))`;
      const candidate = `const first = Math.random();
      export const draw = (n) => [first, Array.from({ length: n }, Math.random)[0]]`;
      const draws = await runToResult(drawing, candidate, { argument: 1 });
      expect(new Set(draws.flat()).size).toBe(4);
      expect(await runToResult(drawing, candidate, { argument: 9 })).toEqual(draws);
      expect(await runToResult(drawing, candidate, { argument: 9, ...STATELESS })).toEqual(draws);
    });

    it("counts reloading neither on the evaluator's clocks nor against the time limit", async () => {
      const timing = `export default (c) => {
      const read = () => [performance.now(), Date.now(), +new Date()], { f } = c, start = read();
      for (let i = 0; i < 12; i++) f(${extraArgument});
      return read().map((end, clock) => end - start[clock]);
    }`;
      const candidate = "const end = Date.now() + 100; while (Date.now() < end); export const f = () => 1";
      const limits = { seconds: 1.1, memoryMb: 64 };
      expect(Math.max(...(await runToResult(timing, candidate, { limits, ...STATELESS })))).toBeLessThan(600);
    });

    it("copies values into the receiver's context", async () => {
      const echoing = `export default (c) => { const result = c.f([], ${extraArgument}); return [result instanceof Array, ...result] }`;
      const candidate = "export const f = (list) => [list instanceof Array]";
      expect(await runToResult(echoing, candidate, STATELESS)).toEqual([true, true]);
    });

    it("frees each instance", async () => {
      const repeating = `export default (c) => { let sum = 0; while (sum < 400) sum += c.f(${extraArgument}); return sum }`;
      const candidate = "const table = new Uint8Array(2 ** 20); export const f = () => ++table[0]";
      const limits = { seconds: 30, memoryMb: 8 };
      expect(await runToResult(repeating, candidate, { limits, ...STATELESS })).toBe(400);
    });
  });

  it("resets the methods of exported objects, and keeps the state of returned ones", async () => {
    const candidate = `export default { n: 0, tools: new Map([["add", [(a, b) => a + b]]]), next() { return ++this.n } };
    let total = 0;
    export const createCounter = () => ({ next: () => ++total });`;
    const evaluator = `export default (c) => {
    const [a, b] = [c.createCounter(), c.createCounter()];
    return [c.default.next(), c.default.next(), c.default.tools.get("add")[0](2, 3), a.next(), a.next(), b.next()];
  }`;
    expect(await runToResult(evaluator, candidate, STATELESS)).toEqual([1, 1, 5, 1, 2, 1]);
  });

  it("runs each callback once, also one that calls the candidate", async () => {
    const evaluator = `export default (c) => { let count = 0;
    return [c.apply(() => { count++; return c.apply(() => 1) }), count] }`;
    const candidate = "let depth = 0; export function apply(f) { globalThis.x = 1; return ++depth + f() }";
    expect(await runToResult(evaluator, candidate, STATELESS)).toEqual([3, 1]);
  });

  it.each([
    "Array.prototype.sum = function () { return this[0] + this[1] }; export const f = () => [1, 2].sum()",
    "Math.three ??= 3; export const f = () => Math.three",
    "export function f() { globalThis.cache ??= 3; return cache }",
    'class E extends Error { constructor() { super(); this.name = "abc" } } export const f = () => new E().name.length',
    "export const exports = 1, two = exports + 1, f = () => two + 1",
    "export let { a: [f = () => rest.n], ...rest } = { a: [], n: 3 }",
    "export const f = () => g(); export default function g() { return 3 }",
    "let f = 1\nexport /* x */ default (function () {})\nexport { f as 'f' }\nf = () => 3",
    "export default class {}\n(() => {})(); if (import.meta.main) throw 1; export const f = () => 3",
    "#!/usr/bin/env node\nconst g = () => 3; export { g as f } // comment",
  ])("runs a valid candidate: %s", async (candidate) => {
    const evaluator = "export default (c) => [c.f(), c.f(), c.f()]";
    expect(await runToResult(evaluator, candidate, STATELESS)).toEqual([3, 3, 3]);
  });

  it("prints the top level's output once, and locates errors", async () => {
    const code =
      "console.log('load');\ntype A = 1;\nexport function f(): A {\n throw new RangeError('no');\n}";
    const candidate = { name: "candidate.ts", code };
    expect(await runJob(CALL_EVALUATOR, "", { candidate, ...STATELESS })).toMatchObject({
      stdout: "load\n",
      failure: { name: "RangeError", location: "candidate.ts:4" },
    });
  });

  it.each([
    ["\nlet a = = 1", /Unexpected token.*candidate.js:2/],
    ['import "node:fs"', /only plain ECMAScript/],
    ["await 0", /top-level await is not available/],
    ["export const f = async () => 1", /can't be copied/],
    ["export const f = () => ({ length: 3, every: () => true })", /its own every\(\): return an array/],
  ])("explains the failure of %j", async (candidate, message) => {
    expect((await runToFailure(CALL_EVALUATOR, candidate, STATELESS))?.message).toMatch(message);
  });

  it("returns no data that a value's length does not count", async () => {
    const candidate = `export const f = () => ({
    list: Object.assign([1], { text: "secret", every: () => true, 4294967295: 1 }),
    views: new Map([[0, new Uint8Array([1, 2, 3]).subarray(1, 2)]]) })`;
    const evaluator = `export default (c) => { const { list, views } = c.f();
    return [Object.keys(list), [...new Uint8Array(views.get(0).buffer)]] }`;
    expect(await runToResult(evaluator, candidate, STATELESS)).toEqual([["0"], [2]]);
  });

  it.each([
    ["a call", "export function f() { for (;;); }"],
    ["reloading", "const end = Date.now() + 10; while (Date.now() < end); export const f = () => 1"],
  ])("times out %s", async (_, candidate) => {
    const overrides = { limits: { seconds: 0.05, memoryMb: 64 }, ...STATELESS };
    expect(await runToFailure("export default (c) => { for (;;) c.f() }", candidate, overrides)).toEqual({
      kind: "timeout",
    });
  });
}
