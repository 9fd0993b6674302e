import type { HunkContribution, Minimization } from "../contract/minimization.js";
import { addUnit, formatDigits } from "./metric-formatter.js";

const CONTRIBUTION_DIGITS = 3;

export const MINIMIZATION_LIMIT_NOTES: Record<NonNullable<Minimization["limit"]>, string> = {
  evaluations: "Incomplete, so unneeded changes may remain: raise options.minimization_evaluations.",
  seconds: "Incomplete, so unneeded changes may remain: raise options.minimization_seconds.",
  noise: "Incomplete, so unneeded changes may remain: the gain is too small beside the noise.",
};

/** "wall_time 0.61 s better" */
export function formatContribution(
  { effect, contribution }: HunkContribution,
  { metric, unit }: Minimization,
): string {
  if (contribution === undefined)
    return effect === "unmeasured" ? "effect not measured" : "needed by the checks";
  const amount = addUnit(formatDigits(Math.abs(contribution), CONTRIBUTION_DIGITS), unit);
  return `${metric} ${amount} ${contribution < 0 ? "worse" : "better"}`;
}

export function formatHunkLocation({ path, line }: HunkContribution): string {
  return path ? `${path}:${line}` : `line ${line}`;
}
