/** Compares values of c_puct, with the real engine and tuner in process. Run with `npx tsx bench/tuner.ts`. */
import { readFileSync } from "node:fs";
import { createCandidate, getSource } from "../src/core/candidate.js";
import type { Proposer } from "../src/core/proposer.js";
import { createTuner } from "../src/proposers/tuner/tuner.js";
import { PROBLEMS } from "../test/proposers/tuner/problems.js";
import {
  findBestNode,
  runInProcessSearch,
  type TunerProblem,
  type TunerSearchOptions,
} from "../test/proposers/tuner/search.js";

const C_PUCTS = [0, 0.01, 0.03, 0.1, 0.3, 1];
const MAX_DIGITS = 9;

/**
 * Simulates a model whose children seldom improve. A program is [quality, improvementRate]: the rate is its
 * probability of a better child, hidden from the engine. Half of all gains are dead ends.
 */
const simulatedModel: Proposer = {
  async propose({ parent, random }) {
    const [quality, improvementRate] = JSON.parse(getSource(parent.candidate)) as [number, number];
    if (random() < improvementRate)
      return {
        candidate: createCandidate(JSON.stringify([quality + random(), random() < 0.5 ? 0.01 : 0.15])),
      };
    return {
      candidate: createCandidate(
        JSON.stringify([quality - random(), improvementRate, random() < 0.2 ? "broken" : "valid"]),
      ),
    };
  },
};
const simulatedTask: TunerProblem = {
  code: "[0, 0.15]",
  score: (code) => (code.includes("broken") ? undefined : JSON.parse(code)[0]),
};

console.log(`| Problem | In flight | ${C_PUCTS.join(" | ")} |\n|---|---|${"---:|".repeat(C_PUCTS.length)}`);
for (const [name, problem] of Object.entries(PROBLEMS)) {
  const computeDigitsGained = (best: number): number =>
    Math.min(MAX_DIGITS, Math.log10(problem.score(problem.code)! / best));
  await printRows(name, 20, async (options) => {
    const nodes = await runInProcessSearch(createTuner("javascript"), problem, {
      ...options,
      expansions: 400,
    });
    return computeDigitsGained(findBestNode(nodes).fitness!.score);
  });
}
await printRows("simulated model", 200, async (options) => {
  const nodes = await runInProcessSearch(simulatedModel, simulatedTask, { ...options, expansions: 200 });
  return findBestNode(nodes).fitness!.score;
});
await printCpuCost("bin-packing/seed.ts", createTuner("typescript"));
await printCpuCost("compressor/seed.py", createTuner("python"));

async function printRows(
  name: string,
  seeds: number,
  measure: (options: Omit<TunerSearchOptions, "expansions">) => Promise<number>,
): Promise<void> {
  for (const inFlight of [1, 4]) {
    const means: string[] = [];
    for (const cPuct of C_PUCTS) {
      let total = 0;
      for (let seed = 0; seed < seeds; seed++) total += await measure({ cPuct, inFlight, seed });
      means.push((total / seeds).toFixed(1));
    }
    console.log(`| ${name} | ${inFlight} | ${means.join(" | ")} |`);
  }
}

/** Every fifth child is a new best, and so a new source to scan. */
async function printCpuCost(example: string, tuner: Proposer): Promise<void> {
  const code = readFileSync(new URL(`../examples/${example}`, import.meta.url), "utf8");
  const options = { cPuct: 0, expansions: 4000, inFlight: 1, seed: 0 };
  let count = 0;
  const before = process.cpuUsage();
  await runInProcessSearch(tuner, { code, score: () => (count++ % 5 === 0 ? count : 0) }, options);
  const { user, system } = process.cpuUsage(before);
  console.log(`\n${example}: ${Math.round((user + system) / options.expansions)} µs of CPU per expansion`);
}
