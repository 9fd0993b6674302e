import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import type { Settings } from "../config/settings.js";
import type { IsolateJob, Job, JobOutcome, PythonJob } from "../core/sandbox.js";
import type { InputStore } from "../storage/inputs.js";
import { raceWithAbort } from "../util/async.js";
import { FatalRunError } from "../util/errors.js";
import { BubblewrapSandbox } from "./bubblewrap.js";
import type { CommandRuntime } from "./command/runtime.js";
import { getIsolateUnavailableReason } from "./isolate/packages.js";
import { IsolateRuntime } from "./isolate/runtime.js";
import { deduplicateMessages, type SandboxPool, type SandboxSession } from "./pool.js";
import { EnvironmentCache } from "./python/environments.js";
import { PythonRuntime } from "./python/runtime.js";
import { ToolProvider } from "./python/tools.js";
import { SANDBOX_NONE_FIX, type SetupError } from "./setup-error.js";
import { type AcquireSlot, type Slot, SlotScheduler, Tenant } from "./slots.js";

/** This machine's sandboxes, shared by all runs. Nothing is started until a job needs it. */
export class LocalSandboxPool implements SandboxPool {
  readonly #slots: SlotScheduler;
  readonly #environments: EnvironmentCache;
  readonly #python: PythonRuntime | undefined;
  readonly #isolates: IsolateRuntime;
  #commands: Promise<CommandRuntime> | undefined;
  /** The GPUs that no job is using. */
  readonly #freeGpus: string[];

  /** @param bubblewrap The working sandbox, or the reason why it is unavailable. */
  private constructor(
    private readonly settings: Settings,
    private readonly inputs: InputStore,
    private readonly bubblewrap: BubblewrapSandbox | SetupError,
  ) {
    this.#freeGpus = listGpus(settings.grants);
    const slots = Math.min(settings.slots, this.#freeGpus.length || Infinity);
    this.#slots = new SlotScheduler(slots);
    const environments = new EnvironmentCache(settings.python, settings.envDir, settings.activeEnvironment);
    this.#environments = environments;
    const coldReason = findColdReason(settings);
    if (bubblewrap instanceof BubblewrapSandbox) {
      const tools = new ToolProvider(settings, inputs);
      this.#python = new PythonRuntime({ bubblewrap, inputs, environments, slots, coldReason, tools });
      this.#isolates = new IsolateRuntime({ bubblewrap, inputs });
    } else this.#isolates = new IsolateRuntime({ bubblewrap: undefined, inputs });
  }

  static async open(settings: Settings, inputs: InputStore): Promise<LocalSandboxPool> {
    const hiddenDirectories = [settings.dataDir, settings.candidateDir, homedir(), "/usr/src"];
    const bubblewrap = await BubblewrapSandbox.open(settings.bwrap, hiddenDirectories);
    return new LocalSandboxPool(settings, inputs, bubblewrap);
  }

  get load(): SlotScheduler["load"] {
    return this.#slots.load;
  }

  get hasBubblewrap(): boolean {
    return this.#python !== undefined;
  }

  /** Returns the reason why jobs of `runtime` cannot run, or undefined if they can. */
  getUnavailableReason(runtime: Job["runtime"]): string | undefined {
    if (runtime === "isolate") return getIsolateUnavailableReason();
    const isUnsandboxed = this.settings.sandbox === "none";
    if (this.bubblewrap instanceof BubblewrapSandbox || (runtime === "command" && isUnsandboxed))
      return undefined;
    const reason = `This task requires a bubblewrap sandbox, and ${this.bubblewrap.message}`;
    if (runtime === "command") return `${reason}\nOr ${SANDBOX_NONE_FIX}.`;
    return isUnsandboxed ? `${reason}\n--sandbox none applies only to repository tasks.` : reason;
  }

  /** Whether candidates could read `directory`, because it is inside a system directory. */
  isExposed(directory: string): boolean {
    return (
      this.bubblewrap instanceof BubblewrapSandbox &&
      existsSync(directory) &&
      this.bubblewrap.isExposed(realpathSync(directory))
    );
  }

  openSession(warn?: (message: string) => void): SandboxSession {
    const warnOnce = deduplicateMessages(warn);
    const tenant = new Tenant();
    const leases = new DisposableStack();
    const retainedKeys = new Set<string>();
    const retainEnvironment = (packages: string[]): void => {
      const key = packages.join(" ");
      if (leases.disposed || retainedKeys.has(key)) return;
      retainedKeys.add(key);
      leases.use(this.#environments.retain(packages));
    };
    const acquireSlot: AcquireSlot = (isExclusive, signal) => this.#acquireSlot(tenant, isExclusive, signal);
    const stepSession = { acquireSlot, warn: warnOnce };
    return {
      [Symbol.dispose]: () => leases.dispose(),
      provision: async (packages, log, signal) => {
        retainEnvironment(packages);
        await raceWithAbort(this.#environments.get(packages, log), signal);
      },
      startAgent: async (job, signal) => {
        if (!(this.bubblewrap instanceof BubblewrapSandbox))
          throw new FatalRunError(`An agent requires a bubblewrap sandbox, and ${this.bubblewrap.message}`);
        if (this.settings.sandbox === "none")
          throw new FatalRunError("An agent runs only in the sandbox. Omit --sandbox none, or --agent.");
        return (await this.#openCommandRuntime()).startAgent(job, stepSession, leases, signal);
      },
      run: async (job, signal) => {
        // A command job acquires a slot for each of its steps.
        if (job.runtime === "command")
          return (await this.#openCommandRuntime()).run(job, stepSession, leases, signal);
        if (job.runtime === "python") retainEnvironment(job.environment.packages);
        const slot = await acquireSlot(job.exclusive ?? false, signal);
        const outcome = this.#runJob(job, slot.env, signal, warnOnce);
        // An abort rejects immediately, but the slot is released only when the job has exited.
        return raceWithAbort(outcome.finally(slot[Symbol.dispose]), signal);
      },
    };
  }

  async [Symbol.asyncDispose](): Promise<void> {
    const resources = [this.#python, this.#isolates, this.#environments, await this.#commands];
    await Promise.all(resources.map((resource) => resource?.[Symbol.asyncDispose]()));
  }

  async #acquireSlot(tenant: Tenant, isExclusive: boolean, signal: AbortSignal): Promise<Slot> {
    const release = await this.#slots.acquire(tenant, isExclusive, signal);
    // Sorted, so that exclusive jobs all measure the same GPU.
    const gpu = this.#freeGpus.sort().shift();
    return {
      env: gpu ? { CUDA_VISIBLE_DEVICES: gpu } : {},
      [Symbol.dispose]: () => {
        if (gpu) this.#freeGpus.push(gpu);
        release();
      },
    };
  }

  #openCommandRuntime(): Promise<CommandRuntime> {
    const { settings, inputs, bubblewrap } = this;
    const reason = this.getUnavailableReason("command");
    if (reason) throw new FatalRunError(reason);
    const sandbox = settings.sandbox === "none" ? undefined : (bubblewrap as BubblewrapSandbox);
    this.#commands ??= import("./command/runtime.js").then(
      ({ CommandRuntime }) => new CommandRuntime(settings, inputs, sandbox),
    );
    return this.#commands;
  }

  async #runJob(
    job: PythonJob | IsolateJob,
    env: Slot["env"],
    signal: AbortSignal,
    warn: (message: string) => void,
  ): Promise<JobOutcome> {
    signal.throwIfAborted();
    if (job.runtime === "isolate") return this.#isolates.run(job, signal);
    if (!this.#python) throw new FatalRunError(this.getUnavailableReason("python"));
    return this.#python.run({ ...job, env: { ...job.env, ...env } }, signal, warn);
  }
}

/** Returns values for CUDA_VISIBLE_DEVICES, which HIP reads too. Other vendors' devices count as one GPU. */
function listGpus({ devices, env }: Settings["grants"]): string[] {
  if (devices.length === 0) return [];
  const selection = env.CUDA_VISIBLE_DEVICES || process.env.CUDA_VISIBLE_DEVICES;
  const count = devices.filter((path) => /\/nvidia\d+$/.test(path)).length;
  return selection?.split(",") ?? Array.from({ length: count || 1 }, (_, index) => String(index));
}

function findColdReason({ warm, grants }: Settings): string | undefined {
  if (!warm) return "SCIENCE_AGENT_EVOLVE_WARM is 0";
  return grants.devices.length > 0 ? "a GPU is granted, and its driver does not survive a fork" : undefined;
}
