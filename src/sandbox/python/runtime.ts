import { setTimeout as delay } from "node:timers/promises";
import type { SandboxPermissions } from "../../config/settings.js";
import { type JobOutcome, MAX_OUTPUT_BYTES, MAX_RESULT_BYTES, type PythonJob } from "../../core/sandbox.js";
import type { InputStore } from "../../storage/inputs.js";
import { raceWithAbort } from "../../util/async.js";
import type { BubblewrapSandbox, Mount } from "../bubblewrap.js";
import { redactSecrets } from "../secrets.js";
import type { EnvironmentCache, VirtualEnvironment } from "./environments.js";
import { ForkServer, type ForkServerSpec } from "./fork-server.js";
import { INPUTS_DIR, WORK_DIR } from "./protocol.js";
import type { ToolProvider } from "./tools.js";

const IDLE_TIMEOUT_MS = 5 * 60_000;
const MAX_IDLE_SERVERS = 4;
const WORKER_TIMEOUT_MARGIN_SECONDS = 60;
const WORKER_REPORT_MS = 500;

export interface PythonRuntimeOptions {
  bubblewrap: BubblewrapSandbox;
  inputs: InputStore;
  environments: EnvironmentCache;
  slots: number;
  tools: ToolProvider;
  /** If set, why each evaluation starts a new sandbox even where namespaces can be nested. */
  coldReason?: string;
}

export function describeColdPath(reason: string): string {
  return `Python evaluations take the cold path, which starts a sandbox for each and is slower: ${reason}.`;
}

interface ServerContext {
  environment: VirtualEnvironment;
  grants: SandboxPermissions;
}

interface WarmServer {
  server: ForkServer;
  evictionTimer: NodeJS.Timeout;
}

/** Runs Python jobs on warm fork servers or, where namespaces cannot be nested, in one sandbox per job. */
export class PythonRuntime implements AsyncDisposable {
  /** By environment, least recently used first. */
  readonly #warmServers = new Map<string, WarmServer>();
  readonly #runningServers = new Set<ForkServer>();
  #coldReason: string | undefined;
  #isNestingVerified = false;

  constructor(private readonly options: PythonRuntimeOptions) {
    this.#coldReason = options.coldReason;
  }

  /** `warn` is called for every job that takes the cold path, with the reason. */
  async run(
    requestedJob: PythonJob,
    signal: AbortSignal,
    warn?: (message: string) => void,
  ): Promise<JobOutcome> {
    const { job, grants } = await this.options.tools.prepareJob(requestedJob, signal);
    const environment = await raceWithAbort(this.options.environments.get(job.environment.packages), signal);
    const outcome = this.#coldReason
      ? await this.#runCold(job, { environment, grants }, signal)
      : await this.#runWarm(job, { environment, grants }, signal, warn);
    if (this.#coldReason) warn?.(describeColdPath(this.#coldReason));
    signal.throwIfAborted();
    return redactSecrets(outcome, grants);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.options.tools[Symbol.dispose]();
    for (const key of this.#warmServers.keys()) this.#evict(key);
    await Promise.all([...this.#runningServers].map((server) => server[Symbol.asyncDispose]()));
  }

  async #runWarm(
    job: PythonJob,
    context: ServerContext,
    signal: AbortSignal,
    warn?: (message: string) => void,
  ): Promise<JobOutcome> {
    // The mount count tells whether the server has the toolchain.
    const key = `${context.environment.bin} ${context.grants.mounts.length} ${job.environment.preload.join(" ")}`;
    const server = this.#getWarmServer(key, job, context);
    const outcome = await server.run(job, signal, job.isolation ? "split" : "whole");
    if (outcome) {
      this.#isNestingVerified = true;
      return outcome;
    }
    // A candidate cannot signal its supervisor, so it did not cause this exit. Retry it on the cold path.
    if (this.#warmServers.get(key)?.server === server) this.#evict(key);
    signal.throwIfAborted();
    const coldOutcome = await this.#runCold(job, context, signal);
    const { reason, detail } = await server.readError();
    // The cold path has just worked, so what was denied is the nesting.
    if (!this.#isNestingVerified && (reason === "denied" || reason === "startup"))
      this.#coldReason = `namespaces can't be nested here (${detail})`;
    else warn?.(`A Python fork server exited (${detail}), so an evaluation was repeated on the cold path.`);
    return coldOutcome;
  }

  async #runCold(job: PythonJob, context: ServerContext, signal: AbortSignal): Promise<JobOutcome> {
    const size = job.limits.memoryMb * 2 ** 20;
    const tree = job.inputs && this.options.inputs.getPath(job.inputs);
    const scratchMounts: Mount[] = [
      { at: "/tmp", size },
      { at: "/spool", size: 3 * MAX_OUTPUT_BYTES + MAX_RESULT_BYTES },
    ];
    const mounts: Mount[] = [
      ...scratchMounts,
      ...(tree ? [{ at: INPUTS_DIR, from: tree }] : []),
      ...(job.project?.pinned ?? []).map((path) => ({ at: `${WORK_DIR}/${path}`, size })),
      ...(job.project?.readOnly ?? []).map((path) => ({
        at: `${WORK_DIR}/${path}`,
        from: `${tree}/${path}`,
      })),
    ];
    const spec = { ...context, preload: job.environment.preload, supervisorCount: 1, isNested: false };
    // Without nested namespaces, only a second sandbox hides the evaluator's files and processes.
    const workerMounts = [...scratchMounts, ...listWorkerMounts(job, tree)];
    await using workers = job.isolation && this.#startServer({ ...spec, mounts: workerMounts, peer: "pipe" });
    await using server = this.#startServer({ ...spec, mounts, peer: workers?.peer });
    // The evaluator's sandbox has its own copy. This one would keep `workers` from closing.
    workers?.peer.destroy();
    // The evaluator's timeout starts later, and applies to both.
    const workerLimits = { ...job.limits, seconds: job.limits.seconds + WORKER_TIMEOUT_MARGIN_SECONDS };
    const pendingWorkerOutcome = workers?.run({ ...job, limits: workerLimits }, signal, "worker");
    let hasWorkerSandboxExited = false;
    void pendingWorkerOutcome?.then((workerOutcome) => (hasWorkerSandboxExited = !workerOutcome));
    const outcome = await server.run(job, signal);
    await server[Symbol.asyncDispose]();
    // The workers' supervisor reports a limit only after it has killed them.
    const hasCrashed = outcome?.failure?.kind === "crash";
    const workerOutcome = hasCrashed && (await Promise.race([pendingWorkerOutcome, delay(WORKER_REPORT_MS)]));
    signal.throwIfAborted();
    // A candidate cannot signal its supervisor, so it did not cause this exit.
    if (workers && hasWorkerSandboxExited) throw await workers.readError();
    if (!outcome) throw await server.readError();
    return workerOutcome && workerOutcome.failure?.kind === "memory"
      ? { ...outcome, failure: workerOutcome.failure }
      : outcome;
  }

  #getWarmServer(key: string, { environment: { preload } }: PythonJob, context: ServerContext): ForkServer {
    let warm = this.#warmServers.get(key);
    if (!warm) {
      const idle = [...this.#warmServers].filter(([, { server }]) => !server.isBusy);
      for (const [oldKey] of idle.slice(0, 1 - MAX_IDLE_SERVERS)) this.#evict(oldKey);
      const mounts = [{ at: INPUTS_DIR, from: this.options.inputs.open() }];
      const server = this.#startServer({
        ...context,
        preload,
        supervisorCount: this.options.slots,
        isNested: true,
        mounts,
      });
      const evictionTimer = setTimeout(
        () => (server.isBusy ? evictionTimer.refresh() : this.#evict(key)),
        IDLE_TIMEOUT_MS,
      );
      warm = { server, evictionTimer };
    }
    warm.evictionTimer.refresh();
    this.#warmServers.delete(key);
    this.#warmServers.set(key, warm);
    return warm.server;
  }

  #startServer(spec: ForkServerSpec & ServerContext): ForkServer {
    const server = new ForkServer(this.options.bubblewrap, spec, spec.grants);
    this.#runningServers.add(server);
    const lease = this.options.environments.retain(spec.environment.packages);
    void server.exited.then(() => {
      this.#runningServers.delete(server);
      lease[Symbol.dispose]();
    });
    return server;
  }

  #evict(key: string): void {
    const { server, evictionTimer } = this.#warmServers.get(key)!;
    this.#warmServers.delete(key);
    clearTimeout(evictionTimer);
    void server[Symbol.asyncDispose]();
  }
}

function listWorkerMounts({ isolation }: PythonJob, tree: string | undefined): Mount[] {
  if (!isolation || !tree) return [];
  if (isolation.tracesReads) return [{ at: INPUTS_DIR, from: tree }];
  if (isolation.readable.length === 0) return [{ at: INPUTS_DIR, link: "/empty" }];
  return isolation.readable.map((path) => ({ at: `${INPUTS_DIR}/${path}`, from: `${tree}/${path}` }));
}
