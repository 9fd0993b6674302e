import { defineEngine, type SchemaBuilder } from "../definition.js";

export const mapElites = defineEngine({
  name: "openevolve",
  label: "MAP-Elites",
  hasIslands: true,
  defineOptions: (Type: SchemaBuilder) => ({
    islands: Type.Integer({ minimum: 1, maximum: 1000, default: 3 }),
    feature_bins: Type.Integer({ minimum: 1, maximum: 1000, default: 4 }),
    feature_dimensions: Type.Optional(
      Type.Array(Type.String({ minLength: 1, maxLength: 200 }), {
        maxItems: 8,
        uniqueItems: true,
        description: "The grid's axes: the evaluator's metrics, or complexity and diversity (the default)",
      }),
    ),
    archive_size: Type.Integer({ minimum: 1, maximum: 10_000, default: 20 }),
    exploitation_ratio: Type.Number({ minimum: 0, maximum: 1, default: 0.7 }),
    migration_interval: Type.Integer({ minimum: 1, default: 4 }),
  }),
  defineEventFields: (Type: SchemaBuilder) => ({
    expanded: { island: Type.Optional(Type.Integer({ minimum: 0 })) },
  }),
  toConfig: (options) => ({
    islandCount: options.islands,
    featureBins: options.feature_bins,
    featureDimensions: options.feature_dimensions,
    archiveSize: options.archive_size,
    exploitationRatio: options.exploitation_ratio,
    migrationInterval: options.migration_interval,
    metrics: options.feature_dimensions,
    gridShape: [options.islands, options.feature_bins, options.migration_interval],
  }),
  createEngine: async (config, getCode) => new (await import("./map-elites.js")).MapElites(config, getCode),
});
