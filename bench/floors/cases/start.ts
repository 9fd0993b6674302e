import { cpSync } from "node:fs";
import { join } from "node:path";
import type { ProbeResult } from "../../../src/contract/summary.js";
import { assertCount } from "../../scenario.js";
import { CLI_PATH, withService } from "../../service.js";
import { type BaselineEvaluation, scoreFiles } from "../baseline-scoring.js";
import {
  assertContains,
  type CaseContext,
  type CostComparison,
  createServiceEnv,
  measureCost,
  measureEvolve,
  measureMedian,
  measureProcess,
} from "../case.js";
import { withPreparedSearch } from "../search.js";
import { type BenchmarkTask, createBinPackingTask, createCartTask } from "../tasks.js";

/** The seed, its confirmation and one candidate. */
const FIRST_RUN_EVALUATION_COUNT = 3;

/** The size is the number of runs already stored in the data directory. */
export async function* measureStartup({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const [dataDir, runs] = [join(directory, "data"), scaleCount(50)];
  await storeDryRuns(dataDir, runs);
  const node = await measureMedian(() => measureProcess(process.execPath, ["-e", ""]));
  const help = await measureMedian(() => measureEvolve(dataDir, "--help"));
  assertContains(help.value, "Usage: evolve");
  yield { work: "`evolve --help`", size: `${runs} runs`, product: help, floor: node };
  const list = await measureMedian(() => measureEvolve(dataDir, "runs"));
  assertCount("runs", list.value.match(/succeeded/g)!.length, runs);
  yield { work: "`evolve runs`", size: `${runs} runs`, product: list, floor: node };

  for (const language of ["javascript", "python"] as const) {
    const task = createCartTask(directory, language);
    const product = await measureMedian(() =>
      measureEvolve(dataDir, "run", task.directory, "--expansions", "1"),
    );
    assertContains(product.value, "1/1");
    const evaluations = repeatSeed(task, FIRST_RUN_EVALUATION_COUNT);
    const floor = await measureMedian(() => scoreFiles({ task }, evaluations, 1));
    yield { work: `\`evolve run\` of one expansion, ${language}`, size: `${runs} runs`, product, floor };
  }
}

/** A probe scores the seed twice, then two degraded programs, which fail immediately. */
export async function* measureProbe({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const task = createBinPackingTask(directory, scaleCount(40));
  const product = await withPreparedSearch({ task, count: 1, tuner: true }, ({ request }) =>
    withService((service) => measureCost(() => service.post("/probe", request), service.pid)),
  );
  const { baseline, flat }: ProbeResult = JSON.parse(product.value);
  const floor = await scoreFiles({ task }, repeatSeed(task, 2));
  if (flat || Math.abs(baseline - floor.value[0]!) > 1e-9)
    throw new Error(`expected baseline ${floor.value[0]} and flat false, got ${product.value}`);
  yield { work: "Probe of bin packing", size: `${scaleCount(40)} shards`, product, floor };
}

export async function* measureCollection({
  directory,
  scaleCount,
}: CaseContext): AsyncIterable<CostComparison> {
  const [dataDir, copy, runs] = [join(directory, "data"), join(directory, "copy"), scaleCount(50)];
  await storeDryRuns(dataDir, runs);
  cpSync(dataDir, copy, { recursive: true });
  // The shared directory of Python environments would be emptied too.
  const env = { ...createServiceEnv(dataDir), SCIENCE_AGENT_EVOLVE_ENV_DIR: undefined };
  const product = await measureProcess(
    process.execPath,
    [CLI_PATH, "gc", "--older-than", "0", "--json"],
    env,
  );
  assertCount("removed runs", product.value.match(/"kind": ?"run"/g)!.length, runs);
  const floor = await measureProcess(process.execPath, [
    "-e",
    "fs.rmSync(process.argv[1], { recursive: true })",
    copy,
  ]);
  yield { work: "`evolve gc`", size: `${runs} runs`, product, floor };
}

function storeDryRuns(dataDir: string, count: number): Promise<void> {
  return withService(async (service) => {
    for (let run = 0; run < count; run++) await service.post("/runs", { engine: "stub" });
  }, createServiceEnv(dataDir));
}

function repeatSeed({ directory, file }: BenchmarkTask, count: number): BaselineEvaluation[] {
  return Array.from({ length: count }, () => [join(directory, file.seed), "source"]);
}
