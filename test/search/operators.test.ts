import { describe, expect, test } from "vitest";
import { createScriptRequest, TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel, useService } from "../support/service.js";
import { createPromptRandom } from "./resume-support.js";

const service = useService();
const { program } = TASKS.javascript;
const edit = (from, to) =>
  `An edit.\n<<<<<<< SEARCH\n  return ${from};\n=======\n  return ${to};\n>>>>>>> REPLACE`;
const operatorsOf = (nodes) => nodes.map(({ operator }) => operator);

async function search(script, fields) {
  const { llm, requests } = await startMockModel(script);
  const prompts = () => requests.map(({ body }) => body.messages[1].content);
  return {
    ...(await service.run(createScriptRequest("javascript", { llm, ...fields }))),
    requests,
    prompts: prompts(),
  };
}

/** The same prompt always gets the same reply: a program, a broken one or an edit that misses. */
function replyTo({ prompt }) {
  const random = createPromptRandom(prompt);
  const kind = random();
  return kind < 0.15
    ? edit("nothing", 1)
    : formatFencedResponse(program(kind < 0.3 ? "oops" : random().toFixed(4)));
}

describe("edits", () => {
  const options = { edit: "diff", repair_attempts: 2 };

  test("that miss are repaired with the nearest text", async () => {
    const { nodes, prompts, getEvents } = await search([edit(0.2, 0.5), edit(0.1, 0.5)], {
      expansions: 1,
      options,
    });
    expect(prompts[1]).toMatch(/return 0.2;.*The nearest text:.*return 0.1;/s);
    expect(nodes).toMatchObject([{ score: 0.5, operator: "edit", changeSummary: "An edit." }]);
    expect(getEvents("cost")).toMatchObject([{ tokens: 30 }]);
  });

  test("that keep missing give a failed node with no text, not the parent's score", async () => {
    const { nodes, prompts } = await search([edit(0.2, 0.5)], { expansions: 1, options });
    expect(nodes).toMatchObject([{ score: null, error: expect.stringContaining("edit_mismatch") }]);
    expect([nodes[0].codeHash, prompts.length]).toEqual([undefined, 3]);
  });

  test("in a repair apply to the failed attempt, also after a miss", async () => {
    const { nodes, prompts } = await search([edit(0.1, "oops"), edit("what", 0.7), edit("oops", 0.7)], {
      expansions: 1,
      options,
    });
    expect(prompts[2]).toMatch(/return oops;.*oops is not defined.*matches nothing/s);
    expect(nodes[0].score).toBe(0.7);
  });

  test("give way to a rewrite after two misses", async () => {
    const baseline_code = `// ${"padding ".repeat(200)}\n${program(0.1)}`;
    const { prompts } = await search([edit(0.2, 0.5)], {
      baseline_code,
      expansions: 1,
      options: { repair_attempts: 2 },
    });
    expect(prompts.map((prompt) => prompt.split(" ").at(-1))).toEqual(["edits.", "edits.", "rewrite."]);
  });
});

test("by default every node is a plain change of its parent", async () => {
  const { nodes } = await search(({ index }) => formatFencedResponse(program((index + 2) / 10)), {
    expansions: 12,
  });
  expect(new Set(operatorsOf(nodes))).toEqual(new Set(["rewrite"]));
});

test("drafts come first, and see only the seed's text", async () => {
  const { nodes, prompts } = await search(
    ({ index }) => formatFencedResponse(program(0.5 + index), `Idea ${index}.`),
    {
      expansions: 4,
      options: { drafts: 3 },
    },
  );
  expect(operatorsOf(nodes)).toEqual(["draft", "draft", "draft", "rewrite"]);
  expect(prompts[2].match(/return .*/g)).toEqual(["return 0.1;"]);
  expect(prompts[2]).toMatch(/Idea 0.*Idea 1.*draft 3 of 3/s);
});

test("crossover waits for a mate, and takes a good and distant one", async () => {
  const far = (score) =>
    `const alpha = ${score}, beta = [alpha].map((gamma) => gamma);\n${program("beta.at(0)")}`;
  const texts = [
    far(-5),
    far(0.5),
    far(0.51),
    far(0.52),
    ...Array.from({ length: 18 }, (_, index) => program(0.11 + index / 100)),
    program(0.9),
  ];
  const { nodes, prompts } = await search(
    [...texts, program(0)].map((text) => formatFencedResponse(text)),
    { expansions: 24, options: { crossover_ratio: 1, c_puct: 0 } },
  );
  expect(operatorsOf(nodes)).toEqual(["rewrite", ...Array(23).fill("crossover")]);
  expect(prompts.at(-1)).toMatch(/return 0.9;.*# A second version.*alpha = 0.5/s);
});

describe("tune_ratio", () => {
  test("polishes constants without a call", async () => {
    const { nodes, requests, finished } = await search([formatFencedResponse(program(0))], {
      expansions: 20,
      options: { tune_ratio: 1 },
    });
    expect([new Set(operatorsOf(nodes)), requests.length, nodes[0].model]).toEqual([
      new Set(["tune"]),
      0,
      undefined,
    ]);
    expect(finished.bestNodeIndex).toBeGreaterThan(0);
  });

  test("asks the model while the parent has no literals", async () => {
    const baseline_code = program("Math.LN2");
    const { nodes } = await search([formatFencedResponse(program(0.9))], {
      baseline_code,
      expansions: 2,
      options: { tune_ratio: 1 },
    });
    expect(operatorsOf(nodes)).toEqual(["rewrite", "tune"]);
  });

  test("spends nothing on repairing a tuning", async () => {
    const baseline_code = program('String(0.5) === "0.5" ? Math.PI : oops');
    const { nodes, requests } = await search([""], {
      baseline_code,
      expansions: 1,
      options: { tune_ratio: 1, repair_attempts: 2 },
    });
    expect([nodes[0].operator, nodes[0].valid, requests.length]).toEqual(["tune", false, 0]);
  });
});

test.each(["puct", "openevolve"])(
  "with every operator and two models, a resumed %s run equals an unbroken one, under one system message",
  async (algorithm) => {
    const models = [
      await startMockModel(replyTo),
      await startMockModel(({ prompt }) => replyTo({ prompt: `${prompt}!` })),
    ];
    const options = {
      drafts: 3,
      crossover_ratio: 0.3,
      tune_ratio: 0.3,
      repair_attempts: 1,
      compact_events: true,
    };
    const body = createScriptRequest("javascript", { algorithm, llm: models.map(({ llm }) => llm), options });
    const unbroken = await service.run({ ...body, expansions: 80 });

    const nodes = [];
    let resume_from_sequence = 0;
    for (const expansions of [2, 17, 40, 80]) {
      const runResult = await service.run({
        ...body,
        search_id: algorithm,
        expansions,
        resume_from_sequence,
      });
      nodes.push(...runResult.nodes);
      resume_from_sequence = runResult.records.at(-1).sequence;
    }
    expect(nodes).toEqual(unbroken.nodes);
    expect(operatorsOf(nodes)).toEqual(expect.arrayContaining(["draft", "crossover", "tune", "rewrite"]));
    const systems = models.flatMap(({ requests }) => requests.map(({ body }) => body.messages[0].content));
    expect(new Set(systems).size).toBe(1);
  },
);
