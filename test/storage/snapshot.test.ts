import { execFileSync } from "node:child_process";
import { symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { restoreSnapshot } from "../../src/storage/snapshot.js";
import { NEVER_ABORTED, openProject, writeTestFiles } from "../sandbox/command/support.js";

it("copies a working tree without its credentials, dependencies and large ignored paths", async () => {
  await using project = await openProject({
    ".gitignore": "build\ndata\nnode_modules\ntarget\n",
    "a.pem": "-----BEGIN PRIVATE KEY-----",
    "b.txt": "untracked",
    "large.txt": "x".repeat(5e6),
    ".env": "TOKEN=1",
    "build/CMakeCache.txt": "cache",
    "data/huge.bin": "",
    "node_modules/dep/index.js": "",
    "target/CACHEDIR.TAG": "",
  });
  const { directory, inputs } = project;
  execFileSync("git", ["init", "-q"], { cwd: directory });
  truncateSync(join(directory, "data/huge.bin"), 300e6);
  symlinkSync("b.txt", join(directory, "link"));
  const snapshot = await project.takeSnapshot();
  expect(snapshot.paths).toEqual([".gitignore", "b.txt", "large.txt"]);
  expect(snapshot.manifest.entries).toContainEqual(["link", "link", 5]);
  expect(snapshot.manifest).toMatchObject({
    dependencyDirectories: ["node_modules"],
    omitted: { credentials: [".env", "a.pem"], oversized: ["data"] },
  });
  expect(["b.txt", "build/CMakeCache.txt"].map((path) => String(snapshot.readFile(path)))).toEqual([
    "untracked",
    "cache",
  ]);
  expect((await restoreSnapshot(snapshot.directory, inputs, NEVER_ABORTED)).hash).toBe(snapshot.hash);

  writeTestFiles(directory, { "build/new.o": "" });
  expect((await project.takeSnapshot()).contentHash).toBe(snapshot.contentHash);
  const included = await project.takeSnapshot([".env"]);
  expect(String(included.readFile(".env"))).toBe("TOKEN=1");
  expect(included.contentHash).not.toBe(snapshot.contentHash);
});
