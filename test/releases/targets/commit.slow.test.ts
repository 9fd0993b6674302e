import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import {
  createGenerationProgram,
  createSignalAtStepEnv,
  createTargetFixture,
  REPORT_INCIDENT_SCRIPT,
  runInChildProcess,
} from "./support.js";

test("a writer suspended at any step blocks no other writer, and is harmless when resumed", async () => {
  for (let step = 1; step <= 7; step++) {
    const { dataDir, targets, readCurrent, report } = await createTargetFixture(2);
    const { child, ended } = runInChildProcess(
      dataDir,
      REPORT_INCIDENT_SCRIPT,
      createSignalAtStepEnv(step, "SIGSTOP"),
    );
    await vi.waitFor(() => expect(readFileSync(`/proc/${child.pid}/stat`, "utf8")).toMatch(/\) T /), 30_000);
    const { rolledBack } = await report(2, { incident: "Also no" });
    await report(1, { uses: 1 });
    child.kill("SIGCONT");
    expect(await ended).toEqual({ code: 0, stdout: `${!rolledBack}\n` });
    expect(readCurrent()).toBe(createGenerationProgram(1));
    expect(await targets.verify("t")).toMatchObject({ problems: [], head: { entries: 7 } });
  }
});

test("concurrent processes lose no entry, and a reader always sees a complete program and a valid ledger", async () => {
  const { dataDir, targets, readCurrent } = await createTargetFixture(2);
  const createWriterScript = (generation) => `let moves = 0;
    for (let count = 0; count < 15; count++) {
      await targets.report("t", { generation: 0, uses: 1, failures: 0 });
      await targets.rollback("t", { to_generation: ${generation} }).then(() => moves++, (error) => {
        if (error.code !== "conflict") throw error;
      });
    }
    console.log(moves);`;
  let isFinished = false;
  const writers = Promise.all(
    [0, 1, 2].map((generation) => runInChildProcess(dataDir, createWriterScript(generation)).ended),
  );
  void writers.then(() => (isFinished = true));
  while (!isFinished) {
    expect([0, 1, 2].map(createGenerationProgram)).toContain(readCurrent());
    expect((await targets.verify("t")).problems).toEqual([]);
  }
  const results = await writers;
  expect(results.map(({ code }) => code)).toEqual([0, 0, 0]);
  const target = await targets.describe("t");
  expect(target.generations[0].uses).toBe(45);
  expect(target.head.entries).toBe(3 + 45 + results.reduce((sum, { stdout }) => sum + Number(stdout), 0));
  expect(readCurrent()).toBe(createGenerationProgram(target.current));
});
