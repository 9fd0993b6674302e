import { createEventStream } from "../client/event-stream.js";
import { keepDataOutsideRepository } from "../config/data-directory.js";
import { applySearchDefaults } from "../config/search-defaults.js";
import { readSettings, type Settings } from "../config/settings.js";
import type { Promotion } from "../contract/targets.js";
import type { EventRecord, NodeDetail, ProbeResult, RunSummary, SearchRequest } from "../contract/types.js";
import type { GainVerification } from "../contract/verification.js";
import type {
  CallOptions,
  EventStream,
  EvolveService,
  NodeOptions,
  PromoteInput,
  VerifyInput,
} from "../core/service.js";
import type { RepositoryFlags } from "../tasks/repository.js";
import { Refusal } from "../util/errors.js";
import { createTempDirectory } from "../util/files.js";
import { getNodeVersionError } from "../util/node-version.js";
import type { ModelFlags } from "./endpoints.js";
import type { RunFunctions } from "./functions.js";
import { type LocalPromoteOptions, LocalService } from "./local.js";
import type { Predictions, PredictOptions } from "./predict.js";
import { RemoteService } from "./remote.js";
import { buildTaskRequest, parseTaskRequest, type TaskOverrides } from "./task-request.js";

export interface ServiceOptions {
  /** Where runs and candidates are stored. Default: SCIENCE_AGENT_DATA_DIR, else ./data. */
  dataDir?: string;
  /** These override the SCIENCE_AGENT_EVOLVE_* variables. */
  settings?: Partial<
    Pick<
      Settings,
      | "candidateDir"
      | "envDir"
      | "buildDir"
      | "sandbox"
      | "toolchain"
      | "python"
      | "bwrap"
      | "slots"
      | "warm"
      | "grants"
      | "agents"
      | "agentEnv"
    >
  >;
}

/** Each field replaces the task file's setting, as the flag of that name does. */
export interface LoadTaskOptions
  extends TaskOverrides,
    RepositoryFlags,
    Pick<ModelFlags, "api" | "baseUrl" | "plannerModel" | "judgeModel" | "reasoningEffort" | "price"> {
  model?: string | string[];
  /** The hosts that may be sent an API key from the environment, when the task's file chooses them. */
  trustHosts?: string[];
}

export interface SearchOptions extends ServiceOptions, RunFunctions {
  /** Stops the run, and makes the loop throw the signal's reason. */
  signal?: AbortSignal;
}

/** Its methods work during iteration and after it. */
export interface Search extends EventStream {
  /** Pass it as `search_id` to resume the run. */
  id: string;
  candidate(codeHash: string): Promise<string>;
  node(index: number, options?: NodeOptions): Promise<NodeDetail>;
  summary(): Promise<RunSummary>;
}

/** An `EvolveService` in this process, which therefore also accepts functions. */
export interface LocalEvolveService extends EvolveService, AsyncDisposable {
  search(request: SearchRequest, options?: CallOptions & RunFunctions): EventStream & { id: string };
  probe(
    request: SearchRequest,
    options?: CallOptions & Pick<RunFunctions, "evaluator">,
  ): Promise<ProbeResult>;
  verify(
    input: VerifyInput,
    options?: CallOptions & Pick<RunFunctions, "evaluator">,
  ): Promise<GainVerification>;
  /** Trains the result of a dataset run on all the rows of its task, and predicts the rows of the data file `file`. */
  predict(id: string, file: string, options?: PredictOptions): Promise<Predictions>;
  promote(name: string, request: PromoteInput, options?: LocalPromoteOptions): Promise<Promotion>;
}

/** A loaded task. Disposal removes its staged dataset, so it must outlive the calls that use `request`. */
export interface Task extends AsyncDisposable {
  request: SearchRequest;
}

/** Runs a search in this process while it is iterated. However the loop exits, nothing keeps running. */
export function search(request: SearchRequest, options: SearchOptions = {}): Search {
  const { signal } = options;
  const service = openService(options);
  const { id, batches } = service.search(applySearchDefaults(request), options);
  const dispose = (): PromiseLike<void> => service[Symbol.asyncDispose]();

  async function* streamBatches(): AsyncGenerator<EventRecord[]> {
    try {
      for await (const batch of batches()) {
        // A caller that aborts may never request another batch. Adding the same listener again has no effect.
        signal?.addEventListener("abort", dispose);
        yield batch;
      }
    } finally {
      signal?.removeEventListener("abort", dispose);
      await dispose();
    }
  }

  return {
    id,
    ...createEventStream(streamBatches(), signal),
    candidate: (codeHash) => service.candidate(id, codeHash),
    node: (index, options) => service.node(id, index, options),
    summary: () => service.get(id),
  };
}

/** Opens a service in this process, whose runs share its sandboxes. They start on first use. */
export function openService(options: ServiceOptions = {}): LocalEvolveService {
  const versionError = getNodeVersionError();
  if (versionError) throw new Refusal("sandbox_unavailable", versionError);
  const { dataDir = process.env.SCIENCE_AGENT_DATA_DIR, settings } = options;
  const env = { ...process.env, SCIENCE_AGENT_DATA_DIR: dataDir };
  const readServiceSettings = (): Settings => ({ ...readSettings(env), ...settings });
  return new LocalService(readServiceSettings(), {
    resolveSettings({ scorecard, workspace_dir: directory }) {
      if (scorecard?.criteria?.[0]?.measure?.kind !== "repository" || !directory) return undefined;
      keepDataOutsideRepository(directory, env);
      return readServiceSettings();
    },
  });
}

/** Connects to `evolve serve`. Unlike `Client`, it uploads a request's `dataset_dir` and `workspace_dir`. */
export function connectService({
  url,
  token,
}: {
  url: string;
  token?: string;
}): EvolveService & AsyncDisposable {
  return new RemoteService(url, { ...readSettings(), token });
}

/** Loads a task directory as `evolve run` does. An invalid task file throws an error that names its line. */
export async function loadTask(directory: string, overrides: LoadTaskOptions = {}): Promise<Task> {
  await using stack = new AsyncDisposableStack();
  const { path } = stack.use(await createTempDirectory());
  const task = await (await import("../tasks/task.js")).loadTask(directory, path, overrides);
  const { resolveEndpoints } = await import("./endpoints.js");
  const { llm, judge, model, trustHosts: trustHost, options } = overrides;
  // An endpoint that the caller gives needs no resolving, and thus no key from the environment.
  const endpoints = resolveEndpoints(judge ? { ...task, plan: { ...task.plan, judge: undefined } } : task, {
    ...overrides,
    model: model === undefined ? undefined : [model].flat(),
    trustHost,
    tuner:
      llm !== undefined ||
      (overrides.agents !== undefined && model === undefined) ||
      (options?.proposer ?? "model") !== "model",
  });
  const request = buildTaskRequest(
    task,
    {
      ...overrides,
      llm: llm ?? endpoints.llm,
      planner: overrides.planner ?? endpoints.planner,
      judge: judge ?? endpoints.judge,
    },
    readSettings().slots,
  );
  parseTaskRequest(task, request, "probe");
  const resources = stack.move();
  return { request, [Symbol.asyncDispose]: () => resources.disposeAsync() };
}
