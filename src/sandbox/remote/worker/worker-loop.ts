import { setTimeout as sleep } from "node:timers/promises";
import { DelayedError, type Job as Delivery, type Queue, type Worker } from "bullmq";
import type { Sandbox } from "../../../core/sandbox.js";
import { raceWithAbort } from "../../../util/async.js";
import { getErrorMessage } from "../../../util/errors.js";
import type { SandboxPool } from "../../pool.js";
import {
  ignoreError,
  type QueueTask,
  REPLY_QUEUE,
  type RedisConnection,
  type RuntimeName,
  type TaskLogMessage,
  type TaskPayload,
  type TaskResult,
  type WorkerReply,
} from "../redis.js";
import type { InputCache } from "./input-cache.js";

const REQUEUE_DELAY_MS = 50;
/** A job during which this many workers died runs alone. If as many die again, its failure is fatal. */
const QUARANTINE_THRESHOLD = 2;
const CLOSE_TIMEOUT_MS = 500;
const MAX_ATTEMPTS = 3;
const RETRY_DELAY_MS = 250;

/** A worker's resources, which outlive restarts of the service. */
export interface WorkerContext {
  name: string;
  runtimes: RuntimeName[];
  slots: number;
  connection: RedisConnection;
  sandboxes: SandboxPool;
  cache: InputCache;
  log(message: string): void;
}

/** Consumes and runs the jobs of one service, which resends any job that is dropped without a result. */
export class WorkerLoop implements AsyncDisposable {
  readonly #consumers: Worker<QueueTask>[];
  readonly #replies: ReplySender;
  readonly #runningJobs = new Map<AbortController, string>();
  #quarantineQueue: Promise<unknown> = Promise.resolve();
  #exclusiveJobCount = 0;
  #isClosed = false;

  constructor(
    readonly serviceId: string,
    private readonly context: WorkerContext,
  ) {
    const { name, connection, runtimes, slots } = context;
    this.#replies = new ReplySender(connection, serviceId, name);
    this.#consumers = runtimes.map((runtime) =>
      connection.createConsumer<QueueTask>(serviceId, runtime, slots, (delivery) =>
        this.#processDelivery(delivery),
      ),
    );
  }

  get runningJobIds(): string[] {
    return [...this.#runningJobs.values()];
  }

  cancel(ids: string[]): void {
    for (const [controller, id] of this.#runningJobs) {
      if (!ids.includes(id)) continue;
      this.#runningJobs.delete(controller);
      controller.abort();
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#isClosed = true;
    const isDisconnected = this.context.connection.connectionError !== undefined;
    const closed = Promise.all([
      this.#replies[Symbol.asyncDispose](),
      ...this.#consumers.map((consumer) => consumer.close(isDisconnected)),
    ]);
    this.cancel(this.runningJobIds);
    await raceWithAbort(closed, AbortSignal.timeout(CLOSE_TIMEOUT_MS)).catch(ignoreError);
  }

  async #processDelivery(delivery: Delivery<QueueTask>): Promise<void> {
    const { name, log } = this.context;
    if (this.#isClosed) return;
    if (delivery.data.excludedWorkers.includes(name)) {
      await delivery.moveToDelayed(Date.now() + REQUEUE_DELAY_MS, delivery.token);
      throw new DelayedError();
    }
    const controller = new AbortController();
    this.#runningJobs.set(controller, delivery.id!);
    const { signal } = controller;
    const resultPromise =
      delivery.stalledCounter < QUARANTINE_THRESHOLD
        ? this.#runTask(delivery.id!, delivery.data.payload, signal)
        : this.#runQuarantinedJob(delivery, signal);
    const result = await resultPromise.catch(
      (error): TaskResult => ({ type: "error", message: getErrorMessage(error) }),
    );
    if (signal.aborted) return;
    if (result.type !== "completed") log(`A job failed here: ${result.message}`);
    await this.#replies
      .sendResult(delivery.id!, result, signal)
      .finally(() => this.#runningJobs.delete(controller));
  }

  /** Serialized, and counted only at its start, so that concurrent jobs are not blamed for a fatal one. */
  #runQuarantinedJob(delivery: Delivery<QueueTask>, signal: AbortSignal): Promise<TaskResult> {
    const { id, data, progress, stalledCounter } = delivery;
    const execution = this.#quarantineQueue.then(async (): Promise<TaskResult> => {
      if (Number(progress) >= QUARANTINE_THRESHOLD) {
        const message = `${stalledCounter} workers died while they ran one job of this run. They may lack the memory for it: lower memory_mb, or give them more.`;
        return { type: "fatal", message };
      }
      await delivery.updateProgress(Number(progress) + 1);
      const payload =
        "job" in data.payload ? { job: { ...data.payload.job, exclusive: true } } : data.payload;
      return this.#runTask(id!, payload, signal);
    });
    this.#quarantineQueue = execution.catch(ignoreError);
    return raceWithAbort(execution, signal);
  }

  async #runTask(id: string, payload: TaskPayload, signal: AbortSignal): Promise<TaskResult> {
    const { sandboxes, cache } = this.context;
    const log = (message: string): void => {
      this.context.log(message);
      this.#replies.sendLog(id, message);
    };
    // A worker does not track runs, so between jobs only a warm fork server leases an environment.
    using sandbox = sandboxes.openSession((message) => this.#replies.sendLog(id, message));
    const exclusive = "job" in payload && payload.job.exclusive ? 1 : 0;
    this.#updateExclusiveCount(exclusive);
    try {
      if ("packages" in payload) {
        await sandbox.provision(payload.packages, log, signal);
        return { type: "completed" };
      }
      const { job } = payload;
      // The run's provisioning task may have gone to another worker.
      if (job.runtime === "python") await sandbox.provision(job.environment.packages, log, signal);
      const run = (): ReturnType<Sandbox["run"]> => sandbox.run(job, signal);
      return {
        type: "completed",
        outcome: await (job.inputs ? cache.useTree(job.inputs, signal, run) : run()),
      };
    } finally {
      this.#updateExclusiveCount(-exclusive);
    }
  }

  /** Jobs that would only wait behind an exclusive one are left for other workers. */
  #updateExclusiveCount(change: number): void {
    this.#exclusiveJobCount += change;
    for (const consumer of this.#consumers)
      consumer.concurrency = this.#exclusiveJobCount > 0 ? 1 : this.context.slots;
  }
}

/** Sends task results and log messages to one service. */
class ReplySender implements AsyncDisposable {
  readonly #queue: Queue<WorkerReply>;

  constructor(
    private readonly connection: RedisConnection,
    serviceId: string,
    private readonly worker: string,
  ) {
    this.#queue = connection.createProducer(serviceId, REPLY_QUEUE);
  }

  sendLog(task: string, message: string): void {
    this.#enqueue(task, this.#createLogMessage(message)).catch(ignoreError);
  }

  /** If Redis accepts log messages but never `result`, reports an error, to end the task's retries. */
  async sendResult(task: string, result: TaskResult, signal: AbortSignal): Promise<void> {
    for (let attempt = 1; ; attempt++) {
      try {
        await this.#enqueue(task, result);
        return;
      } catch (error) {
        const message = `Redis rejected a job's result, and may need more memory: ${this.connection.formatError(error)}`;
        if (attempt === MAX_ATTEMPTS) return this.#retryUntilSent(task, { type: "error", message }, signal);
        await this.#retryUntilSent(
          task,
          this.#createLogMessage("Redis rejected a job's result; trying again."),
          signal,
        );
      }
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#queue.close();
  }

  async #retryUntilSent(
    task: string,
    content: TaskResult | TaskLogMessage,
    signal: AbortSignal,
  ): Promise<void> {
    do await sleep(RETRY_DELAY_MS, undefined, { signal });
    while (!(await this.#enqueue(task, content).catch(ignoreError)));
  }

  #createLogMessage(message: string): TaskLogMessage {
    return { type: "log", message: `${message} (on the worker ${this.worker})` };
  }

  #enqueue(task: string, content: TaskResult | TaskLogMessage): Promise<unknown> {
    return this.#queue.add("reply", { ...content, task, worker: this.worker });
  }
}
