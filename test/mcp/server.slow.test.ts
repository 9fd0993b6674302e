import { chmodSync, existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { commitAll, runGit } from "../support/git.js";
import { isAlive, runEvolve } from "../support/process.js";
import { TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { connectClient, parseRunId } from "./support.js";

const { program, script } = TASKS.javascript;
const SCRIPT_FILES = {
  "evolve.yaml": "seed: seed.js\nevaluator: evaluator.js\n",
  "seed.js": program(0.1),
  "evaluator.js": script,
};
const formatSource = (cost) => `answer=42\ncost=${cost}\n`;
const REPOSITORY_FILES = {
  ".gitignore": "*.log\n",
  "src/main.sh": formatSource(9),
  "src/unused.sh": "true\n",
  "check.sh": '. src/main.sh; test "$answer" = 42 || { echo "wrong answer"; exit 1; }\n',
};
const REPOSITORY_TASK = {
  sources: ["src"],
  check_command: "sh check.sh",
  eval_command: '. src/main.sh; echo "cost: $cost"',
  metric: "cost",
  direction: "minimize",
};

function createProject(files) {
  const cwd = createTempDirectory(files);
  return {
    cwd,
    dataDir: createTempDirectory(),
    readFile: (path) => readFileSync(join(cwd, path), "utf8"),
    writeFile: (path, text) => writeFileSync(join(cwd, path), text),
  };
}

test("an agent submits its working tree, gets a verdict, and applies the minimal patch", async () => {
  const project = createProject(REPOSITORY_FILES);
  commitAll(project.cwd);
  runGit(project.cwd, ["config", "user.name", "Test"]);
  runGit(project.cwd, ["config", "user.email", "test@example.com"]);
  const { callTool, getToolError } = await connectClient(project);
  expect(await callTool("probe_task", REPOSITORY_TASK)).toContain("The scoring can rank: the seed scores 9");
  const started = await callTool("start_run", { ...REPOSITORY_TASK, probe: false });
  expect(started).toContain("Seed: 9");
  const run = parseRunId(started);
  expect(await getToolError("submit_candidate", { run })).toContain("equal those of node 0");

  project.writeFile("src/main.sh", `${formatSource(5)}# A note.\n`);
  project.writeFile("src/added.sh", "true\n");
  project.writeFile("src/ignored.log", "A log.\n");
  project.writeFile("src/.env", "KEY=secret\n");
  symlinkSync("../check.sh", join(project.cwd, "src/link.sh"));
  rmSync(join(project.cwd, "src/unused.sh"));
  expect(await callTool("submit_candidate", { run, summary: "Lower the cost" })).toContain(
    "Node 1 is the new best: cost 5 (seed: 9).",
  );
  expect((await callTool("get_diff", { run })).match(/(?<=^diff --git a\/)\S+/gm)).toEqual([
    "src/added.sh",
    "src/main.sh",
    "src/unused.sh",
  ]);

  // The run has its own copy of the check.
  project.writeFile("check.sh", "true\n");
  project.writeFile("src/main.sh", "answer=0\ncost=1\n");
  expect(await callTool("submit_candidate", { run })).toMatch(/^Node 2 is invalid:\n.*wrong answer/s);
  expect(await callTool("get_node", { run, node: 2 })).toMatch(/^Node 2 \(from 1\): invalid.*wrong answer/s);
  project.writeFile("check.sh", REPOSITORY_FILES["check.sh"]);
  expect(await callTool("apply_result", { run })).toContain("has not been verified");
  expect(project.readFile("src/main.sh")).toBe(`${formatSource(5)}# A note.\n`);

  const files = { "src/main.sh": formatSource(0) };
  expect(await callTool("submit_candidate", { run, files })).toContain("Node 3 is the new best");
  expect(await callTool("prune_node", { run, node: 3 })).toContain("The best is node 1: 5.");
  expect(await getToolError("submit_candidate", { run, files: { "check.sh": "" } })).toContain(
    "not editable",
  );
  expect(await callTool("stop_run", { run })).toMatch(/Status: finished\nVerdict: improved: cost 9 → 5/);

  project.writeFile("src/main.sh", formatSource(7));
  expect(await getToolError("apply_result", { run })).toContain("conflicts with later edits of src/main.sh");
  expect(await getToolError("apply_result", { run, node: 0 })).toContain("edits that were never submitted");
  project.writeFile("src/main.sh", `${formatSource(5)}# A note.\n`);
  await callTool("apply_result", { run });
  expect(runGit(project.cwd, ["diff", "--name-only"])).toBe("src/main.sh\n");
  expect(project.readFile("src/main.sh")).toBe(formatSource(5));
  expect(existsSync(join(project.cwd, "src/added.sh"))).toBe(false);
  rmSync(join(project.cwd, "src/.env"));
  rmSync(join(project.cwd, "src/link.sh"));
  expect(await callTool("verify_change", REPOSITORY_TASK)).toContain("Verdict: improved: cost 9 → 5");
  const untrackedCheck = { ...REPOSITORY_TASK, check_command: "cat src/ignored.log" };
  expect(await getToolError("verify_change", untrackedCheck)).toContain("a checkout of HEAD");
  await callTool("apply_result", { run, node: 0 });
  expect(runGit(project.cwd, ["status", "--porcelain"])).toBe("");
  await callTool("apply_result", { run, branch: "faster" });
  expect(runGit(project.cwd, ["show", "faster:src/main.sh"])).toBe(formatSource(5));
});

test("a disconnect or a kill loses no run, and both the tools and the command line resume it", async () => {
  const project = createProject(SCRIPT_FILES);
  const first = await connectClient(project);
  const run = parseRunId(await first.callTool("start_run", {}));
  await first.callTool("submit_candidate", { run, files: { "seed.js": program(0.3) } });
  await first.client.close();

  const second = await connectClient(project);
  expect(await second.callTool("list_runs")).toContain(
    `${run}: stopped, 1 of 100 candidates, score 0.1 → 0.3`,
  );
  expect(await second.getToolError("submit_candidate", { run })).toContain("Resume it");
  await second.callTool("resume_run", { run });
  project.writeFile("seed.js", program(0.5));
  expect(await second.callTool("submit_candidate", { run })).toContain("Node 2 is the new best");
  const { pid } = second.transport;
  process.kill(pid, "SIGKILL");
  await vi.waitUntil(() => !isAlive(pid), { timeout: 10_000 });

  const third = await connectClient(project);
  expect(await third.callTool("get_run", { run })).toContain("Status: interrupted");
  expect(await third.callTool("resume_run", { run })).toContain("Status: running");
  expect(await third.callTool("stop_run", { run, now: true })).toContain("there is no verdict yet");
  await third.callTool("apply_result", { run, node: 0 });
  const resumed = await runEvolve(["run", "--resume", run, "--expansions", "2"], project);
  expect(resumed.stdout, resumed.stderr).toContain("improved: score 0.1 → 0.5");
});

test("a slow call reports progress and continues in the background, with the operator's model", async () => {
  const release = Promise.withResolvers();
  const model = await startMockModel(async () => {
    await release.promise;
    return formatFencedResponse(program(0.7));
  });
  const taskFileModel = await startMockModel(() => "");
  const project = createProject({
    ...SCRIPT_FILES,
    "evolve.yaml": `${SCRIPT_FILES["evolve.yaml"]}workers: 1\nmodel: other\nbase_url: ${taskFileModel.url}\n`,
  });
  const args = ["--model", "scripted", "--base-url", model.url, "--call-timeout", "2s"];
  const { callTool, callOnce, getToolError } = await connectClient({ ...project, args });
  const run = parseRunId(await callTool("start_run", { proposer: "model", expansions: 2 }));
  expect(await callTool("add_hint", { run, text: "Return a larger number." })).toBe("Added hint 1.");

  const messages = [];
  const onprogress = ({ message }) => messages.push(message);
  const { text } = await callOnce("get_run", { run, wait_seconds: 100 }, { onprogress });
  expect(text).toContain("Still in progress");
  expect(messages[0]).toContain("running, 0 of 2 candidates");
  release.resolve();
  const call = Number(/"call": (\d+)/.exec(text)[1]);
  expect(await callTool("wait_for_call", { call })).toMatch(/Verdict: improved.*Candidates: 2 of 2/s);
  expect(await getToolError("wait_for_call", { call })).toContain("already returned");
  expect(JSON.stringify(model.requests)).toContain("Return a larger number.");
  expect(taskFileModel.requests).toEqual([]);
});

test("responses are bounded, and the pages of a long diff join to the whole patch", async () => {
  const project = createProject(SCRIPT_FILES);
  const { callTool, getToolError } = await connectClient(project);
  const run = parseRunId(await callTool("start_run", { probe: false }));
  const comments = Array.from({ length: 1500 }, (_, index) => `// Line ${index} of a long comment.\n`);
  project.writeFile("seed.js", `${comments.join("")}// ${"x".repeat(30_000)}\n${program(0.2)}`);
  await callTool("submit_candidate", { run });
  const pageCount = Number(/Page 1 of (\d+)/.exec(await callTool("get_diff", { run }))[1]);
  let patch = "";
  for (let page = 1; page <= pageCount; page++) {
    const text = await callTool("get_diff", { run, page });
    expect(text.length).toBeLessThan(12_000);
    patch += text.slice(text.indexOf("\n") + 1);
  }
  expect(patch).toBe((await runEvolve(["diff", run], project)).stdout);
  expect(await getToolError("get_diff", { run, page: pageCount + 1 })).toContain(`last page is ${pageCount}`);

  for (let index = 0; index < 12; index++) {
    const files = { "seed.js": `throw new Error("${index}".repeat(100_000));` };
    expect((await callTool("submit_candidate", { run, files })).length).toBeLessThan(12_000);
  }
  expect((await callTool("get_run", { run })).match(/^ {2}\d+ \(from/gm)).toHaveLength(10);
});

test("neither a parameter nor a task's files widen the sandbox", async () => {
  const outside = createTempDirectory({ ...SCRIPT_FILES, "node_modules/a.js": "", "private/key": "" });
  const project = createProject({
    ...REPOSITORY_FILES,
    "setup/evolve.yaml": "sources: a\neval_command: 'true'\nmetric: wall_time\nsetup_command: 'true'\n",
    "packages/evolve.yaml": "seed: ../script/seed.js\nevaluator: e.py\npackages: [six]\n",
    "packages/e.py": "print(1)\n",
    "script/seed.js": program(0.1),
    "escape/evolve.yaml": `seed: ${outside}/seed.js\nevaluator: ${outside}/evaluator.js\n`,
    "modules/a": "",
    "environment/.venv/pyvenv.cfg": "",
  });
  symlinkSync(outside, join(project.cwd, "link"));
  symlinkSync(join(outside, "node_modules"), join(project.cwd, "modules/node_modules"));
  chmodSync(join(outside, "private/key"), 0o755);
  mkdirSync(join(project.cwd, "environment/.venv/bin"));
  symlinkSync(join(outside, "private/key"), join(project.cwd, "environment/.venv/bin/python"));
  const { callTool, getToolError } = await connectClient(project);

  for (const name of ["mount", "env", "allow_network", "gpu", "sandbox", "agent", "base_url", "model"])
    expect(await getToolError("start_run", { [name]: "x" })).toContain(`${name} is not known`);
  for (const tool of ["probe_task", "start_run"]) {
    for (const directory of [outside, "..", "link", "escape"])
      expect(await getToolError(tool, { directory })).toContain("outside this server's directories");
    for (const directory of ["modules", "environment"])
      expect(await getToolError(tool, { ...REPOSITORY_TASK, directory })).toContain(outside);
    for (const directory of ["setup", "packages"])
      expect(await getToolError(tool, { directory })).toContain("--allow-setup");
  }
  const setupTask = { ...REPOSITORY_TASK, directory: "script", setup_command: "true" };
  expect(await getToolError("verify_change", { ...setupTask, patch: "" })).toContain("--allow-setup");
  expect(await getToolError("start_run", { ...setupTask, proposer: "model" })).toContain("mcp --model");
  expect(await getToolError("probe_task", { sources: ["src"] })).toMatch(/^eval_command is required/);

  const { stdout } = await runEvolve(["run", outside, "--expansions", "1"], project);
  expect(await callTool("list_runs")).toBe("There are no runs.");
  for (const tool of ["get_run", "get_diff", "apply_result", "resume_run"])
    expect(await getToolError(tool, { run: parseRunId(stdout) })).toContain("outside");

  const inHome = await connectClient({ ...project, env: { HOME: project.cwd } });
  expect(await inHome.getToolError("probe_task", REPOSITORY_TASK)).toContain("evolve mcp DIRECTORY");
});

test("the operator can allow a setup command and grant a variable", async () => {
  const project = createProject(REPOSITORY_FILES);
  const args = [project.cwd, "--allow-setup", "--env", "GRANTED=3"];
  const { callTool } = await connectClient({ ...project, cwd: "/", args });
  const commands = { setup_command: "echo $GRANTED > value", eval_command: 'echo "cost: $(cat value)"' };
  expect(await callTool("probe_task", { ...REPOSITORY_TASK, ...commands })).toContain("the seed scores 3");
});

test("an agent names two metrics, and applies a point of the front", async () => {
  const project = createProject(REPOSITORY_FILES);
  const { callTool } = await connectClient(project);
  const started = await callTool("start_run", {
    sources: ["src"],
    eval_command: '. src/main.sh; echo "cost: $cost"; echo "answer: $answer"',
    metric: ["cost:minimize", "answer:maximize"],
    probe: false,
  });
  const run = parseRunId(started);
  const files = { "src/main.sh": "answer=40\ncost=2\n" };
  expect(await callTool("submit_candidate", { run, files })).toContain("Node 1 has cost 2, answer 40.");
  expect(await callTool("stop_run", { run })).toMatch(/1 +2 +40 +trade-off/);
  expect(await callTool("apply_result", { run, node: 1 })).toContain("trade-off: cost 9 → 2");
  expect(project.readFile("src/main.sh")).toBe(files["src/main.sh"]);
});
