import { type Static, Type } from "@sinclair/typebox";
import { OneOf, Sha256 } from "./primitives.js";

// The two routes that only workers call, and the route that reports the workers' status.

/** Raise it with any change to the workers' routes, to a job or its outcome, or to how one is run. */
export const JOB_FORMAT = 2;

export const RUNTIMES = ["python", "isolate", "command"] as const;

export const InputParams = Type.Object({ sha256: Sha256 });

export const HeartbeatRequest = Type.Object({
  format: Type.Integer(),
  worker: Type.String({ minLength: 1, maxLength: 300 }),
  service: Type.Optional(Type.String({ description: "The value from the last response" })),
  runtimes: Type.Array(OneOf(RUNTIMES), { default: [], description: "Empty while the worker takes no jobs" }),
  slots: Type.Integer({ minimum: 1, maximum: 256 }),
  running: Type.Array(Type.String(), { default: [], description: "The ids of its jobs" }),
});
export type HeartbeatRequest = Static<typeof HeartbeatRequest>;

export const HeartbeatResponse = Type.Object({
  service: Type.String({ description: "Names the queues in Redis; new with each start of the service" }),
  cancel: Type.Array(Type.String(), { description: "The ids of the jobs to cancel" }),
});
export type HeartbeatResponse = Static<typeof HeartbeatResponse>;

export const WorkerStatus = Type.Object({
  workers: Type.Integer({ description: "The number of workers that accept jobs" }),
  waiting: Type.Array(Type.String(), { description: "Why jobs are waiting, other than for a free slot" }),
});
export type WorkerStatus = Static<typeof WorkerStatus>;
