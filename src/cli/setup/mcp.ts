import { realpathSync } from "node:fs";
import { homedir } from "node:os";
import { dirname } from "node:path";
import { keepDataOutsideRepository } from "../../config/data-directory.js";
import { serveMcp } from "../../mcp/server.js";
import type { ModelFlags } from "../../service/endpoints.js";
import type { LimitSettings } from "../../tasks/model-settings.js";
import { isDirectory, isWithin } from "../../util/paths.js";
import { TIME_IN_SECONDS } from "../../util/quantities.js";
import { type PermissionFlags, readSettingsWithPermissions } from "../permissions.js";
import { loadLaunch, saveLaunch } from "../search/launch.js";
import { toStoredTask } from "../search/resume.js";
import { printError } from "../terminal.js";

interface McpFlags extends PermissionFlags, ModelFlags, LimitSettings {
  allowSetup?: boolean;
  callTimeout: string;
}

/** Returns when the client has disconnected, and the runs in progress are suspended. */
export async function runMcpCommand(directories: string[], flags: McpFlags): Promise<void> {
  const { allowSetup = false, callTimeout, ...runFlags } = flags;
  const { maxCost, maxTokens, maxTokensPerCall, temperature } = flags;
  // Reports a bad flag now, and not in each tool call.
  readSettingsWithPermissions(flags);
  await using _server = serveMcp({
    roots: resolveRoots(directories),
    allowsSetup: allowSetup,
    models: runFlags,
    modelLimits: { maxCost, maxTokens, maxTokensPerCall, temperature },
    callTimeoutMs: TIME_IN_SECONDS.parse(callTimeout)! * 1000,
    readSettings() {
      keepDataOutsideRepository(".");
      return readSettingsWithPermissions(flags);
    },
    saveLaunch(settings, id, taskFlags, task) {
      const usesModel = !taskFlags.manual && !taskFlags.tuner;
      const { mount, env, allowNetwork, gpu, sandbox } = flags;
      const serverFlags =
        usesModel || task.plan.judge ? runFlags : { mount, env, allowNetwork, gpu, sandbox };
      const location = task.directory ?? dirname(task.sources[0]!);
      saveLaunch(settings, id, location, { ...serverFlags, ...taskFlags, probe: false }, task);
    },
    loadLaunch(settings, id) {
      const launch = loadLaunch(settings, id);
      return launch && { flags: launch.flags, task: toStoredTask(launch) };
    },
    log: printError,
  });
  await new Promise((resolve) => {
    process.stdin.once("end", resolve).once("close", resolve);
    process.stdout.once("error", resolve);
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, resolve);
  });
}

/** Some clients start a server in / or in the home directory, which is too much to expose by default. */
function resolveRoots(directories: string[]): string[] {
  if (directories.length === 0) return isWithin(homedir(), process.cwd()) ? [] : [process.cwd()];
  return directories.map((directory) => {
    if (isDirectory(directory)) return realpathSync(directory);
    throw new Error(`${directory} is not a directory. Pass the directories in which tasks may be.`);
  });
}
