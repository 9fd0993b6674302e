import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseResponse } from "../../../src/proposers/model/response.js";
import { formatCodeBlock } from "../../../src/util/text.js";

const formatEdit = (search, replace) =>
  `<<<<<<< SEARCH\n${search}\n=======\n${replace && `${replace}\n`}>>>>>>> REPLACE\n`;
const parseText = (parent, text, parseContext = {}) =>
  parseResponse({ text, truncated: false }, { language: "python", parent, ...parseContext });
const matchFailure = (cause, diagnosisText = "") => ({
  error: expect.stringContaining(cause),
  diagnosis: expect.stringContaining(diagnosisText),
});

const PARENT = "def f(x):\n    if x:\n        x += 1  # step\n\n    return x * 1.5\n";
const formatWithMarkers = (head, body) => `${head}\n# EVOLVE-BLOCK-START\n${body}\n# EVOLVE-BLOCK-END\n`;

describe("an edit applies", () => {
  const NESTED = PARENT.replace("x += 1  # step", "while x:\n            x -= 1");
  it.each([
    [
      "with its indentation shifted",
      "if x:\n    x += 1  # step",
      "if x:\n    while x:\n        x -= 1",
      NESTED,
    ],
    [
      "with only its first line's indentation lost",
      "if x:\n        x += 1  # step",
      "if x:\n        while x:\n            x -= 1",
      NESTED,
    ],
    [
      "where only the SEARCH lost its indentation",
      "x += 1  # step",
      "        while x:\n            x -= 1",
      NESTED,
    ],
    [
      "with other spacing inside a line",
      "        x  += 1 # step",
      "        while x:\n            x -= 1",
      NESTED,
    ],
    [
      "with blank lines around it",
      "\n    return x * 1.5\n",
      "\n    return 0\n",
      PARENT.replace("x * 1.5", "0"),
    ],
    [
      "with a blank line left out",
      "        x += 1  # step\n    return x * 1.5",
      "        return 0",
      "def f(x):\n    if x:\n        return 0\n",
    ],
    ["to part of a line", "x += 1", "x += 2", PARENT.replace("+= 1", "+= 2")],
    ["as a deletion", "    if x:\n        x += 1  # step", "", "def f(x):\n\n    return x * 1.5\n"],
  ])("%s", (_, search, replace, code) => {
    expect(parseText(PARENT, formatEdit(search, replace))).toMatchObject({ code });
    expect(parseText(PARENT, formatEdit(search, replace).replaceAll("\n", "\r\n"))).toMatchObject({ code });
  });

  it("in spaces to a program in tabs", () => {
    const text = formatEdit("    return 1", "    if x:\n        return 2");
    expect(parseText("def f(x):\n\treturn 1\n", text)).toMatchObject({
      code: "def f(x):\n\tif x:\n\t\treturn 2\n",
    });
  });

  it("where it matches exactly, though it would match loosely elsewhere", () => {
    expect(parseText("if a:\n    b()\nb()\n", formatEdit("b()", "c()"))).toMatchObject({
      code: "if a:\n    b()\nc()\n",
    });
  });

  it("to what the one before it wrote", () => {
    expect(parseText("a = 1\n", formatEdit("a = 1", "a = 2") + formatEdit("a = 2", "a = 3"))).toMatchObject({
      code: "a = 3\n",
    });
  });

  it("to the failed attempt, in a repair", () => {
    expect(parseText("a = 1\n", formatEdit("a = b", "a = 2"), { attempt: "a = b\n" })).toMatchObject({
      code: "a = 2\n",
    });
  });

  it("inside the markers, if its text also occurs outside", () => {
    expect(parseText(formatWithMarkers("a = 1", "a = 1"), formatEdit("a = 1", "a = 2"))).toMatchObject({
      code: formatWithMarkers("a = 1", "a = 2"),
    });
  });

  it("to a text that has lines of equals signs", () => {
    const text = formatEdit("Heading\n=======\nOld.", "Caption\n=======\nNew.");
    expect(parseText("Heading\n=======\nOld.\n", text, { language: "text" })).toMatchObject({
      code: "Caption\n=======\nNew.\n",
    });
  });

  it("after thinking, whose drafts don't count, and with its summary and rating", () => {
    const text = `Hmm.\n${formatEdit("a = 1", "a = 9")}So.</think>Double a.\n${formatCodeBlock(formatEdit("a = 1", "a = 2"), "diff")}\nPROMISE: 7`;
    expect(parseText("a = 1\n", text, { requestsSelfRating: true })).toEqual({
      code: "a = 2\n",
      summary: "Double a.",
      selfRating: 7,
    });
  });

  it("when it contains a thinking tag", () => {
    const text = formatEdit("a", "</think>") + formatEdit("b", "c");
    expect(parseText("a\nb\n", text, { language: "text" })).toMatchObject({ code: "</think>\nc\n" });
  });
});

describe("where only the first line lost its indentation", () => {
  const SUM = "def f(xs):\n    t = 0\n    for x in xs:\n        t += x\n    return t\n";
  const LOOP = "for x in xs:\n        t += x";
  it.each([
    [LOOP, `${LOOP}\n    t *= 2`],
    ["t = 0", "t = 0\n    u = 1"],
  ])("the other lines stay as written: %j to %j", (search, replace) => {
    expect(parseText(SUM, formatEdit(search, replace))).toMatchObject({ code: SUM.replace(search, replace) });
  });

  it.each(["t = 0\nu = 1", "if xs:\n    t = 1\nu = 1"])("%j is shifted, as all of it lost one", (replace) => {
    const code = SUM.replace("t = 0", replace.replaceAll("\n", "\n    "));
    expect(parseText(SUM, formatEdit("t = 0", replace))).toMatchObject({ code });
  });

  it.each([
    ["t = 0", "if xs:\n        t = 1"],
    ["t = 0", "t = g(1,\n    2)\nu = 1"],
    ["return t", "return g(t)\n\ndef g(t):\n    return t"],
    [LOOP, "for x in xs:\n    t -= x"],
  ])("ambiguous levels are a mismatch: %j to %j", (search, replace) => {
    expect(parseText(SUM, formatEdit(search, replace))).toMatchObject(matchFailure("edit_mismatch"));
  });
});

describe("a SEARCH for part of a line", () => {
  it.each([
    ["    # was: step = 0.1\n    step = 0.3", "    step = 0.1"],
    ["    # was: step = 0.1\n    step = 0.3", "step = 0.1"],
    ["    return a - b", "    return a"],
    ["    return a // b", "    return a"],
    ["    if b: return a", "    return a"],
  ])("does not match %j when it is %j", (body, search) => {
    expect(parseText(`def f(a, b):\n${body}\n`, formatEdit(search, `${search} + 1`))).toMatchObject(
      matchFailure("edit_mismatch"),
    );
  });

  it.each([
    ["python", "# one"],
    ["typescript", "// one"],
    ["typescript", "/* one */"],
  ])("may leave out a %s comment, %j", (language, comment) => {
    expect(parseText(`  a = 1 ${comment}\n`, formatEdit("  a = 1", "  a = 2"), { language })).toMatchObject({
      code: `  a = 2 ${comment}\n`,
    });
  });
});

it("a second divider that closes the replacement is dropped, but an underline is kept", () => {
  expect(parseText("a = 1\n", formatEdit("a = 1", "a = 2\n======="))).toMatchObject({ code: "a = 2\n" });
  expect(
    parseText("Old\n=======\n", formatEdit("Old\n=======", "New\n======="), { language: "text" }),
  ).toMatchObject({
    code: "New\n=======\n",
  });
});

it("a program that contains such blocks can still be rewritten and edited", () => {
  const parent = `HELP = """\n${formatEdit("old", "new")}"""\nn = 1\n`;
  const code = parent.replace("old", "before");
  expect(parseText(parent, formatCodeBlock(code, "python"))).toMatchObject({ code });
  expect(parseText(parent, formatCodeBlock(formatEdit("n = 1", "n = 2")))).toMatchObject({
    code: parent.replace("n = 1", "n = 2"),
  });
});

describe("nothing is applied, and the repair is told why,", () => {
  const validEdit = formatEdit("def f(x):", "def f(x=0):");
  it.each([
    [
      "if a later edit does not match",
      validEdit + formatEdit("    return y * 1.5", "    return 0"),
      "Edit 2 matches nothing",
    ],
    ["if a SEARCH is empty", validEdit + formatEdit("", "import os"), "empty SEARCH"],
    ["if a SEARCH would cut a number", formatEdit("x * 1", "x * 2"), "matches nothing"],
    [
      "if a SEARCH has lost its levels",
      formatEdit("if x:\nx += 1  # step", "if x:\nx += 2"),
      "matches nothing",
    ],
    ["if a block never ends", `${validEdit}<<<<<<< SEARCH\n    if x:\n=======\n    if`, "marker lines"],
    ["if a block never begins", `${validEdit}    if x:\n=======\n    if 1:\n>>>>>>> REPLACE`, "marker lines"],
    ["if a block has no divider", "<<<<<<< SEARCH\n    if x:\n>>>>>>> REPLACE", "marker lines"],
    ["past the limit", validEdit.repeat(101), "limit is 100 edits"],
  ])("%s", (_, text, diagnosisText) =>
    expect(parseText(PARENT, text)).toMatchObject(matchFailure("edit_mismatch", diagnosisText)),
  );

  it("with the nearest text", () => {
    const lines = Array.from({ length: 60 }, (_, index) => `value_${index} = compute(${index})`);
    const parent = `${lines.with(40, "total = sum(radii) / count").join("\n")}\n`;
    const { diagnosis } = parseText(parent, formatEdit("total = sum(radius) / n", "total = 0"));
    expect(diagnosis).toContain(
      `The nearest text:\n${formatCodeBlock(parent.split("\n").slice(38, 43).join("\n"))}`,
    );
  });

  it.each([
    ["outside the markers", formatEdit("b = 1", "b = 2") + formatEdit("A = 1", "A = 2")],
    ["that removes a marker", formatEdit("b = 1\n# EVOLVE-BLOCK-END", "b = 2")],
    ["that moves a marker", formatEdit("A = 1\n# EVOLVE-BLOCK-START", "# EVOLVE-BLOCK-START\nA = 1")],
    ["that adds a region", formatEdit("b = 1", "# EVOLVE-BLOCK-END\nb = 2\n# EVOLVE-BLOCK-START")],
  ])("for an edit %s", (_, text) => {
    expect(parseText(formatWithMarkers("A = 1", "b = 1"), text)).toMatchObject(
      matchFailure("protected_region", "EVOLVE-BLOCK"),
    );
  });
});

it("edits that change nothing are a failure, so the parent is not scored again", () => {
  expect(parseText(PARENT, formatEdit("    if x:", "    if x:"))).toMatchObject({
    error: expect.stringContaining("unchanged"),
  });
});

describe("any edits", () => {
  const depths = fc.array(fc.nat(3), { minLength: 2, maxLength: 30 });
  const createLines = (levels, name) =>
    levels.map((level, index) => `${"    ".repeat(level)}${name}${index} = "$&"`);

  it("of distinct lines give the splice that they describe, however they are shifted", async () => {
    const property = fc.property(
      depths,
      depths,
      fc.nat(),
      fc.nat(),
      fc.nat(3),
      (sourceLevels, replacementLevels, a, b, shift) => {
        const [lines, replace] = [createLines(sourceLevels, "a"), createLines(replacementLevels, "b")];
        const start = a % lines.length;
        const end = start + 1 + (b % (lines.length - start));
        const shiftLines = (part) => part.map((line) => " ".repeat(shift) + line).join("\n");
        const { code } = parseText(
          `${lines.join("\n")}\n`,
          formatEdit(shiftLines(lines.slice(start, end)), shiftLines(replace)),
        );
        expect(code).toBe(`${lines.toSpliced(start, end - start, ...replace).join("\n")}\n`);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 1000 });
  });

  it("give an error, or a changed program that keeps the protected text", async () => {
    const parent = `${formatWithMarkers("A = 1", "b = 1\n  c = 1")}A = 1\n`;
    const line = fc.constantFrom(
      ...parent.split("\n"),
      "\tb = 1",
      "d = 2",
      "=======",
      "```",
      "<<<<<<< SEARCH",
    );
    const part = fc.array(line, { maxLength: 3 }).map((lines) => lines.join("\n"));
    let appliedCount = 0;
    const property = fc.property(fc.array(fc.tuple(part, part), { minLength: 1, maxLength: 2 }), (pairs) => {
      const { code } = parseText(
        parent,
        pairs.map(([search, replace]) => formatEdit(search, replace)).join(""),
      );
      if (code === undefined) return;
      appliedCount++;
      expect(code).not.toBe(parent);
      expect(code).toMatch(/^A = 1\n# EVOLVE-BLOCK-START\n.*# EVOLVE-BLOCK-END\nA = 1\n$/s);
    });
    await fc.assert(property, { seed: 2, numRuns: 3000 });
    expect(appliedCount).toBeGreaterThan(50);
  });

  // At these sizes a quadratic parser would time out.
  const SAME = "a\n".repeat(100_000);
  it.each([
    ["a near miss of many equal lines", SAME, formatEdit(`${"a\n".repeat(19_000)}b`, "c")],
    ["a match at every line", formatWithMarkers("A", SAME), formatEdit("a\n".repeat(19_000), "c")],
    ["many dividers", "=======\n".repeat(25_000), formatEdit("=======\n".repeat(19_000), "c")],
    ["one long line", `${"a".repeat(200_000)}\n`, formatEdit(`${"a".repeat(2 ** 20)}b`, "c")],
    ["many openers", PARENT, "<<<<<<< SEARCH\n".repeat(100_000)],
    ["many closers", PARENT, `SEARCH\n${">>>>>>> REPLACE\n".repeat(100_000)}`],
    ["many spaces", PARENT, formatEdit(`${" ".repeat(2 ** 20)}x${" ".repeat(2 ** 20)}y`, "c")],
  ])("are read in linear time: %s", (_, parent, text) => {
    const proposal = parseText(parent, text);
    expect(proposal).toMatchObject(matchFailure("edit_mismatch"));
    expect(proposal.diagnosis.length).toBeLessThan(6000);
  });
});

describe("a SEARCH that differs only by comments", () => {
  const parent = "# Sum.\na = 1  # one\n# Then b.\nb = '# x'\n";
  it.each([
    ["a = 1\nb = '# x'", "# Sum.\nc = 1\n"],
    ["a = 1  # first\n# And b.\nb = '# x'  # text", "# Sum.\nc = 1\n"],
    ["# Total.\na = 1", "c = 1\n# Then b.\nb = '# x'\n"],
    ["b = '# x'  # text", "# Sum.\na = 1  # one\n# Then b.\nc = 1\n"],
  ])("applies: %j", (search, code) => {
    expect(parseText(parent, formatEdit(search, "c = 1"))).toMatchObject({ code });
  });

  it("applies across a block comment", () => {
    const source = "a(); /* one\n   two */\nb(); // three\n";
    expect(parseText(source, formatEdit("a();\nb();", "c();"), { language: "c" }).code).toBe("c();\n");
  });

  it.each([
    ["in a string", parent, "b = '# y'", "python"],
    ["in a multiline string", 'T = """\n# A\n"""\n', 'T = """\n"""', "python"],
    ["with two matches", "a = 1  # one\na = 1  # two\n", "a = 1  # three", "python"],
    ["with no code", parent, "# Total.", "python"],
    ["in plain text", "Item # 1\n", "Item # 2", "text"],
  ])("is a mismatch %s", (_, source, search, language) => {
    expect(parseText(source, formatEdit(search, "c = 1"), { language })).toMatchObject(
      matchFailure("edit_mismatch"),
    );
  });
});
