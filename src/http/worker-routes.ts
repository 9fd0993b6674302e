import { Type } from "@sinclair/typebox";
import {
  HeartbeatRequest,
  HeartbeatResponse,
  InputParams,
  JOB_FORMAT,
  WorkerStatus,
} from "../contract/workers.js";
import type { WorkerCoordinator } from "../sandbox/pool.js";
import { Refusal } from "../util/errors.js";
import type { RoutePlugin } from "./route.js";

export const registerWorkerRoutes: RoutePlugin = async (app, { workers }) => {
  const requireCoordinator = (): WorkerCoordinator => {
    if (workers) return workers;
    throw new Refusal(
      "not_found",
      "This service uses no workers. Set SCIENCE_AGENT_EVOLVE_REDIS_URL to enable them.",
    );
  };

  app.get("/workers", {
    schema: {
      summary: "Get the worker count, and whether jobs are waiting for a worker or for Redis",
      response: { 200: WorkerStatus },
    },
    handler: () => ({ workers: workers?.workerCount ?? 0, waiting: workers?.unavailableReasons ?? [] }),
  });

  app.post("/worker/check-in", {
    config: { forWorkers: true },
    schema: {
      summary: "With the worker token: send a heartbeat, and long-poll for cancellations",
      body: HeartbeatRequest,
      response: { 200: HeartbeatResponse },
    },
    // The body's schema depends on the job format, so the format is checked first.
    async preValidation({ body }) {
      if (typeof body?.format === "number" && body.format !== JOB_FORMAT) {
        const message = `The worker has job format ${body.format}, and the service ${JOB_FORMAT}. Run the same version on both.`;
        throw new Refusal("conflict", message);
      }
      requireCoordinator();
    },
    handler: ({ body }) => requireCoordinator().handleHeartbeat(body),
  });

  app.get("/worker/inputs/:sha256", {
    config: { forWorkers: true },
    schema: {
      summary: "With the worker token: download a job's inputs, while a run uses them",
      params: InputParams,
      produces: ["application/x-tar"],
      response: { 200: Type.Unknown() },
    },
    handler({ params: { sha256 } }, reply) {
      const archive = requireCoordinator().packInputs(sha256);
      if (!archive) throw new Refusal("not_found", `No active run uses the inputs ${sha256}.`);
      return reply.type("application/x-tar").send(archive);
    },
  });
};
