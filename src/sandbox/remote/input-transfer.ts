import { statSync } from "node:fs";
import { join, resolve } from "node:path";
import { unescape as decode } from "node:querystring";
import type { Readable } from "node:stream";
import { ArchiveExtractor } from "../../storage/tar/extractor.js";
import { packArchive } from "../../storage/tar/pack.js";
import { unpackArchive } from "../../storage/tar/unpack.js";
import type { FileEntries, TreeEntry } from "../../storage/tree.js";

// Paths are percent-encoded in the archive, and files are unpacked under their index. So any path that the
// service stored arrives unchanged, including those that an upload would reject or drop.

/** The service bounded the tree when it stored it, and the worker verifies its hash. */
const NO_LIMITS = { bytes: Infinity, files: Infinity };

/** A tar of exactly `paths`, since a tree's hash distinguishes a listed directory from an implied one. */
export function packTree(root: string, paths: string[]): Readable {
  const entries: FileEntries = new Map();
  for (const path of paths) {
    const from = join(root, path);
    entries.set(encodeURIComponent(path), statSync(from).isDirectory() ? { directory: true } : { from });
  }
  return packArchive(entries);
}

/** Unpacks the files into a new directory, and lists the tree for the input store. */
export async function unpackTree(
  archive: AsyncIterable<Uint8Array>,
  directory: string,
): Promise<{ entries: Map<string, TreeEntry>; bytes: number }> {
  const destination = new ArchiveExtractor(directory, NO_LIMITS);
  const entries = new Map<string, TreeEntry>();
  let [fileCount, bytes] = [0, 0];
  await unpackArchive(archive, NO_LIMITS, (entry) => {
    const path = resolve("/", decode(entry.path)).slice(1);
    if (entry.type === "Directory" && path) entries.set(path, { directory: true });
    if (entry.type !== "File" || !path) return undefined;
    entry.path = String(fileCount++);
    entries.set(path, { from: join(directory, entry.path) });
    bytes += entry.size;
    return destination.add(entry);
  });
  return { entries, bytes };
}
