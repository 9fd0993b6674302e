import { expect, test } from "vitest";
import { formatCents } from "../../src/cli/format.js";
import { startMockModel } from "../support/service.js";
import { createCliFixture } from "./support.js";

const createTask = (yaml = "") =>
  createCliFixture({
    "task/seed.js": "export const value = 1;\n",
    "task/evaluator.js":
      "export default (candidate) => ({ valid: true, metrics: { score: candidate.value } });\n",
    "task/evolve.yaml": `seed: seed.js\nevaluator: evaluator.js\nworkers: 1\n${yaml}\n`,
  });

/** Answers with a diff that increments the value. At gpt-4o's price, each call costs 3.5 cents. */
function respondWithDiff({ prompt }) {
  const value = Number(/value = (\d+)/.exec(prompt)[1]);
  const content = `Add one.\n\n@@ -4,9 +4,2 @@\n-export const value = ${value};\n+export const value = ${value + 1};\n`;
  const usage = { prompt_tokens: 10_000, completion_tokens: 1000, total_tokens: 11_000 };
  return { body: { choices: [{ message: { content }, finish_reason: "stop" }], usage } };
}

test("flags override the file, a known model is priced and limited, and the file's host gets no key", async () => {
  const { url, requests } = await startMockModel(respondWithDiff);
  const { run } = createTask(
    `model: gpt-4o\nbase_url: ${url}\ntemperature: 1\nmax_cost: $9\nreasoning_effort: low\noptions: { drafts: 0 }`,
  );
  const { code, stdout } = await run(
    "run task --no-probe --max-cost 10c --temperature 0.2 --reasoning-effort minimal --max-tokens-per-call 64k",
    { env: { OPENAI_API_KEY: "user-key", OPENAI_BASE_URL: undefined, OPENAI_API_BASE: undefined } },
  );
  expect(requests).toHaveLength(3);
  expect(requests[0].body).toMatchObject({
    temperature: 0.2,
    reasoning_effort: "minimal",
    max_tokens: 16_384,
  });
  expect(requests[0].headers.authorization).toBeUndefined();
  expect(stdout).toMatch(/Model: gpt-4o at .*with no key.*--trust-host 127\.0\.0\.1:\d+/);
  expect(stdout).toMatch(/3\/100 {2}best 4 .* \$0\.1[01] of \$0\.10/);
  expect(stdout).toMatch(/Cost: +\$0\.1[01] of \$0\.10, 33,000 tokens\n/);
  expect(stdout).toContain("raise --max-cost first");
  expect(code).toBe(0);

  const resumed = await run("run --resume --max-cost 0.12");
  expect(resumed.stdout).toContain("$0.14 of $0.12, 44,000 tokens");
  expect(requests[3].body).toMatchObject({ temperature: 0.2, reasoning_effort: "minimal" });
});

test("a cost budget on a model with no known price is rejected with the fix, before any call", async () => {
  const { url, requests } = await startMockModel(respondWithDiff);
  const { run } = createTask();
  const command = `run task --no-probe --model new --base-url ${url} --max-cost 1`;
  expect(await run(command)).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/the model new has no known one.*--price INPUT,OUTPUT/),
  });
  expect(requests).toEqual([]);
  expect((await run(`${command} --price 1,2 --max-tokens 20k`)).stdout).toMatch(
    /Cost: +\$0\.024 of \$1\.00, 22,000 tokens\n.*raise --max-tokens first/s,
  );
});

test("a small cost keeps two significant digits", () => {
  expect([0, 0.042, 5, 12.345, 123_456].map(formatCents)).toEqual([
    "$0.00",
    "$0.00042",
    "$0.05",
    "$0.12",
    "$1,234.56",
  ]);
});

test("the planner comes from the file or its flag, and a list gives several seeds", async () => {
  const { url, requests } = await startMockModel(({ prompt, index }) =>
    prompt.includes("Propose 3 ideas")
      ? "1. Negate it: Flip the sign."
      : `\`\`\`js\nexport const value = ${-index};\n\`\`\``,
  );
  const { run } = createCliFixture({
    "task/a.js": "export const value = 1;\n",
    "task/b.js": "export const value = 2;\n",
    "task/evaluator.js": "export default ({ value }) => ({ valid: true, metrics: { score: value } });\n",
    "task/evolve.yaml": "seed: [a.js, b.js]\nevaluator: evaluator.js\nplanner: filed\nworkers: 1\n",
  });
  const { stdout } = await run(`run task --no-probe --model cheap --base-url ${url} --expansions 12`);
  expect(stdout).toMatch(/#1 +2 +Seed 2\n/);
  expect(stdout).toContain("The planner (filed) proposes: Negate it.");
  expect(requests[0].prompt).toContain("draft 1 of 1");
  expect(requests.find(({ body }) => body.model === "filed").prompt).toContain("# Drafts\n- ");
  await run("run --resume --planner-model flagged --expansions 22");
  expect(requests.map(({ body }) => body.model).filter((model) => model !== "cheap")).toEqual([
    "filed",
    "flagged",
  ]);
});

test("a run that spends its budget on failures exits with 0, and ends by saying that all failed", async () => {
  const { url } = await startMockModel(["```js\nthrow new Error('broken');\n```"]);
  const { code, stdout } = await createTask().run(
    `run task --no-probe --model new --base-url ${url} --max-tokens 1`,
  );
  expect(stdout).toMatch(/No expansion gave a valid candidate\. .*\nbroken/);
  expect(stdout).toMatch(/\nEvery expansion failed \(1 of 1\)\..*\nEnded early \(max_tokens\)/);
  expect(code).toBe(0);
});
