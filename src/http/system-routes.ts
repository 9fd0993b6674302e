import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { Type } from "@sinclair/typebox";
import type { FastifyPluginAsync } from "fastify";
import { Health } from "../contract/summary.js";
import { buildContentSecurityPolicy, readDashboardAsset, renderPage } from "../service/page.js";
import { PACKAGE_ROOT } from "../util/paths.js";
import { type RoutePlugin, TEXT_RESPONSE } from "./route.js";

const DASHBOARD_HEADERS = {
  "content-security-policy": `${buildContentSecurityPolicy("'self'", "'self'")}; connect-src 'self'; frame-ancestors 'none'`,
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-cache",
};

export const registerSystemRoutes: RoutePlugin = async (app, { service, metricsRegistry }) => {
  app.get("/health", {
    config: { public: true },
    schema: {
      summary: "Check liveness, and whether the bubblewrap sandbox works",
      response: { 200: Health },
    },
    handler: () => service.health(),
  });

  app.get("/metrics", {
    schema: { summary: "Get metrics, in the Prometheus text format", ...TEXT_RESPONSE },
    handler: async (_request, reply) =>
      reply.type(metricsRegistry.contentType).send(await metricsRegistry.metrics()),
  });

  // `npm run schema` generates the file from the routes, so the server never loads the generator.
  app.get("/openapi.json", {
    config: { public: true },
    schema: { summary: "Get this document", response: { 200: Type.Object({}) } },
    handler: async () => JSON.parse(await readFile(join(PACKAGE_ROOT, "schema/openapi.json"), "utf8")),
  });
};

/** The assets contain no data, so they are public. Their URLs are relative, in case a proxy adds a prefix. */
export const registerDashboardRoutes: FastifyPluginAsync = async (app) => {
  const serveAsset = (path: string, contentType: string, readAsset: () => string | Promise<string>): void => {
    app.get(path, { config: { public: true } }, async (_request, reply) => {
      const body = await readAsset();
      return reply.headers(DASHBOARD_HEADERS).type(`${contentType}; charset=utf-8`).send(body);
    });
  };
  serveAsset("/", "text/html", () =>
    renderPage('<link rel="stylesheet" href="dashboard.css">', '<script src="dashboard.js"></script>'),
  );
  serveAsset("/dashboard.js", "text/javascript", () => readDashboardAsset("js"));
  serveAsset("/dashboard.css", "text/css", () => readDashboardAsset("css"));
};
