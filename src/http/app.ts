import type { Writable } from "node:stream";
import { Value } from "@sinclair/typebox/value";
import Fastify, {
  type FastifyError,
  type FastifyInstance,
  type FastifyReply,
  type FastifyRequest,
  LogController,
} from "fastify";
import { SearchId } from "../contract/request.js";
import type { LocalService } from "../service/local.js";
import type { RunManager } from "../service/run-manager.js";
import { FatalRunError, Refusal } from "../util/errors.js";
import { escapeInvisibleJson } from "../util/invisible-characters.js";
import { checkAccess } from "./access.js";
import { registerBundleRoutes } from "./bundle-routes.js";
import { MAX_BODY_BYTES, parseJsonBody } from "./json-body.js";
import { logInternalError, logRuns } from "./log.js";
import { collectMetrics, type ServiceMetrics } from "./metrics.js";
import { HEARTBEAT_MS } from "./replies.js";
import { createValidatorCompiler, type RoutePlugin } from "./route.js";
import { registerRunRoutes } from "./run-routes.js";
import { registerDashboardRoutes, registerSystemRoutes } from "./system-routes.js";
import { registerTargetRoutes } from "./target-routes.js";
import { registerWorkerRoutes } from "./worker-routes.js";

export interface AppOptions {
  heartbeatMs?: number;
  /** Logging is disabled unless it is given. */
  logStream?: Writable;
  /** Replaces the token of the service's settings. */
  token?: string;
}

/** `runs` supplies only metrics, logs and workers. */
export function buildApp(
  service: LocalService,
  runs: RunManager,
  { heartbeatMs = HEARTBEAT_MS, logStream, token = service.settings.token }: AppOptions = {},
): FastifyInstance {
  const { workerToken, bundleLimits } = service.settings;
  const { workers } = runs.sandboxes;
  const metrics = collectMetrics(runs);
  const app = Fastify({
    bodyLimit: MAX_BODY_BYTES,
    forceCloseConnections: true,
    routerOptions: { maxParamLength: 1000 },
    logger: logStream
      ? {
          stream: logStream,
          formatters: { level: (level) => ({ level }) },
          hooks: { streamWrite: escapeInvisibleJson },
        }
      : false,
    logController: new LogController({ disableRequestLogging: true }),
    frameworkErrors: (error, _request, reply) => sendError(error, reply, metrics),
  });

  // Every body is parsed as JSON regardless of its content type, since `curl -d` sends the form type.
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, async (_request: unknown, body: Buffer) =>
    parseJsonBody(body),
  );

  app.addHook("onRequest", ({ routeOptions: { config }, raw }) =>
    checkAccess(config.forWorkers ? (workerToken ?? token) : token, raw, config.public),
  );
  app.setErrorHandler((error: FastifyError, _request, reply) => sendError(error, reply, metrics));
  app.addHook("onClose", async () => metrics.close());
  logRuns(runs.activity, app.log);
  workers?.notices.on("notice", (level, message, fields) => app.log[level](fields, message));
  app.setNotFoundHandler(async ({ url }) => {
    const message = url.startsWith("/idea-tree")
      ? "This service has no /idea-tree routes."
      : "No route matches the method and path. GET /openapi.json lists the routes.";
    throw new Refusal("not_found", message);
  });
  app.register(registerApiRoutes, {
    service,
    workers,
    bundleLimits,
    heartbeatMs,
    metricsRegistry: metrics.registry,
  });
  app.register(registerDashboardRoutes);
  return app;
}

/** Registers the routes that schema/openapi.json describes. */
export const registerApiRoutes: RoutePlugin = async (app, dependencies) => {
  app.setValidatorCompiler(createValidatorCompiler());
  // Response schemas only type and document the handlers: compiled serializers would drop undeclared
  // fields and slow down startup.
  app.setSerializerCompiler(() => (data) => JSON.stringify(data));
  for (const plugin of [
    registerSystemRoutes,
    registerRunRoutes,
    registerBundleRoutes,
    registerWorkerRoutes,
    registerTargetRoutes,
  ])
    app.register(plugin, dependencies);
};

function sendError(error: FastifyError, reply: FastifyReply, metrics: ServiceMetrics): void {
  const { code, message, status, facts } = toRequestError(error);
  const { request, log } = reply;
  // An AbortError means that the client disconnected, so it is not counted as a rejection.
  if (error.name !== "AbortError") {
    metrics.countRejection(code);
    const runId = getRunId(request);
    // Logs the route's pattern, since the URL may contain a secret.
    const route = request.routeOptions.url;
    if (status === 500) logInternalError(log, runId, error);
    else
      log.warn({ runId, method: request.method, route, code, reason: route && message }, "request refused");
  }
  // Node then discards the rest of the body. A closed connection would fail the client's write, and hide the error.
  if (error.code === "FST_ERR_CTP_BODY_TOO_LARGE") reply.removeHeader("connection");
  reply.code(status).send({ detail: { code, message, ...facts } });
}

function getRunId({ params, body }: FastifyRequest): string | undefined {
  const id = (params as { id?: string } | null)?.id ?? (body as { search_id?: unknown } | null)?.search_id;
  return Value.Check(SearchId, id) ? id : undefined;
}

function toRequestError(error: FastifyError | Refusal): Refusal {
  if (error instanceof Refusal) return error;
  const { statusCode = 500, message } = error;
  if (statusCode === 413)
    return new Refusal("too_large", `The request body exceeds the limit of ${MAX_BODY_BYTES / 2 ** 20} MiB.`);
  if (statusCode < 500) return new Refusal("invalid_request", message);
  return new Refusal(
    "internal_error",
    error instanceof FatalRunError ? message : `Internal error: ${message}`,
  );
}
