import { stripVTControlCharacters } from "node:util";
import type { FailureKind } from "../../core/failure.js";
import type { CommandJob, StepName, StepOutcome } from "../../core/sandbox.js";
import { truncateMiddle } from "../../util/text.js";
import { createFailure, type EvaluationFailure, getJobFailure, MAX_FEEDBACK_CHARS } from "../jobs.js";

const MAX_LOG_CHARS = 2000;
const CONTEXT_LINE_COUNT = 3;
const FAILURE_KINDS: Record<StepName, FailureKind> = {
  setup: "build_failed",
  build: "build_failed",
  check: "check_failed",
  eval: "crash",
};
/** The progress lines and passing tests of common build tools and test runners. */
const PROGRESS_LINE =
  /^\s*(?:(?:Compiling|Downloading|Downloaded|Fresh|Finished) |\[ *\d+%\] |\[\d+\/\d+\] |\[INFO\]|=== RUN |--- PASS|ok\s|[✔✓] )|\.\.\. ok$| PASSED\b/;
const ERROR_LINE = /\berror\b|\bFAIL|panicked|\bpanic:|^Traceback|^not ok|✖|^\S+:\d+:\d+: (?!warning|note)/i;

function joinOutput({ stdout, stderr }: StepOutcome): string {
  return stripVTControlCharacters(`${stdout.trimEnd()}\n${stderr.trimEnd()}`).trim();
}

export function getOutputTail(step: StepOutcome): string {
  return joinOutput({ ...step, stdout: step.stdout.slice(-2 * MAX_LOG_CHARS) }).slice(-MAX_LOG_CHARS);
}

/** Shortens a failed command's output to its first error, which usually causes the others, and its end. */
export function extractDiagnostics(step: StepOutcome): string {
  const output = joinOutput(step);
  if (output.length <= MAX_FEEDBACK_CHARS) return output;
  const lines = output.split("\n").filter((line) => !PROGRESS_LINE.test(line));
  const errorIndex = lines.findIndex((line) => ERROR_LINE.test(line));
  const text = lines.slice(Math.max(0, errorIndex - CONTEXT_LINE_COUNT)).join("\n") || output;
  if (text.length <= MAX_FEEDBACK_CHARS || step.name !== "build")
    return truncateMiddle(text, MAX_FEEDBACK_CHARS);
  const tailLength = MAX_FEEDBACK_CHARS / 6;
  return `${text.slice(0, MAX_FEEDBACK_CHARS - tailLength - 3)}\n…\n${text.slice(-tailLength)}`;
}

/** Returns undefined if `step` succeeded. */
export function getStepFailure(
  step: StepOutcome,
  limits: CommandJob["limits"],
): EvaluationFailure | undefined {
  const { name, failure, exitCode } = step;
  const limitFailure = getJobFailure(
    { failure, stdout: "", stderr: "", seconds: 0 },
    { limits, runtime: "command" },
  );
  if (limitFailure)
    return createFailure(
      limitFailure.kind,
      `The ${name} command: ${limitFailure.errorSummary}`,
      getOutputTail(step),
    );
  if (exitCode === 0) return undefined;
  return createFailure(
    FAILURE_KINDS[name],
    `The ${name} command exited with status ${exitCode}.`,
    extractDiagnostics(step),
  );
}
