import { describe, expect, test } from "vitest";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";

const service = useService();
const scorecard = createScriptScorecard(createSplit(0, 8, 0));
const cascade = { share: 0.25 };

describe.each(["python", "javascript"])("a share of the gate first, in %s", (language) => {
  /** Scores `first` on two cases and `whole` on all eight. */
  const staged = (first, whole) =>
    TASKS[language].program(
      language === "python"
        ? `${first} if len(cases) == 2 else ${whole}`
        : `cases.length === 2 ? ${first} : ${whole}`,
    );
  const search = async (programs, options = {}) => {
    const model = await startMockModel(programs.map((code) => formatFencedResponse(code)));
    const fields = {
      scorecard,
      llm: model.llm,
      expansions: programs.length,
      options: { cascade, ...options },
    };
    return { ...(await service.run(createScriptRequest(language, fields))), model };
  };

  test("drops what trails the best there, unscored and unrepaired, and scores the rest on the whole gate", async () => {
    const { nodes, finished, model } = await search(
      [staged(0.9, 0.5), staged(0.7, "missing"), staged(0.85, 0.6)],
      { repair_attempts: 2 },
    );
    expect(nodes.map(({ score }) => score)).toEqual([0.5, null, 0.6]);
    expect(nodes[1].error).toBe("Dropped after the first shards: it scored 0.7 there, and the best 0.9.");
    expect(model.requests.length).toBe(3);
    expect(finished.bestNodeIndex).toBe(3);
  });

  test("fails a candidate that passes the first shards and crashes on the rest", async () => {
    const { nodes, finished } = await search([staged(0.9, "missing"), staged(0.2, 0.2)]);
    expect(nodes[0]).toMatchObject({ valid: false, error: expect.stringMatching(/(Name|Reference)Error/) });
    expect(finished.bestNodeIndex).toBe(2);
  });

  test("keeps its bar over a resume, and refuses a resume with another cascade", async () => {
    const { llm } = await startMockModel(
      [staged(0.9, 0.5), staged(0.7, 0.8)].map((code) => formatFencedResponse(code)),
    );
    const request = (expansions, options, resume_from_sequence = 0) =>
      createScriptRequest(language, {
        search_id: `bar-${language}`,
        scorecard,
        llm,
        expansions,
        options,
        resume_from_sequence,
      });
    const { records } = await service.run(request(1, { cascade }));
    expect((await service.postForError("/runs", request(2, {}))).message).toContain("options.cascade");
    const { nodes } = await service.run(request(2, { cascade }, records.length));
    expect(nodes.map(({ error }) => error)).toEqual([expect.stringContaining("Dropped")]);
  });
});

test("a cascade over one gate shard is a fault that says why", async () => {
  const { finished, log } = await service.run(
    createScriptRequest("javascript", { options: { cascade, proposer: "tuner" } }),
  );
  expect(finished.status).toBe("failed");
  expect(log).toContain("at least two gate shards");
});

describe.each(["puct", "openevolve"])("an evaluator's own stages, under %s", (algorithm) => {
  const script = "export default ({ metrics }) => ({ valid: true, metrics });";
  const program = (cascade_stage, score) =>
    `export const metrics = ${JSON.stringify({ cascade_stage, score })};\n`;

  test("rank a later stage above any score of an earlier one, and drop what stops before the seed did", async () => {
    const programs = [program(1, 99), program(2, 50), program(3, 1), program(2, 70), program(undefined, 99)];
    const { llm } = await startMockModel(programs.map((code) => formatFencedResponse(code)));
    const { nodes, getEvents, finished } = await service.run(
      createScriptRequest("javascript", {
        algorithm,
        script,
        baseline_code: program(2, 10),
        llm,
        expansions: 5,
      }),
    );
    expect(nodes.map(({ score }) => score)).toEqual([null, 50, 1, 70, null]);
    expect(nodes[0].error).toBe("Dropped after stage 1.");
    expect(getEvents("evaluated").map(({ rawCriteria }) => rawCriteria.cascade_stage)).toEqual([2, 3, 2]);
    expect(finished.bestNodeIndex).toBe(3);
  });
});
