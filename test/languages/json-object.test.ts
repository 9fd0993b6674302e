import * as fc from "fast-check";
import { expect, test } from "vitest";
import { parseJsonFields } from "../../src/languages/json-object.js";

const canonicalize = (text) => parseJsonFields(`{"key": ${text}}`).get("key").canonical;

test.each([
  ["0.001", "1e-3"],
  ["10", "1.00E+1"],
  ["0", "-0.0e5"],
  ['"é/"', '"\\u00e9\\/"'],
  ['{"a": 1, "b": [2]}', '{ "b":[ 2.0 ],"a":1 }'],
])("%s equals %s", (first, second) => {
  expect(canonicalize(first)).toBe(canonicalize(second));
});

test.each([
  ["1", "true"],
  ["1", '"1"'],
  ["1", "-1"],
  ["1", "10"],
  ["1e999", "2e999"],
  ["1e-999", "0"],
  ["[]", "{}"],
  ["[[1], 2]", "[[1, 2]]"],
])("%s differs from %s", (first, second) => {
  expect(canonicalize(first)).not.toBe(canonicalize(second));
});

test.each([
  ['[{"a": 1, "a": 1}]', /Duplicate key "a"/],
  [`${"[".repeat(5000)}${"]".repeat(5000)}`, /Nested more than 100 levels/],
])("a duplicate key or deep nesting is rejected (%#)", (text, message) => {
  expect(() => canonicalize(text)).toThrow(message);
});

test("the spans and canonical forms of any object parse to its values", async () => {
  const objects = fc.dictionary(fc.string({ unit: "binary" }), fc.jsonValue({ maxDepth: 3 }));
  await fc.assert(
    fc.property(objects, fc.nat(2), (object, indent) => {
      const source = JSON.stringify(object, null, indent);
      const fields = [...parseJsonFields(source)];
      const expected = Object.entries(JSON.parse(source));
      expect(fields.map(([key, { start, end }]) => [key, JSON.parse(source.slice(start, end))])).toEqual(
        expected,
      );
      expect(fields.map(([key, { canonical }]) => [key, JSON.parse(canonical)])).toEqual(expected);
    }),
    { seed: 1, numRuns: 300 },
  );
});
