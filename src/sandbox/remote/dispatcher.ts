import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Queue, Worker } from "bullmq";
import { Notifier, raceWithAbort } from "../../util/async.js";
import {
  getEvictionWarning,
  getRuntimeName,
  ignoreError,
  mapRuntimes,
  type QueueTask,
  REPLY_QUEUE,
  type RedisConnection,
  type RuntimeName,
  removeExpiredServices,
  removeKeys,
  renewLease,
  type TaskResult,
  type WorkerReply,
} from "./redis.js";

const MAINTENANCE_INTERVAL_MS = 500;
const ROUNDS_PER_SWEEP = 60;
const CLOSE_TIMEOUT_MS = 500;
const REPLY_CONCURRENCY = 8;
/** A task counts as running for this long after a heartbeat that lists it, as its worker counts as alive. */
const RUNNING_TTL_MS = 5000;

interface PendingTask {
  task: QueueTask;
  onReply(reply: WorkerReply): void;
  /** It was absent from Redis at the last check. Its reply may have been in transit. */
  wasMissing?: boolean;
  /** The time of the last heartbeat that listed it as running. */
  lastRunningAt: number;
  /** Delivers a `fatal` reply. To workers an evicted lock looks like a crash, so it waits while the task runs. */
  deliverFatalReply?: () => void;
}

/**
 * The service's side of the queues. It keeps each task until its first result, so it tolerates any data loss
 * in Redis, and a task that runs twice is counted once.
 */
export class JobDispatcher implements AsyncDisposable {
  /** Unique per start, so that no service receives another's tasks, or its own from before a restart. */
  readonly serviceId = randomUUID();
  /** Notified when a task is canceled. */
  readonly cancellations = new Notifier();
  readonly #pending = new Map<string, PendingTask>();
  readonly #queues: Record<RuntimeName, Queue<QueueTask>>;
  readonly #replies: Worker<WorkerReply>;
  readonly #maintenanceCancellation = new AbortController();
  /** Set while the maxmemory-policy of Redis allows eviction. */
  evictionWarning: string | undefined;
  #sentCount = 0;
  #maintenanceError: string | undefined;

  constructor(private readonly connection: RedisConnection) {
    const { serviceId } = this;
    this.#queues = mapRuntimes((runtime) => connection.createProducer(serviceId, runtime));
    this.#replies = connection.createConsumer<WorkerReply>(
      serviceId,
      REPLY_QUEUE,
      REPLY_CONCURRENCY,
      async ({ data }) => this.#pending.get(data.task)?.onReply(data),
    );
    void this.#runMaintenanceLoop();
  }

  /** The reason why Redis is currently unavailable, or undefined if it is available. */
  get connectionError(): string | undefined {
    return this.connection.connectionError ?? this.#maintenanceError;
  }

  isPending(id: string): boolean {
    return this.#pending.has(id);
  }

  markRunning(ids: string[]): void {
    for (const id of ids) {
      const pending = this.#pending.get(id);
      if (pending) pending.lastRunningAt = performance.now();
    }
  }

  /** Rejects only on abort, and then without waiting for Redis. */
  async send(
    task: QueueTask,
    log: (message: string) => void,
    signal: AbortSignal,
  ): Promise<TaskResult & { worker: string }> {
    signal.throwIfAborted();
    const id = `t${this.#sentCount++}`;
    const { promise: resultPromise, resolve } = Promise.withResolvers<TaskResult & { worker: string }>();
    const onReply = (reply: WorkerReply): void => {
      if (reply.type === "log") log(reply.message);
      else if (reply.type === "fatal") pending.deliverFatalReply = () => resolve(reply);
      else resolve(reply);
    };
    const pending: PendingTask = { task, onReply, lastRunningAt: -Infinity };
    this.#pending.set(id, pending);
    // While disconnected, the command would wait in the client's offline queue, where it cannot be canceled.
    if (!this.connection.connectionError) this.#enqueue(id, task).catch(ignoreError);
    try {
      return await raceWithAbort(resultPromise, signal);
    } catch (error) {
      this.#getQueue(task).remove(id).catch(ignoreError);
      this.cancellations.notifyAll();
      throw error;
    } finally {
      this.#pending.delete(id);
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    using connection = this.connection;
    this.#maintenanceCancellation.abort();
    const { redis, connectionError } = connection;
    const cleanup = this.#replies.close(true).then(() => removeKeys(redis, this.serviceId));
    if (!connectionError)
      await raceWithAbort(cleanup, AbortSignal.timeout(CLOSE_TIMEOUT_MS)).catch(ignoreError);
    cleanup.catch(ignoreError);
  }

  async #runMaintenanceLoop(): Promise<void> {
    const { signal } = this.#maintenanceCancellation;
    for (let round = 0; !signal.aborted; round++) {
      for (const { lastRunningAt, deliverFatalReply } of this.#pending.values())
        if (performance.now() - lastRunningAt > RUNNING_TTL_MS) deliverFatalReply?.();
      try {
        await renewLease(this.connection.redis, this.serviceId);
        this.evictionWarning = await getEvictionWarning(this.connection.redis);
        await Promise.all(Object.values(this.#queues).map((queue) => this.#resendMissingTasks(queue)));
        if (round % ROUNDS_PER_SWEEP === 0) await removeExpiredServices(this.connection.redis);
        this.#maintenanceError = undefined;
      } catch (error) {
        this.#maintenanceError = this.connection.formatError(error);
      }
      await sleep(MAINTENANCE_INTERVAL_MS, undefined, { signal }).catch(ignoreError);
    }
  }

  /** Re-enqueues each task that a worker has dropped, or whose data or list entry Redis has lost. */
  async #resendMissingTasks(queue: Queue<QueueTask>): Promise<void> {
    const tasks = [...this.#pending].filter(
      ([, { task, deliverFatalReply }]) => this.#getQueue(task) === queue && !deliverFatalReply,
    );
    if (tasks.length === 0) return;
    const listedIds = new Set(await queue.getRanges(["wait", "active", "delayed"], 0, -1));
    const resendIfMissing = async (id: string, pending: PendingTask): Promise<void> => {
      const isMissing = !listedIds.has(id) || !(await this.connection.redis.hexists(queue.toKey(id), "data"));
      const isLost = isMissing && pending.wasMissing && this.isPending(id);
      pending.wasMissing = isMissing;
      // BullMQ ignores a job whose key exists, and does not remove one that a worker has locked.
      if (isLost && (await queue.remove(id)) && this.isPending(id)) await this.#enqueue(id, pending.task);
    };
    await Promise.all(tasks.map(([id, pending]) => resendIfMissing(id, pending)));
  }

  #enqueue(id: string, task: QueueTask): Promise<unknown> {
    return this.#getQueue(task).add("task", task, { jobId: id });
  }

  #getQueue({ payload }: QueueTask): Queue<QueueTask> {
    return this.#queues[getRuntimeName(payload)];
  }
}
