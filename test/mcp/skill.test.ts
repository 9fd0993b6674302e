import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createCliFixture } from "../cli/support.js";
import { connectClient } from "./support.js";

const SKILL = readFileSync(join(PACKAGE_ROOT, "skills/evolve/SKILL.md"), "utf8");

test("the skill has valid front matter, and names only tools and parameters that the server has", async () => {
  const { name, description } = parse(SKILL.split("---\n")[1]);
  expect(name).toBe("evolve");
  expect(description.length).toBeLessThanOrEqual(1024);
  const clientOptions = { versionNegotiation: { mode: { pin: "2026-07-28" } } };
  const { client } = await connectClient({ ...createCliFixture(), clientOptions });
  const { tools } = await client.listTools();
  const knownNames = tools.flatMap((tool) => [tool.name, ...Object.keys(tool.inputSchema.properties)]);
  const usedNames = new Set(SKILL.match(/(?<=`)[a-z]+(_[a-z]+)+(?=`)/g));
  expect([...usedNames.difference(new Set(knownNames))].sort()).toEqual([
    "cpu_time",
    "max_rss",
    "node_modules",
    "wall_time",
  ]);
});

test("install-skill installs it for Claude Code and Codex, and replaces an edited copy only if forced", async () => {
  const cli = createCliFixture();
  const env = { HOME: cli.cwd, CLAUDE_CONFIG_DIR: undefined };
  const paths = [".claude", ".agents"].map((name) => join(cli.cwd, name, "skills/evolve/SKILL.md"));
  const readCopies = () => paths.map((path) => readFileSync(path, "utf8"));
  expect((await cli.run("install-skill", { env })).stdout).toMatch(/codex mcp add evolve -- .* mcp\n/);
  expect(readCopies()).toEqual([SKILL, SKILL]);
  writeFileSync(paths[1], "Edited.");
  expect(await cli.run("install-skill --project")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("--force"),
  });
  expect(readCopies()).toEqual([SKILL, "Edited."]);
  await cli.run("install-skill --project --force");
  expect(readCopies()).toEqual([SKILL, SKILL]);
});
