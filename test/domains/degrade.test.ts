import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { getSource } from "../../src/core/candidate.js";
import { createProbeCandidates } from "../../src/domains/degrade.js";
import { LANGUAGE_DEFINITIONS } from "../../src/languages/registry.js";
import { LocalSandboxPool } from "../../src/sandbox/local-pool.js";
import { InputStore } from "../../src/storage/inputs.js";
import { ENV_DIR } from "../support/service.js";

const dataDir = mkdtempSync(join(tmpdir(), "evolve-degrade-"));
const settings = readSettings({ SCIENCE_AGENT_DATA_DIR: dataDir, SCIENCE_AGENT_EVOLVE_ENV_DIR: ENV_DIR });
const sandboxes = await LocalSandboxPool.open(settings, new InputStore(dataDir));
afterAll(async () => {
  await sandboxes[Symbol.asyncDispose]();
  rmSync(dataDir, { recursive: true, force: true });
});

const degradeSeed = async (seed, language) => {
  const { degraded, label } = await createProbeCandidates(
    seed,
    language,
    sandboxes.openSession(),
    new AbortController().signal,
  );
  return { code: getSource(degraded), label };
};
const runCommand = (command, args, input) =>
  execFileSync(command, args, { input, stdio: "pipe" }).toString().trim();
const runPython = (code) => runCommand("python3", ["-"], code);
const runNode = (code, type = "module") => runCommand(process.execPath, [`--input-type=${type}`], code);

test("Python functions and methods return nothing, and the rest of the module is unchanged", async () => {
  const seed = `\ufefffrom __future__ import annotations
import asyncio, functools
GREETING = "héllo"
@functools.cache
def plain(x: int = 2) -> int:
    """Doubles."""
    return x * 2
async def later(): return 1
short = lambda: 1
if GREETING:
    def conditional(): return 1
class Box:
    size = 3
    def get(self): return 1
    @property
    def shown(self): return 1
    class Inner:
        @staticmethod
        def get(): return 1
results = plain(), asyncio.run(later()), short(), conditional(), Box().get(), Box().shown, Box.Inner.get()
print(set(results), plain.__doc__, Box.size, len(GREETING))
`;
  const { code, label } = await degradeSeed(seed, "python");
  expect([runPython(code), label]).toEqual(["{None} Doubles. 3 5", "every function returns nothing"]);
});

test("a Python seed is parsed and never run", async () => {
  const { code } = await degradeSeed("while True:\n    pass\ndef f():\n    return 1\n", "python");
  expect(code).toMatch(/^while True:.*def f\(\):\s+return None\n$/s);
});

test("JavaScript functions, arrows, and class and object methods return nothing", async () => {
  const seed = `#!/usr/bin/env node
export function plain(x = () => 2) { return x() * 2; }
export const arrow = (x) => ({ x }), block = async () => { return 1; }, curried = (a) => (b) => a + b;
export default function () { return 1; }
const wrapped = ((f) => f)(function () { return 1; });
const object = { size: 3, pattern: /}/, method() { return 1; }, get shown() { return 1; } };
class Base { static make() { return 1; } field = () => 1; }
class Box extends Base { constructor() { super(); this.kept = "é😀"; } get() { return 1; } }
const box = new Box();
const results = [plain(), arrow(), await block(), curried(), wrapped(), object.method(), object.shown];
console.log(new Set([...results, Box.make(), box.field(), box.get()]), object.size, box.kept);
`;
  expect(runNode((await degradeSeed(seed, "javascript")).code)).toBe("Set(1) { undefined } 3 é😀");
});

test("CommonJS is degraded too, in sloppy mode and inside a wrapper", async () => {
  const seed = `(function () { exports.a = function () { return 010; }; })();
module.exports.b = () => 1;
console.log(exports.a(), exports.b());
if (false) return;
`;
  expect((await degradeSeed(seed, "javascript")).code).toBe(
    seed.replace("{ return 010; }", "{}").replace("() => 1", "() => void 0"),
  );
});

test("TypeScript keeps its enums, and loses what its functions return", async () => {
  const seed = `enum Size { Small = 4 }
interface Item { size: Size }
export function pick<T extends Item>(items: T[]): T { return items[0]!; }
class Box { constructor(private readonly size: number) {} get(): number { return this.size; } }
console.log(pick([{ size: 1 }]), new Box(1).get(), Size.Small);
`;
  expect(runNode((await degradeSeed(seed, "typescript")).code)).toBe("undefined undefined 4");
});

test.each([
  ["text", "def f(): return 1"],
  ["python", "LIMIT = 3\n"],
  ["python", "def broken(:\n"],
  ["python", "def f():\n    return 1\0\n"],
  ["javascript", "export const limit = 3;"],
  ["javascript", "function ("],
  ["javascript", "[".repeat(100_000)],
  ["typescript", "function f(: {"],
])("a %s seed with no function to stub becomes one empty sentence (%#)", async (language, seed) => {
  expect(await degradeSeed(seed, language)).toEqual({
    code: "There is nothing to say here.\n",
    label: "one empty sentence",
  });
});

test("the import-error program throws on import, and prose has none", () => {
  expect(() => runPython(LANGUAGE_DEFINITIONS.python.importErrorProgram)).toThrow(
    /RuntimeError: This candidate fails/,
  );
  expect(() => runNode(LANGUAGE_DEFINITIONS.javascript.importErrorProgram)).toThrow(
    /Error: This candidate fails/,
  );
  expect(() => runNode(LANGUAGE_DEFINITIONS.typescript.importErrorProgram, "commonjs")).toThrow(
    /Error: This candidate fails/,
  );
  expect(LANGUAGE_DEFINITIONS.text.importErrorProgram).toBeUndefined();
});
