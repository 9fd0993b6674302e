import { expect, test } from "vitest";
import { createReleaseFixture } from "../releases/support.js";
import { createControlPlaneRequest, createScriptScorecard, createSplit } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();
const SEED = '{"lr": 0.1, "epochs": 3, "model": {"layers": [8, 4], "id": 9007199254740993}}\n';
const createEvaluator = (score) => `import json, os
config = json.load(open(os.environ["SCIENCE_AGENT_CANDIDATE"]))
with open(os.environ["SCIENCE_AGENT_RESULT"], "w") as file:
    json.dump({"valid": True, "metrics": {"score": ${score}}}, file)
`;
const createScorecard = (editable) =>
  createScriptScorecard(createSplit(0, 1, 2), { direction: { editable } });
const createRequest = (fields = {}) =>
  createControlPlaneRequest({
    baseline_code: SEED,
    script: createEvaluator('config["lr"] + (config["epochs"] - 3) / 10'),
    scorecard: createScorecard(["lr"]),
    options: { repair_attempts: 0 },
    ...fields,
  });

async function runSearch(candidates, fields = {}) {
  const model = await startMockModel(candidates.map((text) => formatFencedResponse(text)));
  const run = await service.run(createRequest({ llm: model.llm, expansions: candidates.length, ...fields }));
  return { ...run, prompts: model.requests.map(({ prompt }) => prompt) };
}

test("only a candidate that changes nothing but editable values is evaluated", async () => {
  const rejected = [
    [SEED.replace('"epochs": 3', '"epochs": 9'), 'changes "epochs"'],
    [SEED.replace("[8, 4]", "[4, 8]"), 'changes "model"'],
    [SEED.replace("993", "992"), 'changes "model"'],
    [SEED.replace('"epochs": 3', '"epochs": "3"'), 'changes "epochs"'],
    [SEED.replace('"lr"', '"rate"'), 'adds "rate" and removes "lr"'],
    [SEED.replace("{", '{"__proto__": 1, '), 'adds "__proto__"'],
    [SEED.replace("{", '{"\\u0065pochs": 9, '), 'Duplicate key "epochs"'],
    [SEED.replace("0.1", "NaN"), "not a valid JSON object"],
    [`[${SEED}]`, "not an object"],
  ];
  const reformatted = '{"model": {"id": 9007199254740993, "layers": [8,4]},\n "epochs": 30e-1, "lr": 0.5}';
  const { nodes, finished, prompts, log } = await runSearch([...rejected.map(([text]) => text), reformatted]);
  expect(nodes.map(({ score, error }) => score ?? error)).toEqual([
    ...rejected.map(([, reason]) => expect.stringContaining(reason)),
    0.5,
  ]);
  expect(finished).toMatchObject({ bestNodeIndex: rejected.length + 1, bestTestScore: 0.5 });
  expect(prompts[0]).toContain('Only the values of these top-level keys may change: "lr".');
  expect(log).not.toContain("ignored");
});

test("a repair is told which key changed", async () => {
  const { nodes, prompts } = await runSearch([SEED.replace("3", "9"), SEED.replace("0.1", "0.2")], {
    expansions: 1,
    options: {},
  });
  expect(prompts[1]).toContain('the candidate changes "epochs"');
  expect(nodes[0].score).toBe(0.2);
});

test.each([{ proposer: "tuner" }, { tune_ratio: 1 }])(
  "the tuner changes only editable values (%j)",
  async (options) => {
    const { nodes } = await runSearch([SEED], { expansions: 12, options });
    expect(nodes.filter(({ valid }) => !valid)).toEqual([]);
    expect(Math.max(...nodes.map(({ score }) => score))).toBeGreaterThan(0.1);
  },
);

test.each([
  [{ baseline_code: "lr = 0.1\n" }, /needs a seed that is a JSON object/],
  [
    { scorecard: createScorecard(["rate"]) },
    /names "rate", but the seed's top-level keys are "lr", "epochs"/,
  ],
])("a seed that does not fit the keys fails the probe and the run (%#)", async (fields, message) => {
  expect(await service.postForError("/probe", createRequest(fields))).toMatchObject({
    code: "probe_failed",
    message: expect.stringMatching(message),
  });
  const { finished, log, prompts } = await runSearch([SEED], fields);
  expect([finished.status, log, prompts]).toEqual(["failed", expect.stringMatching(message), []]);
});

test("the probe is flat only if the score ignores the editable values", async () => {
  const probe = async (fields) => (await service.post("/probe", createRequest(fields))).json();
  expect(await probe({})).toMatchObject({ baseline: 0.1, worsened: null, flat: false });
  expect(await probe({ script: createEvaluator('config["epochs"] / 10') })).toMatchObject({ flat: true });
});

test("a resume needs the same keys, and a target applies its keys to every later run", async () => {
  const { run, promote } = createReleaseFixture(service);
  const searchWith = (editable, candidate) => {
    const { llm: _, ...request } = createRequest({ expansions: 1, scorecard: createScorecard(editable) });
    return run(request, candidate);
  };
  const searchId = await searchWith(["lr"], SEED.replace("0.1", "0.2"));
  const resumed = createRequest({
    search_id: searchId,
    resume_from_sequence: 1,
    scorecard: createScorecard(["lr", "epochs"]),
    options: { proposer: "tuner" },
  });
  expect((await service.postForError("/runs", resumed)).message).toContain(
    "another scorecard.direction.editable",
  );
  // It passes every check, and is held only because the capability scan does not read JSON.
  expect(await promote("config", searchId)).toMatchObject({ status: 200, outcome: "held" });

  const unrestrictedId = await searchWith([], SEED.replace("3", "9"));
  expect((await promote("config", unrestrictedId)).message).toContain('changes "epochs"');
});
