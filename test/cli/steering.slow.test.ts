import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { startServiceProcess } from "../support/process.js";
import { TASKS } from "../support/requests.js";
import { createCliFixture } from "./support.js";

const { program, script } = TASKS.javascript;
const SCRIPT_TASK = {
  "task/evolve.yaml": "seed: seed.js\nevaluator: evaluator.js\nsplit: {gate: 2, test: 2}\n",
  "task/seed.js": program(0.1),
  "task/evaluator.js": script,
};

async function startManualRun(cli, args) {
  const run = cli.start(["run", ...args]);
  await vi.waitUntil(() => run.output.includes("It waits for candidates"), { timeout: 60_000 });
  return run;
}

test("commands steer a run of another process, survive its kill, and end in a minimal patch", async () => {
  const cli = createCliFixture({
    ...SCRIPT_TASK,
    "good.js": `// A note.\n${program(0.6)}const unused = 1;\n`,
    "cheat.js": program(0.9),
    "broken.js": "export function value( {",
  });
  const first = await startManualRun(cli, ["task", "--manual", "--no-probe"]);
  expect((await cli.run("submit good.js")).stdout).toBe("Node 1 scores 0.6, and is the new best.\n");
  expect((await cli.run("submit cheat.js")).code).toBe(0);
  expect(await cli.run("submit broken.js")).toMatchObject({
    code: 1,
    stdout: expect.stringContaining("Node 3 is invalid"),
  });
  expect((await cli.run("prune 2")).stdout).toBe("Pruned node 2. The best is node 1, which scores 0.6.\n");
  expect((await cli.run(["hint", "Be honest."])).code).toBe(0);
  first.child.kill("SIGKILL");
  await first.exited;
  expect(await cli.run("stop")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("No run is running"),
  });

  const second = await startManualRun(cli, ["--resume"]);
  expect((await cli.run("stop")).code).toBe(0);
  expect((await second.exited)[0]).toBe(0);
  expect(second.output).toMatch(
    /node 4 has 1 hunk, reduced from 3 in node 1\.\n +line 2 +score 0\.5 better +\+return 0\.6;/,
  );
  expect(readFileSync(join(cli.cwd, /Best program: (.+)/.exec(second.output)[1]), "utf8")).toBe(program(0.6));
  expect((await cli.run("best")).stdout).toBe(program(0.6));
  expect((await cli.run("diff")).stdout).not.toContain("unused");
  expect((await cli.run("diff 1 --from seed")).stdout).toContain("+const unused");
  expect((await cli.run("show")).stdout).toContain("Be honest.");
  expect((await cli.run("release promote --as target")).code).toBe(0);
  expect(readFileSync(join(cli.dataDir, "evolve-targets/target/current"), "utf8")).toBe(program(0.6));
});

test("serve forwards steering and a stop to a plain run", async () => {
  const cli = createCliFixture(SCRIPT_TASK);
  const run = await startManualRun(cli, ["task", "--manual", "--no-probe"]);
  const server = await startServiceProcess({ dataDir: cli.dataDir });
  const path = `/runs/${/Run: (\S+)/.exec(run.output)[1]}`;
  const response = await server.post(`${path}/candidates`, { code: program(0.5), wait: true });
  expect(await response.json()).toMatchObject({ node: { nodeIndex: 1, score: 0.5 } });

  expect(await (await server.post(`${path}/stop`, { suspend: true })).json()).toEqual({ stopped: true });
  expect((await run.exited)[0]).toBe(130);
  expect(await server.get(path)).toMatchObject({ status: "stopped", best: { nodeIndex: 1 } });
});

test("a repository's submission adds and deletes files, and apply writes its minimal patch", async () => {
  const cli = createCliFixture({
    "repo/src/a.sh": "a=3\nb=1\n",
    "repo/src/hook.sh": "x=5\n",
    "repo/bench.sh": "for file in src/*.sh; do . ./$file; done; echo cost: $((a + b + x))\n",
  });
  const task = [
    "repo",
    "--sources",
    "src/*.sh",
    "--eval-command",
    "sh bench.sh",
    "--metric",
    "cost",
    "--direction",
    "minimize",
  ];
  const run = await startManualRun(cli, [...task, "--manual", "--no-probe", "--expansions", "1"]);
  const sourcePath = join(cli.cwd, "repo/src/a.sh");
  writeFileSync(sourcePath, "a=1\nb=1\nunused=1\n");
  writeFileSync(join(cli.cwd, "repo/src/empty.sh"), "");
  expect(await cli.run("submit repo/bench.sh")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("bench.sh is not editable"),
  });
  const submission = await cli.run("submit repo/src/a.sh repo/src/empty.sh --delete repo/src/hook.sh");
  expect(submission.stdout).toContain("Node 1 scores 2");
  expect((await run.exited)[0]).toBe(0);
  expect(JSON.parse((await cli.run("show --json")).stdout).minimization).toMatchObject({
    originalHunkCount: 4,
    hunks: [
      { path: "src/a.sh", contribution: 2 },
      { path: "src/hook.sh", contribution: 5 },
    ],
  });
  writeFileSync(sourcePath, "a=3\nb=1\n");
  expect((await cli.run("apply")).code).toBe(0);
  expect(readFileSync(sourcePath, "utf8")).toBe("a=1\nb=1\n");
});
