import * as fc from "fast-check";
import { describe, expect, it } from "vitest";
import { parseResponse } from "../../../src/proposers/model/response.js";
import { formatCodeBlock } from "../../../src/util/text.js";

const [START, END] = ["# EVOLVE-BLOCK-START\n", "# EVOLVE-BLOCK-END\n"];
const parseText = (parent, text, parseContext = {}) =>
  parseResponse({ text, truncated: false }, { language: "python", parent, ...parseContext });
const parseProgram = (parent, code, language = "python") =>
  parseText(parent, `Better.\n${formatCodeBlock(code)}`, { language });
const formatEdit = (search, replace) => `<<<<<<< SEARCH\n${search}\n=======\n${replace}\n>>>>>>> REPLACE\n`;
const matchRepair = (diagnosisText) => ({
  error: expect.stringContaining("protected_region"),
  diagnosis: expect.stringContaining(diagnosisText),
});

const HEAD = "import math\n";
const TAIL = "\n# Fixed.\ndef run():\n    n = 3\n    return f(n)\n";
const [OLD, NEW] = ["def f(x):\n    return x\n", "def f(x):\n    return 2 * x\n"];
const PARENT = HEAD + START + OLD + END + TAIL;
const CODE = HEAD + START + NEW + END + TAIL;

describe("a rewrite gets its markers back", () => {
  it.each([
    ["without END", HEAD + START + NEW + TAIL],
    ["without END and the text after it", HEAD + START + NEW],
    ["without END, and with that text changed", HEAD + START + NEW + TAIL.replace("3", "4")],
    ["without END and the comment after it", HEAD + START + NEW + TAIL.replace("# Fixed.\n", "")],
    ["without START", HEAD + NEW + END + TAIL],
    ["without both", HEAD + NEW + TAIL],
  ])("%s", (_, rewrite) => expect(parseProgram(PARENT, rewrite)).toMatchObject({ code: CODE }));

  it("where END is the last line", () => {
    expect(parseProgram(START + OLD + END, START + NEW).code).toBe(START + NEW + END);
  });

  it("in one of two regions", () => {
    const second = `${START}k = 1\n${END}`;
    expect(parseProgram(PARENT + second, HEAD + START + NEW + TAIL + second).code).toBe(CODE + second);
  });

  it.each([
    ["the protected text's first statement changed", `${HEAD + START + NEW}def run(n=3):\n    return f(n)\n`],
    ["it may be an excerpt", NEW],
  ])("unless %s", (_, rewrite) => expect(parseProgram(PARENT, rewrite)).toMatchObject(matchRepair("marker")));
});

describe("an import outside the markers", () => {
  it.each(["import os\n", "from math import (\n    pi,\n    tau,\n)\n", "import numpy as np  # arrays\n"])(
    "moves into the first region: %j",
    (statement) => {
      const code = CODE.replace(START, START + statement);
      const summary = "Better. (imports moved inside the markers)";
      expect(parseProgram(PARENT, statement + CODE)).toEqual({ code, summary });
      expect(parseProgram(PARENT, statement + CODE.replace(END, ""))).toEqual({ code, summary });
      const edits =
        formatEdit("import math", `${statement}import math`) + formatEdit("return x", "return 2 * x");
      expect(parseText(PARENT, `Better.\n${edits}`)).toEqual({ code, summary });
    },
  );

  it("may be the whole fix in a repair", () => {
    const { code } = parseText(PARENT, "@@\n import math\n+import os\n", { attempt: CODE });
    expect(code).toBe(CODE.replace(START, `${START}import os\n`));
  });

  const toScript = (code) => code.replaceAll("# EVOLVE", "// EVOLVE");
  const SCRIPT = toScript(`import { a } from "./a.js";\n${START}export const f = 1;\n${END}`);
  it("moves in JavaScript too", () => {
    const statement = 'import { b } from "./b.js";\n';
    expect(parseProgram(SCRIPT, statement + SCRIPT, "javascript").code).toBe(
      SCRIPT.replace("export", `${statement}export`),
    );
  });

  const NESTED = `class A:\n    ${START}    n = 1\n    ${END}`;
  const GO = toScript(`import (\n\t"math"\n)\n${START}func f() {}\n${END}`);
  it.each([
    ["python", NESTED, `import os\n${NESTED.replace("1", "os.sep")}`, "import os"],
    ["python", PARENT, `from __future__ import annotations\n${CODE}`, "from __future__ import annotations"],
    ["python", PARENT, `${CODE.replace("2 * x", "g(x)")}def g(x):\n    return 0\n`, "def g(x):"],
    ["javascript", SCRIPT, SCRIPT.replace("{ a }", "{ a, b }"), 'import { a, b } from "./a.js";'],
    ["go", GO, GO.replace('"math"', '"math"\n\t"sort"'), '\t"sort"'],
  ])("or a definition that cannot move is named in the repair: %s, %#", (language, parent, rewrite, line) => {
    expect(parseProgram(parent, rewrite, language)).toMatchObject(
      matchRepair(`or do without them:\n${formatCodeBlock(line)}`),
    );
  });

  it("does not let an edit change other protected text", () => {
    const edits = formatEdit("import math", "import math\nimport os") + formatEdit("n = 3", "n = 4");
    expect(parseText(PARENT, edits)).toMatchObject(matchRepair("EVOLVE-BLOCK"));
  });
});

it("any rewrite keeps the protected text, and the summary reports each new line that was dropped", async () => {
  const NEW_LINES = ["import os", "K = 2", "    y = K", "print(1)"];
  const mutation = fc.tuple(fc.nat(), fc.nat(1), fc.subarray(NEW_LINES, { maxLength: 1 }));
  let droppedCount = 0;
  const property = fc.property(fc.array(mutation, { maxLength: 4 }), (mutations) => {
    const lines = CODE.split("\n");
    for (const [index, deleteCount, added] of mutations)
      lines.splice(index % lines.length, deleteCount, ...added);
    const { code, summary } = parseProgram(PARENT, lines.join("\n"));
    if (code === undefined) return;
    expect(code.startsWith(HEAD + START) && code.endsWith(END + TAIL), code).toBe(true);
    if (NEW_LINES.every((line) => !lines.includes(line) || code.includes(line))) return;
    droppedCount++;
    expect(summary).toContain("changes outside the markers dropped");
  });
  await fc.assert(property, { seed: 1, numRuns: Number(process.env.RUNS ?? 1000) });
  expect(droppedCount).toBeGreaterThan(50);
});
