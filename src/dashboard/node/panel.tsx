import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { RunViewNode } from "../../client/run-view.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { NodeControls } from "../controls.js";
import { formatCountWithNoun, formatScore } from "../format.js";
import { useAsyncValue } from "../hooks.js";
import { NodeLink, NodeRows } from "../run/lists.js";
import type { RunViewProps } from "../run/use-run-view.js";
import { Alert, DefinitionList, ScoreChange, Table } from "../widgets.js";
import { type LazySource, ProgramViewer } from "./program.js";
import { CommandLogs, Transcript } from "./transcript.js";

type Tab = "Diff" | "From seed" | "Source" | "Lineage" | "Transcript" | "Logs";
type NodeProps = RunViewProps & { node: RunViewNode };

const OPERATORS_WITHOUT_MODEL = new Set(["tune", "submit", "minimize", "seed"]);

export function getLazySource({ service, run }: RunViewProps, codeHash?: string): LazySource | undefined {
  return codeHash ? { codeHash, load: () => service.getCandidateFiles(run.searchId, codeHash) } : undefined;
}

export function NodePanel(props: NodeProps): VNode {
  const { service, run, view, task, node } = props;
  const { nodeIndex } = node;
  const [selectedTab, setSelectedTab] = useState<Tab>("Diff");
  const tabNames = listTabs(props);
  const tab = tabNames.includes(selectedTab) ? selectedTab : tabNames[0]!;
  const parent = view.getParent(node);
  const diffBase = view.nodes[node.baseIndex ?? -1] ?? view.getDiffBase(node);
  const base = tab === "Diff" ? diffBase : tab === "From seed" ? view.nodes[0] : undefined;
  // Feedback is measured when the node is first expanded, so it is fetched again once the node has a child.
  const { value: detail, error } = useAsyncValue(
    () => service.node(run.searchId, nodeIndex),
    `${nodeIndex} ${node.children.length > 0}`,
  );

  return (
    <>
      <header aria-live="polite">
        <h2>Node #{nodeIndex}</h2>
        {nodeIndex === 0 && <span class="pill">seed</span>}
        {nodeIndex === view.best?.nodeIndex && <span class="pill best">best</span>}
        {nodeIndex === view.resultNode?.nodeIndex && <span class="pill best">minimal patch</span>}
        {node.score === null ? (
          <span class="pill failed">failed</span>
        ) : (
          <strong class="push">
            {new MetricFormatter(run.metric, [node.score, parent?.score]).formatScore(node.score)}{" "}
            <ScoreChange from={parent?.score} to={node.score} metric={run.metric} />
          </strong>
        )}
      </header>
      {node.changeSummary && <p class="prose">{node.changeSummary}</p>}
      <NodeControls {...props} />
      <NodeDetails {...props} />
      <Criteria {...props} />
      <Alert message={error} />
      <Diagnostics error={node.error} feedback={detail?.feedback} />
      <ProgramViewer
        name={`${run.searchId}-${nodeIndex}`}
        kind={run}
        mainFileName={task?.seedName}
        source={getLazySource(props, node.codeHash)}
        base={getLazySource(props, base?.codeHash)}
        tabs={{ names: tabNames, current: tab, onChange: setSelectedTab }}
      >
        {(tab === "Lineage" && <NodeRows {...props} nodes={view.getLineage(node)} pageSize={50} />) ||
          (tab === "Transcript" && <Transcript {...props} nodeIndex={nodeIndex} />) ||
          (tab === "Logs" && <CommandLogs logs={detail?.logs} />)}
      </ProgramViewer>
    </>
  );
}

function listTabs({ node, task }: NodeProps): Tab[] {
  const tabs: Tab[] = node.nodeIndex === 0 ? ["Source"] : ["Diff", "From seed", "Source", "Lineage"];
  if (node.nodeIndex > 0 && !OPERATORS_WITHOUT_MODEL.has(node.operator!)) tabs.push("Transcript");
  if (task?.commands) tabs.push("Logs");
  return tabs;
}

function NodeDetails({ run, view, node }: NodeProps): VNode {
  const renderLink = (index: number | undefined): VNode | undefined =>
    index === undefined ? undefined : <NodeLink run={run} index={index} />;
  const rollout = node.evaluated?.rolloutScore;
  const details = {
    Parent: renderLink(node.parentIndex),
    "Source from": renderLink(node.baseIndex),
    Inspiration: renderLink(node.inspirationIndexes?.[0]),
    Depth: node.depth,
    Children: node.children.length,
    Island: node.island,
    Rollout: rollout === undefined ? undefined : formatScore(rollout, run.metric),
    Model: node.model,
    Operator: node.operator,
    Idea: view.ideas.get(node.ideaId!)?.title,
    Tuning:
      node.tuning &&
      `${formatCountWithNoun(node.tuning.evaluationCount, "evaluation")}, from ${formatScore(node.tuning.untunedScore, run.metric)}`,
    Gene: node.geneId,
    Signals: node.signals?.join(", ") || undefined,
  };
  return <DefinitionList entries={details} />;
}

/** Lists the measured values. A normalized score is shown only beside other criteria, where it explains the total. */
function Criteria({ run, view, task, node }: NodeProps): VNode | null {
  const readValues = (source: RunViewNode | undefined): Map<string, number> =>
    new Map(Object.entries((source?.nodeIndex === 0 ? run.baselineValues : source?.values) ?? {}));
  const [values, parentValues] = [readValues(node), readValues(view.getParent(node))];
  if (values.size === 0 || !task) return null;
  const scores = new Map(Object.entries(node.evaluated?.criteria ?? {}));
  const hasScores = scores.size > 1 && view.objectives.length === 0;
  return (
    <Table label="Criteria" columns={["Criterion", "Measured", ...(hasScores ? ["Score"] : [])]}>
      {[...values].map(([id, value]) => {
        const criterion = task.criteria.find((each) => each.id === id);
        const parentValue = parentValues.get(id);
        const metric = new MetricFormatter(criterion, [value, parentValue]);
        return (
          <tr key={id}>
            <td class="prose">
              {criterion?.name ?? id} {criterion && <span class="muted">{metric.direction}</span>}
            </td>
            <td>
              {metric.formatValue(value)}{" "}
              {criterion && parentValue !== undefined && (
                <ScoreChange
                  from={metric.toScore(parentValue)}
                  to={metric.toScore(value)}
                  metric={criterion}
                />
              )}
            </td>
            {hasScores && <td>{formatScore(scores.get(id))}</td>}
          </tr>
        );
      })}
    </Table>
  );
}

function Diagnostics({ error, feedback }: { error?: string; feedback?: string }): VNode | null {
  if (!error && !feedback) return null;
  return (
    <section aria-label="Diagnostics">
      <h3>Diagnostics</h3>
      {error && <pre class="error">{error}</pre>}
      {feedback && feedback !== error && <pre>{feedback}</pre>}
    </section>
  );
}
