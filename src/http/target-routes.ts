import { Type } from "@sinclair/typebox";
import {
  ApproveRequest,
  DecisionLog,
  PauseRequest,
  PromoteRequest,
  Promotion,
  ReportRequest,
  ReportResult,
  RollbackRequest,
  SourceParams,
  Target,
  TargetList,
  TargetParams,
  Verification,
  VerifyQuery,
} from "../contract/targets.js";
import { createDisconnectSignal, sendSource } from "./replies.js";
import { OPTIONAL_BODY, type RoutePlugin, TEXT_RESPONSE } from "./route.js";

const CurrentProgram = Type.String({ headers: { ETag: Type.String(), "Evolve-Generation": Type.Integer() } });

/** The schema of a route that takes a target's name and returns the target. */
const TARGET_SCHEMA = { params: TargetParams, response: { 200: Target } };

export const registerTargetRoutes: RoutePlugin = async (app, { service }) => {
  app.get("/targets", {
    schema: { summary: "List targets, by name", response: { 200: TargetList } },
    handler: () => service.listTargets(),
  });

  app.get("/targets/:name", {
    schema: { summary: "Get a target, with its generations", ...TARGET_SCHEMA },
    handler: ({ params }) => service.getTarget(params.name),
  });

  app.get("/targets/:name/decisions", {
    schema: {
      summary: "List every decision with its reason, and the latest incidents",
      params: TargetParams,
      response: { 200: DecisionLog },
    },
    handler: ({ params }) => service.listDecisions(params.name),
  });

  app.get("/targets/:name/current", {
    schema: {
      summary: "Get the current program; 304 if If-None-Match has its ETag",
      params: TargetParams,
      ...TEXT_RESPONSE,
      response: { 200: CurrentProgram, 304: Type.Null({ description: "Not modified" }) },
    },
    async handler({ params, headers }, reply) {
      const { code, hash, generation } = await service.getCurrentProgram(params.name);
      const etag = `"${generation}-${hash}"`;
      reply.headers({ etag, "evolve-generation": generation, "cache-control": "no-cache" });
      const cachedTags = headers["if-none-match"]?.split(",").map((tag) => tag.trim().replace(/^W\//, ""));
      const isCached = cachedTags?.includes(etag) || cachedTags?.includes("*");
      return isCached ? reply.code(304).send(undefined as never) : sendSource(reply, code);
    },
  });

  app.get("/targets/:name/generations/:generation/source", {
    schema: {
      summary: "Get a generation's program, or the program that is pending approval",
      params: SourceParams,
      ...TEXT_RESPONSE,
    },
    handler: async ({ params: { name, generation } }, reply) =>
      sendSource(
        reply,
        await service.getGenerationSource(name, generation === "held" ? generation : Number(generation)),
      ),
  });

  app.post("/targets/:name/promote", {
    schema: {
      summary: "Run the promotion checks on a run's best candidate",
      params: TargetParams,
      body: PromoteRequest,
      response: { 200: Promotion },
    },
    handler: ({ params, body }, reply) =>
      service.promote(params.name, body, { signal: createDisconnectSignal(reply) }),
  });

  app.post("/targets/:name/approve", {
    schema: {
      summary: "Grant the capabilities of a pending promotion, and make it current",
      body: ApproveRequest,
      ...TARGET_SCHEMA,
    },
    handler: ({ params, body }) => service.approvePromotion(params.name, body),
  });

  app.post("/targets/:name/reports", {
    schema: {
      summary: "Report uses, failures or an incident",
      params: TargetParams,
      body: ReportRequest,
      response: { 200: ReportResult },
    },
    handler: ({ params, body }) => service.submitReport(params.name, body),
  });

  app.post("/targets/:name/rollback", {
    schema: {
      summary: "Make an earlier generation current",
      body: RollbackRequest,
      ...OPTIONAL_BODY,
      ...TARGET_SCHEMA,
    },
    handler: ({ params, body }) => service.rollBackTarget(params.name, body),
  });

  const pauseActions = { pause: "Block promotions, but not rollbacks", resume: "Allow promotions again" };
  for (const [action, summary] of Object.entries(pauseActions)) {
    app.post(`/targets/:name/${action}`, {
      schema: { summary, body: PauseRequest, ...OPTIONAL_BODY, ...TARGET_SCHEMA },
      handler: ({ params, body }) => service.setTargetPaused(params.name, action === "pause", body),
    });
  }

  app.get("/targets/:name/verify", {
    schema: {
      summary: "Verify a target's integrity; head is a hash that the ledger must contain",
      params: TargetParams,
      querystring: VerifyQuery,
      response: { 200: Verification },
    },
    handler: ({ params, query }) => service.verifyTarget(params.name, query),
  });
};
