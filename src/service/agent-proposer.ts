import type { ModelProposerConfig } from "../config/run-config.js";
import type { Domain, PromptContext } from "../core/domain.js";
import type { Proposer } from "../core/proposer.js";
import { AgentProposer } from "../proposers/agent/proposer.js";
import type { ProposerOptions } from "./proposers.js";

/** Divides the expansions between the run's agents and its models, if it has any. Each repairs its own proposals. */
export async function createMixedAgentProposer(
  config: ModelProposerConfig,
  domain: Domain,
  promptContext: PromptContext,
  options: ProposerOptions,
): Promise<Proposer> {
  const agentProposer = new AgentProposer(config, domain, promptContext, options.settings, options.sandboxes);
  if (config.endpoints.length === 0) return agentProposer;
  const { createMixedModelProposer } = await import("./model-proposer.js");
  const modelProposer = await createMixedModelProposer(config, domain, promptContext, options);
  const { share } = config.agents!;
  return {
    ...modelProposer,
    propose(context, signal) {
      // Evenly spaced, so that a short run has the same share as a long one.
      const isAgentIteration =
        Math.ceil(context.iteration * share) > Math.ceil((context.iteration - 1) * share);
      return (isAgentIteration ? agentProposer : modelProposer).propose(context, signal);
    },
    repair: (context, attempt, signal) =>
      (attempt.operator === "agent" ? agentProposer : modelProposer).repair!(context, attempt, signal),
    async [Symbol.asyncDispose]() {
      await Promise.all([agentProposer, modelProposer].map((each) => each[Symbol.asyncDispose]?.()));
    },
  };
}
