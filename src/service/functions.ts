import { getScoringMode } from "../contract/parse-request.js";
import type { RunRequest } from "../contract/request.js";
import type { SearchRequest } from "../contract/types.js";
import { InvalidFieldError } from "../contract/validate.js";
import type { EvaluatorFunction } from "../domains/function.js";
import type { ProposerFunction } from "../proposers/function.js";
import { Refusal } from "../util/errors.js";
import { sha256 } from "../util/hash.js";

/** Begins the `script` that is stored for an evaluator function. Journals hash it, so it never changes. */
const EVALUATOR_ID_PREFIX = "evolve-sidecar:evaluator-function ";

/** Replaces the request's `script`. */
export interface Evaluator {
  /**
   * Identifies the meaning of the scores. A function's data and dependencies cannot be hashed, so change `version`
   * whenever they change. A resume or a promotion is rejected unless `version` and the source text of `evaluate`
   * both equal the run's.
   */
  version: string;
  evaluate: EvaluatorFunction;
}

/** The caller's own functions. They run in this process, so only a local service accepts them. */
export interface RunFunctions {
  /** Replaces the model or the tuner. Scores do not depend on it, so a resume may use another proposer. */
  proposer?: ProposerFunction;
  evaluator?: Evaluator;
}

/** Returns `body` with an evaluator's id as `script`, so that the usual fingerprint checks cover the function. */
export function applyFunctions(body: unknown, { proposer, evaluator }: RunFunctions): unknown {
  if (!proposer && !evaluator) return body;
  const request = body as SearchRequest;
  if (proposer && (typeof proposer !== "function" || request.llm || request.agents))
    throw new Refusal(
      "invalid_request",
      "proposer must be a function, and replaces llm; omit one of the two.",
    );
  return {
    ...request,
    ...(evaluator && { script: getEvaluatorId(evaluator) }),
    // Like the tuner, a function needs no `llm`.
    ...(proposer && { options: { ...request.options, proposer: "tuner" } }),
  };
}

/** Rejects a request that would be scored by something other than the evaluator that its `script` identifies. */
export function assertEvaluatorMatches(request: RunRequest, evaluator: Evaluator | undefined): void {
  const { script = "" } = request;
  if (!evaluator && !script.startsWith(EVALUATOR_ID_PREFIX)) return;
  const mode = getScoringMode(request);
  if (mode !== "custom_script")
    throw new InvalidFieldError(
      ["scorecard"],
      `has the scoring mode ${mode}, but evaluator requires custom_script.`,
    );
  if (evaluator && script === getEvaluatorId(evaluator)) return;
  const expected = script.startsWith(EVALUATOR_ID_PREFIX)
    ? `an evaluator function (${script.slice(EVALUATOR_ID_PREFIX.length)}). Pass the same function and version as evaluator, through the library`
    : "a script. Omit evaluator";
  throw new Refusal("invalid_request", `This run or target is scored by ${expected}.`);
}

function getEvaluatorId({ version, evaluate }: Evaluator): string {
  if (typeof version !== "string" || !version || typeof evaluate !== "function")
    throw new Refusal(
      "invalid_request",
      "evaluator must be { version, evaluate }: a non-empty string and a function.",
    );
  return `${EVALUATOR_ID_PREFIX}version ${JSON.stringify(version)}, source ${sha256(String(evaluate))}`;
}
