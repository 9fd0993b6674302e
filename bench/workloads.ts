import { createRandom } from "../src/util/random.js";

/** Programs of one line that return `[score, serial]`: the serial number makes each distinct. The seed's is 0. */
export interface Workload {
  label: string;
  language: "python" | "javascript";
  imports: string;
  formatLine(score: number, serial: number): string;
  evaluator: string;
  /** A candidate that never returns. */
  infiniteLoopProgram: string;
}

export const STATEMENT = "Make the first number that solve() returns as large as possible.";

export const PYTHON: Workload = {
  label: "Python",
  language: "python",
  imports: "",
  formatLine: (score, serial) => `def solve(): return [${score}, ${serial}]`,
  evaluator: `import json, os
import candidate

with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as result:
    json.dump({"valid": True, "metrics": {"score": candidate.solve()[0]}}, result)
`,
  infiniteLoopProgram: "def solve():\n    while True: pass",
};

export const SCIPY: Workload = {
  ...PYTHON,
  label: "Python with numpy and scipy",
  imports: "import numpy, scipy.optimize\n",
};

export const JAVASCRIPT: Workload = {
  label: "JavaScript",
  language: "javascript",
  imports: "",
  formatLine: (score, serial) => `export function solve() { return [${score}, ${serial}]; }`,
  evaluator: "export default (candidate) => ({ valid: true, metrics: { score: candidate.solve()[0] } });",
  infiniteLoopProgram: "export function solve() { for (;;); }",
};

/** The score of the program with a given serial number. */
export const SCORE_FUNCTIONS = {
  scattered: (serial: number): number => Math.ceil(createRandom("score", serial)() * 1e6) / 1e6,
  tied: (): number => 0.5,
  climbing: (serial: number): number => serial / 1e6,
};
export type ScoreFunction = (serial: number) => number;

export function formatWorkloadProgram(
  { imports, formatLine }: Workload,
  scores: ScoreFunction,
  serial: number,
): string {
  return `${imports}${formatLine(scores(serial), serial)}\n`;
}
