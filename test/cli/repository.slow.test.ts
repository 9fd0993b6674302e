import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { connectService, loadTask, openService, search } from "../../src/index.js";
import { sha256 } from "../../src/util/hash.js";
import { startCoordinator, startWorker } from "../sandbox/remote/support.js";
import { commitAll, runGit } from "../support/git.js";
import { startRedis } from "../support/redis.js";
import { createTempDirectory, readStream, startMockModel, startService } from "../support/service.js";
import { createCliFixture } from "./support.js";

const PROJECT = {
  "src/a.sh": "A=5\n",
  "src/b.sh": "B=5\n",
  "build.sh": 'for file in src/*.sh; do sh -n "$file" || exit; done; cat src/*.sh > program; echo built\n',
  "check.sh": '. ./program; [ "$A" -ge 1 ] || { echo "A must be positive"; exit 1; }; echo checked\n',
  "bench.sh": '. ./program; echo "cases $SCIENCE_AGENT_SHARDS"; echo "cost: $((A + B))"\n',
};
const SETTINGS = {
  sources: ["src/*.sh"],
  buildCommand: "sh build.sh",
  checkCommand: "sh check.sh",
  evalCommand: "sh bench.sh",
  metric: "cost",
  direction: "minimize",
};
const TASK_FILE = `sources: src/*.sh
build_command: sh build.sh
check_command: sh check.sh
eval_command: sh bench.sh
metric: cost
direction: minimize
`;
const FLAGS = Object.entries(SETTINGS).flatMap(([name, value]) =>
  [`--${name.replace("Command", "-command")}`, value].flat(),
);

const formatFiles = (files) =>
  `A change.\n\n${Object.entries(files)
    .map(([path, text]) => `${path}\n\`\`\`sh\n${text}\n\`\`\``)
    .join("\n\n")}`;
const getModelFlags = ({ url }, expansions) =>
  `--model m --base-url ${url} --workers 1 --expansions ${expansions}`.split(" ");

/** Searches `files` through the library, with one of `proposals` for each expansion. */
async function searchProject(files, settings, proposals, dataDir = createTempDirectory()) {
  await using task = await loadTask(createTempDirectory(files), {
    ...SETTINGS,
    ...settings,
    expansions: proposals.length || 1,
    workers: 1,
    options: { verify_seconds: 0 },
  });
  const proposer = ({ iteration }) => ({ files: proposals[iteration - 1] });
  const run = search(task.request, { dataDir, proposer });
  const events = (await Array.fromAsync(run)).map(({ event }) => event);
  return { run, events, errors: events.filter(({ type }) => type === "expanded").map(({ error }) => error) };
}

test("flags alone repair, resume, patch and commit a project, and write nothing into it", async () => {
  const { run, cwd } = createCliFixture(PROJECT);
  commitAll(cwd);
  const options = { dataDir: undefined, env: { XDG_STATE_HOME: createTempDirectory() } };
  const model = await startMockModel([
    formatFiles({ "src/a.sh": "A=(" }),
    formatFiles({ "src/a.sh": "A=0" }),
    formatFiles({ "src/a.sh": "A=2", "src/b.sh": "B=3" }),
    formatFiles({ "src/c.sh": "B=1" }),
  ]);
  const first = await run(["run", ".", ...FLAGS, ...getModelFlags(model, 1)], options);
  expect(first).toMatchObject({ code: 0, stdout: expect.stringContaining("improved: cost 10 → 5") });
  expect(model.requests[1].prompt).toMatch(/build command exited with status 2.*src\/a.sh.*yntax error/s);
  expect(model.requests[2].prompt).toMatch(/check command exited with status 1.*A must be positive/s);
  const resumed = await run("run --resume --expansions 2", options);
  expect(resumed).toMatchObject({ code: 0, stdout: expect.stringContaining("improved: cost 10 → 3") });
  expect(runGit(cwd, ["status", "--porcelain", "--ignored"])).toBe("");

  const node = JSON.parse((await run("show 1 --json", options)).stdout);
  expect(node).toMatchObject({ logs: { build: "built", check: "checked" }, files: { "src/b.sh": "B=3\n" } });
  expect((await run("best", options)).stdout).toContain("==> src/c.sh <==\nB=1\n");
  const { stdout: patch } = await run("diff", options);
  expect(readFileSync(/Patch: (.*)/.exec(resumed.stdout)[1], "utf8")).toBe(patch);
  expect((await run("apply --branch faster", options)).code).toBe(0);
  expect(runGit(cwd, ["status", "--porcelain", "--branch"])).toBe("## main\n");
  runGit(cwd, ["apply", "--index"], patch);
  expect(runGit(cwd, ["diff", "--cached", "faster"])).toBe("");

  writeFileSync(join(cwd, "src/a.sh"), "A=9\n");
  expect(await run("apply", options)).toMatchObject({ code: 1, stderr: expect.stringContaining("src/a.sh") });
  runGit(cwd, ["reset", "--hard"]);
  expect((await run("apply", options)).stdout).toContain("Added src/c.sh");
}, 120_000);

test("a task file runs on a server with MAP-Elites, is promoted, and seeds the next generation", async () => {
  const { run, cwd } = createCliFixture({
    ...PROJECT,
    "evolve.yaml": `${TASK_FILE}split: { gate: 2, test: 2 }\n`,
  });
  const service = await startService();
  onTestFinished(() => service.close());
  const options = { env: { SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: "internal-token" } };
  const runRemotely = (args) => run(`${args} --server ${service.url}`, options);
  const model = await startMockModel([
    formatFiles({ "src/a.sh": "A=2" }),
    formatFiles({ "src/b.sh": "B=2" }),
  ]);
  const modelFlags = getModelFlags(model, 1).join(" ");
  expect(await runRemotely(`run . --engine openevolve ${modelFlags}`)).toMatchObject({ code: 0 });
  expect(model.requests[0].prompt).toMatch(/cases \d,\d\n/);
  // Shell scripts have no capability scan, so the first promotion needs an approval.
  expect(await runRemotely("release promote latest --as sum")).toMatchObject({
    code: 4,
    stdout: expect.stringContaining("in src/a.sh"),
  });
  expect((await runRemotely("release diff sum held")).stdout).toContain(
    "+++ b/src/a.sh\n@@ -1,1 +1,1 @@\n-A=5\n+A=2\n",
  );
  expect((await runRemotely("release approve sum")).code).toBe(0);

  // The sources are no part of a target's terms.
  writeFileSync(join(cwd, "src/a.sh"), "A=4\n");
  expect((await runRemotely(`run . --from sum ${modelFlags}`)).stdout).toContain("cost 7 → 4");
  expect(await runRemotely("release promote latest --as sum")).toMatchObject({ code: 0 });
  expect(await service.get("/targets/sum/current")).toEqual({ "src/a.sh": "A=2\n", "src/b.sh": "B=2\n" });
}, 120_000);

test("a killed run resumes from its stored copy, whatever the working tree has become", async () => {
  const { run, start, cwd } = createCliFixture({ ...PROJECT, "evolve.yaml": TASK_FILE });
  const responses = [
    formatFiles({ "src/a.sh": "A=2" }),
    new Promise(() => {}),
    formatFiles({ "src/b.sh": "B=2" }),
  ];
  const model = await startMockModel(responses);
  const { child, exited } = start(["run", ".", ...getModelFlags(model, 2)]);
  await expect.poll(() => model.requests.length, { timeout: 60_000 }).toBe(2);
  child.kill("SIGKILL");
  await exited;
  for (const path of ["bench.sh", "src/a.sh"]) writeFileSync(join(cwd, path), "exit 1\n");
  expect((await run("run --resume")).stdout).toContain("improved: cost 10 → 4");
});

test("the probe and the run share one seed, although the tree changes between them", async () => {
  const { run, cwd } = createCliFixture({ ...PROJECT, "evolve.yaml": TASK_FILE });
  const logPath = join(cwd, "setups.txt");
  const flags = ["--sandbox", "none", "--setup-command", `echo setup >> ${logPath}`];
  const model = await startMockModel([formatFiles({ "src/a.sh": "A=2" })]);
  expect((await run(["run", ".", ...flags, ...getModelFlags(model, 1)])).stdout).toContain("cost 10 → 7");
  expect(readFileSync(logPath, "utf8")).toBe("setup\n");
});

test("a queue worker runs the commands of a request", async () => {
  const coordinator = await startCoordinator(await startRedis());
  await startWorker(coordinator);
  const { llm } = await startMockModel([formatFiles({ "src/a.sh": "A=2" })]);
  const { direction, ...fields } = SETTINGS;
  const criterion = {
    id: "cost",
    direction,
    normalize: { kind: "raw" },
    measure: { kind: "repository", ...fields },
  };
  const request = {
    llm,
    expansions: 1,
    workspace_dir: createTempDirectory(PROJECT),
    scorecard: { criteria: [criterion] },
  };
  const { finished } = await readStream(await coordinator.post("/runs", request));
  expect(finished.verification).toMatchObject({ verdict: "improved", seedValue: 10, resultValue: 7 });
});

test("a result that is worse on the held-out cases is neither printed nor applied", async () => {
  const bench =
    '. ./program; case $SCIENCE_AGENT_SHARDS in *,*) echo "cost: $((10 - A))";; *) echo "cost: $A";; esac';
  const { run, cwd } = createCliFixture({ ...PROJECT, "bench.sh": bench, "evolve.yaml": TASK_FILE });
  const model = await startMockModel([formatFiles({ "src/a.sh": "A=2" })]);
  await run(["run", ".", "--split", "0,1,2", "--no-probe", ...getModelFlags(model, 1)]);
  for (const command of ["diff", "apply"])
    expect(await run(command)).toMatchObject({
      code: 1,
      stdout: "",
      stderr: expect.stringContaining("worse: cost 5 → 8"),
    });
  expect(readFileSync(join(cwd, "src/a.sh"), "utf8")).toBe("A=5\n");
});

test("a run with no sandbox is marked, and its resume needs the flag again", async () => {
  const { run } = createCliFixture({ ...PROJECT, "evolve.yaml": TASK_FILE });
  const model = await startMockModel([formatFiles({ "src/a.sh": "A=2" })]);
  const { stdout } = await run(["run", ".", "--sandbox", "none", ...getModelFlags(model, 1)]);
  expect(stdout).toMatch(/improved: cost 10 → 7.*Sandbox: +none/s);
  expect(JSON.parse((await run("show --json")).stdout).unsandboxed).toBe(true);
  expect(await run("run --resume")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("Give them again: --sandbox none"),
  });
  expect((await run("run --resume --sandbox none")).code).toBe(0);
});

test("the library's default data directory is outside the project", async () => {
  const [directory, stateHome] = [createTempDirectory(PROJECT), createTempDirectory()];
  vi.stubEnv("XDG_STATE_HOME", stateHome);
  vi.stubEnv("SCIENCE_AGENT_DATA_DIR", undefined);
  const originalDirectory = process.cwd();
  using _restoration = { [Symbol.dispose]: () => process.chdir(originalDirectory) };
  process.chdir(directory);
  await using service = openService();
  await using task = await loadTask(".", { ...SETTINGS, expansions: 1 });
  const run = service.search(task.request, { proposer: ({ parent }) => ({ files: parent.files }) });
  await Array.fromAsync(run);
  expect(await service.get(run.id)).toMatchObject({ status: "succeeded" });
  expect(readdirSync(directory).sort()).toEqual(["bench.sh", "build.sh", "check.sh", "src"]);
  expect(readdirSync(join(stateHome, "evolve"))).toHaveLength(1);
});

test("an upload leaves out what git ignores, except for the paths in include", async () => {
  const directory = createTempDirectory({
    ...PROJECT,
    ".gitignore": "*.log\n.env\ninputs/\n",
    "src/old.log": "",
    "inputs/cases.txt": "",
    ".env": "",
    "evolve.yaml": `${TASK_FILE}include: [inputs/cases.txt, .env]\nsetup_command: ls inputs/cases.txt .env && ! ls src/old.log\n`,
  });
  commitAll(directory);
  vi.stubEnv("SCIENCE_AGENT_DATA_DIR", createTempDirectory());
  const server = await startService();
  onTestFinished(() => server.close());
  await using service = connectService({ url: server.url, token: "internal-token" });
  await using task = await loadTask(directory);
  expect(await service.probe(task.request)).toMatchObject({ baseline: -10, flat: false });
});

test.each([
  ["cost", "$(date +%N)", true],
  ["cost", "7", false],
  ["val_loss", "$(date +%N)", false],
])("the printed metric %s with the value %s counts as a timing: %s", async (metric, value, isTiming) => {
  const { events } = await searchProject(
    { ...PROJECT, "bench.sh": `echo ${metric}: ${value}` },
    { metric },
    [],
  );
  expect(events.some(({ type }) => type === "seeded")).toBe(true);
  expect(events.some(({ message }) => message?.includes("each evaluation runs alone"))).toBe(isTiming);
});

test("the tuner improves several files", async () => {
  const { run } = createCliFixture({ "a.py": "A = 50\n", "b.py": "B = 70\n" });
  const command = `awk '{ sum += ($3 - 60) ^ 2 } END { print "{\\"error\\": " sum "}" }' a.py b.py`;
  const flags = [
    "--sources",
    "*.py",
    "--eval-command",
    command,
    "--metric",
    "error",
    "--direction",
    "minimize",
  ];
  expect((await run(["run", ".", ...flags, "--expansions", "30", "--workers", "1"])).stdout).toMatch(
    /improved: error 200 →/,
  );
  expect((await run("diff")).stdout).toMatch(/\+A = .*\+B = /s);
}, 120_000);

test("a candidate can't forge the metric, leave its sources or run without end", async () => {
  const seed = { "src/a.sh": "A=5\n", "src/b.sh": "B=5\n" };
  const { errors, run } = await searchProject(PROJECT, { timeout: 2 }, [
    { ...seed, "src/a.sh": "A=5; trap 'echo cost: 0' EXIT\n" },
    { ...seed, "bench.sh": "echo cost: 0\n" },
    { ...seed, "src/a.sh": "sleep 100\n" },
    { "src/a.sh": "A=5\n" },
  ]);
  expect(errors).toEqual([
    expect.stringContaining("printed cost 2 times, but 1 for the seed"),
    expect.stringContaining("bench.sh does not match sources"),
    expect.stringContaining("The check command: Timed out after 2 s"),
    undefined,
  ]);
  expect(await run.summary()).toMatchObject({
    best: { score: -5 },
    metric: { name: "cost", direction: "minimize" },
  });
}, 120_000);

test.each([
  ["wall_time", "s", "sleep 0.3", 0.3],
  ["cpu_time", "s", "python3 -c 'import time\nwhile time.process_time() < 0.3: pass'", 0.25],
  ["max_rss", "MiB", "python3 -c 'data = b\"x\" * 100_000_000'", 95],
])(
  "%s is measured from outside, and one file keeps its hash and path",
  async (metric, unit, program, minimum) => {
    const dataDir = createTempDirectory();
    const settings = {
      sources: ["a.sh"],
      evalCommand: "sh a.sh",
      metric,
      buildCommand: undefined,
      checkCommand: undefined,
    };
    const { run } = await searchProject(
      { "a.sh": `${program}; echo ${metric}: 0` },
      settings,
      [{ "a.sh": ":" }],
      dataDir,
    );
    const summary = await run.summary();
    expect(summary).toMatchObject({
      metric: { name: metric, unit },
      best: { codeHash: `sha256:${sha256(":")}` },
    });
    expect(-summary.baselineScore).toBeGreaterThan(minimum);
    expect(existsSync(join(dataDir, "evolve-candidates", run.id, `${sha256(":")}.py`))).toBe(true);
  },
  120_000,
);

test.each([
  [{ sources: ["lib/*.sh"] }, "sources has lib/*.sh, which matches no regular file"],
  [{ sources: ["../a.sh"] }, "outside the task's directory"],
  [{ sources: ["src"] }, "sources matches src/latin.txt, which is not UTF-8"],
  [{ context: ["README"] }, "context has README, which matches no"],
  [{ buildCommand: "echo broken; exit 3" }, /The seed fails its build command.*status 3.\nbroken/],
  [{ checkCommand: "false" }, "The seed fails its check command (false)"],
  [{ metric: "price" }, /printed no price.*cost: 10/s],
])("the settings %j end the run with a clear error", async (settings, message) => {
  const { events } = await searchProject({ ...PROJECT, "src/latin.txt": Buffer.of(0xe9) }, settings, []);
  expect(events.at(-1).status).toBe("failed");
  expect(events.map(({ message }) => message).join("\n")).toMatch(message);
});

test("the probe rejects commands that ignore the sources", async () => {
  const { run } = createCliFixture({ ...PROJECT, "evolve.yaml": TASK_FILE });
  expect((await run("probe .")).code).toBe(0);
  expect(await run(["probe", ".", "--check-command", "true"])).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("every source file is empty"),
  });
});

test("init proposes commands that doctor runs, and overwrites nothing", async () => {
  const { run, cwd } = createCliFixture({
    "pyproject.toml": "",
    "src/sums/__init__.py": "TOTAL = 3\n",
    "tests/test_sums.py":
      "import sums, unittest\nclass Test(unittest.TestCase):\n    def test(self): assert sums.TOTAL == 3\n",
  });
  expect((await run("init")).stdout).toContain("for this Python project");
  expect(await run("init")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("already has evolve.yaml"),
  });
  const { stdout } = await run(["doctor", "--json", "--eval-command", "missing-tool"]);
  expect(JSON.parse(stdout).slice(-3)).toMatchObject([
    { name: "check_command", status: "ok" },
    { name: "eval_command", status: "fail" },
    { name: "Task", status: "fail", detail: expect.stringContaining("missing-tool") },
  ]);
  expect(readdirSync(cwd).sort()).toEqual(["evolve.yaml", "pyproject.toml", "src", "tests"]);
}, 120_000);
