import type { ChangeKindStats } from "../change-kinds.js";
import {
  createGeneStats,
  type GeneSource,
  type GeneText,
  type GeneWithStats,
  getSuccessRate,
  getUseCount,
  isPromoted,
  type OutcomeCounts,
} from "../gene.js";
import type { SignalMask } from "../signals.js";

const INACTIVITY_TIMEOUT_MS = 60 * 86_400_000;
/** The number of uses after which a success rate is significant. */
const MIN_USES_FOR_RATE = 10;
const FAILING_RATE = 0.3;
const MAX_HISTORY = 20;

/** A gene in a library. */
export interface StoredGene extends GeneWithStats {
  /** The id of the gene that it was split from, or else its own. */
  familyId: string;
  /** The ids of the genes that were merged into it or split from it. */
  relatedIds: string[];
  /** Outcome counts by the primary signal of each use. */
  outcomesBySignal: Map<SignalMask, OutcomeCounts>;
  /** Reset by a success or a refinement. */
  consecutiveFailures: number;
  /** The time at which it was last used, added or reactivated. */
  activeAt: number;
  /** The run that is refining it. */
  claim?: { run: string; at: number };
  history: { at: number; what: string }[];
}

/** Plain data, so that it can be cloned and serialized. */
export interface GeneLibraryState {
  genes: Map<string, StoredGene>;
  /** The target's id by the id of each merged gene. */
  mergedInto: Map<string, string>;
  /** The latest source and text hash, by gene id. */
  supplied: Map<string, { source: GeneSource; hash: string }>;
  /** Gene ids by MinHash sketch. */
  sketches: Map<number, string[]>;
  kinds: ChangeKindStats;
  /** The index of each run's last logged node. A run logs its nodes in order. */
  lastNodeByRun: Map<string, number>;

  pendingRefinement: Set<StoredGene>;
  /** The counts over all genes. */
  total: OutcomeCounts;
  refinementTokens: number;
  damagedLines: number;
}

export type GeneStatus = "active" | "promoted" | "received" | "dormant";

export function createLibraryState(): GeneLibraryState {
  return {
    ...{ genes: new Map(), mergedInto: new Map(), supplied: new Map(), sketches: new Map() },
    ...{ kinds: new Map(), lastNodeByRun: new Map(), pendingRefinement: new Set() },
    ...{ total: { successes: 0, failures: 0 }, refinementTokens: 0, damagedLines: 0 },
  };
}

/** Inserts a gene, replacing any with the same id. `what` is its first history entry. */
export function insertGene(
  state: GeneLibraryState,
  text: GeneText,
  source: GeneSource,
  at: number,
  what: string,
): StoredGene {
  const libraryFields = {
    familyId: text.id,
    relatedIds: [],
    outcomesBySignal: new Map(),
    consecutiveFailures: 0,
  };
  const gene = Object.assign(createGeneStats(text, source), libraryFields, {
    activeAt: at,
    history: [{ at, what }],
  });
  const previous = state.genes.get(text.id);
  if (previous) removeDerivedGenes(state, previous);
  state.mergedInto.delete(text.id);
  state.supplied.delete(text.id);
  state.genes.set(text.id, gene);
  return gene;
}

/** Removes the copies that were split from `gene`, and lets the genes that were merged into it be added again. */
function removeDerivedGenes(state: GeneLibraryState, gene: StoredGene): void {
  state.pendingRefinement.delete(gene);
  for (const id of gene.relatedIds) {
    if (state.mergedInto.get(id) === gene.id) state.mergedInto.delete(id);
    const copy = state.genes.get(id);
    if (copy?.source !== "split") continue;
    state.pendingRefinement.delete(copy);
    state.genes.delete(id);
  }
}

/** A pulled gene without a local success does not reserve its id. */
export function isGeneIdInUse(state: GeneLibraryState, id: string): boolean {
  return findGene(state, id)?.isReceived === false;
}

/** Returns the gene with this `id`, or the one that it was merged into. */
export function findGene({ genes, mergedInto }: GeneLibraryState, id: string): StoredGene | undefined {
  let currentId = id;
  while (mergedInto.has(currentId)) currentId = mergedInto.get(currentId)!;
  return genes.get(currentId);
}

export function appendHistory(gene: StoredGene, at: number, what: string): void {
  gene.history = [...gene.history.slice(1 - MAX_HISTORY), { at, what }];
}

export function getGeneStatus(state: GeneLibraryState, gene: StoredGene, now: number): GeneStatus {
  if (isInactive(state, gene, now)) return "dormant";
  if (gene.isReceived) return "received";
  return isPromoted(gene) ? "promoted" : "active";
}

export function isInactive(state: GeneLibraryState, gene: StoredGene, now: number): boolean {
  return now - gene.activeAt >= INACTIVITY_TIMEOUT_MS || hasLowSuccessRate(state, gene);
}

export function hasLowSuccessRate({ total }: GeneLibraryState, gene: StoredGene): boolean {
  return (
    getUseCount(gene) >= MIN_USES_FOR_RATE &&
    getSuccessRate(gene) < Math.min(FAILING_RATE, getSuccessRate(total))
  );
}
