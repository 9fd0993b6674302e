import { type Static, type TLiteral, type TObject, type TProperties, Type } from "@sinclair/typebox";
import { defineEngineEventFields, listEngineNames } from "../engines/registry.js";
import { Front, FrontChange, Objectives } from "./front.js";
import { ISOLATION_MODES } from "./isolation.js";
import { Minimization, ResultNode } from "./minimization.js";
import { Plan, Tuning } from "./plan.js";
import { EstimatedTokens, Index, OneOf } from "./primitives.js";
import { ScoreMetric } from "./request.js";
import { Steering } from "./steering.js";
import { GainVerification } from "./verification.js";

const { Optional } = Type;
const CodeHash = Type.String({ pattern: "^sha256:[0-9a-f]{64}$" });
const ByCriterion = Type.Record(Type.String(), Type.Number());

function Event<Name extends string, Fields extends TProperties>(
  type: Name,
  fields: Fields,
): TObject<{ type: TLiteral<Name> } & Fields> {
  return Type.Object({ type: Type.Literal(type), ...fields }, { title: type });
}

export const FinalStatus = OneOf(["succeeded", "stopped", "failed", "budget_exhausted"]);
export type FinalStatus = Static<typeof FinalStatus>;

export const Unsandboxed = Type.Literal(true, { description: "Candidates ran under --sandbox none" });

export const Isolation = OneOf([...ISOLATION_MODES], {
  description: "How candidates were separated from the evaluator. Under shared, they can falsify a score",
});

/** How a node was generated. `edit` and `rewrite` name the response format requested from the model. Only stored runs have `rethink`. */
export const Operator = OneOf([
  "edit",
  "rewrite",
  "rethink",
  "idea",
  "seed",
  "crossover",
  "agent",
  "draft",
  "tune",
  "submit",
  "minimize",
]);
export type Operator = Static<typeof Operator>;

/** Clients reject unknown event types: add fields, never types. */
export const SearchEvent = Type.Union([
  Event("search_started", {
    algorithm: OneOf(listEngineNames()),
    scorecardHash: Type.String(),
    schemaVersion: Type.Literal(1),
    searchId: Type.String(),
    metric: Optional(ScoreMetric),
    objectives: Optional(Objectives),
  }),
  Event("seeded", {
    nodeIndex: Index,
    baselineScore: Type.Union([Type.Number(), Type.Null()], {
      description: "Null only under options.repair_seed, for a seed that fails",
    }),
    codeHash: CodeHash,
    codeChars: Index,
    rawCriteria: Optional(ByCriterion),
    frontChange: Optional(FrontChange),
  }),
  Event("selected", {
    nodeIndex: Index,
    ancestorVisits: Type.Array(Type.Object({ nodeIndex: Index, visits: Index })),
    ...defineEngineEventFields(Type, "selected"),
  }),
  Event("expanded", {
    nodeIndex: Index,
    parentIndex: Index,
    depth: Index,
    score: Type.Union([Type.Number(), Type.Null()]),
    valid: Type.Boolean(),
    iteration: Index,
    changeSummary: Optional(Type.String()),
    codeHash: Optional(CodeHash),
    codeChars: Optional(Index),
    error: Optional(Type.String()),
    pruned: Optional(Type.Boolean({ description: "Its branch was pruned before it was committed" })),
    promise: Optional(Type.Number()),
    worker: Optional(Index),
    ...defineEngineEventFields(Type, "expanded"),
    programId: Optional(Type.String()),
    inspirationIndexes: Optional(Type.Array(Index)),
    model: Optional(Type.String({ description: "The model's name; in a list, llm[i] if it has none" })),
    operator: Optional(Operator),
    baseIndex: Optional(
      Type.Integer({
        minimum: 0,
        description: "The node whose source was changed, if a draft or an idea did not start from the parent",
      }),
    ),
    ideaId: Optional(Type.Integer({ minimum: 1, description: "The planner's idea that it implements" })),
    tuning: Optional(Tuning),
    geneId: Optional(Type.String({ description: "The strategy gene whose steps were in the prompt" })),
    signals: Optional(
      Type.Array(Type.String(), { description: "The search state for which the gene was selected" }),
    ),
  }),
  Event("evaluated", {
    nodeIndex: Index,
    reward: Type.Number(),
    criteria: ByCriterion,
    gateScore: Type.Number(),
    rolloutScore: Optional(Type.Number()),
    rawCriteria: ByCriterion,
  }),
  Event("inserted", {
    nodeIndex: Index,
    island: Index,
    complexityBin: Index,
    diversityBin: Index,
    via: OneOf(["insert", "migration"]),
  }),
  Event("migrated", { nodeIndex: Index, fromIsland: Index, toIsland: Index }),
  Event("merged", {
    nodeIndex: Index,
    accepted: Type.Boolean(),
    reason: Type.String(),
    category: Optional(OneOf(["below-threshold", "candidate-failed", "cancelled", "constraint-violated"])),
    rejectedBy: Optional(Type.String()),
    frontChange: Optional(FrontChange),
  }),
  Event("cost", { tokens: Index, cents: Type.Number(), estimatedTokens: EstimatedTokens }),
  Event("log", {
    plan: Optional(Plan),
    level: OneOf(["info", "warn", "error"]),
    message: Type.String(),
    steering: Optional(Steering),
    frontChange: Optional(FrontChange),
  }),
  Event("search_finished", {
    status: FinalStatus,
    bestNodeIndex: Type.Union([Index, Type.Null()]),
    candidates: Index,
    expansionsPlanned: Index,
    stopReason: Type.String(),
    bestTestScore: Optional(Type.Number()),
    seedTestScore: Optional(Type.Number()),
    verification: Optional(GainVerification),
    isolation: Optional(Isolation),
    unsandboxed: Optional(Unsandboxed),
    resultNode: Optional(ResultNode),
    minimization: Optional(Minimization),
    front: Optional(Front),
    rescoredBest: Optional(
      Type.Object(
        { nodeIndex: Index, score: Type.Number(), codeHash: CodeHash },
        { description: "The best node, if a resume evaluated it again: earlier events may name another" },
      ),
    ),
  }),
]);
export type SearchEvent = Static<typeof SearchEvent>;
export type EventOf<Name extends SearchEvent["type"]> = Extract<SearchEvent, { type: Name }>;

/** One line of the stream. */
export const EventRecord = Type.Object({
  createdAt: Type.String({ description: "ISO 8601, in UTC" }),
  event: SearchEvent,
  sequence: Type.Integer({ minimum: 1 }),
});
export type EventRecord = Static<typeof EventRecord>;
