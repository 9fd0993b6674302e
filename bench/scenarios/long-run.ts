import { type BenchmarkRow, formatDecimal } from "../report.js";
import { type BenchmarkEngine, type BenchmarkOptions, scaleCount } from "../scenario.js";
import { runSearch, verifyStream } from "../search.js";
import { withService } from "../service.js";
import { JAVASCRIPT, SCORE_FUNCTIONS } from "../workloads.js";

const EXPANSIONS = 20_000;
const MAX_RATIO = 1.5;

/** Whether an expansion costs more as the run grows. Cheap JavaScript candidates make that overhead most visible. */
export async function* measureLongRun(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  const tenth = scaleCount(EXPANSIONS / 10, benchmarkOptions);
  const count = 10 * tenth;
  for (const [shape, scores] of Object.entries(SCORE_FUNCTIONS)) {
    const options = { compact_events: true };
    const search = {
      workload: JAVASCRIPT,
      scores,
      count,
      workers: benchmarkOptions.workers,
      engine,
      options,
    };
    const stream = await withService(async (service) => {
      // A cold process would make the first tenth slow, and the ratio too low. These programs never recur.
      await runSearch(service, { ...search, count: tenth, scores: (serial) => scores(serial) - 1 });
      return runSearch(service, search);
    });
    const commitTimes = verifyStream(stream, search)
      .filter(({ event }) => event.type === "seeded" || event.type === "expanded")
      .map(({ createdAt }) => Date.parse(createdAt));
    const computeMeanCost = (node: number): number =>
      (commitTimes[node + tenth]! - commitTimes[node]!) / tenth;
    const [first, last] = [computeMeanCost(0), computeMeanCost(count - tenth)];
    yield {
      work: `${formatDecimal(count)} expansions, scores ${shape}`,
      measurement: `${formatDecimal(last, 2)} ms each (last tenth)`,
      baseline: `${formatDecimal(first, 2)} ms each (first tenth)`,
      ratio: last / first,
      target: `≤ ${MAX_RATIO}×`,
      isTargetMet: last <= MAX_RATIO * first,
    };
  }
}
