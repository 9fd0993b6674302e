import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";
import type { RunSummary } from "../contract/summary.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { getResultNode } from "../core/result-node.js";
import type { EvolveService } from "../core/service.js";
import { formatVerdict } from "../core/verdict.js";
import { StopButton } from "./controls.js";
import { formatCompact, formatCost, formatCount, formatTime } from "./format.js";
import { usePolling } from "./hooks.js";
import { getRunHref } from "./route.js";
import { Alert, getEngineLabel, StatusBadge, Table, usePagination } from "./widgets.js";

const COLUMNS = ["Run", "Status", "Engine", "Expansions", "Seed → best", "Verdict", "Cost", "Started", ""];

export function RunList({ service }: { service: EvolveService }): VNode {
  const [runs, setRuns] = useState<RunSummary[]>();
  const container = useRef<HTMLDivElement>(null);
  const error = usePolling(async () => {
    const latestRuns = await service.list();
    const isHovered = container.current?.matches(":hover") ?? false;
    setRuns((displayedRuns = []) => orderRuns(displayedRuns, latestRuns, isHovered));
  }, [service]);
  const [visibleItems, moreButton] = usePagination(runs ?? [], 100);
  return (
    <div class="runs">
      <h1>Runs</h1>
      <Alert message={error} />
      {runs?.length === 0 && (
        <p class="card empty">
          <span>
            No runs yet. Start one with <code>evolve run</code> or <code>POST /runs</code>.
          </span>
        </p>
      )}
      {visibleItems.length > 0 && (
        <div class="card" ref={container}>
          <Table columns={COLUMNS}>
            {visibleItems.map((run) => (
              <RunRow key={run.searchId} service={service} run={run} />
            ))}
          </Table>
          {moreButton}
        </div>
      )}
    </div>
  );
}

/**
 * Displayed rows keep their order, so that no Stop button moves under the pointer. New runs, live ones first,
 * go above them, or below them while the list `isHovered`.
 */
function orderRuns(displayedRuns: RunSummary[], latestRuns: RunSummary[], isHovered: boolean): RunSummary[] {
  const indexes = new Map(displayedRuns.map(({ searchId }, index) => [searchId, index]));
  const getRank = ({ searchId, status }: RunSummary): number =>
    indexes.get(searchId) ?? (isHovered ? indexes.size + 1 : -1) - Number(status === "running");
  return latestRuns.toSorted((a, b) => getRank(a) - getRank(b));
}

function RunRow({ service, run }: { service: EvolveService; run: RunSummary }): VNode {
  const { searchId, status, expansionsPlanned, cost } = run;
  const expansions = Math.max(run.candidates - 1, 0);
  const formatter = new MetricFormatter(run.metric);
  return (
    <tr>
      <td class="name">
        <a href={getRunHref(searchId)}>{searchId}</a>
      </td>
      <td>
        <StatusBadge status={status} />
      </td>
      <td>{getEngineLabel(run.engine)}</td>
      <td data-label="Expansions">
        {formatCount(expansions)} <span class="muted">/ {formatCount(expansionsPlanned)}</span>
        <progress value={expansions} max={expansionsPlanned} aria-label="Expansions" />
      </td>
      <td class="metric">
        <span>{formatter.formatChange(run.baselineScore, getResultNode(run)?.score)}</span>{" "}
        <small class="muted">{formatter.description}</small>
      </td>
      <td class="metric">
        <RunVerdict run={run} />
      </td>
      <td class="detail">
        {formatCompact(cost.tokens)} <span class="muted">tokens</span>
        {cost.cents > 0 && ` · ${formatCost(cost.cents)}`}
      </td>
      <td class="detail muted">{formatTime(run.createdAt)}</td>
      <td class="action">{status === "running" && <StopButton service={service} run={run} />}</td>
    </tr>
  );
}

/** A run of version 0.1.0 has only its held-out scores. */
function RunVerdict({ run }: { run: RunSummary }): VNode {
  const { verification, seedTestScore, bestTestScore, metric } = run;
  if (!verification) {
    const change = new MetricFormatter(metric).formatChange(seedTestScore, bestTestScore, "failed");
    const hasTestScore = (seedTestScore ?? bestTestScore) !== undefined;
    return <span class="muted">{hasTestScore ? `${change} held out` : "no verdict"}</span>;
  }
  const { verdict, failure, seedValue, resultValue, heldOut } = verification;
  const formatter = new MetricFormatter(verification.metric, [seedValue, resultValue]);
  const values = [seedValue, resultValue].map((value) => formatter.formatValue(value, "failed"));
  return (
    <>
      <span class={{ improved: "good", worse: "bad", inconclusive: "" }[verdict]}>{verdict}</span>{" "}
      <small class="muted" title={formatVerdict(verification)}>
        {failure === undefined ? `${formatter.name} ${values.join(" → ")}` : "the result fails"}
        {heldOut && " held out"}
      </small>
    </>
  );
}
