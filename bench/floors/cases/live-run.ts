import { once } from "node:events";
import { join } from "node:path";
import { openService } from "../../../src/service/library.js";
import { formatDecimal } from "../../report.js";
import { assertCount } from "../../scenario.js";
import {
  assertContains,
  type CaseContext,
  type CostComparison,
  getRunDirectory,
  measureCost,
  measureEvolve,
  measureMedian,
  measureProcess,
  RUN_ID,
  readLines,
} from "../case.js";
import { withMcpServer } from "../mcp.js";

/** Steers a run from other processes, and reads it over MCP. Its tree is one chain, and its proposer is waiting. */
export async function* measureLiveRun({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const [count, dataDir] = [scaleCount(1000), join(directory, "data")];
  const size = formatDecimal(count);
  await using _run = await startChainRun(directory, dataDir, count);

  const { journalPath } = getRunDirectory(dataDir);
  const parseCost = await measureMedian(() =>
    measureCost(() => readLines(journalPath).map((line) => JSON.parse(line))),
  );
  const calls = [
    ["get_run", { run: RUN_ID }, `Candidates: ${count} of`],
    ["get_node", { run: RUN_ID, node: count }, `Node ${count} (from ${count - 1})`],
    ["get_diff", { run: RUN_ID }, `+${count}`],
  ] as const;
  yield* await withMcpServer(dataDir, [directory], async ({ callTool, pid }) => {
    const comparisons: CostComparison[] = [];
    for (const [name, input, expected] of calls) {
      const product = await measureMedian(() => measureCost(() => callTool(name, input), pid));
      assertContains(product.value, expected);
      comparisons.push({ work: `A live run: MCP \`${name}\``, size, product, floor: parseCost });
    }
    return comparisons;
  });

  const floor = await measureMedian(() => measureProcess(process.execPath, ["-e", ""]));
  const hint = await measureMedian(() => measureEvolve(dataDir, "hint", "Count up."));
  yield { work: "A live run: `evolve hint`", size, product: hint, floor };
  const prune = await measureEvolve(dataDir, "prune", `${count / 2 + 1}`, "--json");
  assertCount("pruned nodes", JSON.parse(prune.value).nodeIndexes.length, count / 2);
  yield { work: "A live run: `evolve prune` of half its nodes", size, product: prune, floor };
}

/** Resolves once the run has `count` expansions, each the child of the last. Disposal stops it. */
async function startChainRun(directory: string, dataDir: string, count: number): Promise<AsyncDisposable> {
  const service = openService({ dataDir });
  const run = service.search(
    {
      ...{ search_id: RUN_ID, baseline_code: "0\n", expansions: count + 1 },
      task_files: { seed: join(directory, "seed.txt"), directory, omit: [], outputs: [], imported: false },
      options: { file_suffix: ".txt", c_puct: 0, compact_events: true },
    },
    {
      proposer: ({ iteration, signal }) =>
        iteration > count ? once(signal, "abort").then(() => "") : `${iteration}\n`,
      evaluator: {
        version: "1",
        evaluate: (source) => ({ valid: true, metrics: { score: Number(source) } }),
      },
    },
  );
  const { promise, resolve, reject } = Promise.withResolvers<AsyncDisposable>();
  Array.fromAsync(run, ({ event }) => {
    if (event.type === "merged" && event.nodeIndex === count) resolve(service);
  }).then(() => reject(new Error(`the run ended before node ${count}`)), reject);
  return promise;
}
