import type { Operator } from "../contract/events.js";
import type { GeneCategory } from "../contract/genes.js";
import type { Tuning } from "../contract/plan.js";
import type { FailureCause } from "./failure.js";
import type { Usage } from "./model.js";

export interface Fitness {
  score: number;
  /** The amount that clipping removed from `score` (negative below 0). It only breaks ties. */
  clippedAmount: number;
  /** The last stage of the evaluator's own cascade that ran. A later stage outranks any score of an earlier one. */
  stage?: number;
}

/** Sorts in ascending order, with undefined (a node that is not valid) first. */
export function compareFitness(a: Fitness | undefined, b: Fitness | undefined): number {
  if (!a || !b) return Number(Boolean(a)) - Number(Boolean(b));
  return (a.stage ?? 0) - (b.stage ?? 0) || a.score - b.score || a.clippedAmount - b.clippedAmount;
}

export interface ParentSelection {
  parent: number;
  /** The indexes of other nodes to show in the prompt. */
  inspirations?: number[];
}

/** The strategy that a model was told to apply, and the signals that selected it. */
export interface StrategyChoice {
  category: GeneCategory;
  signals: string[];
  /** Absent if no gene of `category` matched. */
  geneId?: string;
  /** The index of the node whose fitness the result must exceed to count as a success. */
  rival: number;
  /** The gene library that records the outcome. */
  library?: string;
}

/** How a candidate was produced. */
export interface ProposalOrigin {
  operator?: Operator;
  model?: string;
  /** The index of the node whose candidate the model was shown instead of the parent's. */
  base?: number;
  strategy?: StrategyChoice;
  /** The planner's idea that the model was told to implement. */
  ideaId?: number;
}

export function getProposalOrigin({
  operator,
  model,
  base,
  strategy,
  ideaId,
}: ProposalOrigin): ProposalOrigin {
  return { operator, model, base, strategy, ideaId };
}

/** The fields that a node copies from its proposal. */
export interface ProposalMetadata extends ProposalOrigin {
  /** A one-line description of the change. */
  summary?: string;
  /** The model's rating of its own proposal, from 1 to 10. */
  selfRating?: number;
  /** On a node, the total for its proposal and repairs. */
  usage?: Usage;
  tuning?: Tuning;
  /** Small JSON state for the proposer's own use. */
  memo?: unknown;
}

/** A candidate in the run's `CandidateStore`. */
export interface CandidateReference {
  codeHash: string;
  /** The total length of its files. */
  codeChars: number;
}

export interface NodeFailure extends FailureCause {
  /** One line without held-out data, so that a model may see it. */
  errorSummary: string;
  /** The failure says nothing about the proposal: it was canceled, or a model or a judge was unavailable. */
  isInfrastructureError?: boolean;
  /** The id of the violated constraint. */
  rejectedBy?: string;
}

interface ValidOutcome extends CandidateReference {
  status: "valid";
  fitness: Fitness;
  /** Raw metric values by name, including the feature dimensions. */
  values: Record<string, number>;
  /** Normalized values by criterion id. */
  criteria: Record<string, number>;
  rolloutScore?: number;
  failure?: undefined;
}

/** The candidate failed its evaluation, violated a constraint, or was canceled before it was scored. */
interface InvalidOutcome extends CandidateReference {
  status: "invalid";
  failure: NodeFailure;
  /** Set if the evaluation succeeded and a constraint was violated. */
  values?: Record<string, number>;
  fitness?: undefined;
}

interface NoCandidateOutcome {
  status: "no_candidate";
  failure: NodeFailure;
  codeHash?: undefined;
  codeChars?: undefined;
  values?: undefined;
  fitness?: undefined;
}

/** The `undefined` members let a caller read `fitness`, `failure` or `codeHash` without narrowing first. */
export type NodeOutcome = ValidOutcome | InvalidOutcome | NoCandidateOutcome;

interface NodePosition {
  /** Nodes are committed in index order. The seed is 0. */
  index: number;
  iteration: number;
  depth: number;
  /** `worker` and `selection` are absent for the seed. */
  worker?: number;
  selection?: ParentSelection;
  /** It is never a parent, an example or the result. A prune sets this on nodes that are already committed. */
  isPruned?: boolean;
  /** Its values on the engine's feature dimensions, if `Engine.computeCoordinates` has given them. */
  coordinates?: number[];
}

/** A node of the search tree. It has no diagnostics of held-out shards, so proposers may read all of it. */
export type SearchNode<Outcome extends NodeOutcome = NodeOutcome> = NodePosition & ProposalMetadata & Outcome;
export type ValidNode = SearchNode<ValidOutcome>;

/** Returns the index of the node whose candidate was changed, or undefined for the seed. */
export function getBaseIndex({ base, selection, operator }: SearchNode): number | undefined {
  return operator === "draft" ? 0 : (base ?? selection?.parent);
}

/** The form in which summaries and events name a valid node. */
export function toNodeReference({ index, fitness, codeHash }: ValidNode): {
  nodeIndex: number;
  score: number;
  codeHash: string;
} {
  return { nodeIndex: index, score: fitness.score, codeHash };
}
