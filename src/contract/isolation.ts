/**
 * How a candidate is separated from its evaluator, from strictest to loosest. Except under `shared`, only
 * copies of data, callbacks and handles pass between them. Journals store these values.
 *
 * - `stateless`: a call does not see the state that earlier calls left.
 * - `in_place`: the same, and changes to a call's arguments are copied back to the evaluator.
 * - `stateful`: the candidate's state persists between calls.
 * - `stateful_in_place`: both.
 * - `shared`: the candidate can reach the evaluator's process or files.
 */
export const ISOLATION_MODES = ["stateless", "in_place", "stateful", "stateful_in_place", "shared"] as const;
export type IsolationMode = (typeof ISOLATION_MODES)[number];

export function keepsState(mode: IsolationMode): boolean {
  return mode !== "stateless" && mode !== "in_place";
}

export function copiesArgumentsBack(mode: IsolationMode): boolean {
  return mode !== "stateless" && mode !== "stateful";
}

const DESCRIPTIONS: Record<IsolationMode, string> = {
  stateless: "candidates run apart from the evaluator, and keep no state between calls",
  in_place: "candidates run apart from the evaluator, but can change their arguments",
  stateful: "candidates run apart from the evaluator, but keep their state between calls",
  stateful_in_place:
    "candidates run apart from the evaluator, but keep their state between calls and can change their arguments",
  shared: "candidates share the evaluator's process or files and can falsify a score, so review the best one",
};

export const UNSANDBOXED_DESCRIPTION =
  "none (candidates could change any of your files and falsify a score, so review the result)";

/** For logs and results. */
export function describeIsolation(mode: IsolationMode): string {
  return `${mode} (${DESCRIPTIONS[mode]})`;
}
