import { type Static, type TObject, type TProperties, type TSchema, Type } from "@sinclair/typebox";
import { DEFAULTS } from "../config/defaults.js";
import { OneOf } from "../contract/primitives.js";
import { ALGORITHMS, RunRequest } from "../contract/request.js";
import { RunOptions } from "../contract/run-options.js";
import { Scorecard, TRUTH_METRICS } from "../contract/scorecard.js";
import { COLUMN_TYPES } from "../domains/dataset/column-names.js";
import { ModelSettings } from "./model-settings.js";
import { DATE_ORDERS } from "./split/dates.js";

const { Optional } = Type;
const defineStrictObject = <Fields extends TProperties>(fields: Fields): TObject<Fields> =>
  Type.Object(fields, { additionalProperties: false });
// These accept the shorthand forms. `normalizeShorthand` converts them to their static types before validation.
const ScalarText = Type.Unsafe<string>(
  Type.Union([Type.String(), Type.Number(), Type.Boolean()], { description: "text" }),
);
const ScalarTextList = Type.Unsafe<string[]>(
  Type.Union([Type.Array(ScalarText), ScalarText], { description: "text, or a list of texts" }),
);
const defineOptionalCount = (minimum: number) => Optional(Type.Integer({ minimum, maximum: 10_000 }));
const defineColumnChoice = <Flag extends TSchema>(flag: Flag, description: string) =>
  Optional(Type.Union([Type.String(), Type.Array(Type.String()), flag], { description }));
const scorecardFields = Scorecard.properties;
const requestFields = RunRequest.properties;

/** `evolve.yaml`. Paths are relative to it. */
export const TaskFile = defineStrictObject({
  statement: Optional(Type.String({ description: "What a model is asked to do" })),
  seed: Optional(
    Type.Unsafe<string>(
      Type.Union([Type.String(), Type.Array(Type.String(), { minItems: 1 })], {
        description: "the program to improve, or a list of programs to start from",
      }),
    ),
  ),

  sources: Optional(ScalarTextList),
  context: Optional(ScalarTextList),
  setup_command: Optional(ScalarText),
  build_command: Optional(ScalarText),
  check_command: Optional(ScalarText),
  eval_command: Optional(ScalarText),
  profile_command: Optional(ScalarText),
  metric: Optional(
    Type.Union(
      [
        Type.String(),
        Type.Array(Type.String(), { minItems: 1 }),
        Type.Record(Type.String(), OneOf(["maximize", "minimize"]), { minProperties: 1 }),
      ],
      {
        description:
          "a name, a list of NAME or NAME:DIRECTION, or a map from each name to maximize or minimize",
      },
    ),
  ),

  evaluator: Optional(Type.String({ description: "A .py, .js or .ts script" })),
  dataset: Optional(
    defineStrictObject({
      csv: Optional(Type.String({ description: "The one data file: CSV, gzipped CSV or Parquet" })),
      train: Optional(Type.String({ description: "The training file, in place of csv" })),
      validation: Optional(Type.String({ description: "The rows that rank candidates" })),
      test: Optional(Type.String({ description: "The rows that score the result" })),
      target: ScalarText,
      metric: OneOf(TRUTH_METRICS, { default: "rmse" }),
      positive: Optional(ScalarText),
      holdout: Optional(
        Type.Number({
          exclusiveMinimum: 0,
          exclusiveMaximum: 1,
          description: "The fraction of the rows in shards",
        }),
      ),
      stratify: Optional(
        Type.Boolean({ description: "Whether every shard has the classes in the same proportions" }),
      ),
      cross_validation: Optional(Type.Boolean({ description: "Whether the gate shards are folds" })),
      id: defineColumnChoice(Type.Literal(false), "a column, a list of columns, or false"),
      group: defineColumnChoice(Type.Literal(false), "a column, a list of columns, or false"),
      time: defineColumnChoice(
        Type.Boolean(),
        "a column, a list of columns, true for the row order, or false",
      ),
      date_order: Optional(OneOf(DATE_ORDERS)),
      duplicates: Optional(Type.Boolean({ description: "Whether equal rows stay on one side of the split" })),
      types: Optional(Type.Record(Type.String(), OneOf(COLUMN_TYPES))),
    }),
  ),
  tests: Optional(
    defineStrictObject({ command: ScalarTextList, setup: Optional(ScalarTextList), frozen: ScalarTextList }),
  ),
  judge: Optional(
    defineStrictObject({
      rubric: Type.String(),
      model: Optional(Type.String()),
      source: Optional(Type.String()),
      samples: Optional(Type.Integer({ minimum: 1, maximum: 100 })),
      scale: Optional(defineStrictObject({ min: Type.Number(), max: Type.Number() })),
      variance_threshold: Optional(Type.Number({ minimum: 0 })),
    }),
  ),

  split: Optional(
    defineStrictObject({
      rollout: defineOptionalCount(0),
      gate: defineOptionalCount(1),
      test: defineOptionalCount(0),
      seed: Optional(Type.Integer()),
    }),
  ),
  direction: Optional(
    OneOf(["maximize", "minimize"], {
      description: "The direction of `metric`, or of an evaluator's `score`",
    }),
  ),
  criteria: Optional(
    Type.Array(Type.Omit(scorecardFields.criteria.items, ["measure"], { additionalProperties: false })),
  ),
  constraints: scorecardFields.constraints,
  aggregate: scorecardFields.aggregate,

  engine: OneOf(ALGORITHMS, { default: DEFAULTS.controlPlane.algorithm }),
  expansions: Type.Integer({ ...requestFields.expansions, default: DEFAULTS.task.expansions }),
  workers: Optional(
    Type.Integer({
      minimum: 1,
      maximum: requestFields.workers.maximum,
      description: "Candidates in flight: 4 with a model, 2 with agents, else one per core",
    }),
  ),
  timeout: Optional(
    Type.Number({
      exclusiveMinimum: 0,
      maximum: requestFields.candidate_timeout_seconds.maximum,
      description: "Seconds for an evaluation (default 60), or for each command of a repository task",
    }),
  ),
  packages: requestFields.packages,
  include: requestFields.workspace_include,
  ...ModelSettings.properties,
  options: RunOptions,
});
export type TaskFile = Static<typeof TaskFile>;
