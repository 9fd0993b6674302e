import { expect, test } from "vitest";
import { loadTask } from "../../src/tasks/task.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";
import { createExitingPrograms, EXIT_CAUSES, EXIT_OPTIONS, expectExitCauses } from "./exit-causes-shared.js";
import { extendProject, NODE_PROJECT, PYTEST_PROJECT, runTestGateSearch } from "./test-gate-support.js";

const service = useService();

test("a dataset candidate's exit is reported with its cause", async () => {
  const directory = createTempDirectory({
    "evolve.yaml": "seed: seed.py\ndataset: {csv: data.csv, target: y, metric: rmse}\n",
    "seed.py": "def train_and_predict(train, test):\n    return [0] * (len(open(test).readlines()) - 1)\n",
    "data.csv": `x,y\n${Array.from({ length: 100 }, (_, row) => `${Math.sin(row)},${row % 5}`).join("\n")}`,
  });
  const { request } = await loadTask(directory, createTempDirectory());
  const programs = createExitingPrograms(EXIT_CAUSES, "train_and_predict(train, test)");
  const { llm } = await startMockModel(programs.map((code) => formatFencedResponse(code)));
  const { nodes } = await service.run({
    ...request,
    llm,
    expansions: programs.length,
    options: EXIT_OPTIONS,
  });
  expectExitCauses(nodes, EXIT_CAUSES);
});

test("an exit that ends pytest is reported with its cause", async () => {
  const causes = EXIT_CAUSES.slice(1);
  const programs = createExitingPrograms(causes, "double(x)");
  const { nodes } = await runTestGateSearch(service, PYTEST_PROJECT, programs, { options: EXIT_OPTIONS });
  expectExitCauses(nodes, causes);
});

const PYTEST_SUBPROCESS = { ...PYTEST_PROJECT, testCmd: ["env", "python", "-m", "pytest"] };
const RUNNER_SCRIPT = extendProject(
  PYTEST_PROJECT,
  {
    "run.py": `import os, runpy
runpy.run_path(os.path.abspath("src/thing.py"))
open(os.environ["SCIENCE_AGENT_JUNIT_XML"], "w").write('<testsuite><testcase name="a"/></testsuite>')
`,
  },
  { testCmd: ["run.py"] },
);

test.each([
  ["SystemExit (at src/thing.py:2)", PYTEST_PROJECT, "import sys\nsys.exit(3)\n"],
  ["SystemExit: 3 (at src/thing.py:3)", PYTEST_PROJECT, "import sys\ndef double(x):\n    sys.exit(3)\n"],
  ["MemoryError (at src/thing.py:1)", PYTEST_PROJECT, "raise MemoryError\ndef double(x):\n    pass\n"],
  ["was killed by SIGABRT", PYTEST_SUBPROCESS, "import os\nos.abort()\n"],
  ["exited with code 4", PYTEST_SUBPROCESS, "import os\nos._exit(4)\n"],
  ["SystemExit at src/thing.py:2", RUNNER_SCRIPT, "import sys\nsys.exit(3)\n"],
  ["with process.abort", NODE_PROJECT, "export const double = () => process.abort();\n"],
  ["was killed by SIGKILL", NODE_PROJECT, "export const double = process._kill(process.pid, 9);\n"],
])("the repair prompt of a test gate has %j", async (cause, project, program) => {
  const { prompts } = await runTestGateSearch(service, project, [program], {
    options: { repair_attempts: 1 },
  });
  expect(prompts[1]).toContain(cause);
});
