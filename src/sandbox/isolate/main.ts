/** The isolate process. It prepares one job at a time, then enforces its limits while isolated-vm runs it. */
import { writeSync } from "node:fs";
import type { Module } from "isolated-vm";
import { type IsolateJob, type JobFailure, type JobOutcome, MAX_RESULT_BYTES } from "../../core/sandbox.js";
import { getErrorMessage } from "../../util/errors.js";
import { getHeapLimitMb, getMaxWallSeconds } from "./limits.js";
import { compileFactory, InputTree, linkCandidate, linkEvaluator, toJobFailure } from "./modules.js";
import type { ChildMessage, ParentMessage } from "./process.js";
import { ReusableIsolate } from "./reusable-isolate.js";

const POLL_INTERVAL_MS = 4;
const PROCESS_OVERHEAD_MB = 224;
/** A heap within its limit still needs room for garbage, and for copies between contexts. */
const RSS_TO_LIMIT_RATIO = 3;

type JobResult = Pick<JobOutcome, "failure" | "result" | "resultTypes">;

interface LinkedModules {
  candidate: Module;
  evaluator: Module;
}

const inputsRoot = process.argv[2]!;
/** By `IsolateJob.stateless`: a search alternates between the two, and their heap limits differ. */
const cachedIsolates = new Map<boolean, ReusableIsolate>();
let isAborted = false;

process.on("disconnect", killSelf);
if (!process.connected) killSelf();
process.on("message", async (message: ParentMessage) => {
  isAborted = message === "abort";
  if (message === "abort") return;
  try {
    sendMessage({ outcome: await runJob(message) });
  } catch (error) {
    sendMessage({ error: getErrorMessage(error) });
  }
  // This overlaps the round trip that brings the next job.
  getIsolate(message).createSpareContexts();
});
sendMessage("ready");

async function runJob(job: IsolateJob): Promise<JobOutcome> {
  const reusable = getIsolate(job);
  const modules = linkModules(reusable, job);
  const startTime = performance.now();
  const getWallSeconds = (): number => (performance.now() - startTime) / 1000;
  const getCountedSeconds = (): number => getWallSeconds() - reusable.overheadSeconds;
  let exceededLimit: JobFailure["kind"] | undefined;
  const enforceLimits = (): void => {
    // An isolate that was not disposed explicitly has reached its memory limit.
    if (reusable.isolate.isDisposed) exceededLimit ??= "memory";
    else if (reusable.output.isOverLimit) exceededLimit = "output";
    // The outcome of an aborted job is discarded.
    else if (
      isAborted ||
      getCountedSeconds() > job.limits.seconds ||
      getWallSeconds() > getMaxWallSeconds(job)
    )
      exceededLimit = "timeout";
    if (exceededLimit) reusable.dispose();
  };
  const limitTimer = setInterval(() => {
    enforceLimits();
    enforceResidentLimit(job);
  }, POLL_INTERVAL_MS);
  const result = "kind" in modules ? { failure: modules } : await evaluateModules(reusable, modules, job);
  clearInterval(limitTimer);
  enforceLimits();
  const outcome = {
    ...(exceededLimit ? { failure: { kind: exceededLimit } } : result),
    ...reusable.output.readTails(),
  };
  const seconds = getWallSeconds();
  reusable.disposeIfHeapExceeded();
  return { ...outcome, seconds };
}

function getIsolate(job: IsolateJob): ReusableIsolate {
  const { stateless = false } = job;
  const memoryMb = getHeapLimitMb(job);
  const cached = cachedIsolates.get(stateless);
  if (cached?.memoryMb === memoryMb && !cached.isolate.isDisposed) return cached;
  cached?.dispose();
  const created = new ReusableIsolate(memoryMb);
  cachedIsolates.set(stateless, created);
  return created;
}

/** Runs no user code, so it can be synchronous, which is faster. */
function linkModules(reusable: ReusableIsolate, job: IsolateJob): LinkedModules | JobFailure {
  const factory = job.stateless ? compileFactory(reusable.isolate, job) : undefined;
  if (factory && "kind" in factory) return factory;
  const inputs = new InputTree(inputsRoot, job.inputs);
  const contexts = reusable.openContexts(job, factory);
  try {
    return {
      candidate: linkCandidate(reusable.isolate, contexts.candidate, job, inputs),
      evaluator: linkEvaluator(reusable.isolate, contexts.evaluator, job, inputs),
    };
  } catch (error) {
    return toJobFailure(error, job);
  }
}

async function evaluateModules(
  reusable: ReusableIsolate,
  modules: LinkedModules,
  job: IsolateJob,
): Promise<JobResult> {
  let uncaught: JobFailure | undefined;
  try {
    await modules.candidate.evaluate();
    if (reusable.getProgress()?.stage !== "loaded")
      return { failure: createStallFailure(job.candidate.name) };
    await modules.evaluator.evaluate();
  } catch (error) {
    uncaught = toJobFailure(error, job);
  }
  // An unhandled rejection is thrown too, but is ignored if the evaluator returned.
  const progress = reusable.getProgress();
  if (progress?.stage === "threw") return { failure: toJobFailure(progress, job) };
  if (progress?.stage !== "returned") return { failure: uncaught ?? createStallFailure(job.evaluator.name) };
  const { result, resultTypes } = progress;
  if (Buffer.byteLength(result ?? "") > MAX_RESULT_BYTES) return { failure: { kind: "output" } };
  return job.stateless ? { result, resultTypes } : { result };
}

/** There are no timers and no I/O, so a promise that is pending once the microtasks have run stays so. */
function createStallFailure(file: string): JobFailure {
  return { kind: "exception", name: "Error", message: `${file} waits for a promise that never settles` };
}

/** isolated-vm checks its limit only between allocations, and only on the heap. This bounds the rest. */
function enforceResidentLimit(job: IsolateJob): void {
  const limitMb = PROCESS_OVERHEAD_MB + RSS_TO_LIMIT_RATIO * getHeapLimitMb(job);
  if (process.memoryUsage.rss() <= limitMb * 2 ** 20) return;
  writeSync(2, "out of memory\n");
  killSelf();
}

function sendMessage(message: ChildMessage): void {
  process.send!(message);
}

/** An orderly exit would wait for a running isolate. */
function killSelf(): void {
  process.kill(process.pid, "SIGKILL");
}
