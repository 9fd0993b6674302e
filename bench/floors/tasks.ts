import { appendFileSync, cpSync, mkdtempSync, readFileSync, writeFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { parse, stringify } from "yaml";
import type { TaskFile } from "../../src/tasks/task-file.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createRandom } from "../../src/util/random.js";
import type { ModelResponder } from "../model.js";

/** A task directory. Without a `responder`, the mock model changes the number after `parameterPrefix` in its program. */
export interface BenchmarkTask {
  directory: string;
  file: Partial<Omit<TaskFile, "options">> & { seed: string; options?: object };
  parameterPrefix?: string;
  responder?: ModelResponder;
}

export const WORKER_COUNT = 2 * availableParallelism();

/** An expansion is then one proposal and one evaluation through every interface, as in a plain HTTP request. */
export const SEARCH_OPTIONS = { drafts: 0, ideas: 0, tune_time_ratio: 0, minimal_patch: false };

const RIDGE_SEEDS = {
  py: `import numpy as np
import pandas as pd

PENALTY = 1.0

def train_and_predict(train_path, test_path):
    train, test = pd.read_csv(train_path), pd.read_csv(test_path)
    features = lambda rows: np.c_[rows.select_dtypes("number").drop(columns="price", errors="ignore"), np.ones(len(rows))]
    x = features(train)
    return features(test) @ np.linalg.solve(x.T @ x + PENALTY * np.eye(x.shape[1]), x.T @ train["price"])
`,
  js: `const PENALTY = 1.0;

export function trainAndPredict(trainRows, testRows) {
  const districts = new Map();
  for (const { district, area, price } of trainRows) {
    if (!districts.has(district)) districts.set(district, { xy: 0, xx: PENALTY });
    districts.get(district).xy += area * price;
    districts.get(district).xx += area * area;
  }
  return testRows.map(({ district, area }) => (area * districts.get(district).xy) / districts.get(district).xx);
}
`,
};

const OPENEVOLVE_FILES = {
  "initial_program.py": `import math
import random


def search_minimum(step_count):
    generator, best = random.Random(step_count), 4
    compute_cost = lambda x: math.sin(3 * x) + x * x
    for _ in range(step_count):
        # EVOLVE-BLOCK-START
        trial = 0.9 * best + generator.gauss(0.1, 0.05)
        # EVOLVE-BLOCK-END
        best = min(best, trial, key=compute_cost)
    return compute_cost(best)
`,
  "evaluator.py": `import runpy


def evaluate(program_path):
    cost = runpy.run_path(program_path)["search_minimum"](10_000)
    return {"combined_score": 1 / (2 + cost)}
`,
};

/** 500 calls of the candidate for each shard. */
export function createBinPackingTask(directory: string, gate = 8): BenchmarkTask {
  return copyTask(directory, "examples/bin-packing", "NEW_BIN_WEIGHT = ", { split: { gate } });
}

export function createCompressorTask(directory: string): BenchmarkTask {
  return copyTask(directory, "examples/compressor", "MIXER_RATE = 0.0", { split: { gate: 1 } });
}

/** What `evolve init` writes, padded to `bytes` with the functions of a planner that is never called. */
export function createCartTask(
  directory: string,
  language: "javascript" | "python",
  { bytes = 0, test = 0 } = {},
): BenchmarkTask {
  const extension = language === "python" ? "py" : "js";
  const task = copyTask(directory, `src/tasks/templates/script/${language}`, "return ", {
    ...{ seed: `seed.${extension}`, evaluator: `evaluator.${extension}` },
    split: { gate: 6, test },
  });
  const path = join(task.directory, task.file.seed);
  let code = readFileSync(path, "utf8").replace(/.*(EVOLVE-BLOCK|markers).*\n/g, "");
  for (let index = 0; code.length < bytes; index++) code += `\n${generatePlannerStep(index)[extension]}`;
  writeFileSync(path, code);
  return task;
}

/** The cart with a second objective, its force, which rises with its score. So most candidates join the front. */
export function createParetoTask(directory: string): BenchmarkTask {
  const task = copyTask(directory, "src/tasks/templates/script/javascript", "return ", {
    ...{ seed: "seed.js", evaluator: "evaluator.js", split: { gate: 6 }, aggregate: "pareto" },
    criteria: [
      { id: "score", direction: "maximize", weight: 1, normalize: { kind: "raw" } },
      { id: "force", direction: "minimize", weight: 1, normalize: { kind: "raw" } },
    ],
  });
  const path = join(task.directory, "evaluator.js");
  writeFileSync(
    path,
    readFileSync(path, "utf8").replace("{ score }", "{ score, force: candidate.force(1, 0) }"),
  );
  return task;
}

/** A task in OpenEvolve's format: a random search for a function's minimum. */
export function createImportedTask(directory: string): BenchmarkTask {
  const taskDirectory = mkdtempSync(join(directory, "task-"));
  for (const [name, source] of Object.entries(OPENEVOLVE_FILES))
    writeFileSync(join(taskDirectory, name), source);
  return { directory: taskDirectory, file: { seed: "initial_program.py", split: { gate: 1 } } };
}

/** Ridge regression, on the example's sales repeated with noise. */
export function createHousePricesTask(
  directory: string,
  extension: keyof typeof RIDGE_SEEDS,
  rows: number,
): BenchmarkTask {
  const task = copyTask(directory, "examples/house-prices", "PENALTY = ", {
    seed: `seed.${extension}`,
    dataset: { csv: "data.csv", target: "price", metric: "rmse", cross_validation: false },
  });
  writeFileSync(join(task.directory, task.file.seed), RIDGE_SEEDS[extension]);
  const path = join(task.directory, "data.csv");
  const [header, ...sales] = readFileSync(path, "utf8").trim().split("\n");
  const random = createRandom("sales");
  const lines = Array.from({ length: rows }, (_, row) =>
    sales[row % sales.length]!.replace(/[\d.]+$/, (price) => (Number(price) + 10 * random()).toFixed(1)),
  );
  writeFileSync(path, `${header}\n${lines.join("\n")}\n`);
  return task;
}

/** An example whose seed has no number to change, so `line` is appended to it. */
export function createTaskWithLine(
  directory: string,
  example: string,
  line: string,
  gate: number,
): BenchmarkTask {
  const task = copyTask(directory, `examples/${example}`, line, { split: { gate } });
  appendFileSync(join(task.directory, task.file.seed), `\n${line}1.0\n`);
  return task;
}

/** Unless `changes` says otherwise there are only gate shards, so each candidate is evaluated once. */
function copyTask(
  directory: string,
  source: string,
  parameterPrefix: string,
  changes: Partial<TaskFile>,
): BenchmarkTask {
  const taskDirectory = mkdtempSync(join(directory, "task-"));
  const path = join(taskDirectory, "evolve.yaml");
  writeFileSync(path, "statement: Improve it.");
  cpSync(join(PACKAGE_ROOT, source), taskDirectory, { recursive: true });
  const split = { rollout: 0, gate: 4, test: 0, ...changes.split };
  const file = {
    ...parse(readFileSync(path, "utf8")),
    ...changes,
    split,
    options: { ...SEARCH_OPTIONS, ...changes.options },
    workers: WORKER_COUNT,
  };
  writeFileSync(path, stringify(file));
  return { directory: taskDirectory, file, parameterPrefix };
}

function generatePlannerStep(index: number): { js: string; py: string } {
  const random = createRandom("step", index);
  const [gain, drag, limit] = [random(), random(), 10 * random()].map((value) => value.toFixed(3));
  const note = `Stage ${index} of the approach: brake early where the track is short.`;
  return {
    js: `// ${note}
function stage${index}(samples, reach${index}) {
  let effort = 0;
  for (const { gap, speed } of samples) {
    if (Math.abs(gap) < reach${index}) effort += gap * ${gain} - speed * ${drag};
  }
  const bounded = Math.min(${limit}, effort / samples.length);
  return { stage: "stage${index}", bounded };
}
`,
    py: `def stage${index}(samples, reach${index}):
    """${note}"""
    effort = 0
    for gap, speed in samples:
        if abs(gap) < reach${index}:
            effort += gap * ${gain} - speed * ${drag}
    bounded = min(${limit}, effort / len(samples))
    return {"stage": "stage${index}", "bounded": bounded}
`,
  };
}
