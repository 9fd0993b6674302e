import { execFile } from "node:child_process";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import * as fc from "fast-check";
import { expect, test } from "vitest";
import { formatResumeHint, quoteShellArgument } from "../../src/cli/shell.js";
import { startMockModel } from "../support/service.js";
import { createCliFixture, createTerminalOptions } from "./support.js";

const LONG = ["--expansions", "1000000"];
const waitForOutput = (started, pattern) =>
  expect.poll(() => started.output, { timeout: 40_000 }).toMatch(pattern);
const runShell = (command, options = {}) => promisify(execFile)("sh", ["-c", command], options);

test("Ctrl-C says that nothing was held out, and prints a command that resumes", async () => {
  const { run, start, cwd, dataDir } = createCliFixture();
  await run(["init", "Ann's task"]);
  const started = start(["run", "Ann's task", ...LONG, "--out", "my best.js"]);
  await waitForOutput(started, /^#\d/m);
  started.child.kill("SIGINT");
  expect((await started.exited)[0]).toBe(130);
  expect(started.output).toMatch(/the held-out shards were not scored.*\nBest program: my best\.js/);
  const command = started.output.trim().split("\n").at(-1);
  const { stdout } = await runShell(`${command} --target-score 0`, {
    cwd,
    env: { ...process.env, SCIENCE_AGENT_DATA_DIR: dataDir },
  });
  expect(stdout).toContain(/Run: .*/.exec(started.output)[0]);
  expect(stdout).toMatch(/Held-out score: [\d.]+ → [\d.]+\n.*\nBest program: my best\.js/s);
});

test("a second Ctrl-C ends a process that would not end", async () => {
  const { run, start } = createCliFixture();
  await run("init task");
  const env = { NODE_OPTIONS: "--import=data:text/javascript,setInterval(()=>{},1000)" };
  const started = start(["run", "task", ...LONG], { env });
  await waitForOutput(started, /^seed/m);
  started.child.kill("SIGINT");
  await waitForOutput(started, /To resume/);
  await setTimeout(300);
  expect(started.child.exitCode).toBe(null);
  started.child.kill("SIGINT");
  expect((await started.exited)[0]).toBe(130);
});

test("a model's run resumes with the tuner only if --tuner says so, even if no reply had come", async () => {
  const { run, start, dataDir } = createCliFixture();
  await run("init task");
  const { url, requests } = await startMockModel(() => new Promise(() => {}));
  const started = start(["run", "task", "--model", "big one", "--base-url", url, "--expansions", "5"]);
  await expect.poll(() => requests.length, { timeout: 40_000 }).toBeGreaterThan(0);
  await waitForOutput(started, /^Run: /m);
  started.child.kill("SIGINT");
  await started.exited;
  // Version 0.1.0 did not store the flags.
  rmSync(join(dataDir, "evolve-runs", /^Run: (.*)/m.exec(started.output)[1], "launch.json"));
  expect(await run("run task --resume")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--model 'big one'"),
  });
  expect((await run("run task --resume task --tuner")).code).toBe(0);
});

test("the command that resumes has one --resume, and no value from --env", () => {
  const typed = [
    "run",
    "--resume",
    "old",
    "t",
    "--env",
    "A=secret",
    "--env=B=secret",
    "--env",
    "C",
    "--resume=old",
  ];
  expect(formatResumeHint("new", typed)).toMatch(
    /A and B exported:\n.* run t --env A --env=B --env C --resume new$/,
  );
  expect(formatResumeHint("new", ["run", "--resume", "--ui", "--", "-t"])).toMatch(
    / run --ui --resume new -- -t$/,
  );
});

test("a shell reads quoted words back as they were", async () => {
  const words = await fc.sample(fc.string({ unit: fc.constantFrom(..."ab '\"\\*~#=é\n") }), {
    seed: 1,
    numRuns: 300,
  });
  const { stdout } = await runShell(`printf '%s\\0' ${words.map(quoteShellArgument).join(" ")}`);
  expect(stdout.split("\0").slice(0, -1)).toEqual(words);
});

test("--ui asks for the token, and in a terminal serves until Ctrl-C", async () => {
  const { run, start } = createCliFixture();
  await run("init task");
  const terminal = createTerminalOptions({ SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: "open-sesame" });
  const started = start(["run", "task", "--ui", "--expansions", "5"], terminal);
  await waitForOutput(started, /still being served/);
  const [, url, id] = /Dashboard: (http:\/\/127\.0\.0\.1:\d+)\/#\/runs\/(\S+)/.exec(started.output);
  expect((await fetch(url)).status).toBe(200);
  expect((await fetch(`${url}/runs/${id}`)).status).toBe(401);
  const summary = await fetch(`${url}/runs/${id}`, { headers: { authorization: "Bearer open-sesame" } });
  expect(await summary.json()).toMatchObject({ status: "succeeded", candidates: 6 });
  started.child.stdin.write("\u0003");
  expect((await started.exited)[0]).toBe(0);
  expect(started.output).not.toContain("open-sesame");
});

test("in a pipe, --ui ends with the run", async () => {
  const { run } = createCliFixture();
  await run("init task");
  expect(await run("run task --ui --expansions 2")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("/#/runs/task-"),
  });
});
