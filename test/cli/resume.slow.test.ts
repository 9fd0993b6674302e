import { appendFileSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel } from "../support/service.js";
import { createValueTask, getRunId, program, readTreeText } from "./resume-support.js";
import { createCliFixture } from "./support.js";

const wrapInShell = (script) => ({ wrapper: ["sh", "-c", script, "sh"] });
const expectSuccess = ({ code, stdout, stderr }) => expect(code, stdout + stderr).toBe(0);

test.each(["> run.log 2>&1", "| tee run.log"])(
  "a run started with %s resumes and is promoted, and so is the next run",
  async (redirection) => {
    const { run, cwd } = createCliFixture(createValueTask());
    const logged = wrapInShell(`"$@" ${redirection}`);
    expectSuccess(await run("run . --expansions 5 --workers 1", logged));
    appendFileSync(join(cwd, "notes.txt"), "More notes.\n");
    writeFileSync(join(cwd, "new.js"), "// Added after the run started.\n");
    const resumed = await run("run --resume --expansions 8");
    expectSuccess(resumed);
    expect(resumed.stdout).toMatch(/uses its stored copy of notes\.txt[\s\S]*8\/8/);
    expectSuccess(await run("release promote --as value"));
    // A target's terms cover every file but logs.
    writeFileSync(join(cwd, "notes.txt"), createValueTask()["notes.txt"]);
    rmSync(join(cwd, "new.js"));
    expectSuccess(await run("run . --from value --expansions 8 --workers 1"));
    expect((await run("release promote --as value")).stdout).toContain("value is at generation 2");

    appendFileSync(join(cwd, "helper.js"), "// changed\n");
    expect(await run("run --resume")).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("its workspace changed after it started, in helper.js."),
    });
    expectSuccess(await run("run . --from value --expansions 8 --workers 1"));
    expect((await run("release promote --as value")).stderr).toContain("in: workspace");
  },
);

test.each(["script", "dataset", "tests"])("a %s run resumes after its task is removed", async (mode) => {
  const { run, cwd } = createCliFixture();
  await run(`init task --mode ${mode}`);
  const id = getRunId((await run("run task --expansions 2 --workers 1 --no-probe")).stdout);
  rmSync(join(cwd, "task"), { recursive: true });
  const resumed = await run(`run --resume ${id} --expansions ${mode === "tests" ? 3 : 20}`);
  expectSuccess(resumed);
  expect(resumed.stdout).toMatch(mode === "tests" ? "3/3" : "20/20");
  if (mode !== "tests") expectSuccess(await run("release promote --as target"));
});

test("a changed CSV file is named", async () => {
  const { run, cwd } = createCliFixture();
  await run("init --mode dataset");
  await run("run . --expansions 1 --no-probe");
  const path = join(cwd, "data.csv");
  writeFileSync(path, readFileSync(path, "utf8").replace(/\d\n$/, "77\n"));
  expect((await run("run --resume")).stderr).toMatch(/its data changed.*Changed files: data\.csv\./);
});

test("runs share their stored inputs, a corrupted copy is restored, and gc removes them with the last run", async () => {
  const { run, dataDir } = createCliFixture(createValueTask("task/"));
  const start = async () => getRunId((await run("run task --expansions 1 --no-probe")).stdout);
  const paths = [await start(), await start()].map((id) =>
    join(dataDir, "evolve-runs", id, "inputs/files/helper.js"),
  );
  expect(statSync(paths[0]).ino).toBe(statSync(paths[1]).ino);
  writeFileSync(paths[1], "");
  expectSuccess(await run("run --resume --expansions 2"));
  expect(readFileSync(paths[1], "utf8")).toContain("scale = 2");

  const env = { SCIENCE_AGENT_EVOLVE_ENV_DIR: join(dataDir, "environments") };
  const planned = JSON.parse((await run("gc --older-than 0 --dry-run --json", { env })).stdout);
  expect(planned.removed.map(({ kind }) => kind)).toEqual(["run", "run", "inputs"]);
  expect(JSON.parse((await run("gc --older-than 0 --json", { env })).stdout).bytes).toBe(planned.bytes);
  expect(readdirSync(join(dataDir, "evolve-files"))).toEqual([]);
});

test("permissions and a base URL's credentials are asked for again, and never stored", async () => {
  const { run, dataDir } = createCliFixture(createValueTask("task/"));
  const { url, requests } = await startMockModel(({ index }) => formatFencedResponse(program(index + 2)));
  const [urlFlag, envFlag] = [`--base-url ${url}?key=url-secret`, "--env NAME=env-secret"];
  expectSuccess(await run(`run task --expansions 1 --no-probe --model m ${urlFlag} ${envFlag}`));
  expect(readTreeText(dataDir)).not.toMatch(/url-secret|env-secret/);
  const resume = "run --resume --expansions 2";
  expect((await run(resume)).stderr).toContain("Give them again: --env NAME\n");
  expect((await run(`${resume} ${envFlag}`)).stderr).toContain("Give it again with --base-url");
  expectSuccess(await run(`${resume} ${envFlag} ${urlFlag}`));
  expect(requests).toHaveLength(2);
});

test("a key that now belongs to another base URL is not sent to the run's", async () => {
  const { run } = createCliFixture(createValueTask("task/"));
  const respond = ({ index }) => formatFencedResponse(program(index + 2));
  const [original, other] = [await startMockModel(respond), await startMockModel(respond)];
  const createEnv = ({ url }, key) => ({
    env: { OPENAI_BASE_URL: new URL("/v1", url).href, OPENAI_API_KEY: key },
  });
  await run("run task --expansions 1 --no-probe --model m", createEnv(original, "original-key"));
  expectSuccess(await run("run --resume --expansions 2", createEnv(other, "other-key")));
  expect(original.requests.map(({ headers }) => headers.authorization)).toEqual([
    "Bearer original-key",
    undefined,
  ]);
  expect(other.requests).toEqual([]);
});

test("a damaged run is listed, shown and resumed", async () => {
  const { run, dataDir } = createCliFixture(createValueTask("task/"));
  const id = getRunId((await run("run task --expansions 5 --no-probe")).stdout);
  const path = join(dataDir, "evolve-runs", id, "journal.ndjson");
  const line = readFileSync(path, "utf8").split("\n").length;
  appendFileSync(path, "garbage\n");
  expect((await run("runs")).stdout).toContain(`damaged (line ${line})`);
  expect((await run("show")).stdout).toMatch(/5 of 5[\s\S]*To resume/);
  for (const command of ["best", "diff", "report", "run --resume"]) expectSuccess(await run(command));
  expect((await run("runs")).stdout).toContain("succeeded");
});

test("a resume after damage keeps the better program that the lost lines found", async () => {
  const { run, cwd, dataDir } = createCliFixture(createValueTask("task/"));
  const id = getRunId((await run("run task --expansions 20 --workers 1 --no-probe --out best.js")).stdout);
  const bestProgram = readFileSync(join(cwd, "best.js"), "utf8");
  const path = join(dataDir, "evolve-runs", id, "journal.ndjson");
  writeFileSync(path, readFileSync(path, "utf8").replace('{"type":"dispatched"', "?"));
  expect((await run("run --resume --expansions 2")).stdout).toContain("best.js is unchanged");
  expect(readFileSync(join(cwd, "best.js"), "utf8")).toBe(bestProgram);
});

test("--out replaces a worse program after copying it, and report --out replaces a report", async () => {
  const { run, cwd } = createCliFixture({ ...createValueTask("task/"), "best.js": program(0) });
  const { stdout } = await run("run task --expansions 5 --workers 1 --no-probe --out best.js");
  expect(readFileSync(join(cwd, /^The previous best.js is in (.*)/m.exec(stdout)[1]), "utf8")).toBe(
    program(0),
  );
  expect(readFileSync(join(cwd, "best.js"), "utf8")).toBe((await run("best")).stdout);
  for (const _ of [1, 2]) expectSuccess(await run("report --out report.html"));
});

test.each([0, 8, 24, 120])("with %i KiB free, a run names the path and resumes later", async (freeKib) => {
  const { run } = createCliFixture({ ...createValueTask("task/"), "data/mount-point": "" });
  const script = `mount -t tmpfs -o size=4m tmpfs data && head -c ${4096 - freeKib}k /dev/zero > data/filler
"$@" run task --expansions 60 2>&1; echo "exit $?"; rm data/filler; echo FREED
"$@" run task --resume --expansions 60 || "$@" run task --expansions 60`;
  const { stdout, code } = await run([], { wrapper: ["unshare", "-Urm", "sh", "-c", script, "sh"] });
  const [failed, resumed] = stdout.split("FREED");
  expect(failed).toMatch(
    /\/data\/\S+ can't be written \(ENOSPC: no space left on device\)\. Free some space/,
  );
  expect(failed).toContain("exit 1");
  expect([code, resumed]).toEqual([0, expect.stringContaining("60/60")]);
  if (freeKib === 120) {
    expect(failed).toContain(`--resume ${getRunId(failed)}`);
    expect(getRunId(resumed)).toBe(getRunId(failed));
  }
});
