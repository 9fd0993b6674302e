import type { TunerProblem } from "./search.js";

const sumTerms = (x: number[], term: (value: number, index: number) => number) =>
  x.reduce((total, value, index) => total + term(value, index), 0);

/** The program is an array of literals, and its score is minus a loss whose least value is 0. */
export function createMinimizationProblem(
  code: string,
  loss: (x: number[]) => number | undefined,
): TunerProblem {
  return {
    code,
    score(text) {
      const value = loss(JSON.parse(text));
      return value === undefined ? undefined : -value;
    },
  };
}

const OPTIMUM = [3.7, -1.2, 0.4, 12.5, -6.1, 0.9];
const INITIAL_PROGRAM = "[1.0, 1.0, 0.0, 5.0, 2.0, -1.0]";
const INDICES = [0, 1, 2, 3, 4, 5, 6, 7];
const computeQuadraticLoss = (x: number[]) => sumTerms(OPTIMUM, (target, i) => (x[i]! - target) ** 2);

export const PROBLEMS = {
  smooth: createMinimizationProblem(INITIAL_PROGRAM, computeQuadraticLoss),
  scaled: createMinimizationProblem("[1.0, 1.0, 1.0, 1.0, 1.0]", (x) =>
    sumTerms([3e-4, 0.02, 7, 450, 2e4], (target, i) => Math.log1p((x[i]! / target - 1) ** 2)),
  ),
  valley: createMinimizationProblem("[-1.2, 1.0, -1.2, 1.0]", (x) =>
    sumTerms(x.slice(1), (next, i) => 100 * (next - x[i]! ** 2) ** 2 + (1 - x[i]!) ** 2),
  ),
  rugged: createMinimizationProblem(INITIAL_PROGRAM, (x) =>
    sumTerms(
      OPTIMUM,
      (target, i) => (x[i]! - target) ** 2 + 10 - 10 * Math.cos(2 * Math.PI * (x[i]! - target)),
    ),
  ),
  integer: createMinimizationProblem("[10, 10, 0, 100, 1, 64]", (x) => {
    const off = [37, -12, 5, 640, 9, 20].map((target, i) => x[i]! - target);
    return sumTerms(off, (value, i) => Math.abs(value) + 2 * Math.abs(value - (off[i ^ 1] ?? 0)));
  }),
  plateaus: createMinimizationProblem(INITIAL_PROGRAM, (x) =>
    sumTerms(OPTIMUM, (target, i) => Math.floor(Math.abs(x[i]! - target) / 1.5)),
  ),
  // Six literals matter, eight break the program when moved, and six do nothing.
  breaking: createMinimizationProblem(
    `${INITIAL_PROGRAM.slice(0, -1)}, ${INDICES.join(", ")}, 0.5, 1.5, 2.5, 10, 20, 30]`,
    (x) => (INDICES.every((index) => x[6 + index] === index) ? computeQuadraticLoss(x) : undefined),
  ),
};
