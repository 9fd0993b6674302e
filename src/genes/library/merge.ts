import { computeJaccardDistance, type TokenSet } from "../../util/tokens.js";
import {
  attachCapsule,
  type GeneText,
  LEARNED_STRATEGY_PREFIX,
  type OutcomeCounts,
  setOutcomeCounts,
} from "../gene.js";
import { PHASES } from "../signals.js";
import { appendHistory, type GeneLibraryState, type StoredGene } from "./state.js";

/** The minimum similarity of the word sets of near-duplicate genes. */
const MIN_JACCARD_SIMILARITY = 0.8;
/** MinHash: two genes with that similarity share a sketch with probability 0.999. */
const [SKETCH_COUNT, HASHES_PER_SKETCH] = [10, 3];
/** Bounds the number of comparisons for a new gene. */
const MAX_GENES_PER_SKETCH = 4;
const MAX_PATTERNS = 100;
/** Each of these can negate a strategy, so near-duplicates must agree on them. */
const POLARITY_HASHES =
  "not no never t avoid without add remove more fewer less increase decrease raise lower"
    .split(" ")
    .map(hashWord);

/** Merges a new or refined `gene` into a near-duplicate, or else indexes it by its sketches. */
export function mergeOrIndex(state: GeneLibraryState, gene: StoredGene, at: number): void {
  const words = getWordSet(gene);
  const sketches = computeSketches(gene, words);
  // Pulled genes never merge, and neither do the results of a split.
  const duplicate = listNearDuplicates(state, gene, words, sketches).find(
    (other) =>
      other.familyId !== gene.familyId &&
      [gene, other].every((candidate) => candidate.source !== "pulled" && !candidate.excludedSignals),
  );
  if (duplicate) {
    mergeGenes(state, gene, duplicate, at);
    return;
  }
  for (const sketch of sketches) {
    const otherIds = state.sketches.get(sketch)?.filter((id) => id !== gene.id) ?? [];
    state.sketches.set(sketch, [...otherIds.slice(1 - MAX_GENES_PER_SKETCH), gene.id]);
  }
}

export function findNearDuplicate(state: GeneLibraryState, gene: GeneText): StoredGene | undefined {
  const words = getWordSet(gene);
  return listNearDuplicates(state, gene, words, computeSketches(gene, words))[0];
}

function mergeGenes(state: GeneLibraryState, gene: StoredGene, target: StoredGene, at: number): void {
  const getPatterns = ({ signals_match }: StoredGene): string[] =>
    signals_match.length > 0 ? signals_match : PHASES;
  target.signals_match = [...new Set([...getPatterns(target), ...getPatterns(gene)])].slice(0, MAX_PATTERNS);
  target.matches |= gene.matches;
  target.activeAt = Math.max(target.activeAt, gene.activeAt);
  for (const [capsule, trigger] of gene.capsules) attachCapsule(target, capsule, trigger);
  for (const [primarySignal, counts] of gene.outcomesBySignal)
    target.outcomesBySignal.set(
      primarySignal,
      addOutcomeCounts(counts, target.outcomesBySignal.get(primarySignal)),
    );
  if (gene.outcomesBySignal.size > 0) setOutcomeCounts(target, addOutcomeCounts(gene, target));
  appendHistory(target, at, `merged with ${gene.id}`);
  target.relatedIds.push(gene.id);
  state.genes.delete(gene.id);
  state.mergedInto.set(gene.id, target.id);
}

function addOutcomeCounts(a: OutcomeCounts, b: OutcomeCounts | undefined): OutcomeCounts {
  return { successes: a.successes + (b?.successes ?? 0), failures: a.failures + (b?.failures ?? 0) };
}

function listNearDuplicates(
  state: GeneLibraryState,
  gene: GeneText,
  words: TokenSet,
  sketches: number[],
): StoredGene[] {
  const duplicates = new Set<StoredGene>();
  for (const sketch of sketches) {
    for (const id of state.sketches.get(sketch) ?? []) {
      const other = state.genes.get(id);
      if (other?.category === gene.category && areSimilar(words, getWordSet(other))) duplicates.add(other);
    }
  }
  return [...duplicates];
}

function areSimilar(a: TokenSet, b: TokenSet): boolean {
  return (
    computeJaccardDistance(a, b) <= 1 - MIN_JACCARD_SIMILARITY &&
    POLARITY_HASHES.every((hash) => a.includes(hash) === b.includes(hash))
  );
}

/** Keyed by a gene's `strategy` array, which is replaced and never mutated. */
const wordSetCache = new WeakMap<string[], TokenSet>();

function getWordSet(gene: GeneText): TokenSet {
  let words = wordSetCache.get(gene.strategy);
  if (!words) {
    const text = [...gene.strategy, ...gene.preconditions, ...gene.constraints].join(" ").toLowerCase();
    // All learned genes share this prefix, so it does not count toward similarity.
    const matches = text.replace(LEARNED_STRATEGY_PREFIX.toLowerCase(), "").match(/[\p{L}\p{N}]+/gu) ?? [];
    const hashes = new Int32Array(matches.map(hashWord)).sort();
    words = hashes.filter((hash, index) => hash !== hashes[index - 1]);
    wordSetCache.set(gene.strategy, words);
  }
  return words;
}

function computeSketches({ category }: GeneText, words: TokenSet): number[] {
  return Array.from({ length: SKETCH_COUNT }, (_, index) => {
    let sketch = hashWord(category);
    for (let row = 1; row <= HASHES_PER_SKETCH; row++) {
      const salt = mixBits(index * HASHES_PER_SKETCH + row);
      let minHash = 2 ** 31 - 1;
      for (const hash of words) minHash = Math.min(minHash, mixBits(hash ^ salt));
      sketch = mixBits(sketch ^ minHash);
    }
    return sketch;
  });
}

function hashWord(word: string): number {
  let hash = 0;
  for (let index = 0; index < word.length; index++) hash = mixBits(hash ^ word.charCodeAt(index));
  return hash;
}

function mixBits(value: number): number {
  const mixed = Math.imul(value ^ (value >>> 16), 0x45d9f3b);
  return Math.imul(mixed ^ (mixed >>> 16), 0x45d9f3b);
}
