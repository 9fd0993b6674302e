import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { createValueProgram, ECHO_TASK } from "../tasks/importers-support.js";
import { runInDirectory } from "./imported-tasks-shared.js";

const scoring = (score) => createValueProgram(`{"combined_score": ${score}}`);
const getBaseUrl = ({ url }) => url.replace("/chat/completions", "");
test("takes OpenEvolve's command line, saves the true best, and resumes", async () => {
  const model = await startMockModel([3, 9, 4, 11].map((score) => formatFencedResponse(scoring(score))));
  const directory = createTempDirectory({
    ...ECHO_TASK,
    "settings.yaml": `max_iterations: 50
checkpoint_interval: 5
llm: {api_base: "${getBaseUrl(model)}", api_key: "\${TASK_KEY}", primary_model: big}
evaluator: {parallel_evaluations: 1}
`,
  });
  const command = "run initial_program.py evaluator.py --config settings.yaml --output out --log-level INFO";
  const best = () => readFileSync(join(directory, "out/best/best_program.py"), "utf8");
  const { code, stdout, stderr } = await runInDirectory(directory, `${command} --iterations 3`, {
    TASK_KEY: "task-key",
  });
  expect([code, best()]).toEqual([0, scoring(9)]);
  expect(stderr.match(/checkpoint_interval/g).length).toBe(1);
  expect(stdout + stderr).not.toContain("task-key");
  expect(model.requests.map(({ body, headers }) => [body.model, headers.authorization])).toEqual(
    Array(3).fill(["big", "Bearer task-key"]),
  );

  await runInDirectory(directory, `${command} -i 4 --resume`, { TASK_KEY: "task-key" });
  expect([model.requests.length, best()]).toEqual([4, scoring(11)]);
  expect((await runInDirectory(directory, command)).stderr).toContain("TASK_KEY, which is not set");
});

test("only warns of a flat scoring, and --tuner ignores the configured models", async () => {
  const directory = createTempDirectory({
    ...ECHO_TASK,
    "evaluator.py": 'def evaluate(path):\n    return {"combined_score": 0.5}\n',
    "config.yaml": "llm: {primary_model: big, provider: claude_code}\n",
  });
  const { code, stderr } = await runInDirectory(directory, "run . -i 2 --tuner");
  expect([code, stderr]).toEqual([0, expect.stringContaining("warn: The scoring is flat")]);
});

describe("a key", () => {
  const collectSentKeys = async (configFor, flagsFor, envFor = () => ({})) => {
    const models = [
      await startMockModel([formatFencedResponse(scoring(1))]),
      await startMockModel([formatFencedResponse(scoring(2))]),
    ];
    const bases = models.map(getBaseUrl);
    const directory = createTempDirectory({ ...ECHO_TASK, "config.yaml": configFor(...bases) });
    const env = { OPENAI_API_KEY: "env-key", ...envFor(...bases) };
    await runInDirectory(directory, `run . -i 6 --workers 1 --no-probe ${flagsFor(...bases)}`.trim(), env);
    return models.map(({ requests }) => [...new Set(requests.map(({ headers }) => headers.authorization))]);
  };

  test("from the config does not follow a model to another host", async () => {
    const config = (a, b) =>
      `llm: {api_base: "${a}", api_key: own, models: [{name: a}, {name: b, api_base: "${b}"}]}`;
    expect(await collectSentKeys(config, () => "")).toEqual([["Bearer own"], [undefined]]);
  });

  test("from the config does not follow --api-base", async () => {
    const config = (a) => `llm: {api_base: "${a}", api_key: own, primary_model: a}`;
    expect(await collectSentKeys(config, (_, b) => `--api-base ${b}`)).toEqual([[], ["Bearer env-key"]]);
  });

  test("that goes with OPENAI_BASE_URL is not sent to the config's base", async () => {
    const config = (a) => `llm: {api_base: "${a}", primary_model: a}`;
    expect(await collectSentKeys(config, () => "")).toEqual([["Bearer env-key"], []]);
    expect(
      await collectSentKeys(
        config,
        () => "",
        (_, b) => ({ OPENAI_BASE_URL: b }),
      ),
    ).toEqual([[undefined], []]);
  });
});

describe("a native task", () => {
  const NATIVE = {
    "evolve.yaml": "seed: seed.js\nevaluator: evaluator.js\n",
    "seed.js": "export const score = 1;\n",
    "evaluator.js": "export default ({ score }) => ({ valid: true, metrics: { score } });\n",
  };
  const reply = (index) => formatFencedResponse(`export const score = ${index + 2};\n`);

  test("takes several models", async () => {
    const model = await startMockModel(({ index }) => reply(index));
    await runInDirectory(
      createTempDirectory(NATIVE),
      `run . --expansions 8 --model a --model b --base-url ${getBaseUrl(model)}`,
    );
    expect(new Set(model.requests.map(({ body }) => body.model))).toEqual(new Set(["a", "b"]));
  });

  test("takes Anthropic's API, with Anthropic's key alone", async () => {
    const usage = { input_tokens: 1, output_tokens: 1 };
    const body = {
      type: "message",
      content: [{ type: "text", text: reply(0) }],
      stop_reason: "end_turn",
      usage,
    };
    const model = await startMockModel([{ body }]);
    const ANTHROPIC_BASE_URL = new URL(model.url).origin;
    const env = { ANTHROPIC_BASE_URL, ANTHROPIC_API_KEY: "anthropic-key", OPENAI_API_KEY: "openai-key" };
    const { stdout } = await runInDirectory(
      createTempDirectory(NATIVE),
      "run . --expansions 1 --model m --api anthropic",
      env,
    );
    expect(stdout).toContain("1 → 2");
    expect(JSON.stringify(model.requests[0].headers)).toContain("anthropic-key");
    expect(JSON.stringify(model.requests)).not.toContain("openai-key");
  });
});
