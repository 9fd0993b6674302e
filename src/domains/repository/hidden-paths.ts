import type { MeasureOf } from "../../contract/scorecard.js";
import type { Snapshot } from "../../storage/snapshot.js";
import { FatalRunError } from "../../util/errors.js";
import { listCommandPaths } from "../../util/shell.js";
import { findMentionedPaths, findUsedPaths, isCodePath } from "../used-files.js";
import { createPathMatcher, isBuildScript } from "./sources.js";

/** Besides build scripts: the files that a build tool or a test runner finds by convention. */
const PROJECT_FILE_PATTERN =
  /(^|\/)(go\.(mod|sum|work)|(package-lock|[jt]sconfig[\w.]*)\.json|pnpm-[a-z]+\.yaml|rust-toolchain\.toml|(pytest|tox)\.ini|requirements[\w-]*\.txt|gradlew|mvnw|(README|LICENSE)[\w.-]*)$|\.(lock|proto|inl|inc|pyx|pxd)$/;

/**
 * Returns the files that a coding agent must not see: those that match `patterns` and, if the task holds cases out,
 * those that may have such cases. A pattern that starts with `!` exempts files.
 */
export function listHiddenPaths(
  snapshot: Snapshot,
  measure: MeasureOf<"repository">,
  patterns: string[],
): string[] {
  const paths = snapshot.manifest.entries.flatMap(([path, kind]) => (kind === "directory" ? [] : path));
  const unmatchedPattern = patterns.find(
    (pattern) => !pattern.startsWith("!") && !paths.some(createPathMatcher([pattern], "--agent-hide")),
  );
  if (unmatchedPattern)
    throw new FatalRunError(
      `--agent-hide has ${unmatchedPattern}, which matches no file in the task's directory.`,
    );
  const isSource = createPathMatcher(measure.sources, "sources");
  const isHidden = createPathMatcher(patterns, "--agent-hide");
  const isNotExempt = createPathMatcher([".", ...patterns], "--agent-hide");
  const { testShards, rolloutShards } = measure.split;
  const casePaths = new Set(testShards + rolloutShards > 0 ? findCasePaths(snapshot, measure, paths) : []);
  return paths.filter(
    (path) => !isSource(path) && (isHidden(path) || (casePaths.has(path) && isNotExempt(path))),
  );
}

/**
 * An evaluation can find a data file in any way, so each one may have a held-out case. So may the code that only the
 * evaluation uses. The context, and what the build and check commands name, have none.
 */
function findCasePaths(
  snapshot: Snapshot,
  { sources, context = [], evalCommand, buildCommand = "", checkCommand = "" }: MeasureOf<"repository">,
  paths: string[],
): string[] {
  const readText = (path: string): string => snapshot.readFile(path)?.toString() ?? "";
  const [evalWords, buildWords] = [
    new Set(listCommandPaths(evalCommand)),
    new Set(listCommandPaths(buildCommand)),
  ];
  const otherWords = buildWords.union(new Set(listCommandPaths(checkCommand)));
  const [isSource, isContext] = [
    createPathMatcher(sources, "sources"),
    createPathMatcher(context, "context"),
  ];
  const isProjectFile = (path: string): boolean => isBuildScript(path) || PROJECT_FILE_PATTERN.test(path);
  const unignoredPaths = new Set(snapshot.paths);
  const isBuildOutput = (path: string): boolean =>
    !unignoredPaths.has(path) && buildWords.has(path.split("/")[0]!);
  const codePaths = paths.filter((path) => isCodePath(path) && !isSource(path));
  const evalPaths = findUsedPaths(evalCommand, codePaths, readText);
  const buildRoots = paths.filter((path) => isSource(path) || (buildCommand && isProjectFile(path)));
  const buildPaths = findMentionedPaths(
    [buildCommand, checkCommand, ...buildRoots.map(readText)],
    codePaths.filter((path) => otherWords.has(path) || !evalWords.has(path)),
    readText,
  );
  return paths.filter((path) => {
    if (isContext(path) || otherWords.has(path)) return false;
    if (evalWords.has(path)) return true;
    if (isBuildOutput(path)) return false;
    return isCodePath(path) ? evalPaths.has(path) && !buildPaths.has(path) : !isProjectFile(path);
  });
}
