import { accessSync, constants, existsSync } from "node:fs";
import { mkdir, writeFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { parseRequest } from "../contract/parse-request.js";
import { createCandidate, getSource } from "../core/candidate.js";
import { getResultNode } from "../core/result-node.js";
import type { CallOptions } from "../core/service.js";
import { formatCsv } from "../domains/dataset/csv.js";
import { type PredictionTable, type StagedPrediction, stagePrediction } from "../tasks/prediction.js";
import { loadTask } from "../tasks/task.js";
import { createWriteError, FatalRunError, Refusal } from "../util/errors.js";
import { createTempDirectory } from "../util/files.js";
import { isDirectory, isSameFile } from "../util/paths.js";
import { findTaskDirectory } from "./promote.js";
import type { RunManager } from "./run-manager.js";
import { describeChangedTaskFiles } from "./saved-run.js";
import { buildTaskRequest } from "./task-request.js";

/** Training on all the rows takes longer than a search allows for a part of them. */
const TIMEOUT_FACTOR = 10;

export interface PredictOptions extends CallOptions {
  /** A CSV file to write. It must not exist, unless `force` is set. */
  out?: string;
  force?: boolean;
  /** The input's columns to copy beside the predictions. Default: its identifiers. */
  id?: string[];
  /** The run's task directory, if it has moved. */
  task?: string;
  /** In seconds. Default: ten times the task's. */
  timeout?: number;
}

export interface Predictions extends PredictionTable {
  /** The node whose program made them. */
  nodeIndex: number;
  trainingRowCount: number;
  /** Set if the task's files have changed since the run. */
  warning?: string;
}

/** Trains the result of the run `id` on all the rows of its task, in a sandbox, and predicts the rows of `file`. */
export async function predictFile(
  runs: RunManager,
  id: string,
  file: string,
  {
    out,
    force = false,
    id: idNames,
    task: taskDirectory,
    timeout,
    signal,
  }: PredictOptions & { signal: AbortSignal },
  log: ((message: string) => void) | undefined,
): Promise<Predictions> {
  const summary = await runs.reader.getSummary(id);
  const { taskFiles } = summary;
  const node = getResultNode(summary);
  if (!node) throw new FatalRunError(`The run ${id} has no valid candidate.`);
  const taskPath = Object.keys(taskFiles?.hashes ?? {}).find(
    (path) => /\.ya?ml$/.test(path) && existsSync(path),
  );
  const location = taskDirectory ?? taskPath ?? (taskFiles && findTaskDirectory(taskFiles.seed));
  if (!location)
    throw new Refusal("invalid_request", `The run ${id} has no task directory here; give one with --task.`);
  if (out !== undefined && !force && existsSync(out))
    throw new Refusal("invalid_request", `${out} exists; pass --force to replace it, or another --out.`);

  await using scratch = await createTempDirectory();
  let staged: StagedPrediction | undefined;
  const task = await loadTask(
    location,
    scratch.path,
    {},
    async () => summary,
    async (spec, directory) => {
      staged = await stagePrediction(spec, directory, file, idNames);
      return staged;
    },
  );
  if (!staged)
    throw new Refusal(
      "invalid_request",
      `The task ${location} of the run ${id} has no dataset, so it can't predict rows.`,
    );
  if (out !== undefined) await prepareOutput(out, [file, ...task.sources]);
  const code = getSource(await runs.reader.getCandidate(id, node.codeHash));
  const body = { ...buildTaskRequest(task, {}, 1), baseline_code: code };
  const { request } = parseRequest(
    { ...body, ...(timeout !== undefined && { candidate_timeout_seconds: timeout }) },
    "probe",
  );
  if (timeout === undefined) request.candidate_timeout_seconds *= TIMEOUT_FACTOR;
  const predicted = await runs.useDomain(request, signal, { log }, (domain, domainSignal) =>
    domain.predict!(createCandidate(code), domainSignal),
  );

  const table = staged.createTable(predicted);
  if (out !== undefined)
    await writeFile(out, formatPredictions(table), { flag: force ? "w" : "wx" }).catch((error) => {
      throw createWriteError(out, error);
    });
  const changes = describeChangedTaskFiles(taskFiles, request.task_files);
  return {
    ...table,
    nodeIndex: node.nodeIndex,
    trainingRowCount: staged.trainingRowCount,
    ...(changes && { warning: `The task is used as it is now, not as the run saw it.${changes}` }),
  };
}

export function formatPredictions({ columns, rows }: PredictionTable): string {
  return formatCsv([columns, ...rows.map((row) => row.map(String))]);
}

/** Checks, before the training, that `path` is writable and is none of `inputPaths`, also through a link. */
async function prepareOutput(path: string, inputPaths: string[]): Promise<void> {
  if (isSameFile(path, inputPaths))
    throw new Refusal(
      "invalid_request",
      `${path} is an input, so the predictions can't be written there; pass another --out.`,
    );
  if (isDirectory(path))
    throw new Refusal("invalid_request", `${path} is a directory; pass a file as --out.`);
  await mkdir(dirname(resolve(path)), { recursive: true });
  accessSync(existsSync(path) ? path : dirname(resolve(path)), constants.W_OK);
}
