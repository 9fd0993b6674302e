import { parseAgents } from "../config/agents.js";
import type { ProposerConfig } from "../config/run-config.js";
import type { Settings } from "../config/settings.js";
import type { RunRequest } from "../contract/request.js";
import { InvalidFieldError } from "../contract/validate.js";
import type { Domain } from "../core/domain.js";
import type { Proposer } from "../core/proposer.js";
import type { GeneStoreOptions } from "../genes/store.js";
import type { ModelSession } from "../models/session.js";
import { createFunctionProposer, type ProposerFunction } from "../proposers/function.js";
import { stubProposer } from "../proposers/stub.js";
import { createTuner, hasTunableLiterals } from "../proposers/tuner/tuner.js";
import type { SandboxPool } from "../sandbox/pool.js";
import { resolveMetric } from "../search/verification/metric.js";
import { FatalRunError } from "../util/errors.js";

export type ProposerOptions = Omit<GeneStoreOptions, "modelPool"> & {
  modelSession: ModelSession;
  sandboxes: SandboxPool;
};

export async function createProposer(
  config: ProposerConfig | ProposerFunction,
  domain: Domain,
  options: ProposerOptions,
): Promise<Proposer> {
  if (typeof config === "function") return createFunctionProposer(config);
  if (config.kind === "stub") return stubProposer;
  if (config.kind === "none") return { propose: () => Promise.reject(new Error("The run has no proposer.")) };
  if (config.kind === "model") {
    const promptContext = {
      ...domain.promptContext,
      metric: resolveMetric(config.scorecard, config.scoreMetric).description,
      hasRolloutCases: domain.cases.rollout.ids.length > 0,
    };
    // Loaded lazily, since undici would slow the start of a run that has no model.
    const createMixedProposer = config.agents
      ? (await import("./agent-proposer.js")).createMixedAgentProposer
      : (await import("./model-proposer.js")).createMixedModelProposer;
    return createMixedProposer(config, domain, promptContext, options);
  }
  const { promptContext, seed } = domain;
  const { language, editableKeys } = promptContext;
  if (!hasTunableLiterals(seed, language, editableKeys)) {
    const scope = editableKeys ? " under scorecard.direction.editable" : "";
    throw new FatalRunError(
      `The seed has no numeric literal${scope} for the tuner to change. Add some, or use a model (--model, or llm in a request).`,
    );
  }
  return createTuner(language, editableKeys);
}

/** A request selects agents by name. Their commands come only from the operator's `settings`. */
export function assertAgentsAreDefined({ agents }: RunRequest, settings: Settings): void {
  const definedNames = parseAgents(settings.agents).map(({ name }) => name);
  const unknownName = agents?.names.find((name) => !definedNames.includes(name));
  if (unknownName === undefined) return;
  throw new InvalidFieldError(
    ["agents", "names"],
    `has ${JSON.stringify(unknownName)}, but this service's agents are: ${definedNames.join(", ") || "none"}. Its operator defines them with --agent, or with settings.agents in the library.`,
  );
}
