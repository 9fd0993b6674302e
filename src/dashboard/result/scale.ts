import { countDistinguishingDigits, formatDigits } from "../../core/metric-formatter.js";

const MARGIN_SHARE = 0.08;

export interface LinearScale {
  toPixel(value: number): number;
  ticks: { position: number; label: string }[];
}

/** Maps the range of `values`, with a margin, to the pixels from `start` to `end`. */
export function createLinearScale(
  values: number[],
  [start, end]: [number, number],
  tickSpacing = 90,
): LinearScale {
  const [min, max] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const margin = (max - min || Math.abs(max) || 1) * MARGIN_SHARE;
  const [low, span] = [min - margin, max - min + 2 * margin];
  const toPixel = (value: number): number => start + ((value - low) / span) * (end - start);
  const minStep = span / Math.max(3, Math.abs(end - start) / tickSpacing);
  const power = 10 ** Math.floor(Math.log10(minStep));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= minStep)!;
  const firstIndex = Math.ceil(low / step);
  const tickValues = Array.from(
    { length: Math.floor((low + span) / step) - firstIndex + 1 },
    (_, index) => (firstIndex + index) * step,
  );
  return {
    toPixel,
    ticks: formatTicks(tickValues).map((label, index) => ({ position: toPixel(tickValues[index]!), label })),
  };
}

/** Formats equally spaced values, with enough digits to keep them so. */
export function formatTicks(values: number[]): string[] {
  const digits = countDistinguishingDigits(values, 3) + 1;
  return values.map((value) => formatDigits(value, digits));
}
