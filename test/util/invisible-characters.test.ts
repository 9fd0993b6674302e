import * as fc from "fast-check";
import { expect, test } from "vitest";
import { escapeInvisibleCharacters, escapeInvisibleJson } from "../../src/util/invisible-characters.js";
import { sanitizeText } from "../../src/util/text.js";

test.each(
  "0000 0008 000D 001B 007F 009B 00AD 061C 200B 200D 200F 2028 202A 202E 2060 2066 2069 3164 FE0F FEFF E0041 E0100".split(
    " ",
  ),
)("U+%s is escaped", (hex) => {
  expect(escapeInvisibleCharacters(`a${String.fromCodePoint(Number.parseInt(hex, 16))}b`)).toBe(
    `a<U+${hex}>b`,
  );
});

test("line endings, tabs, emoji and right-to-left letters are unchanged", () => {
  const text = "a\tb\r\nc\n שלום é ⚠️ 👩🏽‍💻 ❤️‍🔥";
  expect(escapeInvisibleCharacters(text)).toBe(text);
});

test("a message loses its colors, and shows its other control characters", () => {
  expect(sanitizeText("\x1b[31mfailed\x1b[0m\r\na\rb\u202E")).toBe("failed\na<U+000D>b<U+202E>");
});

test("escaped JSON has no format character, and the same value", () => {
  const unit = fc.constantFrom("\\", '"', "\n", "\r", "\u202E", "\u{E0041}", "\u0085", "a");
  fc.assert(
    fc.property(fc.string({ unit }), (text) => {
      const json = escapeInvisibleJson(JSON.stringify({ [text]: text }, null, 2));
      expect(json).toMatch(/^[\n -~]*$/);
      expect(JSON.parse(json)).toEqual({ [text]: text });
    }),
    { seed: 1 },
  );
});
