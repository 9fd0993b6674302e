import type { VNode } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { FrontPoint } from "../../contract/front.js";
import type { ScoreMetric } from "../../contract/request.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { getRunHref } from "../route.js";
import { NodeLink } from "../run/lists.js";
import type { RunViewProps } from "../run/use-run-view.js";
import { Card, Table, usePagination } from "../widgets.js";
import { HorizontalAxis, Plot } from "./plots.js";
import { VerdictBadge } from "./result.js";
import { createLinearScale } from "./scale.js";

const [PLOT_HEIGHT, AXIS_HEIGHT, PADDING, CHARACTER_WIDTH] = [240, 20, 12, 7];

type FrontProps = RunViewProps & { front: FrontPoint[] };

/** Plots and lists the non-dominated nodes. Selecting one opens its panel. */
export function FrontCard(props: RunViewProps): VNode | null {
  const { run, view, selected } = props;
  const { objectives, front } = view;
  const [axisIndexes, setAxisIndexes] = useState<[number, number]>([0, 1]);
  const [visibleItems, moreButton] = usePagination(front, 8);
  if (objectives.length < 2 || front.length === 0) return null;
  const axisSelectors = ["Horizontal axis", "Vertical axis"].map((label, axis) => (
    <select
      key={label}
      aria-label={label}
      value={axisIndexes[axis]}
      onChange={({ currentTarget }) =>
        setAxisIndexes(axisIndexes.with(axis, Number(currentTarget.value)) as [number, number])
      }
    >
      {objectives.map(({ name }, index) => (
        <option key={name} value={index}>
          {name}
        </option>
      ))}
    </select>
  ));
  const metrics = objectives.map(
    (objective) =>
      new MetricFormatter(
        objective,
        visibleItems.map(({ values }) => values[objective.name]),
      ),
  );
  const selectedPoint = front.find(({ nodeIndex }) => nodeIndex === selected && nodeIndex > 0);
  const canApply = run.taskFiles && selectedPoint && selectedPoint.verification?.verdict !== "worse";
  return (
    <Card title="Pareto front" aside={objectives.length > 2 && axisSelectors}>
      <FrontPlot {...props} front={front} x={objectives[axisIndexes[0]]!} y={objectives[axisIndexes[1]]!} />
      <div class="figures">
        <Table columns={["Node", ...objectives.map(({ name }) => name), "Verdict"]}>
          {visibleItems.map(({ nodeIndex, values, verification }) => (
            <tr key={nodeIndex} aria-current={nodeIndex === selected}>
              <td>
                <NodeLink run={run} index={nodeIndex} />{" "}
                <span class="muted">
                  {nodeIndex === 0 ? "seed" : nodeIndex === view.best?.nodeIndex && "default"}
                </span>
              </td>
              {metrics.map((metric) => (
                <td key={metric.name}>{metric.formatValue(values[metric.name])}</td>
              ))}
              <td>{verification ? <VerdictBadge {...verification} /> : "–"}</td>
            </tr>
          ))}
        </Table>
      </div>
      {moreButton}
      {canApply && (
        <p class="muted prose">
          To apply #{selected}:{" "}
          <code class="command">
            evolve apply {run.searchId} {selected}
          </code>
        </p>
      )}
    </Card>
  );
}

/** The axes span the front and the seed, so that an outlier does not compress the front. */
function FrontPlot({ run, view, selected, front, x, y }: FrontProps & Record<"x" | "y", ScoreMetric>): VNode {
  const seedValues = view.seed?.values;
  const visibleValues = [...front.map(({ values }) => values), ...(seedValues ? [seedValues] : [])];
  const [xMetric, yMetric] = [new MetricFormatter(x), new MetricFormatter(y)];
  const describeAxis = ({ name, unit, direction }: MetricFormatter): string =>
    `${name} (${unit ? `${unit}, ` : ""}${direction})`;
  const nodeValues = useMemo(
    () => view.nodes.flatMap(({ values }) => (values ? [values] : [])),
    [view, view.lastSequence],
  );
  const bottom = PLOT_HEIGHT - AXIS_HEIGHT;
  const draw = (width: number): VNode => {
    const getValues = ({ name }: ScoreMetric): number[] => visibleValues.map((values) => values[name]!);
    const yScale = createLinearScale(getValues(y), [bottom, 0], 40);
    const left = PADDING + CHARACTER_WIDTH * Math.max(...yScale.ticks.map(({ label }) => label.length));
    const xScale = createLinearScale(getValues(x), [left, width - PADDING]);
    const locate = (values: Record<string, number>): { cx: number; cy: number } => ({
      cx: xScale.toPixel(values[x.name]!),
      cy: yScale.toPixel(values[y.name]!),
    });
    // One path of distinct pixels draws thousands of nodes quickly.
    const dots = new Set(
      nodeValues
        .map(locate)
        .filter(({ cx, cy }) => cx >= left && cx <= width && cy >= 0 && cy <= bottom)
        .map(({ cx, cy }) => `M${Math.round(cx)} ${Math.round(cy)}h0`),
    );
    const seed = seedValues && locate(seedValues);
    return (
      <>
        <HorizontalAxis scale={xScale} bottom={bottom} />
        {yScale.ticks.map(({ position, label }) => (
          <g key={label} class="grid-lines">
            <line x1={left} x2={width - PADDING} y1={position} y2={position} />
            <text x={left - 6} y={position + 4} text-anchor="end">
              {label}
            </text>
          </g>
        ))}
        <path class="dominated" d={[...dots].join("")} />
        {seed && (
          <>
            <circle class="seed" {...seed} r={4} />
            <text x={seed.cx} y={seed.cy - 9} text-anchor="middle">
              seed
            </text>
          </>
        )}
        {front.map(({ nodeIndex, values, verification }) => (
          <a
            key={nodeIndex}
            class={`front-point ${verification?.verdict === "worse" ? "bad" : "good"}`}
            href={getRunHref(run.searchId, nodeIndex)}
            aria-current={nodeIndex === selected}
          >
            <title>{`#${nodeIndex}: ${x.name} ${xMetric.formatValue(values[x.name])}, ${y.name} ${yMetric.formatValue(values[y.name])}`}</title>
            <circle {...locate(values)} r={5} />
          </a>
        ))}
      </>
    );
  };
  return (
    <Plot
      caption={`${describeAxis(yMetric)} against ${describeAxis(xMetric)}`}
      height={PLOT_HEIGHT}
      draw={draw}
    />
  );
}
