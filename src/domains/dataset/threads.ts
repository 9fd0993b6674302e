import { availableParallelism } from "node:os";
import { join } from "node:path";
import { Piscina } from "piscina";
import { FatalRunError, getErrorCode, getErrorMessage } from "../../util/errors.js";
import { PACKAGE_ROOT } from "../../util/paths.js";
import type * as tasks from "./worker.js";

const THREAD_IDLE_TIMEOUT_MS = 5000;

type Tasks = typeof tasks;

/** Keeps large datasets off the event loop. Idle threads exit. */
const pool = new Piscina({
  filename: join(PACKAGE_ROOT, "dist/threads/dataset-scoring.js"),
  minThreads: 0,
  maxThreads: availableParallelism(),
  idleTimeout: THREAD_IDLE_TIMEOUT_MS,
  recordTiming: false,
  // Rows are streamed, so a larger young generation only raises the peak memory.
  resourceLimits: { maxYoungGenerationSizeMb: 6 },
  // A thread blocked in Atomics.wait never garbage-collects the rows that it has read.
  atomics: "disabled",
});

/** Calls an export of worker.ts. Its error becomes a `FatalRunError`. */
export async function runInThread<Name extends keyof Tasks>(
  name: Name,
  task: Parameters<Tasks[Name]>[0],
  signal: AbortSignal,
): Promise<ReturnType<Tasks[Name]>> {
  try {
    return await pool.run(task, { name, signal });
  } catch (error) {
    signal.throwIfAborted();
    const isTooLarge = getErrorCode(error) === "ERR_WORKER_OUT_OF_MEMORY";
    throw new FatalRunError(
      isTooLarge ? "The dataset does not fit in memory; use fewer rows." : getErrorMessage(error),
    );
  }
}
