import { DEFAULTS } from "../../config/defaults.js";
import { defineEngine, type SchemaBuilder } from "../definition.js";

export const puct = defineEngine({
  name: "puct",
  aliases: ["era"],
  label: "PUCT",
  defineOptions: (Type: SchemaBuilder) => ({
    c_puct: Type.Optional(
      Type.Number({ minimum: 0, description: "Defaults to 1 with a model, and to 0.01 with the tuner" }),
    ),
    prior_exponent: Type.Number({ minimum: 0, maximum: 100, default: 0 }),
  }),
  defineEventFields: (Type: SchemaBuilder) => ({
    selected: { rankScore: Type.Optional(Type.Number()), puct: Type.Optional(Type.Number()) },
  }),
  toConfig: (options, proposer) => ({
    cPuct: options.c_puct ?? DEFAULTS.controlPlane.c_puct[proposer],
    priorExponent: options.prior_exponent,
  }),
  createEngine: async ({ cPuct, priorExponent }) =>
    new (await import("./puct.js")).Puct(cPuct, priorExponent),
});
