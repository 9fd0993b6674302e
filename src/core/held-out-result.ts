import type { HeldOutResult } from "../contract/targets.js";
import { formatDigits, MetricFormatter } from "./metric-formatter.js";

const RATIO_DIGITS = 3;

/** "1.21 s", with enough digits to tell it from the previous value. */
export function formatHeldOutValue(result: HeldOutResult | undefined): string {
  if (!result) return "not measured";
  const { metric, value, previousValue } = result;
  return new MetricFormatter(metric, [value, previousValue]).formatValue(value, "fails");
}

/** "1.5× faster", or "15.7 lower". Returns undefined for the original, and if the original fails. */
export function formatGainOverOriginal(result: HeldOutResult | undefined): string | undefined {
  const { metric, gainOverOriginal: gain, ratioOverOriginal: ratio } = result ?? {};
  if (ratio)
    return `${formatDigits(Math.max(ratio, 1 / ratio), RATIO_DIGITS)}× ${ratio < 1 ? "slower" : "faster"}`;
  if (gain === undefined) return undefined;
  if (gain === 0) return "no change";
  const difference = new MetricFormatter(metric).formatDifference(0, gain);
  return `${difference.slice(1)} ${difference.startsWith("-") ? "lower" : "higher"}`;
}
