import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { listEndpoints } from "../../contract/parse-request.js";
import type { RunSummary } from "../../contract/summary.js";
import { findLatestTaskRun, hashTaskSources } from "../../service/task-request.js";
import type { SearchTask } from "../../tasks/task.js";
import { isDirectory } from "../../util/paths.js";
import { type CliService, describeLocation, findRun, formatNoRunsMessage, withService } from "../service.js";
import { quoteShellArgument } from "../shell.js";
import { assertNotRedacted, inheritFlags, type Launch, loadLaunch } from "./launch.js";
import type { RunFlags, TaskSession } from "./task-session.js";

/** The arguments of `evolve run`, completed from the run that it resumes. */
export interface RunArguments {
  location: string;
  flags: RunFlags;
}

/** Fills in the task and the flags that the command omits. A run with no `Launch` needs its task and its models. */
export async function completeResumeCommand(
  location: string | undefined,
  flags: RunFlags,
): Promise<RunArguments> {
  let idPrefix = flags.resume === true || flags.resume === "latest" ? undefined : flags.resume;
  // In `evolve run --resume my-task`, the task is parsed as the value of --resume.
  if (!location && idPrefix && isDirectory(idPrefix)) [location, idPrefix] = [idPrefix, undefined];
  const run = await withService(flags, (service) =>
    idPrefix ? findRunWithLaunch(service, idPrefix) : findLatestRunWithLaunch(service, location),
  );
  if (!run?.launch) {
    const { seed: seedPath, directory } = run?.summary.taskFiles ?? {};
    const resume = run?.summary.searchId ?? true;
    return {
      location: location ?? directory ?? (seedPath ? dirname(seedPath) : "."),
      flags: { ...flags, resume },
    };
  }
  const { summary, launch } = run;
  const taskLocation = location ?? launch.location;
  const canUseStoredTask =
    resolve(taskLocation) === launch.location && hasOnlyRemovedSources(launch, summary);
  return {
    location: taskLocation,
    flags: {
      ...inheritFlags(launch, taskLocation, flags),
      resume: summary.searchId,
      storedTask: canUseStoredTask ? toStoredTask(launch) : undefined,
    },
  };
}

interface LaunchedRun {
  summary: RunSummary;
  launch: Launch | undefined;
}

async function findRunWithLaunch(service: CliService, idPrefix: string): Promise<LaunchedRun> {
  const summary = await findRun(service, idPrefix);
  return { summary, launch: loadLaunch(service.settings, summary.searchId) };
}

/** Without `location`, takes the current directory's task if it has one, and otherwise the latest run of any task. */
async function findLatestRunWithLaunch(
  service: CliService,
  location: string | undefined,
): Promise<LaunchedRun | undefined> {
  const summaries = await service.list();
  const runs = summaries.map((summary) => ({
    summary,
    launch: loadLaunch(service.settings, summary.searchId),
  }));
  const path = resolve(location ?? ".");
  const run = runs.find(({ summary: { taskFiles }, launch }) =>
    launch ? launch.location === path : taskFiles && dirname(taskFiles.seed) === path,
  );
  if (run || location || existsSync("evolve.yaml")) return run;
  if (runs.length === 0) throw new Error(formatNoRunsMessage(service));
  return runs.find(({ summary }) => summary.taskFiles);
}

/** Whether some of the task's files are missing, and the others are unchanged. Only a seeded run has stored inputs. */
function hasOnlyRemovedSources({ task }: Launch, { taskFiles, candidates }: RunSummary): boolean {
  if (candidates === 0 || task.sources.every(existsSync)) return false;
  return Object.entries(hashTaskSources(task)).every(([path, hash]) => taskFiles?.hashes?.[path] === hash);
}

/** Omits the input directories that no longer exist, so that the service uses its stored copies. */
export function toStoredTask({ task }: Launch): SearchTask {
  const { dataset_dir: _dataset, workspace_dir: workspace, ...request } = task.request;
  const hasWorkspace = typeof workspace === "string" && existsSync(workspace);
  return { ...task, request: { ...request, ...(hasWorkspace && { workspace_dir: workspace }) } };
}

export function findRequestedRun(
  service: CliService,
  task: Pick<SearchTask, "name" | "sources">,
  requestedId: string | true,
): Promise<RunSummary | undefined> {
  return requestedId === true ? findLatestTaskRun(service, task) : findRun(service, requestedId);
}

/** A run that used a model resumes without one only under --tuner. */
export async function findRunToResume(
  { service, task, buildRequest }: TaskSession,
  requestedId: string | true,
  { tuner }: RunFlags,
): Promise<RunSummary> {
  const run = await findRequestedRun(service, task, requestedId);
  if (!run) throw new Error(`There is no run of this task to resume ${describeLocation(service)}.`);
  const { searchId, models = run.cost.tokens > 0 ? ["NAME"] : [] } = run;
  const request = buildRequest();
  for (const { url } of listEndpoints(request)) assertNotRedacted(url);
  if (request.llm || request.agents || tuner || models.length === 0) return run;
  const modelFlags = models.map((model) => `--model ${quoteShellArgument(model)}`).join(" ");
  throw new Error(
    `The run ${searchId} used a model. Add ${modelFlags}, with any --api or --base-url that it had, or --tuner to continue without one.`,
  );
}
