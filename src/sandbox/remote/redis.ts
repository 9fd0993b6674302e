import { unescape as decode } from "node:querystring";
import { type Processor, Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import type { Job, JobOutcome } from "../../core/sandbox.js";
import { getErrorCode, getErrorMessage } from "../../util/errors.js";

// A change to the tasks and replies below requires incrementing JOB_FORMAT.

export const REPLY_QUEUE = "replies";
const RECONNECT_DELAY_MS = 250;
/** An unreachable host does not close its connections. */
const IDLE_TIMEOUT_MS = 30_000;
/** A dead worker's jobs are redelivered after this duration, plus one or two stall checks. */
const LOCK_DURATION_MS = 4000;
const STALL_CHECK_INTERVAL_MS = 1000;
const LEASE_TTL_MS = 60_000;
/** Every service that may have keys in this Redis. */
const SERVICES_KEY = "evolve:services";

export type RuntimeName = Job["runtime"];

export type TaskPayload = { job: Job } | { packages: string[] };

/** The data of a BullMQ job, in the queue that is named after its runtime. */
export interface QueueTask {
  payload: TaskPayload;
  /** Workers that must requeue the task instead of running it. */
  excludedWorkers: string[];
}

export type TaskResult =
  /** An installation has no outcome. */
  | { type: "completed"; outcome?: JobOutcome }
  /** The task failed on this worker, and may succeed on another. */
  | { type: "error"; message: string }
  /** The task must not be retried on any worker. */
  | { type: "fatal"; message: string };

/** For the run's log. */
export interface TaskLogMessage {
  type: "log";
  message: string;
}

/** The data of a BullMQ job in the queue of replies. As a return value, BullMQ would keep it in a stream. */
export type WorkerReply = (TaskResult | TaskLogMessage) & { task: string; worker: string };

export function getRuntimeName(payload: TaskPayload): RuntimeName {
  return "job" in payload ? payload.job.runtime : "python";
}

export function mapRuntimes<Value>(create: (runtime: RuntimeName) => Value): Record<RuntimeName, Value> {
  return { python: create("python"), isolate: create("isolate"), command: create("command") };
}

/** A connection to Redis that reconnects automatically. BullMQ's queues share it. */
export class RedisConnection implements Disposable {
  readonly redis: Redis;
  readonly #passwords: string[];
  #lastError = "no response yet";

  constructor(url: string) {
    const { password } = parseUrl(url);
    this.#passwords = [password, decode(password)];
    this.redis = new Redis(url, {
      maxRetriesPerRequest: null,
      retryStrategy: () => RECONNECT_DELAY_MS,
      socketTimeout: IDLE_TIMEOUT_MS,
    });
    this.redis.on("error", (error) => {
      this.#lastError = this.formatError(error);
    });
    this.redis.on("ready", () => {
      this.#lastError = "the connection was lost";
    });
  }

  /** The reason why Redis is currently unavailable, or undefined if it is available. */
  get connectionError(): string | undefined {
    return this.redis.status === "ready" ? undefined : this.#lastError;
  }

  /** Redis echoes an unknown command in its error, which may include the password. */
  formatError(error: unknown): string {
    const message = getErrorMessage(error) || String(getErrorCode(error));
    return this.#passwords
      .filter(Boolean)
      .reduce((text, password) => text.replaceAll(password, "***"), message);
  }

  createProducer<Data>(serviceId: string, name: string): Queue<Data> {
    const queue = new Queue<Data>(name, {
      ...this.#getQueueOptions(serviceId),
      defaultJobOptions: { removeOnComplete: true, removeOnFail: true },
      streams: { events: { maxLen: 10 } },
    });
    return queue.on("error", ignoreError);
  }

  createConsumer<Data>(
    serviceId: string,
    name: string,
    concurrency: number,
    processor: Processor<Data>,
  ): Worker<Data> {
    const worker = new Worker<Data>(name, processor, {
      ...this.#getQueueOptions(serviceId),
      concurrency,
      lockDuration: LOCK_DURATION_MS,
      stalledInterval: STALL_CHECK_INTERVAL_MS,
      // BullMQ would fail a stalled job without notifying the run, so `WorkerLoop` enforces the limit.
      maxStalledCount: Number.MAX_SAFE_INTEGER,
      runRetryDelay: RECONNECT_DELAY_MS,
      drainDelay: 1,
    });
    // If closed while Redis is unreachable, BullMQ reopens its blocking connection and never closes it.
    const keepClosed = async (): Promise<void> => {
      const client = await worker.getBackend().blockingClient;
      client?.on("error", ignoreError);
      client?.on("connecting", () => client.disconnect());
    };
    return worker.on("error", ignoreError).once("closing", () => keepClosed().catch(ignoreError));
  }

  [Symbol.dispose](): void {
    this.redis.disconnect();
  }

  #getQueueOptions(serviceId: string): { connection: Redis; prefix: string; skipVersionCheck: true } {
    return { connection: this.redis, prefix: getKeyPrefix(serviceId), skipVersionCheck: true };
  }
}

function getKeyPrefix(serviceId: string): string {
  return `evolve:${serviceId}`;
}

/** `connectionError` reports a lost connection, and the dispatcher resends any lost job. */
export function ignoreError(): void {}

function parseUrl(url: string): URL {
  // The error omits `url`, which may contain a password.
  if (/^rediss?:\/\/[^/?#]+(\/\d*)?$/.test(url) && URL.canParse(url)) return new URL(url);
  throw new Error(
    "SCIENCE_AGENT_EVOLVE_REDIS_URL must be redis://[[user]:password@]host[:port][/database], or rediss:// for TLS. Percent-encode the password.",
  );
}

export async function renewLease(redis: Redis, serviceId: string): Promise<void> {
  await Promise.all([
    redis.set(getLeaseKey(serviceId), "1", "PX", LEASE_TTL_MS),
    redis.sadd(SERVICES_KEY, serviceId),
  ]);
}

export async function hasLease(redis: Redis, serviceId: string): Promise<boolean> {
  return (await redis.exists(getLeaseKey(serviceId))) === 1;
}

/** Rejects on a replica, which has the lease but cannot deliver jobs. It modifies no data. */
export async function checkWritable(redis: Redis, serviceId: string): Promise<void> {
  await redis.unlink(`${getKeyPrefix(serviceId)}:write-check`);
}

/** Returns a warning if Redis may evict keys. Returns undefined if it may not, or if it denies the INFO command. */
export async function getEvictionWarning(redis: Redis): Promise<string | undefined> {
  const info = await redis.info("memory").catch(() => "");
  const policy = /^maxmemory_policy:(\S+)/m.exec(info)?.[1];
  if (policy === undefined || policy === "noeviction") return undefined;
  return `The maxmemory-policy of Redis is ${policy}, so it may evict jobs, which are then delayed or run twice. Set it to noeviction.`;
}

/** Removes the keys of services whose lease has expired. One that was only disconnected resends its jobs. */
export async function removeExpiredServices(redis: Redis): Promise<void> {
  for (const serviceId of await redis.smembers(SERVICES_KEY)) {
    if (await hasLease(redis, serviceId)) continue;
    await removeKeys(redis, serviceId);
    await redis.srem(SERVICES_KEY, serviceId);
  }
}

export async function removeKeys(redis: Redis, serviceId: string): Promise<void> {
  for await (const keys of redis.scanStream({ match: `${getKeyPrefix(serviceId)}:*`, count: 1000 })) {
    if (keys.length > 0) await redis.unlink(keys);
  }
}

function getLeaseKey(serviceId: string): string {
  return `${getKeyPrefix(serviceId)}:lease`;
}
