import { setTimeout as sleep } from "node:timers/promises";
import { formatRewriteResponse, withMockModel } from "../model.js";
import { measurePeakMemory } from "../processes.js";
import { type BenchmarkRow, formatDecimal } from "../report.js";
import { type BenchmarkEngine, type BenchmarkOptions, scaleCount } from "../scenario.js";
import { buildSearchRequest, runSearch, verifyStream } from "../search.js";
import { measureHealthLatencies, withService } from "../service.js";
import { JAVASCRIPT, PYTHON, SCORE_FUNCTIONS } from "../workloads.js";

const [RUNS, EXPANSIONS, MAX_HEALTH_MS, MAX_EXIT_MS] = [50, 100, 50, 2000];
const [SETTLE_MS, STALL_MS, MAX_GROWTH] = [5000, 15_000, 1.05];

/** Measures concurrent runs, a stalled reader, and SIGTERM during evaluations. */
export async function* measureLoad(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  yield await measureHealthLatency(benchmarkOptions, engine);
  // The stub always runs on a tree, whose ancestor lists make the largest events.
  if (engine === "puct") yield await measureStalledReader(benchmarkOptions);
  yield await measureExitTime(engine);
}

async function measureHealthLatency(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): Promise<BenchmarkRow> {
  const searches = Array.from({ length: RUNS }, (_, index) => ({
    workload: index % 2 ? PYTHON : JAVASCRIPT,
    ...{
      scores: SCORE_FUNCTIONS.scattered,
      count: scaleCount(EXPANSIONS, benchmarkOptions),
      workers: 4,
      engine,
    },
  }));
  const latencies = await withService(async (service) => {
    const runs = Promise.all(searches.map((search) => runSearch(service, search)));
    const measured = await measureHealthLatencies(service, runs);
    for (const [index, stream] of (await runs).entries()) verifyStream(stream, searches[index]!);
    return measured;
  });
  const p99 = latencies[Math.floor(latencies.length * 0.99)]!;
  return {
    work: `/health during ${RUNS} runs`,
    measurement: `${formatDecimal(p99)} ms at p99 of ${formatDecimal(latencies.length)} calls`,
    target: `< ${MAX_HEALTH_MS} ms`,
    isTargetMet: p99 < MAX_HEALTH_MS,
  };
}

function measureStalledReader(benchmarkOptions: BenchmarkOptions): Promise<BenchmarkRow> {
  return withService(async (service) => {
    const unread = await service.open("/runs", { engine: "stub", expansions: 1_000_000 });
    const early = await measurePeakMemory(service.pid, sleep(SETTLE_MS * benchmarkOptions.scale));
    const late = await measurePeakMemory(service.pid, sleep(STALL_MS * benchmarkOptions.scale));
    unread.on("error", () => {}).destroy();
    return {
      work: "Memory while a reader stalls",
      measurement: `${formatDecimal(late)} MiB in the next ${STALL_MS / 1000} s`,
      baseline: `${formatDecimal(early)} MiB in the first ${SETTLE_MS / 1000} s`,
      ratio: late / early,
      target: "constant",
      isTargetMet: late <= early * MAX_GROWTH,
    };
  });
}

async function measureExitTime(engine: BenchmarkEngine): Promise<BenchmarkRow> {
  let start = 0;
  const streams: Promise<string>[] = [];
  await withService(async (service) => {
    for (const workload of [PYTHON, JAVASCRIPT]) {
      const search = { workload, scores: SCORE_FUNCTIONS.tied, count: 100, workers: 1, engine };
      await withMockModel(
        () => formatRewriteResponse(workload.infiniteLoopProgram),
        async (model) => {
          streams.push(service.post("/runs", buildSearchRequest(search, model)));
          while (model.callCount === 0) await sleep(10);
          await sleep(300);
        },
      );
    }
    start = performance.now();
  });
  const milliseconds = performance.now() - start;
  await Promise.all(streams);
  return {
    work: "SIGTERM during two non-terminating evaluations",
    measurement: `${formatDecimal(milliseconds)} ms`,
    target: `≤ ${formatDecimal(MAX_EXIT_MS)} ms`,
    isTargetMet: milliseconds <= MAX_EXIT_MS,
  };
}
