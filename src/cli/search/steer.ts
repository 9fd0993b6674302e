import { relative, resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import type { RunSummary } from "../../contract/summary.js";
import type { SubmitRequest } from "../../contract/types.js";
import { getTaskDirectory } from "../../service/patch/changes.js";
import { sanitizeText } from "../../util/text.js";
import { EXIT } from "../exit.js";
import { ScoreFormatter } from "../format.js";
import { type CliService, describeLocation, findRun } from "../service.js";
import { formatCommandLine } from "../shell.js";
import { printJson, printSection, readInput } from "../terminal.js";

const STOP_POLL_INTERVAL_MS = 200;

interface SteeringFlags {
  run?: string;
  json?: boolean;
}

interface SubmitFlags extends SteeringFlags {
  patch?: string;
  delete?: string[];
  parent?: number;
  summary?: string;
  wait: boolean;
}

export async function addHint(service: CliService, text: string, flags: SteeringFlags): Promise<void> {
  const { searchId, models } = await findRunningRun(service, flags.run);
  const result = await service.addHint(searchId, { text });
  if (flags.json) printJson({ searchId, ...result });
  else console.log(`Added hint ${result.hintCount} to ${searchId}.`);
  if (models?.length === 0) console.error("warn: Only a model reads hints, and this run has none.");
}

/** Returns `EXIT.failed` if the candidate is invalid or the run stopped before scoring it. */
export async function submitCandidate(
  service: CliService,
  paths: string[],
  flags: SubmitFlags,
): Promise<number> {
  const run = await findRunningRun(service, flags.run);
  const { searchId } = run;
  const { parent, summary, wait } = flags;
  const change = await readChange(run, paths, flags);
  const submission = await service.submitCandidate(searchId, { ...change, parent, summary, wait });
  const { node, iteration } = submission;
  if (flags.json) printJson({ searchId, ...submission });
  else if (!node)
    console.log(
      `Submitted as expansion ${iteration}.${wait ? " The run stopped first; a resume scores it." : ""}`,
    );
  else {
    const scores = new ScoreFormatter(run.metric);
    const outcome = node.valid
      ? `scores ${scores.formatScore(node.score)}, and ${node.accepted ? "is the new best" : "does not beat the best"}.`
      : `is invalid: ${sanitizeText(node.error!)}`;
    console.log(`Node ${node.nodeIndex} ${outcome}`);
    if (node.feedback !== node.error) printSection("Diagnostics", node.feedback);
  }
  return wait && !node?.valid ? EXIT.failed : EXIT.ok;
}

export async function pruneNode(service: CliService, index: number, flags: SteeringFlags): Promise<void> {
  const { searchId, metric } = await findRunningRun(service, flags.run);
  const result = await service.pruneNode(searchId, index);
  if (flags.json) return printJson({ searchId, ...result });
  const { nodeIndexes, best } = result;
  const others = nodeIndexes.length > 1 ? ` and ${nodeIndexes.length - 1} more of its branch` : "";
  const remaining = best
    ? `The best is node ${best.nodeIndex}, which scores ${new ScoreFormatter(metric).formatScore(best.score)}.`
    : "No valid node remains.";
  console.log(`Pruned node ${index}${others}. ${remaining}`);
}

/** Returns once the run has ended. */
export async function stopRun(
  service: CliService,
  idPrefix: string | undefined,
  { now, json }: { now?: boolean; json?: boolean },
): Promise<void> {
  const { searchId } = await findRunningRun(service, idPrefix);
  await service.stop(searchId, now ? { reason: "interrupted", suspend: true } : { finish: true });
  let summary = await service.get(searchId);
  for (; summary.status === "running"; summary = await service.get(searchId))
    await setTimeout(STOP_POLL_INTERVAL_MS);
  if (json) printJson(summary);
  else console.log(`Stopped ${searchId}. Its result: ${formatCommandLine("show", searchId)}`);
}

/** Without `idPrefix`, exactly one run must be running: a command for the wrong run could not be undone. */
async function findRunningRun(service: CliService, idPrefix: string | undefined): Promise<RunSummary> {
  if (idPrefix !== undefined) {
    const run = await findRun(service, idPrefix);
    if (run.status === "running") return run;
    throw new Error(`The run ${run.searchId} is not running; its status is ${run.status}.`);
  }
  const runs = (await service.list()).filter(({ status }) => status === "running");
  if (runs.length === 1) return runs[0]!;
  if (runs.length === 0) throw new Error(`No run is running ${describeLocation(service)}.`);
  throw new Error(
    [`${runs.length} runs are running; name one:`, ...runs.map(({ searchId }) => searchId)].join("\n  "),
  );
}

async function readChange(
  { taskFiles }: RunSummary,
  paths: string[],
  { patch, delete: deletedPaths = [] }: SubmitFlags,
): Promise<SubmitRequest> {
  if ((patch !== undefined) === paths.length + deletedPaths.length > 0)
    throw new Error("Give either files or --patch.");
  if (patch !== undefined) return { patch: await readInput(patch) };
  // A path in the task's directory is relative to it. Any other is relative to the working directory, as in a clone.
  const taskDirectory = taskFiles && getTaskDirectory(taskFiles);
  const toTaskPath = (path: string): string | undefined =>
    [taskDirectory ?? ".", "."]
      .map((root) => relative(root, resolve(path)))
      .find((each) => !each.startsWith("../"));
  const isWholeProgram =
    paths.length === 1 && deletedPaths.length === 0 && (paths[0] === "-" || !toTaskPath(paths[0]!));
  if (isWholeProgram) return { code: await readInput(paths[0]!) };
  const files = new Map<string, string | null>();
  for (const path of paths) files.set(toTaskPath(path) ?? path, await readInput(path));
  for (const path of deletedPaths) files.set(toTaskPath(path) ?? path, null);
  return { files: Object.fromEntries(files) };
}
