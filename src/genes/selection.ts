import { CATEGORIES, type GeneCategory, type StrategyPreset } from "../contract/genes.js";
import type { Random } from "../util/random.js";
import { formatGenePrompt, type GeneWithStats, isPromoted, isSuppliedByUser } from "./gene.js";
import {
  extractLogSignals,
  FAILURE_MASK,
  getPrimarySignal,
  INVALID_PARENT_MASK,
  matchSignals,
  PLATEAU_MASK,
  type SignalMask,
  splitPatterns,
  toSignalNames,
} from "./signals.js";

type CategoryWeights = [repairWeight: number, optimizeWeight: number, innovateWeight: number];
type GeneStrategy = Exclude<StrategyPreset, "off">;

const CATEGORY_WEIGHTS: Record<Exclude<GeneStrategy, "auto">, CategoryWeights> = {
  balanced: [20, 30, 50],
  innovate: [5, 15, 80],
  harden: [40, 40, 20],
  "repair-only": [80, 20, 0],
};
/** The probability of choosing the gene with the highest score. Otherwise genes are sampled by squared score. */
const GREEDY_PROBABILITY = 0.5;
/** Until it is promoted, another tool's gene ranks below every new gene that was written for this one. */
const UNPROVEN_IMPORT_FACTOR = 0.25;

export function chooseCategory(
  strategy: GeneStrategy,
  signals: SignalMask,
  excludedCategory: GeneCategory | undefined,
  random: Random,
): GeneCategory {
  const weights = strategy === "auto" ? computeCategoryWeights(signals) : CATEGORY_WEIGHTS[strategy];
  const getWeight = (category: GeneCategory): number => weights[CATEGORIES.indexOf(category)]!;
  const allowedCategories = CATEGORIES.filter((category) => category !== excludedCategory);
  return (
    sampleWeighted(allowedCategories, allowedCategories.map(getWeight), random) ??
    sampleWeighted(allowedCategories, [1, 1], random)!
  );
}

/** Makes one pass over `genes`, with no string processing. Using no gene competes with the score `noGeneScore`. */
export function chooseGene<Gene extends GeneWithStats>(
  genes: Iterable<Gene>,
  isActive: (gene: Gene) => boolean,
  category: GeneCategory,
  signals: SignalMask,
  random: Random,
  noGeneScore = 0,
): Gene | undefined {
  let maxWeight = noGeneScore * noGeneScore;
  const matchingGenes: (Gene | undefined)[] = [undefined];
  const weights = [maxWeight];
  for (const gene of genes) {
    if (gene.category !== category) continue;
    const score = computeGeneScore(gene, signals);
    if (score === 0 || !isActive(gene)) continue;
    matchingGenes.push(gene);
    weights.push(score * score);
    maxWeight = Math.max(maxWeight, score * score);
  }
  return sampleWeighted(
    matchingGenes,
    random() < GREEDY_PROBABILITY ? weights.map((weight) => Number(weight === maxWeight)) : weights,
    random,
  );
}

/** The gene's confidence, increased if it matches a current failure, a capsule triggers it, or the user supplied it. */
export function computeGeneScore(gene: GeneWithStats, signals: SignalMask): number {
  const { matches, triggers, excludedSignals, confidence, source, isReceived } = gene;
  if (!((matches | triggers) & signals) || excludedSignals & getPrimarySignal(signals)) return 0;
  if (source === "imported" && !isPromoted(gene)) return confidence * UNPROVEN_IMPORT_FACTOR;
  // A pulled gene's declared signals count only after its first local success.
  const matchFactor =
    (matches & signals & FAILURE_MASK && !isReceived ? 2 : 1) * (triggers & signals ? 1.5 : 1);
  return confidence * matchFactor * (isSuppliedByUser(source) ? 1.5 : 1);
}

function computeCategoryWeights(signals: SignalMask): CategoryWeights {
  if (signals & INVALID_PARENT_MASK) return [100, 0, 0];
  const innovateWeight = signals & PLATEAU_MASK ? 50 : 0;
  const repairWeight = signals & FAILURE_MASK ? (100 - innovateWeight) / 2 : 0;
  return [repairWeight, 100 - innovateWeight - repairWeight, innovateWeight];
}

/** Returns undefined if all `weights` are 0. */
function sampleWeighted<Item>(items: Item[], weights: number[], random: Random): Item | undefined {
  let remainingWeight = random() * weights.reduce((sum, weight) => sum + weight, 0);
  return items.find((_, index) => {
    remainingWeight -= weights[index]!;
    return remainingWeight < 0;
  });
}

/** The number of trailing characters of a log in which genes' patterns are searched. */
const LOG_TAIL_LENGTH = 16_000;

export interface GeneSuggestion {
  signals: string[];
  category: GeneCategory;
  geneId?: string;
  prompt?: string;
}

/** Selects the gene with the most patterns in `log`, breaking ties by `computeGeneScore`. */
export function selectGeneForLog(log: string, genes: Iterable<GeneWithStats>): GeneSuggestion {
  const signals = extractLogSignals(log);
  const category = signals & FAILURE_MASK ? "repair" : signals & PLATEAU_MASK ? "innovate" : "optimize";
  const logTail = log.slice(-LOG_TAIL_LENGTH).toLowerCase();
  let best: { gene?: GeneWithStats; matchCount: number; score: number } = { matchCount: 0, score: 0 };
  for (const gene of genes) {
    // Except in a user's gene, a signal's name matches only that signal, not the word in `log`.
    const textPatterns = gene.signals_match.filter(
      (pattern) => isSuppliedByUser(gene.source) || !matchSignals([pattern]),
    );
    const patterns = [...textPatterns, ...[...gene.capsules.values()].flat()];
    const matchCount = patterns.filter((pattern) =>
      splitPatterns([pattern]).some((part) => logTail.includes(part)),
    ).length;
    const score = gene.category === category ? computeGeneScore(gene, signals) : 0;
    if ((matchCount - best.matchCount || score - best.score) > 0) best = { gene, matchCount, score };
  }
  const { gene } = best;
  return {
    signals: toSignalNames(signals),
    category: gene?.category ?? category,
    geneId: gene?.id,
    prompt: gene && formatGenePrompt(gene),
  };
}
