import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { resolveEndpoints } from "../../src/service/endpoints.js";
import { loadTask } from "../../src/tasks/task.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { createCliFixture } from "./support.js";

const TASK = {
  "t/seed.js": "export const x = 5.0;\n",
  "t/e.js": "export default ({ x }) => ({ valid: true, metrics: { score: Math.abs(x - 1) } });\n",
  "t/evolve.yaml": "seed: seed.js\nevaluator: e.js\ndirection: minimize\nsplit: { test: 1 }\nworkers: 1\n",
};
const SEED = "def solve(case):\n    return 1.0 * case\n";

test.each([
  [{}, "lost", "there is no such file or directory"],
  [{ "s.py": "" }, ".", "evolve init writes an example"],
  [{ "s.py": "" }, "s.py", "pass the directory that contains evolve.yaml"],
  [{ "evolve.yml": "" }, ".", "rename its evolve.yml"],
  [{ "evolve.yaml": "prompt: Go" }, ".", "1: prompt is not known; put the task description in statement"],
  [{ "evolve.yaml": "seed: s\nllm: m" }, ".", "2: llm is not known; name one model"],
  [{ "evolve.yaml": "seed: s\ndataset: d.csv" }, ".", "2: dataset has keys of its own, as in { csv:"],
  [{ "evolve.yaml": "seed: s\njudge: { rubric: Be clear. }" }, ".", "2: judge.rubric must be a file path"],
])("a first task's error says what to write: %#", async (files, name, message) => {
  const directory = createTempDirectory(files);
  await expect(loadTask(join(directory, name), directory)).rejects.toThrow(message);
});

test("a native task with OpenEvolve file names gets a note", async () => {
  const directory = createTempDirectory({ "s.py": SEED, "e.py": "", "evolve.yaml": "" });
  const { importer } = await loadTask(join(directory, "s.py"), directory, {
    evaluator: join(directory, "e.py"),
  });
  expect(importer.notes.join()).toContain("pass only its directory");
});

test("a hosted model with no key is rejected before any call, and a local one is not", () => {
  for (const name of ["OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE"]) vi.stubEnv(name, "");
  onTestFinished(() => void vi.unstubAllEnvs());
  const choose = (flags) => resolveEndpoints({ plan: {} }, { model: ["m"], ...flags });
  expect(() => choose({})).toThrow("Set OPENAI_API_KEY, or give your own server's address with --base-url");
  expect(choose({ baseUrl: "http://127.0.0.1:1/v1" }).llm.model).toBe("m");
});

test("a run whose expansions all failed is not offered for resuming", async () => {
  const { url } = await startMockModel(["No."]);
  const { code, stdout } = await createCliFixture(TASK).run(
    `run t --expansions 1 --model m --base-url ${url}`,
  );
  expect(code).toBe(1);
  expect(stdout).toContain("Fix the cause above, and run it again.");
  expect(stdout).not.toContain("--resume");
});

test("messages about genes, resuming and promoting are in the command line's terms", async () => {
  const { run } = createCliFixture({
    ...TASK,
    "t/other.yaml": `${TASK["t/evolve.yaml"]}options: { seed: 1 }\n`,
  });
  expect((await run("run t --expansions 20 --gene-library g")).stdout).toContain("Genes guide only a model");
  expect((await run("release promote --as t")).stdout).toMatch(/^Verdict: improved: \w+ [\d.]+ → [\d.]+/);
  expect((await run("run t --from T")).stderr).toContain("--from must be");
  expect((await run("run t --split 1,1,1")).stderr).toContain("set split in evolve.yaml");
  expect(await run("run t/other.yaml --resume")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("omit --resume to start a new run"),
  });
  expect(await run("resume t --model m")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("evolve run --resume"),
  });
});

test("show says how to resume a run that was killed", async () => {
  const { run, start } = createCliFixture(TASK);
  const started = start(["run", "t", "--expansions", "1000000"]);
  await vi.waitFor(() => expect(started.output).toContain("seed "), { timeout: 30_000 });
  const closed = new Promise((resolve) => started.child.once("close", resolve));
  started.child.kill("SIGKILL");
  await closed;
  expect((await run("show")).stdout).toMatch(/To resume, .* --resume t-\d{8}/);
});

test("an OpenEvolve task is promoted by the steps that its error message and docs/migrating.md give", async () => {
  const page = readFileSync(join(PACKAGE_ROOT, "docs/migrating.md"), "utf8");
  const { run } = createCliFixture({
    "oe/initial_program.py": SEED,
    "oe/evaluator.py": /```python\n([^`]+)```/.exec(page)[1],
    "oe/blind.py": 'def evaluate(path):\n    return {"combined_score": 1}\n',
    "oe/config.yaml": "max_iterations: 12\nevaluator: { parallel_evaluations: 1 }\n",
  });
  expect((await run("run oe")).stdout).toContain("(see --split)");
  expect((await run("release promote --as oe")).stderr).toMatch(/held_out check.*--split 2,4,4/);
  expect((await run("run oe/initial_program.py oe/blind.py --split 2,4,4")).stderr).toContain(
    "blind.py doesn't read it",
  );
  expect((await run("run oe --split 2,0,4")).stderr).toContain("three counts");
  expect((await run("run oe --split 2,4,4 --output oe/out")).stdout).toMatch(/Held-out score: \S+ → \S+/);
  expect((await run("release promote --as oe")).stdout).toContain("oe is at generation 1");
});
