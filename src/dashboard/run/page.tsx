import type { VNode } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import type { RunView } from "../../client/run-view.js";
import type { RunSummary } from "../../contract/summary.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { findEngine } from "../../engines/registry.js";
import { RunControls } from "../controls.js";
import {
  formatCompact,
  formatCost,
  formatCount,
  formatCountWithNoun,
  formatMetric,
  formatTime,
} from "../format.js";
import { useAsyncValue } from "../hooks.js";
import { NodeAside } from "../node/aside.js";
import { FrontCard } from "../result/front.js";
import { ResultCards, VerdictBadge } from "../result/result.js";
import type { SelectNode } from "../route.js";
import type { RunService } from "../run-service.js";
import { Tree } from "../tree/tree.js";
import { Alert, Card, getEngineLabel, ScoreChange, Stat, StatusBadge, Tabs } from "../widgets.js";
import { ScoreChart } from "./chart.js";
import { Islands } from "./islands.js";
import { Failures, GeneTable, Improvements, RunLog } from "./lists.js";
import { CostByModel, Ideas, ProviderPauses } from "./models.js";
import { useLiveSummary } from "./use-live-summary.js";
import { type RunViewProps, useRunView } from "./use-run-view.js";

/** What the score measures if a run has several objectives. */
const PARETO_METRIC = { name: "relative gain", direction: "maximize" } as const;
const VISUALIZATIONS = ["Islands", "Tree"] as const;

interface RunPageProps {
  service: RunService;
  id: string;
  nodeIndex?: number;
  select: SelectNode;
}

export function RunPage(props: RunPageProps): VNode {
  const { run, view, error } = useRunView(props.service, props.id);
  if (!run || !view) return error ? <Alert message={error} /> : <p class="empty">Loading…</p>;
  return <LoadedRunPage {...props} {...{ run, view, error }} />;
}

function LoadedRunPage(props: RunPageProps & { run: RunSummary; view: RunView; error?: string }): VNode {
  const { service, id, nodeIndex, view, error } = props;
  const summary = useLiveSummary(service, props.run);
  const run = view.objectives.length > 0 ? { ...summary, metric: PARETO_METRIC } : summary;
  const { value: task } = useAsyncValue(() => service.getTask(id), run.createdAt);
  // Until a node is selected, the panel shows the best node.
  const node = view.nodes[nodeIndex ?? view.best?.nodeIndex ?? 0];
  const viewProps: RunViewProps = {
    service,
    run,
    view,
    task,
    selected: node?.nodeIndex,
    select: (index) => props.select(id, index),
  };
  const clearSelection = (): void => props.select(id);
  const verification = view.finished?.verification;
  const stopReason = view.finished?.stopReason;
  const details = [
    getEngineLabel(run.engine),
    run.suffix ?? run.language,
    run.metric && formatMetric(run.metric),
    formatTime(run.createdAt),
    stopReason && stopReason !== "max_iters" && `ended by ${stopReason}`,
  ];
  return (
    <>
      <div class="heading">
        <h1>{run.searchId}</h1>
        <StatusBadge status={run.status} />
        {verification && <VerdictBadge {...verification} />}
        <span class="muted facts">{details.filter(Boolean).join(" · ")}</span>
        <RunControls {...viewProps} />
      </div>
      <Alert
        message={
          error ??
          run.damage?.message ??
          (run.status === "failed"
            ? view.logs.findLast(({ level }) => level === "error")?.message
            : undefined)
        }
      />
      <ProviderPauses {...viewProps} />
      <ResultCards {...viewProps} />
      <RunStats {...viewProps} />
      <div class="columns">
        <div class="stack">
          <FrontCard {...viewProps} />
          <div class="pair">
            <ScoreChart {...viewProps} xAxis="expansions" />
            {view.tokens > 0 && <ScoreChart {...viewProps} xAxis="tokens" />}
          </div>
          <SearchVisualization {...viewProps} />
          <div class="pair">
            <Improvements {...viewProps} />
            <Failures {...viewProps} />
          </div>
          <div class="pair">
            <Ideas {...viewProps} />
            <CostByModel {...viewProps} />
          </div>
          <GeneTable {...viewProps} />
          <RunLog {...viewProps} />
          <Shortcuts {...viewProps} onEscape={clearSelection} />
        </div>
        <NodeAside {...viewProps} requestedIndex={nodeIndex} onClose={clearSelection} />
      </div>
    </>
  );
}

function SearchVisualization(viewProps: RunViewProps): VNode {
  const hasIslands = findEngine(viewProps.run.engine)?.hasIslands;
  const [visualization, setVisualization] = useState<(typeof VISUALIZATIONS)[number]>(
    hasIslands ? "Islands" : "Tree",
  );
  const aside = (
    <>
      <span class="legend">
        worse <i class="ramp" /> better
        {visualization === "Tree" ? (
          <>
            <i class="dot bad" /> failed <i class="dash" /> path to the best
          </>
        ) : (
          <>
            <i class="dot gold" /> migrant
          </>
        )}
      </span>
      {hasIslands && <Tabs names={VISUALIZATIONS} current={visualization} onChange={setVisualization} />}
    </>
  );
  return (
    <Card title={visualization} aside={aside}>
      {visualization === "Islands" ? <Islands {...viewProps} /> : <Tree {...viewProps} />}
    </Card>
  );
}

function RunStats({ run, view }: RunViewProps): VNode {
  const { seed, best, expansionCount, failureCount, tokens, cents, finished } = view;
  const { seedTestScore, bestTestScore, verification } = finished ?? {};
  const metric = new MetricFormatter(run.metric, [seed?.score, best?.score]);
  const testMetric = new MetricFormatter(run.metric, [seedTestScore, bestTestScore]);
  // A run of version 0.1.0 has no verification: only the seed has a held-out score if the best node failed.
  const failsTest = verification
    ? verification.heldOut && verification.failure !== undefined
    : seedTestScore !== undefined && bestTestScore === undefined;
  const noTestScoreNote = finished ? "not measured" : "measured when the run ends";
  return (
    <div class="stats card">
      <Stat name={`Best ${metric.name}`} note={`seed ${metric.formatScore(seed?.score)}`}>
        {metric.formatScore(best?.score)}{" "}
        {!failsTest && <ScoreChange from={seed?.score} to={best?.score} metric={run.metric} />}
      </Stat>
      <Stat
        name={`Held-out ${metric.name}`}
        note={
          failsTest && verification
            ? verification.failure
            : (seedTestScore ?? bestTestScore) === undefined
              ? noTestScoreNote
              : `seed ${testMetric.formatScore(seedTestScore)}${verification?.deterministic === false ? ", one noisy measurement" : ""}`
        }
      >
        {failsTest ? (
          <span class="bad">fails</span>
        ) : (
          <>
            {testMetric.formatScore(bestTestScore)}{" "}
            <ScoreChange from={seedTestScore} to={bestTestScore} metric={run.metric} />
          </>
        )}
      </Stat>
      <Stat
        name="Expansions"
        note={<progress value={expansionCount} max={run.expansionsPlanned} aria-label="Done" />}
      >
        {formatCount(expansionCount)} <small>/ {formatCount(run.expansionsPlanned)}</small>
      </Stat>
      <Stat name="Failed" note={formatCountWithNoun(view.failureGroups.size, "cause")}>
        {formatCount(failureCount)}{" "}
        {failureCount > 0 && <small>{Math.round((100 * failureCount) / expansionCount)}%</small>}
      </Stat>
      <Stat
        name="Cost"
        note={cents > 0 ? formatCost(cents) : tokens > 0 ? "no price is known" : "nothing spent"}
      >
        {formatCompact(tokens)} <small>tokens{view.estimatedTokens > 0 && ", partly estimated"}</small>
      </Stat>
    </div>
  );
}

const SHORTCUTS: Record<string, [name: string, target: (view: RunView, from: number) => number | undefined]> =
  {
    j: ["next node", (_, from) => from + 1],
    k: ["previous node", (_, from) => from - 1],
    p: ["parent", ({ nodes }, from) => nodes[from]?.parentIndex],
    b: ["best", ({ best }) => best?.nodeIndex],
    s: ["seed", () => 0],
  };

/** Registers the keyboard shortcuts, and lists them. */
function Shortcuts({ view, selected = 0, select, onEscape }: RunViewProps & { onEscape(): void }): VNode {
  useLayoutEffect(() => {
    const onKey = ({ key, ctrlKey, metaKey, altKey, target: focused }: KeyboardEvent): void => {
      if (focused instanceof HTMLSelectElement) return;
      if (key === "Escape") onEscape();
      const target = ctrlKey || metaKey || altKey ? undefined : SHORTCUTS[key]?.[1](view, selected);
      if (target !== undefined && view.nodes[target]) select(target);
    };
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  });
  return (
    <p class="shortcuts muted">
      {Object.entries(SHORTCUTS).map(([key, [name]]) => (
        <span key={key}>
          <kbd>{key}</kbd> {name}
        </span>
      ))}
      <span>
        <kbd>Esc</kbd> deselect
      </span>
      <span>
        <kbd>←↑↓→</kbd> move in the tree or a grid
      </span>
    </p>
  );
}
