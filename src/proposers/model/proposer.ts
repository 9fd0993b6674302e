import { joinSources } from "../../core/candidate.js";
import { getProposalOrigin } from "../../core/node.js";
import type { Proposer, StrategySelector } from "../../core/proposer.js";
import type { CandidateGenerator } from "./generator.js";

const GOALS = {
  improve: "Write a version with a better result.",
  rescue: "Write a version that is valid and scores well.",
  repair: "Fix this and keep its idea. Let your first line describe that idea.",
};

/** Asks a model to improve the parent, and to repair the failed proposals of any operator. */
export function createModelProposer(
  generator: CandidateGenerator,
  maxCodeLength: number,
  strategySelector?: StrategySelector,
): Required<Omit<Proposer, "tuner">> {
  const { formatter } = generator;
  return {
    async propose(context, signal) {
      const { choice: strategy, text } = (await strategySelector?.selectStrategy(context, signal)) ?? {};
      const parent = context.parent.candidate;
      const responseFormat = generator.selectResponseFormat(parent);
      const sections = [
        ...(await formatter.formatParentStatus(context)),
        formatter.formatInspiration(context),
        text,
        context.parent.fitness ? GOALS.improve : GOALS.rescue,
      ];
      return generator.generateCandidate(
        { operator: responseFormat, strategy, parent, sections, responseFormat },
        context,
        signal,
      );
    },

    repair(context, failedAttempt, signal) {
      const { operator = "rewrite", scored } = failedAttempt;
      const base = operator === "draft" ? 0 : failedAttempt.base;
      const parent = (base === undefined ? context.parent : context.getProgram(base)).candidate;
      // The attempt may have failed because of its length.
      const attempt =
        scored && joinSources(scored.candidate).length <= maxCodeLength ? scored.candidate : undefined;
      const sections = [...formatter.formatFailedAttempt(failedAttempt, attempt, parent), GOALS.repair];
      // Most fixes are small. After two responses that could not be applied, a rewrite is more likely to succeed.
      const prefersRewrite = failedAttempt.unusableProposalCount > 1;
      const responseFormat =
        attempt && !prefersRewrite
          ? generator.resolveResponseFormat("edit")
          : generator.selectResponseFormat(attempt ?? parent, prefersRewrite);
      return generator.generateCandidate(
        {
          ...getProposalOrigin(failedAttempt),
          operator,
          parent,
          attempt,
          sections,
          responseFormat,
          isRepair: true,
        },
        context,
        signal,
      );
    },

    onNodeCommitted: (nodes, ideas) => strategySelector?.onNodeCommitted?.(nodes, ideas),
    [Symbol.asyncDispose]: async () => strategySelector?.[Symbol.asyncDispose]?.(),
  };
}
