/**
 * A lock-free compare-and-swap across processes. It uses only renames, so a crash leaves no lock behind.
 *
 * A writer creates two files in pending/: ID.change (its lines and the new head) and ID.token. It finishes or aborts
 * every other pending change, checks that the head is unchanged, and consumes its token: it renames the token to
 * `current` if the program changes, and unlinks it otherwise. That step is the commit. Aborting renames another
 * writer's token to ID.void. Of two concurrent writers at least one sees the other, so at most one commits.
 *
 * The steps after the commit (writing the lines, renaming ID.change to head.json) are idempotent. Every reader
 * performs them first, so a change is atomic and always consistent with `current`.
 */

import { randomUUID } from "node:crypto";
import { constants, readdirSync, readFileSync } from "node:fs";
import { open, rename, unlink } from "node:fs/promises";
import { fsyncPath, getFileSize, ignoreEnoent, readIfExists, writeFileDurable } from "../../storage/disk.js";
import { parseJson } from "../../util/text.js";
import { TargetCorruptedError, type TargetDirectory } from "./directory.js";
import type { TargetState } from "./state.js";
import { LEDGER_FORMAT } from "./state.js";

export interface LedgerChange {
  format: number;
  /** The ledger lines to append. They end at byte `state.size`. */
  lines: string;
  state: TargetState;
}

/** The ledger's size differs from the size recorded in head.json. */
export class LedgerSizeError extends TargetCorruptedError {
  constructor(
    directory: TargetDirectory,
    readonly size: number,
    expected: number,
  ) {
    super(directory.name, `its ledger had ${size} bytes, and should have had ${expected}`);
  }
}

/** Returns the state after the last commit, or undefined if head.json is missing or unreadable. */
export async function readHead(directory: TargetDirectory): Promise<TargetState | undefined> {
  for (const id of await listPendingIds(directory)) await finishIfCommitted(directory, id);
  return readStoredHead(directory);
}

/** Returns false, having changed nothing, if another writer interfered. `program` replaces `current`. */
export async function commitChange(
  directory: TargetDirectory,
  base: Pick<TargetState, "hash" | "size">,
  change: LedgerChange,
  program: string | undefined,
): Promise<boolean> {
  await directory.ensureSubdirectory("pending");
  const id = randomUUID();
  const { temporary, token, ready } = getPendingPaths(directory, id);
  try {
    await writeFileDurable(temporary, JSON.stringify(change));
    await writeFileDurable(token, program ?? "", 0o644);
    if (!(await succeedsUnlessEnoent(rename(temporary, ready)))) return false;
    for (const otherId of await listPendingIds(directory))
      if (otherId !== id) await finishOrAbortChange(directory, otherId);

    const { hash } = (await readStoredHead(directory)) ?? base;
    const size = await directory.getLedgerSize();
    // A writer that commits concurrently voids this token first.
    if (hash !== base.hash || !(await fileExists(token))) return false;
    if (size !== base.size) throw new LedgerSizeError(directory, size, base.size);
    if (program === undefined) return await succeedsUnlessEnoent(unlink(token));
    await fsyncPath(directory.getPath("pending"));
    return await succeedsUnlessEnoent(rename(token, directory.getPath("current")));
  } finally {
    await finishOrAbortChange(directory, id);
  }
}

/** Finishes the change `id` if it was committed, and aborts it otherwise. */
async function finishOrAbortChange(directory: TargetDirectory, id: string): Promise<void> {
  const { temporary, token, ready, voided } = getPendingPaths(directory, id);
  await ignoreEnoent(unlink(temporary));
  await ignoreEnoent(rename(token, voided));
  if (!(await fileExists(voided))) return finishIfCommitted(directory, id);
  await ignoreEnoent(unlink(ready));
  await ignoreEnoent(unlink(voided));
}

/** The checks are in the order of a change's life cycle, so a concurrent transition cannot be missed. */
async function finishIfCommitted(directory: TargetDirectory, id: string): Promise<void> {
  const { token, ready, voided } = getPendingPaths(directory, id);
  if (!(await fileExists(ready)) || (await fileExists(token)) || (await fileExists(voided))) return;
  const change = await readChange(directory, ready);
  if (!change) return;
  const lines = Buffer.from(change.lines);
  const offset = change.state.size - lines.length;
  const ledger = await open(
    directory.getPath("ledger.ndjson"),
    constants.O_WRONLY | constants.O_CREAT,
    0o600,
  );
  try {
    await Promise.all([directory.path, directory.getPath("pending")].map(fsyncPath));
    // A write may be partial, as when the disk is full; the next write then throws the error.
    for (let bytesWritten = 0; bytesWritten < lines.length;) {
      bytesWritten += (
        await ledger.write(lines, bytesWritten, lines.length - bytesWritten, offset + bytesWritten)
      ).bytesWritten;
    }
    await ledger.datasync();
  } finally {
    await ledger.close();
  }
  await ignoreEnoent(rename(ready, directory.getPath("head.json")));
}

/** head.json is a cache of the ledger, so a corrupted one is ignored and cannot block a rollback. */
async function readStoredHead(directory: TargetDirectory): Promise<TargetState | undefined> {
  try {
    return (await readChange(directory, directory.getPath("head.json")))?.state;
  } catch (error) {
    if (error instanceof TargetCorruptedError) return undefined;
    throw error;
  }
}

async function readChange(directory: TargetDirectory, path: string): Promise<LedgerChange | undefined> {
  const text = await readIfExists(() => readFileSync(path, "utf8"));
  if (text === undefined) return undefined;
  const change = parseJson(text);
  if (change?.format === LEDGER_FORMAT && change.state?.line) return change;
  throw directory.createCorruptionError(`${path} can't be read as format ${LEDGER_FORMAT}`);
}

async function listPendingIds(directory: TargetDirectory): Promise<Set<string>> {
  const names = (await readIfExists(() => readdirSync(directory.getPath("pending")))) ?? [];
  return new Set(names.map((name) => name.split(".")[0]!));
}

function getPendingPaths(
  directory: TargetDirectory,
  id: string,
): Record<"temporary" | "token" | "ready" | "voided", string> {
  const stem = directory.getPath("pending", id);
  return {
    temporary: `${stem}.draft`,
    token: `${stem}.token`,
    ready: `${stem}.change`,
    voided: `${stem}.void`,
  };
}

async function fileExists(path: string): Promise<boolean> {
  return (await getFileSize(path)) !== undefined;
}

async function succeedsUnlessEnoent(operation: Promise<void>): Promise<boolean> {
  return (await ignoreEnoent(operation.then(() => true))) ?? false;
}
