import { randomBytes } from "node:crypto";
import { hostname } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { Settings } from "../../../config/settings.js";
import { type HeartbeatResponse, RUNTIMES } from "../../../contract/workers.js";
import { InputStore } from "../../../storage/inputs.js";
import { raceWithAbort } from "../../../util/async.js";
import { getErrorMessage, Refusal } from "../../../util/errors.js";
import { LocalSandboxPool } from "../../local-pool.js";
import {
  checkWritable,
  getEvictionWarning,
  hasLease,
  ignoreError,
  RedisConnection,
  type RuntimeName,
} from "../redis.js";
import { CoordinatorClient, RETRY_DELAY_MS, WorkerRejectedError } from "./coordinator-client.js";
import { InputCache } from "./input-cache.js";
import { type WorkerContext, WorkerLoop } from "./worker-loop.js";

/** After this long without a response from the service, its jobs are canceled. */
const IDLE_TIMEOUT_MS = 10_000;
const REDIS_TIMEOUT_MS = 2000;
const SHUTDOWN_TIMEOUT_MS = 200;

export interface WorkerOptions {
  /** The service's address. */
  url: string;
  cacheBytes: number;
  log(message: string): void;
}

/** Runs a service's jobs in this machine's sandboxes until `signal` aborts, or the service rejects the worker. */
export async function runWorker(
  settings: Settings,
  options: WorkerOptions,
  signal: AbortSignal,
): Promise<void> {
  const { redisUrl, workerToken, slots, dataDir } = settings;
  const { url, cacheBytes, log } = options;
  if (!redisUrl) throw new Error("Set SCIENCE_AGENT_EVOLVE_REDIS_URL to the Redis that the service uses.");
  await using resources = new AsyncDisposableStack();
  const inputs = resources.adopt(new InputStore(dataDir), (store) => store.close());
  await using sandboxes = await LocalSandboxPool.open(settings, inputs);
  await using coordinator = new CoordinatorClient(url, workerToken);
  using connection = new RedisConnection(redisUrl);
  connection.redis.on("ready", async () => {
    const warning = await getEvictionWarning(connection.redis);
    if (warning) log(warning);
  });
  const runtimes = await findRuntimes(sandboxes, log, signal);
  const name = `${hostname()}-${randomBytes(3).toString("hex")}`;
  const cache = new InputCache(inputs, coordinator, cacheBytes);
  await runHeartbeatLoop(coordinator, { name, runtimes, slots, connection, sandboxes, cache, log }, signal);
}

async function findRuntimes(
  sandboxes: LocalSandboxPool,
  log: (message: string) => void,
  signal: AbortSignal,
): Promise<RuntimeName[]> {
  using session = sandboxes.openSession();
  const reasons = {
    python:
      sandboxes.getUnavailableReason("python") ??
      (await session.provision([], log, signal).then(() => undefined, getErrorMessage)),
    isolate: sandboxes.getUnavailableReason("isolate"),
    command: sandboxes.getUnavailableReason("command"),
  };
  const runtimes = RUNTIMES.filter((runtime) => !reasons[runtime]);
  if (runtimes.length === 0)
    throw new Refusal("sandbox_unavailable", `No job can run here. ${Object.values(reasons).join(" ")}`);
  if (reasons.python) log(`This worker accepts no Python jobs. ${reasons.python}`);
  if (reasons.isolate) log(`This worker accepts no JavaScript jobs. ${reasons.isolate}`);
  return runtimes;
}

/** Sends heartbeats until `signal` aborts, and starts a new `WorkerLoop` whenever the service restarts. */
async function runHeartbeatLoop(
  coordinator: CoordinatorClient,
  context: WorkerContext,
  signal: AbortSignal,
): Promise<void> {
  const { name, runtimes, slots } = context;
  const readyMessage = `The worker ${name} is ready: ${runtimes.join(" and ")} jobs, ${slots} at a time.`;
  const logStatus = createChangeLogger(context.log);
  let loop: WorkerLoop | undefined;
  let lastResponseAt = performance.now();
  const sendHeartbeat = (isReady: boolean, signal: AbortSignal): Promise<HeartbeatResponse> => {
    const { serviceId, runningJobIds = [] } = loop ?? {};
    return coordinator.sendHeartbeat(
      { worker: name, service: serviceId, runtimes: isReady ? runtimes : [], slots, running: runningJobIds },
      signal,
    );
  };
  try {
    while (!signal.aborted) {
      const unavailableReason = loop && (await getNotReadyReason(context, loop.serviceId));
      try {
        const { service, cancel } = await sendHeartbeat(!unavailableReason, signal);
        lastResponseAt = performance.now();
        if (loop?.serviceId === service) {
          loop.cancel(cancel);
          logStatus(unavailableReason ?? readyMessage);
        } else {
          await loop?.[Symbol.asyncDispose]();
          loop = new WorkerLoop(service, context);
        }
      } catch (error) {
        if (error instanceof WorkerRejectedError) throw error;
        if (signal.aborted) break;
        logStatus(
          `Waiting for the service at ${coordinator.url} (${getErrorMessage(error) || "no response"}).`,
        );
        if (performance.now() - lastResponseAt > IDLE_TIMEOUT_MS) {
          await loop?.[Symbol.asyncDispose]();
          loop = undefined;
        }
        await sleep(RETRY_DELAY_MS);
      }
    }
  } finally {
    await Promise.all([
      loop?.[Symbol.asyncDispose](),
      loop && sendHeartbeat(false, AbortSignal.timeout(SHUTDOWN_TIMEOUT_MS)).catch(ignoreError),
    ]);
  }
}

async function getNotReadyReason(
  { connection }: WorkerContext,
  service: string,
): Promise<string | undefined> {
  if (connection.connectionError) return `Waiting for Redis (${connection.connectionError}).`;
  try {
    const { redis } = connection;
    const checks = Promise.all([hasLease(redis, service), checkWritable(redis, service)]);
    const [isLeased] = await raceWithAbort(checks, AbortSignal.timeout(REDIS_TIMEOUT_MS));
    if (isLeased) return undefined;
    return "Waiting for the service to appear in Redis. Both must use the same server and database.";
  } catch (error) {
    return `Waiting for Redis (${connection.formatError(error)}).`;
  }
}

function createChangeLogger(log: (message: string) => void): (message: string) => void {
  let lastMessage: string | undefined;
  return (message) => {
    if (message !== lastMessage) log(message);
    lastMessage = message;
  };
}
