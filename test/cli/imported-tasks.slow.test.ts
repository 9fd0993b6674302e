import { expect, test } from "vitest";
import { createTempDirectory } from "../support/service.js";
import { ECHO_TASK } from "../tasks/importers-support.js";
import { runInDirectory } from "./imported-tasks-shared.js";

test("installs a requirement with a range, and a package that the evaluator imports", async () => {
  const directory = createTempDirectory({
    ...ECHO_TASK,
    "requirements.txt": "six >=1.10,<2  # any of these\n",
    "evaluator.py": 'import six, yaml\ndef evaluate(path):\n    return yaml.safe_load("combined_score: 7")\n',
  });
  expect((await runInDirectory(directory, "run . -i 1 --no-probe")).stdout).toContain("seed   7");
}, 600_000);

test("--metric and --direction optimize a numpy scalar, in a run that resumes", async () => {
  const directory = createTempDirectory({
    "initial_program.py": "def value():\n    return 4.0\n",
    "evaluator.py": `import runpy
import numpy as np
def evaluate(path):
    return {"avg_time": np.float32(abs(runpy.run_path(path)["value"]()) + 0.5)}
`,
  });
  const unnamed = await runInDirectory(directory, "run . -i 2");
  expect(unnamed.code).not.toBe(0);
  expect(unnamed.stdout + unnamed.stderr).toContain("--metric NAME");
  expect((await runInDirectory(directory, "run . --metric avg_time")).stderr).toContain(
    "needs its direction",
  );

  const command = "run . --metric avg_time --direction minimize --workers 1";
  expect((await runInDirectory(directory, `${command} -i 10`)).code).toBe(0);
  const { code, stdout } = await runInDirectory(directory, `${command} -i 20 --resume`);
  expect([code, stdout]).toEqual([0, expect.stringContaining("avg_time, lower is better")]);
  expect(stdout).toMatch(/4\.5 → [0-3]\./);
});
