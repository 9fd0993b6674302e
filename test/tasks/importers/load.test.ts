import { join } from "node:path";
import { expect, test } from "vitest";
import { loadTask } from "../../../src/tasks/task.js";
import { createTempDirectory } from "../../support/service.js";
import { ECHO_TASK } from "../importers-support.js";

const loadFiles = (files, flags = {}) =>
  loadTask(createTempDirectory({ ...ECHO_TASK, ...files }), createTempDirectory(), flags);

test("a config's keys become options, and the rest are listed once", async () => {
  const { plan, request, importer } = await loadFiles({
    "config.yaml": `max_iterations: 7
random_seed: 42
checkpoint_interval: 10
diff_based_evolution: off
early_stopping_patience: 5
log_dir: null
llm: {temperature: 0.5, max_tokens: 900, top_p: 0.9, models: [{name: a, top_p: 1}]}
prompt: {system_message: Go., num_top_programs: 3}
database: {num_islands: 2, feature_dimensions: [x, y], feature_bins: {x: 3}}
evaluator: {timeout: 20, parallel_evaluations: 6}
evolution_trace: {enabled: true, format: jsonl}
`,
  });
  expect(plan).toMatchObject({ engine: "openevolve", expansions: 7, workers: 6 });
  expect(plan.options).toMatchObject({
    seed: 42,
    edit: "rewrite",
    convergence: { window: 5, threshold: 0.001 },
    temperature: 0.5,
    islands: 2,
  });
  expect(plan.options.feature_dimensions).toEqual(["x", "y"]);
  expect(request).toMatchObject({
    statement: "Go.",
    max_tokens_per_call: 900,
    candidate_timeout_seconds: 20,
  });
  expect(importer.notes).toEqual([
    "Ignored in config.yaml: checkpoint_interval, llm.top_p, llm.models.0.top_p, prompt.num_top_programs, database.feature_bins, evolution_trace.",
  ]);
});

test.each([
  ["evaluator:\n  timeout: soon\n", "config.yaml: evaluator.timeout is invalid: expected number"],
  ["a: 1\nb: [\n", "config.yaml:3"],
  ["- a\n", "key: value"],
  ["llm:\n  models:\n    - weight: 1\n", "llm.models.0.name is required"],
])("an error in a config names its key or line: %j", async (config, message) => {
  await expect(loadFiles({ "config.yaml": config })).rejects.toThrow(message);
});

test("requirements and well-known imports are provisioned, and other imports are named but never guessed", async () => {
  const { plan, importer } = await loadFiles({
    "requirements.txt": `# tools
numpy >= 1.20, <3  # arrays
Tqdm[notebook]~=4.0
tomli; python_version < "3.11"
openevolve
-e git+https://user:password@example.invalid/x.git
other @ https://example.invalid/other.whl
`,
    "evaluator.py": `import json, tqdm, scipy, mystery
from openevolve.evaluation_result import EvaluationResult
from tools import reading
`,
    "tools/reading.py": "import yaml\n",
    "visualize.py": "import matplotlib\n",
  });
  expect(plan.options.requirements).toEqual([
    "numpy>=1.20,<3",
    "Tqdm[notebook]~=4.0",
    'tomli; python_version < "3.11"',
    "pyyaml",
  ]);
  expect(importer.notes[0]).toMatch(/line 6, 7\.$/);
  expect(importer.notes[1]).toMatch(/^The task imports mystery, for .*requirements\.txt\.$/);
});

test("a config enters the sandbox only if the task's code names it, and then without its key", async () => {
  const config = { "config.yaml": "llm: {api_key: sk-literal, top_p: 0.25}\n" };
  const [unread, read] = [
    await loadFiles(config),
    await loadFiles({ ...config, "evaluator.py": 'open("config.yaml")\n' }),
  ];
  expect(read.omit.some((path) => path.endsWith("config.yaml"))).toBe(true);
  expect([unread, read].map(({ request }) => request.script.includes("top_p: 0.25"))).toEqual([false, true]);
  expect(read.request.script).not.toContain("sk-literal");
});

test("a system message may be a template", async () => {
  const files = {
    "config.yaml": "prompt: {template_dir: prompts}\n",
    "prompts/system_message.txt": "Pack them.",
  };
  expect((await loadFiles(files)).request.statement).toBe("Pack them.");
});

test("a directory in neither format, or a missing file, is rejected by name", async () => {
  const directory = createTempDirectory({ "initial_program.py": "" });
  await expect(loadTask(directory, directory)).rejects.toThrow(/evolve\.yaml.*evaluator\.py.*evaluate\.py/);
  await expect(
    loadTask(join(directory, "initial_program.py"), directory, { evaluator: "nowhere.py" }),
  ).rejects.toThrow(/There is no file .*nowhere\.py/);
});

test("YAML that only PyYAML loads is read as PyYAML reads it", async () => {
  const { request, plan } = await loadFiles({
    "config.yaml": `max_iterations: 1_000
prompt:
  system_message: "
  Pack: them

    - tightly"
database:
  feature_dimensions: [
  x,
  y
]
evaluator: {timeout: 360000}
llm: {reasoning_effort: minimal}
`,
  });
  expect(request).toMatchObject({
    statement: " Pack: them\n- tightly",
    candidate_timeout_seconds: 86_400,
    thinking_effort: "minimal",
  });
  expect(plan).toMatchObject({ expansions: 1000, options: { feature_dimensions: ["x", "y"] } });
  await expect(loadFiles({ "config.yaml": 'a: 1\nb: "open\nc: 2\n' })).rejects.toThrow(
    /config.yaml:\d: Missing closing/,
  );
});

test.each([
  ["database: {exploitation_ratio: 0.5, num_islands: 2}", "database.exploitation_ratio"],
  ["llm: {reasoning_effort: turbo}", "llm.reasoning_effort"],
  ["max_code_length: 5", "max_code_length"],
  [
    "early_stopping_patience: 3\nearly_stopping_metric: speed",
    "early_stopping_patience, early_stopping_metric",
  ],
  ["prompt: {template_dir: prompts, system_message: Go.}", "prompt.template_dir"],
  ["prompt: {template_dir: prompts}", "diff_user.txt"],
])("a setting without its own tool's meaning is listed as ignored: %j", async (config, ignored) => {
  const templates = { "prompts/diff_user.txt": "", "prompts/system_message.txt": "Go." };
  const { importer } = await loadFiles({ "config.yaml": config, ...templates });
  expect(importer.notes[0]).toMatch(new RegExp(`^Ignored in \\S+: ${ignored}\\.$`));
});

const SHINKA_TASK = { "initial.py": "", "evaluate.py": "" };

test.each([
  [{ ...SHINKA_TASK, "shinka.yaml": "evo_config: {max_api_costs: 3.5}" }, 350],
  [{ ...SHINKA_TASK, "shinka.yaml": "max_api_costs: 2" }, 200],
  [{ ...SHINKA_TASK, "shinka.yaml": "# CR only\revo:\r  max_api_costs:\u00a02\r" }, 200],
  [{ ...SHINKA_TASK, "shinka.yaml": "evo: {max_api_costs: null}" }, undefined],
  [{ ...SHINKA_TASK, "shinka_a.yaml": "  max_api_costs: 20.0", "shinka_b.yaml": "  max_api_costs: 5" }, 500],
  [{ ...SHINKA_TASK, "run_evo.py": "# max_api_costs=1\nEvolutionConfig(max_api_costs=4.0)" }, 400],
  [
    { ...ECHO_TASK, "config.yaml": "max_iterations: 10\nllm: {models: [{name: a, max_budget_usd: 0.5}]}" },
    500,
  ],
])("a spending cap becomes the run's budget: %#", async (files, expectedCents) => {
  const { plan } = await loadTask(createTempDirectory(files), createTempDirectory());
  expect(plan.options.max_cents).toBe(expectedCents);
});
