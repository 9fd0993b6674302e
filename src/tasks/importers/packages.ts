import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { readSettings } from "../../config/settings.js";
import { REQUIREMENT_PATTERN } from "../../contract/run-options.js";
import { isDefaultModule, parsePackageName } from "../../domains/python-environment.js";
import { findPythonImports, getTopLevelModule } from "../../languages/python-imports.js";
import { readTextFile } from "../read-text.js";
import type { ExternalTask } from "./external-task.js";
import { findModulePath, type ImportedWorkspace, resolveWorkspace } from "./workspace.js";

const PACKAGES_MATCHING_IMPORT_NAME =
  "cvxpy jax lightgbm matplotlib mpmath networkx numba openai optax ortools psutil pulp pytest requests seaborn shapely statsmodels sympy torch tqdm xgboost";
/** Packages by import name. Other names are never inferred, since anyone can publish a package under such a name. */
const PACKAGE_BY_IMPORT_NAME = new Map([
  ...PACKAGES_MATCHING_IMPORT_NAME.split(" ").map((name) => [name, name] as const),
  ["PIL", "pillow"],
  ["bs4", "beautifulsoup4"],
  ["cv2", "opencv-python-headless"],
  ["skimage", "scikit-image"],
  ["yaml", "pyyaml"],
]);
const LIST_STANDARD_LIBRARY =
  "import pkgutil, sys; print(*sys.builtin_module_names, *[each.name for each in pkgutil.iter_modules()])";

/** Returns the task's workspace, and the requirements of its sources and requirements.txt, with notes on omitted ones. */
export function resolveDependencies(
  directory: string,
  entrySources: string[],
  shim: ExternalTask["shim"],
): { workspace: ImportedWorkspace; requirements: string[]; notes: string[] } {
  const { listed, skipped } = readRequirements(join(directory, "requirements.txt"));
  const packageByModule = new Map([
    ...PACKAGE_BY_IMPORT_NAME,
    [getTopLevelModule(shim.module), shim.package],
  ]);
  const standardModules = listStandardModules();
  const isInstalled = (name: string): boolean =>
    isDefaultModule(name) ||
    packageByModule.has(name) ||
    Boolean(standardModules?.has(name)) ||
    listed.some((requirement) => parsePackageName(requirement) === parsePackageName(name));
  const workspace = resolveWorkspace(directory, entrySources, isInstalled);
  const { sources, modulePaths } = workspace;
  const imports = sources
    .flatMap(findPythonImports)
    .filter((name) => name !== shim.module && !isDefaultModule(name));
  const modules = [...new Set(imports.map(getTopLevelModule))].filter(
    (name) => !findModulePath(directory, name) && !modulePaths.some((path) => basename(path, ".py") === name),
  );
  const needsRealPackage = modules.includes(getTopLevelModule(shim.module));
  const declared = listed.filter(
    (requirement) => needsRealPackage || parsePackageName(requirement) !== shim.package,
  );
  const declaredNames = new Set(declared.map(parsePackageName));
  const inferred = modules
    .flatMap((name) => packageByModule.get(name) ?? [])
    .filter((name) => !declaredNames.has(name));

  const unknown = modules.filter((name) => standardModules && !isInstalled(name));
  const notes = [
    skipped.length > 0 &&
      `Ignored in requirements.txt, where only package names and versions are supported: line ${skipped.join(", ")}.`,
    unknown.length > 0 &&
      `The task imports ${unknown.join(", ")}, for which no package is known. If the import fails, name its package in ${join(directory, "requirements.txt")}.`,
    modulePaths.length > 0 && `The task imports ${modulePaths.join(", ")}, which the workspace includes.`,
  ];
  return {
    workspace,
    requirements: [...declared, ...inferred],
    notes: notes.filter((note) => note !== false),
  };
}

/** Skipped lines are reported by number, since a URL may contain a password. */
function readRequirements(path: string): { listed: string[]; skipped: number[] } {
  const lines = (existsSync(path) ? readTextFile(path) : "").split("\n").map((line) => {
    const [, spec = "", marker = ""] = /^([^;]*)(.*)$/s.exec(line.replace(/(^|\s)(#|--hash=|\\$).*/s, ""))!;
    return (
      spec
        .replace(/\s*([<>=!~,[\]()])\s*/g, "$1")
        .replace(/[()]/g, "")
        .trim() + marker.trim()
    );
  });
  return {
    listed: lines.filter((line) => REQUIREMENT_PATTERN.test(line)),
    skipped: lines.flatMap((line, index) => (line && !REQUIREMENT_PATTERN.test(line) ? index + 1 : [])),
  };
}

/** Returns undefined if this machine has no Python, which a run on a server does not require. */
function listStandardModules(): Set<string> | undefined {
  const { status, stdout } = spawnSync(readSettings().python, ["-I", "-S", "-c", LIST_STANDARD_LIBRARY]);
  return status === 0 ? new Set(stdout.toString().split(/\s+/)) : undefined;
}
