import type { ModelProposerConfig } from "../config/run-config.js";
import { joinSources } from "../core/candidate.js";
import type { Domain, PromptContext } from "../core/domain.js";
import type { Proposer } from "../core/proposer.js";
import { openGeneStrategySelector } from "../genes/strategy-selector.js";
import { CandidateGenerator } from "../proposers/model/generator.js";
import { ModelPool } from "../proposers/model/model-pool.js";
import {
  combineOperators,
  createCrossoverOperator,
  createDraftOperator,
  createTuneOperator,
  withProbability,
} from "../proposers/model/operators.js";
import { createIdeaOperator } from "../proposers/model/planner.js";
import { createModelProposer } from "../proposers/model/proposer.js";
import { createTuner } from "../proposers/tuner/tuner.js";
import type { ProposerOptions } from "./proposers.js";

/** Combines the mutation operators with the model proposer, and injects genes as its strategy selector. */
export async function createMixedModelProposer(
  config: ModelProposerConfig,
  { seed }: Domain,
  promptContext: PromptContext,
  { modelSession, ...options }: ProposerOptions,
): Promise<Proposer> {
  const { genes, ideaCount, tuneRatio, crossoverRatio, maxCodeLength } = config;
  const modelPool = new ModelPool(config, modelSession);
  const generator = new CandidateGenerator(modelPool, config, promptContext);
  // A repository's own literals include the sizes of its tests and benchmarks.
  const tuner = createTuner(
    promptContext.language,
    promptContext.editableKeys,
    promptContext.repository && seed,
  );
  const operators = [
    createDraftOperator(generator, config),
    createIdeaOperator(generator, modelPool, ideaCount),
    withProbability(tuneRatio, createTuneOperator(tuner)),
    withProbability(crossoverRatio, createCrossoverOperator(generator)),
  ];
  const strategySelector = await openGeneStrategySelector(genes, joinSources(seed), {
    ...options,
    modelPool,
  });
  return {
    ...combineOperators(operators, createModelProposer(generator, maxCodeLength, strategySelector)),
    tuner,
  };
}
