import type { Settings } from "../config/settings.js";
import type { Capsule, Gene, GeneCategory } from "../contract/genes.js";
import type { StrategyChoice } from "../core/node.js";
import type { ProposalContext } from "../core/proposer.js";
import type { ModelPool } from "../proposers/model/model-pool.js";
import type { Random } from "../util/random.js";
import { truncateMiddle } from "../util/text.js";
import { BUNDLED_GENES } from "./bundled.js";
import { type ChangeKindStats, recordChangeKind } from "./change-kinds.js";
import {
  attachCapsule,
  createGeneStats,
  type GeneText,
  type GeneWithStats,
  getSuppliedSource,
  recordOutcome,
  toGeneText,
} from "./gene.js";
import { chooseGene } from "./selection.js";
import { matchSignals, type SignalMask, toSignalMask } from "./signals.js";

/** The outcome of a node that was proposed with a strategy. */
export interface GeneUse extends StrategyChoice {
  node: number;
  /** The kind of change that the model made to the parent. */
  kind?: string;
  success: boolean;
}

/** The genes that a run can use, with their statistics. */
export interface GeneStore {
  /** The name of the library that persists it, if any. */
  library?: string;
  hasGene(id: string): boolean;
  /** Takes the arguments of `chooseGene` after its first. */
  selectGene(
    isAllowed: (gene: GeneWithStats) => boolean,
    category: GeneCategory,
    signals: SignalMask,
    random: Random,
    noGeneScore: number,
  ): GeneWithStats | undefined;
  /** Adds `gene` as learned, unless its id is in use. Returns its id, or that of a gene that it was merged into. */
  learnGene(gene: GeneText): string;
  /** Does no I/O. A resumed run passes its earlier uses again. */
  recordUses(uses: GeneUse[]): void;
  /** Writes the buffered uses now. */
  flushUses?(): void;
  refineGene?(context: ProposalContext, signal: AbortSignal): Promise<void>;
}

export interface GeneStoreOptions {
  /** Unique to the run, and stable across resumes. */
  runKey: string;
  modelPool: ModelPool;
  settings: Settings;
  warn(message: string): void;
}

/** The store of a run without a library. Its state is derived from the run's nodes, and is not persisted. */
export function createInMemoryGeneStore(
  suppliedGenes: SuppliedGenes,
  warn: (message: string) => void,
): GeneStore {
  const genes = createGenePool(suppliedGenes, warn);
  const kinds: ChangeKindStats = new Map();
  return {
    hasGene: (id) => genes.has(id),
    selectGene: (...criteria) => chooseGene(genes.values(), ...criteria),
    learnGene: (gene) => genes.getOrInsert(gene.id, createGeneStats(gene, "learned")).id,
    recordUses(uses) {
      for (const { geneId, kind, signals, success } of uses) {
        const gene = genes.get(geneId!);
        if (gene) recordOutcome(gene, success);
        const learned = kind && recordChangeKind(kinds, kind, toSignalMask(signals), success);
        if (learned && !genes.has(learned.id)) genes.set(learned.id, createGeneStats(learned, "learned"));
      }
    },
  };
}

/** Genes and capsules from a user. */
export interface SuppliedGenes {
  genes?: Gene[];
  capsules?: Capsule[];
}

/** The bundled genes and the supplied ones, which replace any of the same id. */
export function createGenePool(
  suppliedGenes: SuppliedGenes,
  warn: (message: string) => void,
): Map<string, GeneWithStats> {
  const pool = new Map(BUNDLED_GENES.map((gene) => [gene.id, createGeneStats(toGeneText(gene), "bundled")]));
  for (const gene of suppliedGenes.genes ?? [])
    pool.set(gene.id, createGeneStats(toGeneText(gene), getSuppliedSource(gene)));
  for (const { capsule, gene, trigger } of resolveCapsuleLinks(suppliedGenes, (id) => pool.has(id), warn))
    attachCapsule(pool.get(gene)!, capsule, trigger);
  return pool;
}

/** Warns about genes whose patterns and capsules match no signal, since they are never selected. */
export function warnAboutUnmatchedGenes(suppliedGenes: SuppliedGenes, warn: (message: string) => void): void {
  const { genes = [], capsules = [] } = suppliedGenes;
  const triggeredIds = new Set(
    capsules.filter(({ trigger = [] }) => matchSignals(trigger)).flatMap(getCapsuleGeneIds),
  );
  const ids = genes
    .filter(
      ({ id, signals_match = [] }) =>
        signals_match.length > 0 && !matchSignals(signals_match) && !triggeredIds.has(id),
    )
    .map(({ id }) => id);
  if (ids.length > 0)
    warn(
      `These genes match no signal, such as error, timeout or plateau, so no run uses them: ${truncateMiddle(ids.join(", "), 300)}.`,
    );
}

/** The membership of a gene in a capsule. */
interface CapsuleLink {
  capsule: string;
  gene: string;
  trigger: string[];
}

/** Skips references to unknown genes, and warns about capsules that have one, or that name no gene. */
export function resolveCapsuleLinks(
  { capsules = [] }: SuppliedGenes,
  isKnown: (id: string) => boolean,
  warn: (message: string) => void,
): CapsuleLink[] {
  const unresolvedIds: string[] = [];
  const links = capsules.flatMap((suppliedCapsule) => {
    const [{ id: capsule, trigger = [] }, geneIds] = [suppliedCapsule, getCapsuleGeneIds(suppliedCapsule)];
    if (geneIds.length === 0 || !geneIds.every(isKnown)) unresolvedIds.push(capsule);
    return geneIds.filter(isKnown).map((gene) => ({ capsule, gene, trigger }));
  });
  if (unresolvedIds.length > 0)
    warn(
      `These capsules name a gene that is not known, or none: ${truncateMiddle(unresolvedIds.join(", "), 300)}.`,
    );
  return links;
}

function getCapsuleGeneIds({ gene, genes = [] }: Capsule): string[] {
  return gene ? [gene, ...genes] : genes;
}
