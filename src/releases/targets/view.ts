import type { Generation, PendingApproval, Target, TargetSummary } from "../../contract/targets.js";
import { getCanaryEndTime, isInCanaryPeriod } from "./canary.js";
import { describeEntry, toIsoString } from "./decisions.js";
import { readScorecard, type TargetDirectory } from "./directory.js";
import { addHeldOutResults } from "./held-out-results.js";
import { type EntryReader, withEntryReader } from "./ledger.js";
import type { LedgerEntryOfType } from "./state.js";
import { getCurrentGeneration, type TargetState } from "./state.js";

export function summarizeTarget(name: string, state: TargetState, now: number): TargetSummary {
  const { language, suffix, hash } = state.terms!;
  return {
    name,
    language,
    suffix,
    current: getCurrentGeneration(state)!,
    rollbackTo: state.line.at(-2),
    onProbation: isInCanaryPeriod(state, now),
    paused: state.paused,
    held: state.hold !== undefined,
    generationCount: state.generations.length,
    heldOutUses: state.trials[hash] ?? 0,
    updatedAt: toIsoString(state.at),
  };
}

/** Reads only the ledger entries that the view includes. */
export async function buildTargetView(
  directory: TargetDirectory,
  state: TargetState,
  now: number,
): Promise<Target> {
  const target: Target = await withEntryReader(directory, (readEntry) => ({
    ...summarizeTarget(directory.name, state, now),
    termsHash: `sha256:${state.terms!.hash}`,
    terms: state.terms!.parts,
    granted: state.granted,
    hold: state.hold && toPendingApproval(readEntry(state.hold.span)),
    generations: state.generations.map((_, number) => buildGenerationView(readEntry, state, number, now)),
    history: state.recent
      .map(readEntry)
      .map((entry) => ({ at: toIsoString(entry.at), type: entry.type, message: describeEntry(entry) })),
    head: { entries: state.entries, hash: state.hash },
  }));
  addHeldOutResults(target, await readScorecard(directory, state.terms!.inputs));
  return target;
}

function buildGenerationView(
  readEntry: EntryReader,
  state: TargetState,
  generation: number,
  now: number,
): Generation {
  const { span, source, probation, uses, failures, incidents, rolledBack } = state.generations[generation]!;
  const creation = readEntry<LedgerEntryOfType<"created" | "promoted">>(span);
  const { evidence, approval } = creation as Partial<LedgerEntryOfType<"promoted">>;
  const rollback = rolledBack && readEntry<LedgerEntryOfType<"rolled_back">>(rolledBack);
  const liveStatus = isInCanaryPeriod(state, now) ? "probation" : "live";
  const status =
    generation === getCurrentGeneration(state) ? liveStatus : rollback ? "rolled_back" : "superseded";
  return {
    generation,
    status,
    codeHash: `sha256:${source}`,
    createdAt: toIsoString(creation.at),
    origin: creation.origin,
    evidence,
    approval: approval && { at: toIsoString(creation.at), ...approval },
    probation,
    probationEndsAt: status === "probation" ? toIsoString(getCanaryEndTime(state)) : undefined,
    uses,
    failures,
    incidents,
    rolledBack: rollback && {
      at: toIsoString(rollback.at),
      reason: rollback.reason,
      automatic: rollback.automatic,
    },
  };
}

function toPendingApproval({
  seq,
  at,
  source,
  origin,
  needs,
  evidence,
}: LedgerEntryOfType<"held">): PendingApproval {
  return { id: seq, at: toIsoString(at), codeHash: `sha256:${source}`, origin, needs, evidence };
}
