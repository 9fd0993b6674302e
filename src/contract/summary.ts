import { type Static, Type } from "@sinclair/typebox";
import { Isolation, Unsandboxed } from "./events.js";
import { Front, Objectives } from "./front.js";
import { Minimization, ResultNode } from "./minimization.js";
import { EstimatedTokens, OneOf } from "./primitives.js";
import { ENGINES, RunRequest, ScoreMetric, TaskFiles } from "./request.js";
import { GainVerification } from "./verification.js";

const { Optional } = Type;

const ModelActivity = Type.Object(
  {
    callsInFlight: Type.Integer(),
    streamedTokens: Type.Integer({ description: "An estimate of what those calls have received so far" }),
    outages: Type.Array(
      Type.Object({ model: Type.String(), reason: Type.String(), seconds: Type.Integer() }),
    ),
  },
  { description: "Only while this service runs the run" },
);
export type ModelActivity = Static<typeof ModelActivity>;

const ModelCost = Type.Object({
  purpose: OneOf(["propose", "plan", "judge", "other"], {
    description: "other: retried or aborted calls, and calls outside an expansion",
  }),
  model: Optional(Type.String()),
  tokens: Type.Integer(),
  cents: Type.Number(),
  estimatedTokens: EstimatedTokens,
});
export type ModelCost = Static<typeof ModelCost>;

export const RunSummary = Type.Object({
  searchId: Type.String(),
  status: OneOf(["running", "interrupted", "succeeded", "stopped", "failed", "budget_exhausted", "damaged"], {
    description: "interrupted: the process died before the run ended. damaged: see damage",
  }),
  damage: Optional(
    Type.Object(
      { line: Type.Integer(), message: Type.String() },
      { description: "The journal's first unusable line. The other fields describe the run before it" },
    ),
  ),
  engine: OneOf(ENGINES),
  language: RunRequest.properties.language,
  suffix: Optional(Type.String({ description: "Set if the candidates are not programs in language" })),
  axes: Optional(Type.Array(Type.String(), { description: "options.feature_dimensions" })),
  metric: Optional(ScoreMetric),
  objectives: Optional(Objectives),
  taskFiles: Optional(TaskFiles),
  models: Optional(Type.Array(Type.String(), { description: "The latest execution's proposer models" })),
  createdAt: Type.String(),
  updatedAt: Type.String(),
  expansionsPlanned: Type.Integer(),
  candidates: Type.Integer(),
  lastSequence: Type.Integer(),
  baselineScore: Optional(Type.Number()),
  baselineValues: Optional(
    Type.Record(Type.String(), Type.Number(), { description: "The seed's measured values, by criterion id" }),
  ),
  best: Optional(Type.Object({ nodeIndex: Type.Integer(), score: Type.Number(), codeHash: Type.String() })),
  resultNode: Optional(ResultNode),
  minimization: Optional(Minimization),
  front: Optional(Front),
  cost: Type.Object({ tokens: Type.Integer(), cents: Type.Number(), estimatedTokens: EstimatedTokens }),
  costByModel: Optional(Type.Array(ModelCost, { description: "The parts of cost. Absent if it is 0" })),
  modelActivity: Optional(ModelActivity),
  stopReason: Optional(Type.String()),
  bestTestScore: Optional(Type.Number()),
  seedTestScore: Optional(Type.Number()),
  verification: Optional(GainVerification),
  isolation: Optional(Isolation),
  unsandboxed: Optional(Unsandboxed),
});
export type RunSummary = Static<typeof RunSummary>;

export const RunTask = Type.Object({
  statement: Optional(Type.String()),
  seedName: Optional(Type.String({ description: "The name of a task directory's seed file" })),
  criteria: Type.Array(Type.Object({ id: Type.String(), ...ScoreMetric.properties, name: Type.String() })),
  commands: Optional(
    Type.Object(
      { build: Optional(Type.String()), check: Optional(Type.String()), eval: Type.String() },
      { description: "Set for a repository task" },
    ),
  ),
});
export type RunTask = Static<typeof RunTask>;

export const ProbeResult = Type.Object({
  baseline: Type.Number(),
  worsened: Type.Union([Type.Number(), Type.Null()]),
  flat: Type.Boolean(),
  label: Type.String({ description: "A short name for the degradation applied to the seed" }),
  note: Optional(Type.String({ description: "Why the probe could not decide. flat is then false" })),
  seedError: Optional(
    Type.String({
      description:
        "Under options.repair_seed: why the seed is invalid. baseline, worsened and label are then placeholders",
    }),
  ),
  detail: Optional(
    Type.Object(
      { code: Type.String(), message: Type.String() },
      {
        description:
          "A refusal that came after the headers were sent. The other fields are then placeholders",
      },
    ),
  ),
});
export type ProbeResult = Static<typeof ProbeResult>;

export const Health = Type.Object({
  status: Type.Literal("healthy"),
  engine: Type.String(),
  running: Type.String(),
  sandbox_local: OneOf(["bwrap", "none"]),
});
export type Health = Static<typeof Health>;

const TranscriptEntry = Type.Object(
  {
    purpose: OneOf(["propose", "repair", "plan"]),
    model: Optional(Type.String()),
    messages: Type.Array(
      Type.Object({
        role: OneOf(["system", "user", "assistant", "tool"]),
        content: Type.String(),
        tool: Optional(
          Type.String({
            description: "The tool that an assistant message calls, or that a tool message answers",
          }),
        ),
      }),
    ),
    error: Optional(Type.String({ description: "Set if the call failed" })),
  },
  { description: "One model call, or one session of a coding agent" },
);
export type TranscriptEntry = Static<typeof TranscriptEntry>;

export const CandidateFiles = Type.Object({
  files: Type.Record(Type.String(), Type.String(), {
    description:
      'Each source by its path. The only file of a task that is not a repository has the path "main"',
  }),
});
export type CandidateFiles = Static<typeof CandidateFiles>;

export const NodeDetail = Type.Object({
  transcript: Optional(
    Type.Array(TranscriptEntry, { description: "Only on request: the calls that made the node, in order" }),
  ),
  feedback: Optional(Type.String({ description: "The evaluator's diagnostics, if the run has any" })),
  logs: Optional(
    Type.Object(
      { build: Optional(Type.String()), check: Optional(Type.String()) },
      { description: "In a repository task, the end of each command's output" },
    ),
  ),
});
export type NodeDetail = Static<typeof NodeDetail>;

/** What a run records about its request for display. A resume replaces the fields that it sets. */
export type RunMetadata = Pick<RunSummary, "metric" | "objectives" | "taskFiles" | "models">;
