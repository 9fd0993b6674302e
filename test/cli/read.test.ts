import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { applyPatch } from "diff";
import { expect, test } from "vitest";
import { TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel } from "../support/service.js";
import { createCliFixture, createTerminalOptions } from "./support.js";

const { program, script } = TASKS.javascript;
const ESCAPE = "\u001b";
const BEST_SOURCE = `${program(0.9)}// ${ESCAPE}[2J \u202E\n`;

/** One run: node 1 is better than the seed, node 2 is broken, and node 3 is the best. */
async function createFinishedRun() {
  const yaml =
    "seed: seed.js\nevaluator: evaluator.js\noptions: { repair_attempts: 0, minimal_patch: false }\n";
  const fixture = createCliFixture({
    "task/evolve.yaml": yaml,
    "task/seed.js": program(0.1),
    "task/evaluator.js": script,
  });
  const { url } = await startMockModel([
    formatFencedResponse(program(0.5), "Go up.\u2066"),
    formatFencedResponse("export function ("),
    formatFencedResponse(BEST_SOURCE),
  ]);
  await fixture.run(`run task --expansions 3 --workers 1 --model m --base-url ${url}`);
  return { ...fixture, json: async (args) => JSON.parse((await fixture.run(`${args} --json`)).stdout) };
}

test("runs, show, diff, best and report read the latest run", async () => {
  const { run, json, cwd } = await createFinishedRun();
  expect((await run("runs")).stdout).toMatch(/^RUN .*\ntask-\S+ +succeeded .* 3\/3 +0\.1 → 0\.9 /);
  expect((await run("show")).stdout).toMatch(/3 of 3, 1 failed[\s\S]*#1 +0\.5 +Go up\./);
  expect((await run("show 2")).stdout).toMatch(/Score: +invalid[\s\S]*Error\n.*SyntaxError/);
  expect(await json("show best")).toMatchObject({
    nodeIndex: 3,
    score: 0.9,
    model: "m",
    source: BEST_SOURCE,
  });
  expect((await run("show latest 1 --source")).stdout).toBe(program(0.5));
  expect(await run("best")).toEqual({ code: 0, stdout: BEST_SOURCE, stderr: "" });
  expect(applyPatch(program(0.1), (await run("diff")).stdout)).toBe(BEST_SOURCE);
  expect(await json("diff 1")).toMatchObject({ from: 0, to: 1 });
  expect(applyPatch(BEST_SOURCE, (await json("diff 1 --from best")).patch)).toBe(program(0.5));
  const { stdout: path } = await run("report");
  expect(readFileSync(join(cwd, path.trim()), "utf8")).toContain('<script id="report"');
  const { stdout: markdown } = await run("report --format markdown");
  expect(markdown).toMatch(/^\*\*improved\*\*: score 0\.1 → .*```diff\ndiff --git a\/seed\.js/ms);
  for (let count = 0; count < 2; count++)
    expect((await run("report --format markdown --out pr.md")).code).toBe(0);
  expect(readFileSync(join(cwd, "pr.md"), "utf8")).toBe(markdown);
});

test("a run is named by the start of its id, and a wrong name or node is explained", async () => {
  const { run, json } = await createFinishedRun();
  await run("run task --expansions 2");
  const [latest, first] = (await json("runs")).map(({ searchId }) => searchId);
  expect((await json("show")).searchId).toBe(latest);
  expect((await json(`best ${first.slice(0, -1)}`)).searchId).toBe(first);
  for (const [args, message] of [
    ["show task", "2 runs start with task"],
    ["best ../data", "There is no run ../data"],
    ["show 9", "its nodes are 0 to 2"],
    ["diff latest worst", "A node is a number, seed or best"],
  ])
    expect(await run(args)).toEqual({ code: 2, stdout: "", stderr: expect.stringContaining(message) });
});

test("with no runs, the list is empty and nothing is created", async () => {
  const { run, dataDir } = createCliFixture();
  expect(await run("runs --json")).toMatchObject({ code: 0, stdout: "[]\n" });
  expect(await run("best")).toMatchObject({ code: 2, stderr: expect.stringContaining("no runs in") });
  expect(existsSync(dataDir)).toBe(false);
});

test("reading starts no sandbox, and survives a closed pipe", async () => {
  const { run, start, cwd } = await createFinishedRun();
  const bwrap = join(cwd, "bwrap");
  writeFileSync(bwrap, '#!/bin/sh\ntouch "$0.called"\n', { mode: 0o755 });
  const env = { SCIENCE_AGENT_EVOLVE_BWRAP: bwrap };
  for (const args of ["runs", "show 1", "diff", "best", "report --out -"]) {
    const { child, exited } = start(args.split(" "), { env });
    child.stdout.destroy();
    expect([await text(child.stderr), (await exited)[0]]).toEqual(["", 0]);
  }
  expect(existsSync(`${bwrap}.called`)).toBe(false);
  await run("probe task", { env });
  expect(existsSync(`${bwrap}.called`)).toBe(true);
});

test("only a terminal gets color, unless NO_COLOR is set, and it never gets a candidate's escapes", async () => {
  const { run } = await createFinishedRun();
  const { stdout } = await run("diff", createTerminalOptions());
  expect(stdout).toContain(`${ESCAPE}[32m+`);
  expect(stdout).not.toContain(`${ESCAPE}[2J`);
  expect((await run("diff", createTerminalOptions({ NO_COLOR: "1" }))).stdout).not.toContain(ESCAPE);
  expect((await run("diff 1")).stdout).not.toContain(ESCAPE);

  const escapedComment = "// <U+001B>[2J <U+202E>";
  expect(stdout).toContain(escapedComment);
  expect((await run("show best")).stdout).toContain(escapedComment);
  expect((await run("show")).stdout).toContain("Go up.<U+2066>");
  expect((await run("best --json")).stdout).toContain("\\u202E");
  const wrapper = [...createTerminalOptions().wrapper, "sh", "-c", '"$@" | wc -l', "sh"];
  expect((await run("best", { wrapper })).stdout).toContain("warn: The output has invisible");
});

test("a minimized metric is shown and targeted without negation", async () => {
  const { run } = createCliFixture();
  await run("init task --mode dataset");
  const { stdout } = await run("run task --workers 1 --target-score 15");
  const [, change, best] = /Search score: +(18\.\d+ → ([\d.]+)) .*rmse, lower is better/.exec(stdout);
  expect(Number(best)).toBeLessThanOrEqual(15);
  expect((await run("show")).stdout).toContain(`${change}  (rmse, lower is better)`);
  expect(JSON.parse((await run("show --json")).stdout)).toMatchObject({
    minimises: "rmse",
    stopReason: "target_score",
    best: { score: expect.closeTo(-best, 3) },
  });
});

test("a read-only command does not load TypeBox", async () => {
  const { run } = createCliFixture({
    // The bundle has a comment with the path of each module.
    "log-libraries.cjs": `require("node:module").registerHooks({
      load(url, context, nextLoad) {
        const result = nextLoad(url, context);
        for (const line of String(result.source).match(/^.. node_modules.*/gm) ?? []) console.log(line);
        return result;
      },
    });`,
  });
  const { code, stdout } = await run("runs", { env: { NODE_OPTIONS: "--require ./log-libraries.cjs" } });
  expect(code).toBe(0);
  expect(stdout).toContain("lru-cache");
  expect(stdout).not.toContain("typebox");
});
