import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadTask } from "../../src/index.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { createCliFixture } from "./support.js";

const PROJECT = {
  "config.sh": "SPEED=10 SIZE=10\n",
  // The gate has one case, and the test split two.
  "bench.sh": `. ./config.sh
case "$OVERFIT$SCIENCE_AGENT_SHARDS" in yes*,*) exit 1;; esac
echo "speed: $SPEED"; echo "size: $SIZE"
`,
};
const TASK_FILE = "sources: config.sh\neval_command: sh bench.sh\n";

test("a repository task with two metrics ends with its front, and any point that holds can be taken", async () => {
  const { run, cwd } = createCliFixture(PROJECT);
  const versions = ["SPEED=12 SIZE=9", "SPEED=40 SIZE=20", "SPEED=90 SIZE=30 OVERFIT=yes"];
  const model = await startMockModel(
    versions.map((text) => `A change.\n\nconfig.sh\n\`\`\`sh\n${text}\n\`\`\``),
  );
  const { code, stdout } = await run([
    ...["run", ".", "--sources", "config.sh", "--eval-command", "sh bench.sh", "--split", "0,1,2"],
    ...["--metric", "speed:maximize", "--metric", "size:minimize"],
    ...`--model m --base-url ${model.url} --workers 1 --expansions 3`.split(" "),
  ]);
  expect(code).toBe(0);
  expect(stdout).toContain("improved: speed 10 → 12, gain 2; size 10 → 9, gain 1");
  const table =
    /0 +10 \(10\) +10 \(10\) +seed\s+3 +90 +30 +fails, rejected\s+2 +40 \(40\) +20 \(20\) +trade-off\s+1 .*improved +default/;
  expect(stdout).toMatch(table);
  expect((await run("run --resume")).stdout).toMatch(table);
  const shown = await run("show");
  expect(shown.stdout).toMatch(table);
  expect(shown.stdout).toMatch(/#1 +speed 12, size 9/);

  expect((await run("best")).stdout).toBe("SPEED=12 SIZE=9\n");
  expect((await run("best 2")).stdout).toBe("SPEED=40 SIZE=20\n");
  expect((await run("diff 2")).stdout).toContain("-SPEED=10 SIZE=10\n+SPEED=40 SIZE=20\n");
  for (const command of ["best", "diff", "apply"])
    expect(await run(`${command} 3`)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("Node 3 is rejected"),
    });
  const failed = await run("release promote --as target --node 3");
  expect(failed.stderr).toContain("fails on the held-out shards");
  const held = await run("release promote --as target --node 2");
  expect(held).toMatchObject({ code: 4, stdout: expect.stringContaining("trade-off") });
  expect(await run("apply 2")).toMatchObject({
    code: 0,
    stderr: expect.stringContaining("trade-off: speed 10 → 40"),
  });
  expect(readFileSync(join(cwd, "config.sh"), "utf8")).toBe("SPEED=40 SIZE=20\n");
}, 180_000);

const loadMetrics = (text, flags = {}) =>
  loadTask(createTempDirectory({ ...PROJECT, "evolve.yaml": `${TASK_FILE}${text}\n` }), flags);

test.each([
  ["metric: [wall_time, speed:maximize]", {}],
  ["metric: { wall_time: minimize, speed: maximize }\naggregate: pareto", {}],
  ["metric: speed\ndirection: maximize", { metric: ["wall_time", "speed"] }],
])("%j with %j names two objectives", async (text, flags) => {
  await using task = await loadMetrics(text, flags);
  expect(task.request.scorecard).toMatchObject({
    aggregate: "pareto",
    criteria: [
      { id: "wall_time", direction: "minimize" },
      { id: "speed", direction: "maximize", measure: { metric: "speed" } },
    ],
  });
});

test.each([
  ["metric: [wall_time, speed]", "write speed:minimize or speed:maximize"],
  ["metric: [wall_time, speed]\ndirection: maximize", "direction applies to a single metric"],
  ["metric: [wall_time, wall_time]", "names wall_time twice"],
  ["metric: [max_rss, wall_time:maximize]", "wall_time is always minimized"],
  ["metric: wall_time\naggregate: pareto", "needs at least 2 criteria"],
])("%j is rejected", async (text, message) => {
  await expect(loadMetrics(text)).rejects.toThrow(message);
});
