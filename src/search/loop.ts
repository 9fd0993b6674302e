import { joinSources } from "../core/candidate.js";
import type { EvaluationResult } from "../core/domain.js";
import type { Fingerprint } from "../core/fingerprint.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { compareFitness, type SearchNode } from "../core/node.js";
import { assertScoreIsNotMean } from "../domains/imported-metrics.js";
import { ConvergenceDetector } from "./convergence.js";
import type { EvaluationCache } from "./evaluation-cache.js";
import { createCanceledResult, runExpansion } from "./expansion.js";
import { selectParent } from "./front/selection.js";
import { type NodeResult, toNodeResult } from "./node-result.js";
import { sampleSeed } from "./noise.js";
import { RACE_NOTICE } from "./race.js";
import type { SearchContext } from "./search-context.js";
import { getExhaustedBudget, getReachedGoal, type LimitReason } from "./search-context.js";
import { assertSeedIsRepairable, describeSeedFailure } from "./seed-failure.js";
import type { Expansion, RunState } from "./state.js";
import { inheritsPruning, reselectBest } from "./steering/pruning.js";

const SEED_SAMPLE_COUNT = 3;
/** A timing on a coarse scale often repeats by chance, so it counts as exact only after this many equal samples. */
const MAX_EQUAL_TIMING_COUNT = 8;

/** The search loop. Resolves when no expansion is in flight, with the limit that ended it early, if any. */
export async function runLoop(
  search: SearchContext,
  evaluations: EvaluationCache,
): Promise<LimitReason | undefined> {
  const { config, state, cancellation, steering } = search;
  const hasProposer = config.proposer.kind !== "none";
  const { expansions, workers, isSynchronous } = config.loop;
  const resumedExpansions = [...state.inFlight.values()];
  const convergence = new ConvergenceDetector(config.limits.convergence);
  let limitReason: LimitReason | undefined;

  const hasAdditionalSeed = (iteration: number): boolean =>
    state.countProposedBefore(iteration) < config.loop.additionalSeeds.length;

  const getNextExpansion = async (worker: number): Promise<Expansion | undefined> => {
    await search.waitForDrain();
    if (cancellation.evaluationSignal.aborted) return undefined;
    if (resumedExpansions.length === 0 && state.dispatchedCount >= expansions) return undefined;
    limitReason ??= getReachedGoal(search) ?? getExhaustedBudget(search);
    if (convergence.hasConverged(state.nodes)) limitReason ??= "patience";
    const resumed = resumedExpansions.shift();
    // Billed proposals are scored regardless of limits; other expansions stay in flight for a later resume.
    const mayPropose =
      !limitReason && (hasProposer || hasAdditionalSeed(resumed?.iteration ?? state.dispatchedCount + 1));
    if (resumed) return mayPropose || resumed.proposals.length > 0 ? resumed : getNextExpansion(worker);
    return mayPropose || (!limitReason && state.interrupted.size > 0)
      ? dispatchExpansion(search, worker)
      : undefined;
  };

  const tryExpansion = async (expansion: Expansion): Promise<NodeResult | undefined> => {
    if (expansion.proposals.length === 0 && state.nodes[expansion.selection.parent]!.isPruned)
      return createCanceledResult(expansion);
    try {
      return await runExpansion(search, evaluations, expansion);
    } catch (error) {
      if (!cancellation.proposalSignal.aborted || (error as Error).name !== "AbortError")
        cancellation.fail(error);
      limitReason ??= getExhaustedBudget(search);
      // Only a caller that stopped the run waits for this node. Otherwise the expansion is left for a resume.
      return cancellation.stop && !cancellation.stop.suspend && !cancellation.failure
        ? createCanceledResult(expansion)
        : undefined;
    }
  };

  const completeExpansion = async (expansion: Expansion): Promise<SearchNode | undefined> => {
    const result = await tryExpansion(expansion);
    return result && commitNode(search, evaluations, expansion, result);
  };

  const runWorker = async (worker: number): Promise<void> => {
    for (
      let expansion = await getNextExpansion(worker);
      expansion;
      expansion = await getNextExpansion(worker)
    )
      await completeExpansion(expansion);
  };

  const runRounds = async (): Promise<void> => {
    for (;;) {
      const round: Expansion[] = [];
      // Rounds end at multiples of `workers`, so a resume finishes the round that it interrupted.
      do {
        const expansion = await getNextExpansion(round.length);
        if (!expansion) break;
        round.push(expansion);
      } while (round.at(-1)!.iteration % workers !== 0 && round.length < workers);
      if (round.length === 0) return;
      const results = await Promise.all(round.map(tryExpansion));
      for (const [index, result] of results.entries()) {
        if (result) commitNode(search, evaluations, round[index]!, result);
        else if (cancellation.evaluationSignal.aborted) return;
      }
    }
  };

  await reselectBest(search, evaluations);
  steering.open({ search, evaluations, completeExpansion });
  const tasks = isSynchronous
    ? [runRounds()]
    : Array.from({ length: workers }, (_, worker) => runWorker(worker));
  await Promise.all(tasks.map((task) => task.catch((error) => cancellation.fail(error))));
  if (!hasProposer) {
    const isDone = (): boolean =>
      state.dispatchedCount >= expansions || Boolean(getReachedGoal(search) ?? getExhaustedBudget(search));
    await steering.waitUntil(search, isDone);
    if (state.dispatchedCount < expansions)
      limitReason ??= getReachedGoal(search) ?? getExhaustedBudget(search);
  }
  await steering.close();
  if (!cancellation.evaluationSignal.aborted) await reselectBest(search, evaluations);
  return limitReason;
}

function dispatchExpansion(search: SearchContext, worker: number): Expansion {
  const { engine, state } = search;
  const iteration = state.dispatchedCount + 1;
  const [inherited] = state.interrupted.values();
  const selection = inherited?.selection ?? selectParent(search, iteration);
  const visits = engine.dispatch?.(selection);
  search.record({ type: "dispatched", iteration, worker, selection, visits, inherits: inherited?.iteration });
  return state.inFlight.get(iteration)!;
}

function commitNode(
  search: SearchContext,
  evaluations: EvaluationCache,
  { iteration, worker, selection }: Expansion,
  { error, ...result }: NodeResult,
): SearchNode {
  const { engine, proposer, state } = search;
  const depth = state.nodes[selection.parent]!.depth + 1;
  const node: SearchNode = { index: state.nodes.length, iteration, depth, worker, selection, ...result };
  if (node.status === "valid") {
    const rollout = state.getEvaluation(node.codeHash, "rollout");
    if (rollout?.ok) node.rolloutScore = evaluations.assessResult(rollout).fitness.score;
  }
  if (
    state.hasPrunedNodes &&
    inheritsPruning(node, (index) => state.nodes[index]!.isPruned, state.prunedHashes)
  )
    node.isPruned = true;
  if (node.fitness && !node.isPruned && engine.computeCoordinates)
    node.coordinates = engine.computeCoordinates(node);
  const accepted =
    !node.isPruned && compareFitness(node.fitness, state.best?.fitness) > 0 && !isScreenedOnly(state, node);
  const mayJoinFront = node.status === "valid" && !node.isPruned && !isScreenedOnly(state, node);
  const frontChange = mayJoinFront ? state.front?.planInsertion(node) : undefined;
  search.record({
    type: "committed",
    node,
    error,
    placements: engine.add(node),
    accepted,
    frontChange,
    cost: state.usage,
  });
  proposer.onNodeCommitted?.(state.nodes, state.plateau.ideas);
  return node;
}

/** A prune may lower the best after a node's screening. `reselectBest` then evaluates that node in isolation. */
function isScreenedOnly(state: RunState, { codeHash }: SearchNode): boolean {
  if (!state.hasPrunedNodes || !state.isolation?.screeningMode) return false;
  return !state.isolatedResults.has(state.getEvaluation(codeHash!, "gate")!);
}

/** Evaluates the seed, measures the spread of its score, and commits it as node 0. */
export async function evaluateSeed(
  search: SearchContext,
  evaluations: EvaluationCache,
  fingerprint: Fingerprint,
  earlierSamples: EvaluationResult[],
): Promise<void> {
  const { domain, candidates, cancellation, engine, config } = search;
  const reference = candidates.put(domain.seed);
  const { codeHash } = reference;
  // A cascade's result also has the values of its first stage, and a blank seed has a clearer error.
  const isReusable = !config.scoring.cascade && joinSources(domain.seed).trim() !== "";
  const knownResults = isReusable ? earlierSamples.map((sample) => evaluations.validateMetrics(sample)) : [];
  const { pretest } = evaluations.races;
  const { result, spread } = await sampleSeed(
    config.scoring.scorecard,
    domain.measuresNoise ? SEED_SAMPLE_COUNT : 1,
    async () => {
      const sample =
        knownResults.pop() ?? (await evaluations.evaluate(codeHash, "gate", cancellation.evaluationSignal));
      if (sample.ok) pretest.addSample(codeHash, sample.values);
      return sample;
    },
    domain.measuresNoise && pretest.expectsNoise ? { maxEqualCount: MAX_EQUAL_TIMING_COUNT } : {},
  );
  if (result.ok) assertScoreIsNotMean(result);
  evaluations.recordResult(codeHash, "gate", result, { confirmed: true });
  if (!result.ok) {
    const signal = cancellation.evaluationSignal;
    const options = { isolation: search.state.isolation?.mode };
    await assertSeedIsRepairable(
      result,
      // The tuner changes only numbers.
      config.proposer.kind === "tuner" && config.scoring.seedRepair === "auto"
        ? { ...config.scoring, seedRepair: "never" }
        : config.scoring,
      domain,
      async (candidate) => (await domain.evaluate(candidate, domain.cases.gate, signal, options)).aggregate,
      signal,
    );
  }

  const { error, ...outcome } = toNodeResult(evaluations, reference, result);
  const node: SearchNode = { index: 0, iteration: 0, depth: 0, ...outcome };
  const score = result.ok ? evaluations.assessResult(result).fitness.score : undefined;
  const frontChange = node.status === "valid" ? search.state.front?.planInsertion(node) : undefined;
  search.record({
    type: "seeded",
    node,
    score,
    spread,
    fingerprint,
    placements: engine.add(node),
    frontChange,
  });
  if (!result.ok)
    search.log(
      "warn",
      `The seed fails, so the search starts by repairing it: ${describeSeedFailure(result)}`,
    );
  else if (error) search.log("warn", `The seed can't be the best candidate. ${error}`);
  if (spread > 0) {
    const metric = new MetricFormatter(search.config.verification.scoreMetric);
    const message = `The seed's ${metric.name} varies by ${metric.formatValue(spread)} between measurements, so ${RACE_NOTICE}`;
    search.log("info", message);
  }
}
