import {
  chmodSync,
  existsSync,
  readdirSync,
  readFileSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createCandidate } from "../../src/core/candidate.js";
import { applyChanges } from "../../src/service/patch/apply.js";
import { commitToBranch } from "../../src/service/patch/branch.js";
import { listFileChanges } from "../../src/service/patch/changes.js";
import { formatGitPatch, formatTaskPatch } from "../../src/service/patch/format.js";
import { commitAll, runGit } from "../support/git.js";
import { createTempDirectory } from "../support/service.js";

const BEFORE = {
  "pkg/lib.py": "a\nb\n",
  "crlf.txt": "\ufeffa\r\nb\r\nc\r\n",
  "no newline.txt": "a\nb",
  'é "中".txt': "a\n",
  "run.sh": "exit 1\n",
  "deleted.sh": "a\n",
  "deleted empty.txt": "",
  "emptied.txt": "-- a\n",
};
const AFTER = {
  "pkg/lib.py": "a\nB",
  "crlf.txt": "\ufeffA\r\nb\r\nC\r\n",
  "no newline.txt": "a\nb\n",
  'é "中".txt': "é\n",
  "run.sh": "exit 0\n",
  "emptied.txt": "",
  "new/added file.txt": "a\r\n",
  "new/__init__.py": "",
};
const CHANGES = listFileChanges({ files: BEFORE }, { files: AFTER });
const LONG_TEXT = Array.from({ length: 20 }, (_, index) => `line ${index}\n`).join("");
const LONG_CHANGE = { path: "a.txt", before: LONG_TEXT, after: LONG_TEXT.replace("line 2\n", "result\n") };

function createProject(prefix = "") {
  const root = createTempDirectory(
    Object.fromEntries(Object.entries(BEFORE).map(([path, text]) => [prefix + path, text])),
  );
  const directory = join(root, prefix);
  for (const name of ["run.sh", "deleted.sh"]) chmodSync(join(directory, name), 0o755);
  return { root, directory };
}

function readFiles(directory) {
  const paths = readdirSync(directory, { recursive: true, encoding: "utf8" }).filter(
    (path) => !path.startsWith(".git") && statSync(join(directory, path)).isFile(),
  );
  return Object.fromEntries(paths.map((path) => [path, readFileSync(join(directory, path), "utf8")]));
}

function expectResult(directory) {
  expect(readFiles(directory)).toEqual(AFTER);
  expect(statSync(join(directory, "run.sh")).mode & 0o777).toBe(0o755);
}

test.each([
  ["outside a repository", "", false],
  ["at a repository's root", "", true],
  ["in a subdirectory named like one of its own", "pkg/", true],
])("git apply takes a patch %s", (_name, prefix, isRepository) => {
  const { root, directory } = createProject(prefix);
  if (isRepository) commitAll(root);
  runGit(directory, ["apply"], formatGitPatch(CHANGES, directory));
  expectResult(directory);
});

test("the patch of a task of one file has its seed's path, byte order mark and line breaks", () => {
  const directory = createTempDirectory({ "src/seed.js": "\ufeffa\r\nb\nc\r\nd\r\n" });
  const taskFiles = { directory, seed: join(directory, "src/seed.js") };
  const patch = formatTaskPatch(
    createCandidate("a\nb\nc\nd\n"),
    createCandidate("A\nb\nc\nd\ne\n"),
    taskFiles,
  );
  runGit(directory, ["apply"], patch);
  expect(readFiles(directory)).toEqual({ "src/seed.js": "\ufeffA\r\nb\nc\r\nd\r\ne\r\n" });
});

test("applying changes keeps modes, and applying them again changes nothing", () => {
  const { directory } = createProject();
  expect(applyChanges(CHANGES, directory)).toHaveLength(CHANGES.length);
  expect(applyChanges(CHANGES, directory)).toEqual([]);
  expectResult(directory);
});

test("a later edit elsewhere in a file is kept", () => {
  const directory = createTempDirectory({ "a.txt": `${LONG_TEXT}later\n` });
  applyChanges([LONG_CHANGE], directory);
  expect(applyChanges([LONG_CHANGE], directory)).toEqual([]);
  expect(readFiles(directory)).toEqual({ "a.txt": `${LONG_CHANGE.after}later\n` });
});

test.each(["run.sh", "deleted.sh", "new/added file.txt"])(
  "a conflicting edit of %s changes no file",
  (path) => {
    const files = { ...BEFORE, [path]: "later\n" };
    const directory = createTempDirectory(files);
    expect(() => applyChanges(CHANGES, directory)).toThrow(`conflicts with later edits of ${path},`);
    expect(readFiles(directory)).toEqual(files);
  },
);

test("no file is added through a link that leaves the directory", () => {
  const [directory, outside] = [createTempDirectory(), createTempDirectory()];
  symlinkSync(outside, join(directory, "link"));
  expect(() => applyChanges([{ path: "link/a", before: null, after: "a" }], directory)).toThrow("outside");
  expect(existsSync(join(outside, "a"))).toBe(false);
});

test("a branch gets one commit, and the working tree, the index and HEAD are untouched", () => {
  const { root, directory } = createProject("pkg/");
  commitAll(root);
  writeFileSync(join(directory, "staged.txt"), "a\n");
  runGit(root, ["add", "-A"]);
  const readState = () => [
    readFiles(root),
    readFileSync(join(root, ".git/index")),
    readFileSync(join(root, ".git/HEAD")),
  ];
  const state = readState();
  expect(commitToBranch(CHANGES, directory, "faster", "Reduce time\n").excludedPaths).toEqual([
    "pkg/staged.txt",
  ]);
  expect(readState()).toEqual(state);
  expect(() => commitToBranch(CHANGES, directory, "faster", "")).toThrow("already exists");
  expect(() => commitToBranch(CHANGES, directory, "a..b", "")).toThrow("not a valid branch name");
  expect(runGit(root, ["log", "--format=%s", "main..faster"])).toBe("Reduce time\n");
  runGit(root, ["reset", "--hard", "faster"]);
  expectResult(directory);
});

test("a branch has the seed's uncommitted sources, and keeps or conflicts with later commits", () => {
  const directory = createTempDirectory({ "a.txt": "older\n" });
  commitAll(directory);
  writeFileSync(join(directory, "a.txt"), LONG_TEXT);
  writeFileSync(join(directory, "helper.txt"), "a\n");
  const files = [LONG_CHANGE, { path: "helper.txt", before: "a\n", after: "a\n" }];
  expect(commitToBranch(files, directory, "first", "A\n").includedPaths).toEqual(["a.txt", "helper.txt"]);
  expect(runGit(directory, ["show", "first:a.txt", "first:helper.txt"])).toBe(`${LONG_CHANGE.after}a\n`);

  writeFileSync(join(directory, "a.txt"), `${LONG_TEXT}later\n`);
  commitAll(directory);
  commitToBranch(files, directory, "second", "A\n");
  expect(runGit(directory, ["show", "second:a.txt"])).toBe(`${LONG_CHANGE.after}later\n`);
  writeFileSync(join(directory, "a.txt"), "rewritten\n");
  commitAll(directory);
  expect(() => commitToBranch(files, directory, "third", "A\n")).toThrow(
    "conflicts with later edits of a.txt",
  );
});

test("a branch has the line endings that the attributes and core.autocrlf require", () => {
  const directory = createTempDirectory({
    "sub/.gitattributes": "*.bat text eol=crlf\n*.bin -text\n",
    "sub/a.bat": "a\r\nb\r\n",
    "sub/a.bin": "a\r\n",
    "a.txt": "a\n",
  });
  commitAll(directory);
  runGit(directory, ["config", "core.autocrlf", "true"]);
  writeFileSync(join(directory, "a.txt"), "a\r\n");
  const files = [
    { path: "sub/a.bat", before: "a\r\nb\r\n", after: "a\r\nB\r\n" },
    { path: "sub/a.bin", before: "a\r\n", after: "A\r\n" },
    { path: "sub/new.bin", before: null, after: "c\r\n" },
    { path: "a.txt", before: "a\r\n", after: "A\r\n" },
  ];
  commitToBranch(files, directory, "result", "A\n");
  const blobs = files.map(({ path }) => runGit(directory, ["cat-file", "blob", `result:${path}`]));
  expect(blobs).toEqual(["a\nB\n", "A\r\n", "c\r\n", "A\n"]);
});
