// Parsers for amounts with units, as users type them. Each returns undefined if `text` has another form.

const NUMBER = String.raw`(\d{1,3}(?:[,_]\d{3})+(?:\.\d+)?|(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)`;

const SECONDS_PER_UNIT: [RegExp, number][] = [
  [/^(?:s|secs?|seconds?)$/, 1],
  [/^(?:m|mins?|minutes?)$/, 60],
  [/^(?:h|hrs?|hours?)$/, 3600],
  [/^(?:d|days?)$/, 86_400],
  [/^(?:w|weeks?)$/, 604_800],
];
const COUNT_FACTORS: [RegExp, number][] = [
  [/^(?:k|thousand)$/, 1e3],
  [/^(?:m|million)$/, 1e6],
  [/^(?:b|billion)$/, 1e9],
  [/^$/, 1],
];
const CENTS_PER_UNIT: [RegExp, number][] = [
  [/^(?:c|¢|cents?)$/, 1],
  [/^(?:\$|usd|dollars?|)$/, 100],
];

/** Converts "90s", "1h30m" or "1.5 hours" to seconds. Every number needs a unit. */
export function parseDuration(text: string): number | undefined {
  const parts = text.split(/(?<=[a-z]) ?(?=\d)/i).map((part) => parseAmount(part, SECONDS_PER_UNIT));
  return parts.includes(undefined) ? undefined : parts.reduce((sum, seconds) => sum! + seconds!);
}

/** A positive amount that a flag or a task file sets. */
export interface Quantity {
  /** Completes the sentence "It must be …". */
  description: string;
  parse(text: string): number | undefined;
}

export const COST_IN_CENTS = definePositiveQuantity(
  "US dollars above 0, such as 5, 50c or '$2.50' (in quotes, for a shell)",
  (text) => parseAmount(text.replace(/^\$(.*)/, "$1$$"), CENTS_PER_UNIT),
);

export const TOKEN_COUNT = definePositiveQuantity(
  "a whole number above 0, such as 8000, 32k or 1.5M",
  (text) => {
    const count = parseAmount(text.replace(/ ?tokens$/i, ""), COUNT_FACTORS);
    return Number.isSafeInteger(count) ? count : undefined;
  },
);

export const TIME_IN_SECONDS = definePositiveQuantity(
  "a time above 0, such as 90s, 20m or 1h30m",
  (text) => parseAmount(text, [[/^$/, 1]]) ?? parseDuration(text),
);

function definePositiveQuantity(description: string, parse: Quantity["parse"]): Quantity {
  return { description, parse: (text) => parse(text) || undefined };
}

function parseAmount(text: string, factors: [RegExp, number][]): number | undefined {
  const [, digits, unit] = new RegExp(`^${NUMBER} ?(\\D*)$`).exec(text.trim().toLowerCase()) ?? [];
  const factor = digits && factors.find(([pattern]) => pattern.test(unit!))?.[1];
  // Rounding makes 1.1k exactly 1100.
  const amount = factor ? Number((Number(digits.replace(/[,_]/g, "")) * factor).toPrecision(15)) : Number.NaN;
  return Number.isFinite(amount) ? amount : undefined;
}
