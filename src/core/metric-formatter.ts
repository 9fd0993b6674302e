import type { ScoreMetric } from "../contract/request.js";

/** Times and sizes are noisy, so a metric with a unit starts with fewer significant digits. */
const [DEFAULT_DIGITS, DEFAULT_DIGITS_WITH_UNIT] = [6, 4];
const DIFFERENCE_DIGITS = 3;
/** Further digits of a double are usually rounding errors. */
const MAX_DIGITS = 15;

type OptionalNumber = number | null | undefined;

/** Formats scores for people. The search maximizes, so the score of a minimized metric is its negative. */
export class MetricFormatter {
  readonly name: string;
  readonly unit: string | undefined;
  readonly isMinimized: boolean;
  readonly #digits: number;

  /** @param distinctScores Scores that must look different from each other. Values of the metric work too. */
  constructor(
    readonly metric: ScoreMetric | undefined,
    distinctScores: OptionalNumber[] = [],
  ) {
    this.name = metric?.name ?? "score";
    this.unit = metric?.unit;
    this.isMinimized = metric?.direction === "minimize";
    const minDigits = this.unit ? DEFAULT_DIGITS_WITH_UNIT : DEFAULT_DIGITS;
    this.#digits = countDistinguishingDigits(distinctScores, minDigits);
  }

  /** Whether the metric is anything but a maximized "score". */
  get isNamed(): boolean {
    return this.isMinimized || this.name !== "score";
  }

  /** "lower is better" */
  get direction(): string {
    return `${this.isMinimized ? "lower" : "higher"} is better`;
  }

  /** "rmse, lower is better" */
  get description(): string {
    return `${this.name}, ${this.direction}`;
  }

  /** Converts a score, or a difference of scores, to the metric's sign. */
  toValue(score: number): number {
    // Unlike `-score`, this never yields -0.
    return this.isMinimized ? 0 - score : score;
  }

  /** The inverse of `toValue`. */
  toScore(value: number): number {
    return this.toValue(value);
  }

  /** "1.82 s", for a value that already has the metric's sign. */
  formatValue(value: OptionalNumber, placeholder = "–"): string {
    return typeof value === "number" ? addUnit(formatDigits(value, this.#digits), this.unit) : placeholder;
  }

  /** "1.82 s", for a score of -1.82. */
  formatScore(score: OptionalNumber, placeholder?: string): string {
    return this.formatValue(typeof score === "number" ? this.toValue(score) : score, placeholder);
  }

  /** "1.82 s → 1.21 s", with enough digits to tell the two scores apart. */
  formatChange(from: OptionalNumber, to: OptionalNumber, placeholder?: string): string {
    const formatter = new MetricFormatter(this.metric, [from, to]);
    return `${formatter.formatScore(from, placeholder)} → ${formatter.formatScore(to, placeholder)}`;
  }

  /** "-0.61 s": the signed change of the metric between two scores. */
  formatDifference(from: number, to: number): string {
    const difference = this.toValue(to - from);
    return addUnit((difference > 0 ? "+" : "") + formatDigits(difference, DIFFERENCE_DIGITS), this.unit);
  }
}

/** The fewest significant digits, at least `minDigits`, at which different `values` stay different. */
export function countDistinguishingDigits(values: OptionalNumber[], minDigits: number): number {
  const sorted = Float64Array.from(values.filter((value) => typeof value === "number")).sort();
  const collidesAt = (digits: number, index: number): boolean =>
    sorted[index]!.toPrecision(digits) === sorted[index - 1]!.toPrecision(digits);
  let digits = minDigits;
  for (let index = 1; index < sorted.length; index++)
    if (collidesAt(digits, index) && !collidesAt(MAX_DIGITS, index))
      while (collidesAt(digits, index)) digits++;
  return digits;
}

/** Rounds to significant `digits`, without trailing zeros. It keeps the whole integer part, and never rounds to 1. */
export function formatDigits(value: number, digits: number): string {
  const magnitude = Math.abs(value);
  const integerDigits = magnitude < 10 ** MAX_DIGITS ? Math.floor(Math.log10(magnitude)) + 1 : 0;
  const precision = countDistinguishingDigits([magnitude, 1], Math.max(digits, integerDigits));
  return String(Number(value.toPrecision(precision)));
}

export function addUnit(text: string, unit: string | undefined): string {
  return unit ? `${text} ${unit}` : text;
}
