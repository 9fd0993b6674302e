import type { GainVerification } from "../contract/verification.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { formatVerdict } from "../core/verdict.js";
import { sanitizeText } from "../util/text.js";

const NOT_SCORED = "not scored";

/** ISO 8601, in the local time zone. `toLocaleString` would take a third of a listing's time. */
export function formatLocalTime(iso: string): string {
  const date = new Date(iso);
  const shifted = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  return shifted.toISOString().replace(/T(\d+:\d+).*/, " $1");
}

export function formatDuration(seconds: number): string {
  if (seconds < 100) return `${Math.ceil(seconds)} s`;
  return seconds < 6000 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

export function formatTokens(tokens: number, estimatedTokens = 0): string {
  const estimate = estimatedTokens > 0 ? ` (${estimatedTokens.toLocaleString("en")} estimated)` : "";
  return `${tokens.toLocaleString("en")} tokens${estimate}`;
}

/** Below 10 cents it keeps two significant digits, so that a cheap model does not seem free. */
export function formatCents(cents: number): string {
  const digits = {
    minimumFractionDigits: 2,
    maximumFractionDigits: 2,
    minimumSignificantDigits: 2,
    maximumSignificantDigits: 2,
  };
  const dollars = (cents / 100).toLocaleString("en", { ...digits, roundingPriority: "morePrecision" });
  return `$${cents === 0 ? "0.00" : dollars.replace(/(?<=\.\d\d+)0$/, "")}`;
}

/** Formats a cost with its budget, if any. Returns undefined if there is neither. */
export function formatCostWithBudget(cents: number, maxCents: number | undefined): string | undefined {
  if (maxCents !== undefined) return `${formatCents(cents)} of ${formatCents(maxCents)}`;
  return cents > 0 ? formatCents(cents) : undefined;
}

/** The verdict, then its notes. `labelWidth` aligns them with the fields that follow. */
export function formatVerificationLines(verification: GainVerification, labelWidth = 9): string[] {
  return [formatVerdict(verification), ...verification.notes].map(
    (line, index) => (index === 0 ? "Verdict:" : "").padEnd(labelWidth) + sanitizeText(line),
  );
}

/** The terminal's wording of a run's metric. */
export class ScoreFormatter extends MetricFormatter {
  /** The `minimises` field of --json output. */
  get minimizedMetric(): string | undefined {
    return this.isMinimized ? this.name : undefined;
  }

  override get description(): string {
    return this.isNamed ? super.description : this.direction;
  }

  override formatScore(score: number | null | undefined): string {
    return super.formatScore(score, NOT_SCORED);
  }

  override formatChange(from: number | undefined, to: number | undefined): string {
    return super.formatChange(from, to, NOT_SCORED);
  }
}
