import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { defineTemplateTests, parseScores } from "./init-shared.js";
import { createCliFixture } from "./support.js";

test("the default task improves in the current directory, with no model, Python or bubblewrap", async () => {
  const { run } = createCliFixture();
  const env = { SCIENCE_AGENT_EVOLVE_BWRAP: "/nonexistent", SCIENCE_AGENT_EVOLVE_PYTHON: "/nonexistent" };
  expect((await run("init", { env })).stdout).toMatch(/Next:\n .* run \.\n$/);
  const { code, stdout } = await run("run . --workers 1", { env });
  const [seed, best] = parseScores(stdout, "Held-out");
  expect([code, best > 2 * seed]).toEqual([0, true]);
});

// Each language and each mode once. init.slow.test.ts has the other combinations.
defineTemplateTests("python", ["script"]);
defineTemplateTests("javascript", ["tests", "judge"]);
defineTemplateTests("typescript", ["dataset"]);

test("nothing is written if any file already exists", async () => {
  const { run, cwd } = createCliFixture({ "seed.js": "mine" });
  expect(await run("init")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("already has seed.js"),
  });
  expect(await run("init seed.js")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("is not a directory"),
  });
  expect([readdirSync(cwd), readFileSync(join(cwd, "seed.js"), "utf8")]).toEqual([["seed.js"], "mine"]);
});
