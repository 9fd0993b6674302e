import { rmSync } from "node:fs";
import { loadTask } from "../../src/tasks/task.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";

export const createValueProgram = (expression) => `def value():\n    return ${expression}\n`;

/** The first lines of an evaluator in either format. */
export const LOADER = `import importlib.util
def load(path):
    spec = importlib.util.spec_from_file_location("program", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
`;

/** An OpenEvolve task whose metrics are whatever the program returns. */
export const ECHO_TASK = {
  "initial_program.py": createValueProgram('{"combined_score": -5.0}'),
  "evaluator.py": `${LOADER}def evaluate(path):\n    return load(path).value()\n`,
};

/** Runs the task in `files` over HTTP, with a mock model that returns `programs` in order. */
export async function searchExternalTask(service, files, programs, flags = {}) {
  const task = await loadTask(createTempDirectory(files), createTempDirectory(), flags);
  const model = await startMockModel(programs.map((code) => formatFencedResponse(code)));
  for (const path of task.omit) rmSync(path, { force: true });
  const run = await service.run({
    ...task.request,
    algorithm: task.plan.engine,
    expansions: programs.length,
    llm: model.llm,
    options: { ...task.plan.options, repair_attempts: 0 },
  });
  const scores = run.nodes.map(({ score }) => score);
  const prompts = model.requests.map(({ prompt }) => prompt);
  return { ...run, scores, prompts, seedScore: run.getEvents("seeded")[0]?.baselineScore };
}
