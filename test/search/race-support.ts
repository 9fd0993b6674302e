import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Verdict } from "../../src/contract/verification.js";
import { openService } from "../../src/service/library.js";
import { createRandom, type Random } from "../../src/util/random.js";
import { NOISE_MODELS } from "./verification-support.js";

const EVALUATION_SECONDS = 1;
/** The standard deviation of a measurement's logarithm. */
const RELATIVE_NOISE = 0.05;

/** Each creates a source of noise with a standard deviation of 1. A positive value is a gain. */
export const SEARCH_NOISE_MODELS: Record<string, (random: Random) => () => number> = {
  normal: createNoiseFactory("normal"),
  "heavy-tailed": createNoiseFactory("heavy-tailed (t, 3 df)"),
  spikes: createNoiseFactory("timing with 5% spikes"),
  "drifting faster": createNoiseFactory("drifting (trend, random walk)"),
  "drifting slower": createNoiseFactory("drifting (trend, random walk)", -1),
  "two values": (random) => () => (random() < 0.5 ? -1 : 1),
};

function createNoiseFactory(name: string, sign = 1): (random: Random) => () => number {
  return (random) => {
    const getNoise = NOISE_MODELS[name]!.createNoise(random);
    return () => sign * getNoise("seed", 0);
  };
}

export interface SearchSimulation {
  noiseName: string;
  /** For each candidate: its gain in the first objective over the best node, in standard deviations. */
  gains: number[];
  /** Levels of both objectives, in standard deviations. They are proposed before the counted candidates. */
  tradeOffs?: [number, number][];
  /** With two, the run keeps a Pareto front. */
  objectiveCount?: 1 | 2;
  /** On a simulated clock, on which an evaluation takes `EVALUATION_SECONDS`. */
  proposalSeconds?: number;
  seed: number;
}

export interface SimulatedCandidate {
  gain: number;
  isAccepted: boolean;
  /** The evaluations of any program after its first, until the next proposal. */
  extraEvaluationCount: number;
}

/** Runs a search through the library. Only the measurements and the clock are simulated. */
export async function simulateSearch(
  simulation: SearchSimulation,
): Promise<{ candidates: SimulatedCandidate[]; verdict: Verdict }> {
  const { noiseName, gains, objectiveCount = 1, proposalSeconds = 0, tradeOffs = [], seed } = simulation;
  const names = ["latency", "memory"].slice(0, objectiveCount);
  const sources = names.map((name) => SEARCH_NOISE_MODELS[noiseName]!(createRandom(noiseName, name, seed)));
  let [clockMs, evaluationCount] = [0, 0];
  using _clock = { [Symbol.dispose]: () => Reflect.deleteProperty(performance, "now") };
  performance.now = () => clockMs;
  using directory = mkdtempDisposableSync(join(tmpdir(), "evolve-race-"));
  await using service = openService({ dataDir: directory.path });

  const evaluate = (source: string): { valid: true; metrics: Record<string, number> } => {
    clockMs += 1000 * EVALUATION_SECONDS;
    evaluationCount++;
    const levels = source.split(" ").map(Number);
    const values = sources.map((getNoise, index) =>
      Math.exp(-RELATIVE_NOISE * (levels[index]! + getNoise())),
    );
    return { valid: true, metrics: Object.fromEntries(names.map((name, index) => [name, values[index]!])) };
  };
  const candidates: SimulatedCandidate[] = [];
  const nodeLevels = [[0, 0]];
  const run = service.search(
    {
      ...{ search_id: "run", language: "javascript", baseline_code: "0 0", workers: 1 },
      // The last expansion ends the count of the one before it.
      expansions: tradeOffs.length + gains.length + 1,
      scorecard: {
        ...(objectiveCount > 1 && { aggregate: "pareto" }),
        criteria: names.map((id) => ({
          ...{ id, direction: "minimize", normalize: { kind: "raw" } },
          measure: { kind: "custom_script", split: { gateShards: 1, testShards: 0 } },
        })),
      },
      options: { seed, repair_attempts: 0, verify_seconds: 600 },
    },
    {
      evaluator: { version: "1", evaluate },
      async proposer({ iteration }) {
        const bestIndex = (await service.get("run")).best!.nodeIndex;
        const index = iteration - 1 - tradeOffs.length;
        if (index > 0)
          candidates.push({
            gain: gains[index - 1]!,
            isAccepted: bestIndex === iteration - 1,
            extraEvaluationCount: evaluationCount - 1,
          });
        evaluationCount = 0;
        clockMs += 1000 * proposalSeconds;
        const [first, second] = nodeLevels[bestIndex]!;
        nodeLevels.push(tradeOffs[iteration - 1] ?? [first! + (gains[index] ?? -100), second!]);
        return `${nodeLevels.at(-1)!.join(" ")} // ${iteration}`;
      },
    },
  );
  await Array.fromAsync(run);
  return { candidates, verdict: (await service.get("run")).verification!.verdict };
}
