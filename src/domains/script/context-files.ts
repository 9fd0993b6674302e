import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { ScriptScoringConfig } from "../../config/run-config.js";
import { findPythonImports } from "../../languages/python-imports.js";
import type { RunInputStore } from "../../storage/inputs.js";
import type { StoredTree } from "../../storage/tree.js";
import { findNamedFiles, toModuleName } from "../named-files.js";
import { findUsedPaths, isCodePath } from "../used-files.js";

const MAX_FILES = 20;
/** These names suggest the cases or their answers, of which some are held out. */
const PRIVATE_NAME =
  /(?:^|[\W_])(?:evaluat[a-z]*|tests?|cases?|data(?:set)?s?|answers?|solutions?|held_?out|holdout|secrets?)(?:$|[\W_\d])/i;

/**
 * Reads the workspace's source and Markdown files that the statement names. Left out are data files, the evaluator,
 * copies of the seed, and each file that the evaluator may use and the seed does not import, which may have the answers.
 */
export function readNamedSources(
  workspace: StoredTree | undefined,
  { statement, script, baselineCode }: ScriptScoringConfig,
  inputs: RunInputStore,
): Record<string, string> | undefined {
  if (!workspace || !statement) return undefined;
  const allPaths = [...workspace.files.keys()];
  const namedPaths = findNamedFiles(allPaths, "", statement).filter(
    (path) => (isCodePath(path) || path.endsWith(".md")) && !PRIVATE_NAME.test(path),
  );
  if (namedPaths.length === 0) return undefined;
  const readText = (path: string): string => readFileSync(join(inputs.getPath(workspace.hash), path), "utf8");
  const evaluatorPaths = findUsedPaths(script, allPaths, readText);
  const seedImports = new Set(findPythonImports(baselineCode));
  const sources = namedPaths
    .filter((path) => !evaluatorPaths.has(path) || seedImports.has(toModuleName(path)))
    .slice(0, MAX_FILES)
    .map((path) => [path, readText(path)] as const)
    .filter(([, text]) => text !== script && text !== baselineCode);
  return sources.length > 0 ? Object.fromEntries(sources) : undefined;
}
