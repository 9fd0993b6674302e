import swagger from "@fastify/swagger";
import { Type } from "@sinclair/typebox";
import Fastify, { type FastifySchema, type RouteOptions } from "fastify";
import { EventRecord } from "../src/contract/events.js";
import { OneOf, toWireSchema } from "../src/contract/primitives.js";
import { RunRequest, StopRequest } from "../src/contract/request.js";
import { Health, NodeDetail, ProbeResult, RunSummary } from "../src/contract/summary.js";
import {
  ApproveRequest,
  GateFailure,
  PauseRequest,
  PromoteRequest,
  Promotion,
  ReportRequest,
  ReportResult,
  RollbackRequest,
  Target,
  TargetList,
  TargetSummary,
  Verification,
} from "../src/contract/targets.js";
import { GainVerification, VerifyRequest } from "../src/contract/verification.js";
import { registerApiRoutes } from "../src/http/app.js";
import type { RouteDependencies } from "../src/http/route.js";
import { REFUSAL_CODES } from "../src/util/errors.js";

const Refusal = Type.Object({
  detail: Type.Object({
    code: OneOf(REFUSAL_CODES),
    message: Type.String(),
    ...Type.Partial(GateFailure).properties,
  }),
});

/** The keys are public: generated clients use them as type names. */
const NAMED_SCHEMAS: Record<string, object> = {
  RunRequest,
  StopRequest,
  EventRecord,
  RunSummary,
  NodeDetail,
  ProbeResult,
  Health,
  Refusal,
  Target,
  TargetSummary,
  TargetList,
  PromoteRequest,
  Promotion,
  GateFailure,
  ApproveRequest,
  ReportRequest,
  ReportResult,
  RollbackRequest,
  PauseRequest,
  Verification,
  GainVerification,
  VerifyRequest,
};

/** Generates the OpenAPI document from the routes' schemas. */
export async function buildOpenApiDocument(): Promise<object> {
  await using app = Fastify();
  app.register(swagger, {
    openapi: {
      openapi: "3.1.0",
      info: { title: "evolve-sidecar", version: "1" },
      security: [{ token: [] }],
      components: { securitySchemes: { token: { type: "http", scheme: "bearer" } } },
    },
    convertConstToEnum: false,
    transform: ({ url, route }) => ({ url, schema: describeRoute(route) }),
  });
  app.register(registerApiRoutes, {} as RouteDependencies);
  await app.ready();

  // The named schemas are added unconverted, since OpenAPI 3.1 accepts any JSON Schema.
  const document = JSON.parse(JSON.stringify(app.swagger()), (_key, value) =>
    value === "Default Response" ? "OK" : applyOptionalBody(value),
  );
  document.components.schemas = toWireSchema(NAMED_SCHEMAS);
  return document;
}

/** Adds what all routes share, and replaces each named schema with a reference. */
function describeRoute({ schema, config }: RouteOptions): FastifySchema {
  const { 200: success, ...otherResponses } = schema!.response as Record<string, object>;
  const names = new Map(Object.entries(NAMED_SCHEMAS).map(([name, named]) => [named, name]));
  const errorResponse = { description: "An error", content: { "application/json": { schema: Refusal } } };
  const described = JSON.stringify(
    {
      ...schema,
      security: config?.public ? [] : undefined,
      response: { 200: success, ...otherResponses, default: errorResponse },
    },
    (_key, value) => (names.has(value) ? { $ref: `#/components/schemas/${names.get(value)}` } : value),
  );
  return toWireSchema(JSON.parse(described));
}

/** The plugin marks every request body as required. */
function applyOptionalBody(value: { "x-optional-body"?: boolean; requestBody?: object } | null): unknown {
  if (!value?.["x-optional-body"]) return value;
  return { ...value, "x-optional-body": undefined, requestBody: { ...value.requestBody, required: false } };
}
