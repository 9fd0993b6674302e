import { describe, expect, test } from "vitest";
import {
  createControlPlaneRequest,
  createCriterion,
  createScorecard,
  createScriptScorecard,
  createSplit,
  TASKS,
} from "../support/requests.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();
const HOLLOW = "every function returns nothing";
const SENTENCE = "one empty sentence";

async function probe(fields) {
  const response = await service.post("/probe", createControlPlaneRequest(fields));
  const body = await response.json();
  return response.ok ? body : { status: response.status, ...body.detail };
}

const refused = (message) => ({ status: 400, code: "probe_failed", message: expect.stringMatching(message) });

/** Evaluators whose score is the candidate's value, or `fallback` if that is nothing. */
const LENIENT = {
  python: (fallback) => TASKS.python.script.replace("value(cases)}", `value(cases) or ${fallback}}`),
  javascript: (fallback) =>
    TASKS.javascript.script.replace("value(cases) }", `value(cases) ?? ${fallback} }`),
};

describe.each(["python", "javascript"])("a %s script", (language) => {
  const { program, script } = TASKS[language];
  const card = createScriptScorecard(createSplit(2, 3, 3));
  const measure = card.criteria[0].measure;
  const ask = (seed, fallback, fields = {}) =>
    probe({
      language,
      baseline_code: program(seed),
      script: LENIENT[language](fallback),
      scorecard: card,
      ...fields,
    });

  test.each([
    ["worse", 0.6, 0.1, { baseline: 0.6, worsened: 0.1, flat: false }],
    ["equal, unlike another constant", 0.6, 0.6, { baseline: 0.6, worsened: 0.6, flat: false }],
    ["better", 0.6, 0.7, { baseline: 0.6, worsened: 0.7, flat: true }],
    ["worse on a tiny scale", 2e-12, 1e-12, { baseline: 2e-12, worsened: 1e-12, flat: false }],
    ["worse only before clipping", -1, -5, { baseline: 0, worsened: 0, flat: false }],
    ["invalid", 0.6, '"none"', { baseline: 0.6, worsened: null, flat: false }],
    ["fatal to the evaluator", 0.6, "missing", { baseline: 0.6, worsened: null, flat: false }],
  ])("answers for a damaged copy that is %s", async (_, seed, fallback, answer) => {
    expect(await ask(seed, fallback)).toEqual({ ...answer, label: HOLLOW });
  });

  test.each([
    [0.6, { flat: true }],
    [0, { flat: false, note: expect.stringMatching(/both score 0/) }],
  ])("answers for an evaluator that gives every program %s", async (score, answer) => {
    const constantScript = script.replace("candidate.value(cases)", String(score));
    expect(await ask(0.6, 0.1, { script: constantScript })).toEqual({
      baseline: score,
      worsened: score,
      label: HOLLOW,
      ...answer,
    });
  });

  test("answers in the units of a raw, minimised score", async () => {
    const raw = createCriterion(measure, { direction: "minimize", normalize: { kind: "raw" } });
    const answer = await ask(1200, 9000, { scorecard: createScorecard([raw]) });
    expect(answer).toMatchObject({ baseline: -1200, worsened: -9000, flat: false });
  });

  test("takes a broken constraint for invalid, in the damaged copy and in the seed", async () => {
    const constraints = [{ id: "floor", criterionId: "score", op: ">", value: 0.5 }];
    const fields = { scorecard: { ...card, constraints } };
    expect(await ask(0.6, 0.1, fields)).toMatchObject({ worsened: null, flat: false });
    expect(await ask(0.4, 0.1, fields)).toEqual(refused(/seed is invalid.*"floor"/));
  });

  test.each([
    ["inputs that don't load", { workspace_dir: "/tmp/no-such-workspace" }, /no-such-workspace/],
    ["a blank seed", { baseline_code: " \n" }, /seed is blank/],
    [
      "a seed that fails",
      { baseline_code: program("missing") },
      /seed can't be scored: \w+Error at candidate/,
    ],
    ["an evaluator that fails", { script: `${script}\n)` }, /seed can't be scored: SyntaxError/],
    ["a solved task", { baseline_code: program(0.999) }, /already scores 0.999.*solvedThreshold/],
  ])("refuses %s", async (_, fields, message) => {
    expect(await ask(0.6, 0.1, fields)).toEqual(refused(message));
  });
});

test("refuses an evaluator that gives the seed's score to a candidate that raises on import", async () => {
  const script = LENIENT.python(0.1).replace(
    "import candidate\n",
    "try:\n    import candidate\nexcept Exception:\n    class candidate:\n        value = lambda cases: 0.6\n",
  );
  const answer = await probe({ script, baseline_code: TASKS.python.program(0.6) });
  expect(answer).toEqual(refused(/raises on import scores like the seed/));
});

test("a criterion far past its clip does not hide the damage to another", async () => {
  const { measure } = createScriptScorecard(createSplit(0, 1, 0)).criteria[0];
  const answer = await probe({
    language: "javascript",
    baseline_code: TASKS.javascript.program(0.5),
    script: `export default ({ value }) => ({ valid: true, metrics: { score: value() ?? 0, speed: value() ? 2 : 900 } });`,
    scorecard: createScorecard([createCriterion(measure), createCriterion(measure, { id: "speed" })]),
  });
  expect(answer).toMatchObject({ baseline: 0.75, worsened: 0.5, flat: false });
});

test("prose that a script reads is replaced by one empty sentence", async () => {
  const script = `import json
text = open("candidate.py").read()
print(json.dumps({"valid": True, "metrics": {"score": text.count("water") / 4}}))`;
  const answer = await probe({ script, baseline_code: "The water is off. Store water.\n" });
  expect(answer).toEqual({ baseline: 0.5, worsened: 0, flat: false, label: SENTENCE });
});

describe("a judge", () => {
  /** The seed gets these replies in turn. */
  async function ask(seedReplies, damagedReply, fields = {}) {
    let turn = 0;
    const judge = await startMockModel(({ prompt }) =>
      prompt.includes("A draft.") ? seedReplies[turn++ % seedReplies.length] : damagedReply,
    );
    return probe({
      baseline_code: "A draft.",
      rubric: "Reward plain words.",
      judge: judge.llm,
      scorecard: createScorecard([createCriterion({ kind: "llm_judge", split: createSplit(1, 1, 1) })]),
      options: { model_retries: 0 },
      ...fields,
    });
  }

  test.each([
    ["steady and worse", ["6"], "1", { baseline: 0.6, worsened: 0.1, flat: false }],
    ["steady and equal", ["6"], "6", { baseline: 0.6, worsened: 0.6, flat: true }],
    ["noisy, and far worse", ["6", "7"], "1", { baseline: 0.7, worsened: 0.1, flat: false }],
    ["noisy, and worse within the noise", ["5", "7"], "6", { baseline: 0.7, worsened: 0.6, flat: true }],
    ["noisy, and worse by just the noise", ["7", "8"], "7", { baseline: 0.8, worsened: 0.7, flat: true }],
    ["unreadable for the damage", ["6"], "No text.", { baseline: 0.6, worsened: null, flat: false }],
  ])("answers when it is %s", async (_, seed, damaged, answer) => {
    expect(await ask(seed, damaged)).toEqual({ ...answer, label: SENTENCE });
  });

  test.each([
    ["noise of over half the damage", ["5", "7"], "4", {}, /varies by 0.2 .* lowers the score by only 0.3/],
    ["noise of just half the damage", ["5", "7"], "3", {}, /varies by 0.2 .* lowers the score by only 0.4/],
    ["a solved task", ["10"], "1", {}, /solvedThreshold/],
    ["an unreadable judge", ["Fine."], "1", {}, /seed can't be scored: Too few/],
    ["an outage at the damaged copy", ["6"], { status: 503 }, {}, /could not finish.*HTTP 503/s],
    ["a refused token", [{ status: 403 }], "1", {}, /judge failed.*HTTP 403/],
    ["no rubric", ["6"], "1", { rubric: "" }, /no rubric/],
    ["no judge", ["6"], "1", { judge: {} }, /no judge/],
  ])("refuses %s", async (_, seed, damaged, fields, message) => {
    expect(await ask(seed, damaged, fields)).toEqual(refused(message));
  });
});
