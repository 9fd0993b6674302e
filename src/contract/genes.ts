import { type Static, Type } from "@sinclair/typebox";
import { OneOf } from "./primitives.js";

const { Optional } = Type;

export const STRATEGIES = ["auto", "balanced", "innovate", "harden", "repair-only", "off"] as const;
export type StrategyPreset = (typeof STRATEGIES)[number];

export const CATEGORIES = ["repair", "optimize", "innovate"] as const;
export type GeneCategory = (typeof CATEGORIES)[number];

const Id = Type.String({
  pattern: "^[^\\s\\x00-\\x1f\\x7f-\\x9f]{1,200}$",
  description: "1 to 200 characters, without spaces",
});
const Patterns = Type.Array(Type.String({ maxLength: 500 }), { maxItems: 100 });
const Sentence = Type.String({ maxLength: 1000 });
const Step = Type.String({ maxLength: 1000, pattern: "\\S", description: "some text" });
const Steps = Type.Array(Step, { minItems: 1, maxItems: 30 });

/** A strategy for the model. Other fields are accepted, so that Evolver's files load as they are. */
export const Gene = Type.Object({
  type: Optional(Type.Literal("Gene")),
  id: Id,
  category: OneOf([...CATEGORIES, "explore"], { description: "explore is read as innovate" }),
  signals_match: Optional(Patterns),
  strategy: Steps,
  preconditions: Optional(Type.Array(Sentence, { maxItems: 30 })),
  constraints: Optional(Type.Unknown({ description: "A list of sentences is shown to the model" })),
  validation: Optional(Type.Unknown({ description: "Accepted; never executed" })),
});
export type Gene = Static<typeof Gene>;

/** When a trigger matches a signal, its genes become eligible and are preferred. */
export const Capsule = Type.Object({
  type: Optional(Type.Literal("Capsule")),
  id: Id,
  trigger: Optional(Patterns),
  gene: Optional(Id),
  genes: Optional(Type.Array(Id, { maxItems: 100 })),
});
export type Capsule = Static<typeof Capsule>;

/** A line of a file in the sharing directory. Its other fields are untrusted, and ignored. */
export const SharedGene = Type.Object({
  gene_id: Id,
  signals: Optional(Patterns),
  strategy: Type.Union([Step, Steps], { description: "a step, or a list of steps" }),
  tags: Optional(Patterns),
  source_agent: Optional(Type.String({ maxLength: 200 })),
});
export type SharedGene = Static<typeof SharedGene>;
