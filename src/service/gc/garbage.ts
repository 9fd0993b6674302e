import { existsSync, readFileSync, statSync } from "node:fs";
import { rm } from "node:fs/promises";
import { basename, join } from "node:path";
import type { Settings } from "../../config/settings.js";
import type { RunSummary } from "../../contract/summary.js";
import {
  PACKAGE_ENTRY_PATTERN,
  PACKAGE_MANIFEST,
  PACKAGE_STORE,
} from "../../sandbox/python/package-store.js";
import { getBundleRoot, listBundles } from "../../storage/bundles.js";
import { listDirectory } from "../../storage/disk.js";
import { InputStore } from "../../storage/inputs.js";
import { LeaseStore } from "../../storage/leases.js";
import { readLockOwner } from "../../storage/lock.js";
import { RunDirectory } from "../../storage/run-directory.js";
import { getSharedFileRoot, listSharedFiles } from "../../storage/saved-inputs.js";
import { RunReader } from "../run-reader.js";

/** An environment's directory. The first group is the name of the symlink that publishes it. */
const ENVIRONMENT_NAME_PATTERN = /^([0-9a-f]{16})-[A-Za-z0-9]{6}$/;

export interface GarbageEntry {
  kind: "run" | "inputs" | "bundle" | "environment" | "package" | "debris";
  name: string;
  /** The paths that count toward its disk usage. */
  paths: string[];
  /** Rechecks and removes the entry, without races. Returns false if it is now in use or already removed. */
  remove(): Promise<boolean>;
}

/** The runs to remove, and the ids of those that are kept only because they can be resumed. */
export async function findExpiredRuns(
  settings: Settings,
  cutoff: number,
  unfinished: boolean,
): Promise<{ runs: GarbageEntry[]; resumable: string[] }> {
  const reader = new RunReader(settings);
  const runs: GarbageEntry[] = [];
  const resumable: string[] = [];
  for (const id of await RunDirectory.listIds(settings)) {
    const directory = new RunDirectory(settings, id);
    const lock = directory.getLockState();
    const version = directory.getJournalVersion();
    if (lock === "live") continue;
    if (version === undefined) {
      // A process died while creating or removing the run.
      if (lock === "dead") runs.push(createRunEntry("debris", id, directory, version));
      continue;
    }
    // A journal that cannot be opened may have been written by a newer version, and a damaged one may be repaired.
    const summary = await reader.getSummary(id).catch(() => undefined);
    if (!summary || summary.damage || Date.parse(summary.updatedAt) >= cutoff) continue;
    if (unfinished || isFinished(summary)) runs.push(createRunEntry("run", id, directory, version));
    else resumable.push(id);
  }
  return { runs, resumable };
}

/** The bundles that stored runs refer to, apart from the runs in `removedIds`. */
export async function findReferencedBundles(
  settings: Settings,
  removedIds: string[],
): Promise<Set<string | undefined>> {
  const referenced = new Set<string | undefined>();
  for (const id of await RunDirectory.listIds(settings)) {
    const request = removedIds.includes(id) ? undefined : new RunDirectory(settings, id).loadRequest();
    referenced.add(request?.dataset_bundle).add(request?.workspace_bundle);
  }
  return referenced;
}

/** Any other run ended early, and can be resumed. */
function isFinished({ status, best }: RunSummary): boolean {
  return status === "succeeded" || (status === "failed" && !best);
}

function createRunEntry(
  kind: GarbageEntry["kind"],
  id: string,
  directory: RunDirectory,
  version: string | undefined,
): GarbageEntry {
  return {
    kind,
    name: id,
    paths: [directory.path, directory.candidateDir],
    async remove() {
      if (directory.getLockState() === "live") return false;
      using lock = directory.tryLock();
      if (!lock || directory.getJournalVersion() !== version) return false;
      await directory.remove();
      return true;
    },
  };
}

export function findExpiredBundles(
  settings: Settings,
  cutoff: number,
  referenced: Set<string | undefined>,
): GarbageEntry[] {
  const leases = new LeaseStore(getBundleRoot(settings));
  const { bundles, uploads } = listBundles(settings);
  const isExpired = (name: string): boolean => !referenced.has(name) && leases.getLastUsedTime(name) < cutoff;
  return [
    ...bundles.flatMap((name) => findUnleased("bundle", leases, name, name, () => isExpired(name))),
    ...uploads.flatMap((name) => findUnleased("debris", leases, name, name, () => true)),
    ...leases.listOrphans().map(createOrphanEntry),
  ];
}

export function findExpiredEnvironments({ envDir }: Settings, cutoff: number): GarbageEntry[] {
  const leases = new LeaseStore(envDir);
  const environments = listDirectory(envDir).flatMap((directory): GarbageEntry[] => {
    const link = ENVIRONMENT_NAME_PATTERN.exec(directory)?.[1];
    if (!link) return [];
    const isPublished = (): boolean => readLockOwner(join(envDir, link)) === directory;
    if (!isPublished())
      return isPartialEnvironment(join(envDir, directory))
        ? findUnleased("debris", leases, link, directory, () => !isPublished())
        : [];
    const isExpired = (): boolean => isPublished() && leases.getLastUsedTime(link) < cutoff;
    return findUnleased("environment", leases, link, directory, isExpired).map((garbage) => ({
      ...garbage,
      async remove() {
        if (!(await leases.remove(link, link, isExpired))) return false;
        // Without its symlink the directory is unreachable, and a new user builds another.
        await rm(join(envDir, directory), { recursive: true, force: true });
        return true;
      },
    }));
  });
  return [...environments, ...leases.listOrphans().map(createOrphanEntry)];
}

/** The store's expired entries that no environment uses, apart from the environments in `removed`. */
export function findExpiredPackages({ envDir }: Settings, cutoff: number, removed: string[]): GarbageEntry[] {
  const leases = new LeaseStore(join(envDir, PACKAGE_STORE));
  const manifests = listDirectory(envDir)
    .filter((name) => ENVIRONMENT_NAME_PATTERN.test(name) && !removed.includes(name))
    .map((name) => join(envDir, name, PACKAGE_MANIFEST));
  const linked = new Set(manifests.flatMap(readManifest));
  const packages = listDirectory(leases.directory).flatMap((entry): GarbageEntry[] => {
    const [, name, partialSuffix] = PACKAGE_ENTRY_PATTERN.exec(entry) ?? [];
    if (!name) return [];
    if (partialSuffix) return findUnleased("debris", leases, name, entry, () => true);
    const isExpired = (): boolean => !linked.has(name) && leases.getLastUsedTime(name) < cutoff;
    return findUnleased("package", leases, name, entry, isExpired);
  });
  return [...packages, ...leases.listOrphans().map(createOrphanEntry)];
}

/** An environment has no manifest if it has no packages, or is being built or removed. */
function readManifest(path: string): string[] {
  try {
    return readFileSync(path, "utf8").split("\n");
  } catch {
    return [];
  }
}

/**
 * The shared input files that no run links to, as one entry.
 * @param remainingLinks By inode, the link count after the removals so far, which a dry run does not perform.
 */
export function findUnusedSharedFiles(
  { dataDir }: Settings,
  remainingLinks: Map<string, number>,
): GarbageEntry[] {
  const paths = listSharedFiles(dataDir).filter((path) => {
    const stats = statSync(path, { throwIfNoEntry: false });
    return stats && Math.min(stats.nlink, remainingLinks.get(`${stats.dev}:${stats.ino}`) ?? Infinity) === 1;
  });
  const remove = async (): Promise<boolean> => {
    for (const path of paths) await rm(path, { force: true });
    return true;
  };
  return paths.length > 0
    ? [{ kind: "inputs", name: basename(getSharedFileRoot(dataDir)), paths, remove }]
    : [];
}

/** The input stores of dead processes. */
export function findOrphanedInputs({ dataDir }: Settings): GarbageEntry[] {
  return new InputStore(dataDir).listOrphans().map(createOrphanEntry);
}

/** Whether `directory` looks like the result of any step of an environment's build. */
function isPartialEnvironment(directory: string): boolean {
  const isVenvEntry = (name: string): boolean => /^(bin|include|lib|lib64)$/.test(name);
  return (
    existsSync(join(directory, "pyvenv.cfg")) ||
    (existsSync(`${directory}/`) && listDirectory(directory).every(isVenvEntry))
  );
}

function findUnleased(
  kind: GarbageEntry["kind"],
  leases: LeaseStore,
  name: string,
  entry: string,
  isExpired: () => boolean,
): GarbageEntry[] {
  if (!isExpired() || leases.isLeased(name)) return [];
  const remove = (): Promise<boolean> => leases.remove(name, entry, isExpired);
  return [{ kind, name: entry, paths: [join(leases.directory, entry)], remove }];
}

function createOrphanEntry(path: string): GarbageEntry {
  const remove = (): Promise<boolean> => rm(path, { recursive: true, force: true }).then(() => true);
  return { kind: "debris", name: basename(path), paths: [path], remove };
}
