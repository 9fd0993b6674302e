import type { ScoreMetric } from "../contract/request.js";
import type { RunSummary } from "../contract/summary.js";
import { MetricFormatter } from "../core/metric-formatter.js";

const COUNT_FORMAT = new Intl.NumberFormat("en");
const COMPACT_FORMAT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const PERCENT_FORMAT = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 });
const CURRENCY_FORMAT = new Intl.NumberFormat("en", { style: "currency", currency: "USD" });
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export const formatCount = COUNT_FORMAT.format;
export const formatCompact = COMPACT_FORMAT.format;
export const formatPercent = PERCENT_FORMAT.format;

/** Formats one score. For scores that are shown side by side, pass them all to one `MetricFormatter`. */
export function formatScore(score: number | null | undefined, metric?: ScoreMetric): string {
  return new MetricFormatter(metric).formatScore(score);
}

export function formatMetric(metric: ScoreMetric): string {
  return new MetricFormatter(metric).description;
}

export function formatCost(cents: number): string {
  return cents > 0 && cents < 1 ? "under $0.01" : CURRENCY_FORMAT.format(cents / 100);
}

export function formatTime(iso: string): string {
  return TIME_FORMAT.format(new Date(iso));
}

export function formatCountWithNoun(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** For a run that `evolve run` started. `--ui` serves the dashboard on the port that the run had before. */
export function formatResumeCommand({ searchId }: RunSummary): string {
  return `evolve run --resume ${searchId} --ui`;
}
