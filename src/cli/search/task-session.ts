import { parseAgents } from "../../config/agents.js";
import { keepDataOutsideRepository } from "../../config/data-directory.js";
import { MissingPriceError } from "../../contract/parse-request.js";
import type { RunOptions } from "../../contract/run-options.js";
import type { SearchRequest } from "../../contract/types.js";
import { InvalidFieldError } from "../../contract/validate.js";
import { describeProbe } from "../../service/describe-probe.js";
import { type ModelFlags, resolveEndpoints } from "../../service/endpoints.js";
import { buildTaskRequest, type TaskOverrides } from "../../service/task-request.js";
import type { ExternalTaskFlags } from "../../tasks/importers/external-task.js";
import type { LimitSettings } from "../../tasks/model-settings.js";
import type { RepositoryFlags } from "../../tasks/repository.js";
import { type FindStoredRun, loadTask, type SearchTask } from "../../tasks/task.js";
import { Refusal } from "../../util/errors.js";
import { escapeInvisibleJson } from "../../util/invisible-characters.js";
import { isLoopback } from "../../util/loopback.js";
import { omitUndefined } from "../../util/objects.js";
import { TIME_IN_SECONDS } from "../../util/quantities.js";
import { sanitizeText } from "../../util/text.js";
import { EXIT } from "../exit.js";
import { createProcessTempDirectory } from "../files.js";
import { type GeneFlags, loadGeneOptions } from "../genes/commands.js";
import { type CliService, type ServiceFlags, withService } from "../service.js";
import { printError } from "../terminal.js";

/** Under npm, one Ctrl-C delivers SIGINT twice: from the terminal, and forwarded by npm. */
const SIGINT_DEBOUNCE_MS = 200;

export interface TaskFlags
  extends ServiceFlags,
    ModelFlags,
    LimitSettings,
    Omit<ExternalTaskFlags, "metric">,
    RepositoryFlags,
    GeneFlags {
  agentTimeout?: string;
  agentTurns?: number;
  agentShare?: number;
  agentHide?: string[];
  memory?: number;
  /** The run has no proposer. */
  manual?: boolean;
  repairSeed?: RunOptions["repair_seed"];
  isolation?: RunOptions["isolation"];
  minimalPatch?: boolean;
  /** The target whose current program is the seed. */
  from?: string;
  /** Replaces the task at the command's location, for a resume. */
  storedTask?: SearchTask;
}

export interface RunFlags extends TaskFlags, Pick<TaskOverrides, "expansions" | "workers" | "targetScore"> {
  engine?: TaskOverrides["engine"];
  json?: boolean;
  out?: string;
  probe: boolean;
  resume?: string | true;
  ui?: boolean;
  port?: number;
  /** OpenEvolve's flag names. */
  iterations?: number;
  output?: string;
}

export interface TaskSession {
  service: CliService;
  task: SearchTask;
  /** Builds the task's request from the session's flags and `overrides`. */
  buildRequest(overrides?: TaskOverrides): SearchRequest;
  /** Aborts on SIGINT, SIGTERM, SIGHUP or a closed stdout. */
  interruptSignal: AbortSignal;
}

/** Loads the task at `location`, opens the service, and returns the exit code of `command`. */
export async function withTaskSession(
  location: string,
  flags: TaskFlags,
  command: (session: TaskSession) => Promise<number>,
  findStoredRun?: FindStoredRun,
): Promise<number> {
  const interruptSignal = createInterruptSignal();
  const loading = flags.storedTask
    ? Promise.resolve(flags.storedTask)
    : loadTask(location, createProcessTempDirectory(), flags, findStoredRun);
  try {
    const task = await loading;
    if (task.isRepository) keepDataOutsideRepository(task.directory!);
    const options = {
      ...omitUndefined({
        memory_mb: flags.memory,
        repair_seed: flags.repairSeed,
        isolation: flags.isolation,
        minimal_patch: flags.minimalPatch,
      }),
      ...(flags.manual && { proposer: "none" as const }),
      ...(await loadGeneOptions(flags)),
    };
    const agents = selectAgents(flags);
    // --agent replaces the task file's models, as --model does.
    const tuner = flags.tuner || flags.manual || (agents && !flags.model);
    const endpoints = resolveEndpoints(task, { ...flags, tuner });
    const { temperature, maxTokensPerCall, maxCost, maxTokens, maxTime, verifyTime } = flags;
    const limits = { temperature, maxTokensPerCall, maxCost, maxTokens, maxTime, verifyTime };
    return await withService(flags, (service) => {
      if (flags.server?.startsWith("http:") && !isLoopback(new URL(flags.server).hostname))
        printError(
          `warn: ${flags.server} is plain HTTP, so the task, the token and model keys are sent unencrypted.`,
        );
      if (task.importer)
        printError([`This is a task for ${task.importer.name}.`, ...task.importer.notes].join("\n"));
      const buildRequest = (overrides?: TaskOverrides): SearchRequest =>
        buildTaskRequest(
          task,
          { ...endpoints, agents, ...limits, from: flags.from, ...overrides, options },
          service.settings.slots,
        );
      return command({ service, task, buildRequest, interruptSignal });
    });
  } catch (error) {
    if (interruptSignal.aborted) return EXIT.interrupted;
    throw toUserError(error, await loading.catch(() => undefined));
  }
}

function selectAgents(flags: TaskFlags): SearchRequest["agents"] {
  const { agent, agentTimeout, agentTurns, agentShare, agentHide, price, server } = flags;
  if (!agent) return undefined;
  const names = parseAgents(agent).map(({ name }) => name);
  if (server && String(names) !== String(agent))
    throw new Error("With --server, --agent takes the name of an agent that evolve serve --agent defines.");
  const timeout_seconds = agentTimeout ? TIME_IN_SECONDS.parse(agentTimeout) : undefined;
  return { names, timeout_seconds, max_tool_calls: agentTurns, share: agentShare, hidden: agentHide, price };
}

export function runProbeCommand(location: string, flags: TaskFlags & { json?: boolean }): Promise<number> {
  // A probe proposes nothing, so `tuner` avoids requiring a proposer's API key.
  return withTaskSession(location, { ...flags, tuner: true }, async (session) => {
    const request = session.buildRequest();
    const result = await session.service.probe(request, { signal: session.interruptSignal });
    console.log(
      flags.json ? escapeInvisibleJson(JSON.stringify(result)) : sanitizeText(describeProbe(result, request)),
    );
    return result.flat ? EXIT.failed : EXIT.ok;
  });
}

/** Throws if the scoring cannot rank programs. An imported task only gets a warning, since its own tool ran it. */
export async function checkScoring(
  { service, task, interruptSignal }: TaskSession,
  request: SearchRequest,
): Promise<void> {
  try {
    const result = await service.probe(request, { signal: interruptSignal });
    const hint = task.importer ? "" : " Pass --no-probe to run it anyway.";
    if (result.flat) throw new Refusal("probe_failed", describeProbe(result, request) + hint);
    if (result.note) printError(`warn: ${result.note}`);
  } catch (error) {
    if (!task.importer || !(error instanceof Refusal) || error.code !== "probe_failed") throw error;
    printError(`warn: ${error.message}`);
  }
}

/** Restates an error about a request field in terms of the flag or the task file line that set it. */
function toUserError(error: unknown, task: SearchTask | undefined): unknown {
  if (error instanceof Refusal && error.code === "resume_mismatch")
    return new Refusal(error.code, `${error.message} Or omit --resume to start a new run.`);
  if (!(error instanceof InvalidFieldError)) return error;
  if (error instanceof MissingPriceError) return describeMissingPrice(error, task);
  if (error.path[0] === "baseline_target") return new Error(`--from ${error.problem}`);
  return task?.toTaskFileError?.(error) ?? error;
}

function describeMissingPrice(error: MissingPriceError, task: SearchTask | undefined): Error {
  const fix = `Give its US dollars per million tokens with --price INPUT,OUTPUT${task?.importer ? "" : " or price in evolve.yaml"}; for a local model that is 0,0. Or use --max-tokens instead.`;
  const problem = `needs a price, and the model ${error.model} has no known one. ${fix}`;
  return (
    task?.toTaskFileError?.(new InvalidFieldError(error.path, problem)) ??
    new Error(`A cost budget ${problem}`)
  );
}

/** The first SIGINT aborts the signal, and a second exits the process. */
function createInterruptSignal(): AbortSignal {
  const controller = new AbortController();
  const abort = (): void => controller.abort();
  let firstSigintAt: number | undefined;
  process.on("SIGINT", () => {
    firstSigintAt ??= performance.now();
    if (performance.now() - firstSigintAt > SIGINT_DEBOUNCE_MS) process.exit(EXIT.interrupted);
    abort();
  });
  for (const signal of ["SIGTERM", "SIGHUP"]) process.on(signal, abort);
  process.stdout.on("error", abort);
  return controller.signal;
}
