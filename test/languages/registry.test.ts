import { expect, it } from "vitest";
import { compileToJavaScript } from "../../src/languages/compile.js";
import {
  detectLanguage,
  getExtension,
  LANGUAGE_DEFINITIONS,
  LANGUAGES,
} from "../../src/languages/registry.js";

const definitions = Object.entries(LANGUAGE_DEFINITIONS);

it("accepts as a request's language only those with a runtime", () => {
  expect(LANGUAGES).toEqual(["python", "javascript", "typescript"]);
  // Stored candidates have these extensions.
  expect(LANGUAGES.map(getExtension)).toEqual([".py", ".js", ".ts"]);
});

it.each(definitions)("detects %s from each of its extensions, in any case", (name, { extensions }) => {
  for (const extension of extensions)
    for (const path of [extension, `src/a.b${extension}`, `MAIN${extension.toUpperCase()}`])
      expect(detectLanguage(path), path).toBe(name);
});

it.each([
  ["a.mts", "typescript"],
  ["a.cts", "typescript"],
  ["a.cjs", "javascript"],
  ["a.cxx", "cpp"],
  ["a.yaml", "text"],
  ["Makefile", "text"],
  ["a.py/README", "text"],
])("detects %s as %s", (path, expected) => expect(detectLanguage(path)).toBe(expected));

it.each(definitions.filter(([name]) => name !== "text"))(
  "accepts in a response the fence tag that a %s prompt uses",
  (name, { syntax }) => expect(syntax.tags).toContain(name),
);

it.each(LANGUAGES)("defines a probe program for %s", (name) => {
  expect(LANGUAGE_DEFINITIONS[name].importErrorProgram).toContain("fails on import");
});

it("compiles TypeScript without moving lines, and leaves JavaScript unchanged", () => {
  expect(compileToJavaScript("type A = 1;\nconst a: A = 1;", "typescript")).toBe("\nconst a = 1;");
  expect(compileToJavaScript("a < b > (c)", "javascript")).toBe("a < b > (c)");
});
