import { expect, test } from "vitest";
import { useService } from "../../support/service.js";
import { createValueProgram, LOADER, searchExternalTask } from "../importers-support.js";

const service = useService();
/** It also applies to the valid programs, which must meet it on a loaded machine. */
const TIMEOUT_SECONDS = 6;
const INFINITE_LOOP = "[None for _ in iter(int, 1) if False]";
const createOpenEvolveTask = (evaluator) => ({
  "initial_program.py": createValueProgram(1),
  "evaluator.py": evaluator,
  "config.yaml": `evaluator: {timeout: ${TIMEOUT_SECONDS}}\ndatabase: {num_islands: 1}\n`,
});

test("an OpenEvolve candidate that hangs fails alone, and the run continues", async () => {
  const { scores, nodes } = await searchExternalTask(
    service,
    createOpenEvolveTask(`${LOADER}def evaluate(path):\n    return {"combined_score": load(path).value()}\n`),
    ["while True:\n    pass\n", createValueProgram(3)],
  );
  expect(scores).toEqual([null, 3]);
  expect(nodes[0].error).toContain(`Timed out after ${TIMEOUT_SECONDS} s`);
});

test("a stage that hangs fails its candidate, and prompts have the docstring, the Python version and that timeout", async () => {
  const files = createOpenEvolveTask(`"""Pack 26 circles."""
${LOADER}def evaluate_stage1(path):
    return {"combined_score": 1}
def evaluate_stage2(path):
    return {"combined_score": 1}
def evaluate_stage3(path):
    return {"combined_score": load(path).value()}
`);
  const programs = [INFINITE_LOOP, 2].map(createValueProgram);
  const { scores, nodes, prompts } = await searchExternalTask(service, files, programs);
  const error = `Stage 3 timed out after ${TIMEOUT_SECONDS} s.`;
  expect(scores).toEqual([null, 2]);
  expect(nodes[0].error).toContain(error);
  expect(prompts[0]).toContain(`Pack 26 circles.\nEach of its 3 stages may take ${TIMEOUT_SECONDS} s`);
  expect(prompts[0]).toMatch(/Python 3\.\d+\. Limits/);
  expect(prompts[1]).toContain(`→ failed: ${error}`);
});

test("a ShinkaEvolve candidate that hangs fails alone, and the evaluator's output stays private", async () => {
  const files = {
    "initial.py": createValueProgram(1),
    "shinka.yaml": `job_config:\n  time: '00:00:0${TIMEOUT_SECONDS}'\n`,
    "evaluate.py": `${LOADER}import json, sys
arguments = dict(zip(sys.argv[1::2], sys.argv[2::2]))
for stream in (sys.stdout, sys.stderr):
    print("SECRET-7", file=stream, flush=True)
metrics = {"combined_score": load(arguments["--program_path"]).value()}
for name, content in (("metrics", metrics), ("correct", {"correct": True})):
    with open(f"{arguments['--results_dir']}/{name}.json", "w") as file:
        json.dump(content, file)
`,
  };
  const programs = [INFINITE_LOOP, 3].map(createValueProgram);
  const { scores, nodes, prompts, records } = await searchExternalTask(service, files, programs);
  expect(scores).toEqual([null, 3]);
  expect(nodes[0].error).toContain(`Timed out after ${TIMEOUT_SECONDS} s`);
  expect(JSON.stringify([prompts, records])).not.toContain("SECRET-7");
});
