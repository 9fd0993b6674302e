import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Dispatcher, request } from "undici";
import { PACKAGE_ROOT } from "../src/util/paths.js";
import { type BenchmarkProcess, spawnProcess, withTempDirectory } from "./processes.js";

export const CLI_PATH = join(PACKAGE_ROOT, "dist/cli/main.js");
const POLL_MS = 2;

type Body = Dispatcher.ResponseData["body"];

export interface BenchmarkService {
  pid: number;
  origin: string;
  token: string;
  dataDir: string;
  /** Resolves to the unread body once the response has begun. */
  open(path: string, body: object): Promise<Body>;
  /** Resolves to the whole body once the response has ended. */
  post(path: string, body: object): Promise<string>;
  get(path: string): Promise<string>;
}

/** Runs `evolve serve` on an empty data directory while `use` runs. */
export function withService<T>(
  use: (service: BenchmarkService) => Promise<T>,
  env: NodeJS.ProcessEnv = {},
): Promise<T> {
  return withTempDirectory(async (directory) => {
    const [port, token] = [await findFreePort(), randomUUID()];
    const origin = `http://127.0.0.1:${port}`;
    const dataDir = env.SCIENCE_AGENT_DATA_DIR ?? join(directory, "data");
    const child = spawnProcess(process.execPath, [CLI_PATH, "serve"], directory, {
      SCIENCE_AGENT_DATA_DIR: dataDir,
      SCIENCE_AGENT_EVOLVE_CANDIDATE_DIR: undefined,
      SCIENCE_AGENT_EVOLVE_HOST: "127.0.0.1",
      SCIENCE_AGENT_EVOLVE_PORT: String(port),
      SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: token,
      ...env,
    });
    try {
      await waitForSandbox(origin, child, env.SCIENCE_AGENT_EVOLVE_REDIS_URL !== undefined);
      const open: BenchmarkService["open"] = (path, body) => sendRequest(origin + path, token, body);
      return await use({
        pid: child.pid,
        origin,
        token,
        dataDir,
        open,
        post: async (path, body) => (await open(path, body)).text(),
        get: async (path) => (await sendRequest(origin + path, token)).text(),
      });
    } finally {
      await child.stop();
    }
  });
}

/** Milliseconds for each call to /health until `work` settles, in ascending order. */
export async function measureHealthLatencies(
  { origin }: BenchmarkService,
  work: Promise<unknown>,
): Promise<number[]> {
  const latencies: number[] = [];
  const settled = Promise.allSettled([work]);
  do {
    const start = performance.now();
    await (await request(`${origin}/health`)).body.json();
    latencies.push(performance.now() - start);
  } while (!(await Promise.race([settled, sleep(POLL_MS)])));
  return latencies.sort((a, b) => a - b);
}

async function sendRequest(url: string, token: string, body?: object): Promise<Body> {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
  const response = await request(url, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  if (response.statusCode === 200) return response.body;
  throw new Error(`${url} returned status ${response.statusCode}: ${await response.body.text()}`);
}

/** If `usesWorkers`, bubblewrap is reported only once a worker has joined, so the caller must check that. */
async function waitForSandbox(origin: string, child: BenchmarkProcess, usesWorkers: boolean): Promise<void> {
  for (; child.isRunning(); await sleep(10)) {
    const response = await request(`${origin}/health`).catch(() => undefined);
    if (!response) continue;
    const health = (await response.body.json()) as { sandbox_local: string };
    if (usesWorkers || health.sandbox_local === "bwrap") return;
    throw new Error(
      `the benchmarks require bubblewrap, but sandbox_local is "${health.sandbox_local}":\n${child.readOutput()}`,
    );
  }
  throw new Error(`the service did not start:\n${child.readOutput()}`);
}

export async function findFreePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}
