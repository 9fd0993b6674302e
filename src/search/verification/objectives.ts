import type { ScoreMetric } from "../../contract/request.js";
import type { GainVerification } from "../../contract/verification.js";
import type { Candidate } from "../../core/candidate.js";
import type { Evaluation } from "../../core/domain.js";
import { createRandom } from "../../util/random.js";
import { type ComparisonMetric, toObjectiveMetric } from "./metric.js";
import type { VerificationOptions, VerificationOutcome } from "./verify.js";

/**
 * Calls `verifyMetric` for each objective, with an equal share of the error rate, and combines the verdicts.
 * The comparisons share their evaluations, which run one at a time.
 */
export async function verifyObjectives(
  options: VerificationOptions,
  objectives: ScoreMetric[],
  verifyMetric: (options: VerificationOptions, metric: ComparisonMetric) => Promise<VerificationOutcome>,
): Promise<VerificationOutcome> {
  const evaluationsByKey = new Map<string, Promise<Evaluation>[]>();
  let lastEvaluation: Promise<unknown> = Promise.resolve();
  const getRole = (candidate: Candidate): string =>
    candidate === options.seed ? "seed" : candidate === options.result ? "result" : "reverted";
  const createEvaluator = (): VerificationOptions["evaluate"] => {
    const callCounts = new Map<string, number>();
    return (candidate, cases) => {
      const key = `${getRole(candidate)} ${cases.role} ${cases.ids}`;
      const index = callCounts.get(key) ?? 0;
      callCounts.set(key, index + 1);
      const evaluations = evaluationsByKey.getOrInsert(key, []);
      if (index === evaluations.length) {
        evaluations.push(lastEvaluation.then(() => options.evaluate(candidate, cases)));
        lastEvaluation = evaluations[index]!;
      }
      return evaluations[index]!;
    };
  };
  // With one seed, the comparisons measure each pair in the same order.
  const orderSeed = Math.floor(options.random() * 2 ** 32);
  const comparisonCount = (options.comparisonCount ?? 1) * objectives.length;
  const outcomes = await Promise.all(
    objectives.map((objective) => {
      const metric = toObjectiveMetric(objective);
      // A noisy run may have exact objectives, so a repeat decides for each that is not a timing.
      const isNoisy = options.isNoisy ? metric.isTiming || undefined : options.isNoisy;
      const [evaluate, random] = [createEvaluator(), createRandom(orderSeed, "pairs", 0)];
      return verifyMetric({ ...options, isNoisy, evaluate, random, comparisonCount }, metric);
    }),
  );
  return { ...outcomes[0]!, verification: combineVerdicts(outcomes.map(({ verification }) => verification)) };
}

/** A loss in one objective is `worse` only if no other objective seems to gain. */
function combineVerdicts(objectives: GainVerification[]): GainVerification {
  const failed = objectives.find(({ failure }) => failure !== undefined);
  if (failed) return { ...failed, objectives };
  const worse = objectives.find(({ verdict }) => verdict === "worse");
  const improved = objectives.find(({ verdict }) => verdict === "improved");
  const notes = [...new Set(objectives.flatMap((each) => each.notes))];
  const combined = { ...(worse ?? improved ?? objectives[0]!), notes, objectives };
  if (!worse || !objectives.some(({ gain }) => gain !== undefined && gain.value > 0)) return combined;
  return { ...combined, verdict: "inconclusive", tradeOff: improved && true };
}
