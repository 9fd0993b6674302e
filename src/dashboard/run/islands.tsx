import type { VNode } from "preact";
import type { IslandView } from "../../client/run-view.js";
import type { EventOf } from "../../contract/events.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { formatCount, formatCountWithNoun, formatScore } from "../format.js";
import { getRunHref } from "../route.js";
import { createShadeScale } from "../theme.js";
import { usePagination } from "../widgets.js";
import { NodeLink } from "./lists.js";
import type { RunViewProps } from "./use-run-view.js";

type Cell = EventOf<"inserted">;

/** Events omit the grid's size, so this default applies until a cell has a higher bin index. */
const MIN_BINS = 4;
const MAX_LABELED_BINS = 5;
const DIRECTIONS: Record<string, [number, number]> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
};

export function Islands(props: RunViewProps): VNode {
  const { islands, migrations, nodes } = props.view;
  const [visibleItems, moreIslands] = usePagination(
    [...islands].sort(([a], [b]) => a - b),
    12,
  );
  const [visibleMigrations, moreMigrations] = usePagination(migrations.toReversed(), 6);
  const cells = [...islands.values()].flatMap((island) => [...island.cells.values()]);
  const binCount = cells.reduce(
    (max, cell) => Math.max(max, cell.complexityBin + 1, cell.diversityBin + 1),
    MIN_BINS,
  );
  const getShade = createShadeScale(cells.map(({ nodeIndex }) => nodes[nodeIndex]!.score!));
  return (
    <>
      <div class="islands">
        {visibleItems.map(([index, island]) => (
          <IslandGrid key={index} {...props} {...{ index, island, binCount, getShade }} />
        ))}
      </div>
      {moreIslands}
      <h3>{formatCountWithNoun(migrations.length, "migration")}</h3>
      <ol class="migrations" aria-label="Migrations">
        {visibleMigrations.map(({ nodeIndex, fromIsland, toIsland, expansionCount }) => (
          <li key={`${expansionCount} ${fromIsland}`}>
            <NodeLink run={props.run} index={nodeIndex} /> island {fromIsland} → {toIsland}{" "}
            <span class="muted">at {formatCount(expansionCount)}</span>
          </li>
        ))}
      </ol>
      {moreMigrations}
    </>
  );
}

function IslandGrid(
  props: RunViewProps & {
    index: number;
    island: IslandView;
    binCount: number;
    getShade(score: number): number;
  },
): VNode {
  const { run, view, selected, select, index, island, binCount, getShade } = props;
  const cells = [...island.cells.values()];
  const getScore = (cell: Cell): number => view.nodes[cell.nodeIndex]!.score!;
  const best = cells.reduce((best, cell) => (getScore(cell) > getScore(best) ? cell : best));
  const tabStop = cells.find(({ nodeIndex }) => nodeIndex === selected) ?? best;
  const moveFocus = (event: KeyboardEvent, from: Cell): void => {
    const direction = DIRECTIONS[event.key];
    if (!direction) return;
    event.preventDefault();
    const to = findNearestCell(from, direction, cells);
    if (!to) return;
    select(to.nodeIndex);
    ((event.target as HTMLElement).parentElement!.children[cells.indexOf(to)] as HTMLElement).focus();
  };
  return (
    <figure class="island" aria-label={`Island ${index}`}>
      <figcaption>
        <b>Island {index}</b> <span class="muted">best {formatScore(getScore(best), run.metric)}</span>
      </figcaption>
      <span class="axis up">{(run.axes ? run.axes[1] : "diversity")?.concat(" →")}</span>
      <div class="grid" style={{ "--bins": String(binCount) }}>
        {cells.map((cell) => {
          const { nodeIndex, complexityBin: x, diversityBin: y, via } = cell;
          const label = `#${nodeIndex}: ${formatScore(getScore(cell), run.metric)}${via === "migration" ? ", a migrant" : ""}`;
          return (
            <a
              key={`${x},${y}`}
              class={`cell shade-${getShade(getScore(cell))} ${via}`}
              style={{ "--x": String(x), "--y": String(y) }}
              href={getRunHref(run.searchId, nodeIndex)}
              title={label}
              aria-label={label}
              aria-current={nodeIndex === selected}
              tabIndex={cell === tabStop ? 0 : -1}
              onKeyDown={(event) => moveFocus(event, cell)}
            >
              {binCount <= MAX_LABELED_BINS &&
                new MetricFormatter(run.metric).toValue(getScore(cell)).toPrecision(3)}
            </a>
          );
        })}
      </div>
      <span class="axis across">{run.axes?.[0] ?? "complexity"} →</span>
      {[...island.emigrantCounts].map(([to, count]) => (
        <span key={to} class="flow">
          {formatCount(count)} sent to island {to} →
        </span>
      ))}
    </figure>
  );
}

function findNearestCell(from: Cell, [dx, dy]: [number, number], cells: Cell[]): Cell | undefined {
  const candidates = cells.flatMap((cell) => {
    const [x, y] = [cell.complexityBin - from.complexityBin, cell.diversityBin - from.diversityBin];
    const [forwardDistance, lateralDistance] = [x * dx + y * dy, Math.abs(x * dy + y * dx)];
    return forwardDistance > 0 ? { cell, distance: forwardDistance + 2 * lateralDistance } : [];
  });
  return candidates.sort((a, b) => a.distance - b.distance)[0]?.cell;
}
