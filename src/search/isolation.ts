import { describeIsolation } from "../contract/isolation.js";
import type { EvaluationResult } from "../core/domain.js";
import { compareFitness, type ValidNode } from "../core/node.js";
import { getSeedSamples, selectIsolation } from "../domains/isolation.js";
import { FatalRunError } from "../util/errors.js";
import type { EvaluationCache } from "./evaluation-cache.js";
import type { SearchContext } from "./search-context.js";

/**
 * Selects and records the run's isolation mode, unless the journal has one for its seed.
 * Returns the samples of the seed that the selection took.
 */
export async function recordIsolation(search: SearchContext): Promise<EvaluationResult[]> {
  const { domain, state, config, cancellation } = search;
  if (state.isolation && state.seeded) return [];
  const selection = await selectIsolation(domain, config.scoring, cancellation.evaluationSignal);
  if (!selection) return [];
  const { mode, screeningMode, reason } = selection;
  const seedSamples = getSeedSamples(selection);
  const [seedResult] = seedSamples;
  // A mode that was selected without a reference must not be stored with the run's scores.
  if (state.seeded && seedResult && !seedResult.ok && !reason)
    throw new FatalRunError(`The seed can't be scored: ${seedResult.error}`);
  search.record({ type: "isolated", mode, screeningMode });
  if (reason || mode === "shared") {
    const message = `Isolation: ${describeIsolation(mode)}. ${reason ?? ""}`.trim();
    search.log(mode === "shared" ? "warn" : "info", message);
  }
  return seedSamples;
}

/**
 * A format 1 journal has scores that were computed without isolation. Evaluates its nodes again, in descending
 * order, until none of the rest can be the best.
 */
export async function confirmStoredBest(search: SearchContext, evaluations: EvaluationCache): Promise<void> {
  const { state, cancellation, domain } = search;
  if (!state.isBestUnconfirmed) return;
  const nodes = state.nodes
    .filter((node) => node.status === "valid")
    .sort((a, b) => compareFitness(b.fitness, a.fitness));
  let best: ValidNode | undefined;
  for (const node of nodes) {
    if (compareFitness(node.fitness, best?.fitness) <= 0) break;
    const { aggregate: result } = await domain.evaluate(
      search.candidates.get(node.codeHash),
      domain.cases.gate,
      cancellation.evaluationSignal,
      { isolation: state.isolation!.mode },
    );
    if (!result.ok) continue;
    const { fitness, criteria, violation } = evaluations.assessResult(result);
    if (!violation && compareFitness(fitness, best?.fitness) > 0)
      best = { ...node, fitness, criteria, values: result.values };
  }
  if (best?.index !== state.best?.index) {
    const replacement = best ? `node ${best.index} is the best` : "no node is valid";
    search.log("warn", `Node ${state.best?.index} scores less apart from the evaluator, so ${replacement}.`);
  }
  search.record({ type: "rescored", best });
}
