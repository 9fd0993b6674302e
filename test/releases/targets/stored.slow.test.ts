import { execFile } from "node:child_process";
import { cpSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../../src/util/paths.js";
import { createTempDirectory } from "../../support/service.js";

// Written by the release of each format. Never regenerate these: they stand for users' data.
test.each([1])("a target that was stored in format %i is intact, and takes a promotion", async (format) => {
  const cwd = createTempDirectory();
  cpSync(join(PACKAGE_ROOT, `test/vectors/ledger-${format}`), cwd, { recursive: true });
  const options = { cwd, env: { ...process.env, SCIENCE_AGENT_DATA_DIR: cwd } };
  const runCommand = async (line) => {
    const args = [join(PACKAGE_ROOT, "dist/cli/main.js"), ...line.split(" ")];
    return (await promisify(execFile)(process.execPath, args, options)).stdout;
  };

  expect(await runCommand("release verify cart")).toContain("cart is intact: 7 entries");
  expect(await runCommand("release status cart")).toContain(
    "from generation 2 to 1. Incident: Overshoots the dock",
  );
  await runCommand("run task --from cart --expansions 150 --workers 1");
  expect(await runCommand("release promote --as cart")).toContain("cart is at generation 3");
});
