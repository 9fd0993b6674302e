import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync, globSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel } from "../support/service.js";
import { createCliFixture } from "./support.js";

const createProgram = (expression) => `export const value = (id) => ${expression};\n`;
const SCRIPT_TASK = {
  "task/evolve.yaml": "seed: seed.js\nevaluator: evaluator.js\nsplit: { gate: 1, test: 4 }\n",
  "task/seed.js": createProgram("0.2"),
  "task/evaluator.js": `export default (candidate, cases) => ({
    valid: true,
    metrics: { score: cases.reduce((sum, id) => sum + candidate.value(id), 0) / cases.length },
  });\n`,
};

function createRepository(files) {
  const fixture = createCliFixture({ ...files, ".gitignore": "data\n" });
  const runGit = (...args) =>
    execFileSync("git", ["-c", "user.name=Test", "-c", "user.email=test@example.com", ...args], {
      cwd: fixture.cwd,
      encoding: "utf8",
    });
  const writeFiles = (entries) => {
    for (const [path, text] of Object.entries(entries)) writeFileSync(join(fixture.cwd, path), text);
  };
  const commitAll = () => {
    runGit("add", "--all");
    runGit("commit", "--quiet", "--message", "Change");
  };
  runGit("init", "--quiet", "--initial-branch", "main");
  commitAll();
  return { ...fixture, runGit, writeFiles, commitAll };
}

test("a single-file task gives each verdict its exit code, for a file, a patch and the working tree", async () => {
  const { run, runGit, writeFiles } = createRepository(SCRIPT_TASK);
  writeFiles({ "same.js": createProgram("0.4 / 2"), "broken.js": createProgram("null.x") });
  expect(await run("verify task --file same.js")).toMatchObject({
    code: 4,
    stdout: expect.stringMatching(/^Verdict: inconclusive: score 0.2 → 0.2, no change/),
  });
  expect(await run("verify task --file broken.js")).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/^Verdict: worse: the result fails: TypeError/),
  });

  writeFiles({ "task/seed.js": createProgram("0.7") });
  expect(await run("verify task")).toMatchObject({
    code: 0,
    stdout: "Verdict: improved: score 0.2 → 0.7, gain 0.5, 4 pairs on held-out cases\n",
  });
  writeFiles({ "change.patch": runGit("-C", "task", "diff", "--relative") });
  runGit("checkout", "task");
  const { code, stdout } = await run("verify task --patch change.patch --json");
  expect([code, JSON.parse(stdout)]).toMatchObject([0, { verdict: "improved", resultValue: 0.7 }]);
  expect(await run("verify task --rev missing")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--rev is missing, which is not a commit"),
  });
});

test("a revision earns nothing by changing the benchmark, the checks or the task file", async () => {
  const createTaskFile = (command) =>
    `sources: ["src/*"]\ncheck_command: sh check.sh\neval_command: ${command}\nmetric: size\ndirection: minimize\n`;
  const { run, runGit, writeFiles, commitAll } = createRepository({
    "evolve.yaml": createTaskFile("sh bench.sh"),
    "bench.sh": 'echo "size: $(cat src/* | wc -c)"\n',
    "check.sh": "grep -q required src/*\n",
    "src/a.txt": "required, and padding\n",
  });
  runGit("checkout", "--quiet", "-b", "change");
  writeFiles({
    "bench.sh": "echo size: 1\n",
    "check.sh": "true\n",
    "evolve.yaml": createTaskFile("echo size=0"),
  });
  commitAll();
  expect(await run("verify . --base main")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("not editable: bench.sh, check.sh, evolve.yaml"),
  });

  writeFiles({ "src/a.txt": "" });
  expect(await run("verify . --base main")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("check"),
  });
  writeFiles({ "src/b.txt": "required\n" });
  const expected = {
    ...{
      verdict: "improved",
      seedValue: 22,
      resultValue: 9,
      metric: { name: "size", direction: "minimize" },
    },
    ignoredPaths: ["bench.sh", "check.sh", "evolve.yaml"],
  };
  expect(JSON.parse((await run("verify . --base main --json")).stdout)).toMatchObject(expected);
  commitAll();
  runGit("checkout", "--quiet", "main");
  expect(JSON.parse((await run("verify . --rev change --json")).stdout)).toMatchObject(expected);
  expect(runGit("status", "--porcelain")).toBe("");
});

test.each(["", " --sandbox none"])(
  "a base revision has the untracked files and the dependencies%s",
  async (flags) => {
    const { run, runGit, writeFiles, cwd } = createRepository({
      "src/padding.py": "SIZE = 9\n",
      "src/.gitignore": "generated\n",
    });
    execFileSync("python3", ["-m", "venv", "--without-pip", ".venv"], { cwd });
    for (const path of ["node_modules", "src/generated"]) mkdirSync(join(cwd, path));
    const [sitePackages] = globSync(".venv/lib/*/site-packages", { cwd });
    writeFiles({
      // As an editable install does, it names the working tree.
      [`${sitePackages}/project.pth`]: `${cwd}/src\n`,
      "node_modules/offset": "100",
      "src/generated/offset": "20",
      "bench.py": `import glob, padding
offsets = [int(open(path).read()) for path in glob.glob("**/offset", recursive=True)]
print("size:", padding.SIZE + sum(offsets) + len(glob.glob("src/*.py")))\n`,
      "evolve.yaml":
        'sources: ["src/*.py"]\neval_command: .venv/bin/python bench.py\nmetric: size\ndirection: minimize\n',
      "src/padding.py": "SIZE = 1\n",
      "src/added.py": "",
    });
    const status = runGit("status", "--porcelain");
    const { stdout, stderr } = await run(`verify .${flags}`);
    expect(stdout, stderr).toContain("improved: size 130 → 123");
    expect(stdout).toContain("untracked files: bench.py, evolve.yaml.");
    expect(runGit("status", "--porcelain")).toBe(status);
  },
);

test("a base revision of a single-file task has its ignored evaluator", async () => {
  const { run, writeFiles } = createRepository({ ...SCRIPT_TASK, "task/.gitignore": "evaluator.js\n" });
  writeFiles({ "task/seed.js": createProgram("0.7") });
  expect(await run("verify task")).toMatchObject({ code: 0 });
});

test("flags alone verify a timing", async () => {
  const { run, writeFiles } = createRepository({ "main.sh": "sleep 0.3\n" });
  writeFiles({ "main.sh": "sleep 0.01\n" });
  const flags = ["--sources", "main.sh", "--eval-command", "sh main.sh", "--metric", "wall_time"];
  expect(await run(["verify", ".", ...flags, "--verify-time", "30s"])).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(
      /^Verdict: improved: wall_time [\d.]+ s → [\d.]+ s, [\d.]+× faster \([\d.]+ to /,
    ),
  });
});

test("a run with no gain has no patch, and an interrupted run no verdict", async () => {
  const { run, start } = createCliFixture(SCRIPT_TASK);
  const { url, requests } = await startMockModel(({ index }) =>
    index < 2 ? formatFencedResponse(createProgram([0.1, 0.5][index])) : new Promise(() => {}),
  );
  const command = `run task --model m --base-url ${url.replace(/\/chat\/completions$/, "")} --workers 1 --expansions`;
  await run(`${command} 1`);
  expect(await run("diff")).toMatchObject({
    stdout: "",
    stderr: "Nothing beat the seed, so there is no patch.\n",
  });

  const started = start(`${command} 2`.split(" "));
  await expect.poll(() => requests.length, { timeout: 40_000 }).toBe(3);
  started.child.kill("SIGINT");
  await once(started.child, "close");
  expect(started.output).toMatch(
    /\n\nVerdict: +none, so the gain below is not verified\nSearch score: +0.2 → 0.5/,
  );
});

test("the probe asks for a check if an empty program is better than the seed", async () => {
  const { run } = createRepository({ "main.txt": "text\n" });
  const flags = ["--sources", "main.txt", "--metric", "size", "--direction", "minimize"];
  expect(
    await run(["probe", ".", ...flags, "--eval-command", "echo size: $(wc -c < main.txt)"]),
  ).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("Set a --check-command that fails"),
  });
});

test("a run that is killed during its verification resumes to one verdict", async () => {
  const { run, start } = createRepository({ "main.sh": "sleep 0.2\n" });
  const { url } = await startMockModel([formatFencedResponse("sleep 0.01", "Faster.\nmain.sh")]);
  const model = `--model m --base-url ${url.replace(/\/chat\/completions$/, "")} --expansions 1`;
  const started = start([
    ...`run . --sources main.sh --metric wall_time --no-probe ${model}`.split(" "),
    "--eval-command",
    "sh main.sh",
  ]);
  await expect.poll(() => started.output, { timeout: 40_000 }).toContain("Verifying the gain");
  started.child.kill("SIGKILL");
  await once(started.child, "close");
  expect(started.output).not.toContain("Verdict");
  const resumeRun = async () => (await run("run --resume")).stdout.match(/^Verdict:.*/gm);
  const verdicts = await resumeRun();
  expect(verdicts).toEqual([expect.stringContaining("improved: wall_time")]);
  expect(await resumeRun()).toEqual(verdicts);
});

test("a winner that fails on the held-out cases is not shown as a success", async () => {
  const { run, cwd } = createCliFixture({
    ...SCRIPT_TASK,
    "task/evaluator.js": SCRIPT_TASK["task/evaluator.js"].replace("value(id)", "value(cases.length)"),
  });
  const { url } = await startMockModel([formatFencedResponse(createProgram("(id === 1 ? 0.9 : null.x)"))]);
  const baseUrl = url.replace(/\/chat\/completions$/, "");
  const { code, stdout } = await run(`run task --model m --base-url ${baseUrl} --expansions 1 --out best.js`);
  expect([code, existsSync(join(cwd, "best.js"))]).toEqual([1, false]);
  expect(stdout).toMatch(/\n\nVerdict: +worse: the result fails on held-out cases: TypeError/);
  expect((await run("runs")).stdout).toMatch(/failed .* worse/);
  expect(await run("apply")).toMatchObject({ code: 1, stderr: expect.stringContaining("worse") });
});
