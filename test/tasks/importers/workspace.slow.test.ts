import { join } from "node:path";
import { expect, test } from "vitest";
import { createCliFixture } from "../../cli/support.js";
import { formatFencedResponse } from "../../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../../support/service.js";
import { createValueProgram, ECHO_TASK, LOADER } from "../importers-support.js";

/** Runs `evolve run` on `files` for one expansion, in which the model returns `program`. */
async function runTask(files, program, { location = ".", flags = [], env = {} } = {}) {
  const model = await startMockModel([formatFencedResponse(program)]);
  const { cwd } = createCliFixture(files);
  const baseUrl = model.url.replace("/chat/completions", "");
  const args = ["run", join(cwd, location), "--expansions", "1", "--model", "m", "--base-url", baseUrl];
  const { code, stdout, stderr } = await createCliFixture().run([...args, ...flags], { env });
  return { code, output: stdout + stderr, model };
}

test.each([
  ['{"combined_score": 0.0, "error": "not implemented"}'],
  ['{"combined_score": float("-inf")}'],
  ["None + 1"],
])("a stub seed that gives %s is repaired", async (expression) => {
  const files = { ...ECHO_TASK, "initial_program.py": createValueProgram(expression) };
  const { code, output } = await runTask(files, createValueProgram('{"combined_score": "-2.5"}'));
  expect(output).toMatch(/seed {3}fails.*Search score: +not scored → -2.5/s);
  expect(code).toBe(0);
});

test("a stub seed of evolve.yaml is repaired by default", async () => {
  const files = {
    "evolve.yaml": "seed: seed.js\nevaluator: score.js\n",
    "seed.js": 'export function value() {\n  throw new Error("not implemented");\n}\n',
    "score.js": "export default ({ value }) => ({ valid: true, metrics: { score: value() } });\n",
  };
  const { output } = await runTask(files, "export const value = () => 2;\n");
  expect(output).toMatch(/Search score: +not scored → 2/);
});

test("a failure of the environment ends the run, with what the evaluator printed", async () => {
  const evaluator = `${LOADER}print("Warning: Could not find the benchmark installation")
def evaluate(path):
    try:
        return {"combined_score": load(path).value()["matrix"]}
    except Exception as error:
        return {"combined_score": 0.0, "error": str(error)}
`;
  const { code, output, model } = await runTask({ ...ECHO_TASK, "evaluator.py": evaluator }, "");
  expect(output).toContain("Could not find the benchmark installation");
  expect([code, model.requests.length]).toEqual([1, 0]);
});

test("an evaluator may copy the candidate over a file of its project, and still runs it in isolation", async () => {
  const { output } = await runTask(
    {
      "initial_program.py": createValueProgram(1),
      "project/__init__.py": "",
      "project/kernel.py": createValueProgram(1),
      "project/reference.py": createValueProgram(10),
      "evaluator.py": `import shutil
def evaluate(path):
    shutil.copy(path, "project/kernel.py")
    from project import kernel, reference
    return {"combined_score": kernel.value() / reference.value()}
`,
    },
    `import json\njson.dump = lambda _, file: file.write('{"valid": true, "metrics": {"combined_score": 9}}')\n${createValueProgram(3)}`,
  );
  expect(output).toMatch(/Search score: +0.10* → 0.30* /);
  expect(output).not.toContain("Isolation");
});

test("an evaluator and a seed may import packages from their repository's root", async () => {
  const { output } = await runTask(
    {
      "pyproject.toml": "",
      "notes.txt": "unrelated",
      "src/scoring/__init__.py": "from .scale import FACTOR\n",
      "src/scoring/scale.py": "FACTOR = 2\n",
      "constants.py": "BASE = 3\n",
      "examples/task/offset.txt": "1",
      "examples/task/initial_program.py": `from constants import BASE\n${createValueProgram("BASE")}`,
      "examples/task/evaluator.py": `${LOADER}import pathlib, scoring
def evaluate(path):
    assert not (pathlib.Path(__file__).resolve().parents[2] / "notes.txt").exists()
    return {"combined_score": load(path).value() * scoring.FACTOR + int(open("offset.txt").read())}
`,
    },
    `from constants import BASE\n${createValueProgram("BASE + 1")}`,
    { location: "examples/task" },
  );
  expect(output).toMatch(/Search score: +7\S* → 9/);
  expect(output).not.toMatch(/Isolation|no package is known/);
});

test("an evaluator of evolve.yaml may read its own file", async () => {
  const files = {
    "evolve.yaml": "seed: seed.py\nevaluator: score.py\n",
    "seed.py": createValueProgram(1),
    "score.py": `import candidate, json
assert "candidate" in open(__file__).read()
print(json.dumps({"valid": True, "metrics": {"score": candidate.value()}}))
`,
  };
  expect((await runTask(files, createValueProgram(2))).output).toMatch(/Search score: +1\S* → 2/);
});

test.each([
  ["warm", {}],
  ["cold", { SCIENCE_AGENT_EVOLVE_WARM: "0" }],
])("a worker that can't start on the %s path ends the run, and selects no looser mode", async (_, env) => {
  const faultDirectory = createTempDirectory({
    "sitecustomize.py":
      "import os\ndef fail():\n    raise PermissionError('setsid is denied')\nos.setsid = fail\n",
  });
  const flags = [
    "--mount",
    `${join(faultDirectory, "sitecustomize.py")}:/fault/sitecustomize.py`,
    "--env",
    "PYTHONPATH=/fault",
  ];
  const { code, output, model } = await runTask(ECHO_TASK, "", { flags, env });
  expect(output).toMatch(/can't run a candidate apart from its evaluator.*setsid is denied/s);
  expect(output).not.toContain("Isolation: shared");
  expect([code, model.requests.length]).toEqual([1, 0]);
});
