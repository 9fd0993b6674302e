/** Every field as the control plane sends it, the unused ones empty. */
export function createControlPlaneRequest(fields) {
  return {
    algorithm: "puct",
    engine: "",
    expansions: 2,
    workers: 1,
    statement: "Make it better.",
    baseline_code: "",
    baseline_score: null,
    scorecard_hash: "card-1",
    script: "",
    rubric: "",
    source_material: "",
    dataset_dir: "",
    workspace_dir: "",
    llm: {},
    judge: {},
    candidate_timeout_seconds: 60,
    max_tokens_per_call: 16_000,
    thinking: "",
    thinking_effort: "",
    packages: [],
    sandbox: { backend: "bwrap", bwrap_path: "/usr/bin/bwrap", disable_userns: true, proc_mode: "mount" },
    resume_from_sequence: 0,
    options: {},
    ...fields,
  };
}

export function createCriterion(measure, fields = {}) {
  return {
    id: "score",
    name: "Score",
    direction: "maximize",
    weight: 1,
    normalize: { kind: "identity" },
    measure,
    ...fields,
  };
}

export function createScorecard(criteria, fields = {}) {
  return {
    schemaVersion: 1,
    hash: "card-1",
    aggregate: "weighted_sum",
    solvedThreshold: 0.999,
    criteria,
    constraints: [],
    confirmedAt: "2027-01-01T00:00:00Z",
    derivedFrom: { draftRunId: "draft" },
    ...fields,
  };
}

export function createSplit(rolloutShards, gateShards, testShards) {
  return { rolloutShards, gateShards, testShards, shardRows: 0, trainRows: null, seed: 0 };
}

export function createScriptScorecard(shards, fields = {}) {
  return createScorecard(
    [createCriterion({ kind: "custom_script", scriptCas: "sha256:0", split: shards })],
    fields,
  );
}

/** The score is what the candidate's `value` returns for the cases. */
export const TASKS = {
  python: {
    language: "python",
    script: `"""Define value(cases)."""
import json, os
import candidate
cases = [int(case) for case in os.environ["SCIENCE_AGENT_SHARDS"].split(",")]
result = {"valid": True, "metrics": {"score": candidate.value(cases)}}
with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as file:
    json.dump(result, file)
`,
    program: (expression) => `def value(cases):\n    return ${expression}\n`,
  },
  javascript: {
    language: "javascript",
    script: `// Export value(cases).
export default (candidate, cases) => ({ valid: true, metrics: { score: candidate.value(cases) } });
`,
    program: (expression) => `export function value(cases) {\n  return ${expression};\n}\n`,
  },
};

/** A script search whose seed scores 0.1, with no repairs unless they are asked for. */
export function createScriptRequest(language, { options, ...fields } = {}) {
  const { script, program } = TASKS[language];
  return {
    language,
    script,
    baseline_code: program(0.1),
    ...fields,
    options: { repair_attempts: 0, ...options },
  };
}
