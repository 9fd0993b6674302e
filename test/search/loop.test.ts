import { readFileSync, writeFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import {
  createCriterion,
  createScorecard,
  createScriptRequest,
  createScriptScorecard,
  createSplit,
  TASKS,
} from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";

const service = useService();
const { program } = TASKS.javascript;
const { traces } = JSON.parse(
  readFileSync(new URL("../../vendor/puct/traces.json", import.meta.url), "utf8"),
);
const createEvaluator = (result) => `export default (candidate, cases) => (${result});`;

async function runSearch(script, fields = {}) {
  const { llm, requests } = await startMockModel(script);
  const expansions = Array.isArray(script) ? script.length : 6;
  return {
    ...(await service.run(createScriptRequest("javascript", { llm, expansions, ...fields }))),
    requests,
  };
}

test.each(traces)("the stream replays the published trace $name", async (trace) => {
  const responses = trace.scores.map((score, index) =>
    formatFencedResponse(program(`${score ?? "NaN"} /* ${index} */`)),
  );
  const { nodes, getEvents, finished } = await runSearch(responses, {
    baseline_code: program(trace.seedScore),
    options: { c_puct: trace.cPuct },
  });
  const visits = trace.finalVisits.map(() => 1);
  for (const entry of getEvents("selected").flatMap(({ ancestorVisits }) => ancestorVisits))
    visits[entry.nodeIndex] = entry.visits;
  expect(nodes.map(({ parentIndex }) => parentIndex)).toEqual(trace.parents);
  expect([visits, finished.bestNodeIndex]).toEqual([trace.finalVisits, trace.bestNodeIndex]);
});

test("compact events keep only the parent's visits", async () => {
  const responses = [0.2, 0.3, 0.25, 0.4].map((score) => formatFencedResponse(program(score)));
  const [full, compact] = [
    await runSearch(responses),
    await runSearch(responses, { options: { compact_events: true } }),
  ];
  expect(full.getEvents("selected").at(-1).ancestorVisits.length).toBeGreaterThan(1);
  expect(compact.getEvents("selected")).toEqual(
    full
      .getEvents("selected")
      .map((event) => ({ ...event, ancestorVisits: event.ancestorVisits.slice(0, 1) })),
  );
});

describe("modes", () => {
  test.each([
    ["serial", 1],
    ["async", 4],
    ["sync", 4],
  ])("%s keeps %i calls in flight, and drops none", async (mode, expected) => {
    let [inFlight, maxInFlight] = [0, 0];
    const allStarted = Promise.withResolvers();
    const respond = async ({ index }) => {
      maxInFlight = Math.max(maxInFlight, ++inFlight);
      if (inFlight === expected) allStarted.resolve();
      await allStarted.promise;
      // Time for a surplus call to arrive.
      await setTimeout(60);
      inFlight--;
      return formatFencedResponse(program(index + 1));
    };
    const { nodes } = await runSearch(respond, { workers: 4, expansions: 10, options: { mode } });
    expect([maxInFlight, nodes.length]).toEqual([expected, 10]);
  });

  test("async has no barrier: other workers continue during a slow call", async () => {
    const { promise: unblocked, resolve: unblock } = Promise.withResolvers();
    const respond = async ({ index }) => {
      if (index === 0) await unblocked;
      if (index === 7) unblock();
      return formatFencedResponse(program(index + 1));
    };
    const { nodes } = await runSearch(respond, { workers: 2, expansions: 8 });
    expect(nodes.findIndex(({ score }) => score === 1)).toBeGreaterThanOrEqual(6);
  });

  test("sync commits in dispatch order, so a seed gives the same run", async () => {
    const body = createScriptRequest("python", {
      workers: 3,
      expansions: 20,
      options: { mode: "sync", proposer: "tuner" },
    });
    const [first, second] = await Promise.all([service.run(body), service.run(body)]);
    expect(first.nodes.map(({ iteration }) => iteration)).toEqual(
      first.nodes.map(({ nodeIndex }) => nodeIndex),
    );
    expect(first.events.slice(1)).toEqual(second.events.slice(1));
  });
});

test("a self-rating affects parent selection", async () => {
  const responses = [
    `${formatFencedResponse(program(0.05))}\nPROMISE: 10`,
    `${formatFencedResponse(program(0.5))}\nPROMISE: 1`,
    formatFencedResponse(program(0.2)),
  ];
  const { nodes } = await runSearch(responses, { options: { prior_exponent: 3, c_puct: 3 } });
  expect(nodes.map(({ promise }) => promise)).toEqual([10, 1, undefined]);
  expect(nodes[2].parentIndex).toBe(1);
});

describe("repair", () => {
  const options = { repair_attempts: 2 };

  test("shows the error, and the node is the candidate that was scored", async () => {
    const responses = [
      formatFencedResponse(program("oops"), "Try a thing."),
      formatFencedResponse(program(0.7), "Fix it."),
    ];
    const { nodes, requests, getEvents, events } = await runSearch(responses, { expansions: 1, options });
    expect(requests[1].prompt).toContain("oops is not defined");
    expect(nodes).toMatchObject([{ score: 0.7, changeSummary: "Try a thing." }]);
    expect(
      await (await service.call("GET", `/runs/${events[0].searchId}/candidates/${nodes[0].codeHash}`)).text(),
    ).toBe(program(0.7));
    expect(getEvents("cost")).toMatchObject([{ tokens: 30 }]);
  });

  test("stops after repair_attempts, and the run says why it failed", async () => {
    const { requests, finished, log } = await runSearch(
      ({ index }) => formatFencedResponse(program(`oops${index}`)),
      {
        expansions: 2,
        options,
      },
    );
    expect([requests.length, finished.status, finished.bestNodeIndex]).toEqual([6, "failed", 0]);
    expect(log).toContain("The most common reason (2 of 2): ReferenceError");
  });

  test("follows a 0 with an error, and keeps the best attempt", async () => {
    const script = createEvaluator(
      '{ valid: true, metrics: { score: candidate.value() }, error: "nothing fits" }',
    );
    const responses = [
      formatFencedResponse(program(0)),
      formatFencedResponse(program("a")),
      formatFencedResponse(program("b")),
    ];
    const { nodes, requests } = await runSearch(responses, {
      script,
      scorecard: createScriptScorecard(createSplit(0, 1, 0)),
      expansions: 1,
      options,
    });
    expect([requests.length, nodes[0].valid, nodes[0].score]).toEqual([3, true, 0]);
  });
});

describe("held-out shards", () => {
  // With seed 0, the rollout cases are 4 and 1, the gate's 5, 2 and 0, and the test's 3, 7 and 6.
  const scorecard = createScriptScorecard(createSplit(2, 3, 3));

  test("reveal only a failure's kind and location to a model", async () => {
    const script = createEvaluator(
      '{ valid: true, metrics: { score: candidate.value(cases) }, error: "saw <" + cases + ">" }',
    );
    const leaky =
      'export function value(cases) {\n  if (cases.length > 2) throw new TypeError("<" + cases + ">");\n  return 0.3;\n}';
    const responses = [
      formatFencedResponse(leaky),
      formatFencedResponse(leaky.replace("0.3", "0.4")),
      formatFencedResponse(program(0.6)),
    ];
    const { requests, nodes } = await runSearch(responses, {
      script,
      scorecard: scorecard,
      expansions: 2,
      options: { repair_attempts: 1 },
    });
    const prompts = requests.map(({ prompt }) => prompt).join();
    expect(nodes[0].error).toContain("<5,2,0>");
    expect(prompts).toContain("saw <4,1>");
    expect(requests[1].prompt).toContain("TypeError at candidate.js:2");
    expect(prompts).not.toMatch(/5,2,0|3,7,6/);
  });

  test("that the best candidate fails give a warning, not a score", async () => {
    const { finished, getEvents } = await runSearch(
      [formatFencedResponse(program("cases.includes(7) ? NaN : 0.5"))],
      {
        scorecard: scorecard,
      },
    );
    expect([finished.status, finished.bestTestScore, finished.seedTestScore]).toEqual([
      "succeeded",
      undefined,
      0.1,
    ]);
    expect(getEvents("log")).toMatchObject([
      { level: "warn", message: expect.stringContaining("test shards") },
    ]);
  });
});

test("a violated constraint makes the node invalid, whatever its score", async () => {
  const measure = { kind: "custom_script", split: createSplit(0, 1, 0) };
  const cost = createCriterion(measure, {
    id: "cost",
    weight: 0,
    direction: "minimize",
    normalize: { kind: "reciprocal" },
  });
  const constraints = [{ id: "cheap", criterionId: "cost", op: "<=", value: { relativeToBaseline: 3 } }];
  const script = createEvaluator(
    "{ valid: true, metrics: { score: candidate.value(), cost: candidate.value() * 10 } }",
  );
  const responses = [formatFencedResponse(program(0.9)), formatFencedResponse(program(0.2))];
  const { getEvents, finished } = await runSearch(responses, {
    script,
    scorecard: createScorecard([createCriterion(measure), cost], { constraints }),
  });
  expect(getEvents("merged")[0]).toMatchObject({
    accepted: false,
    category: "constraint-violated",
    rejectedBy: "cheap",
  });
  expect(getEvents("evaluated")).toMatchObject([
    { criteria: { score: 0.2, cost: 1 / 3 }, rawCriteria: { score: 0.2, cost: 2 } },
  ]);
  expect(finished.bestNodeIndex).toBe(2);
});

test("a failure never outranks a negative score, and clipped scores are still ranked", async () => {
  const responses = [
    formatFencedResponse(program("NaN")),
    formatFencedResponse(program(-2)),
    formatFencedResponse(program(-3)),
  ];
  const raw = await runSearch(responses, { baseline_code: program(-5) });
  const clipped = await runSearch(responses, {
    baseline_code: program(-5),
    scorecard: createScriptScorecard(createSplit(0, 1, 0)),
  });
  expect([raw.finished.bestNodeIndex, clipped.finished.bestNodeIndex, clipped.nodes[1].score]).toEqual([
    2, 2, 0,
  ]);
});

test("equal scores log a warning", async () => {
  expect((await runSearch([formatFencedResponse(program("0.05 * 2"))])).log).toContain(
    "All scores are equal",
  );
});

test("a duplicate reuses its result, and a noisy new best is evaluated again", async () => {
  const script = createEvaluator(
    "{ valid: true, metrics: { score: candidate.value() + performance.now() / 1e9 } }",
  );
  const responses = [0.05, 0.05, 0.5].map((score) => formatFencedResponse(program(score)));
  const { nodes, log, events } = await runSearch(responses, { script, options: { c_puct: 0 } });
  const journal = readFileSync(
    `${service.settings.dataDir}/evolve-runs/${events[0].searchId}/journal.ndjson`,
    "utf8",
  );
  const evaluations = journal
    .trim()
    .split("\n")
    .map(JSON.parse)
    .filter(({ type }) => type === "evaluated");
  const getScores = ({ codeHash }) =>
    evaluations.filter((each) => each.codeHash === codeHash).map(({ result }) => result.values.score);
  expect(log).toContain("The seed's score varies by");
  expect(getScores(nodes[1])).toEqual([nodes[0].score]);
  expect(getScores(nodes[2])).toEqual([expect.closeTo(0.5), nodes[2].score]);
  expect(getScores(nodes[2])[0]).not.toBe(nodes[2].score);
});

describe("a setup error is reported in the stream with its fix, before any model call", () => {
  test.each([
    [{ baseline_code: program("oops") }, "The seed can't be scored: ReferenceError at candidate.js:2"],
    [{ baseline_code: "  \n" }, "blank"],
    [{ workspace_dir: "/nonexistent/workspace" }, "The workspace /nonexistent/workspace can't be used"],
    [{ baseline_code: program("Math.PI"), options: { proposer: "tuner" } }, "no numeric literal"],
    [{ ...createScriptRequest("python"), packages: ["numpy==0.0.0"] }, "Could not install"],
  ])(
    "%#",
    async (fields, message) => {
      const { finished, getEvents, requests } = await runSearch([formatFencedResponse(program(1))], fields);
      expect(getEvents("log").at(-1)).toMatchObject({
        level: "error",
        message: expect.stringContaining(message),
      });
      expect([finished.status, finished.bestNodeIndex, requests.length]).toEqual(["failed", null, 0]);
    },
    180_000,
  );
});

test("a revoked token fails the run rather than spending its expansions", async () => {
  const { finished, nodes, log } = await runSearch(() => ({ status: 403, body: "model-token is revoked" }));
  expect([finished.status, nodes.length]).toEqual(["failed", 0]);
  expect(log).toContain("403");
  expect(log).not.toContain("model-token");
});

test("a workspace is frozen when the run starts", async () => {
  const workspace_dir = createTempDirectory({ "factor.json": "2" });
  const script = `import factor from "./factor.json";\n${createEvaluator("{ valid: true, metrics: { score: candidate.value() * factor } }")}`;
  const respond = async () => {
    writeFileSync(`${workspace_dir}/factor.json`, "100");
    return formatFencedResponse(program(0.4));
  };
  expect((await runSearch(respond, { script, workspace_dir, expansions: 1 })).nodes[0].score).toBe(0.8);
});
