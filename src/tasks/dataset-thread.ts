import { statSync } from "node:fs";
import { join } from "node:path";
import { getErrorCode } from "../util/errors.js";
import { PACKAGE_ROOT } from "../util/paths.js";
import { type DatasetSpec, stageDataset } from "./dataset.js";
import { SplitChoiceError } from "./split/choices.js";

/** Smaller files are staged in less time than a thread takes to start. */
const MAX_INLINE_BYTES = 2 ** 20;

type StagingResult = { target: string } | { key: SplitChoiceError["key"]; message: string };

/** `stageDataset`, in a thread if the data is large: its exit frees the rows, and the event loop stays responsive. */
export async function stageDatasetInThread(
  spec: DatasetSpec,
  directory: string,
): Promise<{ target: string }> {
  const { size = 0 } = statSync(spec.csv ?? spec.train ?? "", { throwIfNoEntry: false }) ?? {};
  if (size <= MAX_INLINE_BYTES) return stageDataset(spec, directory);
  const { Piscina } = await import("piscina");
  await using pool = new Piscina({
    filename: join(PACKAGE_ROOT, "dist/threads/dataset-staging.js"),
    minThreads: 1,
    maxThreads: 1,
    // With a limit this low, V8 collects garbage long before the heap has four times its live size.
    resourceLimits: { maxYoungGenerationSizeMb: 6, maxOldGenerationSizeMb: 1024 },
  });
  const result: StagingResult = await pool.run({ spec, directory }).catch((error) => {
    if (getErrorCode(error) !== "ERR_WORKER_OUT_OF_MEMORY") throw error;
    throw new SplitChoiceError(
      spec.csv ? "csv" : "train",
      "The data needs over 1 GiB of memory; use fewer rows or columns.",
    );
  });
  if ("key" in result) throw new SplitChoiceError(result.key, result.message);
  return result;
}

/** The thread's entry point. A thrown error would lose its class and its key. */
export default async function runStaging(task: {
  spec: DatasetSpec;
  directory: string;
}): Promise<StagingResult> {
  try {
    return await stageDataset(task.spec, task.directory);
  } catch (error) {
    if (error instanceof SplitChoiceError) return { key: error.key, message: error.message };
    throw error;
  }
}
