import { readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { commitToBranch } from "../../src/service/patch/branch.js";
import { checkOutCommit, readChangedFiles } from "../../src/service/patch/revisions.js";
import { commitAll, runGit } from "../support/git.js";
import { createTempDirectory } from "../support/service.js";

const CHANGES = [{ path: "a.txt", before: "a\n", after: "b\n" }];

/** Each program that the repository or its submodule configures creates a file in `markerDirectory`. */
function createRepository() {
  const markerDirectory = createTempDirectory();
  const files = { "a.txt": "a\n", ".gitattributes": "*.txt filter=marker diff=marker\n" };
  const directory = createTempDirectory({
    ...files,
    ...Object.fromEntries(Object.entries(files).map(([path, text]) => [`module/${path}`, text])),
  });
  const roots = [join(directory, "module"), directory];
  for (const root of roots) commitAll(root);
  for (const root of roots) {
    const keys = "filter.marker.clean filter.marker.smudge diff.marker.textconv diff.external core.fsmonitor";
    const settings = keys.split(" ").map((key) => {
      const [, section, subsection, name] = /(\w+)\.(?:(\w+)\.)?(\w+)/.exec(key);
      return `[${section}${subsection ? ` "${subsection}"` : ""}]\n${name} = touch ${markerDirectory}/${key} && cat\n`;
    });
    writeFileSync(join(root, ".git/config"), settings.join(""), { flag: "a" });
    for (const hook of ["reference-transaction", "post-index-change"])
      writeFileSync(join(root, ".git/hooks", hook), `#!/bin/sh\ntouch ${markerDirectory}/${hook}\n`, {
        mode: 0o755,
      });
    // Git must read the file to tell whether it has changed.
    utimesSync(join(root, "a.txt"), 1, 1);
  }
  return { directory, markerDirectory };
}

test("git runs no program that a repository or its submodule configures", () => {
  const { directory, markerDirectory } = createRepository();
  const { checkoutRoot } = checkOutCommit(directory, "HEAD", createTempDirectory());
  expect(readFileSync(join(checkoutRoot, "a.txt"), "utf8")).toBe("a\n");
  expect(readChangedFiles(directory, { from: "HEAD" }, () => true)).toEqual({});
  commitToBranch(CHANGES, directory, "result", "Message");
  expect(readdirSync(markerDirectory)).toEqual([]);
  expect(runGit(directory, ["cat-file", "blob", "result:a.txt"])).toBe("b\n");
});

test("git runs no remote's command to fetch a missing object", () => {
  const [directory, markerDirectory] = [createTempDirectory({ "a.txt": "a\n" }), createTempDirectory()];
  commitAll(directory);
  const hash = runGit(directory, ["rev-parse", "HEAD:a.txt"]).trim();
  rmSync(join(directory, ".git/objects", hash.slice(0, 2), hash.slice(2)));
  const remote = `[remote "origin"]\nurl = ${directory}\npromisor = true\nuploadpack = touch ${markerDirectory}/fetch && false\n`;
  writeFileSync(join(directory, ".git/config"), remote, { flag: "a" });
  expect(() => checkOutCommit(directory, "HEAD", createTempDirectory())).toThrow("git checkout-index failed");
  expect(readdirSync(markerDirectory)).toEqual([]);
});

test("a file that a repository's required filter applies to is not committed unfiltered", () => {
  const { directory, markerDirectory } = createRepository();
  runGit(directory, ["config", "filter.marker.required", "true"]);
  expect(() => commitToBranch(CHANGES, directory, "result", "Message")).toThrow(/filter 'marker' failed/);
  expect(readdirSync(markerDirectory)).toEqual([]);
});

test("a linked worktree gets a branch with the repository's identity", () => {
  const [root, directory] = [createTempDirectory({ "a.txt": "a\n" }), createTempDirectory()];
  commitAll(root);
  runGit(root, ["config", "user.name", 'A "B" C\\D']);
  runGit(root, ["config", "user.email", "local@example.com"]);
  runGit(root, ["worktree", "add", directory]);
  runGit(root, ["pack-refs", "--all"]);
  commitToBranch(CHANGES, directory, "result", "Message");
  expect(runGit(root, ["log", "-1", "--format=%an %ae", "result"])).toBe('A "B" C\\D local@example.com\n');
});
