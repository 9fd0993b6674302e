import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { formatRewriteResponse, type ModelResponder, withMockModel } from "../model.js";
import { type BenchmarkRow, formatDecimal } from "../report.js";
import { assertCount, type BenchmarkEngine, type BenchmarkOptions, scaleCount } from "../scenario.js";
import { type BenchmarkSearch, buildSearchRequest, filterEvents, parseEventStream } from "../search.js";
import { type BenchmarkService, withService } from "../service.js";
import { JAVASCRIPT, PYTHON, SCORE_FUNCTIONS, type Workload } from "../workloads.js";

const [TRIALS, WORKERS, MAX_MS] = [10, 4, 250];
/** Enough time for a candidate to reach its sandbox. */
const SETTLE_MS = 300;

const STOP_PHASES: [name: string, workload: Workload, responder: ModelResponder][] = [
  ["a model call", PYTHON, () => new Promise(() => {})],
  ["a Python evaluation", PYTHON, () => formatRewriteResponse(PYTHON.infiniteLoopProgram)],
  ["a JavaScript evaluation", JAVASCRIPT, () => formatRewriteResponse(JAVASCRIPT.infiniteLoopProgram)],
];

/** Measures the time from a stop request to the end of the stream, while every worker is blocked. */
export async function* measureStop(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  const trials = scaleCount(TRIALS, benchmarkOptions);
  for (const [phase, workload, responder] of STOP_PHASES) {
    const search = { workload, scores: SCORE_FUNCTIONS.tied, count: 100, workers: WORKERS, engine };
    const maxLatency = await withService(async (service) => {
      const times: number[] = [];
      while (times.length < trials) times.push(await measureStopLatency(service, search, responder));
      return Math.max(...times);
    });
    yield {
      work: `Stop during ${phase}`,
      measurement: `${formatDecimal(maxLatency)} ms (worst of ${trials})`,
      target: `≤ ${MAX_MS} ms`,
      isTargetMet: maxLatency <= MAX_MS,
    };
  }
}

function measureStopLatency(
  service: BenchmarkService,
  search: BenchmarkSearch,
  responder: ModelResponder,
): Promise<number> {
  return withMockModel(responder, async (model) => {
    const id = randomUUID();
    const run = service.post("/runs", { ...buildSearchRequest(search, model), search_id: id });
    let endedEarly: string | undefined;
    while (endedEarly === undefined && model.callCount < WORKERS)
      endedEarly = await Promise.race([run, sleep(10, undefined)]);
    await sleep(SETTLE_MS);

    const start = performance.now();
    const [stream] = await Promise.all([run, service.post(`/runs/${id}/stop`, {})]);
    const milliseconds = performance.now() - start;
    const committed = filterEvents(parseEventStream(stream, "stopped"), "merged").filter(
      (node) => node.category !== "cancelled",
    );
    assertCount("expansions to end before the stop", committed.length, 0);
    assertCount("model calls", model.callCount, WORKERS);
    return milliseconds;
  });
}
