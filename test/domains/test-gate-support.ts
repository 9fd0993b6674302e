import { createControlPlaneRequest, createCriterion, createScorecard } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";

export function createTestGateRequest(workspace_dir, { groups = [0, 1, 0], ...measure }, fields = {}) {
  const [rolloutGroups, gateGroups, testGroups] = groups;
  const caseSplit = { rolloutGroups, gateGroups, testGroups };
  const card = createScorecard([createCriterion({ kind: "test_gate", caseSplit, setupCmd: [], ...measure })]);
  return createControlPlaneRequest({
    workspace_dir,
    scorecard: card,
    options: { repair_attempts: 0 },
    ...fields,
  });
}

/** Runs a search in which the model proposes `candidates` in turn. An outcome is a score, or else an error. */
export async function runTestGateSearch(service, { files, ...measure }, candidates, fields = {}) {
  const model = await startMockModel(candidates.map((code) => formatFencedResponse(code)));
  const body = { llm: model.llm, expansions: candidates.length, ...fields };
  const stream = await service.run(createTestGateRequest(createTempDirectory(files), measure, body));
  return {
    ...stream,
    seedScore: stream.getEvents("seeded")[0]?.baselineScore,
    outcomes: stream.nodes.map(({ score, error }) => score ?? error),
    prompts: model.requests.map(({ prompt }) => prompt),
  };
}

/** In both projects the seed passes one test of four, and `return 2 * x` passes all. */
export const PYTEST_PROJECT = {
  entrypoint: ["src/thing.py"],
  frozen: ["tests"],
  testCmd: ["-m", "pytest", "-q"],
  files: {
    "pytest.ini": "[pytest]\npythonpath = src\n",
    "src/thing.py": "def double(x):\n    return x\n",
    "tests/answers.json": '{"0": 0, "1": 2, "2": 4, "3": 6}',
    "tests/test_a.py": `import pytest
from thing import double
def check(x, y):
    assert double(x) == pytest.approx(y)
def test_zero():
    assert double(0) == 0
def test_one():
    check(1, 2)
`,
    "tests/z/test_b.py": `import unittest
from thing import double
class TestB(unittest.TestCase):
    def test_two(self):
        self.assertEqual(double(2), 4)
def test_three():
    assert double(3) == 6
`,
  },
};

const NODE_TEST_IMPORTS = `import assert from "node:assert/strict";
import { test } from "node:test";
import { double } from "../src/thing.mjs";
`;

export const NODE_PROJECT = {
  entrypoint: ["src/thing.mjs"],
  frozen: ["test"],
  testCmd: ["node", "--test"],
  files: {
    "src/thing.mjs": "export const double = (x) => x;\n",
    "test/answers.json": '{"0": 0, "1": 2, "2": 4, "3": 6}',
    "test/a.test.mjs": `${NODE_TEST_IMPORTS}test("zero", () => assert.equal(double(0), 0));
test("one", () => assert.equal(double(1), 2));
`,
    "test/b.test.mjs": `${NODE_TEST_IMPORTS}test("two", () => [2].forEach((x) => assert.equal(double(x), 4)));
test("three", () => assert.deepEqual([double(3)], [6]));
`,
  },
};

export function extendProject(project, files, measure = {}) {
  return { ...project, ...measure, files: { ...project.files, ...files } };
}
