import { availableParallelism } from "node:os";
import { runOpenEvolve } from "../openevolve.js";
import { formatDecimal } from "../report.js";
import { type BenchmarkOptions, getElapsedSeconds, type Scenario, scaleCount } from "../scenario.js";
import { runSearch, verifyStream } from "../search.js";
import { withService } from "../service.js";
import { SCORE_FUNCTIONS, type Workload } from "../workloads.js";

const CANDIDATE_COUNT = 2000;

interface Baseline {
  label: string;
  rate: number;
}

const baselines = new Map<Workload, Promise<Baseline>>();

/** Measures candidates per second with an instant model, from process start to exit. */
export function createThroughputScenario(
  workload: Workload,
  target: { baselineWorkload: Workload; minSpeedup: number },
): Scenario {
  return async function* (benchmarkOptions, engine) {
    const count = scaleCount(CANDIDATE_COUNT, benchmarkOptions);
    const search = {
      workload,
      scores: SCORE_FUNCTIONS.scattered,
      count,
      workers: benchmarkOptions.workers,
      engine,
    };
    const start = performance.now();
    const stream = await withService((service) => runSearch(service, search));
    const rate = count / getElapsedSeconds(start);
    verifyStream(stream, search);

    if (benchmarkOptions.peer && !baselines.has(target.baselineWorkload))
      baselines.set(
        target.baselineWorkload,
        findBestBaseline(target.baselineWorkload, count, benchmarkOptions),
      );
    const baseline = await baselines.get(target.baselineWorkload);
    yield {
      work: `${formatDecimal(count)} candidates, ${workload.label}`,
      measurement: `${formatDecimal(rate)}/s (${benchmarkOptions.workers} workers)`,
      target: `≥ ${target.minSpeedup}×`,
      ...(baseline && {
        baseline: baseline.label,
        ratio: rate / baseline.rate,
        isTargetMet: rate >= target.minSpeedup * baseline.rate,
      }),
    };
  };
}

/** Doubles OpenEvolve's workers up to four for each core, and beyond that while throughput increases. */
async function findBestBaseline(
  workload: Workload,
  count: number,
  benchmarkOptions: BenchmarkOptions,
): Promise<Baseline> {
  let best = { label: "", rate: 0 };
  for (let workers = benchmarkOptions.peerWorkers ?? 1; ; workers *= 2) {
    const { name, seconds } = await runOpenEvolve({
      workload,
      scores: SCORE_FUNCTIONS.scattered,
      count,
      workers,
    });
    const rate = count / seconds;
    const label = `${formatDecimal(rate, 1)}/s (${name}, ${workload.label}, workers: ${workers})`;
    console.error(`  ${label}`);
    const isFaster = rate > best.rate;
    if (isFaster) best = { label, rate };
    if (benchmarkOptions.peerWorkers || (!isFaster && workers >= 4 * availableParallelism())) return best;
  }
}
