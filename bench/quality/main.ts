import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Argument, Command, Option } from "commander";
import { parsePositiveInteger } from "../../src/cli/options.js";
import type { TaskOverrides } from "../../src/index.js";
import { sha256 } from "../../src/util/hash.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { connectModel } from "./meter.js";
import { createOwnSearcher } from "./own-search.js";
import { PEERS } from "./peers.js";
import { type ChildCounts, createSimulatedModel, SIMULATION_VERSION } from "./simulated-model.js";
import { type QualityResults, renderQualityTable } from "./table.js";
import { type QualityTask, TASKS } from "./tasks.js";
import type { Searcher, TrialResult } from "./trial.js";

const CACHE_DIRECTORY = join(PACKAGE_ROOT, ".cache/quality");
/** The simulated model responds at once. This ratio allows the tuning that calls of 10 seconds or more would. */
const SIMULATED_TUNE_TIME_RATIO = 100_000;
const OWN_OPTIONS: Record<string, TaskOverrides["options"]> = {
  evolve: {},
  "evolve-no-tuner": { tune_time_ratio: 0 },
};
const SEARCHER_NAMES = [...Object.keys(PEERS), ...Object.keys(OWN_OPTIONS)];

const command = new Command("npx tsx bench/quality/main.ts")
  .description(
    "Count the tokens and calls that each search needs to reach a target, and print Markdown tables.",
  )
  .addArgument(new Argument("[task...]", "all, if none is named").choices(Object.keys(TASKS)))
  .addOption(new Option("--searchers <name...>", "the rows").choices(SEARCHER_NAMES).default(SEARCHER_NAMES))
  .option("--seeds <count>", "searches for each cell", parsePositiveInteger, 30)
  .option("--first-seed <number>", "use other seeds to tune a default", parsePositiveInteger, 1)
  .option("--calls <count>", "the budget of the comparison at equal calls", parsePositiveInteger, 200)
  .option("--tokens <count>", "the budget of the comparison at equal tokens", parsePositiveInteger, 200_000)
  .option("--base-url <url>", "a real OpenAI-compatible endpoint, with any key in OPENAI_API_KEY")
  .option("--model <name>", "the model at --base-url")
  .option("--legacy-python <path>", "a Python below 3.14, for SkyDiscover", "/usr/bin/python3")
  .parse();
const { searchers, seeds, firstSeed, baseUrl, model, legacyPython, ...budget } = command.opts<
  Record<"seeds" | "firstSeed" | "calls" | "tokens", number> & {
    searchers: string[];
    baseUrl?: string;
    model?: string;
    legacyPython: string;
  }
>();
if (!baseUrl !== !model) command.error("--base-url and --model require each other.");

const taskNames = command.args.length > 0 ? command.args : Object.keys(TASKS);
const results: QualityResults = Object.fromEntries(taskNames.map((name) => [name, {}]));
mkdirSync(CACHE_DIRECTORY, { recursive: true });
for (const name of searchers) {
  const searcher =
    PEERS[name]?.(legacyPython) ??
    createOwnSearcher({
      options: { ...(!baseUrl && { tune_time_ratio: SIMULATED_TUNE_TIME_RATIO }), ...OWN_OPTIONS[name] },
    });
  const totals: ChildCounts = { total: 0, improved: 0, broken: 0 };
  for (let seed = firstSeed; seed < firstSeed + seeds; seed++) {
    for (const taskName of taskNames) {
      const { children, ...result } = await runTrial(searcher, TASKS[taskName]!, seed);
      console.error(`${name}, ${taskName}, seed ${seed}: ${JSON.stringify(result)}`);
      results[taskName]![name] = [...(results[taskName]![name] ?? []), result];
      for (const key of ["total", "improved", "broken"] as const) totals[key] += children[key];
    }
  }
  const formatShare = (count: number): string => `${Math.round((100 * count) / totals.total)}%`;
  if (!baseUrl)
    console.log(
      `${searcher.version ?? name}: of ${totals.total} children, ${formatShare(totals.improved)} improved on their parent and ${formatShare(totals.broken)} failed.`,
    );
}
console.log(baseUrl ? `\nThe model is ${model}.` : "\nThe model is a simulation.");
for (const unit of ["tokens", "calls"] as const)
  console.log(`\n${renderQualityTable(results, unit, budget, Object.keys(PEERS))}`);

async function runTrial(
  { version, search }: Searcher,
  task: QualityTask,
  seed: number,
): Promise<TrialResult & { children: ChildCounts }> {
  const key = JSON.stringify([version, baseUrl ?? SIMULATION_VERSION, model, task, seed, budget]);
  const cachePath = join(CACHE_DIRECTORY, `${sha256(key)}.json`);
  if (existsSync(cachePath)) return JSON.parse(readFileSync(cachePath, "utf8"));
  const children = { total: 0, improved: 0, broken: 0 };
  const completeChat = baseUrl
    ? connectModel(baseUrl, model!, process.env.OPENAI_API_KEY)
    : createSimulatedModel(task, seed, children);
  const result = { ...(await search({ task, seed, budget, completeChat })), children };
  if (version) writeFileSync(cachePath, JSON.stringify(result));
  return result;
}
