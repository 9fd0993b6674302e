import { appendFileSync, cpSync, existsSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { TargetStore } from "../../src/releases/targets/target-store.js";
import { createCaseProgram, createReleaseFixture } from "../releases/support.js";
import { createCopyStepsEnv, createSignalAtStepEnv } from "../releases/targets/support.js";
import { runEvolve } from "../support/process.js";
import { createScriptScorecard, createSplit } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";
import { createCliFixture } from "./support.js";

const service = useService();

const { search, promote } = createReleaseFixture(service);

test("a CSV task is staged again, from --task if it has moved, and must be the run's", async () => {
  const { run, cwd, dataDir } = createCliFixture();
  await run("init rounds --mode dataset");
  await run("run rounds --expansions 15 --workers 1 --no-probe");
  // Simulates a run that was stored without its request.
  const [id] = readdirSync(join(dataDir, "evolve-runs"));
  rmSync(join(dataDir, "evolve-runs", id, "request.json"));
  cpSync(join(cwd, "rounds"), join(cwd, "moved"), { recursive: true });
  const csv = join(cwd, "rounds/data.csv");
  appendFileSync(csv, `${readFileSync(csv, "utf8").split("\n")[1]}\n`);

  const rejected = await run("release promote --as rounds --json");
  expect([rejected.code, JSON.parse(rejected.stdout)]).toMatchObject([
    1,
    { outcome: "refused", gate: "terms", changed: ["data"] },
  ]);
  expect(await run("release promote rounds --as rounds --task moved")).toMatchObject({ code: 0, stderr: "" });
});

test("a task that contains its own data directory keeps its fingerprint once it has a target", async () => {
  const { run } = createCliFixture({ "notes.txt": "Part of the workspace." });
  await run("init");
  await run("run . --expansions 20 --workers 1 --no-probe");
  await run("release promote --as here");
  await run("run . --from here --expansions 60 --workers 1 --no-probe");
  expect((await run("release promote --as here")).stdout).toContain("here is at generation 2");
});

test.each([
  ["a first promotion", undefined],
  ["a later promotion", 0.3],
])("kill -9 at each step of %s leaves the old or the new generation, whole", async (_name, earlier) => {
  const name = earlier ? "later" : "fresh";
  const { dataDir } = service.settings;
  const targets = new TargetStore(service.settings);
  const directory = targets.getDirectory(name);
  const smallSplit = { scorecard: createScriptScorecard(createSplit(0, 1, 1)) };
  const backupPath = join(createTempDirectory(), "before");
  if (earlier)
    await promote(name, await search(earlier, smallSplit)).then(() => renameSync(directory.path, backupPath));
  const id = await search(0.5, smallSplit);
  const restoreDirectory = (copy) => {
    rmSync(directory.path, { recursive: true, force: true });
    if (existsSync(copy)) cpSync(copy, directory.path, { recursive: true });
  };
  const promoteWith = (env) => {
    restoreDirectory(backupPath);
    return runEvolve(["release", "promote", id, "--as", name], {
      dataDir,
      env: { TMPDIR: createTempDirectory(), ...env },
    });
  };
  const checkOutcome = async () => {
    const file = existsSync(directory.getPath("current"))
      ? readFileSync(directory.getPath("current"), "utf8")
      : undefined;
    expect([earlier && createCaseProgram(earlier), createCaseProgram(0.5)]).toContain(file);
    expect((await targets.getCurrentProgram(name).catch(() => {}))?.code).toBe(file);
    if (file) expect((await targets.verify(name)).problems).toEqual([]);
    const isNew = file === createCaseProgram(0.5);
    if (!isNew) expect((await promote(name, id)).outcome).toBe("promoted");
    expect((await targets.verify(name)).problems).toEqual([]);
    return isNew ? "n" : "o";
  };

  // One process shows what a kill would leave at every step, and two are killed, on either side of the commit.
  const copies = createTempDirectory();
  expect((await promoteWith(createCopyStepsEnv(directory.path, copies))).code).toBe(0);
  let outcomes = "";
  for (let step = 1; step <= readdirSync(copies).length; step++) {
    restoreDirectory(join(copies, String(step)));
    outcomes += await checkOutcome();
  }
  expect(outcomes).toMatch(/^o{10,}n{2,}$/);
  for (const step of [outcomes.indexOf("n"), outcomes.indexOf("n") + 1]) {
    expect((await promoteWith(createSignalAtStepEnv(step))).code).toBeNull();
    expect(await checkOutcome()).toBe(outcomes[step - 1]);
  }
});
