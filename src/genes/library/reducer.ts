import { sha256 } from "../../util/hash.js";
import { recordChangeKind } from "../change-kinds.js";
import {
  attachCapsule,
  countOutcome,
  getSuccessRate,
  getUseCount,
  isSuppliedByUser,
  recordOutcome,
  setOutcomeCounts,
} from "../gene.js";
import { getPrimarySignal, matchSignals, toSignalMask, toSignalNames } from "../signals.js";
import type { GeneLogEntryOfType, TimestampedGeneLogEntry } from "./audit-log.js";
import { findNearDuplicate, mergeOrIndex } from "./merge.js";
import {
  appendHistory,
  findGene,
  type GeneLibraryState,
  hasLowSuccessRate,
  insertGene,
  isGeneIdInUse,
  type StoredGene,
} from "./state.js";

export const FAILURES_BEFORE_REFINING = 5;
/** A claim expires after this time, since its run may have crashed. */
const CLAIM_TIMEOUT_MS = 3_600_000;

/** Deterministic, so all readers of a log agree on which genes are learned, merged or split. */
export function applyGeneLogEntry(state: GeneLibraryState, entry: TimestampedGeneLogEntry): void {
  if (entry.type === "added") {
    applyAddedEntry(state, entry);
  } else if (entry.type === "used") {
    applyUsedEntry(state, entry);
  } else {
    if (entry.type === "refined") state.refinementTokens += entry.tokens;
    const gene = findGene(state, entry.gene);
    if (gene) applyGeneUpdate(state, gene, entry);
  }
}

/** Only changed text replaces a gene, so supplying the same file again keeps the statistics. */
export function isNewOrChanged(
  state: GeneLibraryState,
  { gene, source }: Pick<GeneLogEntryOfType<"added">, "gene" | "source">,
): boolean {
  if (!findGene(state, gene.id)) return source !== "pulled" || !findNearDuplicate(state, gene);
  const previous = state.supplied.get(gene.id);
  const mayReplace =
    isSuppliedByUser(source) || (source === "bundled" && !isSuppliedByUser(previous?.source));
  return mayReplace && previous?.hash !== sha256(JSON.stringify(gene));
}

export function canClaimGene(
  { pendingRefinement }: GeneLibraryState,
  gene: StoredGene,
  run: string,
  now: number,
): boolean {
  return (
    pendingRefinement.has(gene) &&
    (!gene.claim || gene.claim.run === run || now - gene.claim.at >= CLAIM_TIMEOUT_MS)
  );
}

function applyAddedEntry(state: GeneLibraryState, entry: GeneLogEntryOfType<"added">): void {
  if (!isNewOrChanged(state, entry)) return;
  const { gene: text, source, from, at } = entry;
  const capsules = state.genes.get(text.id)?.capsules ?? [];
  const gene = insertGene(state, text, source, at, from ? `${source} from ${from}` : source);
  state.supplied.set(text.id, { source, hash: sha256(JSON.stringify(text)) });
  for (const [capsule, trigger] of capsules) attachCapsule(gene, capsule, trigger);
  mergeOrIndex(state, gene, at);
}

function applyUsedEntry(state: GeneLibraryState, entry: GeneLogEntryOfType<"used">): void {
  const { run, node, at } = entry;
  const [signals, success] = [toSignalMask(entry.signals), entry.outcome === "success"];
  if (node <= (state.lastNodeByRun.get(run) ?? 0)) return;
  state.lastNodeByRun.set(run, node);
  const learned = entry.kind && recordChangeKind(state.kinds, entry.kind, signals, success);
  if (learned && !isGeneIdInUse(state, learned.id))
    mergeOrIndex(state, insertGene(state, learned, "learned", at, "learned"), at);
  const gene = findGene(state, entry.gene!);
  if (!gene) return;

  const primarySignal = getPrimarySignal(signals);
  countOutcome(gene.outcomesBySignal.getOrInsert(primarySignal, { successes: 0, failures: 0 }), success);
  countOutcome(state.total, success);
  recordOutcome(gene, success);
  gene.activeAt = Math.max(gene.activeAt, at);
  gene.consecutiveFailures = success ? 0 : gene.consecutiveFailures + 1;
  splitBySignal(state, gene, at);
  if (gene.consecutiveFailures >= FAILURES_BEFORE_REFINING && !hasLowSuccessRate(state, gene))
    state.pendingRefinement.add(gene);
  else state.pendingRefinement.delete(gene);
}

function applyGeneUpdate(
  state: GeneLibraryState,
  gene: StoredGene,
  entry: Exclude<TimestampedGeneLogEntry, { type: "added" | "used" }>,
): void {
  const { at } = entry;
  switch (entry.type) {
    case "linked":
      if (gene.capsules.delete(entry.capsule))
        gene.triggers = matchSignals([...gene.capsules.values()].flat());
      attachCapsule(gene, entry.capsule, entry.trigger);
      return;
    case "claimed":
      if (canClaimGene(state, gene, entry.run, at)) gene.claim = { run: entry.run, at };
      return;
    case "released":
      if (gene.claim?.run === entry.run) gene.claim = undefined;
      return;
    case "refined":
      if (gene.claim?.run !== entry.run) return;
      [gene.claim, gene.consecutiveFailures] = [undefined, 0];
      state.pendingRefinement.delete(gene);
      appendHistory(
        gene,
        at,
        entry.strategy ? `refined; it was: ${gene.strategy.join(" ")}` : "not refined: no usable answer",
      );
      if (!entry.strategy) return;
      gene.strategy = entry.strategy;
      mergeOrIndex(state, gene, at);
      return;
    case "woken":
      if (hasLowSuccessRate(state, gene)) {
        setOutcomeCounts(gene, { successes: 0, failures: 0 });
        [gene.outcomesBySignal, gene.consecutiveFailures] = [new Map(), 0];
        state.pendingRefinement.delete(gene);
      }
      gene.activeAt = at;
      appendHistory(gene, at, "woken");
  }
}

const MIN_USES = 5;
const [HIGH_SUCCESS_RATE, LOW_SUCCESS_RATE] = [0.6, 0.2];

/**
 * If `gene` succeeds under one signal and fails under another, moves the second signal and its counts to a copy,
 * which is then refined or deactivated independently.
 */
function splitBySignal(state: GeneLibraryState, gene: StoredGene, at: number): void {
  const sampledSignals = [...gene.outcomesBySignal].filter(([, counts]) => getUseCount(counts) >= MIN_USES);
  if (!sampledSignals.some(([, counts]) => getSuccessRate(counts) >= HIGH_SUCCESS_RATE)) return;
  for (const [primarySignal, counts] of sampledSignals) {
    if (getSuccessRate(counts) > LOW_SUCCESS_RATE) continue;
    const signals_match = toSignalNames(primarySignal);
    const id = `${gene.id.slice(0, 170)}~${signals_match[0]}`;
    if (isGeneIdInUse(state, id)) continue;
    const { category, strategy, preconditions, constraints, familyId } = gene;
    const text = { id, category, signals_match, strategy, preconditions, constraints };
    const copy = insertGene(state, text, "split", at, `split from ${gene.id}`);
    Object.assign(copy, {
      familyId,
      matches: primarySignal,
      excludedSignals: ~primarySignal,
      outcomesBySignal: new Map([[primarySignal, counts]]),
    });
    setOutcomeCounts(copy, counts);

    gene.relatedIds.push(id);
    gene.excludedSignals |= primarySignal;
    gene.outcomesBySignal.delete(primarySignal);
    gene.consecutiveFailures = 0;
    setOutcomeCounts(gene, {
      successes: gene.successes - counts.successes,
      failures: gene.failures - counts.failures,
    });
    appendHistory(gene, at, `split: ${id} took over ${signals_match[0]}`);
  }
}
