import type { ScriptScoringConfig } from "../../config/run-config.js";
import { type EvaluationResult, STAGE_METRIC } from "../../core/domain.js";
import type { JobOutcome } from "../../core/sandbox.js";
import { parsePythonJson, truncateMiddle } from "../../util/text.js";
import { parseImportedMetrics } from "../imported-metrics.js";
import { createFailure, getJobOutput, MAX_FEEDBACK_CHARS } from "../jobs.js";

const MAX_RESULT_CHARS = 4 * 2 ** 20;

/** A summary reaches prompts from held-out cases too, so it cannot be free text. */
const TIMEOUT_SUMMARY = /^Stage \d timed out after [\d.e+]+ s\.$/;

export interface ScriptResult {
  valid: unknown;
  metrics?: Record<string, unknown> | null;
  error?: unknown;
  importedMetrics?: unknown;
  /** Set by the adapter of an imported task. */
  isEvaluatorError?: unknown;
  /** Set by that adapter if a stage of the cascade timed out. */
  isTimeout?: unknown;
}

/** Parses all of `text`, or else its last line that is a JSON object with a `valid` key. */
export function findScriptResult(text: string | undefined): ScriptResult | undefined {
  if (!text || text.length > MAX_RESULT_CHARS) return undefined;
  const wholeResult = parseScriptResult(text);
  if (wholeResult) return wholeResult;
  for (const line of text.split("\n").reverse()) {
    const result = parseScriptResult(line);
    if (result) return result;
  }
  return undefined;
}

export function toEvaluationResult(
  result: ScriptResult | undefined,
  outcome: JobOutcome,
  config: Pick<ScriptScoringConfig, "scorecard" | "engineMetrics">,
): EvaluationResult {
  if (!result) {
    if ((outcome.result?.length ?? 0) > MAX_RESULT_CHARS)
      return createFailure(
        "invalid_result",
        `The evaluator's result is over ${MAX_RESULT_CHARS / 2 ** 20} MiB.`,
      );
    const errorSummary = 'The evaluator reported no result of the form {"valid": …, "metrics": {…}}.';
    return createEvaluatorFailure(errorSummary, getJobOutput(outcome) || outcome.result);
  }
  const { valid, metrics, error } = result;
  const reportedError = error
    ? truncateMiddle(typeof error === "string" ? error : JSON.stringify(error), MAX_FEEDBACK_CHARS)
    : "";
  const feedback = reportedError || getJobOutput(outcome) || undefined;
  if (result.isEvaluatorError) return createEvaluatorFailure("The evaluator gave no score.", feedback);
  if (result.isTimeout && TIMEOUT_SUMMARY.test(reportedError))
    return createFailure("timeout", reportedError, getJobOutput(outcome));
  if (valid !== true && valid !== 1)
    return createFailure("invalid_result", "The evaluator found the candidate invalid.", feedback);

  const values: Record<string, number> = {};
  for (const { id } of config.scorecard.criteria) {
    const value = metrics?.[id];
    if (value === undefined) return createEvaluatorFailure(`The result has no metric "${id}".`, feedback);
    if (typeof value !== "number" || !Number.isFinite(value)) {
      return createFailure(
        "invalid_result",
        `The metric "${id}" is not a finite number (NaN, infinite or of another type).`,
        feedback,
      );
    }
    values[id] = value;
  }
  for (const name of [...config.engineMetrics, STAGE_METRIC]) {
    if (Number.isFinite(metrics![name])) values[name] = metrics![name] as number;
  }
  const importedMetrics = parseImportedMetrics(result.importedMetrics);
  return { ok: true, values, feedback, isReportedError: reportedError ? true : undefined, importedMetrics };
}

function createEvaluatorFailure(errorSummary: string, detail: string | undefined): EvaluationResult {
  return { ...createFailure("invalid_result", errorSummary, detail), isEvaluatorError: true };
}

function parseScriptResult(text: string): ScriptResult | undefined {
  if (!text.trimStart().startsWith("{") || !text.includes('"valid"')) return undefined;
  const value = parsePythonJson(text);
  return value && "valid" in value ? value : undefined;
}
