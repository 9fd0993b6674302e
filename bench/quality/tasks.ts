export interface QualityTask {
  /** The seed's numbers, each from 0 to 1. */
  start: number[];
  /** An expression in the list `x`, valid in both Python and JavaScript. It is above 0, and its maximum is 1. */
  objective: string;
  target: number;
}

export const STATEMENT =
  "Change the entries that solve() returns, so that it scores higher. Each is a number from 0 to 1.";

export const TASKS: Record<string, QualityTask> = {
  // Unimodal.
  smooth: {
    start: [0.5, 0.5, 0.5, 0.5, 0.5, 0.5],
    objective: `1 / (1 + 4 * ${formatSquaredDistance([0.2, 0.8, 0.3, 0.9, 0.15, 0.7])})`,
    target: 0.8,
  },
  // A global trend with a local optimum every 0.2 along each axis.
  rugged: {
    start: [0.5, 0.5, 0.5, 0.5],
    objective: `1 / (1 + ${formatSum([0.15, 0.8, 0.25, 0.9], (offset) => `4 * ${offset} ** 2 + 0.3 * sin(5 * pi * ${offset}) ** 2`)})`,
    target: 0.7,
  },
  // The seed is near a wide local optimum of 0.6, whose gradient leads away from the narrow global one.
  deceptive: {
    start: [0.4, 0.4],
    objective: `max(0.6 * exp(-2 * ${formatSquaredDistance([0.25, 0.25])}), exp(-20 * ${formatSquaredDistance([0.8, 0.8])}))`,
    target: 0.7,
  },
  // A narrow ridge along the diagonal, so that no number can move far alone. Tune no default on it.
  ridge: {
    start: [0.1, 0.1, 0.1, 0.1],
    objective:
      "1 / (1 + 10 * ((x[1] - x[0]) ** 2 + (x[2] - x[1]) ** 2 + (x[3] - x[2]) ** 2) + 2 * (0.9 - (x[0] + x[1] + x[2] + x[3]) / 4) ** 2)",
    target: 0.6,
  },
};

function formatSum(center: number[], formatTerm: (offset: string) => string): string {
  return `(${center.map((value, index) => formatTerm(`(x[${index}] - ${value})`)).join(" + ")})`;
}

function formatSquaredDistance(center: number[]): string {
  return formatSum(center, (offset) => `${offset} ** 2`);
}

/** The module `objective.py`. It is apart from the evaluators, since AdaEvolve shows its evaluator to the model. */
export function formatObjectiveModule({ objective, start }: QualityTask): string {
  return `from math import exp, pi, sin

def score(entries):
    x = [float(entry) for entry in entries]
    if len(x) != ${start.length} or not all(0 <= value <= 1 for value in x):
        raise ValueError("solve() must return ${start.length} numbers from 0 to 1")
    return ${objective}
`;
}

export function compileObjective({ objective }: QualityTask): (values: number[]) => number {
  return new Function("x", `const { exp, max, sin, PI: pi } = Math; return ${objective};`) as never;
}

/** Gives a program about 1,400 characters, so that quoting or rewriting it has a cost. No call changes it. */
const FIXED_CODE = ["width", "height", "depth", "weight", "offset", "margin"]
  .map(
    (name) => `def describe_${name}(records, formatter=str):
    """Return one line for each record that has a ${name}."""
    return [formatter(record["${name}"]) for record in records if "${name}" in record]


`,
  )
  .join("");

export function formatProgram(values: number[], errorName?: string): string {
  return `${FIXED_CODE}${formatSolveFunction(values, errorName)}\n`;
}

/**
 * Every second entry is a string. It represents a program's structure, which a model can change and a tuner of
 * numeric literals cannot. With `errorName`, the function raises a `NameError`.
 */
function formatSolveFunction(values: number[], errorName?: string): string {
  const entries = values.map((value, index) => (index % 2 ? `"${value.toFixed(3)}"` : value.toFixed(3)));
  const lines = entries.map((entry) => `        ${entry},\n`).join("");
  return `def solve():\n    return [\n${lines}    ]${errorName ? ` + ${errorName}` : ""}`;
}

export interface ParsedProgram {
  /** The text of `solve`. */
  source: string;
  values: number[];
  isBroken: boolean;
}

/** Parses the first `solve` function in `text`. */
export function parseProgram(text: string): ParsedProgram {
  const [source, entries, error] = /def solve\(\):\n {4}return \[\n([^\]]*)\]( \+ \w+)?/.exec(text) ?? [];
  if (!source) throw new Error(`there is no solve function in this text:\n${text}`);
  return { source, values: entries!.match(/-?\d[\d.e+-]*/g)!.map(Number), isBroken: error !== undefined };
}
