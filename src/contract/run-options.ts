import { type Static, Type } from "@sinclair/typebox";
import { DEFAULTS } from "../config/defaults.js";
import { defineEngineOptions } from "../engines/registry.js";
import { Capsule, Gene, STRATEGIES } from "./genes.js";
import { ISOLATION_MODES } from "./isolation.js";
import { OneOf, ResourceName } from "./primitives.js";

const defaults = DEFAULTS.controlPlane;
const Positive = (description: string) => Type.Optional(Type.Number({ exclusiveMinimum: 0, description }));

/** A name, with any extras, version ranges and marker. It can't be a URL, a path or a flag. */
export const REQUIREMENT_PATTERN =
  /^[A-Za-z][\w.-]{0,63}(\[[\w,.-]+\])?([<>=!~]=?\d[\w.*+!-]*(,[<>=!~]=?\d[\w.*+!-]*)*)?(;[\w .<>=!~"'()-]+)?$/;

export const RunOptions = Type.Object(
  {
    mode: Type.Optional(
      OneOf(["serial", "async", "sync"], { description: "async if workers > 1, else serial" }),
    ),
    seed: Type.Integer({
      minimum: Number.MIN_SAFE_INTEGER,
      maximum: Number.MAX_SAFE_INTEGER,
      default: defaults.seed,
      description: "The random seed of the engine, the tuner and the evaluations",
    }),
    proposer: OneOf(["model", "tuner", "none"], {
      default: defaults.proposer,
      description: "Under none, the run waits for submitted candidates",
    }),
    repair_attempts: Type.Integer({
      minimum: 0,
      maximum: 20,
      default: defaults.repair_attempts,
      description: "Further calls for a candidate that fails",
    }),
    repair_seed: Type.Optional(
      OneOf(["never", "auto", "always"], {
        description:
          "Whether to search from a seed that fails; auto does unless the evaluator or its environment is the cause. The default is never, or auto for a task directory",
      }),
    ),
    max_code_length: Type.Integer({
      minimum: 1,
      maximum: 10_000_000,
      default: defaults.max_code_length,
      description: "In characters",
    }),
    compact_events: Type.Boolean({
      default: defaults.compact_events,
      description: "Include only the parent in ancestorVisits",
    }),

    edit: OneOf(["auto", "diff", "rewrite"], {
      default: defaults.edit,
      description: "The response format requested from a model",
    }),
    drafts: Type.Optional(Type.Integer({ minimum: 0, description: "Independent first drafts; 0 over HTTP" })),
    ideas: Type.Optional(
      Type.Integer({
        minimum: 0,
        maximum: 10,
        description: "The ideas that the planner proposes on a plateau; over HTTP, 0 unless planner is set",
      }),
    ),
    tune_time_ratio: Type.Optional(
      Type.Number({
        minimum: 0,
        description: "The time for tuning a new best, as a multiple of its model calls' time; 0 over HTTP",
      }),
    ),
    crossover_ratio: Type.Number({
      minimum: 0,
      maximum: 1,
      default: defaults.crossover_ratio,
      description: "The share of expansions that combine two parents",
    }),
    tune_ratio: Type.Number({
      minimum: 0,
      maximum: 1,
      default: defaults.tune_ratio,
      description: "The share of expansions that the tuner makes",
    }),

    strategy: OneOf(STRATEGIES, {
      default: defaults.strategy,
      description: "The shares of repair, optimize and innovate among the genes that guide a model",
    }),
    genes: Type.Optional(
      Type.Array(Gene, { maxItems: 1000, description: "In addition to the bundled genes" }),
    ),
    capsules: Type.Optional(Type.Array(Capsule, { maxItems: 1000 })),
    gene_library: Type.Optional(ResourceName),

    ...defineEngineOptions(Type),

    completion_timeout: Type.Number({
      exclusiveMinimum: 0,
      maximum: 86_400,
      default: defaults.completion_timeout,
      description: "Seconds without data for a streamed call, or in total for an unstreamed one",
    }),
    outage_timeout: Type.Number({
      minimum: 0,
      maximum: 86_400,
      default: defaults.outage_timeout,
      description: "Seconds for which a run waits for an endpoint that is rate limited or unavailable",
    }),
    model_retries: Type.Optional(
      Type.Integer({
        minimum: 0,
        maximum: 100,
        description: "If set, a call fails after this many retries, even in an outage",
      }),
    ),
    retry_backoff: Type.Number({
      minimum: 0,
      maximum: 3600,
      default: defaults.retry_backoff,
      description: "Seconds before the first retry",
    }),
    temperature: Type.Optional(Type.Number({ minimum: 0 })),

    cascade: Type.Optional(
      Type.Object(
        {
          share: Type.Number({
            exclusiveMinimum: 0,
            exclusiveMaximum: 1,
            description: "The fraction of the gate shards to evaluate first",
          }),
          margin: Type.Number({
            minimum: 0,
            default: defaults.cascade_margin,
            description: "A fraction of the best score",
          }),
        },
        {
          additionalProperties: false,
          description:
            "custom_script: evaluate some gate shards first, and drop a candidate that scores below the best by more than margin",
        },
      ),
    ),
    file_suffix: Type.Optional(
      Type.String({
        pattern: "^\\.[A-Za-z0-9_+-]{1,20}$",
        description: "a suffix such as .c, for the candidate's file under a Python evaluator",
      }),
    ),
    requirements: Type.Optional(
      Type.Array(
        Type.String({
          pattern: REQUIREMENT_PATTERN.source,
          maxLength: 300,
          description: "a package's name with any version range, such as numpy>=1.24,<3",
        }),
        { maxItems: 200, description: "custom_script: like packages, but with version ranges" },
      ),
    ),
    memory_mb: Type.Integer({
      minimum: 16,
      maximum: 1_048_576,
      default: defaults.memory_mb,
      description: "MiB for each evaluation",
    }),
    timeout_factor: Type.Optional(
      Type.Number({
        minimum: 1,
        description: `repository: limits each command to this multiple of the seed's time. ${DEFAULTS.repository.timeout_factor} unless candidate_timeout_seconds is set`,
      }),
    ),
    exclusive: Type.Boolean({
      default: defaults.exclusive,
      description: "Run each evaluation with no other evaluation on the machine",
    }),
    isolation: Type.Optional(
      OneOf([...ISOLATION_MODES], {
        description:
          "The strictest isolation mode to try: stateful if candidates need state that the seed does not",
      }),
    ),

    minimal_patch: Type.Optional(
      Type.Boolean({
        description:
          "Revert the best node's hunks that neither its gain nor its checks need. Defaults to true only for a task directory",
      }),
    ),
    minimization_evaluations: Type.Optional(
      Type.Integer({ minimum: 1, description: "Defaults to 100, or 500 if the metric is noisy" }),
    ),
    minimization_seconds: Positive("Defaults to a quarter of the search's time, and at least 60"),
    verify_seconds: Type.Optional(
      Type.Number({
        minimum: 0,
        maximum: 86_400,
        description: `Budget: seconds for verifying a gain in a noisy metric. Defaults to ${defaults.verify_seconds}`,
      }),
    ),
    max_tokens: Positive("Budget: model tokens, over the whole run"),
    max_cents: Positive("Budget: cents, by the endpoints' prices"),
    max_seconds: Positive("Budget: seconds of running, over all resumes"),
    target_score: Type.Optional(Type.Number({ description: "End once the best score reaches this" })),
    patience: Type.Optional(
      Type.Integer({ minimum: 1, description: "End after this many nodes in a row without a new best" }),
    ),
    convergence: Type.Optional(
      Type.Object(
        { window: Type.Integer({ minimum: 1 }), threshold: Type.Number() },
        {
          additionalProperties: false,
          description: "End after window valid nodes in a row that improve the score by less than threshold",
        },
      ),
    ),

    staleness: Type.Optional(Type.Unknown({ description: "Accepted; has no effect" })),
    async_ratio: Type.Optional(Type.Unknown({ description: "Accepted; has no effect" })),
  },
  { additionalProperties: false, default: {} },
);
export type RunOptions = Static<typeof RunOptions>;
