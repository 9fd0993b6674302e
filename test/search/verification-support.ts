import { normal, studentt } from "jstat";
import { toRunConfig } from "../../src/config/to-run-config.js";
import { parseRequest } from "../../src/contract/parse-request.js";
import type { GainVerification } from "../../src/contract/verification.js";
import { createCandidate, getSource } from "../../src/core/candidate.js";
import { createFailure } from "../../src/domains/jobs.js";
import { partitionCases } from "../../src/domains/splits.js";
import type { Side } from "../../src/search/verification/sequential.js";
import { type VerificationOptions, verifyGain } from "../../src/search/verification/verify.js";
import { createRandom, type Random } from "../../src/util/random.js";

interface MeasurementSettings {
  isTiming?: boolean;
  testCaseCount?: number;
  seed?: number;
  maxSeconds?: number;
}

/** Verifies a metric whose value on a set of cases is the mean of `measure` over them, with default settings. */
export async function verifyMeasurements(
  measure: (side: Side, caseId: number) => number,
  { isTiming = false, testCaseCount = 0, seed = 0, maxSeconds }: MeasurementSettings = {},
  options: Partial<VerificationOptions> = {},
): Promise<GainVerification> {
  const [id, direction] = isTiming ? ["wall_time", "minimize"] : ["score", "maximize"];
  const criterion = { id, direction, normalize: { kind: "raw" }, measure: { kind: "custom_script" } };
  const body = { baseline_code: "seed", script: "unused", scorecard: { criteria: [criterion] } };
  const { request } = parseRequest({ ...body, options: { verify_seconds: maxSeconds } }, "probe");
  const { verification } = await verifyGain({
    config: toRunConfig(request),
    cases: partitionCases({ rollout: 0, gate: 1, test: testCaseCount }),
    seed: createCandidate("seed"),
    result: createCandidate("result"),
    random: createRandom("order", seed),
    async evaluate(candidate, { ids }) {
      const sum = ids.reduce((total, caseId) => total + measure(getSource(candidate) as Side, caseId), 0);
      if (Number.isNaN(sum)) return { aggregate: createFailure("exception", "The value is NaN.") };
      return { aggregate: { ok: true, values: { [id]: sum / ids.length } } };
    },
    ...options,
  });
  return verification;
}

interface NoiseModel extends MeasurementSettings {
  /** Returns a source of noise with a standard deviation of 1 between repeats, or between cases. */
  createNoise(random: Random): (side: Side, caseId: number) => number;
}

const sampleNormal = (random: Random): number => normal.inv(random(), 0, 1);

/** A value that is fixed for each side and case, as when a metric is a hash of the program and the case. */
function createCaseEffects(random: Random): (side: Side, caseId: number) => number {
  const effects = new Map<string, number>();
  return (side, caseId) => effects.getOrInsertComputed(`${side} ${caseId}`, () => sampleNormal(random));
}

/** A timing is `exp(-0.1 × (gain + noise))`, and any other value `gain + noise`. */
export const NOISE_MODELS: Record<string, NoiseModel> = {
  normal: { createNoise: (random) => () => sampleNormal(random) },
  "heavy-tailed (t, 3 df)": { createNoise: (random) => () => studentt.inv(random(), 3) / Math.sqrt(3) },
  "drifting (trend, random walk)": {
    createNoise(random) {
      let level = 0;
      return () => {
        level += 0.1 + 0.3 * sampleNormal(random);
        return level + sampleNormal(random);
      };
    },
  },
  "timing with 5% spikes": {
    isTiming: true,
    // The variance is 0.25 + 0.05 × 0.95 × 3.97² = 1.
    createNoise: (random) => () => 0.5 * sampleNormal(random) - (random() < 0.05 ? 3.97 : 0),
  },
  "normal, 4 held-out cases": { testCaseCount: 4, createNoise: (random) => () => sampleNormal(random) },
  "between 32 cases": { testCaseCount: 32, createNoise: createCaseEffects },
  "between 32 cases and repeats": {
    testCaseCount: 32,
    createNoise(random) {
      const getEffect = createCaseEffects(random);
      return (side, caseId) => (getEffect(side, caseId) + sampleNormal(random)) * Math.SQRT1_2;
    },
  },
};

/** Verifies a result that is `gain` standard deviations better than its seed. */
export async function simulateVerification(
  modelName: string,
  gain: number,
  seed: number,
): Promise<{ verification: GainVerification; isCovered: boolean }> {
  const model = NOISE_MODELS[modelName]!;
  const getNoise = model.createNoise(createRandom(modelName, gain, seed));
  const verification = await verifyMeasurements(
    (side, caseId) => {
      const value = (side === "result" ? gain : 0) + getNoise(side, caseId);
      return model.isTiming ? Math.exp(-0.1 * value) : value;
    },
    { ...model, seed },
  );
  const { low, high } = (model.isTiming ? verification.ratio : verification.gain)!.interval!;
  const expected = model.isTiming ? Math.exp(0.1 * gain) : gain;
  return { verification, isCovered: low <= expected && expected <= high };
}
