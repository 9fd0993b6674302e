import type { FastifyPluginAsyncTypebox } from "@fastify/type-provider-typebox";
import { type TSchema, Type } from "@sinclair/typebox";
import type { FastifySchemaCompiler } from "fastify";
import type { Registry } from "prom-client";
import type { Settings } from "../config/settings.js";
import { validateInput } from "../contract/validate.js";
import type { EvolveService } from "../core/service.js";
import type { WorkerCoordinator } from "../sandbox/pool.js";
import type { LocalService } from "../service/local.js";

declare module "fastify" {
  interface FastifyContextConfig {
    /** Any user may call the route. If no token is configured, its Host and Origin must still be local. */
    public?: boolean;
    /** The route takes the worker token instead of the internal token. */
    forWorkers?: boolean;
    swagger?: { exposeHeadRoute?: boolean };
  }

  /** The fields that scripts/openapi.ts reads to generate schema/openapi.json. */
  interface FastifySchema {
    summary?: string;
    consumes?: readonly string[];
    produces?: readonly string[];
    "x-optional-body"?: boolean;
  }
}

export interface RouteDependencies {
  /** `startRun` and `openEvents` reject a request before the response's headers are sent. */
  service: Pick<LocalService, keyof EvolveService | "startRun" | "openEvents">;
  /** Undefined if the service uses no remote workers. */
  workers: WorkerCoordinator | undefined;
  bundleLimits: Settings["bundleLimits"];
  metricsRegistry: Registry;
  heartbeatMs: number;
}

/** Only handlers may use the dependencies: the OpenAPI generator registers the routes without them. */
export type RoutePlugin = FastifyPluginAsyncTypebox<RouteDependencies>;

export const TEXT_RESPONSE = { produces: ["text/plain"], response: { 200: Type.String() } };
export const OPTIONAL_BODY = { "x-optional-body": true };

/**
 * Replaces Ajv, which would coerce types, drop unknown keys and compile every schema at startup.
 * A missing body is validated as `{}`. The schema of `skippedPart` only documents the route.
 */
export function createValidatorCompiler(skippedPart?: "body" | "params"): FastifySchemaCompiler<unknown> {
  return ({ schema, httpPart }) =>
    (data) => {
      if (httpPart === skippedPart) return true;
      try {
        return { value: validateInput(schema as TSchema, data ?? {}) };
      } catch (error) {
        return { error: error as Error };
      }
    };
}
