import { describe, expect, it } from "vitest";
import { CandidateGenerator } from "../../../src/proposers/model/generator.js";
import { ModelPool } from "../../../src/proposers/model/model-pool.js";
import { createModelProposer } from "../../../src/proposers/model/proposer.js";
import { createModelFixture } from "../../models/setup.js";

const { signal } = new AbortController();
const createModule = (name, functionCount) =>
  Array.from(
    { length: functionCount },
    (_, index) => `def ${name}_${index}(x):\n    return x + ${name}_marker_${index}\n\n`,
  ).join("");
const createModules = (count, functionCount = 40) =>
  Object.fromEntries(
    Array.from({ length: count }, (_, index) => [
      `pkg/d${index % 7}/m${index}.py`,
      createModule(`m${index}`, functionCount),
    ]),
  );
const formatEdit = (path, name) =>
  `Faster.\n${path}\n<<<<<<< SEARCH\n    return x + ${name}_marker_3\n=======\n    return x\n>>>>>>> REPLACE`;

async function requestProposal(
  files,
  script,
  { endpoint = {}, feedback = "", seed = files, contextFiles = {}, maxTokens = Infinity } = {},
) {
  const { config, server } = await createModelFixture(script);
  const repository = {
    sources: ["pkg/**"],
    isSource: (path) => path.startsWith("pkg/"),
    commands: { build: "make", check: "make test", eval: "make bench" },
  };
  const modelPool = new ModelPool({ ...config, endpoints: [{ url: server.url, ...endpoint }] });
  const generator = new CandidateGenerator(modelPool, config, {
    language: "python",
    contract: "",
    repository,
    contextFiles,
  });
  const parent = { index: 0, fitness: { score: 1, clippedAmount: 0 }, candidate: { files } };
  const spentUsages = [];
  const context = {
    ...{ iteration: 1, random: () => 0, parent, siblings: [], inspirations: [], nodes: [parent] },
    getFeedback: async () => feedback,
    getRemainingBudget: () => ({ tokens: maxTokens - 15 * spentUsages.length, cents: Infinity }),
    getProgram: () => ({ candidate: { files: seed } }),
    recordUsage: (usage) => spentUsages.push(usage),
  };
  const proposal = await createModelProposer(generator, Infinity).propose(context, signal);
  return { proposal, prompts: server.requests.map(({ prompt }) => prompt), spentUsages };
}

describe("a repository's prompt", () => {
  it("has the commands, the context files and the sources, the changed ones last", async () => {
    const seed = createModules(2, 30);
    const files = { ...seed, "pkg/d0/m0.py": "x = 1\r\n" };
    const contextFiles = { "bench.py": "run()\n" };
    const { prompts } = await requestProposal(files, () => "None.", { seed, contextFiles });
    expect(prompts[0]).toMatch(
      /`make`.*`make test`.*`make bench`.*bench.py\n```python\nrun\(\)\n```.*`pkg\/\*\*`/s,
    );
    expect(prompts[0]).toContain(
      `pkg/d1/m1.py\n\`\`\`python\n${seed["pkg/d1/m1.py"]}\`\`\`\n\npkg/d0/m0.py\n\`\`\`python\nx = 1\n\`\`\``,
    );
    expect(prompts[0]).not.toContain("READ");
  });

  it.each([30, 3000])(
    "of %i files fits the context, with the files that an error names in full",
    async (count) => {
      const files = createModules(count);
      const options = { endpoint: { context_tokens: 8192 }, feedback: 'File "pkg/d1/m29.py", line 2' };
      const { prompts } = await requestProposal(files, () => "None.", options);
      expect(prompts[0].length).toBeLessThan(6144 * 3);
      expect(prompts[0]).toContain(files["pkg/d1/m29.py"]);
      expect(prompts[0]).toMatch(/m\d+\.py \(120 lines\)\n {2}1: def m\d+_0\(x\)/);
      expect(prompts[0]).toMatch(count === 30 ? /pkg\/d6\/m6.py/ : /pkg\/d6\/ \(\d+ files\)/);
    },
  );

  it("shows the files, lines and directories that the model requests", async () => {
    const files = createModules(300);
    const responses = [
      "READ: pkg/d6/",
      "I need these.\nREAD: `pkg/d6/m97.py`\nREAD: m90.py:4-5\nREAD: secret.json",
      formatEdit("pkg/d6/m97.py", "m97"),
    ];
    const { proposal, prompts, spentUsages } = await requestProposal(files, ({ index }) => responses[index], {
      endpoint: { context_tokens: 16_000 },
    });
    expect(prompts[0]).not.toContain("m97_marker");
    expect(prompts[1]).toContain("pkg/d6/m97.py (120 lines)");
    expect(prompts[2]).toContain(files["pkg/d6/m97.py"].trimEnd());
    expect(prompts[2]).toContain(
      "pkg/d6/m90.py (lines 4-5 of 120)\n```python\ndef m90_1(x):\n    return x + m90_marker_1\n```",
    );
    expect(prompts[2]).toContain("secret.json is not among the files");
    expect(prompts[2].length).toBeLessThan(12_000 * 3);
    expect(proposal.candidate.files["pkg/d6/m97.py"]).toContain("def m97_3(x):\n    return x\n");
    expect(spentUsages).toHaveLength(2);
  });

  it("is not sent again once requests for files have spent the budget", async () => {
    const { prompts } = await requestProposal(createModules(300), () => "READ: pkg/d0/m7.py", {
      maxTokens: 30,
    });
    expect(prompts).toHaveLength(2);
  });

  it("stops offering files after three requests", async () => {
    const { proposal, prompts } = await requestProposal(createModules(300), () => "READ: pkg/d0/m7.py");
    expect(prompts.map((prompt) => prompt.includes("`READ: path`"))).toEqual([true, true, true, false]);
    expect(proposal.kind).toBe("bad_reply");
  });

  it("is sent again within the context size that an error states", async () => {
    const error = {
      status: 400,
      body: { error: { message: "prompt is too long: 30000 tokens > 8000 maximum" } },
    };
    const { proposal, prompts } = await requestProposal(createModules(300), ({ prompt }) =>
      prompt.length > 24_000 ? error : formatEdit("pkg/d0/m0.py", "m0"),
    );
    expect(prompts).toHaveLength(2);
    expect(proposal.summary).toBe("Faster.");
  });
});
