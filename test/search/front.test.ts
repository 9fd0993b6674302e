import { expect, onTestFinished, test } from "vitest";
import { RunView } from "../../src/client/run-view.js";
import { openService } from "../../src/index.js";
import { ParetoFront } from "../../src/search/front/pareto-front.js";
import { formatFront } from "../../src/service/format-front.js";
import { createRandom } from "../../src/util/random.js";
import { checkInvariants } from "../support/invariants.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";

const OBJECTIVES = [
  { name: "quality", direction: "maximize" },
  { name: "cost", direction: "minimize" },
];

/** Each metric is the sum of the program's lines `NAME N`. */
function computeMetrics(source) {
  const sumLines = (name) =>
    [...source.matchAll(new RegExp(`^${name} (-?[\\d.]+)`, "gm"))].reduce(
      (sum, [, value]) => sum + +value,
      0,
    );
  return { quality: sumLines("quality"), cost: sumLines("cost") };
}

const formatProgram = (quality, cost, comment = "") => `quality ${quality}\ncost ${cost}\n${comment}`;
const listIndexes = (front) => front.map(({ nodeIndex }) => nodeIndex);

/** `measure` may change the metrics. Its third argument is whether the cases are held out. */
function createFixture(measure = (metrics, _source, _isHeldOut) => metrics) {
  const service = openService({ dataDir: createTempDirectory() });
  onTestFinished(() => service[Symbol.asyncDispose]());
  const evaluatedSources = [];
  let gateCase: number | undefined;
  const evaluator = {
    version: "1",
    evaluate(source, { cases }) {
      gateCase ??= cases[0];
      evaluatedSources.push(source);
      return { valid: true, metrics: measure(computeMetrics(source), source, cases[0] !== gateCase) };
    },
  };
  const criteria = OBJECTIVES.map(({ name: id, direction }) => ({
    ...{ id, direction, normalize: { kind: "raw" } },
    measure: { kind: "custom_script", split: { gateShards: 1, testShards: 3 } },
  }));
  const startRun = (fields, proposer?) =>
    service.search(
      {
        ...{ search_id: "run", language: "javascript", baseline_code: formatProgram(10, 10), workers: 1 },
        scorecard: { aggregate: "pareto", criteria },
        ...fields,
      },
      { evaluator, proposer },
    );
  /** Proposes `programs` in order. Checks that each parent was on the front. */
  async function searchPrograms(programs, fields = {}) {
    const run = startRun(
      { expansions: programs.length, ...fields },
      ({ iteration }) => programs[iteration - 1],
    );
    const view = new RunView();
    const records = await Array.fromAsync(run);
    for (const record of records) {
      const { type, nodeIndex } = record.event;
      if (type === "selected") expect(listIndexes(view.front)).toContain(nodeIndex);
      if (type === "search_finished") expect(record.event.front).toMatchObject(view.front);
      view.applyRecord(record);
    }
    return { view, records };
  }
  return { service, criteria, evaluatedSources, startRun, searchPrograms };
}

test.each(["puct", "openevolve"])(
  "%s keeps and verifies the front, also across a resume",
  async (algorithm) => {
    const { service, searchPrograms, evaluatedSources } = createFixture((metrics, source, isHeldOut) =>
      isHeldOut && source.includes("overfit") ? {} : metrics,
    );
    const programs = [
      formatProgram(11, 10),
      formatProgram(90, 11),
      formatProgram(12, 9),
      formatProgram(12, 9, "tie"),
      formatProgram(5, 2),
      formatProgram(4, 3),
      formatProgram(99, 30, "overfit"),
    ];
    const first = await searchPrograms(programs.slice(0, 4), { algorithm });
    expect(listIndexes(first.view.front)).toEqual([2, 3]);
    checkInvariants(first.records);

    evaluatedSources.length = 0;
    const { view } = await searchPrograms(programs, { algorithm });
    expect(evaluatedSources).not.toContain(programs[1]);
    // Node 2 has the largest total gain, but costs more than the seed.
    expect(view.finished).toMatchObject({ bestNodeIndex: 3, verification: { verdict: "improved" } });
    expect(view.front).toMatchObject([
      { nodeIndex: 7, verification: { verdict: "worse", failure: expect.stringContaining("quality") } },
      { nodeIndex: 2, values: { quality: 90, cost: 11 }, verification: { tradeOff: true, heldOut: true } },
      { nodeIndex: 3, verification: { objectives: [{ gain: { value: 2 } }, { gain: { value: 1 } }] } },
      { nodeIndex: 5, verification: { objectives: [{ verdict: "worse" }, { verdict: "improved" }] } },
    ]);
    expect(await service.get("run")).toMatchObject({ objectives: OBJECTIVES, front: view.front });
  },
);

test("if every gain gives up an objective, the seed is the default result", async () => {
  const { view } = await createFixture().searchPrograms([formatProgram(50, 11), formatProgram(9, 1)]);
  expect(listIndexes(view.front)).toEqual([1, 0, 2]);
  expect(view.best.nodeIndex).toBe(0);
  expect(view.finished.verification.notes).toEqual([expect.stringContaining("giving up an objective")]);
});

test("a pruned node leaves the front, and the nodes that it dominated return", async () => {
  const { service, startRun } = createFixture();
  const events = RunView.fromBatches(startRun({ expansions: 9, options: { proposer: "none" } }).batches());
  await expect.poll(async () => (await service.list())[0]?.best, { interval: 5 }).toBeDefined();
  for (const code of [
    formatProgram(12, 10),
    formatProgram(20, 5),
    formatProgram(10, 7),
    formatProgram(11, 10),
  ])
    await service.submitCandidate("run", { code, parent: 0, wait: true });
  expect(listIndexes((await service.get("run")).front)).toEqual([2]);
  await service.pruneNode("run", 2);
  expect(listIndexes((await service.get("run")).front)).toEqual([1, 3]);
  expect(listIndexes((await readLiveView(service)).front)).toEqual([1, 3]);
  await service.stop("run");
  expect((await events).finished).toMatchObject({
    bestNodeIndex: 3,
    front: [{ nodeIndex: 1 }, { nodeIndex: 3 }],
  });
});

async function readLiveView(service) {
  const { lastSequence } = await service.get("run");
  const view = new RunView();
  for await (const record of service.events("run")) {
    view.applyRecord(record);
    if (record.sequence === lastSequence) return view;
  }
}

test.each([0, 0.02])(
  "the minimal patch keeps a small gain beside a large one, at noise %d",
  async (noise) => {
    const random = createRandom("noise", 1);
    const { service, searchPrograms } = createFixture(({ quality, cost }) => ({
      quality: quality * (1 + noise * random()),
      cost,
    }));
    const seed = "quality 10\n\n\n\n\ncost 10\n\n\n\n\nend\n";
    const expected = seed.replace("quality 10", "quality 30").replace("cost 10", "cost 9.99");
    const { view } = await searchPrograms([expected.replace("end", "unused")], {
      baseline_code: seed,
      options: { minimal_patch: true },
    });
    expect(formatFront(view)).toMatch(/\n +2 .*improved +default: node 1, minimized$/);
    expect(await service.candidate("run", view.resultNode.codeHash)).toBe(expected);
    expect(view.finished.verification.objectives).toMatchObject([
      { verdict: "improved" },
      { verdict: "improved" },
    ]);
  },
);

test.each([
  ["one noisy objective", 0],
  ["two noisy objectives", 0.2],
])("with %s, real gains join the front and lucky measurements do not", async (_name, costNoise) => {
  const random = createRandom("noise", 2);
  const { searchPrograms } = createFixture(({ quality, cost }) => ({
    quality: quality * (1 + 0.2 * (random() - 0.5)),
    cost: cost * (1 + costNoise * (random() - 0.5)),
  }));
  // With an exact cost, each of these could join by a lucky quality alone.
  const programs = Array.from({ length: 60 }, (_, index) => formatProgram(10, 10 + (index % 3), `#${index}`));
  const { view } = await searchPrograms([...programs, formatProgram(20, 20), formatProgram(10, 5)]);
  expect(view.nodes.filter(({ accepted }) => accepted).map(({ nodeIndex }) => nodeIndex)).toEqual([62]);
  expect(view.front).toMatchObject([
    { nodeIndex: 61, verification: { tradeOff: true } },
    { nodeIndex: 62, verification: { verdict: "improved" } },
  ]);
});

test("prompts name each objective, and give results in their values", async () => {
  const model = await startMockModel([formatFencedResponse(formatProgram(9, 12)), "No change."]);
  const llm = { url: `${model.url}/chat/completions`, model: "m" };
  await Array.fromAsync(createFixture().startRun({ expansions: 2, llm }));
  const text = JSON.stringify(model.requests[1]);
  expect(text).toContain("- quality: higher is better\\n- cost: lower is better");
  expect(text).toContain("Result: quality = 10, cost = 10");
  expect(text).toContain("→ quality = 9, cost = 12");
});

test("pareto needs two objectives", async () => {
  const { startRun, criteria } = createFixture();
  const scorecard = { aggregate: "pareto", criteria: [criteria[0], { ...criteria[1], weight: 0 }] };
  await expect(Array.fromAsync(startRun({ scorecard }, () => ""))).rejects.toThrow(/at least 2 criteria/);
});

test("the front of 10,000 nodes is the non-dominated set, and every region of it is drawn", () => {
  const random = createRandom("points", 0);
  const front = new ParetoFront(OBJECTIVES);
  const nodes = Array.from({ length: 10_000 }, (_, index) => {
    const quality = random() ** 4;
    return { index, codeHash: "", values: { quality, cost: quality + random() / 50 } };
  });
  for (const node of nodes) {
    const change = front.planInsertion(node);
    if (change) front.applyChange(change);
  }
  let minCost = Infinity;
  const expected = nodes
    .toSorted((a, b) => b.values.quality - a.values.quality)
    .filter(({ values: { cost } }) => {
      const isOnFront = cost < minCost;
      minCost = Math.min(minCost, cost);
      return isOnFront;
    });
  expect(listIndexes(front.getSortedPoints())).toEqual(expected.map(({ index }) => index));
  const draws = Array.from({ length: 400 }, () => front.drawPoint(random).values.quality);
  expect(draws.filter((quality) => quality > 0.5).length).toBeGreaterThan(160);
});
