import type { VNode } from "preact";
import { useContext, useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import type { RunViewNode } from "../../client/run-view.js";
import type { ScoreMetric } from "../../contract/request.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { formatCompact, formatCount, formatScore } from "../format.js";
import { useSize } from "../hooks.js";
import { formatTicks } from "../result/scale.js";
import { type Theme, ThemeContext } from "../theme.js";
import { Card } from "../widgets.js";
import type { RunViewProps } from "./use-run-view.js";

/** Plots the best score as a line, and each candidate as a dot. A click selects the best node at that x. */
export function ScoreChart({
  run,
  view,
  select,
  xAxis,
}: RunViewProps & { xAxis: "expansions" | "tokens" }): VNode {
  const theme = useContext(ThemeContext);
  const container = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const size = useSize(container);
  const [hoveredIndex, setHoveredIndex] = useState<number>();
  const { nodes, bestNodes, lastSequence } = view;
  const { name: metricName, direction } = new MetricFormatter(run.metric);
  const getX = (node: RunViewNode): number => (xAxis === "tokens" ? node.tokens : node.nodeIndex);

  useEffect(() => {
    if (size.width === 0) return;
    const chart = new uPlot(
      { ...size, ...createChartOptions(theme, run.metric, setHoveredIndex) },
      [[], [], []],
      container.current!,
    );
    plot.current = chart;
    return () => chart.destroy();
  }, [theme, size, direction]);
  useEffect(() => {
    plot.current?.setData([
      nodes.map(getX),
      nodes.map(({ bestScore }) => bestScore),
      nodes.map(({ score }) => score),
    ]);
  }, [theme, size, direction, view, lastSequence]);

  const hoveredNode = nodes[hoveredIndex ?? -1];
  const best = hoveredNode && bestNodes.findLast(({ nodeIndex }) => nodeIndex <= hoveredNode.nodeIndex);
  const readout =
    best &&
    `${formatScore(best.score, run.metric)} (#${best.nodeIndex}) at ${formatCount(getX(hoveredNode))}`;
  return (
    <Card title={`Best ${metricName} by ${xAxis}`} aside={<span class="muted readout">{readout}</span>}>
      <div
        class="chart"
        ref={container}
        role="img"
        aria-label={`Best ${metricName} against ${xAxis}`}
        onPointerUp={() => best && select(best.nodeIndex)}
      />
    </Card>
  );
}

function createChartOptions(
  theme: Theme,
  metric: ScoreMetric | undefined,
  setHoveredIndex: (index?: number) => void,
): Omit<uPlot.Options, "width" | "height"> {
  // The data are scores. For a minimized metric, the axis is reversed, so that its labels increase upwards.
  const isMinimized = metric?.direction === "minimize";
  const axis = {
    stroke: theme.muted,
    font: theme.font,
    ticks: { show: false },
    grid: { stroke: theme.line, width: 1 },
  };
  const integerSteps = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9].flatMap((power) =>
    [1, 2, 5].map((step) => step * 10 ** power),
  );
  return {
    legend: { show: false },
    padding: [8, 14, 0, 0],
    cursor: { y: false, drag: { x: false } },
    scales: {
      x: { time: false, range: (_, __, max) => [0, max || 1] },
      y: { range: computeScoreRange, dir: isMinimized ? -1 : 1 },
    },
    axes: [
      {
        ...axis,
        size: 24,
        incrs: integerSteps,
        grid: { show: false },
        values: (_, ticks) => ticks.map(formatCompact),
      },
      {
        ...axis,
        size: (_, labels) => 16 + 7 * Math.max(5, ...(labels ?? []).map(({ length }) => length)),
        values: (_, ticks) => formatTicks(ticks.map((score) => new MetricFormatter(metric).toValue(score))),
      },
    ],
    series: [
      {},
      {
        stroke: theme.accent,
        fill: theme.wash,
        fillTo: (chart) => chart.scales.y![isMinimized ? "max" : "min"]!,
        width: 2,
        paths: uPlot.paths.stepped!({ align: 1 }),
        points: { show: false },
      },
      { show: false },
    ],
    hooks: {
      drawAxes: [(chart) => drawDots(chart, theme)],
      setCursor: [({ cursor }) => setHoveredIndex(cursor.idx ?? undefined)],
    },
  };
}

/** Spans the seed and the best score, with a margin, so that an outlier does not flatten the line. */
function computeScoreRange(_: uPlot, seed: number | null, best: number | null): [number, number] {
  const span = best! - seed! || Math.abs(best!) / 10 || 1;
  return [seed! - span * 0.25, best! + span * 0.1];
}

/** Draws squares, since uPlot's own points are one path of circles, which is slow with thousands of points. */
function drawDots(chart: uPlot, theme: Theme): void {
  const { ctx, data, scales } = chart;
  const dotSize = (data[0].length > 2000 ? 1.5 : 3) * devicePixelRatio;
  ctx.save();
  ctx.fillStyle = theme.muted;
  ctx.globalAlpha = 0.4;
  for (const [index, score] of data[2]!.entries()) {
    if (typeof score !== "number" || score < scales.y!.min!) continue;
    const [x, y] = [chart.valToPos(data[0][index]!, "x", true), chart.valToPos(score, "y", true)];
    ctx.fillRect(x - dotSize / 2, y - dotSize / 2, dotSize, dotSize);
  }
  ctx.restore();
}
