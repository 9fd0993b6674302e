import type { Idea } from "../../contract/plan.js";
import { compareFitness } from "../../core/node.js";
import type { IdeaProgress, ProposalContext } from "../../core/proposer.js";
import { createTranscriptEntry } from "../../core/transcript.js";
import { type CandidateGenerator, hasRemainingBudget } from "./generator.js";
import { parseIdeas } from "./ideas.js";
import type { ModelPool } from "./model-pool.js";
import { listDrafts, type MutationOperator } from "./operators.js";
import { formatIdea, type PromptFormatter, type PromptSection } from "./prompt.js";

const MAX_ATTEMPTS_PER_IDEA = 2;
/** The nodes between two plans, beyond the attempts at ideas. They bound the planner's share of the calls. */
const MIN_ORDINARY_NODES = 4;
const MAX_LISTED_IDEAS = 12;
const GOALS = {
  first: "Write a version that implements this idea fully, and is better.",
  second: "This version is a first attempt at the idea. Keep the idea, and write a version that is better.",
};

/**
 * On a plateau, asks for `ideaCount` ideas in one call, and tries each on the best candidate. Other workers do not
 * wait for that call.
 */
export function createIdeaOperator(
  generator: CandidateGenerator,
  modelPool: ModelPool,
  ideaCount: number,
): MutationOperator {
  const { formatter } = generator;
  let isPlanning = false;

  function isPlanDue({ plateau: { phase, nodesSincePlan } }: ProposalContext): boolean {
    const isStalled = phase === "plateau" || phase === "long_plateau";
    return isStalled && nodesSincePlan >= ideaCount * MAX_ATTEMPTS_PER_IDEA + MIN_ORDINARY_NODES;
  }

  async function requestPlan(context: ProposalContext, signal: AbortSignal): Promise<void> {
    const { ideas: earlierIdeas } = context.plateau;
    const baseContext = context.withParent(context.best!.index);
    const sections = [
      ...(await formatter.formatParentStatus(baseContext)),
      formatter.formatAttemptList("Drafts", listDrafts(context)),
      formatEarlierIdeas(earlierIdeas, formatter),
      formatPlanningGoal(ideaCount),
    ];
    const messages = await generator.buildAnalysisMessages(
      baseContext.parent.candidate,
      sections,
      baseContext,
      signal,
    );
    const { model, ...completion } = await modelPool.requestPlan(messages, context, signal);
    context.recordTranscript?.(createTranscriptEntry("plan", messages, { ...completion, model }));
    const earlierTexts = new Set(earlierIdeas.map(formatIdeaText));
    const ideas = (completion.ok ? parseIdeas(completion) : [])
      .filter((idea) => !earlierTexts.has(formatIdeaText(idea)))
      .slice(0, ideaCount)
      .map((idea, index) => ({ id: earlierIdeas.length + index + 1, ...idea }));
    const error = completion.ok ? "Its response has no list of new ideas." : completion.error;
    context.recordPlan({
      ideas,
      base: baseContext.parent.index,
      model,
      usage: completion.usage,
      error: ideas.length === 0 ? error : undefined,
    });
  }

  return async (context, signal) => {
    const { plateau, best, iteration } = context;
    if (ideaCount === 0 || !best) return undefined;
    if (!isPlanning && isPlanDue(context) && !findOpenIdea(plateau.ideas, ideaCount)) {
      isPlanning = true;
      await requestPlan(context, signal).finally(() => {
        isPlanning = false;
      });
      if (!hasRemainingBudget(context))
        return {
          kind: "cancelled",
          error: "The plan spent the rest of the budget.",
          isInfrastructureError: true,
        };
    }
    const idea = findOpenIdea(plateau.ideas, ideaCount);
    if (!idea) return undefined;
    idea.pendingIterations.add(iteration);
    // A new design often scores below the refined best at first, so a valid attempt is continued.
    const firstAttempt = idea.attempts.find(({ fitness, isPruned }) => fitness && !isPruned);
    const baseContext = context.withParent((firstAttempt ?? context.best!).index);
    const { candidate, index } = baseContext.parent;
    const sections = [
      ...(await formatter.formatParentStatus(baseContext)),
      formatIdea(formatIdeaText(idea)),
      firstAttempt ? GOALS.second : GOALS.first,
    ];
    const responseFormat = generator.selectResponseFormat(candidate);
    const base = index === context.parent.index ? undefined : index;
    return generator.generateCandidate(
      { operator: "idea", ideaId: idea.id, base, parent: candidate, sections, responseFormat },
      baseContext,
      signal,
    );
  };
}

/** Returns the least tried of the last `ideaCount` ideas, unless it has succeeded, is in flight or has no attempt left. */
function findOpenIdea(ideas: readonly IdeaProgress[], ideaCount: number): IdeaProgress | undefined {
  return ideas
    .slice(-ideaCount)
    .filter(
      ({ firstBestNode, pendingIterations, attempts }) =>
        !firstBestNode && pendingIterations.size === 0 && attempts.length < MAX_ATTEMPTS_PER_IDEA,
    )
    .sort((a, b) => a.attempts.length - b.attempts.length)[0];
}

function formatIdeaText({ title, description }: Omit<Idea, "id">): string {
  return description ? `${title}: ${description}` : title;
}

function formatEarlierIdeas(ideas: readonly IdeaProgress[], formatter: PromptFormatter): PromptSection {
  const lines = ideas
    .slice(-MAX_LISTED_IDEAS)
    .map((idea) => `- ${idea.title} → ${describeOutcome(idea, formatter)}`);
  return lines.length > 0 && `# Earlier ideas\n${lines.join("\n")}`;
}

function describeOutcome({ firstBestNode, attempts }: IdeaProgress, formatter: PromptFormatter): string {
  if (attempts.some(({ isPruned }) => isPruned)) return "rejected by the user";
  if (firstBestNode) return `a new best, ${formatter.describeResult(firstBestNode)}`;
  const bestAttempt = attempts.toSorted((a, b) => compareFitness(b.fitness, a.fitness))[0];
  return bestAttempt ? `no gain, ${formatter.describeResult(bestAttempt)}` : "no result yet";
}

function formatPlanningGoal(ideaCount: number): string {
  return `Small changes to this version no longer improve it. Propose ${ideaCount} ideas that could, unlike each other and unlike any that was tried. Each will be implemented separately by someone who sees only this version and that idea, so be concrete, and keep within the limits.
Answer with a numbered list, one line for each idea, and no code:
1. A title that names the method: two or three sentences on what to change, and why that helps.`;
}
