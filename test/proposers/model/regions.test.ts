import { expect, test } from "vitest";
import { findRegions } from "../../../src/proposers/model/regions.js";

const extractRegions = (code) => findRegions(code).map((region) => code.slice(...region));

test.each(["#", "//"])("a marker may follow code, in a %s comment", (mark) => {
  const code = `a = "x"  ${mark} EVOLVE-BLOCK-START\r\nb = 1\r\nc = 2 ${mark} EVOLVE-BLOCK-END\nd = 3`;
  expect(extractRegions(code)).toEqual(["b = 1\r\n"]);
});

test("a string or a sentence that mentions a marker is none", () => {
  const inner = [
    'print("see # EVOLVE-BLOCK-END")',
    "Edit between # EVOLVE-BLOCK-START and # EVOLVE-BLOCK-END",
    "",
  ].join("\n");
  expect(extractRegions(`# EVOLVE-BLOCK-START\n${inner}# EVOLVE-BLOCK-END\n`)).toEqual([inner]);
});
