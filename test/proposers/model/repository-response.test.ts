import { matchesGlob } from "node:path";
import { describe, expect, it } from "vitest";
import { parseRepositoryResponse } from "../../../src/proposers/model/repository-response.js";

const LIB = "mod util;\n\npub fn run() -> u32 {\n    util::step() + 1\n}\n";
const UTIL = "pub fn step() -> u32 {\n    2\n}\n";
const FILES = { "src/lib.rs": LIB, "src/util.rs": UTIL };
const NEW_LIB = LIB.replace("+ 1", "+ 5");
const NEW_UTIL = UTIL.replace("2\n", "3\n");
const EXTRA = "pub const SIZE: u32 = 4;\n";

const formatEdit = (search, replacement) =>
  `<<<<<<< SEARCH\n${search}\n=======\n${replacement}\n>>>>>>> REPLACE`;
const LIB_EDIT = formatEdit("    util::step() + 1", "    util::step() + 5");
const UTIL_EDIT = formatEdit("    2", "    3");
const fence = (text, info = "rust") => `\`\`\`${info}\n${text.trimEnd()}\n\`\`\``;

function parse(text, files = FILES, overrides = {}) {
  const repository = { sources: ["src/**"], isSource: (path) => matchesGlob(path, "src/**") };
  return parseRepositoryResponse(
    { text, truncated: false },
    { repository, parent: { files }, contextPaths: ["tests/lib.rs"], omittedPaths: new Set(), ...overrides },
  );
}

function getFiles(...args) {
  const result = parse(...args);
  return result.candidate?.files ?? result;
}

const LABELS = [
  "PATH",
  "`PATH`",
  "**PATH**",
  "**`PATH`**:",
  "### PATH",
  "## File: `PATH`",
  "File: PATH",
  "1. `PATH` (updated)",
  "// PATH",
  "./PATH",
  "/workspace/PATH",
  "b/PATH",
  '<file path="PATH">',
  "=== PATH ===",
  "In `PATH`, change the constant:",
  "### PATH\nThe constant changes.\n",
];

describe("a response's paths", () => {
  it.each(LABELS)("may be written as %j", (label) => {
    const [lib, util] = ["src/lib.rs", "src/util.rs"].map((path) => label.replace("PATH", path));
    const expected = { "src/lib.rs": NEW_LIB, "src/util.rs": NEW_UTIL };
    expect(getFiles(`Tune.\n\n${lib}\n${LIB_EDIT}\n\n${util}\n${fence(NEW_UTIL)}`)).toEqual(expected);
    expect(getFiles(`Tune.\n\n${lib}\n${fence(NEW_LIB)}\n\n${util}\n${fence(UTIL_EDIT)}`)).toEqual(expected);
  });

  it.each([
    ["inside the fence of an edit", fence(`src/util.rs\n${UTIL_EDIT}`)],
    ["in the info string", fence(NEW_UTIL, "rust src/util.rs")],
    ["after the tag", fence(NEW_UTIL, "rust:src/util.rs")],
    ["instead of the tag", fence(NEW_UTIL, "src/util.rs")],
    ["in an attribute", fence(NEW_UTIL, 'rust title="src/util.rs"')],
    ["in a first comment", fence(`// src/util.rs\n${NEW_UTIL}`)],
    ["on the SEARCH line", UTIL_EDIT.replace("SEARCH", "SEARCH src/util.rs")],
    ["without its directory", `util.rs\n${UTIL_EDIT}`],
    ["with backslashes", `src\\util.rs\n${UTIL_EDIT}`],
    ["absent, if the SEARCH matches one file", UTIL_EDIT],
    ["absent, if the block is a complete version of one file", fence(NEW_UTIL)],
  ])("may be %s", (_name, text) => {
    expect(getFiles(`Tune.\n${text}`)).toEqual({ ...FILES, "src/util.rs": NEW_UTIL });
  });

  it("apply to the following edits too", () => {
    const files = { "src/a.rs": "a = 1\nb = 1\n", "src/b.rs": "a = 1\nb = 1\n" };
    const text = `src/b.rs\n${formatEdit("a = 1", "a = 2")}\n\n${formatEdit("b = 1", "b = 2")}`;
    expect(getFiles(text, files)).toEqual({ ...files, "src/b.rs": "a = 2\nb = 2\n" });
    expect(parse(formatEdit("a = 1", "a = 2"), files).diagnosis).toContain("does not name its file");
  });

  it("are not taken for the summary", () => {
    expect(parse(`Raise the step.\n\nsrc/util.rs\n${UTIL_EDIT}`).summary).toBe("Raise the step.");
    expect(parse(`Remove np.sqrt\n\nsrc/util.rs\n${UTIL_EDIT}`)).toMatchObject({
      summary: "Remove np.sqrt",
      candidate: {},
    });
    expect(parse(`src/util.rs\n${UTIL_EDIT}`).summary).toBeUndefined();
  });
});

describe("a patch across files", () => {
  const LIB_HUNK =
    "@@ -3,9 +3,9 @@\n pub fn run() -> u32 {\n-    util::step() + 1\n+    util::step() + 5\n }";
  const UNIFIED = `--- a/src/lib.rs\n+++ b/src/lib.rs\n${LIB_HUNK}\n--- /dev/null\n+++ b/src/extra.rs\n@@ -0,0 +1 @@\n+${EXTRA}--- a/src/util.rs\n+++ /dev/null\n@@ -1,3 +0,0 @@\n-pub fn step() -> u32 {\n-    2\n-}`;
  const GIT = UNIFIED.replace(
    "--- a/src/lib.rs",
    "diff --git a/src/lib.rs b/src/lib.rs\nindex 1..2 100644\n$&",
  )
    .replace("--- /dev/null", "diff --git a/src/extra.rs b/src/extra.rs\nnew file mode 100644\n$&")
    .replace("--- a/src/util.rs", "diff --git a/src/util.rs b/src/util.rs\ndeleted file mode 100644\n$&");
  const ENVELOPE = `*** Begin Patch\n*** Update File: src/lib.rs\n@@ pub fn run() -> u32 {\n-    util::step() + 1\n+    util::step() + 5\n*** Add File: src/extra.rs\n+${EXTRA}*** Delete File: src/util.rs\n*** End Patch`;

  it.each(Object.entries({ UNIFIED, GIT, ENVELOPE }))("edits, adds and deletes as %s", (_name, patch) => {
    for (const text of [patch, fence(patch, "diff"), fence(patch, "")])
      expect(parse(`Split it.\n\n${text}\n\nThis should be faster now.`)).toMatchObject({
        summary: "Split it.",
        candidate: { files: expect.toSatisfy((files) => !("src/util.rs" in files)) },
      });
    for (const text of [patch, fence(patch, "diff")])
      expect(getFiles(`${text}\n\nThis should be faster now.`)).toEqual({
        "src/lib.rs": NEW_LIB,
        "src/extra.rs": EXTRA,
      });
  });

  it("may have its path on the line before it, and be followed by a whole file", () => {
    const expected = { "src/lib.rs": NEW_LIB, "src/util.rs": NEW_UTIL };
    for (const patch of [fence(LIB_HUNK, "diff"), `--- src/lib.rs\n+++ src/lib.rs\n${LIB_HUNK}`])
      expect(getFiles(`src/lib.rs\n${patch}\n\nsrc/util.rs\n${fence(NEW_UTIL)}`)).toEqual(expected);
  });

  it.each([
    [
      "*** Begin Patch\n*** Update File: src/util.rs\n*** Move to: src/step.rs\n@@\n-    2\n+    3\n*** End Patch",
      NEW_UTIL,
    ],
    [
      "diff --git a/src/util.rs b/src/step.rs\nsimilarity index 100%\nrename from src/util.rs\nrename to src/step.rs",
      UTIL,
    ],
  ])("moves a file: %j", (patch, source) => {
    expect(getFiles(patch)).toEqual({ "src/lib.rs": LIB, "src/step.rs": source });
  });

  it("is not applied without its last line", () => {
    expect(parse(ENVELOPE.replace("*** End Patch", "")).diagnosis).toContain("lacks its `*** End Patch`");
  });
});

describe("a response", () => {
  it("adds and deletes files that match sources", () => {
    const text = `DELETE: \`src/util.rs\`\n\nsrc/new/extra.rs\n${fence(EXTRA)}\n\nsrc/empty.rs\n\`\`\`\n\`\`\`\nsrc/other.rs\n<<<<<<< SEARCH\n=======\n${EXTRA}>>>>>>> REPLACE`;
    expect(getFiles(text)).toEqual({
      "src/lib.rs": LIB,
      "src/new/extra.rs": EXTRA,
      "src/empty.rs": "",
      "src/other.rs": EXTRA,
    });
  });

  it.each([
    ["tests/lib.rs", `tests/lib.rs\n${LIB_EDIT}`],
    ["Cargo.toml", `Cargo.toml\n${fence("[profile.release]", "toml")}`],
    ["benches/main.rs", "DELETE: benches/main.rs"],
    ["../src/lib.rs", `../src/lib.rs\n${fence(NEW_LIB)}`],
    ["build.rs", "*** Begin Patch\n*** Update File: src/lib.rs\n*** Move to: build.rs\n*** End Patch"],
  ])("that changes %s goes to repair, with nothing applied", (path, text) => {
    const result = parse(`src/util.rs\n${UTIL_EDIT}\n\n${text}`);
    expect(result.error).toContain("read_only_file");
    expect(result.diagnosis).toContain(
      `The file ${path} cannot be changed, added or deleted. Only files that match src/** can.`,
    );
  });

  it("names the file and the nearest text of an edit that does not match", () => {
    const { error, diagnosis } = parse(`src/lib.rs\n${formatEdit("    util::stepp() + 1", "    0")}`);
    expect(error).toContain("edit_mismatch");
    expect(diagnosis).toMatch(/src\/lib.rs: The edit .*stepp.* matches nothing.*util::step\(\) \+ 1/s);
  });

  it("skips examples, output and quoted files", () => {
    const text = `Now:\n\nsrc/lib.rs\n${fence(LIB)}\n\nsrc/util.rs\n${UTIL_EDIT}\n\nRun it:\n${fence("cargo test", "sh")}\nThe call in \`src/lib.rs\` stays:\n${fence("util::step()")}`;
    expect(getFiles(text)).toEqual({ ...FILES, "src/util.rs": NEW_UTIL });
    expect(parse(`src/lib.rs\n${fence(LIB)}`).kind).toBe("unchanged");
  });

  it("does not replace a file with an excerpt, a placeholder or a text that it has not seen", () => {
    const long = Array.from({ length: 40 }, (_, index) => `pub fn step${index}() -> u32 { 1 }\n`).join("");
    const excerpt = `src/long.rs\n${fence("pub fn step1() -> u32 { 2 }")}`;
    expect(parse(excerpt, { "src/long.rs": long }).diagnosis).toContain("only a part of the file");
    expect(getFiles(`DELETE: src/long.rs\n${excerpt}`, { "src/long.rs": long })).toEqual({
      "src/long.rs": "pub fn step1() -> u32 { 2 }\n",
    });
    expect(
      parse(`src/util.rs\n${fence(`${NEW_UTIL}// ... rest of the file unchanged`)}`).diagnosis,
    ).toContain("stands for omitted text");
    const omittedPaths = new Set(["src/util.rs"]);
    expect(parse(`src/util.rs\n${fence(NEW_UTIL)}`, FILES, { omittedPaths }).diagnosis).toContain(
      "not shown in full",
    );
  });

  it("with thousands of changes is rejected in linear time", () => {
    expect(parse("@@ -1\nDELETE: src/lib.rs\n".repeat(5000)).diagnosis).toContain(
      "The limit is 200 changes.",
    );
  });

  it("keeps the text outside a file's markers", () => {
    const files = {
      "src/a.rs": "const A: u8 = 1;\n// EVOLVE-BLOCK-START\nconst B: u8 = 1;\n// EVOLVE-BLOCK-END\n",
    };
    expect(parse(`src/a.rs\n${formatEdit("const A: u8 = 1;", "const A: u8 = 2;")}`, files).error).toContain(
      "protected_region",
    );
    expect(parse(`DELETE: src/a.rs\nsrc/a.rs\n${fence(EXTRA)}`, files).error).toContain("protected_region");
  });

  it.each([
    ["CRLF", "a = 1\r\nb = 1\r\nc = 1\r\n", "a = 1\r\nb = 2\r\nc = 1\r\n"],
    ["mixed endings", "a = 1\r\nb = 1\r\nc = 1\n", "a = 1\r\nb = 2\r\nc = 1\n"],
    ["a byte order mark", "\uFEFFa = 1\nb = 1\nc = 1\n", "\uFEFFa = 1\nb = 2\nc = 1\n"],
    ["no final newline", "a = 1\r\nb = 1\r\nc = 1", "a = 1\r\nb = 2\r\nc = 1"],
  ])("preserves %s", (_name, source, expected) => {
    for (const change of [
      formatEdit("b = 1", "b = 2"),
      fence("a = 1\nb = 2\nc = 1", ""),
      fence("@@\n-b = 1\n+b = 2", "diff"),
    ])
      expect(getFiles(`src/a.py\n${change}`, { "src/a.py": source })).toEqual({ "src/a.py": expected });
  });
});
