import { type Static, Type } from "@sinclair/typebox";
import { DEFAULTS } from "../config/defaults.js";
import { listAlgorithmNames } from "../engines/registry.js";
import { LANGUAGES } from "../languages/registry.js";
import { REASONING_EFFORTS } from "../models/providers/provider.js";
import { PROVIDER_NAMES } from "../models/providers/registry.js";
import { OneOf, ResourceName, Sha256 } from "./primitives.js";
import { RunOptions } from "./run-options.js";
import { Scorecard } from "./scorecard.js";

const defaults = DEFAULTS.controlPlane;

export const ALGORITHMS = listAlgorithmNames();
export const ENGINES = [...ALGORITHMS, "stub"] as const;

export const SearchId = Type.String({
  pattern: "^[A-Za-z0-9_-]{1,200}$",
  description: "1 to 200 letters, digits, hyphens or underscores",
});

export const Endpoint = Type.Object({
  url: Type.String({ pattern: "^https?://\\S+$", description: "an absolute http or https URL" }),
  token: Type.Optional(Type.String({ pattern: "^[ -~]+$", description: "printable ASCII on one line" })),
  model: Type.Optional(Type.String()),
  api: Type.Optional(OneOf(PROVIDER_NAMES)),
  headers: Type.Optional(
    Type.Record(
      Type.String(),
      Type.String({ pattern: "^[ -~]*$", description: "printable ASCII on one line" }),
      { maxProperties: 100, description: "Additional HTTP headers" },
    ),
  ),
  stream: Type.Optional(Type.Boolean({ description: "Defaults to true if model or api is set" })),
  reasoning_effort: Type.Optional(
    OneOf(REASONING_EFFORTS, { description: "Replaces the request's thinking and thinking_effort" }),
  ),
  max_output_tokens: Type.Optional(
    Type.Integer({ minimum: 1, description: "The model's own limit, which caps max_tokens_per_call" }),
  ),
  context_tokens: Type.Optional(
    Type.Integer({
      minimum: 1024,
      description: "The model's context size, to which a repository's prompts are fitted",
    }),
  ),
  price: Type.Optional(
    Type.Object(
      {
        input: Type.Number({ minimum: 0 }),
        output: Type.Number({ minimum: 0 }),
        cache_read: Type.Optional(Type.Number({ minimum: 0, description: "Defaults to input" })),
        cache_write: Type.Optional(Type.Number({ minimum: 0, description: "Defaults to 1.25 × input" })),
      },
      { additionalProperties: false, description: "US dollars for a million tokens" },
    ),
  ),
  weight: Type.Optional(
    Type.Number({
      exclusiveMinimum: 0,
      description: "In a list: the endpoint's initial share of the calls",
    }),
  ),
});
export type Endpoint = Static<typeof Endpoint>;

const AgentSelection = Type.Object(
  {
    names: Type.Array(Type.String({ minLength: 1, maxLength: 200 }), {
      minItems: 1,
      maxItems: 32,
      description: "Agents that the service's operator defined with --agent",
    }),
    timeout_seconds: Type.Optional(
      Type.Number({
        exclusiveMinimum: 0,
        maximum: 86_400,
        description: `For one session. Defaults to ${DEFAULTS.agents.timeout_seconds}`,
      }),
    ),
    max_tool_calls: Type.Optional(
      Type.Integer({
        minimum: 1,
        description: `For one session. Defaults to ${DEFAULTS.agents.max_tool_calls}`,
      }),
    ),
    share: Type.Optional(
      Type.Number({
        minimum: 0,
        maximum: 1,
        description: `With llm: the agents' share of the expansions. Defaults to ${DEFAULTS.agents.share}`,
      }),
    ),
    hidden: Type.Optional(
      Type.Array(Type.String({ minLength: 1, maxLength: 1024 }), {
        maxItems: 1000,
        description: "Paths and globs of a repository that an agent's copy omits, such as held-out cases",
      }),
    ),
    price: Endpoint.properties.price,
  },
  { additionalProperties: false, description: "Coding agents that propose candidates" },
);

export const PackageSpec = Type.String({
  pattern: "^[A-Za-z][A-Za-z0-9._-]{0,63}(==[A-Za-z0-9][A-Za-z0-9.!+_-]{0,63}(\\.\\*)?)?$",
  description: "a package's name, or name==version",
});

export const ScoreMetric = Type.Object(
  {
    name: Type.String({ maxLength: 200 }),
    direction: OneOf(["maximize", "minimize"]),
    unit: Type.Optional(Type.String({ maxLength: 40 })),
  },
  { description: "What scores measure, for display. Under minimize, a score is the metric's negative" },
);
export type ScoreMetric = Static<typeof ScoreMetric>;

export const TaskFiles = Type.Object(
  {
    seed: Type.String({ description: "The seed's path, which distinguishes tasks of the same name" }),
    directory: Type.Optional(Type.String({ description: "The task's directory, to which patches apply" })),
    omit: Type.Array(Type.String(), {
      default: [],
      description: "Task files that are excluded from workspace_dir",
    }),
    outputs: Type.Array(Type.String(), {
      default: [],
      description: "Result files, also excluded from workspace_dir",
    }),
    hashes: Type.Optional(
      Type.Record(Type.String(), Type.String(), {
        description: "The SHA-256 of each file that defines the task, so that a rejected resume can name it",
      }),
    ),
    imported: Type.Boolean({ description: "Whether the task is another tool's, with no evolve.yaml" }),
    split_version: Type.Optional(
      Type.Integer({
        description: "How the task's CSV file was split. Absent for 0.1.0, which shuffled it.",
      }),
    ),
  },
  { description: "Set by evolve run and loadTask: the task's paths on the sender's machine" },
);
export type TaskFiles = Static<typeof TaskFiles>;

/** The static type is the request with defaults applied. A client sends a `SearchRequest`. */
export const RunRequest = Type.Object({
  search_id: Type.Optional(SearchId),
  algorithm: OneOf(ALGORITHMS, { default: defaults.algorithm }),
  engine: Type.Optional(
    OneOf(ENGINES, { description: "Overrides algorithm. stub is a dry run that needs no model or sandbox" }),
  ),
  expansions: Type.Integer({
    minimum: 1,
    maximum: 1_000_000,
    default: defaults.expansions,
    description: "Candidates to try",
  }),
  workers: Type.Integer({
    minimum: 1,
    maximum: 256,
    default: defaults.workers,
    description: "Candidates in flight",
  }),
  language: OneOf(LANGUAGES, { default: defaults.language }),
  statement: Type.Optional(Type.String({ description: "The task in words" })),
  evaluator_description: Type.Optional(
    Type.String({ description: "Shown to the model after the script's docstring. It defines no score" }),
  ),
  baseline_code: Type.Optional(Type.String({ description: "The seed" })),
  additional_seeds: Type.Optional(
    Type.Array(Type.String({ pattern: "\\S", description: "a program that is not blank" }), {
      maxItems: 100,
      description: "More programs to start from. Each is scored in one expansion, with no model call",
    }),
  ),
  baseline_target: Type.Optional(ResourceName),
  baseline_score: Type.Optional(Type.Number({ description: "The stub engine's seed score" })),
  scorecard: Scorecard,
  scorecard_hash: Type.Optional(Type.String({ maxLength: 200, description: "Opaque; echoed" })),
  score_metric: Type.Optional(ScoreMetric),
  task_files: Type.Optional(TaskFiles),
  script: Type.Optional(Type.String({ description: "The evaluator" })),
  rubric: Type.Optional(Type.String({ description: "The judge's rubric" })),
  source_material: Type.Optional(Type.String({ description: "Text that only the judge sees" })),
  dataset_dir: Type.Optional(Type.String({ description: "A path as the service sees it" })),
  workspace_dir: Type.Optional(Type.String({ description: "A path as the service sees it" })),
  workspace_include: Type.Optional(
    Type.Array(Type.String({ minLength: 1, maxLength: 1024 }), {
      maxItems: 1000,
      description: "Credential files or directories to keep in the workspace, relative to its root",
    }),
  ),
  dataset_bundle: Type.Optional(Sha256),
  workspace_bundle: Type.Optional(Sha256),
  llm: Type.Optional(
    Type.Union([Endpoint, Type.Array(Endpoint, { minItems: 1, maxItems: 32 })], {
      description: "an endpoint, or a list of endpoints",
    }),
  ),
  agents: Type.Optional(AgentSelection),
  planner: Type.Optional(Endpoint),
  judge: Type.Optional(Endpoint),
  candidate_timeout_seconds: Type.Number({
    exclusiveMinimum: 0,
    maximum: 86_400,
    default: defaults.candidate_timeout_seconds,
    description: "Wall time of one evaluation, without queueing",
  }),
  max_tokens_per_call: Type.Integer({ minimum: 1, default: defaults.max_tokens_per_call }),
  thinking: Type.Optional(OneOf(["enabled", "disabled", "auto"])),
  thinking_effort: Type.Optional(OneOf(REASONING_EFFORTS)),
  packages: Type.Array(PackageSpec, {
    maxItems: 200,
    default: [],
    description: "Python packages, as name or name==version",
  }),
  sandbox: Type.Optional(Type.Object({}, { description: "Accepted; the service probes for itself" })),
  resume_from_sequence: Type.Integer({
    minimum: 0,
    maximum: Number.MAX_SAFE_INTEGER,
    default: 0,
    description: "The last sequence number received",
  }),
  detach: Type.Boolean({ default: false, description: "Let the run outlive its connection" }),
  options: RunOptions,
});
export type RunRequest = Static<typeof RunRequest>;

export const STOP_CAUSES = ["user", "disconnect", "wall_clock", "budget"] as const;
export type StopCause = (typeof STOP_CAUSES)[number];

export const StopRequest = Type.Object({
  cause: Type.Optional(Type.Unknown({ description: `${STOP_CAUSES.join(", ")}; any other means user` })),
  reason: Type.Optional(Type.String({ description: "Returned as stopReason" })),
  suspend: Type.Optional(
    Type.Boolean({ description: "Leave the expansions in flight for a resume, rather than cancel them" }),
  ),
  finish: Type.Optional(
    Type.Boolean({ description: "End only the search: its result is still minimized and verified" }),
  ),
});

/** A run request as a client writes it: a field with a default is optional. */
export type SearchRequest = WithOptionalDefaults<Partial<Omit<RunRequest, "options">>> & {
  options?: WithOptionalDefaults<Partial<RunOptions>>;
};

/** The nested fields that have a default. TypeBox's static types don't record defaults. */
type DefaultedKey =
  | ("schemaVersion" | "aggregate" | "constraints" | "weight" | "margin" | "frozen")
  | ("split" | "rolloutShards" | "gateShards" | "testShards" | "seed")
  | ("caseSplit" | "rolloutGroups" | "gateGroups" | "testGroups")
  | ("scale" | "min" | "max" | "samplesPerCandidate" | "varianceThreshold");

type WithOptionalDefaults<Value> = Value extends (infer Item)[]
  ? WithOptionalDefaults<Item>[]
  : Value extends object
    ? { [Key in keyof Value as Exclude<Key, DefaultedKey>]: WithOptionalDefaults<Value[Key]> } & {
        [Key in keyof Value as Extract<Key, DefaultedKey>]?: WithOptionalDefaults<Value[Key]>;
      }
    : Value;
