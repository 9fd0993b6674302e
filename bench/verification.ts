/**
 * Measures the error rates of `verifyGain`. Run with `npx tsx bench/verification.ts [runs]` for simulated noise,
 * or with `--real` for timings of a loop on this machine. See docs/benchmarks.md#verification.
 */
import { parseArgs } from "node:util";
import { mean, stdev } from "jstat";
import type { GainVerification } from "../src/contract/verification.js";
import { createRandom } from "../src/util/random.js";
import {
  NOISE_MODELS,
  simulateVerification,
  verifyMeasurements,
} from "../test/search/verification-support.js";

const { values: flags, positionals } = parseArgs({
  options: { real: { type: "boolean" } },
  allowPositionals: true,
});
const runCount = Number(positionals[0] ?? (flags.real ? 200 : 1000));
const LOOP_ITERATIONS = 150_000;
const CALIBRATION_SAMPLE_COUNT = 2000;

console.log("| Noise | Gain | `improved` | `worse` | Covered | Mean pairs |\n|---|---|---:|---:|---:|---:|");
await (flags.real ? measureRealTimings() : measureSimulations());

async function measureSimulations(): Promise<void> {
  for (const name of Object.keys(NOISE_MODELS)) {
    for (const gain of [0, 1]) {
      const runs = [];
      for (let seed = 0; seed < runCount; seed++) runs.push(await simulateVerification(name, gain, seed));
      printRow(
        name,
        gain,
        runs.map(({ verification }) => verification),
        runs.filter(({ isCovered }) => isCovered).length,
      );
    }
  }
}

async function measureRealTimings(): Promise<void> {
  const calibration = Array.from({ length: 2 * CALIBRATION_SAMPLE_COUNT }, () => timeLoop(LOOP_ITERATIONS));
  const logDeviation = stdev(calibration.slice(CALIBRATION_SAMPLE_COUNT).map(Math.log), true);
  for (const gain of [0, 1]) {
    const iterations = { seed: LOOP_ITERATIONS * Math.exp(gain * logDeviation), result: LOOP_ITERATIONS };
    const runs: GainVerification[] = [];
    const referenceLogRatios: number[] = [];
    for (let seed = 0; seed < runCount; seed++) {
      runs.push(await verifyMeasurements((side) => timeLoop(iterations[side]), { isTiming: true, seed }));
      // Under preemption the ratio of times is not that of iterations, so separate pairs measure the true gain.
      const random = createRandom("reference", seed);
      for (let count = 0; count < 50 * gain; count++) {
        const sign = random() < 0.5 ? 1 : -1;
        const [first, second] = sign > 0 ? (["seed", "result"] as const) : (["result", "seed"] as const);
        referenceLogRatios.push(sign * Math.log(timeLoop(iterations[first]) / timeLoop(iterations[second])));
      }
    }
    const trueRatio = gain === 0 ? 1 : Math.exp(mean(referenceLogRatios));
    const covered = runs.filter(
      ({ ratio }) => ratio!.interval!.low <= trueRatio && trueRatio <= ratio!.interval!.high,
    );
    printRow(`real, σ of log time ${logDeviation.toFixed(2)}`, gain, runs, covered.length);
  }
}

function timeLoop(iterations: number): number {
  const start = performance.now();
  let state = 1;
  for (let index = 0; index < iterations; index++) state = (Math.imul(state, 1664525) + 1013904223) | 0;
  // Using the state keeps the compiler from removing the loop.
  return (performance.now() - start) / 1000 + Number(state === 0) * Number.MIN_VALUE;
}

function printRow(name: string, gain: number, runs: GainVerification[], coveredCount: number): void {
  const formatShare = (count: number): string => `${((100 * count) / runs.length).toFixed(1)}%`;
  const shares = ["improved", "worse"].map((expected) =>
    formatShare(runs.filter(({ verdict }) => verdict === expected).length),
  );
  const meanPairs = mean(runs.map(({ pairCount }) => pairCount)).toFixed(0);
  console.log(
    `| ${[name, gain ? "1σ" : "none", ...shares, formatShare(coveredCount), meanPairs].join(" | ")} |`,
  );
}
