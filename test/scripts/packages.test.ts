import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";

/** Calls `ensure_packages` with only `programs` on PATH, so that no test changes the machine. */
function ensurePackages(packages: string, programs: Record<string, string>) {
  const bin = mkdtempSync(join(tmpdir(), "packages-"));
  onTestFinished(() => rmSync(bin, { recursive: true }));
  for (const [name, body] of Object.entries({ env: 'exec /usr/bin/env "$@"', ...programs }))
    writeFileSync(join(bin, name), `#!/bin/sh\n${body}\n`, { mode: 0o755 });
  const script = `source scripts/common.sh; PATH="$0"; ensure_packages ${packages}`;
  return spawnSync("bash", ["--norc", "-c", script, bin], {
    encoding: "utf8",
    env: { PATH: process.env.PATH },
  });
}

const apt = { "apt-get": 'echo apt-get "$@"' };

test("installs nothing when the programs are present", () => {
  expect(ensurePackages("bubblewrap curl", { ...apt, bwrap: "", curl: "" })).toMatchObject({
    status: 0,
    stderr: "",
  });
});

test.each([
  ["as root", { id: "echo 0" }],
  ["through passwordless sudo", { id: "echo 1000", sudo: 'shift; [ "$1" = true ] || exec "$@"' }],
])("installs only what is missing %s", (_, user) => {
  const { status, stderr } = ensurePackages("bubblewrap curl", { ...apt, ...user, curl: "" });
  expect(status).toBe(0);
  expect(stderr).toMatch(/^apt-get install .*--no-install-recommends bubblewrap$/m);
});

test("fails with the one command to run when it may not install", () => {
  const programs = { ...apt, id: "echo 1000", sudo: "exit 1", python3: "exit 1" };
  const { status, stderr } = ensurePackages("bubblewrap python3-venv", programs);
  expect(status).toBe(1);
  expect(stderr).toContain("sudo apt-get update && sudo apt-get install -y bubblewrap python3-venv\n");
});

test("names what is missing on a system without apt", () => {
  expect(ensurePackages("curl", {})).toMatchObject({ status: 1, stderr: expect.stringMatching(/: curl\n$/) });
});
