import type { FrontChange } from "../contract/front.js";
import type { Minimization } from "../contract/minimization.js";
import type { ModelCost, RunMetadata, RunSummary } from "../contract/summary.js";
import type { EvaluationResult, ShardRole } from "../core/domain.js";
import { addUsage, NO_USAGE, type Usage } from "../core/model.js";
import { type ParentSelection, type SearchNode, toNodeReference, type ValidNode } from "../core/node.js";
import type { Journal } from "../storage/journal.js";
import { readRecords } from "../storage/migrations.js";
import type {
  RecordOf,
  RunResult,
  StoredProposal,
  TimestampedRecord,
  VerifiedResult,
} from "../storage/records.js";
import { createRecordValidator } from "./events.js";
import { ParetoFront } from "./front/pareto-front.js";
import { PlateauTracker } from "./plateau.js";
import { listPrunableHashes } from "./steering/pruning.js";

/** An expansion that has been dispatched and not yet committed. */
export interface Expansion {
  iteration: number;
  worker: number;
  selection: ParentSelection;
  /** The first proposal, then any repairs. */
  proposals: StoredProposal[];
}

/** The state of a run: a fold over its records. */
export class RunState {
  started: (RecordOf<"started"> & { at: number }) | undefined;
  seeded: RecordOf<"seeded"> | undefined;
  isolation: RecordOf<"isolated"> | undefined;
  /** Whether `best` was scored before `isolation` was selected. */
  isBestUnconfirmed = false;
  /** Set once any evaluation has run under `--sandbox none`. */
  unsandboxed: true | undefined;
  /** A resume resets it to undefined. */
  result: RunResult | undefined;
  expansions = 0;
  metadata: RunMetadata = {};
  readonly nodes: SearchNode[] = [];
  /** By iteration: the canceled expansions whose proposals it reuses. */
  readonly inheritedIterations = new Map<number, number[]>();
  /** Dispatches and commits in order. Replaying them rebuilds an engine. */
  readonly steps: (ParentSelection | SearchNode)[] = [];
  best: ValidNode | undefined;
  /** Set if the scorecard's aggregate is `pareto`. */
  front: ParetoFront | undefined;
  /** The minimal patch of `best`, if that differs from it. It is not in `nodes`. Read it with `getResultNode`. */
  resultNode: ValidNode | undefined;
  /** A resume resets it and `resultNode` to undefined. */
  minimization: Minimization | undefined;
  /** It outlasts a resume, which reuses it if the best node stays the same. */
  lastMinimized: RecordOf<"minimized"> | undefined;
  /** Each node that has been the best and is not pruned, oldest first. */
  bestHistory: ValidNode[] = [];
  readonly hints: string[] = [];
  readonly submittedIterations: number[] = [];
  hasPrunedNodes = false;
  /** The candidates of the nodes that prunes named. A later node with one of them is pruned too. */
  readonly prunedHashes = new Set<string | undefined>();
  /** The first full error message for each `errorSummary` of a child node. */
  readonly errorsBySummary = new Map<string, string>();
  readonly plateau = new PlateauTracker();
  readonly inFlight = new Map<number, Expansion>();
  /** Canceled expansions with a billed candidate that was never scored, by iteration. */
  readonly interrupted = new Map<number, Expansion>();
  dispatchedCount = 0;
  usage = NO_USAGE;
  /** The parts of `usage`, by purpose and model. */
  readonly costByModel = new Map<string, ModelCost>();
  /** The usage in the last `cost` event. */
  reportedUsage = NO_USAGE;
  sequence = 0;
  updatedAt = 0;
  /** Time spent running, up to the last record. */
  activeMs = 0;
  /** The nodes whose candidate file this execution has found missing or corrupted. It is not part of the fold. */
  readonly corruptedNodeIndexes = new Set<number>();
  /** Whether repeated evaluations of one candidate have had different scores. */
  isNoisy = false;
  readonly confirmedHashes = new Set<string>();
  /** By the hash of the verified candidate. */
  readonly verifiedResults = new Map<string, VerifiedResult>();
  readonly #evaluations: Record<ShardRole, Map<string, EvaluationResult>> = {
    rollout: new Map(),
    gate: new Map(),
    test: new Map(),
  };
  /** The evaluations that were made in `isolation.mode`. */
  readonly isolatedResults = new WeakSet<EvaluationResult>();
  readonly #children: SearchNode[][] = [];
  readonly #nearestAncestorsWithCode: SearchNode[] = [];

  apply(record: TimestampedRecord): void {
    if (record.type !== "started" && record.type !== "resumed") {
      this.activeMs += Math.max(0, record.at - this.updatedAt);
    }
    this.updatedAt = record.at;
    this.#reduce(record);
    this.sequence = record.sequence;
  }

  getEvaluation(codeHash: string, role: ShardRole): EvaluationResult | undefined {
    return this.#evaluations[role].get(codeHash);
  }

  /** The number of expansions before `iteration`, other than submissions. */
  countProposedBefore(iteration: number): number {
    return iteration - 1 - this.submittedIterations.filter((each) => each < iteration).length;
  }

  /** Unlike `nodes`, it includes `resultNode`. */
  findNode(index: number): SearchNode | undefined {
    return this.resultNode?.index === index ? this.resultNode : this.nodes[index];
  }

  getChildren(index: number): readonly SearchNode[] {
    return this.#children[index] ?? [];
  }

  /** Returns node `index` if it has a candidate, or else its nearest ancestor that has one. */
  getNearestAncestorWithCode(index: number): SearchNode {
    return this.#nearestAncestorsWithCode[index]!;
  }

  #reduce(record: TimestampedRecord): void {
    switch (record.type) {
      case "started":
        [this.started, this.expansions] = [record, record.expansions];
        this.metadata = { ...record.metadata };
        this.#resetFront(record.metadata);
        return;
      case "resumed":
        [this.result, this.expansions] = [undefined, record.expansions];
        [this.resultNode, this.minimization] = [undefined, undefined];
        this.metadata = { ...this.metadata, ...record.metadata };
        // Without a seed node, a resume may have a different fingerprint.
        if (this.seeded) return;
        this.#evaluations.gate.clear();
        this.#resetFront(record.metadata);
        return;
      case "isolated":
        this.isolation = record;
        this.isBestUnconfirmed = this.best !== undefined && record.mode !== "shared";
        return;
      case "rescored":
        [this.best, this.isBestUnconfirmed] = [record.best, false];
        this.bestHistory = record.best ? [record.best] : [];
        return;
      case "minimized":
        [this.lastMinimized, this.resultNode, this.minimization] = [record, record.node, record.minimization];
        return;
      case "hinted":
        this.hints.push(record.text);
        return;
      case "pruned":
        this.#pruneBranch(record);
        return;
      case "reselected":
        this.#setBest(record.best);
        return;
      case "readmitted":
        this.front?.applyChange(record.frontChange);
        return;
      case "evaluated":
        if (record.isolated) this.isolatedResults.add(record.result);
        if (record.result.ok || !record.result.isInfrastructureError) {
          this.#evaluations[record.role].set(record.codeHash, record.result);
        }
        this.unsandboxed ??= record.result.unsandboxed;
        if (record.noisy) this.isNoisy = true;
        if (record.confirmed) this.confirmedHashes.add(record.codeHash);
        this.#addCost("judge", record.result);
        return;
      case "seeded":
        this.seeded = record;
        this.isNoisy ||= record.spread > 0;
        this.#addNode(record.node, true, record.frontChange);
        return;
      case "dispatched": {
        const { iteration, worker, selection, inherits = 0 } = record;
        const proposals = this.interrupted.get(inherits)?.proposals ?? [];
        this.interrupted.delete(inherits);
        if (inherits)
          this.inheritedIterations.set(iteration, [
            inherits,
            ...(this.inheritedIterations.get(inherits) ?? []),
          ]);
        this.inFlight.set(iteration, { iteration, worker, selection, proposals });
        this.dispatchedCount = iteration;
        this.steps.push(selection);
        return;
      }
      case "proposed":
        this.inFlight.get(record.iteration)?.proposals.push(record.proposal);
        this.plateau.addProposal(record.iteration, record.proposal.ideaId);
        if (record.proposal.operator === "submit") this.submittedIterations.push(record.iteration);
        this.#addCost("propose", record.proposal);
        return;
      case "verified":
        this.verifiedResults.set(record.codeHash, record.result);
        return;
      case "planned":
        this.plateau.addPlan(record);
        this.#addCost("plan", record);
        return;
      case "spent":
        this.#addCost("other", record);
        return;
      case "committed": {
        const { iteration, failure, codeHash } = record.node;
        if (failure) this.errorsBySummary.getOrInsert(failure.errorSummary, record.error!);
        if (failure?.kind === "cancelled" && codeHash && !record.node.isPruned) {
          this.interrupted.set(iteration, this.inFlight.get(iteration)!);
        }
        this.inFlight.delete(iteration);
        this.reportedUsage = record.cost;
        this.#addNode(record.node, record.accepted, record.frontChange);
        return;
      }
      case "finished":
        [this.result, this.reportedUsage] = [record.result, this.usage];
        return;
      case "log":
      case "lost":
        return;
    }
  }

  #addCost(purpose: ModelCost["purpose"], { model, usage }: { model?: string; usage?: Usage }): void {
    if (!usage?.tokens && !usage?.cents) return;
    this.usage = addUsage(this.usage, usage);
    const key = `${purpose} ${model}`;
    this.costByModel.set(key, { purpose, model, ...addUsage(usage, this.costByModel.get(key)) });
  }

  #resetFront({ objectives }: RunMetadata = {}): void {
    this.front = objectives && new ParetoFront(objectives);
  }

  #setBest(node: ValidNode): void {
    this.best = node;
    this.bestHistory.push(node);
  }

  #pruneBranch({ nodeIndex, nodeIndexes, best }: RecordOf<"pruned">): void {
    const { nodes } = this;
    this.hasPrunedNodes = true;
    this.front?.removeNodes(nodeIndexes);
    for (const codeHash of listPrunableHashes(nodes, nodeIndex)) this.prunedHashes.add(codeHash);
    for (const index of nodeIndexes) {
      nodes[index]!.isPruned = true;
      this.interrupted.delete(nodes[index]!.iteration);
    }
    this.bestHistory = this.bestHistory.filter(({ index }) => !nodes[index]!.isPruned);
    this.best = best && this.bestHistory.at(-1);
  }

  #addNode(node: SearchNode, isAccepted: boolean, frontChange: FrontChange | undefined): void {
    const parent = node.selection?.parent;
    this.nodes.push(node);
    this.steps.push(node);
    this.#nearestAncestorsWithCode.push(
      node.status === "no_candidate" ? this.getNearestAncestorWithCode(parent!) : node,
    );
    const isBest = isAccepted && node.status === "valid";
    if (isBest) this.#setBest(node);
    if (frontChange) this.front?.applyChange(frontChange);
    this.plateau.addNode(node, isBest || frontChange !== undefined);
    if (parent === undefined) return;
    this.#children[parent] ??= [];
    this.#children[parent].push(node);
  }
}

/** Folds the records before any damage. A proposal whose candidate is in `corruptedHashes` counts as damage. */
export async function restoreState(
  journal: Journal<TimestampedRecord>,
  corruptedHashes?: ReadonlySet<string>,
): Promise<RunState> {
  const state = new RunState();
  const validator = createRecordValidator();
  const findError = (record: TimestampedRecord): string | undefined =>
    record.type === "proposed" && corruptedHashes?.has(record.proposal.codeHash!)
      ? `names the candidate ${record.proposal.codeHash}, whose file is missing or corrupted`
      : validator.findError(record);
  for await (const { entries } of readRecords(journal, false, 0, findError)) {
    for (const record of entries) state.apply(record);
  }
  return state;
}

/** Requires the `started` record. `unfinishedStatus` applies if the run has no result. */
export function summarizeRun(state: RunState, unfinishedStatus: "running" | "interrupted"): RunSummary {
  const { started, result, best } = state;
  const { searchId, engine, language, suffix, axes, at } = started!;
  return {
    searchId,
    status: result?.status ?? unfinishedStatus,
    engine,
    language,
    suffix,
    axes,
    ...state.metadata,
    createdAt: new Date(at).toISOString(),
    updatedAt: new Date(state.updatedAt).toISOString(),
    expansionsPlanned: state.expansions,
    candidates: state.nodes.length,
    lastSequence: state.sequence,
    baselineScore: state.seeded?.score,
    baselineValues: state.nodes[0]?.values,
    best: best && toNodeReference(best),
    resultNode: result?.resultNode,
    minimization: result?.minimization,
    objectives: state.front?.objectives,
    front: result?.front ?? state.front?.getSortedPoints(),
    cost: state.usage,
    costByModel: state.costByModel.size > 0 ? [...state.costByModel.values()] : undefined,
    stopReason: result?.stopReason,
    bestTestScore: result?.bestTestScore,
    seedTestScore: result?.seedTestScore,
    verification: result?.verification,
    isolation: state.isolation?.mode,
    unsandboxed: state.unsandboxed,
  };
}
