import { MetricFormatter } from "../core/metric-formatter.js";
import { getResultNode } from "../core/result-node.js";
import type { RunResult, VerifiedResult } from "../storage/records.js";
import type { EvaluationCache } from "./evaluation-cache.js";
import { verifyFront } from "./front/verification.js";
import type { LimitReason, SearchContext } from "./search-context.js";
import type { RunState } from "./state.js";
import { verifyResult } from "./verification/run-verification.js";

export type SearchOutcome = Pick<RunResult, "status" | "stopReason" | "front"> & Partial<VerifiedResult>;

/** Verifies the result, and returns the outcome of a search that did not throw. */
export async function finalizeRun(
  search: SearchContext,
  evaluations: EvaluationCache,
  limitReason: LimitReason | undefined,
): Promise<SearchOutcome> {
  const { state, cancellation, log } = search;
  const node = getResultNode(state);
  const verified = node && (await (state.front ? verifyFront : verifyResult)(search, evaluations, node));
  const stopReason = limitReason ?? "max_iters";
  if (cancellation.stop) return { status: "stopped", stopReason, ...verified };

  if (state.interrupted.size > 0) {
    log(
      "warn",
      `A stop left ${state.interrupted.size} billed responses unscored. Resume with more expansions to score them.`,
    );
  }
  const children = state.nodes.slice(1);
  const scores = state.nodes.flatMap(({ fitness }) => fitness ?? []);
  const hasOnlyFailures = children.length > 0 && children.every(({ fitness }) => !fitness);
  if (hasOnlyFailures)
    log("error", `No expansion gave a valid candidate. ${describeMostCommonFailure(state)}`);
  else if (scores.length > 1 && scores.every(({ score }) => score === scores[0]!.score)) {
    log(
      "warn",
      `All scores are equal (${new MetricFormatter(search.config.verification.scoreMetric).formatScore(scores[0]!.score)}), so the scoring may not tell candidates apart.`,
    );
  }
  const isRejected = search.config.verification.decidesStatus && verified?.verification?.verdict === "worse";
  const isExhausted = limitReason?.startsWith("max_") && !isRejected;
  const status = isExhausted ? "budget_exhausted" : hasOnlyFailures || isRejected ? "failed" : "succeeded";
  return { status, stopReason, ...verified };
}

function describeMostCommonFailure({ nodes, errorsBySummary }: RunState): string {
  const children = nodes.slice(1);
  const [errorSummary, { length }] = Map.groupBy(children, ({ failure }) => failure!.errorSummary)
    .entries()
    .reduce((largest, group) => (group[1].length > largest[1].length ? group : largest));
  return `The most common reason (${length} of ${children.length}): ${errorsBySummary.get(errorSummary)}`;
}
