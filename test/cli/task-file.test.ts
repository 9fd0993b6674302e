import { join } from "node:path";
import { expect, test } from "vitest";
import { readTaskFile } from "../../src/tasks/read-task-file.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { createCliFixture } from "./support.js";

const read = (yaml) =>
  readTaskFile(join(createTempDirectory({ "evolve.yaml": `seed: s.js\n${yaml}\n` }), "evolve.yaml")).file;
const SCRIPT = "evaluator: e.js\n";
const criterion = (id, direction = "maximize") =>
  `  - id: ${id}\n    direction: ${direction}\n    normalize: { kind: identity }\n`;

test("numbers and booleans are read as they were written, and one string as a list", () => {
  expect(read("dataset: { csv: d.csv, target: 2024 }").dataset.target).toBe("2024");
  expect(read("tests:\n  command: [python, t.py, 3.10, 007, true]\n  frozen: my tests").tests).toEqual({
    command: ["python", "t.py", "3.10", "007", "true"],
    frozen: ["my tests"],
  });
  expect(
    read(`tests:\n  command: pytest -k "a and b" --x='|' c\\ d\n  setup: true\n  frozen: [2024]`).tests,
  ).toEqual({
    command: ["pytest", "-k", "a and b", "--x=|", "c d"],
    setup: ["true"],
    frozen: ["2024"],
  });
});

test.each([
  [
    `${SCRIPT}criteria:\n${criterion("a")}${criterion("a")}`,
    "7: criteria[1].id is also the id of an earlier criterion",
  ],
  [`${SCRIPT}criteria:\n${criterion("a", "minimize")}`, "5: criteria[0].direction is minimize"],
  [
    `${SCRIPT}constraints:\n  - id: c\n    criterionId: b\n    op: <\n    value: 1`,
    "5: constraints[0].criterionId must be the id of a criterion",
  ],
  [`${SCRIPT}judge: { rubric: e.js }`, "3: give exactly one"],
  ["judge:\n  rubric: e.js\n  scale: { min: 5, max: 1 }", "4: judge.scale needs min below max"],
  ["judge:\n  rubric: lost.md", "3: There is no file"],
  ["judge: { rubric: e.js }\noptions:\n  max_cents: 5", "4: options.max_cents needs a price"],
  ["judge: { rubric: e.js }\ndirection: minimize", "3: criteria and direction are valid only"],
  ["evaluator: empty.js", "2: The evaluator empty.js is empty."],
  ["dataset:\n  csv: d.csv\n  target: c", /4: .*no header has a column "c"/],
  ["tests:\n  frozen: t\n  command: make && make test", "4: tests.command has &, but runs with no shell"],
  ["tests:\n  frozen: t\n  command: pytest -k 'a", "4: tests.command has a quote that is not closed"],
  ["tests:\n  command: pytest\n  frozen: [*.py]", "4: YAML reads *.py as an alias"],
  ["tests:\n  command: pytest\n  frozen: { a: b }", "4: tests.frozen must be text, or a list"],
  ["tests:\n  command: pytest\n  frozen:\n    - e.js\n    - tset", "6: there is no tset to freeze"],
  ["tests:\n  command: pytest\n  frozen: ../t", "4: the frozen path ../t is outside"],
  [`${SCRIPT}options:\n  cascade: { share: 0.5 }`, "4: options.cascade needs"],
])("an error has its line: %#", async (yaml, message) => {
  const files = { "s.js": "1", "e.js": "2", "empty.js": "", "d.csv": "a,b\n1,2\n" };
  const { url } = await startMockModel([]);
  const { run } = createCliFixture({ ...files, "evolve.yaml": `seed: s.js\n${yaml}\n` });
  const { code, stderr } = await run(`run . --model m --base-url ${url}`);
  expect(stderr.split("evolve.yaml:")[1] ?? stderr).toMatch(message);
  expect(code).toBe(2);
});

test("no-break spaces before a key or a value, and bare CR line endings, are read as plain ones", () => {
  expect(read("dataset:\r\u00a0\u00a0csv:\u00a0d.csv\r  target: a\u00a0b\r  id: []").dataset).toEqual({
    csv: "d.csv",
    target: "a\u00a0b",
    metric: "rmse",
    id: false,
  });
});
