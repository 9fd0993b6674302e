import { availableParallelism } from "node:os";
import { Argument, Command, InvalidArgumentError, Option } from "commander";
import { getErrorMessage } from "../src/util/errors.js";
import { CASES, measureBaselineCases } from "./floors/main.js";
import { type BenchmarkRow, renderBenchmarkReport } from "./report.js";
import { type BenchmarkOptions, ENGINES, type Scenario } from "./scenario.js";
import { measureDataset } from "./scenarios/dataset.js";
import { measureDatasetMemory } from "./scenarios/dataset-memory.js";
import { measureLoad } from "./scenarios/load.js";
import { measureLongRun } from "./scenarios/long-run.js";
import { measurePromptSize } from "./scenarios/prompt-size.js";
import { measureQueue } from "./scenarios/queue.js";
import { measureSlowModel } from "./scenarios/slow-model.js";
import { measureStop } from "./scenarios/stop.js";
import { createThroughputScenario } from "./scenarios/throughput.js";
import { JAVASCRIPT, PYTHON, SCIPY } from "./workloads.js";

const SCENARIOS: Record<string, Scenario> = {
  python: createThroughputScenario(PYTHON, { baselineWorkload: PYTHON, minSpeedup: 10 }),
  javascript: createThroughputScenario(JAVASCRIPT, { baselineWorkload: PYTHON, minSpeedup: 10 }),
  scipy: createThroughputScenario(SCIPY, { baselineWorkload: SCIPY, minSpeedup: 4 }),
  "slow-model": measureSlowModel,
  "long-run": measureLongRun,
  stop: measureStop,
  load: measureLoad,
  "prompt-size": measurePromptSize,
  dataset: measureDataset,
  "dataset-memory": measureDatasetMemory,
  queue: measureQueue,
};

const NAMES = [...Object.keys(SCENARIOS), "floors", ...Object.keys(CASES)];

const command = new Command("npm run bench --")
  .description("Measure the service against OpenEvolve, and print a Markdown table.")
  .addArgument(
    new Argument("[name...]", "scenarios, by default all; or floors, or some of its cases").choices(NAMES),
  )
  .addOption(new Option("--engines <name...>", "engines to measure").choices(ENGINES).default(ENGINES))
  .option("--scale <factor>", "multiply every count, as for a smoke test", parsePositiveNumber, 1)
  .option(
    "--workers <count>",
    "the service's workers when the model is instant",
    parsePositiveNumber,
    getDefaultWorkerCount(),
  )
  .option(
    "--peer-workers <count>",
    "OpenEvolve's worker count, instead of a search for the fastest",
    parsePositiveNumber,
  )
  .option("--no-peer", "skip OpenEvolve")
  .parse();

const benchmarkOptions = command.opts<BenchmarkOptions>();
const names = command.args.length > 0 ? command.args : Object.keys(SCENARIOS);
const scenarios = names.filter((name) => name in SCENARIOS);
const cases = Object.keys(CASES).filter((name) => names.includes(name) || names.includes("floors"));
if (scenarios.length > 0) console.log(await measureScenarios());
if (cases.length > 0) console.log(await measureBaselineCases(cases, benchmarkOptions));

async function measureScenarios(): Promise<string> {
  const rows: BenchmarkRow[] = [];
  for (const name of scenarios) {
    for (const engine of benchmarkOptions.engines) {
      console.error(`${name}, ${engine}`);
      try {
        for await (const row of SCENARIOS[name]!(benchmarkOptions, engine)) {
          console.error(`  ${row.work}: ${row.measurement}`);
          rows.push({ ...row, engine });
        }
      } catch (error) {
        console.error(`  failed: ${getErrorMessage(error)}`);
        rows.push({ work: name, engine, measurement: "failed", isTargetMet: false });
        process.exitCode = 1;
      }
    }
  }
  return renderBenchmarkReport(rows, benchmarkOptions);
}

function getDefaultWorkerCount(): number {
  return Math.min(4 * availableParallelism(), 256);
}

function parsePositiveNumber(text: string): number {
  if (Number.isFinite(Number(text)) && Number(text) > 0) return Number(text);
  throw new InvalidArgumentError("It must be a number above 0.");
}
