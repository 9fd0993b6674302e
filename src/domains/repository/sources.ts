import picomatch from "picomatch";
import { type Candidate, findPathError } from "../../core/candidate.js";
import type { Snapshot } from "../../storage/snapshot.js";
import { FatalRunError } from "../../util/errors.js";
import { escapesDirectory, normalizePath } from "../../util/paths.js";
import { isTextContent } from "../../util/text.js";

/** Git runs the programs that this directory holds or names, so a patch must never write to it. */
const GIT_DIRECTORY = /(^|\/)\.git(\/|$)/i;
/** A build runs these, or the commands in them. */
const BUILD_SCRIPT =
  /(^|\/)(build\.rs|Cargo\.toml|\.cargo\/.*|setup\.(py|cfg)|pyproject\.toml|package\.json|pom\.xml|(GNUm|[Mm])akefile|CMakeLists\.txt|meson\.build|[^/]+\.(cmake|mk|gradle(\.kts)?))$/;
/** An ordinary module may have a build script's name. */
const SOURCE_MODULE = /(^|\/)src\/.*\.(rs|py)$/;

type PatternField = "sources" | "context" | "--agent-hide";
export type PathMatcher = (path: string) => boolean;

/**
 * A pattern is a path or a glob, and matches a directory's whole content. One that starts with `!` excludes.
 * In `sources`, a build script matches only its own path.
 */
export function createPathMatcher(patterns: readonly string[], field: PatternField): PathMatcher {
  const compile = (isExclusion: boolean): PathMatcher => {
    const paths = patterns
      .filter((pattern) => pattern.startsWith("!") === isExclusion)
      .map((pattern) => normalizePattern(pattern.slice(Number(isExclusion)), field));
    const literalPaths = new Set(paths);
    const globs = paths.map((path) => (picomatch.scan(path).isGlob ? path : `${path}/**`));
    const matchesGlob = picomatch(globs, { dot: true, nonegate: true });
    const omitsBuildScripts = field === "sources" && !isExclusion;
    return (path) =>
      literalPaths.has(path) || (matchesGlob(path) && !(omitsBuildScripts && isBuildScript(path)));
  };
  const [isIncluded, isExcluded] = [compile(false), compile(true)];
  return (path) => isIncluded(path) && !isExcluded(path) && !GIT_DIRECTORY.test(path);
}

export function isBuildScript(path: string): boolean {
  return BUILD_SCRIPT.test(path) && !SOURCE_MODULE.test(path);
}

function normalizePattern(pattern: string, field: PatternField): string {
  const path = normalizePath(pattern);
  if (escapesDirectory(path))
    throw new FatalRunError(
      `${field} has ${pattern}, which is outside the task's directory. Give a path from that directory.`,
    );
  return path === "." ? "**" : path;
}

/** Returns the text of each file that `patterns` match. Throws if a pattern matches none, or a file is not UTF-8. */
export function readMatchingFiles(
  snapshot: Snapshot,
  patterns: readonly string[],
  field: PatternField,
): Record<string, string> {
  const paths = snapshot.paths.filter(createPathMatcher(patterns, field));
  const matchedPaths = new Set(paths);
  for (const pattern of patterns) {
    if (pattern.startsWith("!") || matchedPaths.has(pattern)) continue;
    if (!paths.some(createPathMatcher([pattern], field)))
      throw new FatalRunError(
        `${field} has ${pattern}, which matches no regular file in the task's directory. Correct it, or list the file in include if git ignores it or it looks like a credential. A build script needs its exact path.`,
      );
  }
  const readText = (path: string): [string, string] => {
    const content = snapshot.readFile(path)!;
    if (isTextContent(content)) return [path, content.toString()];
    throw new FatalRunError(
      `${field} matches ${path}, which is not UTF-8 text. Convert it, or add '!${path}' to ${field}.`,
    );
  };
  return Object.fromEntries(paths.map(readText));
}

export function readSources(snapshot: Snapshot, patterns: readonly string[]): Candidate {
  const sources = { files: readMatchingFiles(snapshot, patterns, "sources") };
  const pathError = findPathError(sources);
  if (pathError) throw new FatalRunError(`sources can't be used. ${pathError}`);
  return sources;
}
