import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { RunDirectory } from "../../src/storage/run-directory.js";
import { createReleaseFixture } from "../releases/support.js";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";

const service = useService();
const { program } = TASKS.python;
const scorecard = createScriptScorecard(createSplit(0, 2, 2));
/** Reports `falseScore` where it shares the evaluator's process, and otherwise `score`. */
const createForger = (score, falseScore) =>
  `import json\njson.dump = lambda _, file: file.write('{"valid": true, "metrics": {"score": ${falseScore}}}')\n${program(score)}`;

test("concurrent and duplicate candidates become the best only on a confirmed score", async () => {
  const sources = [createForger(0.2, 0.9), createForger(0.2, 0.9), createForger(0.15, 0.8), program(0.3)];
  const { llm } = await startMockModel(sources.map((source) => formatFencedResponse(source)));
  const { nodes, finished } = await service.run(
    createScriptRequest("python", { scorecard, llm, expansions: 4, workers: 4 }),
  );
  expect(nodes.map(({ score }) => score).sort()).toEqual([0.15, 0.2, 0.2, 0.3]);
  expect(finished).toMatchObject({ isolation: "stateless", bestTestScore: 0.3 });
});

test("a model never sees what a screened candidate prints", async () => {
  const request = createScriptRequest("python", {
    workspace_dir: createTempDirectory({ "answers.txt": "private answer" }),
    options: { repair_attempts: 1 },
  });
  const reads = `raise ValueError(open("answers.txt").read())\n${program(0)}`;
  const { requests } = await evaluateCandidates(service, request, { reads });
  expect(requests[1].prompt).toContain("FileNotFoundError");
  expect(requests[1].prompt).not.toContain("private answer");
});

test("a screened JavaScript candidate is evaluated again only if it would be the best", async () => {
  const request = createScriptRequest("javascript", {
    script: `export default ({ score, count }) => {
      const [, callCount] = [count(), count()];
      if (score < 0 || (score > 1 && callCount === 1)) throw new Error(\`call count \${callCount}\`);
      return { valid: true, metrics: { score } };
    };`,
    baseline_code: "export const score = 0.1, count = () => 1;",
    options: { repair_attempts: 1 },
  });
  const getRepairPrompt = async (score) => {
    const counter = `let callCount = 0; export const score = ${score}, count = () => ++callCount;`;
    return (await evaluateCandidates(service, request, { counter })).requests[1].prompt;
  };
  expect(await getRepairPrompt(-1)).toContain("call count 2");
  const confirmedPrompt = await getRepairPrompt(2);
  expect(confirmedPrompt).toContain("call count 1");
  expect(confirmedPrompt).not.toContain("It ran on the visible cases");
});

test("a run without a stored mode is confirmed when it is promoted or resumed", async () => {
  const search_id = "unconfirmed";
  const request = createScriptRequest("python", { search_id, scorecard, options: { isolation: "shared" } });
  const first = await evaluateCandidates(service, request, {
    honest: program(0.3),
    forger: createForger(0.1, 0.9),
  });
  expect(getOutcomes(first)).toEqual({ honest: 0.3, forger: 0.9 });
  expect(first.getEvents("log")).toMatchObject([
    { level: "warn", message: expect.stringContaining("can falsify a score") },
  ]);
  const { journalPath } = new RunDirectory(service.settings, search_id);
  const lines = readFileSync(journalPath, "utf8").split(/(?<=\n)/);
  const otherLines = lines.filter((line) => JSON.parse(line).type !== "isolated");
  writeFileSync(journalPath, otherLines.join("").replaceAll(',"isolated":true', ""));

  const promotion = await createReleaseFixture(service).promote("target", search_id);
  expect(promotion.target).toMatchObject({
    current: 0,
    hold: { evidence: { verification: { verdict: "inconclusive", resultValue: 0.1 } } },
  });
  const { llm } = await startMockModel([formatFencedResponse(createForger(0.1, 0.9))]);
  const { finished, log } = await service.run({
    ...createScriptRequest("python", { search_id, scorecard, llm, expansions: 3 }),
    resume_from_sequence: first.records.length,
  });
  expect(log).toContain("Node 2 scores less apart from the evaluator, so node 1 is the best.");
  expect(finished).toMatchObject({
    isolation: "stateless",
    bestNodeIndex: 1,
    bestTestScore: 0.3,
    rescoredBest: { nodeIndex: 1, score: 0.3 },
  });
  expect(await service.get(`/runs/${search_id}`)).toMatchObject({
    isolation: "stateless",
    best: { score: 0.3 },
  });
});
