import type { VNode } from "preact";
import type { FailureGroup, RunViewNode } from "../../client/run-view.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { formatCount, formatScore } from "../format.js";
import { getRunHref } from "../route.js";
import { Card, ScoreChange, Table, usePagination } from "../widgets.js";
import type { RunViewProps } from "./use-run-view.js";

const COLUMNS = ["Gene", "Beat its parent", "Improved the best", "Best child"];

export function NodeLink({ run, index }: Pick<RunViewProps, "run"> & { index: number }): VNode {
  return <a href={getRunHref(run.searchId, index)}>#{index}</a>;
}

export function NodeRows({
  run,
  selected,
  nodes,
  pageSize,
}: RunViewProps & { nodes: RunViewNode[]; pageSize: number }): VNode {
  const [visibleItems, moreButton] = usePagination(nodes, pageSize);
  const metric = new MetricFormatter(
    run.metric,
    visibleItems.map(({ score }) => score),
  );
  return (
    <>
      <ol class="rows">
        {visibleItems.map(({ nodeIndex: index, score, changeSummary }) => (
          <li key={index}>
            <a href={getRunHref(run.searchId, index)} aria-current={index === selected} title={changeSummary}>
              <span class="index">#{index}</span>
              <span class="summary">{index === 0 ? "The seed" : changeSummary}</span>
              <span class={score === null ? "bad" : ""}>
                {score === null ? "failed" : metric.formatScore(score)}
              </span>
            </a>
          </li>
        ))}
      </ol>
      {moreButton}
    </>
  );
}

export function Improvements(props: RunViewProps): VNode {
  return (
    <Card title="Improvements">
      <NodeRows {...props} nodes={props.view.bestNodes.toReversed()} pageSize={7} />
    </Card>
  );
}

export function Failures(props: RunViewProps): VNode {
  const groups = [...props.view.failureGroups.values()].sort(
    (a, b) => b.nodeIndexes.length - a.nodeIndexes.length,
  );
  const [visibleItems, moreButton] = usePagination(groups, 5);
  return (
    <Card title="Failures by cause">
      {groups.length === 0 && <p class="empty">No candidate has failed.</p>}
      {visibleItems.map((failure) => (
        <FailureCause key={failure.nodeIndexes[0]} {...props} failure={failure} />
      ))}
      {moreButton}
    </Card>
  );
}

function FailureCause({
  run,
  view,
  failure: { reason, nodeIndexes },
}: RunViewProps & { failure: FailureGroup }): VNode {
  const [visibleItems, moreButton] = usePagination(nodeIndexes, 24);
  return (
    <details class="cause">
      <summary title={reason}>
        <span class="summary">{reason}</span>
        <span>{formatCount(nodeIndexes.length)}</span>
        <progress value={nodeIndexes.length} max={view.failureCount} aria-label="Share of failures" />
      </summary>
      <p class="prose muted">{reason}</p>
      <p class="links">
        {visibleItems.map((index) => (
          <NodeLink key={index} run={run} index={index} />
        ))}
      </p>
      {moreButton}
    </details>
  );
}

export function RunLog({ view }: RunViewProps): VNode | null {
  const [visibleItems, moreButton] = usePagination(view.logs.toReversed(), 6);
  return visibleItems.length === 0 ? null : (
    <Card title="Log">
      <ol class="log">
        {visibleItems.map(({ sequence, level, message }) => (
          <li key={sequence}>
            <span class={`level ${level}`}>{level}</span> <span>{message}</span>
          </li>
        ))}
      </ol>
      {moreButton}
    </Card>
  );
}

/** Lists the genes, sorted by their total improvement of the best score. */
export function GeneTable({ run, view }: RunViewProps): VNode | null {
  const [visibleItems, moreButton] = usePagination(
    [...view.genes.values()].sort(
      (a, b) => b.gain - a.gain || b.successCount - a.successCount || a.useCount - b.useCount,
    ),
    8,
  );
  return visibleItems.length === 0 ? null : (
    <Card title="Genes">
      <div class="figures">
        <Table columns={COLUMNS}>
          {visibleItems.map(({ id, useCount, successCount, gain, bestNode }) => (
            <tr key={id}>
              <td class="summary" title={id}>
                {id}
              </td>
              <td>
                {formatCount(successCount)} <span class="muted">of {formatCount(useCount)}</span>
                <progress value={successCount} max={useCount} aria-label="Share of successes" />
              </td>
              <td>{gain === 0 ? "–" : <ScoreChange from={0} to={gain} metric={run.metric} />}</td>
              <td>
                {bestNode && <NodeLink run={run} index={bestNode.nodeIndex} />}{" "}
                {formatScore(bestNode?.score, run.metric)}
              </td>
            </tr>
          ))}
        </Table>
      </div>
      {moreButton}
    </Card>
  );
}
