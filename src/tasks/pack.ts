import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import { type WorkspaceFilter, withWorkspace } from "../domains/workspace.js";

/** A directory as a tar archive. The archive is not stored: each `stream()` call reads the directory again. */
export interface PackedFolder {
  /** The SHA-256 of the stream, valid while the directory's content is unchanged. */
  hash: string;
  bytes: number;
  stream(): ReadableStream<Uint8Array>;
}

export interface PackOptions {
  /** Paths to exclude, in addition to those that every workspace excludes. */
  omit?: string[];
  /** Credential files or directories to pack, relative to the directory. All others are excluded. */
  include?: string[];
  signal?: AbortSignal;
}

/** Packs the files that a run would use as its workspace. The archive is independent of times, owners and directory order. */
export function packFolder(
  directory: string,
  { omit = [], include, signal }: PackOptions = {},
): Promise<PackedFolder> {
  return packWorkspace(directory, { omit, credentials: { include } }, signal);
}

export async function packWorkspace(
  directory: string,
  filter: WorkspaceFilter,
  signal: AbortSignal = new AbortController().signal,
): Promise<PackedFolder> {
  const { packArchive } = await import("../storage/tar/pack.js");
  return withWorkspace(directory, filter, signal, async (entries) => {
    const digest = createHash("sha256");
    let bytes = 0;
    for await (const chunk of packArchive(entries)) {
      signal.throwIfAborted();
      digest.update(chunk);
      bytes += chunk.length;
    }
    const stream = (): ReadableStream<Uint8Array> => Readable.toWeb(packArchive(entries));
    return { hash: digest.digest("hex"), bytes, stream };
  });
}
