import type { IsolationMode } from "../contract/isolation.js";
import type { Idea } from "../contract/plan.js";
import type { TranscriptEntry } from "../contract/summary.js";
import type { Random } from "../util/random.js";
import type { Candidate } from "./candidate.js";
import type { FailureKind } from "./failure.js";
import type { Usage } from "./model.js";
import type { ProposalMetadata, ProposalOrigin, SearchNode, StrategyChoice } from "./node.js";

export type ProgramNode = SearchNode & { candidate: Candidate };

/** Determined by the number of nodes since the best one. The values are also gene signals. */
export type SearchPhase = "improving" | "steady" | "plateau" | "long_plateau";

export interface IdeaProgress extends Idea {
  /** The expansions in flight that implement it. A proposer adds its own, so that concurrent ones take other ideas. */
  pendingIterations: Set<number>;
  /** Its committed nodes, except those with an infrastructure error. */
  attempts: SearchNode[];
  /** Its first node that became the best. */
  firstBestNode?: SearchNode;
}

/** A live view of the run's progress. */
export interface PlateauStatus {
  readonly phase: SearchPhase;
  /** `Infinity` before the first plan. */
  readonly nodesSincePlan: number;
  /** All ideas of the run, in the order of their ids. */
  readonly ideas: readonly IdeaProgress[];
}

/** The outcome of one call to the planner. */
export interface PlannerResult {
  ideas: Idea[];
  /** The index of the node that the planner was shown. */
  base: number;
  model?: string;
  usage: Usage;
  /** Why `ideas` is empty, if it is. */
  error?: string;
}

/** A candidate's result on one visible case. */
export interface CaseResult {
  id: number;
  /** Absent if the case failed. */
  values?: Record<string, number>;
  diagnostics?: string;
}

/** What a prompt tells about a candidate, in addition to its diagnostics. It has no held-out data. */
export interface ProgramAnalysis {
  /** The wall time of its evaluation. */
  seconds?: number;
  /** Worst first. */
  worstCases?: CaseResult[];
  profile?: string;
}

export interface ProposalContext {
  iteration: number;
  /** Derived from the run's seed and the iteration. */
  random: Random;
  /** If the selected node has no candidate, its nearest ancestor that has one. */
  parent: ProgramNode;
  /** Returns the diagnostics of `other` or the parent. The first call for a candidate may cost an evaluation. */
  getFeedback(other?: ProgramNode): Promise<string | undefined>;
  /** The first call for a candidate may cost evaluations: a profile, and about `maxSeconds` for its worst cases. */
  analyzeProgram?(node: ProgramNode, maxSeconds: number): Promise<ProgramAnalysis>;
  /** Returns one line of an invalid node's error, if a model may see it. It may cost `maxSeconds`. */
  getFailureDetail?(node: SearchNode, maxSeconds: number): Promise<string | undefined>;
  /** The mode in which scores are confirmed, if the domain has any. */
  isolationMode?: IsolationMode;
  /** The parent's committed children, oldest first. There can be thousands, so read from the end. */
  siblings: readonly SearchNode[];
  best: SearchNode | undefined;
  plateau: PlateauStatus;
  /** Other candidates that the engine selected as examples. */
  inspirations: ProgramNode[];
  /** The user's hints, oldest first. Every prompt shows them. */
  hints?: readonly string[];
  /** All committed nodes, by index. It is append-only, so a proposer can process it incrementally. */
  nodes: readonly SearchNode[];
  /** The node at `index` must have a candidate. */
  getProgram(index: number): ProgramNode;
  /** Returns this context with node `index` as `parent`, and that node's siblings and feedback. */
  withParent(index: number): ProposalContext;
  /** Journals the ideas, adds them to `plateau`, and adds the call to the run's cost. */
  recordPlan(result: PlannerResult): void;
  /** Emits a `log` event. */
  warn(message: string): void;
  /** Stores a model call or an agent's session with this expansion's node. */
  recordTranscript?(entry: TranscriptEntry): void;
  /** Adds the usage of a model call that is not part of the proposal to the run's cost. */
  recordUsage(usage: Usage): void;
  /** Each amount is `Infinity` if the run has no such budget. */
  getRemainingBudget?(): Usage;
}

export type Proposal = ProposalMetadata & {
  /** If true, a failure of this proposal is not repaired. */
  final?: boolean;
} & (
    | { candidate: Candidate }
    | {
        kind: FailureKind;
        error: string;
        /** Set if a repair could help: the explanation for its prompt. */
        diagnosis?: string;
        /** No model responded. */
        isInfrastructureError?: boolean;
      }
  );

export interface FailedAttempt extends ProposalOrigin {
  /** The first proposal's. */
  summary?: string;
  /** The latest candidate of this expansion, if any, and its error. */
  scored?: { candidate: Candidate; error: string };
  /** Set if the last proposal had no candidate. */
  diagnosis?: string;
  /** The number of this expansion's proposals that had no candidate. */
  unusableProposalCount: number;
}

/** A failed proposal is returned as a value. The methods reject only on abort, or with a `FatalRunError`. */
export interface Proposer {
  propose(context: ProposalContext, signal: AbortSignal): Promise<Proposal>;
  repair?(context: ProposalContext, attempt: FailedAttempt, signal: AbortSignal): Promise<Proposal>;
  /** Called with all nodes when a run starts or resumes, and again after each commit. */
  onNodeCommitted?(nodes: readonly SearchNode[], ideas: readonly IdeaProgress[]): void;
  /** Tunes this proposer's candidates, under `options.tune_time_ratio`. */
  tuner?: Proposer;
  /** Awaited before the run's result is recorded. */
  [Symbol.asyncDispose]?(): Promise<void>;
}

/** Selects the strategy for a model's next proposal. `text` is its section of the prompt. */
export interface StrategySelector extends Pick<Proposer, "onNodeCommitted" | typeof Symbol.asyncDispose> {
  selectStrategy(
    context: ProposalContext,
    signal: AbortSignal,
  ): Promise<{ choice: StrategyChoice; text?: string }>;
}
