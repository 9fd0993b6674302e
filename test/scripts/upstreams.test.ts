import { execFileSync, spawnSync } from "node:child_process";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterEach, beforeEach, expect, test } from "vitest";

let root: string;
let repository: string;

beforeEach(() => {
  root = mkdtempSync(join(tmpdir(), "upstreams-"));
  repository = join(root, "upstream");
  execFileSync("git", ["init", "--quiet", repository]);
});
afterEach(() => rmSync(root, { recursive: true }));

function commit(message: string) {
  const config = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false"];
  const git = ["-C", repository, ...config.flatMap((setting) => ["-c", setting])];
  execFileSync("git", [...git, "commit", "--quiet", "--allow-empty", "-m", message]);
  return execFileSync("git", [...git, "rev-parse", "HEAD"], { encoding: "utf8" }).trim();
}

function checkPins(...pins: object[]) {
  const vendor = join(root, "vendor");
  mkdirSync(join(vendor, "engine"), { recursive: true });
  writeFileSync(join(vendor, "engine", "upstreams.json"), JSON.stringify(pins));
  return spawnSync(process.execPath, ["--import", "tsx", "scripts/upstreams.ts", vendor], {
    encoding: "utf8",
  });
}

test("passes while an upstream is at its abbreviated pin", () => {
  const pin = commit("first").slice(0, 7);
  expect(checkPins({ repository, commit: pin })).toMatchObject({
    status: 0,
    stdout: `- engine: ${repository} is still at ${pin}\n`,
  });
});

test("names the range of new commits once an upstream has moved", () => {
  const [pin, head] = [commit("first"), commit("second")];
  expect(checkPins({ repository, commit: pin })).toMatchObject({
    status: 1,
    stdout: `- engine: ${repository} has moved: ${pin}...${head}\n`,
  });
});

test("reports an unreachable upstream and still checks the rest", () => {
  const pin = commit("first");
  const { status, stdout } = checkPins(
    { repository: join(root, "gone"), commit: pin },
    { repository, commit: pin },
  );
  expect(status).toBe(2);
  expect(stdout).toMatch(/gone was not checked: .+\n.+ is still at/);
});

test("does not let an empty pin match every commit", () => {
  commit("first");
  const { status, stdout } = checkPins({ repository, commit: "" });
  expect(status).toBe(2);
  expect(stdout).toContain("is not a commit hash");
});
