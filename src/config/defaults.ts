// The defaults of a run, under the request's field names. The schemas in contract/ publish them, so this
// module imports nothing. An engine's options are in its definition, unless they differ between profiles.

/** The largest `c_puct` that matches 0 on every problem of bench/tuner.ts. Unlike 0, it leaves a stalled best node in the end. */
const GREEDY_C_PUCT = 0.01;

export const DEFAULTS = {
  /** For a request to a service. */
  controlPlane: {
    algorithm: "puct",
    expansions: 6,
    workers: 1,
    language: "python",
    candidate_timeout_seconds: 60,
    max_tokens_per_call: 16_000,
    seed: 0,
    proposer: "model",
    repair_attempts: 2,
    repair_seed: "never",
    max_code_length: 200_000,
    compact_events: false,
    edit: "auto",
    drafts: 0,
    ideas: 0,
    tune_time_ratio: 0,
    crossover_ratio: 0,
    tune_ratio: 0,
    strategy: "auto",
    /** By proposer. 1 is the value in the PUCT paper. */
    c_puct: { model: 1, tuner: GREEDY_C_PUCT },
    completion_timeout: 900,
    outage_timeout: 1800,
    retry_backoff: 1,
    cascade_margin: 0.1,
    memory_mb: 2048,
    exclusive: false,
    verify_seconds: 60,
  },
  /** With a model, for `search()` and for a task directory. These override `controlPlane`. */
  search: { maxDrafts: 8, expansionsPerDraft: 10, ideas: 3, tune_time_ratio: 1 },
  /** For a task directory, as `evolve run` searches it. These override `controlPlane`. */
  task: {
    expansions: 100,
    /** With a model. The tuner has one worker for each evaluation slot. */
    workers: 4,
    c_puct: GREEDY_C_PUCT,
    compact_events: true,
    repair_seed: "auto",
    minimal_patch: true,
  },
  /** For coding agents. `expansions` and `workers` override `task` if no model shares the run. */
  agents: { timeout_seconds: 900, max_tool_calls: 100, share: 0.25, expansions: 20, workers: 2 },
  /** For `repository` scoring. `timeout_factor` applies only to a request without `candidate_timeout_seconds`. */
  repository: {
    memory_mb: 8192,
    max_code_length: 10_000_000,
    candidate_timeout_seconds: 3600,
    timeout_factor: 10,
  },
} as const;
