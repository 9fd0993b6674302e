import { expect, test } from "vitest";
import { createPathMatcher } from "../../src/domains/repository/sources.js";
import { loadTask } from "../../src/index.js";
import { proposeRepositoryTask } from "../../src/tasks/detect/proposals.js";
import { createTempDirectory } from "../support/service.js";

const TASK_FILE = "sources: src\neval_command: true\nmetric: speed\ndirection: maximize\n";

test("a flag replaces its key, and a new metric does not inherit the file's direction", async () => {
  const directory = createTempDirectory({ "evolve.yaml": `${TASK_FILE}profile_command: perf\n` });
  await using task = await loadTask(directory, {
    metric: "max_rss",
    sources: [`${directory}/lib`],
    timeout: "2m",
  });
  expect(task.request).toMatchObject({
    score_metric: { name: "max_rss", direction: "minimize", unit: "MiB" },
    candidate_timeout_seconds: 120,
    scorecard: { criteria: [{ measure: { sources: ["lib"], evalCommand: "true", profileCommand: "perf" } }] },
  });
});

test.each([
  [undefined, { max_code_length: 10_000_000, memory_mb: 8192 }],
  [TASK_FILE, { max_code_length: 10_000_000, memory_mb: 8192 }],
  [`${TASK_FILE}options: { memory_mb: 2048 }`, { max_code_length: 10_000_000, memory_mb: 2048 }],
  [`${TASK_FILE}options: { max_code_length: 500 }`, { max_code_length: 500, memory_mb: 8192 }],
])("the task file %j has the limits %j", async (text, limits) => {
  const directory = createTempDirectory(text && { "evolve.yaml": text });
  await using task = await loadTask(directory, { sources: ["src"], evalCommand: "true", metric: "max_rss" });
  expect(task.request.options).toMatchObject(limits);
});

test.each([
  [undefined, { evalCommand: "true" }, "--sources is required"],
  [undefined, { sources: ["a"] }, "--eval-command is required"],
  [undefined, { sources: ["a"], evalCommand: "true" }, "--metric is required"],
  [
    undefined,
    { sources: ["a"], evalCommand: "true", metric: "speed" },
    "--direction is required for the printed metric speed",
  ],
  [TASK_FILE, { metric: "a=b", direction: "minimize" }, "--metric must be wall_time"],
  [
    TASK_FILE.replace("speed", "wall_time"),
    {},
    "evolve.yaml:4: direction is maximize, but wall_time is always minimized",
  ],
  [`${TASK_FILE}seed: a.py\n`, {}, "evolve.yaml:5: seed belongs to another kind of task"],
])("the task file %j with the flags %j is rejected", async (text, flags, message) => {
  await expect(loadTask(createTempDirectory(text && { "evolve.yaml": text }), flags)).rejects.toThrow(
    message,
  );
});

test.each([
  [
    "Cargo",
    "Cargo.toml src/lib.rs src/bin/bench.rs tests/a.rs build.rs target/src/a.rs",
    ["src/lib.rs"],
    "target/release/bench",
  ],
  ["Go", "go.mod a.go a_test.go b/b.go b/b_test.go vendor/c/c.go", ["a.go", "b/b.go"], undefined],
  ["npm", "package.json index.js bench.js test.js node_modules/a/a.js", ["index.js"], "node bench.js"],
  ["CMake", "CMakeLists.txt src/a.cpp include/a.hpp tests/a.cpp", ["src/a.cpp", "include/a.hpp"], undefined],
  ["Maven", "pom.xml src/main/java/A.java src/test/java/ATest.java", ["src/main/java/A.java"], undefined],
  ["Python", "package.json setup.py a/a.py a/tests/util.py bench.py", ["a/a.py"], "python3 bench.py"],
])(
  "init finds the sources and the benchmark of a %s project",
  (kind, listing, expectedPaths, evalCommand) => {
    const paths = listing.split(" ");
    const detected = proposeRepositoryTask(
      createTempDirectory(Object.fromEntries(paths.map((path) => [path, ""]))),
    );
    expect([detected.kind, detected.proposal.eval_command]).toEqual([kind, evalCommand]);
    expect(paths.filter(createPathMatcher(detected.proposal.sources, "sources"))).toEqual(expectedPaths);
  },
);

test.each([
  [
    {
      "Cargo.toml": 'build = "src/generate.rs"',
      "crates/macros/Cargo.toml": "[lib]\nproc-macro = true",
      "crates/core/src/lib.rs": "",
      "crates/macros/src/lib.rs": "",
      "src/generate.rs": "",
      "src/lib.rs": "",
    },
    ["crates/core/src/lib.rs", "src/lib.rs"],
  ],
  [
    {
      "package.json":
        '{"scripts": {"prebuild": "node ./tools/generate", "build": "node --no-warnings make.js"}}',
      "gulpfile.js": "",
      "index.js": "",
      "make.js": "",
      "tools/generate.js": "",
    },
    ["index.js"],
  ],
])("init makes no code editable that a build runs, nor a new build script (%#)", (files, expectedPaths) => {
  const { sources } = proposeRepositoryTask(createTempDirectory(files)).proposal;
  const paths = [...Object.keys(files), "crates/core/build.rs"];
  expect(paths.filter(createPathMatcher(sources, "sources"))).toEqual(expectedPaths);
});
