import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { TranscriptStore } from "../../../src/storage/transcripts.js";
import { loadTask } from "../../../src/tasks/task.js";
import { createCriterion, createScriptRequest, createSplit, TASKS } from "../../support/requests.js";
import { formatFencedResponse } from "../../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService } from "../../support/service.js";
import { createValueProgram } from "../../tasks/importers-support.js";

const service = useService();
const { program } = TASKS.javascript;
const formatBareResponse = (expression) => `\`\`\`js\n${program(expression)}\`\`\``;

/** The error is the sum of `value * (id + 1)` over the cases, and the diagnostics name the cases. */
const EVALUATOR = `// Export value(cases).
export default (candidate, cases) => {
  const value = candidate.value(cases);
  if (value < 0) return { valid: false, error: "negative on cases " + cases.map((id) => "#" + id) };
  const loss = cases.reduce((sum, id) => sum + value * (id + 1), 0);
  return { valid: true, metrics: { loss }, error: "cases " + cases.map((id) => "#" + id) };
};`;

async function runSearch(responses, split, fields = {}) {
  const model = await startMockModel(responses);
  const measure = { kind: "custom_script", split };
  const criterion = createCriterion(measure, {
    id: "loss",
    name: "loss",
    direction: "minimize",
    normalize: { kind: "raw" },
  });
  const stream = await service.run(
    createScriptRequest("javascript", {
      script: EVALUATOR,
      baseline_code: program(1),
      scorecard: { criteria: [criterion] },
      llm: model.llm,
      workers: 1,
      expansions: responses.length,
      ...fields,
    }),
  );
  return { ...stream, requests: model.requests };
}

describe("a run's prompts", () => {
  it("give the limits, the metric in its own unit, the worst cases and what was tried", async () => {
    const { requests, nodes } = await runSearch([2, -1, 3].map(formatBareResponse), createSplit(0, 3, 0), {
      candidate_timeout_seconds: 7,
      options: { memory_mb: 300, c_puct: 0 },
    });
    const [system, user] = requests[2].body.messages.map(({ content }) => content);
    expect(system).toContain("Limits: 7 s per evaluation, 300 MiB. State is dropped between calls.");
    expect(system).toContain(`Node.js ${Number.parseInt(process.versions.node, 10)}`);
    expect(system).toContain("The metric is loss: lower is better.");
    expect(user).toMatch(/Result: loss = 6; evaluated in .* s/);
    expect(user).toContain(
      "# Its worst cases\n- Case 2: loss = 3; cases #2\n- Case 1: loss = 2; cases #1\n\n",
    );
    expect(nodes[0].changeSummary).toBe("`return 1;` became `return 2;`");
    expect(user).toContain("- `return 1;` became `return 2;` → loss = 12\n");
    expect(user).toMatch(/became `return -1;` → failed: .* negative on cases #/);
    expect(requests[2].prompt).not.toMatch(/higher|-6/);
  });

  it("share the system message, and the parent's text and diagnostics, as their prefix", async () => {
    const { requests } = await runSearch([2, 3, 4].map(formatBareResponse), createSplit(2, 2, 0), {
      options: { c_puct: 0 },
    });
    const prefix = requests[0].prompt.slice(0, requests[0].prompt.lastIndexOf("\n\n"));
    expect(prefix).toContain("# Its worst cases");
    for (const { prompt } of requests) expect(prompt.startsWith(prefix)).toBe(true);
  });

  it("have nothing from a gate or test case", async () => {
    const failsOnGate = "cases.length === 3 ? -1 : 1";
    const { requests } = await runSearch(
      [failsOnGate, 0.5, 0.25].map(formatBareResponse),
      createSplit(2, 3, 4),
      {
        options: { repair_attempts: 1 },
      },
    );
    expect(requests[1].prompt).toContain("failed on a held-out one");
    const caseIds = new Set(requests.flatMap(({ prompt }) => prompt.match(/(?<=#|Case )\d+/g) ?? []));
    expect(caseIds.size).toBe(2);
  });

  it("show the source files that the statement names, and no data file", async () => {
    const workspace = createTempDirectory({
      "api.js": "export const API = 1;\n",
      "table.json": "[424242]",
      "cases.js": "export default [424242];\n",
    });
    const { requests } = await runSearch([formatBareResponse(2)], createSplit(0, 1, 0), {
      statement: "Use api.js, table.json and cases.js.",
      workspace_dir: workspace,
    });
    expect(requests[0].body.messages[0].content).toContain(
      "# Read-only files\napi.js\n```javascript\nexport const API = 1;\n```",
    );
    expect(requests[0].prompt).not.toContain("424242");
  });
});

describe("under a Python evaluator, prompts", () => {
  it("omit a named file that the evaluator uses, unless the seed imports it", async () => {
    const workspace = createTempDirectory({
      "grading.py": "import oracle, units\n",
      "oracle.py": "EXPECTED = 424242\n",
      "golden/first.md": "424242\n",
      "units.py": "SCALE = 777\n",
    });
    const { llm, requests } = await startMockModel([formatFencedResponse(createValueProgram(2))]);
    const body = createScriptRequest("python", {
      llm,
      expansions: 1,
      statement: "Match oracle.py and golden/, in the scale of units.py.",
      workspace_dir: workspace,
    });
    await service.run({
      ...body,
      script: `import grading\nEXPECTED_DIRECTORY = "golden"\n${body.script}`,
      baseline_code: `import units\n${body.baseline_code}`,
    });
    expect(requests[0].prompt).toContain("SCALE = 777");
    expect(requests[0].prompt).not.toContain("424242");
  });

  it("name the language of the seed's file", async () => {
    const seed = "fn main() {\nprintln(1);\n}\n";
    const directory = createTempDirectory({
      "evolve.yaml": "seed: seed.rs\nevaluator: evaluator.py\n",
      "seed.rs": seed,
      "evaluator.py": `print('{"valid": true, "metrics": {"score": 1}}')\n`,
    });
    const { request } = await loadTask(directory, createTempDirectory(), {});
    const model = await startMockModel(["No idea."]);
    const task_files = { seed: join(directory, "seed.rs"), imported: false };
    await service.run({ ...request, task_files, expansions: 1, llm: model.llm });
    expect(model.requests[0].prompt).toMatch(/^You improve a Rust program.*```rust\nfn main/s);
  });
});

describe("a node's transcript", () => {
  it("has its prompts and responses, stores the system message once, and is deleted with the run", async () => {
    const responses = [formatFencedResponse(program("missing")), formatFencedResponse(program(0.5))];
    const { requests } = await runSearch(responses, createSplit(0, 1, 0), {
      search_id: "stored",
      options: { repair_attempts: 1 },
    });
    expect(await service.get("/runs/stored/nodes/1")).not.toHaveProperty("transcript");
    expect((await service.get("/runs/stored/nodes/0?transcript=true")).transcript).toEqual([]);
    expect((await service.get("/runs/stored/nodes/1?transcript=true")).transcript).toEqual(
      ["propose", "repair"].map((purpose, index) => ({
        purpose,
        messages: [...requests[index].body.messages, { role: "assistant", content: responses[index] }],
      })),
    );
    const path = join(service.settings.dataDir, "evolve-runs/stored/transcripts.ndjson");
    expect(readFileSync(path, "utf8").match(/You improve a/g)).toHaveLength(1);
    await service.call("DELETE", "/runs/stored");
    expect(existsSync(path)).toBe(false);
  });

  it("survives a line that a killed process left incomplete", async () => {
    const path = join(createTempDirectory(), "transcripts.ndjson");
    const entry = {
      purpose: "propose",
      messages: [{ role: "user", content: `é\u2028${"x".repeat(300)}\n\`\`\`\nrest` }],
    };
    for (const iteration of [1, 11]) {
      using store = new TranscriptStore(path);
      store.append(iteration, entry);
      appendFileSync(path, '{"iteration":1,"purp');
    }
    for (const iteration of [1, 11])
      expect(await new TranscriptStore(path).readEntries([iteration])).toEqual([entry]);
  });
});
