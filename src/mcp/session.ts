import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import type { Settings } from "../config/settings.js";
import type { RunSummary } from "../contract/summary.js";
import type { SearchRequest } from "../contract/types.js";
import type { EvolveService } from "../core/service.js";
import { listWorkspaceFiles } from "../service/directories.js";
import { type ModelFlags, resolveEndpoints } from "../service/endpoints.js";
import { LocalService } from "../service/local.js";
import { getTaskDirectory } from "../service/patch/changes.js";
import { RunResults } from "../service/run-results.js";
import { buildTaskRequest, parseTaskRequest, type TaskOverrides } from "../service/task-request.js";
import { listProjectMounts } from "../service/working-tree.js";
import type { LimitSettings } from "../tasks/model-settings.js";
import { readTaskFile } from "../tasks/read-task-file.js";
import type { RepositoryFlags } from "../tasks/repository.js";
import { listTaskFilePaths, loadTask, type SearchTask } from "../tasks/task.js";
import { getErrorMessage } from "../util/errors.js";
import { assertAllowedPaths, assertOfflineSetup, isAllowedPath } from "./access.js";

export type ProposerKind = "none" | "model" | "tuner";

/** A run's settings, under the names of the `evolve run` flags that give the same run. */
interface LaunchFlags extends RepositoryFlags, Pick<LimitSettings, "maxTime" | "verifyTime"> {
  manual?: boolean;
  tuner?: boolean;
  agent?: string[];
}

/** The operator's choices. No tool call changes them. */
export interface McpOptions {
  /** The real paths of the directories in which tasks may be. */
  roots: string[];
  allowsSetup: boolean;
  /** The only source of model endpoints. */
  models: ModelFlags;
  modelLimits: Pick<LimitSettings, "maxCost" | "maxTokens" | "maxTokensPerCall" | "temperature">;
  callTimeoutMs: number;
  /** Called by the first tool call, so that an unused server creates no data directory. */
  readSettings(): Settings;
  /** These share a run's task and flags with `evolve run --resume`. */
  saveLaunch(settings: Settings, id: string, flags: LaunchFlags, task: SearchTask): void;
  loadLaunch(settings: Settings, id: string): { flags: LaunchFlags; task: SearchTask } | undefined;
  log(message: string): void;
}

/** The service and the runs of one client, restricted by the operator's options. */
export class McpSession implements AsyncDisposable {
  readonly #resources = new AsyncDisposableStack();
  #service: LocalService | undefined;

  constructor(readonly options: McpOptions) {}

  get service(): EvolveService & { settings: Settings } {
    const { readSettings, log } = this.options;
    this.#service ??= this.#resources.use(new LocalService(readSettings(), { log }));
    return this.#service;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#resources.disposeAsync();
  }

  describeAccess(): string {
    const { roots, models } = this.options;
    const model = models.model
      ? `proposer "model" uses ${models.model.join(", ")}`
      : "no model is configured";
    return `Tasks may be in: ${roots.join(", ") || "no directory"}; ${model}.`;
  }

  /** A relative `directory` starts at the first root. */
  resolveDirectory(directory = "."): string {
    const { roots } = this.options;
    const path = resolve(roots[0] ?? ".", directory);
    assertAllowedPaths([path], roots);
    return path;
  }

  /** A dataset is staged in `tempDirectory`. No file outside `roots` is parsed, since an error could quote it. */
  async loadTask(
    directory: string,
    flags: RepositoryFlags,
    tempDirectory: string,
    roots = this.options.roots,
  ): Promise<SearchTask> {
    const taskFilePath = /\.ya?ml$/.test(directory) ? directory : join(directory, "evolve.yaml");
    assertAllowedPaths([taskFilePath], roots);
    if (existsSync(taskFilePath))
      assertAllowedPaths(listTaskFilePaths(readTaskFile(taskFilePath), taskFilePath), roots);
    return loadTask(directory, tempDirectory, flags);
  }

  /** Throws if `task` needs anything that the operator has not allowed. */
  async buildRequest(
    task: SearchTask,
    proposer: ProposerKind,
    overrides: Pick<TaskOverrides, "engine" | "expansions" | "maxTime" | "verifyTime">,
    roots = this.options.roots,
  ): Promise<SearchRequest> {
    const { models, modelLimits, allowsSetup } = this.options;
    const { settings } = this.service;
    if (!models.model && (proposer === "model" || task.plan.judge))
      throw new Error(
        `${task.plan.judge ? "A judged task" : 'proposer "model"'} needs a model, which only the user can choose, with evolve mcp --model NAME. With proposer "none", you submit the candidates.`,
      );
    const workspace = task.request.workspace_dir as string | undefined;
    assertAllowedPaths([...task.sources, ...(workspace ? [workspace] : [])], roots);
    // A link could lead outside the roots. In a repository, only those to dependencies are followed.
    if (workspace)
      assertAllowedPaths(
        task.isRepository ? listProjectMounts(workspace) : await listWorkspaceFiles(settings, workspace),
        roots,
      );
    // The task's own models could name any URL, and its prices could defeat the cost budget.
    const plan = { ...task.plan, price: undefined };
    const restrictedTask = { ...task, plan, models: undefined, taskFileModels: undefined };
    const endpoints = resolveEndpoints(restrictedTask, { ...models, tuner: proposer !== "model" });
    const request = buildTaskRequest(
      restrictedTask,
      { ...overrides, ...endpoints, ...modelLimits, options: { proposer } },
      settings.slots,
    );
    const parsed = parseTaskRequest(task, request, "run");
    if (!allowsSetup) assertOfflineSetup(parsed);
    return request;
  }

  /** Resolves once the run is accepted. It continues until it ends or this session is disposed. */
  async startRun(request: SearchRequest): Promise<void> {
    const batches = this.service.search(request).batches()[Symbol.asyncIterator]();
    await batches.next();
    const consumeEvents = async (): Promise<void> => {
      while (!(await batches.next()).done);
    };
    consumeEvents().catch((error) => this.options.log(`${request.search_id}: ${getErrorMessage(error)}`));
  }

  /** Lists the runs of tasks in the roots, newest first. */
  async listRuns(): Promise<RunSummary[]> {
    return (await this.service.list()).filter((run) => this.#isVisible(run));
  }

  async openRun(id: string): Promise<RunResults> {
    const summary = await this.service.get(id);
    if (this.#isVisible(summary)) return new RunResults(this.service, summary);
    throw new Error(`The task of the run ${id} is outside this server's directories.`);
  }

  #isVisible({ taskFiles }: RunSummary): boolean {
    const paths = taskFiles && [getTaskDirectory(taskFiles), taskFiles.seed];
    return paths?.every((path) => isAllowedPath(path, this.options.roots)) ?? false;
  }
}
