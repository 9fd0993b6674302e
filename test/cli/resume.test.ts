import { appendFileSync, linkSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { createValueTask, getRunId, program, readTreeText } from "./resume-support.js";
import { createCliFixture } from "./support.js";

test("--resume needs no other argument, stores no key, and names a changed evaluator", async () => {
  const gene = { id: "mine", category: "optimize", signals_match: [], strategy: ["Follow my own step."] };
  const { run, cwd, dataDir } = createCliFixture({
    ...createValueTask("task/"),
    "genes.json": JSON.stringify(gene),
  });
  const { url, requests } = await startMockModel(({ index }) => formatFencedResponse(program(index + 2)));
  const flags = "--model small --genes genes.json --gene-library mine --workers 1 --out out.js --no-probe";
  const first = await run(`run task --expansions 1 ${flags}`, {
    env: { OPENAI_BASE_URL: new URL("/v1", url).href, OPENAI_API_KEY: "first-key" },
  });
  rmSync(join(cwd, "genes.json"));

  const env = { OPENAI_BASE_URL: undefined, OPENAI_API_KEY: "second-key" };
  const resumed = await run("run --resume --expansions 3", { env });
  expect([resumed.code, getRunId(resumed.stdout)], resumed.stderr).toEqual([0, getRunId(first.stdout)]);
  expect(requests.map(({ body, headers }) => `${body.model} ${headers.authorization}`)).toEqual([
    "small Bearer first-key",
    "small Bearer second-key",
    "small Bearer second-key",
  ]);
  expect(readFileSync(join(dataDir, "evolve-genes/mine/audit.jsonl"), "utf8")).toContain('"node":3');
  expect(readFileSync(join(cwd, "out.js"), "utf8")).toBe(program(4));
  expect(readTreeText(dataDir)).not.toMatch(/first-key|second-key/);

  appendFileSync(join(cwd, "task/evaluator.js"), "// changed\n");
  expect(await run("run --resume", { env })).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("Changed files: evaluator.js."),
  });
});

test("no output path overwrites a task's file, by any of its names", async () => {
  const files = createValueTask();
  const { run, cwd } = createCliFixture(files);
  await run("run . --expansions 1 --no-probe");
  symlinkSync("../seed.js", join(cwd, "data/symlink.js"));
  const hardLink = join(createTempDirectory(), "link.js");
  linkSync(join(cwd, "helper.js"), hardLink);
  const commands = [
    "report --out seed.js",
    `report --out ${hardLink}`,
    "run . --out data/symlink.js",
    `run . --out ${hardLink}`,
  ];
  const results = await Promise.all(commands.map((command) => run(command)));
  for (const result of results)
    expect(result).toMatchObject({ code: 2, stderr: expect.stringContaining("Pass another --out") });
  for (const [name, content] of Object.entries(files))
    expect(readFileSync(join(cwd, name), "utf8")).toBe(content);
});

test("--out keeps a better program", async () => {
  const { run, cwd } = createCliFixture(createValueTask("task/"));
  writeFileSync(join(cwd, "best.js"), program(1000));
  const { stdout } = await run("run task --expansions 5 --workers 1 --no-probe --out best.js");
  expect(stdout).toContain("best.js is unchanged, since this run is not known to beat it");
  expect(readFileSync(join(cwd, "best.js"), "utf8")).toBe(program(1000));
});
