import type { RunSummary } from "../contract/summary.js";

/**
 * Returns the node that a run delivers: the minimal patch if there is one, or else the search's best node.
 * `run` is a `RunSummary`, a `RunView` or a `RunState`.
 */
export function getResultNode<Best, Result>(run: {
  best?: Best;
  resultNode?: Result;
}): Best | Result | undefined {
  return run.resultNode ?? run.best;
}

/** Whether a run has ended with its result, whatever the verdict, so that it needs no resume. */
export function isRunComplete({
  status,
  stopReason,
  verification,
}: Pick<RunSummary, "status" | "stopReason" | "verification">): boolean {
  return status === "succeeded" || stopReason === "finish" || verification?.verdict === "worse";
}
