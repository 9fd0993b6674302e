import { readFile } from "node:fs/promises";
import { isDeepStrictEqual } from "node:util";
import type { Verification } from "../../contract/targets.js";
import { ignoreEnoent } from "../../storage/disk.js";
import { sha256 } from "../../util/hash.js";
import { readHead } from "./commit.js";
import { loadScoringSnapshot, TargetCorruptedError, type TargetDirectory } from "./directory.js";
import { replayLedger } from "./ledger.js";
import { getCurrentGeneration, getCurrentGenerationState, type TargetState } from "./state.js";

interface FileSnapshot {
  head: TargetState | undefined;
  /** The ledger's size in bytes, excluding entries committed after `head`. */
  size: number;
  /** The hash of `current`. */
  current: string | undefined;
}

/** Checks every file against the ledger. `pinnedHash` is an earlier head hash that the chain must contain. */
export async function verifyTarget(directory: TargetDirectory, pinnedHash?: string): Promise<Verification> {
  const problems: string[] = [];
  const collectProblem = <Value>(promise: Promise<Value>): Promise<Value | undefined> =>
    promise.catch((error) => {
      if (!(error instanceof TargetCorruptedError)) throw error;
      problems.push(error.problem);
      return undefined;
    });

  const { head, size, current } =
    (await collectProblem(readConsistentSnapshot(directory))) ?? (await readSnapshot(directory, undefined));
  await directory.assertExists();
  if (!head && problems.length === 0)
    problems.push("head.json is missing or can't be read, so truncation of the ledger cannot be detected");

  const sources = new Set<string>();
  let hasPinned = pinnedHash === undefined;
  const state = await collectProblem(
    replayLedger(directory, size, (entry, hash) => {
      hasPinned ||= hash === pinnedHash;
      if (entry.type === "created" || entry.type === "promoted" || entry.type === "held")
        sources.add(entry.source);
    }),
  );
  if (state) {
    const mismatch = head && compareWithHead(state, head);
    if (mismatch) problems.push(mismatch);
    else if (size > state.size) problems.push("the ledger ends in an incomplete entry");
    if (!hasPinned)
      problems.push(`no entry has the pinned hash ${pinnedHash}: the ledger was truncated or rewritten`);
    if (current !== getCurrentGenerationState(state)?.source)
      problems.push(
        current ? `current is not generation ${getCurrentGeneration(state)}` : "current is missing",
      );
  }
  for (const source of sources) await collectProblem(directory.readSource(source));
  const terms = (state ?? head)?.terms;
  if (terms) await collectProblem(loadScoringSnapshot(directory, terms.inputs));
  return { ok: problems.length === 0, problems, head: state && { entries: state.entries, hash: state.hash } };
}

function compareWithHead(state: TargetState, head: TargetState): string | undefined {
  if (state.entries !== head.entries) {
    const cause = state.entries < head.entries ? "it was truncated" : "lines were added";
    return `the ledger has ${state.entries} entries, and should have ${head.entries}: ${cause}`;
  }
  const isSame = isDeepStrictEqual(JSON.parse(JSON.stringify(state)), head);
  return isSame ? undefined : "head.json does not match the ledger: one of them was rewritten";
}

/** Retries until it has a consistent read, so that a concurrent commit is not reported as corruption. */
async function readConsistentSnapshot(directory: TargetDirectory): Promise<FileSnapshot> {
  for (;;) {
    const snapshot = await readSnapshot(directory, await readHead(directory));
    const { head, size } = snapshot;
    const latestHead = await readHead(directory);
    if (latestHead?.hash === head?.hash) return snapshot;
    if (
      head &&
      latestHead?.liveSince === head.liveSince &&
      getCurrentGeneration(latestHead) === getCurrentGeneration(head)
    )
      return { ...snapshot, size: Math.min(size, head.size) };
  }
}

async function readSnapshot(
  directory: TargetDirectory,
  head: TargetState | undefined,
): Promise<FileSnapshot> {
  const current = await ignoreEnoent(readFile(directory.getPath("current")));
  return {
    head,
    size: await directory.getLedgerSize(),
    current: current && sha256(current),
  };
}
