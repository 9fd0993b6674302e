import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { loadTask, type SearchRequest, search, type TaskOverrides } from "../../src/index.js";
import { withTempDirectory } from "../processes.js";
import { startMeter } from "./meter.js";
import { formatObjectiveModule, formatProgram, STATEMENT } from "./tasks.js";
import { isBudgetExhausted, type QualityTrial, type Searcher, type TrialResult } from "./trial.js";

const EVALUATOR = `import json, os
import candidate
from objective import score

with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as result:
    json.dump({"valid": True, "metrics": {"score": score(candidate.solve())}}, result)
`;

/** Searches a task directory as `evolve run` does, with `overrides` beyond its defaults. */
export function createOwnSearcher(overrides: TaskOverrides): Searcher {
  return { search: (trial) => withTempDirectory((directory) => runSearch(overrides, trial, directory)) };
}

async function runSearch(
  overrides: TaskOverrides,
  trial: QualityTrial,
  directory: string,
): Promise<TrialResult> {
  const { task, seed, completeChat } = trial;
  const taskDirectory = join(directory, "task");
  const files = {
    "evolve.yaml": JSON.stringify({ statement: STATEMENT, seed: "seed.py", evaluator: "evaluator.py" }),
    "seed.py": formatProgram(task.start),
    "evaluator.py": EVALUATOR,
    "objective.py": formatObjectiveModule(task),
  };
  mkdirSync(taskDirectory);
  for (const [name, text] of Object.entries(files)) writeFileSync(join(taskDirectory, name), text);

  using meter = await startMeter(completeChat, (cost) => isBudgetExhausted(trial, cost));
  await using loadedTask = await loadTask(taskDirectory, {
    ...overrides,
    llm: { url: `${meter.baseUrl}/chat/completions` },
    workers: 1,
    // The meter ends a search before this.
    expansions: 100_000,
    targetScore: task.target,
    options: { ...overrides.options, seed },
  });
  const hasReachedTarget = await reachesTarget(loadedTask.request, directory, meter.stopped);
  return { ...meter.costs.at(-1)!, hasReachedTarget };
}

/** Leaves the run at the node that reaches the target, since minimization and verification make no calls. */
async function reachesTarget(
  request: SearchRequest,
  directory: string,
  stopped: Promise<void>,
): Promise<boolean> {
  const controller = new AbortController();
  const BUDGET_EXHAUSTED = new Error("The budget is exhausted.");
  stopped.then(
    () => controller.abort(BUDGET_EXHAUSTED),
    (error) => controller.abort(error),
  );
  const messages: string[] = [];
  try {
    const records = search(request, { dataDir: join(directory, "data"), signal: controller.signal });
    for await (const { event } of records) {
      if (event.type === "log") messages.push(event.message);
      if (event.type === "evaluated" && event.gateScore >= request.options!.target_score!) return true;
    }
  } catch (error) {
    if (error === BUDGET_EXHAUSTED) return false;
    throw error;
  }
  throw new Error(`the run ended early:\n${messages.join("\n")}`);
}
