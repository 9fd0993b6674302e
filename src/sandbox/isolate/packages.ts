import { existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../util/paths.js";

export const ADDON = "isolated-vm";
const CHILD_IMPORTS = [ADDON, "acorn", "sucrase", "lru-cache"];
const BINARY_DIRECTORIES = ["prebuilds", "build"];

/** Returns the reason why isolates cannot run, or undefined if they can. Does not load the addon. */
export function getIsolateUnavailableReason(): string | undefined {
  const packageDirectory = findPackage(ADDON, PACKAGE_ROOT);
  if (packageDirectory && BINARY_DIRECTORIES.some((name) => existsSync(join(packageDirectory, name))))
    return undefined;
  return (
    `the JavaScript sandbox needs the optional package ${ADDON}, which is not ${packageDirectory ? "built" : "installed"} ` +
    `for Node ${process.versions.node}; install g++, make and python3, then run "npm ci" again`
  );
}

/** The directories of the packages that the child loads, wherever npm put them. */
export function findChildPackages(): string[] {
  const packageDirectories = new Set(CHILD_IMPORTS.flatMap((name) => findPackage(name, PACKAGE_ROOT) ?? []));
  for (const packageDirectory of packageDirectories) {
    const { dependencies = {} } = JSON.parse(readFileSync(join(packageDirectory, "package.json"), "utf8"));
    for (const name of Object.keys(dependencies)) {
      const dependencyDirectory = findPackage(name, packageDirectory);
      if (dependencyDirectory) packageDirectories.add(dependencyDirectory);
    }
  }
  return [...packageDirectories];
}

function findPackage(name: string, from: string): string | undefined {
  return createRequire(join(from, "package.json"))
    .resolve.paths(name)
    ?.map((directory) => join(directory, name))
    .find((packageDirectory) => existsSync(join(packageDirectory, "package.json")));
}
