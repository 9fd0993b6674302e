import { type Static, type TInteger, Type } from "@sinclair/typebox";
import { isMeasuredMetric } from "./metrics.js";
import { OneOf } from "./primitives.js";
import { MetricName, REPOSITORY_FIELDS } from "./repository.js";
import { InvalidFieldError } from "./validate.js";

// A scorecard has fields that only the control plane reads, so every object allows additional properties.

const Count = (minimum: number, defaultValue: number): TInteger =>
  Type.Integer({ minimum, maximum: 10_000, default: defaultValue });
const Seed = Type.Integer({ minimum: Number.MIN_SAFE_INTEGER, maximum: Number.MAX_SAFE_INTEGER, default: 0 });
const Direction = OneOf(["maximize", "minimize"]);
const Id = Type.String({ minLength: 1, maxLength: 200 });

const Split = Type.Object(
  { rolloutShards: Count(0, 0), gateShards: Count(1, 1), testShards: Count(0, 0), seed: Seed },
  { default: {} },
);
export type Split = Static<typeof Split>;

/** The dataset metrics that compare predictions with the truth. */
export const TRUTH_METRICS = ["rmse", "mae", "r2", "accuracy", "rmsle", "auc", "log_loss", "f1"] as const;

const Measure = Type.Union([
  Type.Object({ kind: Type.Literal("custom_script"), split: Split }),
  Type.Object({
    kind: Type.Literal("dataset_metric"),
    metric: Type.Object({
      name: OneOf([...TRUTH_METRICS, "seconds"]),
      direction: Type.Optional(Direction),
    }),
    target: Type.Optional(Type.String()),
    split: Split,
  }),
  Type.Object({
    kind: Type.Literal("test_gate"),
    caseSplit: Type.Object(
      { rolloutGroups: Count(0, 0), gateGroups: Count(1, 1), testGroups: Count(0, 0), seed: Seed },
      { default: {} },
    ),
    entrypoint: Type.Array(Type.String({ minLength: 1 }), { minItems: 1 }),
    frozen: Type.Array(Type.String({ minLength: 1 }), { default: [] }),
    testCmd: Type.Array(Type.String(), { minItems: 1 }),
    setupCmd: Type.Optional(Type.Array(Type.String())),
  }),
  Type.Object({
    kind: Type.Literal("llm_judge"),
    scale: Type.Object(
      { min: Type.Number({ default: 0 }), max: Type.Number({ default: 10 }) },
      { default: {} },
    ),
    samplesPerCandidate: Type.Integer({ minimum: 1, maximum: 100, default: 1 }),
    varianceThreshold: Type.Number({ minimum: 0, default: 0.15 }),
    split: Split,
  }),
  Type.Object({ kind: Type.Literal("repository"), ...REPOSITORY_FIELDS, metric: MetricName, split: Split }),
]);
type Measure = Static<typeof Measure>;
/** The fields that can affect a score. */
export const MEASURE_FIELDS = new Set(
  Measure.anyOf.flatMap(({ properties }) => Object.keys(properties)),
).difference(new Set(["context", "profileCommand"]));
export type ScoringMode = Measure["kind"];
export type MeasureOf<Kind extends ScoringMode> = Extract<Measure, { kind: Kind }>;

const Criterion = Type.Object({
  id: Id,
  name: Type.Optional(Type.String()),
  direction: Direction,
  weight: Type.Number({ minimum: 0, default: 1 }),
  normalize: Type.Object({
    kind: OneOf(["identity", "reciprocal", "relative_to_baseline", "clamp", "raw"]),
    lo: Type.Optional(Type.Number()),
    hi: Type.Optional(Type.Number()),
  }),
  measure: Measure,
});
export type Criterion = Static<typeof Criterion>;

const Constraint = Type.Object({
  id: Id,
  name: Type.Optional(Type.String()),
  criterionId: Id,
  op: OneOf(["<", "<=", ">", ">="]),
  value: Type.Union([Type.Number(), Type.Object({ relativeToBaseline: Type.Number() })], {
    description: "a number or {relativeToBaseline: number}",
  }),
});
export type Constraint = Static<typeof Constraint>;

export const Scorecard = Type.Object(
  {
    schemaVersion: Type.Literal(1, { default: 1 }),
    aggregate: OneOf(["weighted_sum", "weighted_geomean", "pareto"], { default: "weighted_sum" }),
    solvedThreshold: Type.Optional(Type.Number()),
    criteria: Type.Array(Criterion, { minItems: 1, maxItems: 100 }),
    constraints: Type.Array(Constraint, { maxItems: 100, default: [] }),
    direction: Type.Optional(
      Type.Object({ editable: Type.Optional(Type.Array(Type.String(), { maxItems: 1000 })) }),
    ),
  },
  {
    default: {
      criteria: [
        {
          id: "score",
          direction: "maximize",
          normalize: { kind: "raw" },
          measure: { kind: "custom_script" },
        },
      ],
    },
  },
);
export type Scorecard = Static<typeof Scorecard>;

const DIRECTION_BY_KIND: Partial<Record<Criterion["normalize"]["kind"], Criterion["direction"]>> = {
  identity: "maximize",
  reciprocal: "minimize",
  relative_to_baseline: "minimize",
};

type RejectField = (field: string, problem: string) => never;

/** Rejects a scorecard that matches the schema but can't rank candidates correctly. */
export function checkScorecard({ aggregate, criteria, constraints }: Scorecard): void {
  const rejectField: RejectField = (field, problem) => {
    throw new InvalidFieldError(["scorecard", ...field.split(".")], problem);
  };
  const mode = criteria[0]!.measure.kind;
  const ids = new Set<string>();
  for (const [index, criterion] of criteria.entries()) {
    const rejectCriterionField: RejectField = (field, problem) =>
      rejectField(`criteria.${index}.${field}`, problem);
    if (ids.has(criterion.id))
      rejectCriterionField("id", "is also the id of an earlier criterion; ids must be unique.");
    if (criterion.id === "__proto__") rejectCriterionField("id", "is a reserved name.");
    ids.add(criterion.id);
    if (criterion.measure.kind !== mode)
      rejectCriterionField("measure.kind", `must be ${mode}, like the first criterion's.`);
    checkNormalization(criterion, criteria.length === 1 || aggregate === "pareto", rejectCriterionField);
    checkMeasure(criterion.measure, rejectCriterionField);
    checkRepositoryCriterion(criterion, criteria[0]!.measure, rejectCriterionField);
  }
  if (criteria.every(({ weight }) => weight === 0)) rejectField("criteria", "must have a weight above 0.");
  if (
    criteria.every(({ measure }) => measure.kind === "dataset_metric" && measure.metric.name === "seconds")
  ) {
    rejectField("criteria", "must measure more than seconds: the fastest program does nothing.");
  }
  if (aggregate === "pareto" && criteria.filter(({ weight }) => weight > 0).length < 2)
    rejectField("aggregate", "is pareto, which needs at least 2 criteria with a weight above 0.");
  if (aggregate === "pareto" && (mode === "test_gate" || mode === "llm_judge"))
    rejectField("aggregate", `is pareto, but ${mode} scoring measures only one value.`);
  for (const [index, { criterionId }] of constraints.entries()) {
    if (!ids.has(criterionId))
      rejectField(`constraints.${index}.criterionId`, "must be the id of a criterion.");
  }
}

function checkNormalization(
  { normalize, direction }: Criterion,
  allowsRaw: boolean,
  rejectField: RejectField,
): void {
  const { kind, lo, hi } = normalize;
  const requiredDirection = DIRECTION_BY_KIND[kind];
  if (requiredDirection && requiredDirection !== direction)
    rejectField("direction", `is ${direction}, but ${kind} can only ${requiredDirection}.`);
  if (kind === "raw" && !allowsRaw)
    rejectField(
      "normalize.kind",
      "may be raw only if there is exactly one criterion, or under aggregate: pareto.",
    );
  if (kind === "clamp" && (lo === undefined || hi === undefined || lo >= hi)) {
    rejectField("normalize", "needs lo and hi for clamp, with lo below hi.");
  }
}

function checkMeasure(measure: Measure, rejectField: RejectField): void {
  if (measure.kind === "llm_judge" && measure.scale.min >= measure.scale.max) {
    rejectField("measure.scale", "needs min below max.");
  }
}

function checkRepositoryCriterion(
  { measure, direction }: Criterion,
  firstMeasure: Measure,
  rejectField: RejectField,
): void {
  if (measure.kind !== "repository") return;
  if (isMeasuredMetric(measure.metric) && direction !== "minimize")
    rejectField("direction", `is ${direction}, but ${measure.metric} is always minimized.`);
  for (const key of Object.keys(REPOSITORY_FIELDS)) {
    if (JSON.stringify(Reflect.get(measure, key)) !== JSON.stringify(Reflect.get(firstMeasure, key)))
      rejectField(`measure.${key}`, "must be the same as the first criterion's.");
  }
}
