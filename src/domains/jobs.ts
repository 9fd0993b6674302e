import { readFile } from "node:fs/promises";
import { join } from "node:path";
import type { JobConfig } from "../config/run-config.js";
import type { EvaluationResult } from "../core/domain.js";
import type { FailureKind } from "../core/failure.js";
import {
  describeViolation,
  type Job,
  type JobOutcome,
  MAX_OUTPUT_BYTES,
  type PythonJob,
  type Sandbox,
} from "../core/sandbox.js";
import { HARNESS_DIRECTORY } from "../util/paths.js";
import { deriveSeed } from "../util/random.js";
import { truncateMiddle } from "../util/text.js";

export const MAX_FEEDBACK_CHARS = 3000;
const RESULT_PATH = "/tmp/result";

export const ISOLATE_ENVIRONMENT = `One ES module in plain ECMAScript, as of Node.js ${parseInt(process.versions.node, 10)}: no imports, no Node.js or browser APIs. Its exports are called synchronously.`;

/** Any other name could leak held-out data to a model. The Python harness filters names itself. */
const STANDARD_ERROR = /^(Type|Range|Reference|Syntax|URI|Eval|Aggregate)Error$/;

export type EvaluationFailure = Extract<EvaluationResult, { ok: false }>;

/** The settings, including the random seed, that all of a run's jobs on `shards` share. */
export function createJobSettings(
  { timeoutSeconds, memoryMb, exclusive, randomSeed }: JobConfig,
  shards: readonly (string | number)[],
): Pick<Job, "limits" | "randomSeed" | "exclusive"> {
  return {
    limits: { seconds: timeoutSeconds, memoryMb },
    randomSeed: deriveSeed(randomSeed, "shards", ...shards),
    exclusive,
  };
}

/** For `PromptContext.describeLimits`. `scope` is what the timeout applies to. */
export function describeJobLimits({ timeoutSeconds, memoryMb }: JobConfig, scope: string): string {
  return `${timeoutSeconds} s per ${scope}, ${memoryMb} MiB`;
}

export function readHarnessScript(name: string): Promise<string> {
  return readFile(join(HARNESS_DIRECTORY, name), "utf8");
}

/** Creates a failure. Only `detail` may contain data from the cases. */
export function createFailure(kind: FailureKind, errorSummary: string, detail?: string): EvaluationFailure {
  return {
    ok: false,
    kind,
    errorSummary,
    error: detail ? `${errorSummary}\n${truncateMiddle(detail.trim(), MAX_FEEDBACK_CHARS)}` : errorSummary,
  };
}

export function getJobOutput({ stdout, stderr }: JobOutcome): string {
  return `${stdout.trimEnd()}\n${stderr.trimEnd()}`.trim().slice(-MAX_FEEDBACK_CHARS);
}

/** Converts `outcome.failure` to a result. Returns undefined if the job completed. */
export function getJobFailure(
  outcome: JobOutcome,
  { limits, runtime }: Pick<Job, "limits" | "runtime">,
): EvaluationFailure | undefined {
  const { failure } = outcome;
  const getOutputTail = (): string => getJobOutput(outcome).slice(-1000);
  switch (failure?.kind) {
    case undefined:
      return undefined;
    case "exception": {
      const location = failure.location ? ` at ${failure.location}` : "";
      const isSafe = runtime === "python" || STANDARD_ERROR.test(failure.name ?? "");
      const errorName = isSafe ? failure.name : undefined;
      return {
        ...createFailure("exception", `${errorName ?? "Error"}${location}`, failure.message),
        errorName,
      };
    }
    case "timeout":
      return createFailure("timeout", `Timed out after ${limits.seconds} s.`, getOutputTail());
    case "memory":
      return createFailure("out_of_memory", `Used more than ${limits.memoryMb} MiB of memory.`);
    case "output":
      return createFailure("output_limit", `Wrote more than ${MAX_OUTPUT_BYTES / 2 ** 20} MiB of output.`);
    case "crash":
      return createFailure(
        "crash",
        `The process ended before the evaluation did (${failure.message ?? "crashed"}).`,
        getOutputTail(),
      );
    case "tampering":
      return createFailure(
        "tampering",
        `Not scored: the candidate ${truncateMiddle(describeViolation(failure.violation), 200)}.`,
      );
  }
}

/** Runs the harness's `script` on `source` in the sandbox. `source` is parsed, never executed. */
export async function inspectPython(
  script: string,
  source: string,
  sandbox: Sandbox,
  signal: AbortSignal,
  env: Record<string, string> = {},
): Promise<{ ok: true; result: string | undefined } | EvaluationFailure> {
  const job = createInspectionJob(await readHarnessScript(script), source, env);
  const outcome = await sandbox.run(job, signal);
  return getJobFailure(outcome, job) ?? { ok: true, result: outcome.result };
}

/** `script` finds `source` in candidate.py, and writes to the path in the variable RESULT. */
export function createInspectionJob(
  script: string,
  source: string,
  env: Record<string, string> = {},
): PythonJob {
  return {
    runtime: "python",
    environment: { packages: [], preload: [] },
    limits: { seconds: 60, memoryMb: 2048 },
    randomSeed: 0,
    script,
    files: { "candidate.py": source },
    candidate: "candidate.py",
    env: { ...env, RESULT: RESULT_PATH },
    resultPath: RESULT_PATH,
  };
}
