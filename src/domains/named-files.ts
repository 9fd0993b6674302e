import { findPythonImports } from "../languages/python-imports.js";

const PATH_PATTERN = /\w+(?:[./-]\w+){0,50}\/?/g;
const STATEMENT_IMPORT = /\bfrom (\w+) import\b|\bimport `?(\w+)/g;

/** The workspace `files` that `seed` or `statement` names: by path, by directory or in an import. */
export function findNamedFiles(files: string[], seed: string, statement = ""): string[] {
  const words = new Set(`${seed} ${statement}`.match(PATH_PATTERN));
  const statementImports = [...statement.matchAll(STATEMENT_IMPORT)].map(([, from, name]) => from ?? name);
  const imported = new Set([...findPythonImports(seed), ...statementImports]);
  return files.filter(
    (path) =>
      words.has(path) ||
      words.has(path.slice(0, path.lastIndexOf("/") + 1)) ||
      imported.has(toModuleName(path)),
  );
}

export function toModuleName(path: string): string {
  return path.replace(/(\/__init__)?\.py$/, "").replaceAll("/", ".");
}
