import { readdirSync, statSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { runTransaction } from "../../../src/releases/targets/ledger.js";
import {
  createGenerationProgram,
  createSignalAtStepEnv,
  createTargetFixture,
  REPORT_INCIDENT_SCRIPT,
  runInChildProcess,
} from "./support.js";

test("kill -9 at each step of a rollback leaves the old or the new generation, and no stale lock", async () => {
  const liveGenerations = [];
  for (let step = 1, code = null; code === null; step++) {
    const { dataDir, targets, directory, readCurrent, report } = await createTargetFixture(2);
    ({ code } = await runInChildProcess(dataDir, REPORT_INCIDENT_SCRIPT, createSignalAtStepEnv(step)).ended);
    const file = readCurrent();
    const { current: live, generations } = await targets.describe("t");
    expect(file).toBe(createGenerationProgram(live));
    expect(generations[2].incidents).toBe(live === 1 ? 1 : 0);
    expect((await targets.verify("t")).problems).toEqual([]);
    expect((await report(0, { uses: 1 })).current).toBe(live);
    expect(readdirSync(directory.getPath("pending"))).toEqual([]);
    liveGenerations.push(live);
  }
  expect(liveGenerations.join("")).toMatch(/^2{4,}1{3,}$/);
});

test("reports and reads of current do not scan the ledger", async () => {
  const { targets, directory, report } = await createTargetFixture(1);
  await runTransaction(directory, targets.clock, ({ record }) => {
    for (let count = 0; count < 10_000; count++)
      record({ type: "reported", generation: 1, uses: 1, failures: 0 });
  });
  await report(1, { uses: 1 });
  expect(await targets.verify("t")).toMatchObject({ ok: true, head: { entries: 10_003 } });
  expect(statSync(directory.getPath("head.json")).size).toBeLessThan(2000);
  writeFileSync(
    directory.getPath("ledger.ndjson"),
    Buffer.alloc(statSync(directory.getPath("ledger.ndjson")).size),
  );
  expect((await report(1, { uses: 1 })).current).toBe(1);
  expect((await targets.getCurrentProgram("t")).code).toBe(createGenerationProgram(1));
});

test("other users can read current, and nothing else", async () => {
  const { directory } = await createTargetFixture(1);
  const readableNames = readdirSync(directory.path).filter(
    (name) => statSync(directory.getPath(name)).mode & 0o077,
  );
  expect(readableNames).toEqual(["current"]);
});
