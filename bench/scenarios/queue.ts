import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { type BenchmarkRow, formatDecimal } from "../report.js";
import { type BenchmarkEngine, type BenchmarkOptions, scaleCount } from "../scenario.js";
import { type BenchmarkSearch, filterEvents, runSearch, verifyStream } from "../search.js";
import { type BenchmarkService, withService } from "../service.js";
import { withWorkers } from "../workers.js";
import { JAVASCRIPT, PYTHON, SCORE_FUNCTIONS, type Workload } from "../workloads.js";

const [WORKER_COUNT, MIN_SPEEDUP, MAX_ADDED_MS] = [8, 7, 10];
const [JOBS_PER_WORKER, QUICK_JOBS, BUSY_JOBS, BUSY_SLOTS] = [10, 200, 10_000, 64];
const ROUND_COUNT = 5;
const TICK_MS = 10;

const SLEEP_WORKLOAD: Workload = { ...PYTHON, evaluator: `import time\ntime.sleep(1)\n${PYTHON.evaluator}` };

/** Measures throughput by worker count, the queue's latency per job, and the service's maximum rate. */
export async function* measureQueue(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  const search = (workload: Workload, count: number, workers: number): BenchmarkSearch => ({
    workload,
    scores: SCORE_FUNCTIONS.scattered,
    count,
    workers,
    engine,
  });

  const measureRate = async (workerCount: number): Promise<number> => {
    const sleeping = search(
      SLEEP_WORKLOAD,
      workerCount * scaleCount(JOBS_PER_WORKER, benchmarkOptions),
      2 * workerCount,
    );
    return (
      1000 /
      (await withWorkers({ count: workerCount, slots: 1 }, (service) =>
        measureCandidateMs(service, sleeping),
      ))
    );
  };
  const [singleWorkerRate, multiWorkerRate] = [await measureRate(1), await measureRate(WORKER_COUNT)];
  yield {
    work: `1 s evaluations, ${WORKER_COUNT} workers of one slot`,
    measurement: `${formatDecimal(multiWorkerRate, 2)}/s`,
    baseline: `${formatDecimal(singleWorkerRate, 2)}/s (1 worker)`,
    ratio: multiWorkerRate / singleWorkerRate,
    target: `≥ ${MIN_SPEEDUP}×`,
    isTargetMet: multiWorkerRate >= MIN_SPEEDUP * singleWorkerRate,
  };

  // JavaScript, since Python forks its next child during the wait, which hides some of it.
  const { local, queued } = await measureLocalAndQueued(
    search(JAVASCRIPT, scaleCount(QUICK_JOBS, benchmarkOptions), 1),
  );
  yield {
    work: "Time that the queue adds to a job, one at a time",
    measurement: `${formatDecimal(queued - local, 1)} ms`,
    baseline: `${formatDecimal(local, 1)} ms per candidate in process`,
    target: `< ${MAX_ADDED_MS} ms`,
    isTargetMet: queued - local < MAX_ADDED_MS,
  };

  const busy = search(JAVASCRIPT, scaleCount(BUSY_JOBS, benchmarkOptions), 2 * BUSY_SLOTS);
  yield await measureCeiling({ ...busy, options: { compact_events: true } });
}

/**
 * The service has one core to itself. The worker, which evaluates nothing, shares the others with Redis, the model
 * and the stream's reader. The rate is the service's ceiling only if its own core is the saturated one.
 */
function measureCeiling(search: BenchmarkSearch): Promise<BenchmarkRow> {
  return withWorkers({ count: 1, slots: BUSY_SLOTS, isInstant: true }, async (service, otherPids) => {
    const lastCore = availableParallelism() - 1;
    setAffinity(service.pid, "0");
    const clientPids = [process.pid, ...otherPids];
    for (const pid of clientPids) setAffinity(pid, `1-${lastCore}`);
    try {
      await runSearch(service, { ...search, count: Math.ceil(search.count / 10) });
      const readClientCpuMs = (): number => clientPids.reduce((sum, pid) => sum + readCpuMs(pid), 0);
      const [start, serviceStartMs, clientStartMs] = [
        performance.now(),
        readCpuMs(service.pid),
        readClientCpuMs(),
      ];
      const stream = await runSearch(service, search);
      const wallMs = performance.now() - start;
      const [serviceMs, clientMs] = [
        readCpuMs(service.pid) - serviceStartMs,
        readClientCpuMs() - clientStartMs,
      ];
      verifyStream(stream, search);
      const formatUtilization = (cpuMs: number): string => `${formatDecimal((100 * cpuMs) / wallMs)}%`;
      return {
        work: "The service's ceiling on one core, with a worker that replies at once",
        measurement: `${formatDecimal((1000 * search.count) / wallMs)}/s, at ${formatUtilization(serviceMs)} of its core (${formatDecimal(serviceMs / search.count, 2)} ms of CPU each)`,
        baseline: `Redis, the worker and the model: ${formatUtilization(clientMs / lastCore)} of the other cores`,
      };
    } finally {
      setAffinity(process.pid, `0-${lastCore}`);
    }
  });
}

function setAffinity(pid: number, cores: string): void {
  execFileSync("taskset", ["--all-tasks", "--pid", "--cpu-list", cores, `${pid}`]);
}

/** Median milliseconds per candidate. The two services alternate, so that background load affects both. */
async function measureLocalAndQueued(search: BenchmarkSearch): Promise<{ local: number; queued: number }> {
  const [local, queued]: [number[], number[]] = [[], []];
  await withWorkers({ count: 1, slots: 1 }, (queueService) =>
    withService(
      async (localService) => {
        while (queued.length < ROUND_COUNT) {
          local.push(await measureCandidateMs(localService, search));
          queued.push(await measureCandidateMs(queueService, search));
        }
      },
      { SCIENCE_AGENT_EVOLVE_SLOTS: "1" },
    ),
  );
  const computeMedian = (times: number[]): number =>
    times.sort((a, b) => a - b)[Math.floor(ROUND_COUNT / 2)]!;
  return { local: computeMedian(local), queued: computeMedian(queued) };
}

/** From the seed's score to the last candidate's, divided by their count, after a run that warms the sandboxes. */
async function measureCandidateMs(service: BenchmarkService, search: BenchmarkSearch): Promise<number> {
  await runSearch(service, { ...search, count: search.workers });
  const records = verifyStream(await runSearch(service, search), search);
  const getTimestamp = (event: object | undefined): number =>
    Date.parse(records.find((record) => record.event === event)!.createdAt);
  const wallMs =
    getTimestamp(filterEvents(records, "expanded").at(-1)) - getTimestamp(filterEvents(records, "seeded")[0]);
  return wallMs / search.count;
}

function readCpuMs(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ").at(-1)!.split(" ");
  return (Number(fields[11]) + Number(fields[12])) * TICK_MS;
}
