import { lstatSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { setImmediate, setTimeout } from "node:timers/promises";
import type { FastifyBaseLogger } from "fastify";
import type { Settings } from "../../config/settings.js";
import { getErrorMessage } from "../../util/errors.js";
import type { GarbageEntry } from "./garbage.js";
import {
  findExpiredBundles,
  findExpiredEnvironments,
  findExpiredPackages,
  findExpiredRuns,
  findOrphanedInputs,
  findReferencedBundles,
  findUnusedSharedFiles,
} from "./garbage.js";

const DAY_MS = 86_400_000;
const COLLECTION_INTERVAL_MS = 3_600_000;

export interface RetentionPolicy {
  /** An entry expires when it has been unused for this long. */
  ageMs: number;
  /** Also remove runs that ended early, and could be resumed. */
  unfinished?: boolean;
  dryRun?: boolean;
}

type EntryIdentity = Pick<GarbageEntry, "kind" | "name">;

export interface CollectionReport {
  removed: (EntryIdentity & { bytes: number })[];
  bytes: number;
  failed: (EntryIdentity & { error: string })[];
  /** Expired runs that only `unfinished` would remove. */
  resumable: string[];
}

/** Returns undefined if `retainDays` is 0, which keeps everything. */
export function getRetentionMs({ retainDays }: Settings): number | undefined {
  return retainDays > 0 ? retainDays * DAY_MS : undefined;
}

/** Removes expired entries and the leftovers of crashes. It ignores paths whose name or layout is unknown. */
export async function collectGarbage(
  settings: Settings,
  policy: RetentionPolicy,
  signal?: AbortSignal,
): Promise<CollectionReport> {
  // Any later use is newer than `cutoff`, so an entry that is used during the pass cannot appear expired.
  const cutoff = Date.now() - policy.ageMs;
  const { runs, resumable } = await findExpiredRuns(settings, cutoff, policy.unfinished ?? false);
  const report: CollectionReport = { removed: [], bytes: 0, failed: [], resumable };
  const remainingLinks = new Map<string, number>();
  const removeEntries = async (garbage: GarbageEntry[]): Promise<void> => {
    for (const { kind, name, paths, remove } of garbage) {
      if (signal?.aborted) return;
      const bytes = await computeDiskUsage(paths, remainingLinks);
      try {
        if (!policy.dryRun && !(await remove())) continue;
        report.removed.push({ kind, name, bytes });
        report.bytes += bytes;
      } catch (error) {
        report.failed.push({ kind, name, error: getErrorMessage(error) });
      }
    }
  };
  await removeEntries(runs);
  const referenced = await findReferencedBundles(settings, policy.dryRun ? runs.map(({ name }) => name) : []);
  await removeEntries(findExpiredBundles(settings, cutoff, referenced));
  await removeEntries(findExpiredEnvironments(settings, cutoff));
  const removedNames = report.removed.map(({ name }) => name);
  await removeEntries(findExpiredPackages(settings, cutoff, removedNames));
  await removeEntries(findOrphanedInputs(settings));
  await removeEntries(findUnusedSharedFiles(settings, remainingLinks));
  return report;
}

/**
 * Sums the file sizes below `paths`, without following symbolic links. A file with several hard links counts
 * at its last link; `remainingLinks` tracks those by inode.
 */
async function computeDiskUsage(paths: string[], remainingLinks: Map<string, number>): Promise<number> {
  let bytes = 0;
  for (const path of paths) {
    // A blocking call is several times faster than the thread pool. The event loop runs between paths.
    await setImmediate();
    const stats = await Promise.try(() => lstatSync(path)).catch(() => undefined);
    if (stats?.isFile()) {
      const inode = `${stats.dev}:${stats.ino}`;
      const linkCount = (remainingLinks.get(inode) ?? stats.nlink) - 1;
      if (linkCount > 0) remainingLinks.set(inode, linkCount);
      else {
        remainingLinks.delete(inode);
        bytes += stats.size;
      }
    } else if (stats?.isDirectory()) {
      const names = await Promise.try(() => readdirSync(path)).catch(() => []);
      bytes += await computeDiskUsage(
        names.map((name) => join(path, name)),
        remainingLinks,
      );
    }
  }
  return bytes;
}

/** If `retainDays` is set, collects immediately and then hourly, until `signal` aborts. Never rejects. */
export async function runCollectionLoop(
  settings: Settings,
  log: FastifyBaseLogger,
  signal: AbortSignal,
): Promise<void> {
  const ageMs = getRetentionMs(settings);
  while (ageMs !== undefined && !signal.aborted) {
    try {
      const { removed, failed } = await collectGarbage(settings, { ageMs }, signal);
      for (const { kind, name, bytes } of removed) log.info({ kind, item: name, bytes }, "removed");
      for (const { kind, name, error } of failed)
        log.warn({ kind, item: name, reason: error }, "not removed");
    } catch (error) {
      log.warn({ reason: getErrorMessage(error) }, "not removed");
    }
    await setTimeout(COLLECTION_INTERVAL_MS, undefined, { signal }).catch(() => {});
  }
}
