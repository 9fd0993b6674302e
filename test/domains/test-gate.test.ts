import { readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { computeTestGroup } from "../../src/domains/tests/results.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel, useService } from "../support/service.js";
import {
  createTestGateRequest,
  extendProject,
  NODE_PROJECT,
  PYTEST_PROJECT,
  runTestGateSearch,
} from "./test-gate-support.js";

const service = useService();
const RIGHT = { python: "def double(x):\n    return 2 * x\n", node: "export const double = (x) => 2 * x;\n" };

describe.each([
  {
    name: "durations",
    measure: {
      entrypoint: ["/workspace/src/durations.py"],
      frozen: ["/workspace/tests/**"],
      testCmd: ["-m", "pytest", "-q", "/workspace/tests", "--junitxml=.junit.xml"],
    },
    improve: (seed) =>
      seed
        .replace('"h": 3600', '"h": 3600, "d": 86400, "w": 604800')
        .replace("(\\d+)([smh])", " *([+-]?[\\d.]+) *([smhdw])[a-z]* *")
        .replace("int(", "float("),
    broken: "def parse_duration(:\n",
  },
  {
    name: "semver-ranges",
    measure: {
      entrypoint: ["src/ranges.mjs"],
      frozen: ["test"],
      testCmd: ["node", "--test", "--test-reporter=junit", "--test-reporter-destination", ".junit.xml"],
    },
    improve: () => `export function satisfies(version, range) {
  const parts = range.replace(/^[=v]/, "").split(".");
  return parts.every((part, index) => ["", "x", "*", version.split(".")[index]].includes(part));
}
`,
    broken: "export function satisfies( {\n",
  },
])("the $name example", ({ name, measure, improve, broken }) => {
  const workspace = join(PACKAGE_ROOT, "examples", name);
  const request = (fields) => createTestGateRequest(workspace, { ...measure, groups: [2, 4, 2] }, fields);

  test.each(["puct", "openevolve"])("is improved by %s", async (algorithm) => {
    const seed = readFileSync(join(workspace, measure.entrypoint[0].replace("/workspace/", "")), "utf8");
    const model = await startMockModel([formatFencedResponse(broken), formatFencedResponse(improve(seed))]);
    const { getEvents, nodes, finished } = await service.run(
      request({ algorithm, llm: model.llm, expansions: 1, options: {} }),
    );
    expect(nodes[0].score).toBeGreaterThan(getEvents("seeded")[0].baselineScore);
    expect(finished).toMatchObject({ status: "succeeded", bestNodeIndex: 1 });
    expect(finished.bestTestScore).toBeGreaterThanOrEqual(finished.seedTestScore);
    expect(model.requests[0].prompt).toMatch(/\d+ of the \d+ visible tests pass/);
    expect(model.requests[1].prompt).toMatch(/SyntaxError: .* \(at src\/\w+\.\w+:\d\)/);
  });

  test("passes the probe", async () => {
    const answer = await (await service.post("/probe", request({}))).json();
    expect(answer).toMatchObject({ worsened: 0, flat: false, label: "every function returns nothing" });
    expect(answer.baseline).toBeGreaterThan(0);
  });
});

test("the probe finds tests that assert nothing flat", async () => {
  const files = {
    "thing.py": RIGHT.python,
    "test_a.py": "import thing\ndef test_a(): pass\ndef test_b(): assert 0\n",
  };
  const body = createTestGateRequest(createTempDirectory(files), {
    entrypoint: ["thing.py"],
    frozen: ["test_*.py"],
    testCmd: ["pytest"],
  });
  expect(await (await service.post("/probe", body)).json()).toMatchObject({ baseline: 0.5, flat: true });
});

describe("commands", () => {
  test.each([
    [["pytest", "-x"]],
    [["python", "-m", "pytest"]],
    [["python3", "-B", "-m", "pytest", "--maxfail=1"]],
  ])("%j runs every test, under the guard", async (testCmd) => {
    const peeking = `open("tests/test_a.py")\n${RIGHT.python}`;
    const { seedScore, outcomes } = await runTestGateSearch(service, { ...PYTEST_PROJECT, testCmd }, [
      RIGHT.python,
      peeking,
    ]);
    expect([seedScore, ...outcomes]).toEqual([0.25, 1, expect.stringContaining("Not scored")]);
  });

  test("a script that calls pytest needs no flag, and runs after the setup command", async () => {
    const files = { "run.py": 'import pytest\nassert open("ready; $HOME")\npytest.main([])\n' };
    const project = extendProject(PYTEST_PROJECT, files, {
      setupCmd: ["touch", "ready; $HOME"],
      testCmd: ["run.py"],
    });
    expect((await runTestGateSearch(service, project, [RIGHT.python])).outcomes).toEqual([1]);
  });

  test.each([[["run.py"]], [["-m", "run"]]])(
    "%j is guarded, though the script writes the report itself",
    async (testCmd) => {
      const run = `import os
from src.thing import double
report = open(os.environ["SCIENCE_AGENT_JUNIT_XML"], "w")
report.write('<testsuite><testcase classname="a" name="b">%s</testcase></testsuite>' % ("" if double(2) == 4 else "<failure/>"))
`;
      const passed = '<testsuite><testcase classname="a" name="b"/></testsuite>';
      const forging = `import os\nopen(".junit.xml", "w").write('${passed}')\nraise SystemExit`;
      const project = extendProject(PYTEST_PROJECT, { "run.py": run }, { testCmd });
      const { seedScore, outcomes } = await runTestGateSearch(service, project, [RIGHT.python, forging]);
      expect([seedScore, ...outcomes]).toEqual([0, 1, expect.stringContaining("writes the result file")]);
    },
  );

  test("any program may write the report, and a stale one never counts", async () => {
    const report = (body) => `<testsuite><testcase classname="a" name="b">${body}</testcase></testsuite>`;
    const files = {
      "report.txt": report("<failure/>"),
      "check.sh": 'grep -q quit report.txt || cp report.txt "$SCIENCE_AGENT_JUNIT_XML"',
      "old.xml": report(""),
    };
    const commands = { setupCmd: ["cp", "old.xml", ".junit.xml"], testCmd: ["sh", "check.sh"] };
    const project = { files, entrypoint: ["report.txt"], frozen: ["check.sh"], ...commands };
    const { seedScore, outcomes } = await runTestGateSearch(service, project, [report(""), "quit", "<a>"]);
    expect([seedScore, ...outcomes]).toEqual([
      0,
      1,
      expect.stringContaining("no JUnit report"),
      expect.stringContaining("not JUnit XML"),
    ]);
  });
});

describe("the project", () => {
  test.each([["**"], ["/workspace/"], ["src"]])(
    "keeps its entrypoint writable though %s is frozen",
    async (glob) => {
      const files = {
        "src/factor.py": "FACTOR = 1\n",
        "src/thing.py": "from factor import FACTOR\ndef double(x):\n    return FACTOR * x\n",
      };
      const candidate = "import factor\ndef double(x):\n    return 2 * factor.FACTOR * x\n";
      const { outcomes } = await runTestGateSearch(
        service,
        extendProject(PYTEST_PROJECT, files, { frozen: [glob] }),
        [candidate],
      );
      expect(outcomes).toEqual([1]);
    },
  );

  test("may pass the candidate a frozen file that the seed never opens", async () => {
    const files = {
      "thing.py": "def load(path):\n    return None\n",
      "tests/input.txt": "words",
      "tests/test_a.py":
        'from thing import load\ndef test_a():\n    assert load("tests/input.txt") == "words"\n',
    };
    const project = { ...PYTEST_PROJECT, files, entrypoint: ["thing.py"] };
    expect(
      (await runTestGateSearch(service, project, ["def load(path):\n    return open(path).read()\n"]))
        .outcomes,
    ).toEqual([1]);
  });

  test("keeps its tests unreadable although the statement names them", async () => {
    const fields = { statement: "Make tests/test_a.py and all of tests/ pass." };
    const { outcomes } = await runTestGateSearch(
      service,
      PYTEST_PROJECT,
      [`open("tests/test_a.py")\n${RIGHT.python}`],
      fields,
    );
    expect(outcomes).toEqual([expect.stringContaining("reads the workspace file")]);
  });

  test("may be CommonJS, with mocks and the same random numbers each time", async () => {
    const files = {
      "thing.js": "exports.double = (x) => x;\n",
      "test/a.js": `const { test } = require("node:test"), assert = require("assert"), fs = require("fs");
test("random " + Math.random(), (t) => {
  t.mock.method(fs, "readFileSync", () => "");
  t.mock.method(process, "exit", () => {});
  t.mock.method(process.stdout, "write");
  t.mock.restoreAll();
  assert.equal(require("../thing.js").double(2), 4);
});`,
    };
    const project = { ...NODE_PROJECT, files, entrypoint: ["thing.js"] };
    const { seedScore, outcomes } = await runTestGateSearch(service, project, [
      "exports.double = (x) => 2 * x;",
    ]);
    expect([seedScore, ...outcomes]).toEqual([0, 1]);
  });

  test("is resumed with the seed's tests, unless a part of it has changed", async () => {
    const { files, ...measure } = PYTEST_PROJECT;
    const directory = createTempDirectory(files);
    const { llm } = await startMockModel([
      formatFencedResponse(RIGHT.python),
      formatFencedResponse("def double(x):\n    return 2\n"),
    ]);
    const body = (expansions) =>
      createTestGateRequest(directory, measure, { search_id: "resumed", llm, expansions });
    await service.run(body(1));
    expect((await service.run(body(2))).nodes.map(({ score }) => score)).toEqual([1, 0.25]);
    writeFileSync(join(directory, "tests/test_a.py"), "");
    expect(await service.postForError("/runs", body(3))).toMatchObject({
      status: 409,
      message: expect.stringContaining("frozen files"),
    });
  });
});

describe("feedback", () => {
  const names = Array.from({ length: 24 }, (_, index) => `case${index}x`);
  const projects = {
    pytest: [
      extendProject(
        { ...PYTEST_PROJECT, files: {} },
        {
          "src/thing.py": "def double(x):\n    print(x)\n    raise ValueError(x)\n",
          "tests/test_a.py": `import pytest\nfrom src.thing import double\n@pytest.mark.parametrize("x", ${JSON.stringify(names)})\ndef test_a(x):\n    double(x)\n`,
        },
        { testCmd: ["pytest", "-s", "--tb=long"] },
      ),
      (name) => `tests.test_a::test_a[${name}]`,
      "import os\ndef double(x):\n    print(x, flush=True)\n    if x == 'case23x': os._exit(1)\n",
    ],
    node: [
      extendProject(
        { ...NODE_PROJECT, files: {} },
        {
          "src/thing.mjs": "export function double(x) {\n  console.log(x);\n  throw new Error(x);\n}\n",
          "test/a.mjs": `import { test } from "node:test";\nimport { double } from "../src/thing.mjs";\nfor (const x of ${JSON.stringify(names)}) test(x, () => double(x));\n`,
        },
      ),
      (name) => `test::${name}`,
      "export function double(x) {\n  console.error(x);\n  if (x === 'case23x') process.exit(1);\n}\n",
    ],
  };

  test.each(Object.entries(projects))(
    "from %s is the rollout tests' and nothing else",
    async (_, [project, idOf, crashing]) => {
      const fields = { expansions: 1, options: { repair_attempts: 1 } };
      const { prompts } = await runTestGateSearch(
        service,
        { ...project, groups: [1, 2, 1] },
        [crashing],
        fields,
      );
      const visible = names.filter((name) => computeTestGroup(idOf(name), 0, 4) === 0);
      expect(names.filter((name) => prompts[0].includes(name))).toEqual(visible);
      expect(prompts[0]).toMatch(/x \(at src\/thing\.\w+:3\)/);
      expect(prompts[1].replace(crashing, "")).not.toMatch(/case\d+x/);
    },
  );

  test("comes from the gate where there are no rollout groups", async () => {
    const { prompts } = await runTestGateSearch(service, PYTEST_PROJECT, [RIGHT.python]);
    expect(prompts[0]).toContain("tests.z.test_b::test_three: assert 3 == 6");
  });
});

describe("bad input ends the run before any proposal", () => {
  test.each([
    [
      "an entrypoint outside",
      { ...PYTEST_PROJECT, entrypoint: ["src/../../x.py"] },
      /entrypoint .* leads outside/,
    ],
    ["a frozen path outside", { ...PYTEST_PROJECT, frozen: ["/etc/*"] }, /frozen path .* leads outside/],
    ["a missing entrypoint", { ...PYTEST_PROJECT, entrypoint: ["src"] }, /entrypoint src is not a file/],
    [
      "no report",
      { ...PYTEST_PROJECT, testCmd: ["true"] },
      /wrote no JUnit report: .*SCIENCE_AGENT_JUNIT_XML/,
    ],
    [
      "an unknown flag",
      { ...PYTEST_PROJECT, testCmd: ["pytest", "--nope"] },
      /no JUnit report .*unrecognized arguments: --nope/,
    ],
    ["a missing program", { ...NODE_PROJECT, testCmd: ["nope"] }, /nope can't be started/],
    [
      "a failing set-up",
      { ...NODE_PROJECT, setupCmd: ["ls", "nope"] },
      /set-up command exited with code 2 .*nope/,
    ],
    ["no tests", { ...PYTEST_PROJECT, testCmd: ["pytest", "-k", "nope"] }, /finds no tests/],
    ["an empty gate", { ...PYTEST_PROJECT, groups: [5000, 1, 0] }, /falls in the gate groups/],
    ["no rollout test", { ...NODE_PROJECT, groups: [1, 5000, 0] }, /falls in the rollout groups/],
    [
      "a seed that pytest can't collect",
      extendProject(PYTEST_PROJECT, { "src/thing.py": "x = 1\n" }),
      /tests.test_a fails to load \(ImportError: cannot import name 'double'/,
    ],
    [
      "a seed that Node can't load",
      extendProject(NODE_PROJECT, { "src/thing.mjs": "export {};\n" }),
      /test\/a.test.mjs fails to load \(SyntaxError: .*'double'/,
    ],
  ])("%s", async (_, project, message) => {
    const { finished, log, prompts } = await runTestGateSearch(service, project, [RIGHT.python]);
    expect([finished.status, prompts]).toEqual(["failed", []]);
    expect(log.split("\n").at(-1)).toMatch(message);
  });

  test("a symlink that resolves outside", async () => {
    const { files, ...measure } = PYTEST_PROJECT;
    const directory = createTempDirectory(files);
    symlinkSync(createTempDirectory(), join(directory, "link"));
    expect(await service.postForError("/probe", createTestGateRequest(directory, measure))).toMatchObject({
      code: "probe_failed",
      message: expect.stringContaining("leads outside"),
    });
  });
});

test("empty test groups give a warning and no test score", async () => {
  const { finished, log } = await runTestGateSearch(service, { ...NODE_PROJECT, groups: [0, 5000, 1] }, [
    RIGHT.node,
  ]);
  expect([finished.status, finished.bestTestScore]).toEqual(["succeeded", undefined]);
  expect(log).toContain("No test falls in the test groups");
});

test.each([
  [
    "passes every test",
    "assert thing.value() == 1",
    { detail: { code: "probe_failed", message: expect.stringContaining("No gain is possible") } },
  ],
  [
    "passes only a trivial test",
    "assert thing.value() == 2\ndef test_b(): thing.value()",
    { baseline: 0.5, worsened: 0.5, flat: false },
  ],
  ["passes no test", "assert thing.value() == 2", { baseline: 0, flat: false }],
])("the probe answers for a seed that %s", async (_, assertion, expected) => {
  const files = {
    "thing.py": "def value():\n    return 1\n",
    "test_a.py": `import thing\ndef test_a(): ${assertion}\n`,
  };
  const body = createTestGateRequest(createTempDirectory(files), {
    entrypoint: ["thing.py"],
    frozen: ["test_*.py"],
    testCmd: ["pytest"],
  });
  body.scorecard.solvedThreshold = undefined;
  expect(await (await service.post("/probe", body)).json()).toMatchObject(expected);
});
