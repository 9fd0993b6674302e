import { expect, test } from "vitest";
import { listHiddenPaths } from "../../src/domains/repository/hidden-paths.js";
import { findUsedPaths } from "../../src/domains/used-files.js";

const WORKSPACE_PATHS = ["api.js", "notes.md", "oracle_3.py"];

test.each([
  ["import candidate\nprint(solver.result().md5, 2 * math.pi)", []],
  ['glob.glob("*.md")', ["notes.md"]],
  ['Path(__file__).parent.rglob("*.py")', ["oracle_3.py"]],
  ['glob("inputs/*.csv")', []],
  ['open(f"{name}.md")', ["notes.md"]],
  ['open(name + ".md")', ["notes.md"]],
  ['import_module(f"oracle_{index}")', ["oracle_3.py"]],
  ['glob("*")', WORKSPACE_PATHS],
  ["os.listdir()", WORKSPACE_PATHS],
  ["os.walk(root)", WORKSPACE_PATHS],
  ["Path().iterdir()", WORKSPACE_PATHS],
  ["fs.readdirSync(root)", WORKSPACE_PATHS],
  ["for name in $(ls .); do", WORKSPACE_PATHS],
])("the evaluator %j may use %j", (evaluator, expectedPaths) => {
  expect([...findUsedPaths(evaluator, WORKSPACE_PATHS, () => "")]).toEqual(expectedPaths);
});

const REPOSITORY_FILES = {
  "bench.py": 'import generator, solver, units\nfor path in glob("*/*.json"): pass',
  "generator.py": "",
  "inputs/3.json": "",
  "pyproject.toml": "",
  "solver.py": "import units",
  "table.csv": "",
  "tests/test_solver.py": "",
  "units.py": "",
};

test.each([
  [1, {}, [], ["bench.py", "generator.py", "inputs/3.json", "table.csv"]],
  [1, { context: ["table.csv"] }, ["tests", "!*.py"], ["inputs/3.json", "tests/test_solver.py"]],
  [1, { checkCommand: "python3 bench.py table.csv" }, [], ["inputs/3.json"]],
  [0, {}, [], []],
  [0, {}, ["inputs"], ["inputs/3.json"]],
])(
  "with %i test shards, %j and --agent-hide %j, an agent's copy omits %j",
  (testShards, fields, patterns, expectedPaths) => {
    const paths = Object.keys(REPOSITORY_FILES);
    const snapshot = {
      paths,
      manifest: { entries: paths.map((path) => [path, "file"]) },
      readFile: (path) => Buffer.from(REPOSITORY_FILES[path]),
    };
    const measure = {
      sources: ["solver.py"],
      checkCommand: "pytest",
      evalCommand: "python3 bench.py",
      split: { testShards, rolloutShards: 0 },
      ...fields,
    };
    expect(listHiddenPaths(snapshot, measure, patterns)).toEqual(expectedPaths);
  },
);
