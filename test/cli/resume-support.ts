import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

export const program = (value) => `export function value() {\n  return ${value};\n}\n`;

/** The files of a task whose evaluator imports a helper module. */
export const createValueTask = (prefix = "") => ({
  [`${prefix}evolve.yaml`]: "seed: seed.js\nevaluator: evaluator.js\nsplit: { gate: 1, test: 1 }\n",
  [`${prefix}seed.js`]: program(1.5),
  [`${prefix}helper.js`]: "export const scale = 2;\n",
  [`${prefix}notes.txt`]: "Unrelated to the scoring.\n",
  [`${prefix}evaluator.js`]: `import { scale } from "./helper.js";
export default (candidate) => ({ valid: true, metrics: { score: scale * candidate.value() } });\n`,
});

export const getRunId = (output) => /^Run: (.*)/m.exec(output)[1];

export function readTreeText(root) {
  const files = readdirSync(root, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  return files.map((file) => readFileSync(join(file.parentPath, file.name), "utf8")).join();
}
