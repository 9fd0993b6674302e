import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { type ParseContext, parseResponse } from "../../../src/proposers/model/response.js";
import { formatCodeBlock } from "../../../src/util/text.js";

const PARENT = "def f(x):\n    return x + 1\n";
const CODE = "def f(x):\n    return x + 2\n";
const BLOCK = formatCodeBlock(CODE, "python");
const FENCE = "```";

const parseText = (text: string, parseContext: Partial<ParseContext> = {}) =>
  parseResponse({ text, truncated: false }, { language: "python", parent: PARENT, ...parseContext });
const matchFailure = (substring: string) => ({ error: expect.stringContaining(substring) });

describe("the program is found", () => {
  const draft = formatCodeBlock(
    "def f(x):\n    # a first and much longer draft than the answer\n    return 99",
    "python",
  );
  it.each([
    ["after thinking with no opening tag", `Hmm.\n${draft}\n</think>\n${BLOCK}`],
    ["after thinking that ends in mid-line", `Hmm.\n${draft}\nDone.</think>Add two.\n${BLOCK}`],
    [
      "after thinking that leaves a fence open",
      `<think>\n${FENCE}python\nx = 1\n</think>\n${formatCodeBlock(CODE)}`,
    ],
    ["after untagged thinking that leaves a fence open", `Hmm.\n${FENCE}python\nx = 1\n</think>\n${BLOCK}`],
    ["after thinking that quotes its closing tag", `<think>Mind "</think>".\n${draft}\n</think>\n${BLOCK}`],
    ["in an indented fence", `1. Like so:\n${BLOCK.replace(/^/gm, "    ")}\n2. Done`],
    ["where only the fence is indented", `  ${FENCE}python\n${CODE}  ${FENCE}`],
    ["in a fence that is never closed", `${FENCE}python\n${CODE}`],
    ["in a fence that opens in mid-line", `Here it is: ${BLOCK}\nEnjoy.`],
    ["in a fence that closes in mid-line", `${FENCE}python\n${CODE.trimEnd()}${FENCE}\nEnjoy.`],
    ["under a wrong tag", formatCodeBlock(CODE, "text")],
    ["bare, below a summary", `Add two.\n\n${CODE}`],
    ["bare, above a remark", `Here:\n${CODE}\nThis is faster.`],
    ["bare, above a list", `${CODE}\nWhy it helps:\n- It adds two,\nand no more.\n\nNote: it is O(1).`],
    ["in a much shorter correction", `${draft}\nNo, wait:\n${BLOCK}`],
    [
      "in the corrected version",
      `${formatCodeBlock(CODE.replace("2", "200"), "python")}\nNo, wait:\n${BLOCK}`,
    ],
    [
      "before a longer example",
      `${BLOCK}\n${formatCodeBlock("for x in range(100):\n    print(x, f(x), f(f(x)))", "python")}`,
    ],
  ])("%s", (_, text) => expect(parseText(text)).toMatchObject({ code: CODE }));

  it.each([
    'def f(x):\n    return x.split("<think>")[0]\n',
    'def f(x):\n    return "<think>" + x + "</think>"\n',
    'T = """\n<think>\n</think>\n"""\ndef f(x):\n    return T\n',
    `def f(x):\n    """\n    ${FENCE}\n    f(1)\n    ${FENCE}\n    """\n`,
  ])("whole when it is %j", (code) => {
    for (const thinking of ["", "<think>Hmm</think>\n", "Hmm\n</think>\n"]) {
      expect(parseText(`${thinking}${FENCE}python\n${code}${FENCE}`)).toMatchObject({ code });
    }
  });

  it("bare in TypeScript, with its leading comment", () => {
    const code = "// Faster.\nexport const f = (x: number) => x;\n";
    expect(parseText(`let me see\n${code}`, { language: "typescript" })).toMatchObject({ code });
  });

  it("as text, with blocks of its own or with no fence", () => {
    const code = `# Guide\n${FENCE}sh\nls\n${FENCE}\nThat is all.\n`;
    expect(parseText(`${FENCE}markdown\n${code}${FENCE}`, { language: "text" })).toMatchObject({ code });
    expect(parseText("Be brief.", { language: "text" })).toMatchObject({ code: "Be brief.\n" });
  });
});

it.each(["print(f(1))", "A, B = 1, 2", "N: int | None = 1", 'T = """\nBe brief.\nThank you."""'])(
  "a bare program may end in %j",
  (end) => expect(parseText(`${CODE}${end}\n\nDone.`)).toMatchObject({ code: `${CODE}${end}\n` }),
);

describe("in another known language", () => {
  const C = { language: "c" as const, parent: "int f(){int a=1; return a;}\n" };
  const code = "int f(){return 2;}\n";
  const block = formatCodeBlock(code, "c");
  it.each([
    ["a longer draft", `${formatCodeBlock("int f(){int a=2; int b=0; return a/b;}", "c")}\nNo:\n${block}`],
    [
      "a longer command",
      `${block}\n${formatCodeBlock("gcc -O3 -march=native -o prog prog.c && ./prog", "bash")}`,
    ],
    ["an example", `${block}\n${formatCodeBlock('int main(){printf("%d", f());}', "c")}`],
    ["untagged output", `${block}\n${formatCodeBlock("all of the 200 cases passed in 3 ms")}`],
  ])("the program is distinguished from %s", (_, text) => expect(parseText(text, C)).toMatchObject({ code }));

  it("an excerpt doesn't replace the program", () => {
    const full = "int f() {\n  int a = 2;\n  int b = 3;\n  return a * b;\n}\n";
    for (const excerpt of ["int f() { ... }", "int f() {\n  int a = 2;"]) {
      expect(parseText(`${formatCodeBlock(full, "c")}\n${formatCodeBlock(excerpt, "c")}`, C)).toMatchObject({
        code: full,
      });
    }
  });

  it("the last version counts, though it defines no names", () => {
    const text = `${formatCodeBlock("SELECT a, b FROM t;", "sql")}\n${formatCodeBlock("SELECT a FROM t;", "sql")}`;
    expect(parseText(text, { language: "sql", parent: "SELECT * FROM t;" })).toMatchObject({
      code: "SELECT a FROM t;\n",
    });
  });

  it.each(["The program is already optimal.", formatCodeBlock("make", "bash")])(
    "%j is no program",
    (text) => {
      expect(parseText(text, C)).toMatchObject(matchFailure("no_code"));
    },
  );

  it.each(["a", "a ", "a\r", " ", "a, ", "A b\n", "`a"])(
    "1 MB of %j is read, as it is below bare Python",
    (piece) => {
      const long = `a${piece.repeat(2 ** 20 / piece.length)}x`;
      expect(parseText(`${block}\n${formatCodeBlock(long, "c")}`, C)).toMatchObject({ code });
      expect(parseText(`${CODE}${long}`).code.startsWith(CODE)).toBe(true);
    },
  );
});

describe("a failure names its cause", () => {
  const formatWithMarkers = (head: string, body: string) =>
    `${head}\n# EVOLVE-BLOCK-START\n${body}\n# EVOLVE-BLOCK-END\n`;
  it.each([
    ["empty", `<think>\n${BLOCK}`, {}],
    ["empty", "<think>Hmm</think>\n", {}],
    ["no_code", "# Thoughts\nimport duties are hard to model.", {}],
    ["no_code", formatCodeBlock("case 0: ok", "text"), {}],
    ["no_code", formatCodeBlock(""), {}],
    ["no_code", "I can't help with that.", { language: "text" }],
    ["unchanged", `${formatCodeBlock(PARENT, "python")}\n${formatCodeBlock("print(f(1))", "python")}`, {}],
    ["unchanged", formatCodeBlock(PARENT), { parent: `\n${PARENT}`.replaceAll("\n", "\r\n") }],
    ["unchanged", BLOCK, { attempt: CODE }],
    [
      "unchanged",
      formatCodeBlock(formatWithMarkers("A = 2", "b = 1")),
      { parent: formatWithMarkers("A = 1", "b = 1") },
    ],
    ["protected_region", BLOCK, { parent: formatWithMarkers("A = 1", "b = 1") }],
  ] as [string, string, Partial<ParseContext>][])("%s for %j", (substring, text, parseContext) => {
    expect(parseText(text, parseContext)).toMatchObject(matchFailure(substring));
  });
});

describe("the metadata lines", () => {
  it.each([
    `Use x**2 in __init__.\n${BLOCK}`,
    `**Use x**2 in __init__.**\n${BLOCK}`,
    `**Summary:** Use x**2 in __init__.\n${BLOCK}`,
    `**Summary**: Use x**2 in __init__.\n${BLOCK}`,
    `The loop is slow.\n## Summary\n\n- Use x**2 in __init__.\n## Code\n${BLOCK}`,
    `### Use x**2 in __init__.\n${BLOCK}`,
    `Here is the program:\n${BLOCK}\nPROMISE: 3\nUse x**2 in __init__.`,
    `<think>Hmm</think>Use x**2 in __init__.\n${BLOCK}`,
  ])("give the summary of %j", (text) => expect(parseText(text).summary).toBe("Use x**2 in __init__."));

  it.each([
    [`${BLOCK}\nPROMISE: 7`, 7],
    [`${BLOCK}\n**Promise:** 8/10\n\nGood luck!`, 8],
    [`${BLOCK}\nPROMISE: 99`, 10],
    [`${FENCE}python\n${CODE}PROMISE: 4\n`, 4],
    [`${BLOCK}\nPROMISE: <1-10>`, undefined],
    [BLOCK, undefined],
  ])("give the self-rating of %j", (text, selfRating) => {
    expect(parseText(text, { requestsSelfRating: true })).toMatchObject({ code: CODE, selfRating });
  });

  it("give no self-rating unless one was asked for", () => {
    expect(parseText(`${BLOCK}\nPROMISE: 7`).selfRating).toBeUndefined();
  });
});

describe("any response", () => {
  const PIECES = [
    FENCE,
    "~~~",
    "`",
    "python",
    "\n",
    "\r\n",
    "\r",
    " ",
    "    ",
    "<think>",
    "</think>",
    '"',
    "**",
    "#",
    "a",
    "x = 1",
    "def f(x):",
    "PROMISE: 5",
    "Summary:",
    "# EVOLVE-BLOCK-START\n",
    "# EVOLVE-BLOCK-END\n",
  ];
  const randomText = fc
    .array(fc.constantFrom(...PIECES), { maxLength: 40, size: "max" })
    .map((pieces) => pieces.join(""));

  it("gives an error, or code that ends in one newline and keeps the protected text", async () => {
    const parent = "A = 1\n# EVOLVE-BLOCK-START\nb = 1\n# EVOLVE-BLOCK-END\nC = 1\n";
    const property = fc.property(
      randomText,
      fc.constantFrom("python", "typescript", "text"),
      (text, language) => {
        const unprotectedResult = parseText(text, { language, requestsSelfRating: true });
        expect("code" in unprotectedResult ? unprotectedResult.code : `${unprotectedResult.error}\n`).toMatch(
          /\S\n$/,
        );
        expect(unprotectedResult.summary ?? "").toMatch(/^[^\n]{0,200}$/);
        const protectedResult = parseText(
          formatCodeBlock(`A = 2\n# EVOLVE-BLOCK-START\n${text}\n# EVOLVE-BLOCK-END`),
          {
            language,
            parent,
          },
        );
        if ("code" in protectedResult)
          expect(protectedResult.code).toMatch(
            /^A = 1\n# EVOLVE-BLOCK-START\n.*# EVOLVE-BLOCK-END\nC = 1\n$/s,
          );
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 2000 });
  });

  it("in the form that is asked for gives back its program exactly", async () => {
    const property = fc.property(
      randomText,
      fc.constantFrom("", "<think>Hmm</think>", "Hmm\n</think>\n"),
      (middle, thinking) => {
        const code = `a = 0\n${middle.replaceAll("\r", "")}\nz = 0\n`;
        const text = `${thinking}Better.\n${formatCodeBlock(code, "python")}\nPROMISE: 6`;
        expect(parseText(text, { requestsSelfRating: true })).toEqual({
          code,
          summary: "Better.",
          selfRating: 6,
        });
      },
    );
    await fc.assert(property, { seed: 2, numRuns: 2000 });
  });

  // At this size a quadratic parser would time out.
  it.each([...PIECES, `${FENCE}\nx = 1\n${FENCE}\n`, `${FENCE}a\n`, '"</think>" '])(
    "of %j, repeated for 1 MB, is read",
    (piece) => {
      const text = `x${piece.repeat(2 ** 20 / piece.length)}x`;
      expect(parseText(`${text}\n${formatCodeBlock(text)}`, { requestsSelfRating: true })).toSatisfy(
        (result: object) => "code" in result !== "error" in result,
      );
    },
  );
});

describe("an untagged fence inside a block with the same fence", () => {
  const TEXT = { language: "text" as const, parent: "# Guide\nOld.\n" };
  it.each([
    `# Guide\nRun:\n${FENCE}\nls\n${FENCE}\nThat is all.\n`,
    `# Guide\n\n${FENCE}\nls\n${FENCE}\n\nThen\n\n${FENCE}sh\npwd\n${FENCE}\n\n${FENCE}\nQ: a\nA:\n${FENCE}\n`,
  ])("is part of the text %j", (code) => {
    for (const tag of ["", "markdown"])
      expect(parseText(`Better.\n${FENCE}${tag}\n${code}${FENCE}\nEnjoy.`, TEXT)).toEqual({
        code,
        summary: "Better.",
      });
  });

  it("is part of a multiline string", () => {
    const code = `T = """\n${FENCE}\nls\n${FENCE}\n"""\n${CODE}`;
    expect(parseText(`${FENCE}python\n${code}${FENCE}\nOutput:\n${formatCodeBlock("3")}`)).toMatchObject({
      code,
    });
  });

  it("is not assumed between two blocks that prose separates", () => {
    const text = `${formatCodeBlock("# Guide\nNew.")}\n\nIt gives:\n\n${formatCodeBlock("ok")}`;
    expect(parseText(text, TEXT)).toMatchObject({ code: "# Guide\nNew.\n" });
  });

  it("never cuts a generated text short", async () => {
    const part = fc.constantFrom(
      "Text.\n",
      "Run:\n",
      "\n",
      `${FENCE}\nls\n${FENCE}\n`,
      `${FENCE}sh\nls\n${FENCE}\n`,
    );
    const property = fc.property(fc.array(part), (parts) => {
      const code = `# Guide\n${parts.join("")}`;
      const result = parseText(`${FENCE}markdown\n${code}${FENCE}`, TEXT);
      expect(result).toMatchObject(
        "code" in result ? { code: `${code.trimEnd()}\n` } : { diagnosis: expect.any(String) },
      );
    });
    await fc.assert(property, { seed: 3, numRuns: 500 });
  });
});

it.each([
  ["nested fences", `${FENCE}\n# Guide\n${FENCE}\nls\n${FENCE}\nEnd.\n${FENCE}`, "text", "may be nested"],
  ["no outer fence", `def f(x):\nRun:\n${FENCE}\nls\n${FENCE}\n`, "text", "outside the fence"],
  ["a preface", "Here is the improved text:\n\nBe brief.", "text", "may or may not be part"],
  ["omitted text", formatCodeBlock("Be brief.\n[Rest of the text unchanged]"), "text", "omitted text"],
  ["omitted code", formatCodeBlock(`# ... existing code ...\n${CODE}`), "python", "omitted text"],
  ["other edit markers", "------- SEARCH\na\n=======\nb\n+++++++ REPLACE", "text", "edit markers"],
  ["other edit markers", "<<<<<<< ORIGINAL\na\n=======\nb\n>>>>>>> UPDATED", "python", "unknown format"],
  [
    "a patch in JSON",
    JSON.stringify({ input: "*** Begin Patch\n-a\n+b\n*** End Patch" }),
    "text",
    "edit markers",
  ],
] as const)("a response with %s goes to repair: %j", (_, text, language, reason) => {
  expect(parseText(text, { language })).toMatchObject({
    ...matchFailure("ambiguous_reply"),
    diagnosis: expect.stringContaining(reason),
  });
});
