import { once } from "node:events";
import type { ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import { setTimeout } from "node:timers/promises";
import type { FastifyBaseLogger } from "fastify";
import type { Settings } from "../config/settings.js";
import { runCollectionLoop } from "../service/gc/collect.js";
import { LocalService } from "../service/local.js";
import type { RunManager } from "../service/run-manager.js";
import { isLoopback } from "../util/loopback.js";
import { generateTokenIfRequired } from "./access.js";
import { type AppOptions, buildApp } from "./app.js";

/** At shutdown, the time that clients have to read their runs' last events. */
const DRAIN_DELAY_MS = 100;
/** `evolve run --ui` closes its server as the run ends, when a page's stream may still lack the last events. */
const LOOPBACK_DRAIN_TIMEOUT_MS = 1000;

export interface HttpServer {
  url: string;
  runs: RunManager;
  log: FastifyBaseLogger;
  /** Set if the server generated a token. Show it to the user. */
  tokenNotice?: string;
  close(): Promise<void>;
}

export async function startServer(
  settings: Settings,
  heartbeatMs?: number,
  logStream?: Writable,
): Promise<HttpServer> {
  const { host, port, token } = settings;
  if (token === undefined && !isLoopback(host)) {
    throw new Error(
      `Set SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN to listen on ${host}; without it, only loopback is served.`,
    );
  }
  // Remote workers require the HTTP server, since they download their inputs from it.
  const queueModule = settings.redisUrl ? await import("../sandbox/remote/pool.js") : undefined;
  const service = new LocalService(settings, { openSandboxPool: queueModule?.openQueuePool });
  const server = await startListening(service, { host, port }, { heartbeatMs, logStream }).catch(
    async (error) => {
      // A connection to Redis would keep the process alive.
      await service[Symbol.asyncDispose]();
      throw error;
    },
  );
  const collectionController = new AbortController();
  const collectionLoop = runCollectionLoop(settings, server.log, collectionController.signal);
  return {
    ...server,
    async close() {
      collectionController.abort();
      const hadActiveRuns = server.runs.activeRunCount > 0;
      await service[Symbol.asyncDispose]();
      if (hadActiveRuns) await setTimeout(DRAIN_DELAY_MS);
      await Promise.all([server.close(), collectionLoop]);
    },
  };
}

/** Serves `service` on loopback. The caller owns `service` and disposes of it. `port` 0 selects a free port. */
export function serveOnLoopback(service: LocalService, port = 0): Promise<HttpServer> {
  return startListening(service, { host: "127.0.0.1", port }, { drainTimeoutMs: LOOPBACK_DRAIN_TIMEOUT_MS });
}

/** @param options.drainTimeoutMs How long `close` waits for the responses in progress before it aborts them. */
async function startListening(
  service: LocalService,
  address: { host: string; port: number },
  { drainTimeoutMs = 0, ...options }: AppOptions & { drainTimeoutMs?: number },
): Promise<HttpServer> {
  const runs = await service.getRunManager();
  using resources = new DisposableStack();
  const generated = resources.use(generateTokenIfRequired(service.settings));
  const app = buildApp(service, runs, { ...options, token: generated?.token });
  const responses = new Set<ServerResponse>();
  app.server.on("request", (_request, response) => {
    responses.add(response);
    response.once("close", () => responses.delete(response));
  });
  const url = await app.listen(address);
  const serverResources = resources.move();
  const close = async (): Promise<void> => {
    const signal = AbortSignal.timeout(drainTimeoutMs);
    await Promise.allSettled([...responses].map((response) => once(response, "close", { signal })));
    await app.close().finally(() => serverResources.dispose());
  };
  return { url, runs, log: app.log, tokenNotice: generated?.notice, close };
}
