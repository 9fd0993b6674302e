import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { DEFAULTS } from "../../../src/config/defaults.js";
import { createCandidate, getSource } from "../../../src/core/candidate.js";
import type { SearchNode } from "../../../src/core/node.js";
import type { Proposer } from "../../../src/core/proposer.js";
import type { TunerMemo } from "../../../src/proposers/tuner/state.js";
import { createTuner, hasTunableLiterals } from "../../../src/proposers/tuner/tuner.js";
import { createMinimizationProblem, PROBLEMS } from "./problems.js";
import {
  createProposalContext,
  findBestNode,
  runInProcessSearch,
  type SourceNode,
  type TunerProblem,
} from "./search.js";

const { signal } = new AbortController();
const tuner = createTuner("javascript");
const fitness = { score: 1, clippedAmount: 0 };

const tune = (problem: TunerProblem, seed: number, expansions = 400, inFlight = 1, proposer = tuner) =>
  runInProcessSearch(proposer, problem, {
    cPuct: DEFAULTS.controlPlane.c_puct.tuner,
    expansions,
    inFlight,
    seed,
  });

async function proposeChild(parent: SourceNode, siblings: SearchNode[] = [], seed = 0) {
  const proposal = await tuner.propose(createProposalContext(parent, siblings, seed), signal);
  if ("error" in proposal) throw new Error(proposal.error);
  return { index: 1, ...proposal, code: getSource(proposal.candidate) };
}

describe("as an optimizer", () => {
  it.each([
    ["smooth", 1e-6, 1e-3],
    ["scaled", 1e-4, 0.1],
    ["valley", 0.01, 0.01],
    ["rugged", 0.2, 0.2],
    ["integer", 0.05, 0.05],
    ["plateaus", 0, 0],
    ["breaking", 1e-4, 0.01],
  ] as const)(
    "cuts the median loss of the %s problem to %d, or %d with four in flight",
    async (name, ...maxLossRatios) => {
      const problem = PROBLEMS[name];
      for (const [index, inFlight] of [1, 4].entries()) {
        const lossRatios: number[] = [];
        for (let seed = 0; seed < 5; seed++)
          lossRatios.push(
            findBestNode(await tune(problem, seed, 400, inFlight)).fitness!.score /
              problem.score(problem.code)!,
          );
        expect(lossRatios.sort((a, b) => a - b)[2]).toBeLessThanOrEqual(maxLossRatios[index]!);
      }
    },
  );

  it("learns to leave alone literals that break the program or change nothing", async () => {
    const lateNodes = (await tune(PROBLEMS.breaking, 0)).slice(201);
    const changesIneffectiveLiteral = ({ memo }: SourceNode) =>
      (memo as TunerMemo).changes.some(([literal]) => literal >= 14);
    // Of these 200, a blind choice of one literal would break 80 and waste 60.
    expect(lateNodes.filter((node) => !node.fitness).length).toBeLessThan(20);
    expect(lateNodes.filter(changesIneffectiveLiteral).length).toBeLessThan(20);
  });

  it("finds a distant target from a plateau with no gradient", async () => {
    const needle = createMinimizationProblem("[1.0, 5]", ([x]) => (x! > 8 && x! < 14 ? 0 : 1));
    for (let seed = 0; seed < 10; seed++)
      expect(findBestNode(await tune(needle, seed, 300)).fitness!.score).toBe(-0);
  });
});

describe("a proposal", () => {
  it("depends on nothing but its context, which may have been through JSON", async () => {
    const statelessTuner: Proposer = {
      propose: (context) =>
        createTuner("javascript").propose(
          {
            ...context,
            ...JSON.parse(JSON.stringify({ parent: context.parent, siblings: context.siblings })),
          },
          signal,
        ),
    };
    const getProposedSources = async (proposer: Proposer) =>
      (await tune(PROBLEMS.breaking, 3, 200, 4, proposer)).map(({ code }) => code);
    expect(await getProposedSources(statelessTuner)).toEqual(await getProposedSources(tuner));
  });

  it("keeps integers integers and floats floats, whatever the scores do", async () => {
    const scores = fc.array(fc.option(fc.integer({ min: 0, max: 3 }), { nil: undefined }), { minLength: 1 });
    const property = fc.property(scores, fc.nat(), fc.nat(1), async (cycle, seed, slope) => {
      let count = 0;
      const score = () => {
        const next = cycle[count++ % cycle.length];
        return next === undefined ? undefined : next + slope * count;
      };
      const nodes = await tune(
        { code: "[0, 9007199254740991, 0.0, 2.0, 1.0e+308, 5.0e-324]", score },
        seed,
        100,
      );
      for (const { code } of nodes) {
        expect(code).toMatch(/^\[-?\d+, -?\d+(, -?\d+\.\d+(e[+-]\d+)?){4}\]$/);
        expect(JSON.parse(code).every(Number.isFinite)).toBe(true);
      }
    });
    await fc.assert(property, { seed: 1, numRuns: 30 });
  });

  it("does not repeat the parent or what was tried from it", async () => {
    const parent = { index: 0, code: "n = 3", fitness };
    const siblings: SourceNode[] = [];
    for (let seed = 0; seed < 20; seed++)
      siblings.push({
        ...(await proposeChild(parent, siblings, seed)),
        fitness: { score: 0, clippedAmount: 0 },
      });
    expect(new Set([parent, ...siblings].map(({ code }) => code)).size).toBe(21);
  });

  it("summarizes the change", async () => {
    const { code, summary } = await proposeChild({ index: 0, code: "// rate\nrate = 0.50", fitness });
    expect(summary).toBe(`line 2: 0.50 → ${code.split(" = ")[1]}`);
  });

  it("resets its state from another proposer's node, or from a text that was edited since", async () => {
    const parent = { index: 5, code: "a = 1.5", fitness };
    const stale = (await tune(PROBLEMS.breaking, 0, 50)).at(-1)!.memo;
    for (const memo of [null, "note", { strategy: 1 }, stale])
      expect(await proposeChild({ ...parent, memo })).toEqual(await proposeChild(parent));
    expect((await proposeChild(parent, [{ index: 6, memo: { strategy: 1 } }, { index: 7 }])).code).not.toBe(
      parent.code,
    );
  });

  it("has a bounded memo, however many literals there are", async () => {
    const table = createMinimizationProblem(
      JSON.stringify(Array.from({ length: 1000 }, (_, index) => index + 0.5)),
      (x) => Math.hypot(...x),
    );
    const sizes = (await tune(table, 0, 600)).slice(1).map(({ memo }) => JSON.stringify(memo).length);
    expect(Math.max(...sizes)).toBeLessThan(10_000);
  });

  it("fails as a value when there is nothing to tune", async () => {
    const code = "name1 = '2' // 3";
    expect(hasTunableLiterals(createCandidate(code), "javascript")).toBe(false);
    expect(hasTunableLiterals(createCandidate(code), "python")).toBe(true);
    expect(await tuner.propose(createProposalContext({ index: 0, code }, [], 0), signal)).toEqual({
      kind: "no_tunable_literals",
      error: "The program has no numeric literal to tune.",
    });
  });
});

describe("a candidate of several files", () => {
  it("keeps the lines of its baseline", async () => {
    const baseline = { files: { "a.c": "int size = 1000;\nint step = 1;\n", "test.c": "int count = 50;\n" } };
    const files = { ...baseline.files, "a.c": "  int size = 1000;\nint step = 40;\n" };
    const restrictedTuner = createTuner("c", undefined, baseline);
    for (let seed = 0; seed < 20; seed++) {
      const context = createProposalContext({ index: 0, code: "", fitness }, [], seed);
      context.parent.candidate = { files };
      expect((await restrictedTuner.propose(context, signal)).summary).toMatch(/^a\.c:2: 40 → -?\d+$/);
    }
  });

  it("has the literals of each tuned in its own language, and the rest kept", async () => {
    const files = {
      "src/a.rs": "// 7\r\nconst A: u8 = 250;\r\n",
      "b.py": "b = 0.5\n",
      "notes.md": "Use 3 threads.\n",
    };
    const changedPaths = new Set();
    for (let seed = 0; seed < 40; seed++) {
      const context = createProposalContext({ index: 0, code: "", fitness }, [], seed);
      context.parent.candidate = { files };
      const { candidate, summary } = await tuner.propose(context, signal);
      expect(
        Number(/^\/\/ 7\r\nconst A: u8 = (\d+);\r\n$/.exec(candidate.files["src/a.rs"])[1]),
      ).toBeLessThan(256);
      for (const path of Object.keys(files).filter((each) => candidate.files[each] !== files[each])) {
        expect(summary).toContain(`${path}:`);
        changedPaths.add(path);
      }
    }
    expect(changedPaths).toEqual(new Set(["src/a.rs", "b.py"]));
  });
});
