import { randomBytes } from "node:crypto";
import { statSync } from "node:fs";
import { dirname } from "node:path";
import { DEFAULTS } from "../config/defaults.js";
import { applySearchDefaults } from "../config/search-defaults.js";
import { parseRequest } from "../contract/parse-request.js";
import type { Endpoint, RunRequest } from "../contract/request.js";
import type { RunSummary } from "../contract/summary.js";
import type { SearchRequest } from "../contract/types.js";
import { InvalidFieldError } from "../contract/validate.js";
import type { EvolveService } from "../core/service.js";
import { type LimitSettings, toLimitFields } from "../tasks/model-settings.js";
import type { SearchTask } from "../tasks/task.js";
import { hashFileSync } from "../util/hash.js";

/** Each field replaces the task file's setting. */
export interface TaskOverrides
  extends LimitSettings,
    Pick<SearchRequest, "llm" | "agents" | "planner" | "judge" | "expansions" | "workers" | "options"> {
  engine?: SearchRequest["algorithm"];
  /** The name of a target whose current program replaces the seed. */
  from?: string;
  /** Ends the run once the metric is this good. Unlike `options.target_score`, it is never negated. */
  targetScore?: number;
  /** Files that results are written to. They are excluded from the workspace. */
  outputs?: string[];
}

/** Without `llm` or `agents`, the tuner proposes, with `slotCount` workers by default. */
export function buildTaskRequest(
  task: SearchTask,
  overrides: TaskOverrides,
  slotCount: number,
): SearchRequest {
  const { plan, minimizedMetric } = task;
  const { llm, agents, planner, judge, from, targetScore, outputs = [] } = overrides;
  const addPrice = (endpoint: Endpoint): Endpoint => ({ ...endpoint, price: endpoint.price ?? plan.price });
  const hasNoProposer = { ...plan.options, ...overrides.options }.proposer === "none";
  const profile = agents && !llm ? DEFAULTS.agents : DEFAULTS.task;
  const limitFields = toLimitFields(overrides);
  return applySearchDefaults({
    score_metric: minimizedMetric
      ? { name: minimizedMetric, direction: "minimize" }
      : { name: "score", direction: "maximize" },
    ...task.request,
    ...limitFields,
    ...(from && { baseline_code: undefined, baseline_target: from }),
    llm: Array.isArray(llm) ? llm.map(addPrice) : llm && addPrice(llm),
    agents,
    planner: llm && planner,
    judge: judge && addPrice(judge),
    algorithm: overrides.engine ?? (plan.engine as RunRequest["algorithm"]),
    expansions: overrides.expansions ?? plan.expansions ?? profile.expansions,
    workers: overrides.workers ?? plan.workers ?? (llm || agents ? profile.workers : slotCount),
    task_files: {
      seed: task.sources[0]!,
      directory: task.directory ?? dirname(task.sources[0]!),
      omit: task.omit,
      outputs,
      hashes: hashTaskSources(task),
      imported: task.importer !== undefined,
      split_version: task.splitVersion,
    },
    options: {
      c_puct: DEFAULTS.task.c_puct,
      repair_seed: DEFAULTS.task.repair_seed,
      minimal_patch: DEFAULTS.task.minimal_patch,
      ...plan.options,
      compact_events: DEFAULTS.task.compact_events,
      ...overrides.options,
      ...limitFields.options,
      ...(targetScore !== undefined && { target_score: minimizedMetric ? -targetScore : targetScore }),
      ...(!llm && { proposer: hasNoProposer ? "none" : "tuner" }),
      ...(agents && { proposer: "model" }),
    },
  });
}

/** Like `parseRequest`, but an error names the line of the task file that set the field. */
export function parseTaskRequest(
  task: SearchTask,
  request: SearchRequest,
  purpose: "run" | "probe",
): RunRequest {
  try {
    return parseRequest(request, purpose).request;
  } catch (error) {
    throw (error instanceof InvalidFieldError && task.toTaskFileError?.(error)) || error;
  }
}

/** Omits a directory, and a file that does not exist. */
export function hashTaskSources({ sources }: SearchTask): Record<string, string> {
  return Object.fromEntries(
    sources
      .filter((path) => statSync(path, { throwIfNoEntry: false })?.isFile())
      .map((path) => [path, hashFileSync(path)]),
  );
}

export function generateRunId(task: SearchTask): string {
  const time = new Date().toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-");
  return `${getRunIdPrefix(task)}-${time}-${randomBytes(2).toString("hex")}`;
}

/** Searches the runs whose ids come from `generateRunId`. A task that has moved is matched by its name alone. */
export async function findLatestTaskRun(
  service: EvolveService,
  task: Pick<SearchTask, "name" | "sources">,
): Promise<RunSummary | undefined> {
  const idPattern = new RegExp(`^${getRunIdPrefix(task)}-\\d{8}-\\d{6}-\\w{4}$`);
  const runs = (await service.list()).filter(({ searchId }) => idPattern.test(searchId));
  return runs.find(({ taskFiles }) => taskFiles?.seed === task.sources[0]) ?? runs[0];
}

function getRunIdPrefix({ name }: Pick<SearchTask, "name">): string {
  return (
    name
      .replace(/[^A-Za-z0-9_]+/g, "-")
      .replace(/^-|-$/g, "")
      .slice(0, 100) || "task"
  );
}
