import { inspect } from "node:util";
import type { ScriptScoringConfig } from "../config/run-config.js";
import { createCandidate, getSource } from "../core/candidate.js";
import type { Domain, EvaluationResult } from "../core/domain.js";
import type { JobOutcome } from "../core/sandbox.js";
import { detectLanguage } from "../languages/registry.js";
import { raceWithAbort } from "../util/async.js";
import { createProbeCandidates } from "./degrade.js";
import { createJobSettings, getJobFailure } from "./jobs.js";
import type { DomainServices } from "./open.js";
import { findScriptResult, toEvaluationResult } from "./script/result.js";
import { assignCaseIds } from "./splits.js";

/** The same shape as the return value of a JavaScript evaluator. */
export interface EvaluatorResult {
  valid: boolean;
  /** A finite number for each criterion id. Required if `valid` is true. */
  metrics?: Record<string, number>;
  /** Feedback for the model. It may accompany a valid result. */
  error?: string;
}

/**
 * Scores a candidate's source on the case ids in `cases`. It runs in the caller's process, without a sandbox.
 * `signal` aborts on timeout and on cancellation. An exception or a timeout fails only that candidate.
 */
export type EvaluatorFunction = (
  source: string,
  context: { cases: number[]; signal: AbortSignal },
) => EvaluatorResult | Promise<EvaluatorResult>;

/** `custom_script` scoring with `evaluator` in place of a script. Only a probe of Python uses `sandbox`. */
export function createFunctionDomain(
  config: Omit<ScriptScoringConfig, "mode" | "script">,
  evaluator: EvaluatorFunction,
  { sandbox }: Pick<DomainServices, "sandbox">,
): Domain {
  const { baselineCode, fileSuffix } = config;
  const language = fileSuffix ? detectLanguage(fileSuffix) : config.language;
  const { limits } = createJobSettings(config.job, []);

  async function callEvaluator(
    source: string,
    cases: number[],
    runSignal: AbortSignal,
  ): Promise<EvaluationResult> {
    runSignal.throwIfAborted();
    const timeout = new AbortController();
    using _timer = setTimeout(() => timeout.abort(), limits.seconds * 1000);
    const signal = AbortSignal.any([runSignal, timeout.signal]);
    const outcome: JobOutcome = { stdout: "", stderr: "", seconds: 0 };
    try {
      outcome.result = JSON.stringify(
        await raceWithAbort(Promise.try(evaluator, source, { cases, signal }), signal),
      );
    } catch (error) {
      runSignal.throwIfAborted();
      outcome.failure = signal.aborted
        ? { kind: "timeout" }
        : {
            kind: "exception",
            name: (error as Error | undefined)?.name,
            message: Error.isError(error) ? String(error) : inspect(error),
          };
    }
    return (
      getJobFailure(outcome, { limits, runtime: "isolate" }) ??
      toEvaluationResult(findScriptResult(outcome.result), outcome, config)
    );
  }

  return {
    seed: createCandidate(baselineCode),
    promptContext: {
      language,
      contract: "",
      describeLimits: () => `${config.job.timeoutSeconds} s per evaluation`,
    },
    cases: assignCaseIds(config.measure.split),
    // The caller identifies `evaluator` in the request's part of the fingerprint.
    fingerprint: {},
    measuresNoise: true,
    prepare: async () => {},
    evaluate: async (candidate, { ids }, signal) => ({
      aggregate: await callEvaluator(getSource(candidate), [...ids], signal),
    }),
    createProbeCandidates: (signal) => createProbeCandidates(baselineCode, language, sandbox, signal),
  };
}
