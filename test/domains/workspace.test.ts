import { readdirSync, symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createScriptRequest } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";

const service = useService();
const runInWorkspace = (workspace_dir) =>
  service.run(createScriptRequest("javascript", { workspace_dir, options: { proposer: "tuner" } }));

test("a workspace past the size limit is rejected before anything is copied", async () => {
  const directory = createTempDirectory({ "sparse.bin": "" });
  truncateSync(join(directory, "sparse.bin"), 3 * 2 ** 30);
  expect((await runInWorkspace(directory)).log).toContain("it contains over 2 GiB");
  expect(readdirSync(service.settings.dataDir, { recursive: true }).join()).not.toContain("sparse.bin");
});

test("a link may stay within the workspace, even in a loop, but not lead out", async () => {
  const directory = createTempDirectory({ "data/a.txt": "a" });
  symlinkSync("data/a.txt", join(directory, "alias.txt"));
  symlinkSync("..", join(directory, "data/up"));
  expect((await runInWorkspace(directory)).finished.status).toBe("succeeded");
  symlinkSync(createTempDirectory({ "secret.txt": "x" }), join(directory, "out"));
  expect((await runInWorkspace(directory)).log).toContain("the link out leads outside it");
});

test("a directory that every sandbox mounts cannot contain a task's data", async () => {
  expect((await runInWorkspace("/usr/share")).log).toContain("lies within a system directory");
});
