import { EventEmitter } from "node:events";
import type { Settings } from "../../config/settings.js";
import { type HeartbeatRequest, type HeartbeatResponse, RUNTIMES } from "../../contract/workers.js";
import type { InputStore } from "../../storage/inputs.js";
import { LocalSandboxPool } from "../local-pool.js";
import {
  deduplicateMessages,
  type SandboxPool,
  type SandboxSession,
  type WorkerCoordinator,
} from "../pool.js";
import { SlotScheduler } from "../slots.js";
import { JobDispatcher } from "./dispatcher.js";
import { packTree } from "./input-transfer.js";
import { mapRuntimes, RedisConnection } from "./redis.js";
import {
  getUnavailableReason,
  RemoteSandbox,
  type WorkerPoolState,
  WorkerRegistry,
} from "./remote-sandbox.js";

/** Also the maximum duration of a heartbeat's long poll. */
const REFRESH_INTERVAL_MS = 500;

/** It does not wait for Redis or for a worker: runs do. */
export async function openQueuePool(settings: Settings, inputs: InputStore): Promise<SandboxPool> {
  checkSettings(settings);
  const local = await LocalSandboxPool.open(settings, inputs);
  return new QueuePool(new JobDispatcher(new RedisConnection(settings.redisUrl!)), inputs, local);
}

function checkSettings({ token, workerToken, grants, sandbox }: Settings): void {
  if (token !== undefined && workerToken === undefined) {
    throw new Error(
      "Set SCIENCE_AGENT_EVOLVE_WORKER_TOKEN: with Redis and an internal token, workers need a token of their own.",
    );
  }
  if (token !== undefined && token === workerToken) {
    throw new Error(
      "SCIENCE_AGENT_EVOLVE_WORKER_TOKEN must differ from SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN, or it would authorize every route.",
    );
  }
  const { mounts, env, network, devices } = grants;
  if (network || sandbox === "none" || [...mounts, ...Object.keys(env), ...devices].length > 0) {
    throw new Error(
      "With SCIENCE_AGENT_EVOLVE_REDIS_URL, no job runs here: give --mount, --env, --allow-network, --gpu and --sandbox to evolve worker.",
    );
  }
}

/** The workers' sandboxes, shared by all runs. */
class QueuePool implements SandboxPool, WorkerCoordinator {
  readonly workers: WorkerCoordinator = this;
  readonly notices: WorkerCoordinator["notices"] = new EventEmitter();
  readonly #state: WorkerPoolState;
  readonly #timer = setInterval(() => this.#refreshStatus(), REFRESH_INTERVAL_MS);
  #isRedisAvailable: boolean | undefined;
  #lastEvictionWarning: string | undefined;

  /** @param local Runs only agents. It determines which directories a worker on this machine would expose. */
  constructor(
    dispatcher: JobDispatcher,
    private readonly inputs: InputStore,
    private readonly local: SandboxPool,
  ) {
    const slots = mapRuntimes(() => new SlotScheduler(0));
    this.#state = { dispatcher, slots, registry: new WorkerRegistry(this.notices), listeners: new Set() };
  }

  get load(): SandboxPool["load"] {
    const { registry, slots } = this.#state;
    const loads = Object.values(slots).map(({ load }) => load);
    const busy = Math.min(
      loads.reduce((sum, load) => sum + load.busy, 0),
      registry.countSlots(),
    );
    const jobCount = loads.reduce((sum, load) => sum + load.busy + load.waiting, 0);
    return { slots: registry.countSlots(), busy, waiting: jobCount - busy };
  }

  get workerCount(): number {
    return this.#state.registry.size;
  }

  get unavailableReasons(): string[] {
    const requestedRuntimes = RUNTIMES.filter((runtime) => {
      const { busy, waiting } = this.#state.slots[runtime].load;
      return busy + waiting > 0;
    });
    return [
      ...new Set(requestedRuntimes.flatMap((runtime) => getUnavailableReason(this.#state, runtime) ?? [])),
    ];
  }

  get hasBubblewrap(): boolean {
    return this.#state.registry.countSlots("python") > 0;
  }

  /** Always undefined, since a capable worker may join later. */
  getUnavailableReason(): undefined {}

  isExposed(directory: string): boolean {
    return this.local.isExposed(directory);
  }

  openSession(warn: (message: string) => void = () => {}): SandboxSession {
    const remote = new RemoteSandbox(this.#state, warn);
    const warnOnce = deduplicateMessages(warn);
    return {
      // Environments are leased by the workers, per job.
      ...this.local.openSession(warn),
      provision: async (packages, log, signal) => void (await remote.submitJob({ packages }, log, signal)),
      run: async (job, signal) => (await remote.submitJob({ job }, warnOnce, signal))!,
    };
  }

  /** A long poll, so that a cancellation reaches the worker immediately, even if Redis is down. */
  async handleHeartbeat(heartbeat: HeartbeatRequest): Promise<HeartbeatResponse> {
    const { dispatcher, registry } = this.#state;
    const { serviceId } = dispatcher;
    if (heartbeat.service !== serviceId) return { service: serviceId, cancel: [] };
    dispatcher.markRunning(heartbeat.running);
    const findCanceledIds = (): string[] => heartbeat.running.filter((id) => !dispatcher.isPending(id));
    if (registry.recordHeartbeat(heartbeat)) this.#updateCapacity();
    else if (findCanceledIds().length === 0) await dispatcher.cancellations.wait();
    return { service: serviceId, cancel: findCanceledIds() };
  }

  packInputs(hash: string): ReturnType<WorkerCoordinator["packInputs"]> {
    const entries = this.inputs.getEntryPaths(hash);
    return entries && packTree(this.inputs.getPath(hash), entries);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all([this.#state.dispatcher[Symbol.asyncDispose](), this.local[Symbol.asyncDispose]()]);
  }

  #refreshStatus(): void {
    const { dispatcher, registry } = this.#state;
    const reason = dispatcher.connectionError;
    if (this.#isRedisAvailable !== !reason) {
      if (reason) this.notices.emit("notice", "warn", "redis unavailable", { reason });
      else this.notices.emit("notice", "info", "redis available", {});
      this.#isRedisAvailable = !reason;
    }
    const { evictionWarning } = dispatcher;
    if (evictionWarning && evictionWarning !== this.#lastEvictionWarning)
      this.notices.emit("notice", "warn", "redis may evict keys", { reason: evictionWarning });
    this.#lastEvictionWarning = evictionWarning;
    registry.removeExpired();
    this.#updateCapacity();
    dispatcher.cancellations.notifyAll();
  }

  #updateCapacity(): void {
    const { registry, slots, listeners } = this.#state;
    for (const runtime of RUNTIMES) slots[runtime].resize(registry.countSlots(runtime));
    for (const listener of listeners) listener();
  }
}
