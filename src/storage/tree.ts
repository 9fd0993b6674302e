import { constants, lstatSync, type Stats } from "node:fs";
import { chmod, copyFile, mkdir, readdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { hashFile, sha256 } from "../util/hash.js";

/** A file to copy, the content itself, or an empty directory. */
export type TreeEntry = { from: string } | { content: string | Uint8Array } | { directory: true };

/** Files to copy and directories, by relative path. */
export type FileEntries = Map<string, Exclude<TreeEntry, { content: unknown }>>;

export interface StoredTree {
  hash: string;
  /** Each file's content hash, by its relative path. */
  files: Map<string, string>;
}

const EMPTY_HASH = sha256("");

/** How each format lists an entry. Journals store `inputs` hashes and ledgers `snapshot` hashes: never change them. */
const LISTING_FORMATS = {
  inputs: (stats: Stats, hash?: string) => [hash ? `${getPublicMode(stats)} ${hash}` : "directory"],
  snapshot: (stats: Stats, hash?: string) =>
    hash ? [`file ${stats.mode & 0o100}`, hash] : [stats.isDirectory() ? "folder" : "other", EMPTY_HASH],
};

/** Hashes the name, content and executable bit of each of `paths`, by default every entry under `root`. */
export async function hashDirectory(
  root: string,
  format: keyof typeof LISTING_FORMATS,
  paths?: string[],
  signal?: AbortSignal,
): Promise<StoredTree> {
  const files = new Map<string, string>();
  const listing: string[] = [];
  for (const path of (paths ?? (await readdir(root, { recursive: true }))).toSorted()) {
    signal?.throwIfAborted();
    const stats = lstatSync(join(root, path));
    if (stats.isFile()) files.set(path, await hashFile(join(root, path)));
    listing.push(path, ...LISTING_FORMATS[format](stats, files.get(path)));
  }
  return { hash: sha256(JSON.stringify(listing)), files };
}

/** Creates the world-readable directory `root`. It hashes the copies, since the originals may be changing. */
export async function writeTree(
  root: string,
  entries: Map<string, TreeEntry>,
  signal?: AbortSignal,
): Promise<StoredTree> {
  const created = new Set([dirname(root)]);
  const createDirectory = async (path: string): Promise<void> => {
    if (created.has(path)) return;
    await createDirectory(dirname(path));
    await mkdir(path);
    await chmod(path, 0o755);
    created.add(path);
  };
  await createDirectory(root);
  for (const [path, entry] of entries) {
    signal?.throwIfAborted();
    const target = join(root, path);
    await createDirectory("directory" in entry ? target : dirname(target));
    if ("directory" in entry) continue;
    if ("from" in entry) await copyFile(entry.from, target, constants.COPYFILE_FICLONE);
    else await writeFile(target, entry.content);
    await chmod(target, getPublicMode(lstatSync(target)));
  }
  return hashDirectory(root, "inputs", [...entries.keys()], signal);
}

/** World-readable, and executable if the owner may execute the file. */
export function getPublicMode({ mode }: Stats): number {
  return mode & 0o100 ? 0o755 : 0o644;
}
