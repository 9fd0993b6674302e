import { expect, onTestFinished, test } from "vitest";
import { buildOpenApiDocument } from "../../scripts/openapi.js";
import { buildApp } from "../../src/http/app.js";
import { registerDashboardRoutes } from "../../src/http/system-routes.js";
import { createLocalService } from "./support.js";

const headers = { authorization: "Bearer token" };

async function createApp() {
  const service = createLocalService();
  // An injected request has no socket, and so no uid.
  const app = buildApp(service, await service.getRunManager(), { token: "token" });
  onTestFinished(() => app.close());
  return { app, service };
}

test("/openapi.json lists exactly the routes of the API, and which need no token", async () => {
  const { app } = await createApp();
  const routes = [];
  app.addHook("onRoute", function ({ method, url, config }) {
    const path = url.replace(/:(\w+)/g, "{$1}");
    // Fastify adds a HEAD for each GET.
    const isImplied = method === "HEAD" && routes.at(-1)?.startsWith(`get ${path} `);
    if (isImplied || this.pluginName === registerDashboardRoutes.name) return;
    routes.push([method.toLowerCase(), path, config?.public ?? false].join(" "));
  });
  const { paths } = (await app.inject("/openapi.json")).json();
  const documentedRoutes = Object.entries(paths).flatMap(([path, operations]) =>
    Object.entries(operations).map(([method, { security }]) =>
      [method, path, security?.length === 0].join(" "),
    ),
  );
  expect(documentedRoutes.sort()).toEqual(routes.sort());
  expect(documentedRoutes).toContain("post /runs false");
});

test("/openapi.json is the document that the routes generate, with the documented schema names", async () => {
  const { app } = await createApp();
  const document = (await app.inject("/openapi.json")).json();
  expect(document).toEqual(await buildOpenApiDocument());
  expect(Object.keys(document.components.schemas)).toEqual(
    expect.arrayContaining(
      `RunRequest StopRequest EventRecord RunSummary NodeDetail ProbeResult Health Refusal Target TargetSummary
      TargetList PromoteRequest Promotion GateFailure ApproveRequest ReportRequest ReportResult RollbackRequest
      PauseRequest Verification`.split(/\s+/),
    ),
  );
  expect(document.paths["/runs"].post.requestBody).toEqual({
    required: true,
    content: { "application/json": { schema: { $ref: "#/components/schemas/RunRequest" } } },
  });
  expect(document.paths["/runs/{id}/stop"].post.requestBody.required).toBe(false);
});

test.each([
  ["GET /runs/a.b", undefined, "id must be 1 to 200"],
  ["GET /runs/a/nodes/first", undefined, "index must be a nodeIndex"],
  ["GET /runs/a/events?after=-1", undefined, "after must be a sequence number"],
  ["GET /targets/a/verify?haed=1", undefined, "the nearest known key is head"],
  ["POST /runs/a/stop", { suspend: "true" }, "suspend"],
  ["POST /targets/a/promote", undefined, "search_id is required"],
  ["POST /targets/a/rollback", { to_generation: "0" }, "to_generation"],
  ["POST /targets/a/pause", { raeson: "x" }, "the nearest known key is reason"],
])("%s with body %j is rejected with an error that names the field", async (route, body, expectedMessage) => {
  const { app } = await createApp();
  const [method, url] = route.split(" ");
  const response = await app.inject({ method, url, body, headers });
  expect([response.statusCode, response.json()]).toEqual([
    400,
    { detail: { code: "invalid_request", message: expect.stringContaining(expectedMessage) } },
  ]);
});

test.each(["unknown", "not.an.id"])("a stop of the run %s needs no body, and stops nothing", async (id) => {
  const { app } = await createApp();
  expect((await app.inject().headers(headers).post(`/runs/${id}/stop`)).json()).toEqual({ stopped: false });
});

test("a response keeps every field of the service's result, declared or not", async () => {
  const { app, service } = await createApp();
  await Array.fromAsync(service.search({ engine: "stub", search_id: "a" }));
  const summary = { ...(await service.get("a")), undeclared: 1 };
  service.get = async () => summary;
  expect(summary.best).toBeDefined();
  expect((await app.inject({ url: "/runs/a", headers })).json()).toEqual(summary);
});
