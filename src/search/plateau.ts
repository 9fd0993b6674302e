import type { SearchNode } from "../core/node.js";
import type { IdeaProgress, PlannerResult, PlateauStatus, SearchPhase } from "../core/proposer.js";

/** The value of `nodesSinceBest` at which each phase starts, in descending order. */
const PHASE_THRESHOLDS: [SearchPhase, number][] = [
  ["long_plateau", 30],
  ["plateau", 10],
  ["steady", 3],
  ["improving", 0],
];

/** Detects plateaus, and tracks the planner's ideas. Its state is a fold over the run's records. */
export class PlateauTracker implements PlateauStatus {
  /** Nodes committed since the best one, except canceled ones. `options.patience` limits it. */
  nodesSinceBest = 0;
  nodesSincePlan = Infinity;
  readonly ideas: IdeaProgress[] = [];

  get phase(): SearchPhase {
    return PHASE_THRESHOLDS.find(([, threshold]) => this.nodesSinceBest >= threshold)![0];
  }

  addPlan({ ideas }: PlannerResult): void {
    this.nodesSincePlan = 0;
    for (const idea of ideas) this.ideas.push({ ...idea, pendingIterations: new Set(), attempts: [] });
  }

  /** A resume must not assign the idea of a recorded proposal again. */
  addProposal(iteration: number, ideaId: number | undefined): void {
    this.#findIdea(ideaId)?.pendingIterations.add(iteration);
  }

  addNode(node: SearchNode, isBest: boolean): void {
    const { selection, failure, ideaId, iteration } = node;
    const idea = this.#findIdea(ideaId);
    idea?.pendingIterations.delete(iteration);
    if (!failure?.isInfrastructureError) idea?.attempts.push(node);
    if (idea && isBest) idea.firstBestNode ??= node;
    if (isBest) this.nodesSinceBest = 0;
    if (!selection || failure?.kind === "cancelled") return;
    this.nodesSincePlan++;
    if (!isBest) this.nodesSinceBest++;
  }

  #findIdea(id: number | undefined): IdeaProgress | undefined {
    return id === undefined ? undefined : this.ideas[id - 1];
  }
}
