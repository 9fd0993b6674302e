import type { Capability, PromotionEvidence } from "../contract/targets.js";
import type { Estimate, GainVerification } from "../contract/verification.js";
import { addUnit, formatDigits } from "./metric-formatter.js";

const MIN_DIGITS = 3;
const MAX_DIGITS = 15;

/**
 * One line for people, without `notes`:
 * "improved: wall_time 1.82 s → 1.21 s, 1.50× faster (1.46 to 1.55), 12 pairs on held-out cases".
 */
export function formatVerdict(verification: GainVerification): string {
  const { verdict, objectives, failure, pairCount, heldOut } = verification;
  const location = heldOut ? " on held-out cases" : "";
  if (failure !== undefined) return `${verdict}: the result fails${location}: ${failure}`;
  const parts = [
    (objectives ?? [verification]).map(formatComparison).join("; "),
    verification.randomSeedOnly && "only from a changed random seed",
    pairCount > 0 && `${pairCount} ${pairCount === 1 ? "pair" : "pairs"}${location}`,
  ];
  return `${getVerdictLabel(verification)}: ${parts.filter(Boolean).join(", ")}`;
}

export function getVerdictLabel({ verdict, tradeOff }: GainVerification): string {
  return tradeOff ? "trade-off" : verdict;
}

function formatComparison(comparison: GainVerification): string {
  const values = `${comparison.metric.name} ${formatValueChange(comparison)}`;
  return [values, formatGain(comparison)].filter(Boolean).join(", ");
}

/** What a promotion needs approval for: "network, an inconclusive verdict". */
export function listApprovalReasons(capabilities: Capability[], { verification }: PromotionEvidence): string {
  const reason = verification?.tradeOff ? "a trade-off between objectives" : "an inconclusive verdict";
  return [...capabilities, ...(verification?.verdict === "inconclusive" ? [reason] : [])].join(", ");
}

/** "1.82 s → 1.21 s" */
export function formatValueChange({ metric, seedValue, resultValue }: GainVerification): string {
  const digits = getDistinguishingDigits(seedValue, resultValue);
  const formatValue = (value: number | undefined): string =>
    value === undefined ? "no value" : addUnit(formatDigits(value, digits), metric.unit);
  return `${formatValue(seedValue)} → ${formatValue(resultValue)}`;
}

/** "1.50× faster (1.46 to 1.55)", or "gain 0.3 (0.2 to 0.4)". */
export function formatGain({ gain, ratio, metric }: GainVerification): string | undefined {
  if (ratio) {
    const { value, interval } = ratio;
    const decimalCount = Math.abs(value - 1) < 0.02 ? 3 : 2;
    const format = (factor: number): string => (value < 1 ? 1 / factor : factor).toFixed(decimalCount);
    const bounds = interval && (value < 1 ? { low: interval.high, high: interval.low } : interval);
    return `${format(value)}× ${value < 1 ? "slower" : "faster"}${formatInterval(bounds, format)}`;
  }
  if (!gain) return undefined;
  const { value, interval } = gain;
  const format = (amount: number): string => formatDigits(amount, MIN_DIGITS);
  const isExact = interval !== undefined && format(interval.low) === format(interval.high);
  if (value === 0 && (isExact || !interval)) return "no change";
  return `gain ${addUnit(format(value), metric.unit)}${isExact ? "" : formatInterval(interval, format)}`;
}

function formatInterval(interval: Estimate["interval"], format: (bound: number) => string): string {
  return interval ? ` (${format(interval.low)} to ${format(interval.high)})` : "";
}

/** The number of significant digits that shows two digits of the difference. */
function getDistinguishingDigits(a = 0, b = 0): number {
  if (a === b) return 6;
  const digits = Math.ceil(Math.log10(Math.max(Math.abs(a), Math.abs(b)) / Math.abs(a - b))) + 2;
  return Math.min(MAX_DIGITS, Math.max(MIN_DIGITS, digits));
}
