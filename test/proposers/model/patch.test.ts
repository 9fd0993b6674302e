import { createTwoFilesPatch, structuredPatch } from "diff";
import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseResponse } from "../../../src/proposers/model/response.js";
import { formatCodeBlock } from "../../../src/util/text.js";

const FENCE = "```";
const parseText = (parent, text, language = "python") =>
  parseResponse({ text, truncated: false }, { language, parent });
const matchRepair = (cause, diagnosisText = "") => ({
  error: expect.stringContaining(cause),
  diagnosis: expect.stringContaining(diagnosisText),
});
const formatEnvelope = (body, command = "Update") =>
  `*** Begin Patch\n*** ${command} File: main.py\n${body}*** End Patch\n`;

const PARENT = "def f(x):\n    y = x + 1  # step\n\n    return y\n";
const CODE = PARENT.replace("+ 1", "+ 2");
const CHANGE = "-    y = x + 1  # step\n+    y = x + 2  # step\n";
const HUNK = ` def f(x):\n${CHANGE} \n     return y\n`;

describe.each(["python", "text"])("a patch to %s is applied", (language) => {
  it.each([
    ["with right counts", `--- a/main.py\n+++ b/main.py\n@@ -1,4 +1,4 @@\n${HUNK}`],
    ["with wrong counts", `--- a/main.py\n+++ b/main.py\n@@ -7,2 +9,11 @@\n${HUNK}`],
    ["with git's headers", `diff --git a/m b/m\nindex 1a..2b 100644\n--- a/m\n+++ b/m\n@@ -1 +1 @@\n${HUNK}`],
    ["without file headers", `@@ -1,4 +1,4 @@\n${HUNK}`],
    ["without hunk headers", `--- old\n+++ new\n${HUNK}`],
    ["without numbers", `@@ ... @@\n${HUNK}`],
    ["without any header", HUNK],
    ["without context", CHANGE],
    ["without the spaces before context", `@@\ndef f(x):\n${CHANGE}\n    return y\n`],
    ["without a blank context line", `@@\n def f(x):\n${CHANGE}     return y\n`],
    ["with a space after each sign", `${CHANGE.replace(/^[+-]/gm, "$& ")}`],
    ["with a note about the last newline", `@@\n${HUNK}\\ No newline at end of file\n`],
    ["with an ellipsis for context", `@@\n def f(x):\n...\n${CHANGE}`],
    ["in an envelope", formatEnvelope(`@@ def f(x):\n${CHANGE}`)],
    ["in an envelope without @@", formatEnvelope(HUNK)],
    ["in a here document", `apply_patch <<'EOF'\n${formatEnvelope(`@@\n${HUNK}`)}EOF\n`],
    ["as a new file", formatEnvelope(CODE.replace(/^(?=.*\n)/gm, "+"), "Add")],
    ["from /dev/null", `--- /dev/null\n+++ b/m\n@@ -0,0 +1,4 @@\n${CODE.replace(/^(?=.*\n)/gm, "+")}`],
  ])("%s", (_, patch) => {
    for (const body of [patch, ...["diff", "", "python"].map((tag) => `${formatCodeBlock(patch, tag)}\n`)]) {
      expect(parseText(PARENT, body, language), body).toMatchObject({ code: CODE });
      const text = `Add two.\n\n${body}\nWhy it helps:\n- It is larger.\n`.replaceAll("\n", "\r\n");
      expect(parseText(PARENT, text, language), text).toEqual({ code: CODE, summary: "Add two." });
    }
  });
});

describe("a hunk", () => {
  const TWICE = "def f():\n    return 1\n\ndef f2():\n    return 1\n\ndef g():\n    return 1\n";
  const change = "-    return 1\n+    return 2\n";
  it.each([
    ["its line number", `@@ -5 +5 @@\n${change}`, 4],
    ["its anchor", formatEnvelope(`@@ def f2():\n${change}`), 4],
    ["its section heading", `@@ -70 +70 @@ def g\n${change}`, 7],
    ["the end of the file", formatEnvelope(`@@\n${change}*** End of File\n`), 7],
  ])("with several matches is located by %s", (_, patch, index) => {
    expect(parseText(TWICE, patch).code).toBe(TWICE.split("\n").with(index, "    return 2").join("\n"));
  });

  it("may differ from its match by a comment, which stays in context lines", () => {
    expect(parseText(PARENT, "@@\n     y = x + 1\n+    y *= 2\n").code).toBe(
      PARENT.replace("step\n", "step\n    y *= 2\n"),
    );
  });

  it("may have fences in its context", () => {
    const parent = `Run:\n${FENCE}\nls\n${FENCE}\nDone.\n`;
    const patch = `@@ -1,9 +1,9 @@\n ${FENCE}\n-ls\n+ls -l\n ${FENCE}\n-Done.\n+End.\n`;
    for (const text of [patch, `${FENCE}diff\n${patch}${FENCE}`])
      expect(parseText(parent, text, "text").code).toBe(`Run:\n${FENCE}\nls -l\n${FENCE}\nEnd.\n`);
  });

  it("may remove a line that looks like a file header", () => {
    expect(parseText("-- old\nSELECT 1;\n", "@@\n--- old\n+++ new\n SELECT 1;\n", "sql").code).toBe(
      "++ new\nSELECT 1;\n",
    );
  });

  it.each([
    ["matches nothing", "@@\n-    y = z\n+    y = 0\n", "Hunk 1 matches nothing"],
    ["follows one that applies", `@@\n def g():\n${change}@@\n-a\n+b\n`, "Hunk 2 matches nothing"],
    ["matches several places", `@@ -3 +3 @@\n${change}`, "matches 3 places"],
    ["has no context and wrong counts", "@@ -2,0 +3,5 @@\n+x = 1\n", "has no context"],
    ["has an added line without its sign", "@@\n def g():\n+    a = 1\nb = 2\n", "matches nothing"],
    ["is cut off", `*** Begin Patch\n*** Update File: a\n def g():\n${change}`, "End Patch"],
    ["is for a second file", formatEnvelope(` def g():\n${change}*** Add File: b.py\n+x\n`), "2 files"],
  ])("goes to repair if it %s", (_, patch, diagnosisText) => {
    for (const language of ["python", "text"])
      for (const text of [patch, formatCodeBlock(patch, "diff")])
        expect(parseText(TWICE, text, language)).toMatchObject(matchRepair("edit_mismatch", diagnosisText));
  });

  it("cannot change protected text", () => {
    const parent = "A = 1\n# EVOLVE-BLOCK-START\nb = 1\n# EVOLVE-BLOCK-END\n";
    expect(parseText(parent, "@@\n-A = 1\n+A = 2\n")).toMatchObject(matchRepair("protected_region"));
  });
});

describe("beside a diff", () => {
  const diff = formatCodeBlock(CHANGE, "diff");
  const program = CODE.replace("return y", "return y * 2");
  it.each([
    ["a whole program after it counts", `${diff}\n${formatCodeBlock(program, "python")}`, program],
    ["a whole program that it illustrates counts", `${formatCodeBlock(program, "python")}\n${diff}`, program],
    ["a quote of the parent is skipped", `${formatCodeBlock(PARENT, "python")}\n${diff}`, CODE],
    ["an example is skipped", `${diff}\n${formatCodeBlock("print(f(1), f(2), f(3), f(4))", "python")}`, CODE],
  ])("%s", (_, text, code) => expect(parseText(PARENT, text)).toMatchObject({ code }));

  it("a whole program that it may amend goes to repair", () => {
    const text = `${formatCodeBlock(PARENT.replace("return y", "return -y"), "python")}\nAlso:\n${diff}`;
    expect(parseText(PARENT, text)).toMatchObject(matchRepair("ambiguous_reply", "Give only one"));
  });
});

it.each([
  ["Be brief.\nBe kind.\n", "- Be brief.\n- Be kind.\n"],
  ["Rules:\n- Be brief.\n", "Rules:\n- Be brief.\n+ Be kind.\n"],
  ["Title\n--\n", "Title\n---\nText.\n"],
  ["--- a\n+++ b\n@@ -1 +1 @@\n-x\n+y\n", "--- a\n+++ b\n@@ -1 +1 @@\n-x\n+z\n"],
])("%j can be rewritten to %j, which is no diff of it", (parent, code) => {
  for (const text of [code, formatCodeBlock(code)])
    expect(parseText(parent, text, "text")).toMatchObject({ code });
});

describe("a generated change", () => {
  const TEMPLATES = [
    "a# = 1",
    "    b# = '$&'",
    "\tc#()  # note",
    "- item #",
    "+ item #",
    "-- #",
    "@@ #",
    "",
    FENCE,
  ];
  const edits = fc.array(
    fc.tuple(fc.constantFrom(...TEMPLATES), fc.constantFrom("keep", "keep", "keep", "remove", "add")),
    { minLength: 1, maxLength: 40, size: "max" },
  );
  const buildVersion = (rows, excluded) =>
    `first = 0\n${rows.map(([line, action], index) => (action === excluded ? "" : `${line.replace("#", index)}\n`)).join("")}last = 0\n`;
  const formatHunks = (parent, code, formatHeader) =>
    structuredPatch("a", "b", parent, code, "", "", { context: 50 })
      .hunks.map((hunk) => formatHeader(hunk.lines))
      .join("");
  const getSide = (lines, excluded) =>
    lines.flatMap((line) => (line[0] === excluded ? [] : line.slice(1))).join("\n");
  const FORMATS = {
    "a unified diff": (parent, code, context) =>
      createTwoFilesPatch("a", "a", parent, code, "", "", { context }),
    "a diff with wrong counts": (parent, code) =>
      formatHunks(parent, code, (lines) => `@@ -90,1 +3,77 @@\n${lines.join("\n")}\n`),
    "an envelope": (parent, code) =>
      formatEnvelope(formatHunks(parent, code, (lines) => `@@\n${lines.join("\n")}\n`)),
    "SEARCH/REPLACE": (parent, code) =>
      formatHunks(
        parent,
        code,
        (lines) =>
          `<<<<<<< SEARCH\n${getSide(lines, "+")}\n=======\n${getSide(lines, "-")}\n>>>>>>> REPLACE\n`,
      ),
  };

  it.each(Object.keys(FORMATS))("round-trips as %s", async (format) => {
    const property = fc.property(edits, fc.nat(3), fc.boolean(), (rows, context, isFenced) => {
      const [parent, code] = [buildVersion(rows, "add"), buildVersion(rows, "remove")];
      fc.pre(parent !== code);
      const patch = FORMATS[format](parent, code, context);
      const text = `Better.\n\n${isFenced ? formatCodeBlock(patch, "diff") : patch}`;
      expect(parseText(parent, text), text).toMatchObject({ code });
    });
    await fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 300) });
  });
});

describe("any mix of patch lines", () => {
  const parent = "A = 1\n# EVOLVE-BLOCK-START\nb = 1\n\n  c = 1 # d\n# EVOLVE-BLOCK-END\nA = 1\n";
  const LINES = [
    ...["", " ", "-", "+"].flatMap((prefix) => parent.split("\n").map((line) => prefix + line)),
    ...[
      "+e = 2",
      "+import os",
      "import os",
      "-c = 1",
      "@@",
      "@@ -3 +3 @@",
      "@@ -3,0 +4 @@",
      "@@ b",
      "--- a\n+++ b",
    ],
    ...[
      "*** Begin Patch",
      "*** Add File: a",
      "*** End of File",
      "*** End Patch",
      "...",
      FENCE,
      `${FENCE}diff`,
    ],
  ];

  it("gives an error, or a changed program with the protected text and no patch syntax", async () => {
    let appliedCount = 0;
    const lines = fc.array(fc.constantFrom(...LINES), { maxLength: 8 });
    const property = fc.property(lines, fc.constantFrom("python", "text"), (chosenLines, language) => {
      const { code, error } = parseText(parent, chosenLines.join("\n"), language);
      if (error) return;
      appliedCount++;
      expect(code).not.toBe(parent);
      expect(code).toMatch(/^A = 1\n# EVOLVE-BLOCK-START\n.*# EVOLVE-BLOCK-END\nA = 1\n$/s);
      expect(code).not.toMatch(/^(@@ -|\*\*\* Begin)/m);
    });
    await fc.assert(property, { seed: 2, numRuns: Number(process.env.RUNS ?? 2000) });
    expect(appliedCount).toBeGreaterThan(20);
  });

  // At these sizes a quadratic parser would time out.
  it.each([
    ...["@@\n", "@@ a\n", "@@\n+a\n", "+\n", "-b = 1\n", "--- a\n", " ", "\n", "@@ ", "import (\n", "/*"],
    ...[`${FENCE}\n+a\n`, `${FENCE}\na:\n`, "# EVOLVE-BLOCK-START\n", "# ... existing\n"],
  ])("is read in linear time: %j, repeated for 256 KB", (piece) => {
    const filler = piece.repeat(2 ** 18 / piece.length);
    for (const language of ["python", "text"])
      for (const text of [`${filler}x\n@@\n-b = 1\n+b = 2\n${filler}x`, `${filler}x = 1\n${parent}`])
        expect(parseText(parent, text, language)).toSatisfy(
          (result) => "code" in result !== "error" in result,
        );
  });
});
