import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../src/util/paths.js";

/** Installs the latest `packages` in a virtual environment of `python`. `version` is that of the first. */
export function installPeer(packages: string[], python: string): { version: string; binDirectory: string } {
  const environment = join(PACKAGE_ROOT, ".cache", packages[0]!);
  const binDirectory = join(environment, "bin");
  if (!existsSync(join(binDirectory, "pip"))) execFileSync(python, ["-m", "venv", environment]);
  const runPython = (...args: string[]): string =>
    execFileSync(join(binDirectory, "python"), args, { encoding: "utf8" }).trim();
  runPython("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--upgrade", ...packages);
  const version = runPython("-c", `import importlib.metadata as m; print(m.version("${packages[0]}"))`);
  return { version, binDirectory };
}
