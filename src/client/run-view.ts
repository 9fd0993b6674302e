import type { EventOf, EventRecord, SearchEvent } from "../contract/events.js";
import type { FrontPoint } from "../contract/front.js";
import type { ResultNode } from "../contract/minimization.js";
import type { Idea, Plan } from "../contract/plan.js";
import type { ScoreMetric } from "../contract/request.js";
import { sortFront } from "../core/objectives.js";
import { describeFailureCause } from "./failure-cause.js";

/** The fields of a node's `expanded` event. The seed has only the required ones and `codeHash`. */
type NodeFields = Pick<EventOf<"expanded">, "nodeIndex" | "score" | "valid"> &
  Partial<Omit<EventOf<"expanded">, "type">>;

export interface RunViewNode extends NodeFields {
  depth: number;
  children: number[];
  evaluated?: EventOf<"evaluated">;
  /** The measured values, by criterion id. Absent for the seed. */
  values?: Record<string, number>;
  /** Whether the node became the best. Undefined for the seed. */
  accepted?: boolean;
  /** The run's token count and best score after this node was committed. */
  tokens: number;
  bestScore: number | null;
}

export interface FailureGroup {
  /** The reason of the group's first node. */
  reason: string;
  nodeIndexes: number[];
}

export interface GeneUsageStats {
  id: string;
  useCount: number;
  /** The number of nodes that scored higher than their parent. */
  successCount: number;
  /** The total increase of the run's best score by this gene's nodes. */
  gain: number;
  /** The successful node with the highest score. */
  bestNode?: RunViewNode;
}

export interface IdeaView extends Idea {
  /** The plan that proposed it, which has the planner's model and cost. */
  plan: Plan;
  /** The nodes that implement it, except canceled ones. */
  nodeIndexes: number[];
  /** "improved" if one of its nodes became the best, and "failed" if none is valid. */
  outcome: "untried" | "failed" | "no_gain" | "improved";
}

export interface IslandView {
  /** Keyed by `"<complexityBin>,<diversityBin>"`. */
  cells: Map<string, EventOf<"inserted">>;
  /** The number of migrants that were inserted, by destination island. */
  emigrantCounts: Map<number, number>;
}

/** The state of a run, reduced from its events. It is updated in place, so an event costs O(1). */
export class RunView {
  lastSequence = 0;
  expansionCount = 0;
  failureCount = 0;
  tokens = 0;
  /** The part of `tokens` that no server reported. */
  estimatedTokens = 0;
  cents = 0;
  started?: EventOf<"search_started">;
  /** A seed that fails has no score. */
  seed?: { score?: number; codeHash: string; values?: Record<string, number> };
  best?: { nodeIndex: number; score: number; codeHash: string };
  /** The node that the next `merged` event refers to. */
  lastExpanded?: EventOf<"expanded">;
  finished?: EventOf<"search_finished">;

  readonly hints: string[] = [];
  /** Indexed by `nodeIndex`. It ends with `resultNode`, if there is one. */
  readonly nodes: RunViewNode[] = [];
  /** The seed if it has a score, then each node that became the best and is not pruned. */
  bestNodes: RunViewNode[] = [];
  readonly genes = new Map<string, GeneUsageStats>();
  /** Each call to the planner, including those that gave no ideas. */
  readonly plans: Plan[] = [];
  readonly ideas = new Map<number, IdeaView>();
  readonly islands = new Map<number, IslandView>();
  readonly migrations: (EventOf<"migrated"> & { expansionCount: number })[] = [];
  readonly logs: (EventOf<"log"> & { sequence: number })[] = [];
  readonly #frontPoints = new Map<number, FrontPoint>();
  readonly #failureGroups = new Map<string, FailureGroup>();
  readonly #ungroupedFailures: EventOf<"merged">[] = [];

  /** With `totalsOnly`, the arrays and maps stay empty, so memory use is constant. */
  constructor(private readonly options: { totalsOnly?: boolean } = {}) {}

  static async fromBatches(batches: AsyncIterable<EventRecord[]> | EventRecord[][]): Promise<RunView> {
    const view = new RunView();
    for await (const batch of batches) for (const record of batch) view.applyRecord(record);
    return view;
  }

  applyRecord({ event, sequence }: EventRecord): void {
    this.lastSequence = sequence;
    if (this.finished) this.#withdrawResult();
    this.#updateTotals(event);
    if (!this.options.totalsOnly) this.#updateCollections(event);
  }

  /** Each failure is grouped once, on first access, since most consumers never need the groups. */
  get failureGroups(): ReadonlyMap<string, FailureGroup> {
    for (const event of this.#ungroupedFailures.splice(0)) this.#addFailure(event);
    return this.#failureGroups;
  }

  get resultNode(): ResultNode | undefined {
    return this.finished?.resultNode;
  }

  /** Empty unless the scorecard's aggregate is `pareto`. */
  get objectives(): ScoreMetric[] {
    return this.started?.objectives ?? [];
  }

  /** The Pareto front, best first in the first objective. Its points are verified once the run has finished. */
  get front(): FrontPoint[] {
    return this.finished?.front ?? sortFront(this.objectives, this.#frontPoints.values());
  }

  getParent({ parentIndex }: RunViewNode): RunViewNode | undefined {
    return parentIndex === undefined ? undefined : this.nodes[parentIndex];
  }

  /** Returns `node`, then its ancestors up to the seed. */
  getLineage(node: RunViewNode | undefined): RunViewNode[] {
    const lineage = [];
    for (let current = node; current; current = this.getParent(current)) lineage.push(current);
    return lineage;
  }

  /** Returns the nearest ancestor that has source code. An ancestor whose proposal failed has none. */
  getDiffBase(node: RunViewNode): RunViewNode | undefined {
    return this.getLineage(this.getParent(node)).find(({ codeHash }) => codeHash);
  }

  #updateTotals(event: SearchEvent): void {
    switch (event.type) {
      case "search_started":
        this.started = event;
        break;
      case "seeded": {
        const { baselineScore: score, codeHash } = event;
        this.seed = { score: score ?? undefined, codeHash, values: event.rawCriteria };
        if (score !== null) this.best = { nodeIndex: 0, score, codeHash };
        break;
      }
      case "expanded":
        this.lastExpanded = event;
        this.expansionCount = event.nodeIndex;
        if (!event.valid) this.failureCount++;
        break;
      case "merged": {
        const { nodeIndex, score, codeHash } = this.lastExpanded!;
        if (event.accepted) this.best = { nodeIndex, score: score!, codeHash: codeHash! };
        break;
      }
      case "cost":
        this.tokens = event.tokens;
        this.estimatedTokens = event.estimatedTokens ?? 0;
        this.cents = event.cents;
        break;
      case "log":
        if (event.plan) this.#addPlan(event.plan);
        if (event.steering?.action === "hint") this.hints.push(event.steering.text);
        else if (event.steering && event.steering.action !== "submit") this.best = event.steering.best;
        break;
      case "search_finished":
        this.finished = event;
        if (event.bestNodeIndex === null) this.best = undefined;
        else this.best = event.rescoredBest ?? this.best;
    }
  }

  #updateCollections(event: SearchEvent): void {
    if ("frontChange" in event && event.frontChange) {
      const { added, removedIndexes } = event.frontChange;
      for (const index of removedIndexes) this.#frontPoints.delete(index);
      this.#frontPoints.set(added.nodeIndex, added);
    }
    switch (event.type) {
      case "seeded": {
        const { baselineScore: score, codeHash } = event;
        this.#addNode({ nodeIndex: 0, depth: 0, valid: score !== null, score, codeHash });
        if (score !== null) this.bestNodes.push(this.nodes[0]!);
        break;
      }
      case "expanded":
        this.#addNode(event);
        this.nodes[event.parentIndex]!.children.push(event.nodeIndex);
        break;
      case "evaluated":
        Object.assign(this.nodes[event.nodeIndex]!, { evaluated: event, values: event.rawCriteria });
        break;
      case "merged": {
        const node = this.nodes[event.nodeIndex]!;
        node.accepted = event.accepted;
        if (event.category !== "cancelled") {
          this.#recordGeneUse(node);
          this.#recordIdeaAttempt(node);
        }
        if (!node.valid) this.#ungroupedFailures.push(event);
        if (!event.accepted) break;
        node.bestScore = node.score;
        this.bestNodes.push(node);
        break;
      }
      case "cost":
        if (this.nodes.length > 1) this.nodes.at(-1)!.tokens = event.tokens;
        break;
      case "inserted":
        this.#insertElite(event);
        break;
      case "migrated": {
        const { emigrantCounts } = this.#getOrCreateIsland(event.fromIsland);
        emigrantCounts.set(event.toIsland, (emigrantCounts.get(event.toIsland) ?? 0) + 1);
        this.migrations.push({ ...event, expansionCount: this.expansionCount });
        break;
      }
      case "log":
        this.logs.push({ ...event, sequence: this.lastSequence });
        if (event.steering?.action === "prune") this.#pruneNodes(event.steering.nodeIndexes);
        if (event.steering?.action === "reselect")
          this.bestNodes.push(this.nodes[event.steering.best!.nodeIndex]!);
        break;
      case "search_finished":
        if (event.resultNode) this.#addResultNode(event.resultNode);
    }
  }

  #pruneNodes(nodeIndexes: number[]): void {
    for (const index of nodeIndexes) {
      this.nodes[index]!.pruned = true;
      this.#frontPoints.delete(index);
    }
    this.bestNodes = this.bestNodes.filter(({ pruned }) => !pruned);
    for (const { cells } of this.islands.values())
      for (const [key, { nodeIndex }] of cells) if (this.nodes[nodeIndex]!.pruned) cells.delete(key);
  }

  #addResultNode({ rawCriteria: values, ...fields }: ResultNode): void {
    const parent = this.nodes[fields.parentIndex]!;
    parent.children.push(fields.nodeIndex);
    this.#addNode({ ...fields, depth: parent.depth + 1, valid: true, operator: "minimize" });
    this.nodes[fields.nodeIndex]!.values = values;
  }

  /** An event after `search_finished` belongs to a resume, whose next node takes the index of `resultNode`. */
  #withdrawResult(): void {
    if (this.resultNode && !this.options.totalsOnly) this.getParent(this.nodes.pop()!)!.children.pop();
    this.finished = undefined;
  }

  #addNode(fields: NodeFields & { depth: number }): void {
    const bestScore = this.best?.score ?? null;
    this.nodes[fields.nodeIndex] = { ...fields, children: [], tokens: this.tokens, bestScore };
  }

  #addPlan(plan: Plan): void {
    this.plans.push(plan);
    for (const idea of plan.ideas)
      this.ideas.set(idea.id, { ...idea, plan, nodeIndexes: [], outcome: "untried" });
  }

  #recordIdeaAttempt({ ideaId, nodeIndex, accepted, valid }: RunViewNode): void {
    const idea = this.ideas.get(ideaId!);
    if (!idea) return;
    idea.nodeIndexes.push(nodeIndex);
    if (accepted) idea.outcome = "improved";
    else if (idea.outcome === "untried" || idea.outcome === "failed")
      idea.outcome = valid ? "no_gain" : "failed";
  }

  /** An accepted node is a success even if its score equals its parent's: events omit the tie-break. */
  #recordGeneUse(node: RunViewNode): void {
    const { geneId: id, score, accepted } = node;
    if (id === undefined) return;
    if (!this.genes.has(id)) this.genes.set(id, { id, useCount: 0, successCount: 0, gain: 0 });
    const stats = this.genes.get(id)!;
    stats.useCount++;
    if (score === null || !(accepted || score > (this.getParent(node)!.score ?? -Infinity))) return;
    stats.successCount++;
    if (accepted) stats.gain += score - this.bestNodes.at(-1)!.score!;
    if (!stats.bestNode || score > stats.bestNode.score!) stats.bestNode = node;
  }

  #addFailure({ nodeIndex, category, reason: summary, rejectedBy }: EventOf<"merged">): void {
    const { reason, key: causeKey } = describeFailureCause(this.nodes[nodeIndex]!.error ?? summary);
    const key = `${category} ${rejectedBy ?? causeKey}`;
    if (!this.#failureGroups.has(key)) this.#failureGroups.set(key, { reason, nodeIndexes: [] });
    this.#failureGroups.get(key)!.nodeIndexes.push(nodeIndex);
  }

  /** With more than two feature dimensions, several elites map to one cell, which keeps the best. */
  #insertElite(event: EventOf<"inserted">): void {
    const { cells } = this.#getOrCreateIsland(event.island);
    const key = `${event.complexityBin},${event.diversityBin}`;
    const occupant = cells.get(key);
    if (!occupant || this.nodes[event.nodeIndex]!.score! >= this.nodes[occupant.nodeIndex]!.score!)
      cells.set(key, event);
  }

  #getOrCreateIsland(index: number): IslandView {
    if (!this.islands.has(index)) this.islands.set(index, { cells: new Map(), emigrantCounts: new Map() });
    return this.islands.get(index)!;
  }
}
