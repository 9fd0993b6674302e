import { type Static, Type } from "@sinclair/typebox";
import { Index, KEEPS_EMPTY_FIELDS } from "./primitives.js";

const { Optional } = Type;

export const HintRequest = Type.Object(
  {
    text: Type.String({
      pattern: "\\S",
      maxLength: 4000,
      description: "1 to 4000 characters, not all blank",
    }),
  },
  { additionalProperties: false },
);
export type HintRequest = Static<typeof HintRequest>;

export const HintResult = Type.Object({ hintCount: Index });
export type HintResult = Static<typeof HintResult>;

/** It has exactly one of `code`, `files` and `patch`. */
export const SubmitRequest = Type.Object(
  {
    code: Optional(Type.String({ description: "The whole source, if the task has one editable file" })),
    files: Optional(
      Type.Record(
        Type.String(),
        Type.Union([Type.String(), Type.Null()], { description: "a string or null" }),
        {
          [KEEPS_EMPTY_FIELDS]: true,
          description: "The parent's files to replace or add, by path. null deletes one",
        },
      ),
    ),
    patch: Optional(Type.String({ description: "A unified diff against the parent" })),
    parent: Optional(Type.Integer({ minimum: 0, description: "A nodeIndex. Defaults to 0, the seed" })),
    summary: Optional(Type.String({ maxLength: 300, description: "A one-line description of the change" })),
    wait: Optional(Type.Boolean({ description: "Respond once the candidate is scored, with its node" })),
  },
  { additionalProperties: false, [KEEPS_EMPTY_FIELDS]: true },
);
export type SubmitRequest = Static<typeof SubmitRequest>;

export const Submission = Type.Object({
  iteration: Type.Integer({ description: "The expansion that it uses, as in its expanded event" }),
  codeHash: Type.String(),
  node: Optional(
    Type.Object(
      {
        nodeIndex: Index,
        valid: Type.Boolean(),
        score: Type.Union([Type.Number(), Type.Null()]),
        accepted: Type.Boolean({ description: "Whether it became the best node" }),
        rawCriteria: Optional(Type.Record(Type.String(), Type.Number())),
        error: Optional(Type.String()),
        feedback: Optional(Type.String({ description: "The diagnostics that a model would be shown" })),
      },
      { description: "With wait, unless the run stopped first. It has no data of held-out cases" },
    ),
  ),
});
export type Submission = Static<typeof Submission>;

export const PruneResult = Type.Object({
  nodeIndexes: Type.Array(Index, { description: "The node, its duplicates and their descendants" }),
  best: Optional(Type.Object({ nodeIndex: Index, score: Type.Number(), codeHash: Type.String() })),
});
export type PruneResult = Static<typeof PruneResult>;

/** The field of a `log` event that reports a steering command. */
export const Steering = Type.Union([
  Type.Object({ action: Type.Literal("hint"), text: Type.String() }),
  Type.Object({ action: Type.Literal("submit"), iteration: Index, codeHash: Type.String() }),
  Type.Object({ action: Type.Literal("prune"), nodeIndex: Index, ...PruneResult.properties }),
  Type.Object(
    { action: Type.Literal("reselect"), best: PruneResult.properties.best },
    { description: "After a prune, an earlier node becomes the best" },
  ),
]);
export type Steering = Static<typeof Steering>;
