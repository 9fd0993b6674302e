import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { toRunConfig } from "../../src/config/to-run-config.js";
import { parseRequest } from "../../src/contract/parse-request.js";
import { createCandidate } from "../../src/core/candidate.js";
import { openDomain } from "../../src/domains/open.js";
import { LocalSandboxPool } from "../../src/sandbox/local-pool.js";
import { InputStore } from "../../src/storage/inputs.js";
import { createScriptRequest, createScriptScorecard, createSplit, TASKS } from "../support/requests.js";
import { createTempDirectory, ENV_DIR } from "../support/service.js";
import { createDatasetProgram, createDatasetRequest } from "./dataset-support.js";
import { createTestGateRequest, NODE_PROJECT } from "./test-gate-support.js";

const { signal } = new AbortController();
const dataDir = mkdtempSync(join(tmpdir(), "evolve-evaluate-"));
const inputs = new InputStore(dataDir);
const settings = readSettings({ SCIENCE_AGENT_DATA_DIR: dataDir, SCIENCE_AGENT_EVOLVE_ENV_DIR: ENV_DIR });
const sandboxes = await LocalSandboxPool.open(settings, inputs);
afterAll(async () => {
  await sandboxes[Symbol.asyncDispose]();
  await inputs.close();
  rmSync(dataDir, { recursive: true, force: true });
});

function openTask(body, sandbox = sandboxes.openSession()) {
  return openDomain(
    toRunConfig(parseRequest(body, "probe").request).scoring,
    { sandbox, inputs, omit: [] },
    signal,
  );
}

/** Evaluates `source` on the gate after the seed, and counts the jobs. */
async function evaluateOnGate(body, source) {
  const session = sandboxes.openSession();
  let jobCount = 0;
  const domain = await openTask(body, {
    ...session,
    run(...args) {
      jobCount++;
      return session.run(...args);
    },
  });
  const [candidate, { gate }] = [createCandidate(source), domain.cases];
  await domain.prepare(() => {}, signal);
  await domain.evaluate(domain.seed, gate, signal);
  jobCount = 0;
  const evaluation = await domain.evaluate(candidate, gate, signal);
  return {
    caseIds: gate.ids,
    score: evaluation.aggregate.values.score,
    blockScores: evaluation.splitByBlock?.().map(({ score }) => score),
    jobCount,
  };
}

test("a script gives only its aggregate, from one job", async () => {
  const body = createScriptRequest("javascript", { scorecard: createScriptScorecard(createSplit(1, 3, 1)) });
  const source = TASKS.javascript.program("cases.reduce((sum, id) => sum + id)");
  const { caseIds, score, blockScores, jobCount } = await evaluateOnGate(body, source);
  expect([score, blockScores, jobCount]).toEqual([caseIds[0] + caseIds[1] + caseIds[2], undefined, 1]);
});

test("a dataset reports each block of rows from the job that gave the aggregate", async () => {
  const source = createDatasetProgram("javascript", "xs.map((x) => 2 * x + Math.floor(x / 100))");
  const { score, blockScores, jobCount } = await evaluateOnGate(createDatasetRequest("javascript"), source);
  expect(blockScores.length).toBeGreaterThan(1);
  expect(blockScores.reduce((sum, value) => sum + value) / blockScores.length).toBeCloseTo(2.5);
  expect([score, jobCount]).toEqual([2.5, 1]);
});

test("a test gate reports each test from the job that gave the aggregate", async () => {
  const { files, ...measure } = NODE_PROJECT;
  const body = createTestGateRequest(createTempDirectory(files), { ...measure, groups: [0, 500, 0] });
  const { score, blockScores, jobCount } = await evaluateOnGate(
    body,
    "export const double = (x) => x + 0;\n",
  );
  expect(blockScores.sort()).toEqual([0, 0, 0, 1]);
  expect([score, jobCount]).toEqual([0.25, 1]);
});

test.each([
  [".mts", "typescript"],
  [".JS", "javascript"],
  [".rs", "rust"],
  [".yaml", "text"],
])("a %s candidate is %s under a Python evaluator and in a test gate", async (extension, language) => {
  const scorecard = createScriptScorecard(createSplit(0, 1, 0));
  const script = createScriptRequest("python", { scorecard, options: { file_suffix: extension } });
  const testGate = createTestGateRequest(createTempDirectory({ [`main${extension}`]: "x" }), {
    entrypoint: [`main${extension}`],
    frozen: [],
    testCmd: ["true"],
  });
  for (const body of [script, testGate]) expect((await openTask(body)).promptContext.language).toBe(language);
});

test("a test gate runs the suite again for each evaluation on the test groups, as a verification needs", async () => {
  const { files, ...measure } = NODE_PROJECT;
  const domain = await openTask(
    createTestGateRequest(createTempDirectory(files), { ...measure, groups: [0, 1, 1] }),
  );
  await domain.prepare(() => {}, signal);
  await domain.evaluate(domain.seed, domain.cases.gate, signal);
  // A cached evaluation has only the aggregate.
  expect((await domain.evaluate(domain.seed, domain.cases.test, signal)).splitByBlock).toBeDefined();
});
