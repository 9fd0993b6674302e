import { resolve } from "node:path";
import { hasOnlyMainFile } from "../../core/candidate.js";
import { applyNode } from "../../service/patch/apply-node.js";
import { getTaskDirectory } from "../../service/patch/changes.js";
import { isDirectory } from "../../util/paths.js";
import { loadLaunch } from "../search/launch.js";
import type { CliService } from "../service.js";
import { formatCommandLine } from "../shell.js";
import { printError, printLines } from "../terminal.js";
import { StoredRun } from "./stored-run.js";

interface ApplyFlags {
  branch?: string;
  directory?: string;
}

/** Applies the change from the seed to the run's result, or to a named node, in the task's directory or on a branch. */
export async function runApplyCommand(
  service: CliService,
  first: string | undefined,
  second: string | undefined,
  flags: ApplyFlags,
): Promise<void> {
  const [run, name = "best"] = await StoredRun.openWithNode(service, first, second);
  const { taskFiles } = run.summary;
  const view = await run.readView();
  const node = run.resolveNode(view, name);
  // Another caller's run on a server may name any directory of this machine.
  const isOwnRun = !("url" in service) || loadLaunch(service.settings, run.id) !== undefined;
  const runDirectory = taskFiles && isOwnRun ? getTaskDirectory(taskFiles) : undefined;
  const directory = flags.directory ? resolve(flags.directory) : runDirectory;
  if (!taskFiles && hasOnlyMainFile(await run.readFiles(view.nodes[0]!)))
    throw new Error(
      `The run ${run.id} has no seed file. Save its result with: ${formatCommandLine("best", run.id)}`,
    );
  if (!directory || !isDirectory(directory))
    throw new Error(
      `The task's directory ${directory ? `${directory} does not exist` : "is not known"}. Pass it with --directory.`,
    );
  const { lines, warnings } = await applyNode(run, view, node, { directory, branch: flags.branch });
  printLines(lines);
  for (const warning of warnings) printError(`warn: ${warning}`);
}
