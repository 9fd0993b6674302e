/** Why a node is invalid. The values are stored in journals, so a change to one needs a migration. */
export type FailureKind =
  // The evaluation did not finish.
  | "timeout"
  | "out_of_memory"
  | "output_limit"
  | "exception"
  | "crash"
  | "tampering"
  | "missing_dependency"
  // A repository's build command or check command exited with an error.
  | "build_failed"
  | "check_failed"
  // The candidate is blank or too long, so it was not evaluated.
  | "invalid_source"
  // The evaluation finished without a usable score.
  | "invalid_result"
  | "judge_error"
  // A cascade stopped the evaluation early because of a low score.
  | "dropped"
  | "constraint_violated"
  // The proposer returned no candidate.
  | "model_error"
  | "proposer_error"
  | "bad_reply"
  | "unchanged"
  | "no_tunable_literals"
  | "cancelled";

/** The machine-readable part of a failure. Code branches on this, never on the message. */
export interface FailureCause {
  kind: FailureKind;
  /** The exception's class, if it is a built-in one: any other name could leak held-out data. */
  errorName?: string;
}
