import { Type } from "@sinclair/typebox";
import { readSettings } from "../../config/settings.js";
import { PackageSpec } from "../../contract/request.js";
import { validateInput } from "../../contract/validate.js";
import { listPackageSets } from "../../domains/python-environment.js";
import { EnvironmentCache } from "../../sandbox/python/environments.js";

export async function runInstallCommand(packages: string[]): Promise<void> {
  validateInput(Type.Object({ packages: Type.Optional(Type.Array(PackageSpec)) }), { packages });
  const { python, envDir, activeEnvironment } = readSettings();
  await using environments = new EnvironmentCache(python, envDir, activeEnvironment);
  const [fullSet, ...subsets] = listPackageSets(packages);
  const { bin } = await environments.get(fullSet!, console.log);
  // These only link files, and let a later run start without the package index.
  await Promise.all(subsets.map((subset) => environments.get(subset)));
  console.log(`The environment is ready: ${bin}`);
}
