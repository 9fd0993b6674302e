import { FatalRunError, Refusal } from "../util/errors.js";
import { GateError, GenerationFailureError } from "./promotion-checks.js";
import { TargetCorruptedError } from "./targets/directory.js";
import { runTransaction } from "./targets/ledger.js";
import type { ProgramReference } from "./targets/state.js";
import type { TargetStore } from "./targets/target-store.js";

/** The progress of a promotion. */
export interface PromotionAttempt {
  program: ProgramReference;
  hasJudge: boolean;
  /** Set once the use of the held-out shards is recorded. */
  comparison?: string;
}

/** Records `error` in the ledger as a rejection. An invalid request is not a decision. */
export async function recordRejection(
  targets: TargetStore,
  name: string,
  attempt: PromotionAttempt,
  error: unknown,
): Promise<void> {
  const reason = getStoredReason(attempt, error);
  if (reason === undefined) return;
  const failure = error instanceof GateError ? error.failure : undefined;
  // A candidate that never ran may lack a sandbox grant, so that promotion can be repeated.
  const comparison = failure?.evidence?.heldOut.candidate === undefined ? undefined : attempt.comparison;
  const directory = targets.getDirectory(name);
  await directory.create();
  await runTransaction(directory, targets.clock, ({ record }) =>
    record({ type: "refused", reason, failure, comparison, ...attempt.program }),
  ).catch((cause) => {
    // A corrupted ledger accepts no rejections, and the caller still needs the reason.
    if (!(cause instanceof TargetCorruptedError)) throw cause;
  });
}

function getStoredReason(
  { program, hasJudge, comparison }: PromotionAttempt,
  error: unknown,
): string | undefined {
  if (error instanceof GenerationFailureError) return error.message;
  if (error instanceof FatalRunError)
    return hasJudge
      ? "The evaluation did not finish. Its error is not stored, since it may contain the judge's URL."
      : error.message;
  if (error instanceof Refusal) {
    const { code, message } = error;
    // A conflict without a candidate means that the run is still running.
    if (code === "gate_failed" || code === "paused" || (code === "conflict" && program.source))
      return message;
  }
  return comparison && "The evaluation did not finish.";
}
