// A queue worker for the JavaScript workload: `instant-worker.ts URL`. It has the real worker's queue code and
// heartbeats, but no sandbox: it reads each candidate's score from its source.
import { readSettings } from "../src/config/settings.js";
import type { IsolateJob, JobOutcome } from "../src/core/sandbox.js";
import type { SandboxPool } from "../src/sandbox/pool.js";
import { RedisConnection, type RuntimeName } from "../src/sandbox/remote/redis.js";
import { CoordinatorClient } from "../src/sandbox/remote/worker/coordinator-client.js";
import { type WorkerContext, WorkerLoop } from "../src/sandbox/remote/worker/worker-loop.js";

const session = {
  async run({ candidate }: IsolateJob): Promise<JobOutcome> {
    const score = Number(/return \[([^,]+),/.exec(candidate.code)![1]);
    return {
      result: JSON.stringify({ valid: true, metrics: { score } }),
      stdout: "",
      stderr: "",
      seconds: 0,
    };
  },
  [Symbol.dispose](): void {},
};

const { redisUrl, workerToken, slots } = readSettings();
const [name, runtimes]: [string, RuntimeName[]] = ["instant", ["isolate"]];
const coordinator = new CoordinatorClient(process.argv[2]!, workerToken);
const heartbeat = { worker: name, runtimes, slots, running: [] };
const { signal } = new AbortController();
const { service } = await coordinator.sendHeartbeat(heartbeat, signal);
const sandboxes = { openSession: () => session } as unknown as SandboxPool;
const connection = new RedisConnection(redisUrl!);
// The workload's jobs have no inputs, so the context needs no cache.
const loop = new WorkerLoop(service, {
  name,
  runtimes,
  slots,
  connection,
  sandboxes,
  log: console.log,
} as WorkerContext);
console.log(`The worker is ready: ${runtimes} jobs.`);
for (;;) await coordinator.sendHeartbeat({ ...heartbeat, service, running: loop.runningJobIds }, signal);
