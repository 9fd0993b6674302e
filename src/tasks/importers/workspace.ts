import { existsSync, readdirSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { dirname, join, relative } from "node:path";
import { findPythonImports, getTopLevelModule } from "../../languages/python-imports.js";
import { isWithin } from "../../util/paths.js";
import { readTextFile } from "../read-text.js";

const ROOT_MARKERS = [".git", "pyproject.toml", "setup.py"];
/** How many directories above the evaluator's are searched if none has a root marker. */
const MAX_UNMARKED_LEVELS = 2;

/** The evaluator's directory, and the modules that it imports from elsewhere in its repository. */
export interface ImportedWorkspace {
  /** The evaluator's directory, or the nearest ancestor that also contains `modulePaths`. */
  root: string;
  /** The paths below `root` that belong to neither. */
  omit: string[];
  /** The top-level packages and modules outside the evaluator's directory. */
  modulePaths: string[];
  /** The given sources, and those of the local modules that they import, transitively. */
  sources: string[];
}

/** `isInstalled` tells whether a top-level module comes from the standard library or from a package. */
export function resolveWorkspace(
  directory: string,
  entrySources: string[],
  isInstalled: (module: string) => boolean,
): ImportedWorkspace {
  const searchPath = listAncestors(directory).flatMap((ancestor) => [ancestor, join(ancestor, "src")]);
  const sources = new Set(entrySources);
  const modulePaths = new Set<string>();
  const addModule = (base: string, name: string): boolean => {
    const stem = join(base, ...name.split("."));
    const paths = [`${stem}.py`, join(stem, "__init__.py")].filter(existsSync);
    for (const path of paths) {
      const source = readTextFile(path);
      if (sources.has(source)) continue;
      sources.add(source);
      for (const [, dots, module, members] of source.matchAll(
        /^[ \t]*from (\.+)([\w.]*) import \(?([\w, ]*)/gm,
      )) {
        const packageDirectory = join(dirname(path), "../".repeat(dots!.length - 1));
        for (const child of module ? [module] : (members!.match(/\w+/g) ?? []))
          addModule(packageDirectory, child);
      }
    }
    return paths.length > 0;
  };
  for (const source of sources) {
    const members = [...source.matchAll(/^[ \t]*from (\w[\w.]*) import \(?([\w, ]+)/gm)].flatMap(
      ([, from, names]) => names!.match(/\w+/g)?.map((name) => `${from}.${name}`) ?? [],
    );
    for (const name of [...findPythonImports(source), ...members]) {
      const topLevel = getTopLevelModule(name);
      if (addModule(directory, name) || isInstalled(topLevel) || findModulePath(directory, topLevel))
        continue;
      const base = searchPath.find((path) => addModule(path, name));
      if (!base) continue;
      addModule(base, topLevel);
      modulePaths.add(findModulePath(base, topLevel)!);
    }
  }
  const keptPaths = [directory, ...modulePaths];
  let root = directory;
  while (!modulePaths.values().every((path) => isWithin(dirname(path), root))) root = dirname(root);
  const listOmitted = (parent: string): string[] =>
    keptPaths.includes(parent)
      ? []
      : readdirSync(parent).flatMap((name) => {
          const path = join(parent, name);
          return keptPaths.some((kept) => isWithin(kept, path)) ? listOmitted(path) : path;
        });
  return { root, omit: listOmitted(root), modulePaths: [...modulePaths], sources: [...sources] };
}

/** The statement that makes the evaluator's directory current. It is empty if that directory is the root. */
export function formatWorkspaceScript({ root, modulePaths }: ImportedWorkspace, directory: string): string {
  if (root === directory) return "";
  const importPaths = [...new Set(modulePaths.map((path) => relative(root, dirname(path))))];
  const parameters = [relative(root, directory), importPaths].map((value) => JSON.stringify(value));
  return `from peer_tasks.common import set_task_directory\nset_task_directory(${parameters.join(", ")})\n`;
}

export function findModulePath(directory: string, module: string): string | undefined {
  return [join(directory, `${module}.py`), join(directory, module)].find(existsSync);
}

/** The directories above `directory`, up to the root of its repository. */
function listAncestors(directory: string): string[] {
  const isRoot = (path: string): boolean => ROOT_MARKERS.some((name) => existsSync(join(path, name)));
  const ancestors: string[] = [];
  if (existsSync(join(directory, ".git"))) return ancestors;
  for (
    let path = dirname(directory);
    ![dirname(path), homedir(), tmpdir()].includes(path);
    path = dirname(path)
  ) {
    ancestors.push(path);
    if (isRoot(path)) return ancestors;
  }
  return ancestors.slice(0, MAX_UNMARKED_LEVELS);
}
