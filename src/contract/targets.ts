import { type Static, Type } from "@sinclair/typebox";
import { OneOf, ResourceName, Sha256 } from "./primitives.js";
import { RunRequest, ScoreMetric, SearchId } from "./request.js";
import { GainVerification } from "./verification.js";

const { Optional } = Type;
const NO_EXTRA_PROPERTIES = { additionalProperties: false };
const Count = (options: object = {}) => Type.Integer({ minimum: 0, maximum: 1_000_000_000, ...options });
const OptionalText = (description: string) => Optional(Type.String({ maxLength: 2000, description }));
const Timestamp = Type.String({ description: "ISO 8601" });

export const Capability = OneOf(
  ["network", "processes", "file_writes", "dynamic_code", "native_calls", "unscanned", "unreadable"],
  {
    description:
      "unscanned: the scanner has no parser for the file type. unreadable: the program doesn't parse",
  },
);
export type Capability = Static<typeof Capability>;

export const CapabilityFinding = Type.Object({
  capability: Capability,
  path: Optional(Type.String({ description: "The file, in a repository task" })),
  line: Optional(Type.Integer()),
  what: Type.String({ description: "The name or construct that uses the capability" }),
});
export type CapabilityFinding = Static<typeof CapabilityFinding>;

/** A program that failed has no score. */
const Scores = { candidate: Optional(Type.Number()), current: Optional(Type.Number()) };

export const PromotionEvidence = Type.Object({
  against: Type.Integer({ description: "The generation that was current" }),
  heldOutUse: Type.Integer({ description: "Which use of the held-out shards this was, from 1" }),
  heldOut: Type.Object(Scores, { description: "Scores on all the held-out shards; higher is better" }),
  originalViolates: Optional(
    Type.String({
      description: "The id of a constraint that makes the original invalid, whatever its score",
    }),
  ),
  values: Optional(
    Type.Record(Type.String(), Type.Number(), {
      description: "The candidate's metric values, by criterion id",
    }),
  ),
  currentValues: Optional(
    Type.Record(Type.String(), Type.Number(), { description: "Those of the generation that was current" }),
  ),
  replay: Optional(
    Type.Object(
      {
        noWorse: Type.Integer(),
        needed: Type.Integer(),
        failed: Type.Integer(),
        shards: Type.Array(Type.Object(Scores)),
      },
      { description: "Only in promotions of version 0.1.0, which have no verification" },
    ),
  ),
  verification: Optional(GainVerification),
  findings: Optional(Type.Array(CapabilityFinding)),
});
export type PromotionEvidence = Static<typeof PromotionEvidence>;

const PromotionCheckName = OneOf(["terms", "held_out", "constraints", "improvement", "replay"]);

/** The details of a `gate_failed` error, beside `code` and `message`. */
export const GateFailure = Type.Object({
  gate: PromotionCheckName,
  changed: Optional(Type.Array(Type.String(), { description: "The fingerprint keys that differ" })),
  violation: Optional(Type.Object({ id: Type.String(), measured: Type.Number(), limit: Type.Number() })),
  evidence: Optional(PromotionEvidence),
});
export type GateFailure = Static<typeof GateFailure>;

export const GenerationOrigin = Type.Object({ searchId: Type.String(), nodeIndex: Type.Integer() });
export type GenerationOrigin = Static<typeof GenerationOrigin>;

const Approval = Type.Object({ at: Timestamp, by: Type.String(), capabilities: Type.Array(Capability) });

export const CanaryPolicy = Type.Object({
  hours: Type.Number(),
  uses: Type.Integer(),
  maxFailureRate: Type.Number(),
});
export type CanaryPolicy = Static<typeof CanaryPolicy>;

export const HeldOutResult = Type.Object(
  {
    metric: ScoreMetric,
    value: Optional(Type.Number({ description: "In the metric's unit. Absent if the program fails" })),
    previousValue: Optional(Type.Number({ description: "That of the generation it was compared with" })),
    gainOverOriginal: Optional(
      Type.Number({ description: "In the metric's unit, and positive if it is better than generation 0" }),
    ),
    ratioOverOriginal: Optional(Type.Number({ description: "For a timing: above 1 if it is faster" })),
    otherValues: Type.Record(Type.String(), Type.Number(), { description: "The other criteria, by name" }),
  },
  { description: "A program's measurements on the held-out shards" },
);
export type HeldOutResult = Static<typeof HeldOutResult>;

export const Generation = Type.Object({
  generation: Type.Integer({ description: "0 is the original" }),
  status: OneOf(["probation", "live", "superseded", "rolled_back"], {
    description: "The current generation is on probation or live",
  }),
  codeHash: Type.String(),
  createdAt: Timestamp,
  origin: GenerationOrigin,
  evidence: Optional(PromotionEvidence),
  result: Optional(HeldOutResult),
  approval: Optional(Approval),
  probation: Optional(CanaryPolicy),
  probationEndsAt: Optional(
    Type.String({ description: "During the canary period: when probation.hours will have elapsed" }),
  ),
  uses: Type.Integer(),
  failures: Type.Integer(),
  incidents: Type.Integer(),
  rolledBack: Optional(Type.Object({ at: Timestamp, reason: Type.String(), automatic: Type.Boolean() })),
});
export type Generation = Static<typeof Generation>;

export const PendingApproval = Type.Object({
  id: Type.Integer(),
  at: Timestamp,
  codeHash: Type.String(),
  origin: GenerationOrigin,
  needs: Type.Array(Capability, { description: "Empty if only an inconclusive verdict needs approval" }),
  evidence: PromotionEvidence,
  result: Optional(HeldOutResult),
});
export type PendingApproval = Static<typeof PendingApproval>;

const SUMMARY_PROPERTIES = {
  name: ResourceName,
  language: RunRequest.properties.language,
  suffix: Optional(
    Type.String({
      description:
        "Set if the programs are not in language. With .files.json, each is a JSON object of sources by path",
    }),
  ),
  current: Type.Integer({ description: "The generation that is live" }),
  rollbackTo: Optional(
    Type.Integer({ description: "The default generation for a rollback; absent if there is none" }),
  ),
  onProbation: Type.Boolean(),
  paused: Type.Boolean(),
  held: Type.Boolean({ description: "A promotion is pending approval" }),
  generationCount: Type.Integer(),
  heldOutUses: Type.Integer(),
  updatedAt: Timestamp,
};
export const TargetSummary = Type.Object(SUMMARY_PROPERTIES);
export type TargetSummary = Static<typeof TargetSummary>;

export const TargetList = Type.Object({
  targets: Type.Array(TargetSummary),
  rejected: Optional(
    Type.Array(Type.Object({ name: ResourceName, updatedAt: Timestamp }), {
      description: "Names to which no promotion has passed. They have decisions, and no generations",
    }),
  ),
  damaged: Optional(
    Type.Array(Type.Object({ name: ResourceName, problem: Type.String() }), {
      description:
        "Targets that cannot be opened, or that a write found corrupted. Only verify checks every file",
    }),
  ),
});
export type TargetList = Static<typeof TargetList>;

const LedgerHead = Type.Object(
  { entries: Type.Integer(), hash: Sha256 },
  { description: "The ledger's last entry" },
);

export const Target = Type.Object({
  ...SUMMARY_PROPERTIES,
  termsHash: Type.String(),
  terms: Type.Record(Type.String(), Type.String(), { description: "A hash for each fingerprint key" }),
  granted: Type.Array(Capability),
  hold: Optional(PendingApproval),
  generations: Type.Array(Generation, { description: "Indexed by generation number" }),
  history: Type.Array(Type.Object({ at: Timestamp, type: Type.String(), message: Type.String() }), {
    description: "The latest ledger events, oldest first",
  }),
  head: LedgerHead,
});
export type Target = Static<typeof Target>;

export const Decision = Type.Object({
  at: Timestamp,
  type: OneOf([
    "created",
    "promoted",
    "held",
    "hold_expired",
    "rejected",
    "rollback",
    "automatic_rollback",
    "roll_forward",
    "paused",
    "resumed",
  ]),
  message: Type.String({ description: "What was decided, and why" }),
});
export type Decision = Static<typeof Decision>;

export const DecisionLog = Type.Object({
  decisions: Type.Array(Decision, { description: "All of them, oldest first" }),
  incidents: Type.Array(Type.Object({ at: Timestamp, message: Type.String() }), {
    description: "The last 50, oldest first",
  }),
  damage: Optional(
    Type.String({ description: "Set if the ledger is corrupted. Unreadable lines are skipped" }),
  ),
});
export type DecisionLog = Static<typeof DecisionLog>;

export const PromoteRequest = Type.Object(
  {
    search_id: SearchId,
    node_index: Optional(
      Count({ description: "A node to promote instead of the run's result, such as a point of its front" }),
    ),
    judge: RunRequest.properties.judge,
    request: Optional(
      Type.Object({}, { description: "For a first promotion: the run's request, if its files have moved" }),
    ),
    probation: Type.Object(
      {
        hours: Type.Number({ minimum: 0, maximum: 100_000, default: 24 }),
        uses: Count({ default: 5 }),
        max_failure_rate: Type.Number({ minimum: 0, maximum: 1, default: 0.2 }),
      },
      { ...NO_EXTRA_PROPERTIES, default: {} },
    ),
  },
  NO_EXTRA_PROPERTIES,
);
export type PromoteRequest = Static<typeof PromoteRequest>;

export const Promotion = Type.Object({ outcome: OneOf(["promoted", "held"]), target: Target });
export type Promotion = Static<typeof Promotion>;

export const ApproveRequest = Type.Object(
  {
    hold: Count({ description: "The id of the pending approval" }),
    by: Type.String({ maxLength: 200, description: "The approver's name" }),
  },
  NO_EXTRA_PROPERTIES,
);
export type ApproveRequest = Static<typeof ApproveRequest>;

export const ReportRequest = Type.Object(
  {
    generation: Count({ description: "The generation that was used" }),
    uses: Optional(Count({ description: "The number of uses, including failures. Default: failures" })),
    failures: Count({ default: 0 }),
    incident: Optional(
      Type.String({ description: "A description of the incident; truncated to 2,000 characters" }),
    ),
  },
  NO_EXTRA_PROPERTIES,
);
export type ReportRequest = Static<typeof ReportRequest>;

export const ReportResult = Type.Object({
  current: Type.Integer(),
  onProbation: Type.Boolean(),
  rolledBack: Type.Boolean({ description: "Whether this report caused a rollback" }),
});
export type ReportResult = Static<typeof ReportResult>;

export const RollbackRequest = Type.Object(
  {
    to_generation: Optional(
      Count({ description: "Default: the previous live generation. 0 is the original" }),
    ),
    from_generation: Optional(Count({ description: "Fail with conflict unless this generation is current" })),
    reason: OptionalText("Recorded in the ledger"),
  },
  NO_EXTRA_PROPERTIES,
);
export type RollbackRequest = Static<typeof RollbackRequest>;

export const PauseRequest = Type.Object(
  { reason: OptionalText("Recorded in the ledger") },
  NO_EXTRA_PROPERTIES,
);
export type PauseRequest = Static<typeof PauseRequest>;

export const Verification = Type.Object({
  ok: Type.Boolean(),
  problems: Type.Array(Type.String()),
  head: Optional(LedgerHead),
});
export type Verification = Static<typeof Verification>;

export const TargetParams = Type.Object({ name: ResourceName });
export const SourceParams = Type.Object({
  name: ResourceName,
  generation: Type.String({ pattern: "^(\\d{1,9}|held)$", description: "a generation's number, or held" }),
});
export const VerifyQuery = Type.Object({ head: Optional(Sha256) }, NO_EXTRA_PROPERTIES);
