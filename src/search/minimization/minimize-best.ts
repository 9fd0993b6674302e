import type { ResultNode } from "../../contract/minimization.js";
import { findPathError, joinSources } from "../../core/candidate.js";
import { toNodeReference, type ValidNode } from "../../core/node.js";
import type { RecordOf } from "../../storage/records.js";
import { FatalRunError } from "../../util/errors.js";
import { createRandom } from "../../util/random.js";
import type { EvaluationCache } from "../evaluation-cache.js";
import { createRetainedGainMetric, listNoisyObjectives } from "../front/minimization-metric.js";
import type { SearchContext } from "../search-context.js";
import { resolveMetric } from "../verification/metric.js";
import type { Edit } from "./candidate-diff.js";

/** Without `minimization_seconds`, the time limit is a fraction of the search's running time, but at least this. */
const MIN_DEFAULT_SECONDS = 60;
const SEARCH_TIME_FRACTION = 0.25;

type Outcome = Pick<RecordOf<"minimized">, "minimization" | "node">;

/** Records the minimal patch of the best node. If a stop interrupts it, the best node remains the result. */
export async function minimizeBest(search: SearchContext, evaluations: EvaluationCache): Promise<void> {
  const { config, state, candidates, cancellation } = search;
  const { best, lastMinimized: stored } = state;
  // A judge's evaluation is a model call.
  if (
    !config.minimization ||
    !best ||
    best.codeHash === state.nodes[0]!.codeHash ||
    config.scoring.mode === "llm_judge"
  )
    return;
  const budget = config.minimization;
  const isReusable =
    stored?.bestHash === best.codeHash &&
    (!stored.minimization.limit || JSON.stringify(stored.budget) === JSON.stringify(budget)) &&
    (!stored.node ||
      (candidates.tryGet(stored.node.codeHash) && !state.prunedHashes.has(stored.node.codeHash)));
  let outcome: Outcome;
  try {
    if (!isReusable) cancellation.testSignal.throwIfAborted();
    outcome = isReusable ? stored : await reduceNode(search, evaluations, best);
  } catch (error) {
    if (cancellation.testSignal.aborted) return;
    throw error;
  }
  const position = {
    index: state.nodes.length,
    depth: best.depth + 1,
    iteration: 0,
    selection: { parent: best.index },
  };
  const node = outcome.node && { ...outcome.node, ...position };
  search.record({
    type: "minimized",
    bestHash: best.codeHash,
    budget,
    minimization: outcome.minimization,
    node,
  });
}

export function toResultNode(node: ValidNode): ResultNode {
  const { selection, codeChars, values } = node;
  return { ...toNodeReference(node), parentIndex: selection!.parent, codeChars, rawCriteria: values };
}

async function reduceNode(
  search: SearchContext,
  evaluations: EvaluationCache,
  best: ValidNode,
): Promise<Outcome> {
  const { config, state, domain, candidates, cancellation } = search;
  const [{ CandidateDiff }, { getSubsetKey }, { minimizeDiff }] = await Promise.all([
    import("./candidate-diff.js"),
    import("./comparator.js"),
    import("./minimize-diff.js"),
  ]);
  const seed = state.nodes[0]!;
  const diff = new CandidateDiff(candidates.get(seed.codeHash!), candidates.get(best.codeHash));
  if (diff.edits.length > 1) search.log("info", `Minimizing the changes of node ${best.index}.`);
  const baseline = seed.values ?? best.values;
  const objectives = state.front?.objectives;
  const metric = objectives
    ? createRetainedGainMetric(
        objectives,
        await listNoisyObjectives(search, objectives, best),
        baseline,
        best.values,
      )
    : resolveMetric(config.scoring.scorecard, config.verification.scoreMetric);
  const gateOutcomes = new Map<string, Pick<ValidNode, "fitness" | "criteria" | "values">>();

  const evaluate = async (
    edits: readonly Edit[],
    role: "gate" | "rollout",
    signal: AbortSignal,
  ): Promise<number | undefined> => {
    const candidate = diff.apply(edits);
    if (findPathError(candidate) || !joinSources(candidate).trim()) return undefined;
    if (state.hasPrunedNodes && state.prunedHashes.has(candidates.put(candidate).codeHash)) return undefined;
    const { aggregate: result } = await domain.evaluate(candidate, domain.cases[role], signal, {
      isolation: state.isolation?.mode,
    });
    if (!result.ok && result.isInfrastructureError)
      throw new FatalRunError(`The best node can't be minimized: ${result.error} Resume the run to retry.`);
    if (!result.ok) return undefined;
    const { fitness, criteria, violation } = evaluations.assessResult(result);
    if (role === "gate") {
      // Scores of different stages of an evaluator's cascade are not comparable. The seed is only a baseline.
      if (edits.length > 0 && (violation || (fitness.stage ?? 0) < (best.fitness.stage ?? 0)))
        return undefined;
      gateOutcomes.set(getSubsetKey(edits), { fitness, criteria, values: result.values });
    }
    return metric.getValue(result.values, baseline);
  };

  const { edits, minimization } = await minimizeDiff({
    ...{ diff, metric, evaluate },
    hasRolloutCases: domain.cases.rollout.ids.length > 0,
    seedValue: seed.fitness && metric.getValue(seed.values!, baseline),
    winnerValue: metric.getValue(best.values, baseline),
    isNoisy: state.isNoisy,
    random: createRandom(config.randomSeed, "minimize", best.index),
    maxEvaluations: config.minimization!.maxEvaluations,
    maxSeconds:
      config.minimization!.maxSeconds ??
      Math.max(MIN_DEFAULT_SECONDS, (SEARCH_TIME_FRACTION * state.activeMs) / 1000),
    signal: cancellation.testSignal,
  });
  if (edits.length === diff.edits.length) return { minimization };
  const { iteration, depth, index } = best;
  const node: ValidNode = {
    ...{ index, iteration, depth, status: "valid", operator: "minimize" },
    ...candidates.put(diff.apply(edits)),
    ...gateOutcomes.get(getSubsetKey(edits))!,
  };
  return { minimization, node };
}
