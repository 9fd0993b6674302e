import type {
  CanaryPolicy,
  Capability,
  GateFailure,
  GenerationOrigin,
  PromotionEvidence,
} from "../../contract/targets.js";
import type { Language } from "../../languages/registry.js";
import { sha256 } from "../../util/hash.js";

/** Entries are stored, so a change to their meaning needs a new format and a migration. */
export const LEDGER_FORMAT = 1;

/** The scoring definition. The first promotion sets it, and it never changes. */
export interface TargetFingerprint {
  hash: string;
  /** A hash for each fingerprint key. */
  parts: Record<string, string>;
  /** The hash of the scoring snapshot's directory. */
  inputs: string;
  language: Language;
  /** The programs' file suffix, if they are not written in `language`. */
  suffix?: string;
}

/** `source` is the SHA-256 of the program's source. */
export interface ProgramReference {
  source: string;
  origin: GenerationOrigin;
}

/** A program that has passed the promotion checks. */
export interface VerifiedCandidate extends ProgramReference {
  evidence: PromotionEvidence;
  probation: CanaryPolicy;
}

/** The events that `applyLedgerEntry` reduces to a `TargetState`. */
export type LedgerEvent =
  /** Recorded before the held-out shards are evaluated, so that an interrupted promotion is counted too. */
  | ({ type: "trial"; termsHash: string } & ProgramReference)
  | ({ type: "created"; terms: TargetFingerprint } & ProgramReference)
  /** `source` is empty if the rejection came before the run's candidate was read. */
  | ({ type: "refused"; reason: string; failure?: GateFailure; comparison?: string } & ProgramReference)
  | ({ type: "held"; needs: Capability[]; comparison?: string } & VerifiedCandidate)
  | ({
      type: "promoted";
      generation: number;
      approval?: { by: string; capabilities: Capability[] };
    } & VerifiedCandidate)
  | { type: "reported"; generation: number; uses: number; failures: number; incident?: string }
  | { type: "rolled_back"; from: number; to: number; reason: string; automatic: boolean }
  | { type: "paused" | "resumed"; reason?: string };

/** `seq` starts at 1, `prev` is the previous entry's hash, and `at` is Unix time in milliseconds. */
export type LedgerEntry = LedgerEvent & { format: number; seq: number; prev: string; at: number };
export type LedgerEntryOfType<Type extends LedgerEntry["type"]> = Extract<LedgerEntry, { type: Type }>;

/** A line of the ledger. `hash` covers the exact bytes of `entry`. */
export interface EncodedEntry {
  hash: string;
  entry: LedgerEntry;
  line: string;
}

const ENTRY_PREFIX_LENGTH = formatLine(sha256(""), "").length - "}\n".length;

export function encodeEntry(entry: LedgerEntry): EncodedEntry {
  const text = JSON.stringify(entry);
  const hash = sha256(text);
  return { hash, entry, line: formatLine(hash, text) };
}

/** Returns undefined if `line` does not match its hash. */
export function decodeEntry(line: string): EncodedEntry | undefined {
  const text = line.slice(ENTRY_PREFIX_LENGTH, -"}\n".length);
  const hash = sha256(text);
  return line === formatLine(hash, text) ? { hash, entry: JSON.parse(text), line } : undefined;
}

function formatLine(hash: string, text: string): string {
  return `{"hash":"${hash}","entry":${text}}\n`;
}

const MAX_RECENT_ENTRIES = 50;

/** The location of an entry in the ledger. */
export type ByteRange = [offset: number, length: number];

export interface GenerationState {
  source: string;
  /** The entry that created this generation. */
  span: ByteRange;
  probation?: CanaryPolicy;
  /** Total time as the current generation, excluding the ongoing period. */
  servedMs: number;
  uses: number;
  failures: number;
  incidents: number;
  /** The entry that rolled it back. Cleared when it becomes current again. */
  rolledBack?: ByteRange;
}

/** The reduced ledger, stored in head.json under these field names. Its size is independent of the report count. */
export interface TargetState {
  entries: number;
  /** The hash of the last entry. */
  hash: string;
  at: number;
  /** The ledger's size in bytes. */
  size: number;
  /** Uses of the held-out shards by fingerprint hash. Rejected first promotions may have other fingerprints. */
  trials: Record<string, number>;
  /** Absent until a first promotion has passed. */
  terms?: TargetFingerprint;
  generations: GenerationState[];
  /** The rollback stack. Its last element is the current generation. */
  line: number[];
  liveSince: number;
  paused: boolean;
  granted: Capability[];
  hold?: { id: number; source: string; span: ByteRange };
  /** The entry with the verdict of each `comparison`: a hash of the fingerprint and of the two programs. */
  verdicts?: Record<string, ByteRange>;
  recent: ByteRange[];
  /** The corruption that was detected when an entry was appended. */
  damage?: string;
}

export function createTargetState(): TargetState {
  const position = { entries: 0, hash: "0".repeat(64), at: 0, size: 0 };
  return {
    ...position,
    trials: {},
    generations: [],
    line: [],
    liveSince: 0,
    paused: false,
    granted: [],
    recent: [],
  };
}

export function getCurrentGeneration({ line }: TargetState): number | undefined {
  return line.at(-1);
}

export function getCurrentGenerationState(state: TargetState): GenerationState | undefined {
  return state.generations[getCurrentGeneration(state) ?? -1];
}

export function applyLedgerEntry(state: TargetState, { entry, hash, line }: EncodedEntry): void {
  const span: ByteRange = [state.size, Buffer.byteLength(line)];
  Object.assign(state, { entries: entry.seq, hash, at: entry.at, size: span[0] + span[1] });
  if ("comparison" in entry && entry.comparison)
    state.verdicts = { ...state.verdicts, [entry.comparison]: span };
  switch (entry.type) {
    case "trial":
      state.trials[entry.termsHash] = (state.trials[entry.termsHash] ?? 0) + 1;
      return;
    case "reported": {
      const generation = state.generations[entry.generation]!;
      generation.uses += entry.uses;
      generation.failures += entry.failures;
      if (entry.incident === undefined) return;
      generation.incidents++;
      break;
    }
    case "created":
      state.terms = entry.terms;
      addGeneration(state, entry, span);
      break;
    case "promoted": {
      // Approval of `unreadable` applies to this generation only, so it is not added to `state.granted`.
      const capabilities =
        entry.approval?.capabilities.filter((capability) => capability !== "unreadable") ?? [];
      state.granted.push(...capabilities);
      addGeneration(state, entry, span).probation = entry.probation;
      break;
    }
    case "held":
      state.hold = { id: entry.seq, source: entry.source, span };
      break;
    case "rolled_back":
      if (entry.to < entry.from) state.generations[entry.from]!.rolledBack = span;
      activateGeneration(state, entry.to, entry.at);
      break;
    case "paused":
    case "resumed":
      state.paused = entry.type === "paused";
      break;
  }
  state.recent = [...state.recent, span].slice(-MAX_RECENT_ENTRIES);
}

function addGeneration(
  state: TargetState,
  { source, at }: LedgerEntryOfType<"created" | "promoted">,
  span: ByteRange,
): GenerationState {
  const generation = { source, span, servedMs: 0, uses: 0, failures: 0, incidents: 0 };
  activateGeneration(state, state.generations.push(generation) - 1, at);
  return generation;
}

function activateGeneration(state: TargetState, generation: number, at: number): void {
  const previous = getCurrentGenerationState(state);
  if (previous) previous.servedMs += Math.max(0, at - state.liveSince);
  state.line = [...state.line.filter((earlier) => earlier < generation), generation];
  state.liveSince = at;
  delete state.generations[generation]!.rolledBack;
  // The pending promotion was evaluated against the previous current generation.
  delete state.hold;
}
