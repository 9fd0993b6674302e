import type { ComponentChildren, VNode } from "preact";
import { useRef } from "preact/hooks";
import type { Estimate, GainVerification } from "../../contract/verification.js";
import { MetricFormatter } from "../../core/metric-formatter.js";
import { formatCountWithNoun } from "../format.js";
import { useSize } from "../hooks.js";
import { createLinearScale, type LinearScale } from "./scale.js";

const [LABEL_WIDTH, RIGHT_PADDING, AXIS_HEIGHT] = [48, 16, 20];
const [SEED_Y, RESULT_Y] = [14, 70];

/** An SVG drawing in pixels. `draw` gets the available width. */
export function Plot(props: {
  caption: string;
  height: number;
  draw(width: number): ComponentChildren;
}): VNode {
  const { caption, height, draw } = props;
  const container = useRef<HTMLElement>(null);
  const { width } = useSize(container);
  return (
    <figure class="plot" ref={container}>
      <figcaption>{caption}</figcaption>
      <svg width="100%" height={height} aria-label={caption}>
        {width > 0 && draw(width)}
      </svg>
    </figure>
  );
}

export function HorizontalAxis({ scale, bottom }: { scale: LinearScale; bottom: number }): VNode {
  return (
    <g class="grid-lines">
      {scale.ticks.map(({ position, label }) => (
        <g key={label}>
          <line x1={position} x2={position} y2={bottom} />
          <text x={position} y={bottom + 14} text-anchor="middle">
            {label}
          </text>
        </g>
      ))}
    </g>
  );
}

/** Draws the gain's confidence interval against the value that means no change. */
export function IntervalPlot({ ratio, gain, metric }: GainVerification): VNode | null {
  const { value, interval }: Partial<Estimate> = ratio ?? gain ?? {};
  if (!interval || interval.low === interval.high) return null;
  const [nullValue, y, bottom] = [ratio ? 1 : 0, 24, 38];
  const draw = (width: number): VNode => {
    const scale = createLinearScale(
      [nullValue, interval.low, interval.high],
      [LABEL_WIDTH, width - RIGHT_PADDING],
    );
    const [low, high, origin] = [interval.low, interval.high, nullValue].map(scale.toPixel);
    return (
      <>
        <HorizontalAxis scale={scale} bottom={bottom} />
        <line class="reference" x1={origin} x2={origin} y1={14} y2={bottom} />
        <text x={origin} y={10} text-anchor="middle">
          no change
        </text>
        <path class="interval" d={`M${low} ${y - 6}v12m0 -6H${high}m0 -6v12`} />
        <circle class="result" cx={scale.toPixel(value!)} cy={y} r={4} />
      </>
    );
  };
  const quantity = ratio ? "Speedup" : `Gain in ${metric.name}`;
  return <Plot caption={`${quantity}, with its 95% interval`} height={bottom + AXIS_HEIGHT} draw={draw} />;
}

/** Draws each pair as a line from the seed's value to the result's. */
export function PairPlot({ pairs, metric: description, heldOut }: GainVerification): VNode | null {
  if (pairs.length === 0) return null;
  const bottom = RESULT_Y + SEED_Y;
  const draw = (width: number): VNode => {
    const values = pairs.flatMap(({ seed, result }) => [seed, result]);
    const scale = createLinearScale(values, [LABEL_WIDTH, width - RIGHT_PADDING]);
    return (
      <>
        <HorizontalAxis scale={scale} bottom={bottom} />
        <text y={SEED_Y + 4}>seed</text>
        <text y={RESULT_Y + 4}>result</text>
        {pairs.map(({ seed, result }, index) => {
          const metric = new MetricFormatter(description, [seed, result]);
          const [seedX, resultX] = [seed, result].map(scale.toPixel);
          const gain = metric.toScore(result - seed);
          return (
            <g key={index} class={`pair-line ${gain > 0 ? "good" : gain < 0 ? "bad" : "muted"}`}>
              <title>{`${metric.formatValue(seed)} → ${metric.formatValue(result)}`}</title>
              <line x1={seedX} y1={SEED_Y} x2={resultX} y2={RESULT_Y} />
              <circle class="seed" cx={seedX} cy={SEED_Y} r={3.5} />
              <circle cx={resultX} cy={RESULT_Y} r={3.5} />
            </g>
          );
        })}
      </>
    );
  };
  const unit = description.unit ? ` (${description.unit})` : "";
  const caption = `${description.name}${unit} in ${formatCountWithNoun(pairs.length, "paired measurement")}${heldOut ? " on held-out cases" : ""}`;
  return <Plot caption={caption} height={bottom + AXIS_HEIGHT} draw={draw} />;
}
