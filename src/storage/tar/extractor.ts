import { closeSync, linkSync, mkdirSync, openSync, symlinkSync, unlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { EntryData } from "tar";
import { createSparseWriter, type SparseFileInfo } from "./sparse.js";
import type { BodyWriter } from "./unpack.js";
import {
  type BundleLimits,
  checkLink,
  checkPathLength,
  createByteLimitError,
  createEntryError,
  createFileLimitError,
  normalizeEntryPath,
  toComparablePath,
} from "./validation.js";

const FILE_TYPES = ["File", "OldFile", "ContiguousFile", "SparseFile"];
/** The first bytes of the `._*` files in which macOS's tar stores attributes. */
const APPLE_DOUBLE_MAGIC = "00051607";

type ExtractedEntry =
  { kind: "directory" } | { kind: "file"; size: number } | { kind: "link"; target: string };

/** Writes entries with owner-only permissions. Symlinks are created last, so nothing is written through one. */
export class ArchiveExtractor {
  readonly #entries = new Map<string, ExtractedEntry>();
  #hasRootEntry = false;
  #byteCount = 0;
  #fileCount = 0;

  constructor(
    private readonly directory: string,
    private readonly limits: BundleLimits,
  ) {
    mkdirSync(directory, 0o700);
  }

  add(entry: EntryData, sparse?: SparseFileInfo): BodyWriter | undefined {
    const { type, linkpath = "" } = entry;
    const path = normalizeEntryPath((sparse ?? entry).path);
    if (type === "Directory" || type === "GNUDumpDir") {
      this.#hasRootEntry ||= path === "";
      this.#makeDirectory(path);
    } else if (path === "") throw createEntryError(entry.path, "must be a directory");
    else if (FILE_TYPES.includes(type)) return this.#addFile(path, entry, sparse);
    else if (type === "Link") this.#addHardLink(path, normalizeEntryPath(linkpath));
    else if (type === "SymbolicLink") {
      checkPathLength(linkpath, path);
      this.#registerEntry(path, { kind: "link", target: linkpath });
    } else throw createEntryError(path, `is a ${type}; a bundle holds only files, directories and links`);
    return undefined;
  }

  /** Returns the root directory, without the wrapper that `tar -cf - task` adds and `tar -C task -cf - .` does not. */
  finish(): string {
    const [top, ...others] = [...this.#entries].filter(([path]) => !path.includes("/"));
    const wrapper = !this.#hasRootEntry && others.length === 0 && top?.[1].kind === "directory" ? top[0] : "";
    const links = [...this.#entries].flatMap(([path, each]) =>
      each.kind === "link" ? { path, ...each } : [],
    );
    const targets = new Map(links.map(({ path, target }) => [toComparablePath(path), target]));
    for (const { path } of links) checkLink(path, targets, wrapper ? 1 : 0);
    for (const { path, target } of links) symlinkSync(target, this.#resolvePath(path));
    return join(this.directory, wrapper);
  }

  #addFile(path: string, entry: EntryData, sparse: SparseFileInfo | undefined): BodyWriter {
    const { size } = sparse ?? entry;
    let descriptor: number | undefined;
    const createWriter = (): ((chunk: Buffer) => void) => {
      this.#registerEntry(path, { kind: "file", size });
      const file = openSync(this.#resolvePath(path), "wx", (entry.mode ?? 0) & 0o100 ? 0o700 : 0o600);
      descriptor = file;
      return sparse ? createSparseWriter(file, sparse) : (chunk) => writeFileSync(file, chunk);
    };
    const mayBeAttributes = size > 0 && /(^|\/)\._[^/]*$/.test(path);
    let write = mayBeAttributes ? undefined : createWriter();
    return {
      write(chunk) {
        write ??= chunk.toString("hex", 0, 4) === APPLE_DOUBLE_MAGIC ? () => {} : createWriter();
        write(chunk);
      },
      close() {
        if (descriptor !== undefined) closeSync(descriptor);
      },
    };
  }

  /** Its full size counts toward the limit, since a run copies it. */
  #addHardLink(path: string, target: string): void {
    const original = this.#entries.get(target);
    if (!original || original.kind === "directory")
      throw createEntryError(path, "is a hard link to no earlier file of it");
    // GNU tar stores a file that is listed twice as a link to itself.
    if (target === path) return;
    this.#registerEntry(path, original);
    if (original.kind === "file") linkSync(this.#resolvePath(target), this.#resolvePath(path));
  }

  #makeDirectory(path: string): void {
    if (path === "" || this.#entries.get(path)?.kind === "directory") return;
    this.#registerEntry(path, { kind: "directory" });
    mkdirSync(this.#resolvePath(path), 0o700);
  }

  /** Creates the parent directories and enforces the limits. As with tar, a later file replaces an earlier one. */
  #registerEntry(path: string, entry: ExtractedEntry): void {
    this.#makeDirectory(path.slice(0, Math.max(0, path.lastIndexOf("/"))));
    const earlier = this.#entries.get(path);
    if (earlier && (earlier.kind === "directory" || entry.kind === "directory"))
      throw createEntryError(path, "is both a directory and a file or a link");
    if (entry.kind === "file") this.#byteCount += entry.size;
    if (this.#byteCount > this.limits.bytes) throw createByteLimitError(this.limits);
    if (++this.#fileCount > this.limits.files) throw createFileLimitError(this.limits);
    if (earlier?.kind === "file") unlinkSync(this.#resolvePath(path));
    this.#entries.set(path, entry);
  }

  #resolvePath(path: string): string {
    return `${this.directory}/${path}`;
  }
}
