import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { checkInvariants } from "../support/invariants.js";
import { runEvolve, spawnEvolve } from "../support/process.js";
import { TASKS } from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, indexEventsByType, startMockModel } from "../support/service.js";
import { run } from "./run-shared.js";

const { program, script } = TASKS.javascript;
const YAML = "seed: seed.js\nevaluator: evaluator.js\nexpansions: 10\n";
const task = (files = {}) =>
  createTempDirectory({ "evolve.yaml": YAML, "seed.js": program(0.1), "evaluator.js": script, ...files });
const parseRecords = (stdout) =>
  stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));

test("a model is named by flag, and its address and key by the environment", async () => {
  const { url, requests } = await startMockModel([
    formatFencedResponse(program(0.9), "Go \u001b[31mhigher."),
  ]);
  const env = { OPENAI_BASE_URL: new URL("/v1/", url).href, OPENAI_API_KEY: "sk-test" };
  const { stdout, code } = await run([task(), "--model", "small", "--expansions", "1"], { env });
  expect(requests[0]).toMatchObject({
    body: { model: "small" },
    headers: { authorization: "Bearer sk-test" },
  });
  expect([code, stdout]).toEqual([
    0,
    expect.stringMatching(/Go .*higher\.[\s\S]*15 tokens[\s\S]*nothing was held out/),
  ]);
  expect(stdout).not.toContain("\u001b");
  expect(readFileSync(/Best program: (.*)/.exec(stdout)[1], "utf8")).toBe(program(0.9));
});

test("--json prints the records alone, and files saved on Windows give the same run", async () => {
  const windows = (content) => `\uFEFF${content.replaceAll("\n", "\r\n")}`;
  const saved = task({
    "evolve.yaml": windows(YAML),
    "seed.js": windows(program(0.1)),
    "evaluator.js": windows(script),
  });
  const [clean, other] = await Promise.all(
    [task(), saved].map((directory) => run([directory, "--json", "--workers", "1"])),
  );
  checkInvariants(parseRecords(clean.stdout));
  expect(indexEventsByType(parseRecords(other.stdout)).nodes).toEqual(
    indexEventsByType(parseRecords(clean.stdout)).nodes,
  );
});

test("Ctrl-C keeps the best so far, and --resume continues, with the data inside the task's directory", async () => {
  const directory = task({ "helper.txt": "part of the workspace" });
  const options = { dataDir: join(directory, "data"), cwd: directory };
  const { child, exited } = spawnEvolve(["run", ".", "--expansions", "100000", "--json"], options);
  const stderr = text(child.stderr);
  await once(child.stdout, "data");
  // Children are stored only after the seed has a score.
  const countCandidates = () =>
    readdirSync(join(directory, "data/evolve-candidates"), { recursive: true }).length;
  await expect.poll(countCandidates, { timeout: 30_000 }).toBeGreaterThan(5);
  child.kill("SIGINT");
  expect((await exited)[0]).toBe(130);
  const [, best, id] = /Best program: (.*)\n[\s\S]*--resume (\S+)/.exec(await stderr);
  expect(readFileSync(join(directory, best), "utf8")).toContain("export function");

  const { candidates } = JSON.parse((await runEvolve(["show", "--json"], options)).stdout);
  const expansions = candidates + 20;
  const resumed = await runEvolve(
    ["run", ".", "--resume", "--expansions", `${expansions}`, "--json"],
    options,
  );
  const { records, events, finished } = indexEventsByType(parseRecords(resumed.stdout));
  checkInvariants(records);
  expect([resumed.code, events[0].searchId, finished.candidates]).toEqual([0, id, expansions + 1]);
}, 120_000);

test("--out overwrites neither the task's files nor, with the seed, an earlier best program", async () => {
  const [directory, out] = [
    task(),
    join(createTempDirectory({ "won.js": "an earlier best program" }), "won.js"),
  ];
  const rejected = await run([directory, "--out", join(directory, "seed.js")]);
  expect(rejected).toMatchObject({ code: 2, stderr: expect.stringContaining("is part of the task") });

  const { url } = await startMockModel([{ status: 403 }]);
  const failed = await run([
    directory,
    "--out",
    out,
    "--model",
    "m",
    "--base-url",
    `${url}?key=in-the-query`,
  ]);
  expect([failed.code, readFileSync(out, "utf8")]).toEqual([1, "an earlier best program"]);
  expect(failed.stdout).toContain('--base-url "$BASE_URL"');
  expect(failed.stdout + failed.stderr).not.toContain("in-the-query");
});

test("--resume distinguishes tasks of the same name, and omits every best program written among their files", async () => {
  const files = (at, value) => ({
    [`${at}/evolve.yaml`]: YAML,
    [`${at}/seed.js`]: program(value),
    [`${at}/evaluator.js`]: script,
  });
  const options = {
    dataDir: createTempDirectory(),
    cwd: createTempDirectory({ ...files("x/task", 0.1), ...files("y/task", 0.2) }),
  };
  const first = await run(["x/task", "--out", "x/task/won.js"], options);
  await run(["y/task"], options);
  const resumed = await run(["x/task", "--resume", "latest", "--expansions", "12"], options);
  expect([resumed.code, /Run: .*/.exec(resumed.stdout)[0]]).toEqual([0, /Run: .*/.exec(first.stdout)[0]]);
});

test("a flat scoring stops the run, unless --no-probe", async () => {
  const flat = task({ "evaluator.js": "export default () => ({ valid: true, metrics: { score: 1 } });" });
  expect(await run([flat])).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("The scoring is flat"),
  });
  expect(await run([flat, "--no-probe"])).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("All scores are equal"),
  });
  const probed = await runEvolve(["probe", flat, "--json"], { dataDir: createTempDirectory() });
  expect([probed.code, JSON.parse(probed.stdout)]).toEqual([
    1,
    expect.objectContaining({ baseline: 1, worsened: 1, flat: true }),
  ]);
});

describe("an error is named, with its line if it is in evolve.yaml", () => {
  test.each([
    [
      { "evolve.yaml": `${YAML}expansion: 3\n` },
      "evolve.yaml:4: expansion is not known; the nearest known key is expansions",
    ],
    [{ "evolve.yaml": `${YAML}split:\n  rollout: 1\n  gate: none\n` }, "evolve.yaml:6: split.gate"],
    [{ "evolve.yaml": `${YAML}options:\n\tseed: 1\n` }, "evolve.yaml:5:"],
    [{ "evolve.yaml": "seed: seed.js\n" }, "give exactly one of evaluator, dataset, tests, judge"],
    [{ "evolve.yaml": YAML.replace("seed.js", "sead.js") }, "There is no file"],
    [{ "seed.js": Buffer.from(`\uFEFF${program(1)}`, "utf16le") }, "seed.js is not UTF-8"],
  ])("%#", async (files, message) => {
    expect(await run([task(files)])).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
  });
});
