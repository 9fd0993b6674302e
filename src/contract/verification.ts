import { type Static, Type } from "@sinclair/typebox";
import { KEEPS_EMPTY_FIELDS, OneOf } from "./primitives.js";
import { ScoreMetric } from "./request.js";
import { SubmitRequest } from "./steering.js";

const { Optional } = Type;

export const Verdict = OneOf(["improved", "inconclusive", "worse"]);
export type Verdict = Static<typeof Verdict>;

const Estimate = Type.Object({
  value: Type.Number(),
  interval: Optional(
    Type.Object(
      { low: Type.Number(), high: Type.Number() },
      { description: "95% confidence. Absent if there are too few measurements" },
    ),
  ),
});
export type Estimate = Static<typeof Estimate>;

const MeasuredPair = Type.Object({
  seed: Type.Number(),
  result: Type.Number(),
  caseIndex: Optional(Type.Integer({ description: "Set if the pair covers one case or block of cases" })),
});
export type MeasuredPair = Static<typeof MeasuredPair>;

const COMPARISON_FIELDS = {
  verdict: Verdict,
  metric: ScoreMetric,
  seedValue: Optional(Type.Number({ description: "In the metric's unit. Absent if the seed fails" })),
  resultValue: Optional(Type.Number({ description: "In the metric's unit. Absent if the result fails" })),
  gain: Optional(
    Type.Object(Estimate.properties, {
      description: "In the metric's unit, and positive if the result is better, under either direction",
    }),
  ),
  ratio: Optional(
    Type.Object(Estimate.properties, { description: "For a timing: above 1 if the result is faster" }),
  ),
  pairCount: Type.Integer(),
  pairs: Type.Array(MeasuredPair, { description: "In the order of measurement" }),
  heldOut: Type.Boolean({ description: "Whether the cases had no part in selecting the result" }),
  caseCount: Type.Integer({ description: "The cases or blocks whose variation the interval covers" }),
  deterministic: Type.Boolean({ description: "Whether repeated measurements were equal" }),
  randomSeedOnly: Optional(Type.Boolean({ description: "The gain comes only from a changed random seed" })),
  failure: Optional(Type.String({ description: "How the result failed, or the constraint it violates" })),
  ignoredPaths: Optional(Type.Array(Type.String(), { description: "Changed files that are not editable" })),
  notes: Type.Array(Type.String(), { description: "What was not tested, and what limits the verdict" }),
};

/** The comparison of a result with its seed. In a promotion, the target's current generation is the seed. */
export const GainVerification = Type.Object(
  {
    ...COMPARISON_FIELDS,
    objectives: Optional(
      Type.Array(Type.Object(COMPARISON_FIELDS), {
        description:
          "Under aggregate: pareto, each objective's comparison. verdict combines them, and the values beside it are those of the objective that decides it",
      }),
    ),
    tradeOff: Optional(
      Type.Boolean({ description: "One objective improved and another is worse. verdict is inconclusive" }),
    ),
  },
  { description: "A comparison of the result with the seed, from measurements that did not select it" },
);
export type GainVerification = Static<typeof GainVerification>;

const { code, files, patch } = SubmitRequest.properties;

/** A change to a task's seed, as exactly one of `code`, `files` and `patch`. */
export const VerifyRequest = Type.Object(
  {
    request: Type.Object({}, { description: "The task, as a run request. It needs no llm" }),
    code,
    files,
    patch,
  },
  { additionalProperties: false, [KEEPS_EMPTY_FIELDS]: true },
);
export type VerifyRequest = Static<typeof VerifyRequest>;
