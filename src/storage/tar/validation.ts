import type { Settings } from "../../config/settings.js";
import { Refusal } from "../../util/errors.js";
import { sanitizeText, truncateMiddle } from "../../util/text.js";

export type BundleLimits = Settings["bundleLimits"];

export const BLOCK_BYTES = 512;
/** Allowance for an entry's headers, long names, attributes and padding. */
const FILE_OVERHEAD_BYTES = 4096;
/** Allowance for the padding at an archive's end. */
const ARCHIVE_OVERHEAD_BYTES = 2 ** 20;

/** Limits the bytes read, before and after gunzip, including those that become no file. */
export function checkArchiveSize(bytes: number, limits: BundleLimits): void {
  if (bytes > limits.bytes + limits.files * FILE_OVERHEAD_BYTES + ARCHIVE_OVERHEAD_BYTES)
    throw createByteLimitError(limits);
}

export function createByteLimitError({ bytes }: BundleLimits): Refusal {
  return new Refusal(
    "too_large",
    `The bundle unpacks to over ${bytes / 2 ** 20} MiB (the server's SCIENCE_AGENT_EVOLVE_BUNDLE_MB).`,
  );
}

export function createFileLimitError({ files }: BundleLimits): Refusal {
  return new Refusal(
    "too_large",
    `The bundle has over ${files} files and directories (the server's SCIENCE_AGENT_EVOLVE_BUNDLE_FILES).`,
  );
}

const MAX_PATH_BYTES = 1024;
const MAX_NAME_BYTES = 255;
/** Linux follows no more links than this in one path. */
const MAX_SYMLINK_DEPTH = 40;

export function createEntryError(path: string, problem: string): Refusal {
  return new Refusal(
    "invalid_request",
    `The bundle's entry ${truncateMiddle(sanitizeText(path), 200)} ${problem}.`,
  );
}

/** Removes `.` segments and redundant slashes. The archive's root is "". */
export function normalizeEntryPath(path: string): string {
  const names = path.split("/").filter((name) => name !== "" && name !== ".");
  if (path.startsWith("/") || names.includes(".."))
    throw createEntryError(path, 'leads outside it; make the archive with "tar -C DIRECTORY -cf FILE ."');
  if (path.includes("\uFFFD")) throw createEntryError(path, "is not named in UTF-8");
  checkPathLength(path, path);
  return names.join("/");
}

export function checkPathLength(path: string, entry: string): void {
  const isLong = (name: string): boolean => Buffer.byteLength(name) > MAX_NAME_BYTES;
  if (Buffer.byteLength(path) > MAX_PATH_BYTES || path.split("/").some(isLong))
    throw createEntryError(
      entry,
      `has a path over ${MAX_PATH_BYTES} bytes, or a name over ${MAX_NAME_BYTES}`,
    );
}

/**
 * Resolves the link at `path` as the kernel would, and throws if any step leaves the first `depth` segments. It uses
 * only `links`, not the file system, so a dangling link can't point outside later.
 */
export function checkLink(path: string, links: Map<string, string>, depth: number): void {
  const resolved = path.split("/");
  const remaining = [resolved.pop()!];
  for (let linkCount = 0; remaining.length > 0;) {
    const name = remaining.pop()!;
    if (name === "" || name === ".") continue;
    if (name === "..") {
      if (resolved.length <= depth) throw createLinkEscapeError(path);
      resolved.pop();
      continue;
    }
    const target = links.get(toComparablePath([...resolved, name].join("/")));
    if (target === undefined) resolved.push(name);
    else if (target.startsWith("/")) throw createLinkEscapeError(path);
    else if (++linkCount > MAX_SYMLINK_DEPTH) throw createEntryError(path, "is a link that forms a cycle");
    else remaining.push(...target.split("/").reverse());
  }
}

/** Normalizes as the file system does: macOS ignores case and Unicode composition. */
export function toComparablePath(path: string): string {
  return process.platform === "darwin" ? path.normalize().toLowerCase() : path;
}

function createLinkEscapeError(path: string): Refusal {
  return createEntryError(
    path,
    "is a link that leads outside it; omit it, or archive its target instead (tar -h)",
  );
}
