import { expect, test } from "vitest";
import { CLI_RUN_IDS, copyFixture } from "./support.js";

// 0.1.0 read 01 as 1, so the padded file is still the data of the stored run.
test("a stored run whose file is now staged differently resumes and promotes on its own split", async () => {
  const { editFile, runCli } = copyFixture();
  editFile("tasks/dataset/data.csv", (text) => text.replace(/^\d/gm, "0$&"));
  const resumed = await runCli(`run tasks/dataset --resume ${CLI_RUN_IDS.dataset} --tuner --expansions 12`);
  expect(resumed).toMatchObject({ code: 0 });
  // Its few held-out rows can't show the gain, so the promotion waits for approval.
  expect(await runCli(`release promote ${CLI_RUN_IDS.dataset} --as new`)).toMatchObject({
    code: 4,
    stdout: expect.stringMatching(/^Verdict: inconclusive/),
  });
  expect((await runCli("release approve new")).stdout).toContain("new is at generation 1");
});

test("a new run whose numbers are now staged as written passes the terms check of a stored target", async () => {
  const { editFile, runCli } = copyFixture();
  editFile("tasks/dataset/data.csv", (text) => text.replace(/^\d+/gm, "$&.00"));
  expect((await runCli("run tasks/dataset --tuner --no-probe --expansions 1")).code).toBe(0);
  const { stdout, stderr } = await runCli("release promote --as dataset");
  expect(stdout + stderr).toMatch(/Rejected by the improvement check/);
});
