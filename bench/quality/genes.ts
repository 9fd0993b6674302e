import { join } from "node:path";
import { Command } from "commander";
import { parsePositiveInteger } from "../../src/cli/options.js";
import { getUseCount } from "../../src/genes/gene.js";
import { GeneLibrary } from "../../src/genes/library/library.js";
import { isInactive } from "../../src/genes/library/state.js";
import { getGenesRoot } from "../../src/genes/root.js";
import { withMockModel } from "../model.js";
import { withTempDirectory } from "../processes.js";
import { formatDecimal } from "../report.js";
import { filterEvents, parseEventStream } from "../search.js";
import { type BenchmarkService, withService } from "../service.js";
import {
  createStrategyModel,
  findStrategy,
  formatScoreProgram,
  getEffectiveStrategies,
} from "./strategy-model.js";
import { computeMedian } from "./table.js";

const RUN_COUNT = 5;
const REPORTED_RUNS = [1, 2, RUN_COUNT];
const EVALUATOR = "export default ({ score }) => ({ valid: true, metrics: { score } });";

const { seeds, gains } = new Command("npx tsx bench/quality/genes.ts")
  .description("Count a simulated model's calls in runs with and without a gene library.")
  .option("--seeds <count>", "tasks, each with its own effective strategies", parsePositiveInteger, 20)
  .option("--gains <count>", "the successes that reach the target", parsePositiveInteger, 10)
  .parse()
  .opts<{ seeds: number; gains: number }>();

const callCounts: Record<string, number[]> = {};
const inactiveCounts: Record<string, { dormant: number; all: number }> = {};

await withTempDirectory((dataDir) =>
  withService(
    async (service) => {
      for (let seed = 1; seed <= seeds; seed++) {
        const count = async (arm: string, run: number, options: object): Promise<void> => {
          callCounts[arm] = [...(callCounts[arm] ?? []), await countSearchCalls(service, seed, run, options)];
        };
        await count("`off`", 1, { strategy: "off" });
        await count("No library, run 1", 1, {});
        await count("No library, run 2", 2, {});
        for (let run = 1; run <= RUN_COUNT; run++) {
          await count(`Library, run ${run}`, run, { gene_library: `seed-${seed}` });
          countInactiveGenes(
            await GeneLibrary.open(join(getGenesRoot({ dataDir }), `seed-${seed}`)),
            seed,
            run,
          );
        }
      }
    },
    { SCIENCE_AGENT_DATA_DIR: dataDir },
  ),
);
printReport();

/** Counts the requests that the model receives, including repairs and refinements. */
function countSearchCalls(
  service: BenchmarkService,
  seed: number,
  run: number,
  options: object,
): Promise<number> {
  return withMockModel(createStrategyModel(seed, run), async (model) => {
    const stream = await service.post("/runs", {
      language: "javascript",
      expansions: 200 * gains,
      baseline_code: formatScoreProgram(0),
      script: EVALUATOR,
      llm: { url: `${model.baseUrl}/chat/completions` },
      options: { ...options, seed: 100 * seed + run, target_score: gains, compact_events: true },
    });
    const [finishEvent] = filterEvents(parseEventStream(stream, "succeeded"), "search_finished");
    return finishEvent!.stopReason === "target_score" ? model.callCount : Infinity;
  });
}

/** Counts only genes that have been used. A gene that names no strategy counts as ineffective. */
function countInactiveGenes({ state }: GeneLibrary, seed: number, run: number): void {
  for (const gene of state.genes.values()) {
    if (getUseCount(gene) === 0) continue;
    const isEffective = getEffectiveStrategies(seed).includes(findStrategy(gene.strategy.join(" "))!);
    const key = `${run} ${isEffective}`;
    const { dormant = 0, all = 0 } = inactiveCounts[key] ?? {};
    inactiveCounts[key] = { dormant: dormant + Number(isInactive(state, gene, Date.now())), all: all + 1 };
  }
}

function printReport(): void {
  const first = callCounts["Library, run 1"]!;
  console.log(
    "| Run | Median calls | Ratio | Seeds at half or less | Useless genes dormant | Useful genes dormant |",
  );
  console.log("| --- | --- | --- | --- | --- | --- |");
  for (const [arm, counts] of Object.entries(callCounts)) {
    console.error(`${arm}: ${counts.join(" ")}`);
    const run = /^Library, run (\d+)/.exec(arm)?.[1];
    if (run && !REPORTED_RUNS.includes(Number(run))) continue;
    const inactiveRatios = [false, true].map((isEffective) => inactiveCounts[`${run} ${isEffective}`]);
    const cells = [
      arm,
      computeMedian(counts),
      `${formatDecimal(computeMedian(counts) / computeMedian(first), 2)}×`,
      `${counts.filter((count, index) => count <= first[index]! / 2).length}/${seeds}`,
      ...inactiveRatios.map((ratio) => (ratio ? `${ratio.dormant}/${ratio.all}` : "")),
    ];
    console.log(`| ${cells.join(" | ")} |`);
  }
}
