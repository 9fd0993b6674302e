import { type Static, Type } from "@sinclair/typebox";

const IdeaId = Type.Integer({ minimum: 1, description: "Ideas are numbered in the order of the run" });

export const Idea = Type.Object({ id: IdeaId, title: Type.String(), description: Type.String() });
export type Idea = Static<typeof Idea>;

export const Plan = Type.Object(
  {
    ideas: Type.Array(Idea, { description: "Empty if the response was unusable" }),
    baseIndex: Type.Integer({ minimum: 0, description: "The best node, which the planner was shown" }),
    model: Type.Optional(Type.String()),
    tokens: Type.Integer({ minimum: 0 }),
    cents: Type.Number(),
  },
  { description: "The result and the cost of one call to the planner" },
);
export type Plan = Static<typeof Plan>;

export const Tuning = Type.Object(
  {
    evaluationCount: Type.Integer({ minimum: 1 }),
    untunedScore: Type.Number({ description: "The score of the model's own version" }),
  },
  { description: "Set if the tuner searched this node's numeric literals before it was committed" },
);
export type Tuning = Static<typeof Tuning>;
