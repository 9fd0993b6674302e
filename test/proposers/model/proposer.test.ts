import { readFileSync } from "node:fs";
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { createCandidate } from "../../../src/core/candidate.js";
import type { ProposalContext } from "../../../src/core/proposer.js";
import { CandidateGenerator } from "../../../src/proposers/model/generator.js";
import { ModelPool } from "../../../src/proposers/model/model-pool.js";
import { createModelProposer } from "../../../src/proposers/model/proposer.js";
import { PlateauTracker } from "../../../src/search/plateau.js";
import { createModelFixture } from "../../models/setup.js";
import { formatFencedResponse, type ModelScript } from "../../support/scripted-model.js";

const { signal } = new AbortController();
const createScoredNode = (index: number, score: number) => ({
  index,
  fitness: { score, clippedAmount: 0 },
  values: { rmse: score * 2 },
});
const LONG = Array.from({ length: 200 }, (_, index) => `x${index} = ${index}\n`).join("");
const extractFirstBlock = (text: string) => /^(`{3,})\w*\n(.*?\n)\1$/ms.exec(text)?.[2];

function createContext(code: string, overrides: Partial<ProposalContext> = {}): ProposalContext {
  const parent = { ...createScoredNode(0, 0.25), candidate: createCandidate(code) };
  return {
    iteration: 1,
    random: () => 0,
    parent,
    getFeedback: async () => undefined,
    siblings: [],
    best: parent,
    plateau: new PlateauTracker(),
    inspirations: [],
    nodes: [parent],
    getProgram: () => parent,
    warn: () => {},
    ...overrides,
  };
}

async function createProposerFixture(script: ModelScript, fields = {}) {
  const { config, server } = await createModelFixture(script, fields);
  const promptContext = {
    language: "python" as const,
    contract: "Define f(x).",
    environment: "numpy is installed.",
  };
  const messages = (index = 0) => server.requests[index]!.body.messages.map(({ content }) => content);
  const generator = new CandidateGenerator(
    new ModelPool({ ...config, endpoints: [{ url: server.url, ...fields.endpoint }] }),
    config,
    promptContext,
  );
  const proposer = createModelProposer(generator, 1000);
  const capturePrompt = async (context) => {
    await proposer.propose(context, signal);
    return messages(server.requests.length - 1)[1]!;
  };
  return { ...proposer, messages, capturePrompt };
}

describe("the reply vectors", () => {
  const { cases } = JSON.parse(readFileSync(new URL("../../vectors/replies.json", import.meta.url), "utf8"));
  for (const { name, parent, content, finishReason, code, failure } of cases) {
    it(name, async () => {
      const { propose } = await createProposerFixture(() => ({ content, finishReason }), {
        options: { model_retries: 0 },
      });
      const expected = failure
        ? { error: expect.stringContaining(failure) }
        : { candidate: createCandidate(`${code}\n`) };
      expect(await propose(createContext(parent), signal)).toMatchObject({
        ...expected,
        usage: { tokens: 15 },
      });
    });
  }
});

describe("a real small model's reply", () => {
  const { cases } = JSON.parse(readFileSync(new URL("llama-replies.json", import.meta.url), "utf8"));
  it.each(cases)("$name", async ({ parent, api, body, code, failure }) => {
    const { propose } = await createProposerFixture(() => ({ body }), { endpoint: { api } });
    const expected = failure
      ? { error: expect.stringContaining(failure) }
      : { candidate: createCandidate(code) };
    expect(await propose(createContext(parent), signal)).toMatchObject(expected);
  });
});

describe("the prompt", () => {
  it("starts with a system message that is the same for every call", async () => {
    const scorecard = {
      criteria: [
        {
          id: "rmse",
          name: "Error",
          direction: "minimize",
          normalize: { kind: "raw" },
          measure: { kind: "custom_script" },
        },
      ],
      constraints: [{ id: "c", criterionId: "rmse", op: "<=", value: { relativeToBaseline: 1.5 } }],
    };
    const { propose, repair, messages } = await createProposerFixture(() => formatFencedResponse("x = 3"), {
      statement: "Fit the curve.",
      scorecard,
    });
    await propose(createContext("x = 1\n"), signal);
    await repair(
      createContext("x = 2\n"),
      { scored: { candidate: createCandidate("x ="), error: "SyntaxError" }, unusableProposalCount: 0 },
      signal,
    );
    const [system] = messages(0);
    expect(messages(1)[0]).toBe(system);
    expect(system).toMatch(
      /Fit the curve.*Define f.*numpy.*rmse \(Error\): lower is better.*rmse <= 1.5 ×.*How to answer/s,
    );
    expect(system).not.toContain("PROMISE");
  });

  it("shows the parent, its diagnostics, what was tried, the best and the inspirations", async () => {
    const { propose, messages } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const context = createContext("x = 1\n", {
      getFeedback: async () => "case 3 is off",
      siblings: [
        { ...createScoredNode(1, 0.125), summary: "Halve x." },
        { index: 2, summary: "Drop\n# x.", failure: { errorSummary: "NameError" } },
      ],
      best: createScoredNode(3, 0.75),
      inspirations: [{ ...createScoredNode(4, 0.5), candidate: createCandidate("x = 9\n") }],
    });
    await propose(context, signal);
    expect(messages()[1]).toMatch(
      /x = 1.*score 0.25, rmse = 0.5.*case 3 is off.*Halve x. → score 0.125\n- Drop # x. → failed: NameError.*Best.*rmse = 1.5.*x = 9/s,
    );
  });

  it("leaves out the sections that have nothing to say", async () => {
    const { capturePrompt } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const prompt = await capturePrompt(createContext("x = 1\n", { getFeedback: async () => " " }));
    expect(prompt.match(/^# .*/gm)).toEqual(["# Current version"]);
  });

  it("leaves out calls that tried nothing, and a best that is no better", async () => {
    const { capturePrompt } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const siblings = [{ index: 1, failure: { errorSummary: "The reply was truncated at the token limit." } }];
    const prompt = await capturePrompt(
      createContext("x = 1\n", { siblings, best: createScoredNode(2, 0.25) }),
    );
    expect(prompt.match(/^# .*/gm)).toEqual(["# Current version"]);
  });

  it("stays bounded, with the parent whole", async () => {
    const { capturePrompt } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const long = "y = 2\n".repeat(20_000);
    const siblings = Array.from({ length: 5000 }, (_, index) => ({
      index,
      summary: long,
      failure: { errorSummary: long },
    }));
    for (const code of ["z = 3\n".repeat(20_000), "z".repeat(100_000)]) {
      const inspirations = siblings.map((node) => ({ ...node, candidate: createCandidate(code) }));
      const prompt = await capturePrompt(
        createContext(long, { siblings, inspirations, getFeedback: async () => long }),
      );
      expect(extractFirstBlock(prompt)).toBe(long);
      expect(prompt.length - long.length).toBeLessThan(5500);
    }
  });

  it("shows only where a long inspiration differs, below the line before", async () => {
    const { capturePrompt } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const inspirations = [
      { ...createScoredNode(1, 0.5), candidate: createCandidate(LONG.replace("x50 = 50", "x50 = 7")) },
    ];
    expect(await capturePrompt(createContext(LONG, { inspirations }))).toContain(
      "(only where it differs)\n```python\n…\nx49 = 49\nx50 = 7\n```",
    );
  });

  it("shows no inspiration that is an ancestor, and none of its comments or docstrings", async () => {
    const { capturePrompt } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const candidate = createCandidate(`"""${"Old words.\n".repeat(200)}"""\n# Old comment.\n${LONG}y = 7\n`);
    const [ancestor, other] = [0, 1].map((index) => ({ ...createScoredNode(index, 0.5), candidate }));
    expect(await capturePrompt(createContext(LONG, { inspirations: [ancestor] }))).not.toContain("Another");
    const prompt = await capturePrompt(createContext(LONG, { inspirations: [other] }));
    expect(prompt).toContain("y = 7");
    expect(prompt).not.toContain("Old");
  });

  it("for a repair asks for edits, and omits a parent that the attempt replaced", async () => {
    const { repair, messages } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const scored = { candidate: createCandidate("x = y\n"), error: "NameError: y" };
    await repair(createContext(LONG), { scored, summary: "Use y.", unusableProposalCount: 0 }, signal);
    expect(messages()[1]).toMatch(/The idea: Use y.*NameError.*Answer with edits.$/s);
    expect(messages()[1]).not.toMatch(/x1 = 1|last attempt/);
  });

  it("has any parent as its first fenced block", async () => {
    const { capturePrompt } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const property = fc.property(fc.array(fc.constantFrom("`", "```", "\n", "a", "~~~")), async (pieces) => {
      const code = `${pieces.join("")}\n`;
      expect(
        extractFirstBlock(
          await capturePrompt(createContext(code, { getFeedback: async () => "```\nnoise" })),
        ),
      ).toBe(code);
    });
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it.each([
    ["auto", "short", "a rewrite"],
    ["auto", "long", "edits"],
    ["diff", "short", "edits"],
    ["rewrite", "long", "a rewrite"],
  ])("under edit %s asks a %s program for %s", async (edit, size, responseFormat) => {
    const { capturePrompt } = await createProposerFixture(() => formatFencedResponse("x = 3"), {
      options: { edit },
    });
    expect(await capturePrompt(createContext(size === "long" ? LONG : "x = 1\n"))).toMatch(
      new RegExp(`Answer with ${responseFormat}.$`),
    );
  });

  it("asks for a self-rating, and reads it, when the prior needs one", async () => {
    const { propose, messages } = await createProposerFixture(
      () => `${formatFencedResponse("x = 3")}\nPROMISE: 8`,
      {
        options: { prior_exponent: 1 },
      },
    );
    expect(await propose(createContext("x = 1\n"), signal)).toMatchObject({
      candidate: createCandidate("x = 3\n"),
      summary: "A change.",
      selfRating: 8,
    });
    expect(messages()[0]).toContain("PROMISE: <1-10>");
  });

  it("for a repair shows the attempt, its error, and what the parent had", async () => {
    const { repair, messages } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    const failed = {
      scored: { candidate: createCandidate("x = y\n"), error: "NameError: y" },
      unusableProposalCount: 0,
    };
    expect(await repair(createContext("x = 1\n"), failed, signal)).toMatchObject({
      candidate: createCandidate("x = 3\n"),
      usage: { tokens: 15 },
    });
    expect(extractFirstBlock(messages()[1]!)).toBe("x = y\n");
    expect(messages()[1]).toMatch(/NameError: y.*x = 1/s);
  });

  it("for the repair of an attempt that is too long shows the parent in its place", async () => {
    const { repair, messages } = await createProposerFixture(() => formatFencedResponse("x = 3"));
    await repair(
      createContext("x = 1\n"),
      { scored: { candidate: createCandidate(LONG), error: "Too long" }, unusableProposalCount: 0 },
      signal,
    );
    expect(extractFirstBlock(messages()[1]!)).toBe("x = 1\n");
    expect(messages()[1]).not.toContain("x50");
  });
});
