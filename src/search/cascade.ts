import type { IsolationMode } from "../contract/isolation.js";
import type { ScoreMetric } from "../contract/request.js";
import type { Candidate } from "../core/candidate.js";
import {
  type CaseSet,
  type EvaluationResult,
  getTimedResult,
  type ShardRole,
  STAGE_METRIC,
} from "../core/domain.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { computeRelativeGain } from "../core/objectives.js";
import { createFailure } from "../domains/jobs.js";
import { applyScorecard, type MetricValues } from "../domains/scorecard.js";
import { FatalRunError } from "../util/errors.js";
import { getUnclippedScore } from "./noise.js";
import type { SearchContext } from "./search-context.js";

/** One call of `Domain.evaluate`, and the condition that a valid result must meet for the cascade to continue. */
interface CascadeStage {
  cases: CaseSet;
  /** Returns the failure that ends the cascade, or undefined. */
  check(search: SearchContext, values: MetricValues, feedback?: string): EvaluationResult | undefined;
}

/** Evaluates `candidate` stage by stage, up to the first failure. Only the last stage gives its score. */
export async function evaluateInStages(
  search: SearchContext,
  candidate: Candidate,
  role: ShardRole,
  isolation: IsolationMode | undefined,
  signal: AbortSignal,
): Promise<EvaluationResult> {
  let previous: Extract<EvaluationResult, { ok: true }> | undefined;
  for (const { cases, check } of planStages(search, role)) {
    const result = getTimedResult(await search.domain.evaluate(candidate, cases, signal, { isolation }));
    if (!result.ok) return result;
    const failure = check(search, result.values, result.feedback);
    if (failure) return failure;
    previous = previous ? { ...result, screened: previous.values } : result;
  }
  return previous!;
}

/** All cases of `role`, preceded under `options.cascade` by a prefix of the gate's cases. */
function planStages({ domain, config }: SearchContext, role: ShardRole): CascadeStage[] {
  const { cascade, mode } = config.scoring;
  const lastStage = { cases: domain.cases[role], check: checkReportedStage };
  if (role !== "gate" || !cascade) return [lastStage];
  if (mode !== "custom_script")
    throw new FatalRunError(`options.cascade goes only with custom_script scoring, not ${mode}. Remove it.`);
  const { ids } = lastStage.cases;
  const prefixLength = Math.max(Math.min(Math.round(ids.length * cascade.share), ids.length - 1), 1);
  return [{ cases: { role, ids: ids.slice(0, prefixLength) }, check: checkMargin }, lastStage];
}

/** Drops a candidate that trails the best node, on the same prefix of cases, by more than `cascade.margin`. */
const checkMargin: CascadeStage["check"] = ({ state, config }, values, feedback) => {
  const { scorecard, cascade } = config.scoring;
  const best = state.best && state.getEvaluation(state.best.codeHash!, "gate");
  if (!best?.ok) return undefined;
  // A trade-off may trail the best node in all objectives but one.
  const isCompetitive = (objective: ScoreMetric): boolean =>
    computeRelativeGain(objective, values, best.screened!) >= -cascade!.margin;
  if (state.front?.objectives.some(isCompetitive)) return undefined;
  const computeScore = (metrics: MetricValues): number =>
    getUnclippedScore(applyScorecard(scorecard, metrics, state.nodes[0]!.values ?? metrics).fitness);
  const [score, bestScore] = [computeScore(values), computeScore(best.screened!)];
  if (score >= bestScore - cascade!.margin * Math.abs(bestScore)) return undefined;
  const metric = new MetricFormatter(config.verification.scoreMetric, [score, bestScore]);
  const summary = `Dropped after the first shards: it scored ${metric.formatScore(score)} there, and the best ${metric.formatScore(bestScore)}.`;
  return createFailure("dropped", summary, feedback);
};

/** Drops a candidate that the evaluator stopped at an earlier `cascade_stage` than the seed. */
const checkReportedStage: CascadeStage["check"] = ({ state }, values, feedback) => {
  const seedStage = state.nodes[0]?.values?.[STAGE_METRIC];
  const stage = values[STAGE_METRIC];
  if (seedStage === undefined) return undefined;
  if (stage === undefined)
    return createFailure("invalid_result", `The result has no metric "${STAGE_METRIC}".`, feedback);
  return stage < seedStage ? createFailure("dropped", `Dropped after stage ${stage}.`, feedback) : undefined;
};
