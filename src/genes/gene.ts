import type { Gene, GeneCategory } from "../contract/genes.js";
import type { Idea } from "../contract/plan.js";
import { sanitizeLine } from "../util/text.js";
import { matchSignals, PHASES, type SignalMask, toSignalMask } from "./signals.js";

/** Starts every learned gene's strategy. Gene logs store it, and merging ignores it, so it never changes. */
export const LEARNED_STRATEGY_PREFIX = "Try this kind of change:";

const INITIAL_CONFIDENCE = 0.4;
const RECEIVED_CONFIDENCE = 0.3;
/** The initial confidence has the weight of this many outcomes. */
const PRIOR_WEIGHT = 5;
/** Each outcome has a weight of at least 1 / `MAX_WEIGHT`, so confidence adapts to a changing success rate. */
const MAX_WEIGHT = 25;
/** Slightly under 0.60, to allow for floating-point error. */
const PROMOTION_THRESHOLDS = { confidence: 0.6 - 1e-9, successes: 3 };
const MAX_TEXT_LENGTH = 1000;

/** The fields of a gene that are stored. Other fields of a supplied gene are dropped. */
export interface GeneText {
  id: string;
  category: GeneCategory;
  signals_match: string[];
  strategy: string[];
  preconditions: string[];
  constraints: string[];
}

export const GENE_SOURCES = ["bundled", "given", "imported", "learned", "split", "pulled"] as const;
export type GeneSource = (typeof GENE_SOURCES)[number];

export interface OutcomeCounts {
  successes: number;
  failures: number;
}

interface OutcomeStats extends OutcomeCounts {
  confidence: number;
  /** The gene was pulled, and has had no local success. */
  isReceived: boolean;
}

/** A gene with its usage statistics. */
export interface GeneWithStats extends GeneText, OutcomeStats {
  source: GeneSource;
  matches: SignalMask;
  /** Trigger patterns by capsule id. `triggers` has the signals that they match. */
  capsules: Map<string, string[]>;
  triggers: SignalMask;
  /** The gene is not selected when one of these is the primary signal: a split moved them to another gene. */
  excludedSignals: SignalMask;
}

export function toGeneText(gene: Gene): GeneText {
  const { id, category, signals_match = [], strategy, preconditions, constraints } = gene;
  return {
    id,
    category: category === "explore" ? "innovate" : category,
    signals_match,
    strategy: sanitizeLines(strategy),
    preconditions: sanitizeLines(preconditions),
    constraints: sanitizeLines(constraints),
  };
}

/** Validation commands and structured constraints address another tool's agent, and so, usually, do the steps. */
export function getSuppliedSource({ validation, constraints }: Gene): "given" | "imported" {
  const hasCommands = Array.isArray(validation) && validation.length > 0;
  return hasCommands || constraints?.constructor === Object ? "imported" : "given";
}

export function isSuppliedByUser(source: GeneSource | undefined): boolean {
  return source === "given" || source === "imported";
}

export function isPromoted({ confidence, successes }: GeneWithStats): boolean {
  return confidence >= PROMOTION_THRESHOLDS.confidence && successes >= PROMOTION_THRESHOLDS.successes;
}

/** The gene of an idea that gave a new best. */
export function toIdeaGene({ title, description }: Idea): GeneText {
  const words = title.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  return toGeneText({
    id: `idea-${words.slice(0, 8).join("-")}`,
    category: "innovate",
    signals_match: ["plateau"],
    strategy: [title, description],
  });
}

export function createGeneStats(text: GeneText, source: GeneSource): GeneWithStats {
  const isReceived = source === "pulled";
  const { id, category, signals_match, strategy, preconditions, constraints } = text;
  // No spread: it would give each gene its own hidden class, and slow down iteration.
  return {
    id,
    category,
    signals_match,
    strategy,
    preconditions,
    constraints,
    source,
    matches: signals_match.length > 0 ? matchSignals(signals_match) : toSignalMask(PHASES),
    capsules: new Map(),
    triggers: 0,
    excludedSignals: 0,
    confidence: isReceived ? RECEIVED_CONFIDENCE : INITIAL_CONFIDENCE,
    isReceived,
    successes: 0,
    failures: 0,
  };
}

export function attachCapsule(gene: GeneWithStats, capsule: string, trigger: string[]): void {
  gene.capsules.set(capsule, trigger);
  gene.triggers |= matchSignals(trigger);
}

export function createOutcomeStats(): OutcomeStats {
  return { confidence: INITIAL_CONFIDENCE, isReceived: false, successes: 0, failures: 0 };
}

export function recordOutcome(gene: OutcomeStats, success: boolean): void {
  countOutcome(gene, success);
  gene.confidence +=
    (Number(success) - gene.confidence) / Math.min(getUseCount(gene) + PRIOR_WEIGHT, MAX_WEIGHT);
  if (gene.isReceived && success) [gene.isReceived, gene.confidence] = [false, INITIAL_CONFIDENCE];
}

/** Replaces the counts of `gene`, and recomputes its confidence. */
export function setOutcomeCounts(gene: GeneWithStats, { successes, failures }: OutcomeCounts): void {
  const initialConfidence = gene.isReceived ? RECEIVED_CONFIDENCE : INITIAL_CONFIDENCE;
  const confidence = (successes + initialConfidence * PRIOR_WEIGHT) / (successes + failures + PRIOR_WEIGHT);
  Object.assign(gene, { successes, failures, confidence });
}

export function countOutcome(counts: OutcomeCounts, success: boolean): void {
  if (success) counts.successes++;
  else counts.failures++;
}

export function getUseCount({ successes, failures }: OutcomeCounts): number {
  return successes + failures;
}

export function getSuccessRate(counts: OutcomeCounts): number {
  return counts.successes / (getUseCount(counts) || 1);
}

/** Returns the prompt section: as many whole lines as fit. No line can start a heading or a fenced block. */
export function formatGenePrompt({ strategy, preconditions, constraints }: GeneText): string {
  const lines = [
    ...strategy,
    ...constraints.map((line) => `Limit: ${line}`),
    ...preconditions.map((line) => `Only if: ${line}`),
  ];
  let text = "";
  for (const line of lines) {
    if (text && text.length + line.length + 3 > MAX_TEXT_LENGTH) break;
    text += `\n- ${line}`;
  }
  return `# A tactic, if the task allows${text}`;
}

function sanitizeLines(value: unknown): string[] {
  return (Array.isArray(value) ? value.slice(0, 30) : [])
    .filter((line) => typeof line === "string")
    .map((line) => sanitizeLine(line, MAX_TEXT_LENGTH))
    .filter(Boolean);
}

/** Patterns that occur in code, output, paths, URLs and keys, but not in prose. */
const NON_PROSE_PATTERNS = [
  /[`{}[\]=<>\\|@$#]|::|&&|;$/,
  /\w\(|\w_|_\w|[a-z]{2}\.[a-z]\w|\b[a-z]{2,}[A-Z]/,
  /(?:^|\s)[.~]*\/\w|\/\w+\/|:\/\//,
  /^(?:def|class|import|from|return|const|let|var|function|print|assert|raise|throw) /,
  /\bSELECT\b.*\bFROM\b|Traceback|(?:Error|Exception):/,
  /\S{30}|\d{6}|\d\.\d{4}|\b(?=[a-z]*\d)[a-z\d]{16}/i,
];

/** Conservative: a line that names a variable or a file is not prose. */
export function isProse(line: string): boolean {
  return !NON_PROSE_PATTERNS.some((pattern) => pattern.test(line));
}
