import { setTimeout } from "node:timers/promises";
import type { RunViewNode } from "../client/run-view.js";
import type { RunSummary } from "../contract/summary.js";
import type { GainVerification } from "../contract/verification.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { formatVerdict } from "../core/verdict.js";
import { formatFront } from "../service/format-front.js";
import { formatMinimization } from "../service/format-minimization.js";
import { RunResults } from "../service/run-results.js";
import { formatNumber, truncateMiddle } from "../util/text.js";
import type { McpSession } from "./session.js";
import { type CallContext, joinLines } from "./tool.js";

const POLL_INTERVAL_MS = 200;
const MAX_LISTED_NODES = 10;
const MAX_LISTED_WARNINGS = 3;

/** One line: the status, the number of candidates, and the change of the metric. */
export function formatProgress(run: RunSummary): string {
  const { status, candidates, expansionsPlanned, baselineScore, best } = run;
  const metric = new MetricFormatter(run.metric);
  const count = `${Math.max(0, candidates - 1)} of ${expansionsPlanned} candidates`;
  const change = best && `, ${metric.name} ${metric.formatChange(baselineScore, best.score)}`;
  return `${status}, ${count}${change ?? ""}`;
}

/** Reports the run's progress until it has ended or `isDone` holds. */
export async function waitForRun(
  session: McpSession,
  id: string,
  { signal, reportProgress }: CallContext,
  isDone: (run: RunSummary) => boolean = () => false,
): Promise<RunSummary> {
  while (true) {
    const run = await session.service.get(id);
    if (run.status !== "running" || isDone(run)) return run;
    reportProgress(`Run ${id}: ${formatProgress(run)}.`);
    await setTimeout(POLL_INTERVAL_MS, undefined, { signal });
  }
}

/** Its length does not grow with the run. */
export async function describeRun(session: McpSession, run: RunSummary): Promise<string> {
  const { searchId, status, stopReason, baselineScore, best, verification, cost, damage } = run;
  const view = await new RunResults(session.service, run).readView();
  const warnings = new Set(view.logs.flatMap(({ level, message }) => (level === "info" ? [] : message)));
  const metric = new MetricFormatter(run.metric);
  const nodes = view.nodes.slice(1, run.candidates);
  const minimalPatch = formatMinimization(run);
  const reason = damage?.message ?? (stopReason === "max_iters" ? "all expansions are used" : stopReason);
  const statusText = stopReason === "finish" ? "finished" : status + (reason ? ` (${reason})` : "");
  return joinLines([
    `Run: ${searchId}`,
    `Status: ${statusText}`,
    verification && describeVerification(verification),
    `Metric: ${metric.description}`,
    view.seed && `Seed: ${metric.formatScore(baselineScore, "fails")}`,
    best &&
      best.nodeIndex > 0 &&
      `Best in the search: node ${best.nodeIndex}, ${metric.formatScore(best.score)}`,
    `Candidates: ${nodes.length} of ${run.expansionsPlanned}, ${view.failureCount} invalid`,
    cost.tokens > 0 && `Cost: ${cost.tokens} tokens, $${formatNumber(cost.cents / 100)}`,
    run.unsandboxed && "Sandbox: none",
    view.front.length > 0 && formatFront(view),
    minimalPatch && `Minimal patch: ${minimalPatch}`,
    nodes.length > 0 && "Latest nodes:",
    ...nodes.slice(-MAX_LISTED_NODES).map((node) => `  ${formatNode(node, metric)}`),
    ...[...warnings].slice(-MAX_LISTED_WARNINGS).map((text) => `Warning: ${truncateMiddle(text, 1500)}`),
    `Next: ${describeNextStep(run)}`,
  ]);
}

export function describeVerification(verification: GainVerification): string {
  return joinLines([`Verdict: ${formatVerdict(verification)}`, ...verification.notes]);
}

export function formatNode(node: RunViewNode, metric: MetricFormatter): string {
  const { nodeIndex, parentIndex, valid, score, pruned, changeSummary } = node;
  const parts = [
    valid ? metric.formatScore(score) : "invalid",
    pruned && "pruned",
    changeSummary && truncateMiddle(changeSummary, 120),
  ];
  const origin = nodeIndex === 0 ? "the seed" : `from ${parentIndex}`;
  return `${nodeIndex} (${origin}): ${parts.filter(Boolean).join(", ")}`;
}

function describeNextStep({ status, verification, best }: RunSummary): string {
  if (status === "running")
    return "submit_candidate to score a change, get_run to follow the run, or stop_run for the verdict.";
  if (verification?.verdict === "worse") return "report that the result is worse. It can't be applied.";
  if (verification && best?.nodeIndex) return "get_diff to review the result, then apply_result.";
  if (!best) return "correct the cause above, and start another run.";
  return `${best.nodeIndex === 0 ? "nothing beat the seed" : "there is no verdict yet"}; resume_run continues the run.`;
}
