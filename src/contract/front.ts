import { type Static, Type } from "@sinclair/typebox";
import { ScoreMetric } from "./request.js";
import { GainVerification } from "./verification.js";

export const Objectives = Type.Array(ScoreMetric, {
  description: "Only under aggregate: pareto. Each name is a criterion's id",
});

export const FrontPoint = Type.Object({
  nodeIndex: Type.Integer({ minimum: 0 }),
  codeHash: Type.String(),
  values: Type.Record(Type.String(), Type.Number(), {
    description: "The search's value of each objective, in its own unit and sign",
  }),
  verification: Type.Optional(
    Type.Object(GainVerification.properties, {
      description: "Without pairs. Absent during the search, for the seed, and beyond the time budget",
    }),
  ),
});
export type FrontPoint = Static<typeof FrontPoint>;

export const Front = Type.Array(FrontPoint, {
  description: "Only under aggregate: pareto. The non-dominated nodes, best first in the first objective",
});

export const FrontChange = Type.Object(
  { added: FrontPoint, removedIndexes: Type.Array(Type.Integer({ minimum: 0 })) },
  { description: "A node joined the Pareto front, and replaced the nodes that it dominates" },
);
export type FrontChange = Static<typeof FrontChange>;
