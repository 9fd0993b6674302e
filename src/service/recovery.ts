import { basename } from "node:path";
import type { Usage } from "../core/model.js";
import type { Run } from "../search/run.js";
import { type RunState, restoreState } from "../search/state.js";
import type { Journal } from "../storage/journal.js";
import { MAX_LOST_EVENTS_PER_RECORD, type TimestampedRecord } from "../storage/records.js";
import type { RunDirectory } from "../storage/run-directory.js";
import { parseJson } from "../util/text.js";

/** The most events that a caller may hold beyond an unfinished journal, after a power failure or a full disk. */
const MAX_UNRECORDED_EVENTS = 100_000;

/**
 * Restores the state that a resume continues from. A resume can't do without the best candidate or one in flight, so
 * the first record that names such a corrupted file counts as the journal's damage.
 */
export async function restoreResumableState(
  journal: Journal<TimestampedRecord>,
  directory: RunDirectory,
): Promise<RunState> {
  const corruptedHashes = new Set<string>();
  for (;;) {
    const state = await restoreState(journal, corruptedHashes);
    if (!state.seeded) return state;
    const candidates = directory.openCandidateStore(state.started!.language);
    const expansions = [...state.inFlight.values(), ...state.interrupted.values()];
    const hashes = [state.best, ...expansions.flatMap(({ proposals }) => proposals)]
      .flatMap((reference) => reference?.codeHash ?? [])
      // The seed is stored again from the request.
      .filter(
        (hash) =>
          hash !== state.seeded!.node.codeHash && !corruptedHashes.has(hash) && !candidates.tryGet(hash),
      );
    if (hashes.length === 0) return state;
    for (const hash of hashes) corruptedHashes.add(hash);
  }
}

/** The highest sequence number that the run can have sent. Each event takes at least one byte of the journal. */
export function getMaxSentSequence({ state, journal }: Run): number {
  const isIntactAndEnded = state.result && !journal.damage;
  return state.sequence + (isIntactAndEnded ? 0 : journal.excludedByteCount + MAX_UNRECORDED_EVENTS);
}

/** What the readable records after a journal's damage show. */
export interface LostRecords {
  lastSequence: number;
  usage: Usage;
}

/** Call it before the journal is opened, which moves the excluded lines to another file. */
export function inspectLostRecords(run: Run): LostRecords {
  const maxSequence = getMaxSentSequence(run);
  const lost = { lastSequence: run.state.sequence, usage: run.state.usage };
  for (const line of run.journal.readExcludedLines()) {
    const { sequence, cost } = parseJson(line.slice(line.lastIndexOf("\0") + 1)) ?? {};
    if (!Number.isSafeInteger(sequence) || sequence > maxSequence) continue;
    lost.lastSequence = Math.max(lost.lastSequence, sequence);
    if (Number.isSafeInteger(cost?.tokens) && cost.tokens > lost.usage.tokens && Number.isFinite(cost.cents))
      lost.usage = cost;
  }
  return lost;
}

/** Skips every sequence number that a caller may hold, keeps the lost calls in the budgets, and logs the loss. */
export function recordLoss(run: Run, lost: LostRecords, setAsidePath: string | undefined): void {
  const { state, journal, config } = run;
  const lastSequence = Math.max(lost.lastSequence, config.stream.resumeFromSequence);
  const firstLostSequence = state.sequence + 1;
  while (state.sequence < lastSequence)
    run.record({ type: "lost", count: Math.min(lastSequence - state.sequence, MAX_LOST_EVENTS_PER_RECORD) });
  const tokens = lost.usage.tokens - state.usage.tokens;
  if (tokens > 0)
    run.record({
      type: "spent",
      usage: { tokens, cents: Math.max(0, lost.usage.cents - state.usage.cents) },
    });
  const cause = journal.damage
    ? `Line ${journal.damage.line} of the journal ${journal.damage.problem}, so it and all later lines were moved to ${basename(setAsidePath!)}.`
    : firstLostSequence <= lastSequence &&
      `Events ${firstLostSequence} to ${lastSequence} were sent, but are not in the journal.`;
  if (cause)
    run.record({
      type: "log",
      level: "warn",
      message: `${cause} The run continues with node ${state.nodes.length}.`,
    });
}
