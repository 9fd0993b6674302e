import type { GeneConfig } from "../config/run-config.js";
import type { GeneCategory } from "../contract/genes.js";
import { compareFitness, type SearchNode } from "../core/node.js";
import type { SearchPhase, StrategySelector } from "../core/proposer.js";
import { truncateMiddle } from "../util/text.js";
import { classifyChange, extractCodeWords } from "./change-kinds.js";
import {
  createOutcomeStats,
  formatGenePrompt,
  type GeneWithStats,
  isPromoted,
  recordOutcome,
  toIdeaGene,
} from "./gene.js";
import { chooseCategory } from "./selection.js";
import {
  FAILURE_MASK,
  getFailureSignals,
  INVALID_PARENT_MASK,
  PLATEAU_MASK,
  type SignalMask,
  toSignalMask,
  toSignalNames,
} from "./signals.js";
import {
  createInMemoryGeneStore,
  type GeneStore,
  type GeneStoreOptions,
  type GeneUse,
  warnAboutUnmatchedGenes,
} from "./store.js";

/** Samples a category from the run's signals, then a gene of it. Returns undefined if `config.strategy` is "off". */
export async function openGeneStrategySelector(
  config: GeneConfig,
  seedSource: string,
  options: GeneStoreOptions,
): Promise<StrategySelector | undefined> {
  const { strategy, libraryName } = config;
  if (strategy === "off") return undefined;
  warnAboutUnmatchedGenes(config, options.warn);
  const store = libraryName
    ? await (await import("./library/store.js")).openLibraryGeneStore(libraryName, config, options)
    : createInMemoryGeneStore(config, options.warn);
  const tracker = new SignalTracker(seedSource);
  /** The outcomes of proposals without a gene, which a gene must beat under "auto". */
  const noGeneStats = {
    repair: createOutcomeStats(),
    optimize: createOutcomeStats(),
    innovate: createOutcomeStats(),
  };
  /** By gene id: the node of this run that its idea made the best. */
  const ideaBestNodes = new Map<string, SearchNode>();
  let isInitialized = false;
  return {
    onNodeCommitted(nodes, ideas) {
      for (const { index, ideaId } of nodes.slice(tracker.processedCount)) {
        const idea = ideaId === undefined ? undefined : ideas[ideaId - 1];
        if (idea?.firstBestNode?.index === index)
          ideaBestNodes.set(store.learnGene(toIdeaGene(idea)), idea.firstBestNode);
      }
      const uses = tracker.processNodes(nodes);
      for (const { geneId, category, success } of uses)
        if (!geneId) recordOutcome(noGeneStats[category], success);
      store.recordUses(uses);
      if (isInitialized) return;
      isInitialized = true;
      // The uses of earlier executions may recreate learned genes, which must not be reported as missing.
      store.flushUses?.();
      const warning = describeMissingGenes(uses, store);
      if (warning) options.warn(warning);
    },

    async selectStrategy(context, signal) {
      await store.refineGene?.(context, signal);
      const { parent, plateau, random } = context;
      const signals = tracker.getSignals(parent, plateau.phase);
      const category = chooseCategory(strategy, signals, tracker.getExcludedCategory(signals), random);
      const isAllowed = (gene: GeneWithStats): boolean => {
        const ideaBestNode = ideaBestNodes.get(gene.id);
        // A parent that is at least as good usually has the idea already.
        if (ideaBestNode) return compareFitness(parent.fitness, ideaBestNode.fitness) < 0;
        return (
          strategy !== "auto" ||
          gene.source !== "bundled" ||
          isPromoted(gene) ||
          (gene.triggers & signals) !== 0
        );
      };
      const noGeneScore = strategy === "auto" ? noGeneStats[category].confidence : 0;
      const gene = store.selectGene(isAllowed, category, signals, random, noGeneScore);
      return {
        text: gene && formatGenePrompt(gene),
        choice: {
          category,
          signals: toSignalNames(signals),
          geneId: gene?.id,
          rival: parent.index,
          library: store.library,
        },
      };
    },

    [Symbol.asyncDispose]: async () => store.flushUses?.(),
  };
}

/** Returns a warning if a resumed run lacks the library or the genes of its `earlierUses`. */
function describeMissingGenes(earlierUses: GeneUse[], store: GeneStore): string | undefined {
  const library = earlierUses.at(-1)?.library;
  if (library && library !== store.library)
    return `This run used the gene library ${library}, and now continues without it. To keep it, resume with options.gene_library or --gene-library ${library}.`;
  const usedIds = new Set(earlierUses.flatMap(({ geneId }) => geneId ?? []));
  const missingIds = [...usedIds].filter((id) => !store.hasGene(id));
  if (missingIds.length === 0) return undefined;
  return `This run now continues without genes that it used: ${truncateMiddle(missingIds.join(", "), 300)}. To keep them, resume with options.genes or --genes.`;
}

/** This many consecutive failures of one category under one signal exclude that category. */
const MAX_CONSECUTIVE_FAILURES = 3;

/** Derives failure signals and gene uses from the committed nodes, processing each node once. */
class SignalTracker {
  processedCount = 0;
  /** The signals of the last node that a model proposed. */
  #failureSignals: SignalMask = 0;
  #recentFailures: { category: GeneCategory; signals: SignalMask }[] = [];
  readonly #codeHashes = new Set<string>();
  readonly #seedWords: Set<string>;

  constructor(seedSource: string) {
    this.#seedWords = extractCodeWords(seedSource);
  }

  /** Returns the uses among the `nodes` that have not been processed yet. */
  processNodes(nodes: readonly SearchNode[]): GeneUse[] {
    const uses: GeneUse[] = [];
    for (; this.processedCount < nodes.length; this.processedCount++) {
      const node = nodes[this.processedCount]!;
      if (node.failure?.isInfrastructureError) continue;
      this.#processNode(node);
      if (!node.strategy) continue;
      const { category, signals, rival } = node.strategy;
      const success = compareFitness(node.fitness, nodes[rival]!.fitness) > 0;
      const failure = { category, signals: toSignalMask(signals) };
      this.#recentFailures = success
        ? []
        : [...this.#recentFailures.slice(1 - MAX_CONSECUTIVE_FAILURES), failure];
      const kind =
        node.summary && node.base === undefined ? classifyChange(node.summary, this.#seedWords) : undefined;
      uses.push({ ...node.strategy, node: node.index, kind, success });
    }
    return uses;
  }

  getSignals(parent: SearchNode, phase: SearchPhase): SignalMask {
    const failureSignals = parent.fitness
      ? this.#failureSignals
      : getFailureSignals(parent) | INVALID_PARENT_MASK;
    return failureSignals | toSignalMask(phase === "long_plateau" ? [phase, "plateau"] : [phase]);
  }

  /** Returns the category that failed repeatedly under one of `signals`, if any. */
  getExcludedCategory(signals: SignalMask): GeneCategory | undefined {
    if (this.#recentFailures.length < MAX_CONSECUTIVE_FAILURES) return undefined;
    const { category } = this.#recentFailures[0]!;
    const recurringSignals = this.#recentFailures.reduce(
      (commonSignals, failure) => (failure.category === category ? commonSignals & failure.signals : 0),
      signals & (FAILURE_MASK | PLATEAU_MASK),
    );
    return recurringSignals ? category : undefined;
  }

  #processNode(node: SearchNode): void {
    const { operator, codeHash } = node;
    const isDuplicate = codeHash !== undefined && this.#codeHashes.has(codeHash);
    if (codeHash) this.#codeHashes.add(codeHash);
    if (operator !== "tune")
      this.#failureSignals = getFailureSignals(node) | (isDuplicate ? toSignalMask(["duplicate"]) : 0);
  }
}
