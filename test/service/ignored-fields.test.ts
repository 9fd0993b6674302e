import { expect, test } from "vitest";
import { createCriterion, createScorecard, createScriptRequest, createSplit } from "../support/requests.js";
import { useService } from "../support/service.js";

const service = useService();
const MEASURE = {
  kind: "custom_script",
  scriptCas: "sha256:0",
  timeoutSeconds: 60,
  split: createSplit(0, 1, 0),
};

async function collectWarnings(scorecard) {
  const request = createScriptRequest("javascript", {
    scorecard,
    expansions: 1,
    options: { proposer: "tuner" },
  });
  const { getEvents } = await service.run(request);
  return getEvents("log").flatMap(({ level, message }) =>
    level === "warn" && /ignored/.test(message) ? message : [],
  );
}

test("the control plane's bookkeeping fields cause no warning", async () => {
  const scorecard = createScorecard([createCriterion(MEASURE)], { confirmedBy: "user", direction: {} });
  expect(await collectWarnings(scorecard)).toEqual([]);
});

test("one warning lists every other scorecard field that has no effect", async () => {
  const criteria = [
    createCriterion({ ...MEASURE, timeoutSeconds: 5 }, { normalize: { kind: "identity", hi: 9 } }),
    createCriterion({ ...MEASURE, split: { ...createSplit(0, 1, 0), stratify: true } }, { id: "other" }),
  ];
  const constraints = [{ id: "limit", criterionId: "score", op: "<", value: 2, soft: true }];
  const scorecard = createScorecard(criteria, {
    constraints,
    direction: { frozen: ["a"] },
    tieBreak: "size",
  });
  const warnings = await collectWarnings(scorecard);
  expect(warnings.map((warning) => warning.match(/scorecard\.[\w.[\]]+\w/g).sort())).toEqual([
    [
      "scorecard.constraints[0].soft",
      "scorecard.criteria[0].measure.timeoutSeconds",
      "scorecard.criteria[0].normalize.hi",
      "scorecard.criteria[1].measure.split",
      "scorecard.criteria[1].measure.split.stratify",
      "scorecard.direction.frozen",
      "scorecard.tieBreak",
    ],
  ]);
});
