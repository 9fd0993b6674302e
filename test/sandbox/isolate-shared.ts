import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import * as fc from "fast-check";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { type IsolateJob, OUTPUT_TAIL_BYTES } from "../../src/core/sandbox.js";
import { BubblewrapSandbox } from "../../src/sandbox/bubblewrap.js";
import { findChildPackages } from "../../src/sandbox/isolate/packages.js";
import { IsolateRuntime } from "../../src/sandbox/isolate/runtime.js";
import { InputStore } from "../../src/storage/inputs.js";
import { FatalRunError } from "../../src/util/errors.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { isAlive, listDescendants, readCommandLine } from "../support/process.js";

export const CALL_EVALUATOR = "export default (c) => c.f()";
const INFINITE_LOOP_CANDIDATE = "export function f() { for (;;); }";
export const CONSTANT_CANDIDATE = "export const f = () => 1";
const NEVER_ABORTED_SIGNAL = new AbortController().signal;

let tempDirectory: string;
let inputs: InputStore;

/** Creates the input store of this module's functions. Each test file that uses them calls it once. */
export function useInputStore() {
  beforeAll(() => {
    tempDirectory = mkdtempSync(join(tmpdir(), "isolate-test-"));
    inputs = new InputStore(tempDirectory);
  });
  afterAll(() => rmSync(tempDirectory, { recursive: true }));
}

export function createIsolateJob(
  evaluator: string,
  candidate = "",
  overrides: Partial<IsolateJob> = {},
): IsolateJob {
  return {
    runtime: "isolate",
    evaluator: { name: "evaluator.js", code: evaluator },
    candidate: { name: "candidate.js", code: candidate },
    argument: null,
    randomSeed: 1,
    limits: { seconds: 30, memoryMb: 64 },
    ...overrides,
  };
}

async function storeInputs(files: Record<string, string>) {
  const entries = Object.entries(files).map(([path, content]) => [path, { content }] as const);
  return { inputs: (await inputs.put(new Map(entries))).hash };
}

export const readProcFile = (pid: number, file: string) => readFileSync(`/proc/${pid}/${file}`, "utf8");

/** The isolate processes below `pid`, without the bubblewrap processes that contain them. */
function findSandboxPids(pid = process.pid): number[] {
  return listDescendants(pid).filter((descendant) => {
    const commandLine = readCommandLine(descendant);
    return commandLine.startsWith(`${process.execPath}\0`) && commandLine.includes("isolate/main.js");
  });
}

/** A copy of the built package in someone else's node_modules, beside the given packages. */
export function installPackageCopy(packageDirectories: string[]) {
  const modules = join(mkdtempSync(join(tempDirectory, "app-")), "node_modules");
  const root = join(modules, "evolve-sidecar");
  for (const name of ["dist", "package.json"])
    cpSync(join(PACKAGE_ROOT, name), join(root, name), { recursive: true });
  for (const packageDirectory of packageDirectories) {
    const destination = join(
      modules,
      packageDirectory.slice(packageDirectory.indexOf("node_modules") + "node_modules".length),
    );
    cpSync(packageDirectory, destination, {
      recursive: true,
      filter: (path) => !path.includes("/Release/obj"),
    });
  }
  return { modules, root };
}

/** Starts a process that prints the outcome or the error of each job. */
export function runJobsInSubprocess(root: string, useBubblewrap: boolean, jobs: IsolateJob[]) {
  const load = (path: string) => `await import(${JSON.stringify(pathToFileURL(join(root, "dist", path)))})`;
  const script = `
    const { IsolateRuntime } = ${load("sandbox/isolate/runtime.js")};
    const { InputStore } = ${load("storage/inputs.js")};
    const bubblewrap = ${useBubblewrap} ? await (${load("sandbox/bubblewrap.js")}).BubblewrapSandbox.open("bwrap", []) : undefined;
    const runtime = new IsolateRuntime({ bubblewrap, inputs: new InputStore(${JSON.stringify(tempDirectory)}) });
    for (const job of ${JSON.stringify(jobs)}) {
      const print = (error) => error.constructor.name + ": " + error.message;
      console.log(await runtime.run(job, new AbortController().signal).then(JSON.stringify, print));
    }
    await runtime[Symbol.asyncDispose]();`;
  const server = spawn(process.execPath, ["--input-type=module", "-e", script], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  return { server, firstLine: once(server.stdout, "data").then(String) };
}

/** One runtime for the enclosing suite. */
export function useRuntime({ useBubblewrap }) {
  let bubblewrap: BubblewrapSandbox | undefined;
  let runtime: IsolateRuntime;
  beforeAll(async () => {
    const opened = useBubblewrap ? await BubblewrapSandbox.open("bwrap", []) : undefined;
    if (opened instanceof Error) throw opened;
    bubblewrap = opened;
    runtime = new IsolateRuntime({ bubblewrap, inputs });
  });
  afterAll(() => runtime[Symbol.asyncDispose]());

  const runJob = (...args: Parameters<typeof createIsolateJob>) =>
    runtime.run(createIsolateJob(...args), NEVER_ABORTED_SIGNAL);
  const runToFailure = async (...args: Parameters<typeof createIsolateJob>) =>
    (await runJob(...args)).failure;
  async function runToResult(...args: Parameters<typeof createIsolateJob>) {
    const { failure, result } = await runJob(...args);
    expect(failure).toBeUndefined();
    return JSON.parse(result!);
  }
  async function getSandboxPid() {
    await runJob(CALL_EVALUATOR, CONSTANT_CANDIDATE);
    return findSandboxPids()[0]!;
  }
  return {
    getBubblewrap: () => bubblewrap,
    getRuntime: () => runtime,
    runJob,
    runToFailure,
    runToResult,
    getSandboxPid,
  };
}

/** The tests that apply both with and without bubblewrap. */
export function defineIsolateTests({ useBubblewrap }) {
  const { getBubblewrap, getRuntime, runJob, runToFailure, runToResult, getSandboxPid } = useRuntime({
    useBubblewrap,
  });

  describe("modules", () => {
    it("calls the evaluator with every kind of export and the argument", async () => {
      const candidate = `export default (x) => x * 2; export const data = { a: [1] }; export const late = await 5;
        export const cache = new WeakMap(); export function then() {}`;
      const evaluator =
        "await 0; export default async (c, ids) => [c.default(await ids[1]), c.data, c.late, NaN]";
      expect(await runToResult(evaluator, candidate, { argument: [3, 4] })).toEqual([8, { a: [1] }, 5, null]);
    });

    it("has no result if the evaluator returns nothing", async () => {
      expect(await runJob("export default () => {}")).toEqual({
        stdout: "",
        stderr: "",
        seconds: expect.any(Number),
      });
    });

    it("strips types and keeps line numbers", async () => {
      const code =
        "interface A {\n a: number\n}\nenum E { X }\nexport function f(): A {\n throw new Error('n' + E.X);\n}";
      const failure = await runToFailure("", "", {
        candidate: { name: "candidate.ts", code },
        evaluator: { name: "evaluator.ts", code: "export default (c: { f(): void }): void => c.f()" },
      });
      expect(failure).toMatchObject({ message: expect.stringMatching(/^n0\n/), location: "candidate.ts:6" });
    });

    it.each([
      ["candidate.js", "\n\nlet a = = 1", "SyntaxError", /Unexpected token/],
      ["candidate.ts", "\n\nlet a: = 1", "SyntaxError", /Unexpected token/],
      ["candidate.js", "\n\nthrow new RangeError('early')", "RangeError", /early/],
      ["candidate.js", "\nawait 1;\nnull.x", "TypeError", /null/],
      ["candidate.js", "\n\nrequire('fs')", "ReferenceError", /only plain ECMAScript/],
    ])("locates a failure to load %s: %j", async (file, code, name, message) => {
      const failure = await runToFailure("export default () => 1", "", { candidate: { name: file, code } });
      expect(failure).toEqual({
        kind: "exception",
        name,
        message: expect.stringMatching(message),
        location: `${file}:3`,
      });
      expect(failure?.message).not.toMatch(/\/|node:|<sandbox>/);
    });

    it.each([
      ["\nthrow new Error('mine')", /mine/, "evaluator.js:2"],
      ["export default (c) =>\n c.missing()", /missing is not a function/, "evaluator.js:2"],
      ["export const x = 1", /default export must be a function/, undefined],
      ["export default () => { throw 'text' }", /^text$/, undefined],
      ["export default () => 1n", /BigInt/, undefined],
    ])("reports the evaluator's own failure: %j", async (evaluator, message, location) => {
      const failure = await runToFailure(evaluator);
      expect([failure?.message, failure?.location]).toEqual([expect.stringMatching(message), location]);
    });

    it.each([
      ["export default () => new Promise(() => {})", ""],
      ["await new Promise(() => {}); export default () => 1", ""],
      ["export default () => 1", "await new Promise(() => {})"],
    ])("fails a promise that never settles: %j %j", async (evaluator, candidate) => {
      expect((await runToFailure(evaluator, candidate))?.message).toMatch(/never settles/);
    });

    it("keeps the result when a rejection is left unhandled", async () => {
      expect(
        await runToResult(CALL_EVALUATOR, "export function f() { Promise.reject(new Error()); return 1 }"),
      ).toBe(1);
    });
  });

  it("does not leak an unhandled rejection to the next job", async () => {
    const candidate = "const e = { get message() { Promise.reject(e); return 'again' } }; throw e";
    for (let round = 0; round < 3; round++) {
      expect(await runToFailure(CALL_EVALUATOR, candidate)).toMatchObject({
        kind: "exception",
        message: "again",
      });
      expect(await runToResult(CALL_EVALUATOR, CONSTANT_CANDIDATE)).toBe(1);
    }
  });

  describe("imports", () => {
    it("gives the evaluator modules, JSON and text", async () => {
      const tree = await storeInputs({
        "lib/a.ts": "import b from '../b.mjs'; export const a: number = b.push(1)",
        "b.mjs": "import './lib/a.ts'; export default []",
        "rows.json": '[{"x": "é", "__proto__": 1}]',
        "notes.txt": "`text` \\ é\n",
      });
      const evaluator = `import { a } from "./lib/a.ts"; import b from "./lib/../b.mjs"; import notes from "./notes.txt";
        import rows from "./rows.json" with { type: "json" }; export default () => [a, b, Object.entries(rows[0]), notes]`;
      const row = [
        ["x", "é"],
        ["__proto__", 1],
      ];
      expect(await runToResult(evaluator, "", tree)).toEqual([1, [1], row, "`text` \\ é\n"]);
    });

    it.each([
      ["../x.txt", /outside the inputs/],
      ["./lib/../../x.txt", /outside the inputs/],
      [join(tmpdir(), "x.txt"), /relative paths/],
      ["node:fs", /relative paths/],
      ["./missing.js", /no such file/],
      ["./lib", /no such file/],
      ["./lib/bad.json", /JSON.*bad\.json/s],
    ])("rejects the evaluator's import %#", async (path, message) => {
      const tree = await storeInputs({ "lib/bad.json": "{" });
      expect((await runToFailure(`import "${path}"; export default () => 1`, "", tree))?.message).toMatch(
        message,
      );
    });

    it.each(['import "node:fs"', 'export * from "./rows.json"', 'await import("./rows.json")'])(
      "rejects a candidate's %s",
      async (candidate) => {
        const failure = await runToFailure(
          CALL_EVALUATOR,
          candidate,
          await storeInputs({ "rows.json": "[]" }),
        );
        expect(failure?.message).toMatch(/only plain ECMAScript is available/);
      },
    );

    it("lets an adapter, but not its candidate, import the inputs, and keeps both from the evaluator's scope", async () => {
      const code = `import rows from "./rows.json"; import { f as own } from "candidate";
        export const f = () => [own(rows) === rows, typeof secret]`;
      const overrides = {
        ...(await storeInputs({ "rows.json": "[]" })),
        adapter: { name: "adapter.js", code },
      };
      const evaluator = `globalThis.secret = 1; ${CALL_EVALUATOR}`;
      expect(await runToResult(evaluator, "export const f = (rows) => rows", overrides)).toEqual([
        true,
        "undefined",
      ]);
      const failure = await runToFailure(
        CALL_EVALUATOR,
        'export { default as f } from "./rows.json"',
        overrides,
      );
      expect(failure?.message).toMatch(/only plain ECMAScript is available/);
    });

    it("throws FatalRunError for missing inputs", async () => {
      await expect(runJob(CALL_EVALUATOR, CONSTANT_CANDIDATE, { inputs: "abc123" })).rejects.toThrow(
        FatalRunError,
      );
    });
  });

  describe("the bridge", () => {
    const ECHO = "export const echo = (x) => x";

    it("carries any JSON value there and back", async () => {
      const property = fc.property(fc.jsonValue(), fc.boolean(), async (argument, withFunction) => {
        const evaluator = `export default (c, x) => c.echo([x, ${withFunction ? "() => {}" : 0}])[0]`;
        expect((await runJob(evaluator, ECHO, { argument })).result).toBe(JSON.stringify(argument));
      });
      await fc.assert(property, { seed: 1, numRuns: 100 });
    });

    it("copies typed arrays, maps, sets, cycles and odd numbers, as the receiver's own", async () => {
      const evaluator = `export default (c) => {
        const sent = { bytes: new Uint8Array([1]), map: new Map([[1, new Set([2n])]]) };
        sent.self = sent;
        const back = c.spoil(sent);
        return [sent.bytes[0] === 1, back.bytes[0] === 9, back.bytes instanceof Uint8Array, back.self === back,
          back.bytes.buffer instanceof ArrayBuffer, back.map instanceof Map, back.map.get(1).has(2n), back.own,
          ...[NaN, -0, Infinity, null, undefined].map((x) => Object.is(c.echo(x), x))];
      }`;
      const candidate = `${ECHO}; export function spoil(x) { x.bytes[0] = 9; x.own = x instanceof Object; return x }`;
      expect(await runToResult(evaluator, candidate)).toEqual(Array(13).fill(true));
    });

    it("makes passed, returned and nested functions callable", async () => {
      const candidate = `export const twice = (f) => (x) => f(f(x));
        export const nested = ({ tools }) => tools.get("a")[0]();
        export default { n: 0, next() { return ++this.n } }`;
      const evaluator = `export default (c) => [c.twice((x) => x + 1)(5),
        c.nested({ tools: new Map([["a", [() => "deep"]]]) }), c.default.next(), c.default.next()]`;
      expect(await runToResult(evaluator, candidate)).toEqual([7, "deep", 1, 2]);
    });

    it.each(["async () => 1", "() => Symbol()", "() => new Proxy({}, {})"])(
      "explains why %s cannot return its result",
      async (f) => {
        expect((await runToFailure(CALL_EVALUATOR, `export const f = ${f}`))?.message).toMatch(
          /can't be copied/,
        );
      },
    );

    it("lets the evaluator catch a copy of the candidate's error", async () => {
      const evaluator = `export default (c) => {
        try { c.f() } catch (e) { return [e instanceof RangeError, e.message, e.stack.match(/\\w+\\.js:\\d+/g)] } }`;
      const candidate = "export function f() {\n throw new RangeError('no') }";
      expect(await runToResult(evaluator, candidate)).toEqual([
        true,
        "no",
        ["candidate.js:2", "evaluator.js:2"],
      ]);
    });

    it("never lets a foreign error through, from a getter or a full stack", async () => {
      const probe = `function probe(call) {
        const caught = [];
        let tries = 0;
        (function dive() { try { dive() } catch {} if (tries++ < 400) try { call() } catch (e) { caught[caught.length] = e } })();
        try { call() } catch (e) { caught.push(e) }
        return caught.length > 0 && caught.every((e) => e instanceof Error);
      }
      const trap = () => ({ get x() { throw new Error() } });`;
      const candidate = `${probe} export { probe, trap }; export const log = () => probe(() => performance.now())`;
      const evaluator = `${probe} export default (c) => [probe(c.trap), c.probe(trap), c.log()]`;
      expect(await runToResult(evaluator, candidate)).toEqual([true, true, true]);
    });

    it("shows the candidate no frame of the evaluator or the host", async () => {
      const candidate = `Error.stackTraceLimit = 100; const atLoad = new Error().stack;
        export function f(back) {
          const seen = [atLoad, new Error().stack];
          try { back() } catch (e) { seen.push(e.stack) }
          Error.prepareStackTrace = (_, sites) => sites.map((s) => [s.getFileName(), s.getFunctionName(), s.getFunction()]);
          return seen + new Error().stack + back;
        }`;
      const evaluator =
        "export default async function secret(c) { await 0; return c.f(function secret() { null.x }) }";
      const stackTraces = await runToResult(evaluator, candidate);
      expect(stackTraces).toContain("candidate.js");
      expect(stackTraces).not.toMatch(/secret|evaluator|node:|\/|Port/);
    });

    it("isolates the globals of both contexts, and of consecutive jobs", async () => {
      const candidate = `const before = [globalThis.mark, [].mark];
        globalThis.mark = Array.prototype.mark = 1; JSON.stringify = () => "0"; export const f = () => before`;
      for (let round = 0; round < 3; round++) {
        const evaluator =
          "export default (c) => [...c.f(), globalThis.mark, [].mark, (globalThis.mark = null)]";
        expect(await runToResult(evaluator, candidate)).toEqual(Array(5).fill(null));
      }
    });
  });

  describe("globals", () => {
    it("captures both sides' console", async () => {
      const evaluator =
        "export default (c) => { console.log('%s:', 'é😀', { a: [1n, 'b'] }, new Map([[1, 2]])); c.f() }";
      const outcome = await runJob(
        evaluator,
        "console.info('load'); export const f = () => console.error(new Error('e'))",
      );
      expect(outcome).toMatchObject({
        stdout: 'load\né😀: {a: [1, "b"]} Map {1 => 2}\n',
        stderr: "Error: e\n",
      });
    });

    it("keeps the tail of long output, in whole characters", async () => {
      const { stdout } = await runJob("export default () => console.log('€'.repeat(1e5) + 'end.')");
      expect(stdout).toBe(`${"€".repeat(Math.floor((OUTPUT_TAIL_BYTES - 5) / 3))}end.\n`);
    });

    it.each(["for (;;) try { console.log('x'.repeat(99)) } catch {}", "console.error('x'.repeat(2 ** 24))"])(
      "fails excessive output: %s",
      async (candidate) =>
        expect(await runToFailure("export default () => 1", candidate)).toEqual({ kind: "output" }),
    );

    it("seeds a separate random stream for each side", async () => {
      const evaluator = "export default (c, n) => [c.draw(n), Array.from({ length: 2000 }, Math.random)]";
      const draw = (randomSeed: number, argument: number) =>
        runToResult(evaluator, "export const draw = (n) => Array.from({ length: n }, Math.random)", {
          randomSeed,
          argument,
        });
      const [candidateDraws, own] = await draw(7, 1);
      expect(await draw(7, 1)).toEqual([candidateDraws, own]);
      expect((await draw(7, 50))[1]).toEqual(own);
      expect((await draw(8, 1))[1]).not.toEqual(own);
      expect(own).not.toContain(candidateDraws[0]);
      expect(own.every((x: number) => x >= 0 && x < 1)).toBe(true);
      expect(own.reduce((a: number, b: number) => a + b) / own.length).toBeCloseTo(0.5, 1);
    });

    it("has a clock in fractions of a millisecond", async () => {
      const evaluator = `export default () => { const start = performance.now(), end = Date.now() + 21;
        while (Date.now() < end); return performance.now() - start }`;
      const { result, seconds } = await runJob(evaluator);
      expect(Number(result)).toBeGreaterThan(19);
      expect(Number(result)).toBeLessThan(seconds * 1000);
      expect(result).toContain(".");
    });
  });

  describe("limits", () => {
    const SHORT_TIMEOUT = { limits: { seconds: 0.5, memoryMb: 64 } };

    it.each([
      "for (;;);",
      "for (;;) await 0;",
      "export function f() { for (;;) try { for (;;); } catch {} finally { continue } }",
      "export function f() { const spin = () => { Promise.resolve().then(spin) }; spin() }",
      "export const f = () => /(a+)+$/.test('a'.repeat(60) + '!')",
      "export const f = () => ({ get x() { for (;;); } })",
      "throw { get message() { for (;;); } }",
    ])("times out, and keeps the output: %s", async (candidate) => {
      const evaluator = "export default (c) => { try { c.f() } catch { return 1 } }";
      const outcome = await runJob(evaluator, `console.log("hi"); ${candidate}`, SHORT_TIMEOUT);
      expect(outcome).toMatchObject({ failure: { kind: "timeout" }, stdout: "hi\n" });
    });

    it("times out a built-in that V8 can't interrupt, and does not affect a concurrent job", async () => {
      const stuck = "export const f = () => Array.prototype.indexOf.call({ length: 2 ** 53 - 1 }, 1)";
      const slow =
        "export default () => { const end = Date.now() + 2800; while (Date.now() < end); return 1 }";
      expect(
        await Promise.all([runToFailure(CALL_EVALUATOR, stuck, SHORT_TIMEOUT), runToResult(slow)]),
      ).toEqual([{ kind: "timeout" }, 1]);
    });

    it("rejects an aborted job, whenever the abort comes", async () => {
      for (const delay of [0, 1, 100]) {
        const controller = new AbortController();
        const running = getRuntime().run(
          createIsolateJob(CALL_EVALUATOR, INFINITE_LOOP_CANDIDATE, {
            limits: { seconds: 1e9, memoryMb: 64 },
          }),
          controller.signal,
        );
        if (delay) await sleep(delay);
        controller.abort(new Error("stop"));
        await expect(running).rejects.toThrow("stop");
        await expect(
          getRuntime().run(createIsolateJob(CALL_EVALUATOR, CONSTANT_CANDIDATE), controller.signal),
        ).rejects.toThrow("stop");
      }
      expect(await runToResult(CALL_EVALUATOR, CONSTANT_CANDIDATE)).toBe(1);
    });

    it.each([
      "const a = []; for (;;) a.push({ n: a.length })",
      "const a = []; for (;;) a.push(new Uint8Array(2 ** 20).fill(1))",
      "const m = new Map(); for (let i = 0; ; i++) m.set(i, i)",
      "new Array(2 ** 25 - 1).fill(0.5).concat([1]).concat([2]); for (;;);",
    ])("fails only the job that runs out of memory: %s", async (body) => {
      const slow =
        "export default () => { const end = Date.now() + 500; while (Date.now() < end); return 1 }";
      const both = await Promise.all([
        runToFailure(CALL_EVALUATOR, `export function f() { ${body} }`),
        runToResult(slow),
      ]);
      expect(both).toEqual([{ kind: "memory" }, 1]);
    });

    it("gives each job its whole limit", async () => {
      const evaluator = "globalThis.kept = new Uint8Array(55 * 2 ** 20); export default () => 1";
      for (let round = 0; round < 3; round++) expect(await runToResult(evaluator)).toBe(1);
    });

    it.each([
      "new WebAssembly.Memory({ initial: 1 })",
      "new SharedArrayBuffer(1)",
      "new Intl.Segmenter()",
      "new ArrayBuffer(1, { maxByteLength: 9 })",
      "new (new Uint8Array(1).buffer.constructor)(1, { maxByteLength: 9 })",
    ])("offers no memory outside the limit: %s", async (candidate) => {
      expect((await runToFailure(CALL_EVALUATOR, candidate))?.message).toMatch(
        /is not defined|not available/,
      );
    });

    it("reports endless recursion as the candidate's error", async () => {
      const failure = await runToFailure(CALL_EVALUATOR, "export function f() { f() }");
      expect(failure).toMatchObject({ name: "RangeError", location: "candidate.js:1" });
    });
  });

  describe("the child", () => {
    it("inherits no environment", async () => {
      const names = readProcFile(await getSandboxPid(), "environ").match(/[^\0=]+(?==)/g);
      expect(names?.filter((name) => !/^(NODE_CHANNEL_|PWD$)/.test(name))).toEqual([]);
    });

    it("reruns the jobs of a child that was killed", async () => {
      const pid = await getSandboxPid();
      const both = Promise.all([
        runToResult(CALL_EVALUATOR, CONSTANT_CANDIDATE),
        runToResult(CALL_EVALUATOR, CONSTANT_CANDIDATE),
      ]);
      process.kill(pid, "SIGKILL");
      expect(await both).toEqual([1, 1]);
    });

    it("reports a crash if the job also crashes a new process", async () => {
      // The suite's idle processes have used CPU time too, so only those of a new runtime are candidates.
      const knownPids = findSandboxPids();
      await using own = new IsolateRuntime({ bubblewrap: getBubblewrap(), inputs });
      const isBusy = (pid: number) => Number(readProcFile(pid, "stat").split(" ")[13]) > 60;
      const limits = { seconds: 600, memoryMb: 64 };
      const job = createIsolateJob(CALL_EVALUATOR, INFINITE_LOOP_CANDIDATE, { limits });
      const outcome = own.run(job, NEVER_ABORTED_SIGNAL);
      for (let round = 0; round < 2; round++) {
        const pid = await vi.waitUntil(
          () => findSandboxPids().find((found) => !knownPids.includes(found) && isBusy(found)),
          { timeout: 50_000 },
        );
        knownPids.push(pid);
        process.kill(pid, "SIGTERM");
      }
      expect((await outcome).failure).toMatchObject({ kind: "crash" });
    });

    it("exits on disposal, and rejects the running job with FatalRunError", async () => {
      const knownPids = listDescendants(process.pid);
      const own = new IsolateRuntime({ bubblewrap: getBubblewrap(), inputs });
      expect(knownPids).toEqual(expect.arrayContaining(listDescendants(process.pid)));
      await own.run(createIsolateJob(CALL_EVALUATOR, CONSTANT_CANDIDATE), NEVER_ABORTED_SIGNAL);
      const pid = findSandboxPids().find((found) => !knownPids.includes(found))!;
      expect(isAlive(pid)).toBe(true);
      const rejection = expect(
        own.run(createIsolateJob(CALL_EVALUATOR, INFINITE_LOOP_CANDIDATE), NEVER_ABORTED_SIGNAL),
      ).rejects.toThrow(FatalRunError);
      await own[Symbol.asyncDispose]();
      await rejection;
      await expect.poll(() => isAlive(pid)).toBe(false);
      await expect(
        own.run(createIsolateJob(CALL_EVALUATOR, CONSTANT_CANDIDATE), NEVER_ABORTED_SIGNAL),
      ).rejects.toThrow(/closed/);
    });

    it("finds hoisted packages, and dies with its parent", async () => {
      const { root } = installPackageCopy(findChildPackages());
      const typed = createIsolateJob(CALL_EVALUATOR, "", {
        candidate: { name: "candidate.ts", code: `${CONSTANT_CANDIDATE} as number` },
      });
      const { server, firstLine } = runJobsInSubprocess(root, useBubblewrap, [
        typed,
        createIsolateJob(CALL_EVALUATOR, INFINITE_LOOP_CANDIDATE),
      ]);
      try {
        expect(await firstLine).toContain('"result":"1"');
        const [pid] = findSandboxPids(server.pid!);
        expect(isAlive(pid!)).toBe(true);
        server.kill("SIGKILL");
        await expect.poll(() => isAlive(pid!)).toBe(false);
      } finally {
        server.kill("SIGKILL");
      }
    });
  });
}
