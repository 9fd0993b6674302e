import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, posix, sep } from "node:path";

/** The same from `src` and from `dist`. */
export const PACKAGE_ROOT = join(import.meta.dirname, "../../");
/** The Python files that run in the sandbox. They are shipped as they are, like the templates. */
export const HARNESS_DIRECTORY = join(PACKAGE_ROOT, "src/sandbox/harness");
export const TEMPLATES_DIRECTORY = join(PACKAGE_ROOT, "src/tasks/templates");

/** Whether the absolute `path` is `directory` or a descendant of it. */
export function isWithin(path: string, directory: string): boolean {
  return path === directory || path.startsWith(directory.endsWith(sep) ? directory : directory + sep);
}

export function isWithinAny(path: string, directories: readonly string[]): boolean {
  return directories.some((directory) => isWithin(path, directory));
}

/** Removes duplicates, and each path that is below another. */
export function listOutermostPaths(paths: string[]): string[] {
  return [...new Set(paths)].filter(
    (path) => !paths.some((other) => other !== path && isWithin(path, other)),
  );
}

/** The directories above the relative `path`, outermost first. */
export function listAncestorDirectories(path: string): string[] {
  return [...path.matchAll(/\//g)].map(({ index }) => path.slice(0, index));
}

/** As `posix.normalize`, but without a trailing slash. */
export function normalizePath(path: string): string {
  return posix.normalize(path).replace(/(?<=.)\/$/, "");
}

/** Whether `path` is absolute, or is outside the directory that it is relative to. It does not resolve links. */
export function escapesDirectory(path: string): boolean {
  return /^(\/|\.\.(\/|$))/.test(posix.normalize(path));
}

/** Follows links. */
export function isDirectory(path: string): boolean {
  return statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false;
}

/** Like `realpathSync`, for an absolute `path` that need not exist. */
export function resolveLinks(path: string): string {
  return existsSync(path) ? realpathSync(path) : join(resolveLinks(dirname(path)), basename(path));
}

/** Whether `path` is one of `others`. It compares inodes, so that it detects a link, a bind mount or another letter case. */
export function isSameFile(path: string, others: string[]): boolean {
  const getInode = (each: string): string | undefined => {
    const stats = statSync(each, { bigint: true, throwIfNoEntry: false });
    return stats && `${stats.dev}:${stats.ino}`;
  };
  const inode = getInode(path);
  return inode !== undefined && others.some((other) => getInode(other) === inode);
}

export function readPackageVersion(): string {
  return JSON.parse(readFileSync(join(PACKAGE_ROOT, "package.json"), "utf8")).version;
}
