import { Type } from "@sinclair/typebox";
import { EventRecord } from "../contract/events.js";
import type { SearchRequest } from "../contract/request.js";
import { RunRequest, STOP_CAUSES, StopRequest } from "../contract/request.js";
import { CandidateParams, EventsQuery, NodeParams, NodeQuery, RunParams } from "../contract/routes.js";
import { HintRequest, HintResult, PruneResult, Submission, SubmitRequest } from "../contract/steering.js";
import { CandidateFiles, NodeDetail, ProbeResult, RunSummary, RunTask } from "../contract/summary.js";
import { GainVerification, VerifyRequest } from "../contract/verification.js";
import type { VerifyInput } from "../core/service.js";
import { createDisconnectSignal, sendEvents, sendProbeResult, sendSource } from "./replies.js";
import { createValidatorCompiler, OPTIONAL_BODY, type RoutePlugin, TEXT_RESPONSE } from "./route.js";

const EVENTS_RESPONSE = { produces: ["application/x-ndjson"], response: { 200: EventRecord } };

/** The service validates a `RunRequest` itself, since it reports unknown keys as warnings in the stream. */
const SKIP_BODY_VALIDATION = { validatorCompiler: createValidatorCompiler("body") };

export const registerRunRoutes: RoutePlugin = async (app, { service, heartbeatMs }) => {
  app.post("/probe", {
    ...SKIP_BODY_VALIDATION,
    schema: {
      summary: "Check that a scorecard can rank candidates",
      body: RunRequest,
      response: { 200: ProbeResult },
    },
    handler: ({ body }, reply) =>
      sendProbeResult(
        reply,
        service.probe(body as SearchRequest, { signal: createDisconnectSignal(reply) }),
        heartbeatMs,
      ),
  });

  app.post("/verify", {
    ...SKIP_BODY_VALIDATION,
    schema: {
      summary: "Measure a change against a task's seed, and give a verdict",
      body: VerifyRequest,
      response: { 200: GainVerification },
    },
    handler: ({ body }, reply) =>
      service.verify(body as VerifyInput, { signal: createDisconnectSignal(reply) }),
  });

  app.post("/runs", {
    ...SKIP_BODY_VALIDATION,
    schema: { summary: "Start or resume a run, and stream its events", body: RunRequest, ...EVENTS_RESPONSE },
    async handler({ body }, reply) {
      const { id, batches } = await service.startRun(body, createDisconnectSignal(reply));
      await sendEvents(reply, id, batches, heartbeatMs);
    },
  });

  app.get("/runs", {
    schema: {
      summary: "List runs, newest first",
      response: { 200: Type.Object({ runs: Type.Array(RunSummary) }) },
    },
    handler: async () => ({ runs: await service.list() }),
  });

  app.get("/runs/:id", {
    schema: {
      summary: "Get a run's status, best node and cost",
      params: RunParams,
      response: { 200: RunSummary },
    },
    handler: ({ params }) => service.get(params.id),
  });

  app.delete("/runs/:id", {
    schema: {
      summary: "Delete a run that has ended",
      params: RunParams,
      response: { 200: Type.Object({ deleted: Type.Literal(true) }) },
    },
    async handler({ params }) {
      await service.delete(params.id);
      return { deleted: true } as const;
    },
  });

  app.post("/runs/:id/stop", {
    // A malformed id gets `stopped: false`, like any other id that is not running.
    validatorCompiler: createValidatorCompiler("params"),
    schema: {
      summary: "Stop a run",
      params: RunParams,
      body: StopRequest,
      ...OPTIONAL_BODY,
      response: { 200: Type.Object({ stopped: Type.Boolean() }) },
    },
    async handler({ params, body: { cause, reason, suspend, finish } }) {
      const knownCause = STOP_CAUSES.find((each) => each === cause);
      return { stopped: await service.stop(params.id, { cause: knownCause, reason, suspend, finish }) };
    },
  });

  app.post("/runs/:id/hints", {
    schema: {
      summary: "Add advice to a run's later prompts",
      params: RunParams,
      body: HintRequest,
      response: { 200: HintResult },
    },
    handler: ({ params, body }) => service.addHint(params.id, body),
  });

  app.post("/runs/:id/candidates", {
    schema: {
      summary: "Submit a candidate to a run",
      params: RunParams,
      body: SubmitRequest,
      response: { 200: Submission },
    },
    handler: ({ params, body }) => service.submitCandidate(params.id, body),
  });

  app.post("/runs/:id/nodes/:index/prune", {
    schema: {
      summary: "Exclude a node and its descendants from a run's search and result",
      params: NodeParams,
      response: { 200: PruneResult },
    },
    handler: ({ params }) => service.pruneNode(params.id, Number(params.index)),
  });

  app.get("/runs/:id/events", {
    schema: {
      summary: "Replay a run's events, then follow it",
      params: RunParams,
      querystring: EventsQuery,
      ...EVENTS_RESPONSE,
    },
    handler({ params, query }, reply) {
      const options = { after: Number(query.after), compact: query.compact === "true" };
      return sendEvents(reply, params.id, service.openEvents(params.id, options), heartbeatMs);
    },
  });

  app.get("/runs/:id/candidates/:hash", {
    schema: { summary: "Get a candidate's source", params: CandidateParams, ...TEXT_RESPONSE },
    handler: async ({ params }, reply) => sendSource(reply, await service.candidate(params.id, params.hash)),
  });

  app.get("/runs/:id/task", {
    schema: {
      summary: "Get a run's statement, criteria and commands",
      params: RunParams,
      response: { 200: RunTask },
    },
    handler: ({ params }) => service.getTask(params.id),
  });

  app.get("/runs/:id/candidates/:hash/files", {
    schema: {
      summary: "Get a candidate's files",
      params: CandidateParams,
      response: { 200: CandidateFiles },
    },
    handler: ({ params }) => service.getCandidateFiles(params.id, params.hash),
  });

  app.get("/runs/:id/nodes/:index", {
    schema: {
      summary: "Get the evaluator's diagnostics for a node, and optionally its prompts and responses",
      params: NodeParams,
      querystring: NodeQuery,
      response: { 200: NodeDetail },
    },
    handler: ({ params, query }) =>
      service.node(params.id, Number(params.index), { transcript: query.transcript === "true" }),
  });
};
