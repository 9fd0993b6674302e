import { isDeepStrictEqual } from "node:util";
import type { ScoringConfig } from "../config/run-config.js";
import { ISOLATION_MODES, type IsolationMode } from "../contract/isolation.js";
import {
  type Domain,
  type Evaluation,
  type EvaluationOptions,
  type EvaluationResult,
  getTimedResult,
} from "../core/domain.js";
import { FatalRunError } from "../util/errors.js";
import type { MetricValues } from "./scorecard.js";

/** A metric that has one value in this many evaluations is not noisy. */
const SAMPLE_COUNT = 3;
/** Above this duration, screening must halve an evaluation's time to be worth the repeated evaluations. */
const SLOW_EVALUATION_SECONDS = 0.5;

export interface IsolationSelection {
  /** The mode of every score that counts. */
  mode: IsolationMode;
  /** A faster mode in which the seed has the same values, so that a search may rank other nodes in it. */
  screeningMode?: IsolationMode;
  /** Why the seed was rejected in the next stricter mode. */
  reason?: string;
  /** An evaluation of the seed on the gate in `mode`, if the selection made one. */
  seedEvaluation?: Evaluation;
  /** Whether a second evaluation had the values of `seedEvaluation`, so that it counts as two samples. */
  isSeedRepeated?: boolean;
}

/**
 * Selects the strictest mode in which the seed scores as it does in the domain's loosest mode.
 * Returns undefined for a domain without modes.
 */
export async function selectIsolation(
  domain: Domain,
  { isolation: strictest, seedRepair = "never" }: Partial<Pick<ScoringConfig, "isolation" | "seedRepair">>,
  signal: AbortSignal,
): Promise<IsolationSelection | undefined> {
  const loosest = domain.isolationModes?.at(-1);
  if (!loosest) return undefined;
  const allowedModes = ISOLATION_MODES.slice(ISOLATION_MODES.indexOf(strictest ?? "stateless"));
  const modes = domain.isolationModes!.filter((mode) => mode !== loosest && allowedModes.includes(mode));
  if (modes.length === 0) return { mode: loosest };
  const evaluateSeed = async (options: EvaluationOptions): Promise<Evaluation> => {
    const evaluation = await domain.evaluate(domain.seed, domain.cases.gate, signal, options);
    const { aggregate: result } = evaluation;
    if (!result.ok && result.isInfrastructureError)
      throw new FatalRunError(`The seed can't be scored: ${result.error}`);
    return evaluation;
  };

  const reference = await evaluateSeed({ isolation: loosest });
  if (!reference.aggregate.ok) {
    if (seedRepair === "never") return { mode: modes[0]!, seedEvaluation: reference };
    // A seed that fails shows only how the evaluator runs a candidate, not what state a correct one needs.
    await domain.checkIsolation?.(signal);
    const { aggregate: result } = await evaluateSeed({ isolation: modes[0] });
    return !result.ok && result.kind === "tampering"
      ? { mode: loosest, reason: result.errorSummary, seedEvaluation: reference }
      : { mode: modes[0]!, seedEvaluation: reference };
  }
  const expected = reference.aggregate.values;
  let reason: string | undefined;
  for (const mode of modes) {
    const seedEvaluation = await evaluateSeed({ isolation: mode });
    const { aggregate: result, seconds = 0 } = seedEvaluation;
    if (result.ok && isDeepStrictEqual(result.values, expected)) {
      const referenceSeconds = reference.seconds ?? 0;
      const screens = referenceSeconds < SLOW_EVALUATION_SECONDS || seconds > 2 * referenceSeconds;
      return {
        mode,
        screeningMode: screens ? loosest : undefined,
        reason,
        seedEvaluation,
        isSeedRepeated: true,
      };
    }
    // An evaluator may report a broken worker as a failure or as a low score, and neither justifies a looser mode.
    await domain.checkIsolation?.(signal);
    // The evaluator's way of running the candidate rules out every mode.
    if (!result.ok && result.kind === "tampering")
      return { mode: loosest, reason: result.errorSummary, seedEvaluation: reference };
    const difference = result.ok
      ? await findRepeatableDifference(expected, () => evaluateSeed({ isolation: mode, isCalibration: true }))
      : `it fails: ${result.error.trim().split("\n").at(-1)}`;
    if (!difference) return { mode, reason, seedEvaluation };
    reason = `The seed can't use ${mode}, where ${difference}`;
  }
  return { mode: loosest, reason, seedEvaluation: reference };
}

/**
 * Describes a failure, or a metric that has the same unexpected value in every sample. One that varies is a
 * timing or is random, so neither noise nor the overhead of a call counts as a difference.
 */
async function findRepeatableDifference(
  expected: MetricValues,
  evaluate: () => Promise<Evaluation>,
): Promise<string | undefined> {
  let differences: [name: string, value: number][] | undefined;
  for (let count = 0; count < SAMPLE_COUNT; count++) {
    const { aggregate: result } = await evaluate();
    if (!result.ok) return `it fails: ${result.errorSummary}`;
    differences = differences
      ? differences.filter(([name, value]) => result.values[name] === value)
      : Object.entries(result.values).filter(([name, value]) => expected[name] !== value);
    if (differences.length === 0) return undefined;
  }
  const [name, value] = differences![0]!;
  return `its ${name} is ${value} instead of ${expected[name]}`;
}

/** The samples of the seed on the gate that `selection` has already taken. */
export function getSeedSamples({
  seedEvaluation,
  isSeedRepeated,
}: Partial<IsolationSelection> = {}): EvaluationResult[] {
  return seedEvaluation ? Array(isSeedRepeated ? 2 : 1).fill(getTimedResult(seedEvaluation)) : [];
}

/** Returns `domain` with `mode` as the default of `evaluate`. */
export function withIsolation(domain: Domain, mode: IsolationMode | undefined): Domain {
  return {
    ...domain,
    evaluate: (candidate, cases, signal, options = { isolation: mode }) =>
      domain.evaluate(candidate, cases, signal, options),
  };
}
