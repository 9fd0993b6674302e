import { type Static, Type } from "@sinclair/typebox";
import { OneOf } from "./primitives.js";

const { Optional } = Type;
const Count = Type.Integer({ minimum: 0 });

/** One change of the result, relative to the seed. */
export const HunkContribution = Type.Object({
  path: Optional(Type.String({ description: "Absent if the candidate is a single unnamed file" })),
  line: Type.Integer({ minimum: 1, description: "The hunk's first line in the result" }),
  removedLineCount: Count,
  addedLineCount: Count,
  preview: Type.String({ description: "The start of its first changed line, after + or -" }),
  effect: OneOf(["gain", "required", "unmeasured"], {
    description: "required: the checks fail without it. unmeasured: see limit",
  }),
  contribution: Optional(
    Type.Number({ description: "How much worse the metric is without this hunk, in the metric's unit" }),
  ),
});
export type HunkContribution = Static<typeof HunkContribution>;

export const Minimization = Type.Object(
  {
    metric: Type.String({ description: "The name of the metric that contributions are measured in" }),
    unit: Optional(Type.String()),
    originalHunkCount: Count,
    evaluationCount: Count,
    limit: Optional(
      OneOf(["evaluations", "seconds", "noise"], {
        description:
          "Why unneeded hunks may remain: a budget ended, or the gain is too small beside the noise",
      }),
    ),
    hunks: Type.Array(HunkContribution),
  },
  { description: "The reduction of the best node's diff to the hunks that its gain or its checks need" },
);
export type Minimization = Static<typeof Minimization>;

export const ResultNode = Type.Object(
  {
    nodeIndex: Count,
    parentIndex: Count,
    score: Type.Number(),
    codeHash: Type.String(),
    codeChars: Count,
    rawCriteria: Type.Record(Type.String(), Type.Number()),
  },
  {
    description:
      "The best node without its unneeded hunks, if it had any. It follows the search's nodes, is not counted among them, and lasts until a resume",
  },
);
export type ResultNode = Static<typeof ResultNode>;
