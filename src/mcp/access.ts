// What a caller may name. It can write evolve.yaml too, so the rules apply to the loaded task, not to the parameters.

import type { RunRequest } from "../contract/request.js";
import { isWithinAny, resolveLinks } from "../util/paths.js";

/** Follows symbolic links. `path` is absolute, and need not exist. */
export function isAllowedPath(path: string, roots: string[]): boolean {
  const realPath = resolveLinks(path);
  return isWithinAny(realPath, roots);
}

export function assertAllowedPaths(paths: string[], roots: string[]): void {
  const path = paths.find((each) => !isAllowedPath(each, roots));
  if (path !== undefined)
    throw new Error(
      `${resolveLinks(path)} is outside this server's directories (${roots.join(", ") || "none"}). Only the user can add one, by starting it as: evolve mcp DIRECTORY`,
    );
}

/** Throws if preparing the task would use the network. */
export function assertOfflineSetup({ scorecard, packages, options }: RunRequest): void {
  const hasSetupCommand = scorecard.criteria.some(
    ({ measure }) => measure.kind === "repository" && measure.setupCommand,
  );
  const hasPackages = packages.length > 0 || Boolean(options.requirements?.length);
  if (hasSetupCommand || hasPackages)
    throw new Error(
      `${hasSetupCommand ? "setup_command" : "Installing the task's Python packages"} uses the network, which only the user can allow, with evolve mcp --allow-setup. Otherwise install the dependencies yourself, and leave it out: commands can use the project's node_modules and virtual environment, and the caches of Cargo, Go, Maven and Gradle.`,
    );
}
