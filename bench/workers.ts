import { randomUUID } from "node:crypto";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type BenchmarkProcess, spawnProcess, withTempDirectory } from "./processes.js";
import { type BenchmarkService, CLI_PATH, findFreePort, withService } from "./service.js";

const INSTANT_WORKER_ARGS = [
  "--import",
  import.meta.resolve("tsx"),
  join(import.meta.dirname, "instant-worker.ts"),
];

export interface WorkerSettings {
  count: number;
  slots: number;
  /** Starts instant-worker.ts instead of `evolve worker`. */
  isInstant?: boolean;
  /** The service's data directory. The default is a temporary one. */
  dataDir?: string;
}

/** A service, a Redis and workers, each with a directory of its own. `otherPids` are those of Redis and the workers. */
export function withWorkers<T>(
  { count, slots, isInstant, dataDir }: WorkerSettings,
  use: (service: BenchmarkService, otherPids: number[]) => Promise<T>,
): Promise<T> {
  return withTempDirectory(async (tempDirectory) => {
    const port = String(await findFreePort());
    const env = {
      SCIENCE_AGENT_EVOLVE_REDIS_URL: `redis://127.0.0.1:${port}`,
      SCIENCE_AGENT_EVOLVE_WORKER_TOKEN: randomUUID(),
      SCIENCE_AGENT_EVOLVE_SLOTS: String(slots),
    };
    const children: BenchmarkProcess[] = [];
    const start = (program: string, args: string[]): BenchmarkProcess => {
      const directory = join(tempDirectory, String(children.length));
      mkdirSync(directory);
      children.push(spawnProcess(program, args, directory, { ...env, SCIENCE_AGENT_DATA_DIR: directory }));
      return children.at(-1)!;
    };
    try {
      start("redis-server", ["--port", port, "--bind", "127.0.0.1", "--save", ""]);
      return await withService(
        async (service) => {
          const args = [
            ...(isInstant ? INSTANT_WORKER_ARGS : [CLI_PATH, "worker", "--server"]),
            service.origin,
          ];
          const workers = Array.from({ length: count }, () => start(process.execPath, args));
          for (const worker of workers) await waitUntilReady(worker, isInstant ? "isolate" : "python");
          return use(
            service,
            children.map(({ pid }) => pid),
          );
        },
        { ...env, ...(dataDir && { SCIENCE_AGENT_DATA_DIR: dataDir }) },
      );
    } finally {
      for (const child of children.reverse()) await child.stop();
    }
  });
}

async function waitUntilReady(worker: BenchmarkProcess, runtime: string): Promise<void> {
  while (worker.isRunning() && !worker.readOutput().includes("is ready")) await sleep(50);
  if (!worker.readOutput().includes(`is ready: ${runtime}`))
    throw new Error(`a worker accepts no ${runtime} jobs:\n${worker.readOutput()}`);
}
