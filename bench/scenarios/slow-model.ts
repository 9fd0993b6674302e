import { createRandom } from "../../src/util/random.js";
import { type OpenEvolveRunResult, runOpenEvolve } from "../openevolve.js";
import { measurePeakMemory } from "../processes.js";
import { type BenchmarkRow, formatDecimal } from "../report.js";
import { type BenchmarkEngine, type BenchmarkOptions, getElapsedSeconds, scaleCount } from "../scenario.js";
import { runSearch, verifyStream } from "../search.js";
import { withService } from "../service.js";
import { PYTHON, SCORE_FUNCTIONS } from "../workloads.js";

const [WORKERS, CALLS, MEDIAN_MS, SIGMA] = [32, 320, 1000, 0.8];
const [MAX_RATIO, MAX_MIB] = [1.03, 200];

let openEvolveRun: Promise<OpenEvolveRunResult> | undefined;

/** Measures the service's time and memory overhead when nearly all the work is waiting for a model. */
export async function* measureSlowModel(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  const count = scaleCount(CALLS, benchmarkOptions);
  const delays = Array.from({ length: count }, (_, call) => sampleDelay(call));
  const job = { workload: PYTHON, scores: SCORE_FUNCTIONS.scattered, count, workers: WORKERS, delays };
  const { seconds, mib } = await withService(async (service) => {
    const start = performance.now();
    const run = runSearch(service, { ...job, engine }).then((stream) => ({
      stream,
      seconds: getElapsedSeconds(start),
    }));
    const [{ stream, seconds }, mib] = await Promise.all([run, measurePeakMemory(service.pid, run)]);
    verifyStream(stream, job);
    return { seconds, mib };
  });
  if (benchmarkOptions.peer) openEvolveRun ??= runOpenEvolve(job);
  const peer = await openEvolveRun;

  const work = `${WORKERS} workers, ${count} calls of about 1 s`;
  const createComparisonRow = (baseline: number, source: string): BenchmarkRow => ({
    work,
    measurement: `${formatDecimal(seconds, 2)} s`,
    baseline: `${formatDecimal(baseline, 2)} s (${source})`,
    ratio: seconds / baseline,
  });
  const ideal = simulateQueue(delays, WORKERS) / 1000;
  yield {
    ...createComparisonRow(ideal, "no overhead"),
    target: `≤ ${MAX_RATIO}×`,
    isTargetMet: seconds <= MAX_RATIO * ideal,
  };
  if (peer) yield createComparisonRow(peer.secondsFromFirstCall, peer.name);
  yield {
    work: `${work}: peak PSS`,
    measurement: `${formatDecimal(mib)} MiB`,
    ...(peer?.peakMib && {
      baseline: `${formatDecimal(peer.peakMib)} MiB (${peer.name})`,
      ratio: mib / peer.peakMib,
    }),
    target: `< ${MAX_MIB} MiB`,
    isTargetMet: mib < MAX_MIB,
  };
}

/** Lognormal, by Box–Muller, rounded up to the timers' resolution of 1 ms. */
function sampleDelay(call: number): number {
  const random = createRandom("delay", call);
  const normal = Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
  return Math.ceil(MEDIAN_MS * Math.exp(SIGMA * normal));
}

/** When the last call ends, if each starts the instant that a worker is free. */
function simulateQueue(delays: number[], workers: number): number {
  const freeAt = new Array<number>(workers).fill(0);
  for (const delay of delays) freeAt[freeAt.indexOf(Math.min(...freeAt))]! += delay;
  return Math.max(...freeAt);
}
