import { existsSync } from "node:fs";
import { basename, extname, join, posix } from "node:path";
import { parseJson } from "../../util/text.js";
import { Project } from "./project.js";

/** The keys of evolve.yaml that `evolve init` proposes for a project. */
export interface TaskProposal {
  sources: string[];
  setup_command?: string;
  build_command?: string;
  check_command: string;
  /** Absent if the project has no benchmark. */
  eval_command?: string;
  /** A printed metric, which is minimized. The default is wall_time. */
  metric?: string;
}

/** The geometric mean of Go's benchmarks. The pipe hides a failure's status, so awk looks for its line. */
const GO_BENCHMARK_COMMAND = `go test -run '^$' -bench . -benchtime 100ms ./... | awk '/^FAIL/ { failed = 1 } $4 == "ns/op" { sum += log($3); count++ } { print } END { if (failed) exit 1; print "ns_per_op:", exp(sum / count) }'`;
/** Apart from the user's own build directory, whose cache may have other settings. */
const CMAKE_DIRECTORY = "build-evolve";

function proposeCargoTask(project: Project): TaskProposal {
  const benchmark = project.findPath(/^(src\/bin|examples)\/bench[\w-]*\.rs$/);
  const name = benchmark && basename(benchmark, ".rs");
  const isExample = benchmark?.startsWith("examples/");
  const benchmarkBuild = name ? ` && cargo build --release --${isExample ? "example" : "bin"} ${name}` : "";
  return {
    sources: project.listSourcePatterns(/(^|\/)src\/.*\.rs$/, listCargoBuildGlobs(project)),
    setup_command: "cargo fetch",
    build_command: `cargo test --release --workspace --no-run${benchmarkBuild}`,
    check_command: "cargo test --release --workspace",
    eval_command: name && `target/release/${isExample ? "examples/" : ""}${name}`,
  };
}

/** The crates of procedural macros, and the build scripts that a manifest names. */
function listCargoBuildGlobs(project: Project): string[] {
  return project.paths
    .filter((path) => basename(path) === "Cargo.toml")
    .flatMap((path) => {
      const manifest = project.read(path);
      const [, script] = /^build *= *["'](.+?)["']/m.exec(manifest) ?? [];
      // A project that is only a macro has no other sources.
      const isMacro = path !== "Cargo.toml" && /^proc[-_]macro *= *true/m.test(manifest);
      const globs = [...(script ? [script] : []), ...(isMacro ? ["**"] : [])];
      return globs.map((glob) => posix.join(path, "..", glob));
    });
}

function proposeGoTask(project: Project): TaskProposal {
  const hasBenchmark = project.paths.some(
    (path) => path.endsWith("_test.go") && /^func Benchmark/m.test(project.read(path)),
  );
  return {
    sources: project.listSourcePatterns(/\.go$/),
    setup_command: "go mod download",
    // Compiles the tests too, so that the later commands find them in the build cache.
    build_command: "go test -run '^$' ./...",
    check_command: "go test -count=1 ./...",
    ...(hasBenchmark && { eval_command: GO_BENCHMARK_COMMAND, metric: "ns_per_op" }),
  };
}

function proposeNpmTask(project: Project): TaskProposal {
  const { scripts = {}, dependencies, devDependencies } = parseJson(project.read("package.json")) ?? {};
  const needsInstall =
    Object.keys({ ...dependencies, ...devDependencies }).length > 0 && !project.has("node_modules");
  const installCommand = project.has("package-lock.json") ? "npm ci" : "npm install";
  const benchmarkScript = ["bench", "benchmark"].find((name) => scripts[name]);
  const benchmarkFile = project.findPath(/^bench(mark)?\.[cm]?[jt]s$/);
  const buildCommands = Object.entries(scripts)
    .filter(([name]) => /^(pre|post)?build/.test(name))
    .join("\n");
  const buildScripts = Array.from(
    buildCommands.matchAll(/\b(?:node|tsx|ts-node|bun)(?: +-\S+)* +([\w./-]+)/g),
    ([, path]) => `${posix.normalize(path!)}${extname(path!) ? "" : ".*"}`,
  );
  const hasTests = scripts.test && !scripts.test.includes("no test specified");
  return {
    sources: project.listSourcePatterns(
      project.has("src") ? /^src\/.*\.[cm]?[jt]sx?$/ : /\.[cm]?[jt]sx?$/,
      buildScripts,
    ),
    setup_command: needsInstall ? installCommand : undefined,
    build_command: scripts.build && "npm run build",
    check_command: hasTests ? "npm test" : "node --test",
    eval_command: benchmarkScript ? `npm run ${benchmarkScript}` : benchmarkFile && `node ${benchmarkFile}`,
  };
}

function proposeCmakeTask(project: Project): TaskProposal {
  const [, benchmark] = /add_executable\(\s*([\w-]*bench[\w-]*)/i.exec(project.read("CMakeLists.txt")) ?? [];
  return {
    sources: project.listSourcePatterns(/\.(c|cc|cpp|cxx|cu|h|hh|hpp)$/),
    setup_command: `cmake -S . -B ${CMAKE_DIRECTORY} -DCMAKE_BUILD_TYPE=Release`,
    build_command: `cmake --build ${CMAKE_DIRECTORY}`,
    check_command: `ctest --test-dir ${CMAKE_DIRECTORY} --output-on-failure`,
    eval_command: benchmark && `${CMAKE_DIRECTORY}/${benchmark}`,
  };
}

function proposeMavenTask(project: Project): TaskProposal {
  return {
    sources: [
      ...new Set(project.paths.flatMap((path) => /^(.*\/)?src\/main\/java(?=\/)/.exec(path)?.[0] ?? [])),
    ],
    // Maven downloads its test provider only when it runs tests.
    setup_command: "mvn -B -q test",
    build_command: "mvn -B -q -o test-compile",
    check_command: "mvn -B -q -o test",
  };
}

function proposePythonTask(project: Project): TaskProposal {
  const interpreter = [".venv/bin/python", "venv/bin/python"].find((path) => project.has(path)) ?? "python3";
  const python = project.findPath(/^src\/.*\.py$/) ? `PYTHONPATH=src ${interpreter}` : interpreter;
  const tests = project.paths.filter(
    (path) => extname(path) === ".py" && /^test|_test\.py$/.test(basename(path)),
  );
  const usesUnittest =
    tests.length > 0 &&
    tests
      .map((path) => project.read(path))
      .every((text) => /\bunittest\b/.test(text) && !/\bpytest\b/.test(text));
  const testDirectory = ["tests", "test"].find(
    (path) => project.has(path) && !project.has(`${path}/__init__.py`),
  );
  const unittestCommand = `unittest discover${testDirectory ? ` -s ${testDirectory}` : ""}`;
  const benchmark = project.findPath(/^bench[\w-]*\.py$/);
  return {
    sources: project.listSourcePatterns(/\.py$/),
    check_command: `${python} -m ${usesUnittest ? unittestCommand : "pytest -q -x"}`,
    eval_command: benchmark && `${python} ${benchmark}`,
  };
}

/** In order of precedence: a package.json or a pyproject.toml often only configures another project's tools. */
const PROJECT_KINDS: { name: string; markers: string[]; propose: (project: Project) => TaskProposal }[] = [
  { name: "Cargo", markers: ["Cargo.toml"], propose: proposeCargoTask },
  { name: "Go", markers: ["go.mod"], propose: proposeGoTask },
  { name: "Maven", markers: ["pom.xml"], propose: proposeMavenTask },
  { name: "CMake", markers: ["CMakeLists.txt"], propose: proposeCmakeTask },
  { name: "npm", markers: ["package.json"], propose: proposeNpmTask },
  {
    name: "Python",
    markers: ["pyproject.toml", "setup.py", "setup.cfg", "requirements.txt"],
    propose: proposePythonTask,
  },
];

/** Returns undefined unless `directory` is a known kind of project that has sources. It runs none of the commands. */
export function proposeRepositoryTask(
  directory: string,
): { kind: string; proposal: TaskProposal } | undefined {
  const kinds = PROJECT_KINDS.filter(({ markers }) =>
    markers.some((name) => existsSync(join(directory, name))),
  );
  const project = kinds.length > 0 ? new Project(directory) : undefined;
  return kinds
    .values()
    .map(({ name, propose }) => ({ kind: name, proposal: propose(project!) }))
    .find(({ proposal }) => proposal.sources.length > 0);
}
