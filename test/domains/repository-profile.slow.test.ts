import { describe, expect, it } from "vitest";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";

const service = useService();

const PROJECTS = {
  python: {
    files: {
      "lib.py":
        "def find_primes(n):\n    return [i for i in range(2, n) if is_prime(i)]\n\ndef is_prime(n):\n    for i in range(2, n):\n        if n % i == 0:\n            return False\n    return True\n",
      "bench.py": "import lib\nlib.find_primes(3000)\n",
    },
    sources: ["lib.py"],
    evalCommand: "python3 'bench.py'",
    expected: [/Toolchain: Python 3\.\d+/, /function\n *\d+% +\d+% {2}is_prime \(lib.py:4\), 2998 calls/],
  },
  node: {
    files: {
      "lib.mjs":
        "\nexport function spin() {\n  let x = 0;\n  for (let i = 0; i < 1e8; i++) x ^= i;\n  return x;\n}\n",
      "bench.mjs": 'import { spin } from "./lib.mjs";\nspin();\nprocess.exit(0);\n',
    },
    sources: ["lib.mjs"],
    evalCommand: "node bench.mjs",
    expected: [/Toolchain: Node.js v\d+/, /function\n *\d+% +\d+% {2}spin \(lib.mjs:2\)/],
  },
};

async function runSearch(files, measure, responses = ["No idea."], expansions = 2) {
  const model = await startMockModel(responses);
  const { metric = "wall_time" } = measure;
  const criterion = {
    id: metric,
    direction: "minimize",
    normalize: { kind: "raw" },
    measure: { kind: "repository", ...measure, metric },
  };
  const stream = await service.run({
    workspace_dir: createTempDirectory(files),
    scorecard: { criteria: [criterion] },
    llm: model.llm,
    workers: 1,
    expansions,
    options: { repair_attempts: 1, verify_seconds: 1 },
  });
  return { ...stream, prompts: model.requests.map(({ prompt }) => prompt) };
}

describe("a repository's prompts", () => {
  it.each(Object.entries(PROJECTS))(
    "show the hottest functions of a timed %s task",
    async (_name, { files, expected, ...measure }) => {
      const { prompts } = await runSearch(files, measure);
      for (const pattern of expected) expect(prompts[0]).toMatch(pattern);
      expect(prompts[0]).toMatch(
        /Limits: \d+ s to measure, \d+ MiB.*wall_time \(in s\): lower is better.*Result: wall_time = [\d.]+ s/s,
      );
    },
  );

  it("show a slow profile only for the best node", async () => {
    const { prompts } = await runSearch(
      { "main.sh": "echo size: 5\n" },
      {
        sources: ["main.sh"],
        evalCommand: "sh main.sh",
        profileCommand: "sleep 2; echo hot",
        metric: "size",
      },
      Array.from({ length: 16 }, (_, index) => index + 6).map(
        (size) => `main.sh\n\`\`\`\necho size: ${size}\n\`\`\``,
      ),
      16,
    );
    const isProfiled = prompts.map((prompt) => prompt.includes("# Its profile"));
    expect(isProfiled).toEqual(prompts.map((prompt) => /Result: size = (\d+)/.exec(prompt)[1] === "5"));
    expect(isProfiled).toContain(false);
  });

  it("show the output of profileCommand, which runs once for a parent, and a compiler's error in a repair", async () => {
    const formatEdit = (from, to) => `main.c\n<<<<<<< SEARCH\n${from}\n=======\n${to}\n>>>>>>> REPLACE`;
    const { prompts, nodes } = await runSearch(
      { "main.c": '#include <stdio.h>\nint main(void) {\n  printf("size: %d\\n", 5);\n}\n' },
      {
        sources: ["main.c"],
        buildCommand: "cc main.c -o main",
        evalCommand: "./main",
        profileCommand: "echo hot $(date +%N)",
        metric: "size",
      },
      [formatEdit("5", "unknown"), formatEdit("unknown", "6"), formatEdit("5", "4")],
    );
    const profiles = [prompts[0], prompts[2]].map(
      (prompt) => /# Its profile\n```\nhot (\d+)/.exec(prompt)[1],
    );
    expect(profiles[1]).toBe(profiles[0]);
    expect(prompts[1]).toMatch(/# The error.*main.c:3.*unknown.* undeclared/s);
    expect(nodes.map(({ score }) => score)).toEqual([-6, -4]);
  });
});
