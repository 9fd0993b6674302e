import { readFileSync } from "node:fs";
import { basename, dirname, extname, join } from "node:path";
import { getScoringMode } from "../contract/parse-request.js";
import type { RunRequest } from "../contract/request.js";

const SOURCE_FILE_PATTERN = /\.(py|pyx|[cm]?[jt]sx?|sh|c|cc|cpp|h|hpp|cu|rs|go|java|rb|jl|r)$/i;
/** A test runner finds these by convention, so no file needs to name them. */
const RUNNER_FILE_PATTERN = /(\.(toml|ini|cfg|mod)|(^|\/)(Makefile|package\.json|tsconfig\.json))$/;

/**
 * Selects the `paths` of the workspace `directory` that the scoring of `request` refers to: those that the evaluator,
 * the seed or the scorecard names, directly or through other source files. A test runner may load any source file.
 * This only decides whether a difference is an error: scores always come from a stored copy of every file.
 */
export function findScoringFiles(request: RunRequest, directory: string, paths: string[]): Set<string> {
  const isTestGate = getScoringMode(request) === "test_gate";
  const measures = JSON.stringify(request.scorecard.criteria.map(({ measure }) => Object.values(measure)));
  const texts = [request.script ?? "", request.baseline_code ?? "", isTestGate ? measures : ""];
  const scoringFiles = new Set<string>();
  const pathsByReference = Map.groupBy(
    paths.flatMap((path) => listReferences(path).map((reference) => ({ reference, path }))),
    ({ reference }) => reference,
  );
  const addFile = (path: string): void => {
    if (scoringFiles.has(path)) return;
    scoringFiles.add(path);
    if (SOURCE_FILE_PATTERN.test(path)) texts.push(readFileSync(join(directory, path), "utf8"));
  };
  for (const path of isTestGate ? paths : [])
    if (SOURCE_FILE_PATTERN.test(path) || RUNNER_FILE_PATTERN.test(path)) addFile(path);
  for (const text of texts) {
    for (const reference of extractReferences(text)) {
      for (const { path } of pathsByReference.get(reference) ?? []) addFile(path);
      pathsByReference.delete(reference);
    }
  }
  return scoringFiles;
}

export function isEntrypoint({ scorecard }: RunRequest, path: string): boolean {
  const { measure } = scorecard.criteria[0]!;
  return measure.kind === "test_gate" && `/${measure.entrypoint[0]}`.endsWith(`/${path}`);
}

/** The strings by which source code can refer to `path`: its name, a directory's, a glob, or a module name. */
function listReferences(path: string): string[] {
  const directories = dirname(path) === "." ? [] : dirname(path).split("/");
  const references = [basename(path), `*${extname(path)}`, ...directories];
  const moduleNames = SOURCE_FILE_PATTERN.test(path) ? [basename(path, extname(path)), ...directories] : [];
  return [...references, ...moduleNames.flatMap((name) => [name, `import ${name}`])];
}

/** Yields the path segments of each string literal, and the words of each Python import statement. */
function* extractReferences(text: string): Generator<string> {
  for (const [, , literal] of text.matchAll(/(["'`])([^"'`\n]{1,300})(?=\1)/g)) {
    for (const segment of literal!.split("/")) {
      yield segment;
      // A name that is computed, such as f"case{index}.txt", acts as a glob.
      if (/[*{%]|^\./.test(segment)) yield `*${/\.\w+$/.exec(segment)?.[0] ?? "."}`;
    }
  }
  for (const [statement] of text.matchAll(/\b(?:from +[\w.]+ +)?import +(?:\([^)]{0,2000}\)|[\w., ]+)/g))
    for (const word of statement.split(/\W+/)) yield `import ${word}`;
}
