import { expect, test } from "vitest";
import { isTimingMetric, parsePrintedValues } from "../../src/domains/repository/metrics.js";
import { extractDiagnostics } from "../../src/domains/repository/output.js";
import { createPathMatcher } from "../../src/domains/repository/sources.js";

test.each([
  ["loss: 1.5", [1.5]],
  ["loss=1.5\r\n", [1.5]],
  ["METRIC loss=-2e-3", [-0.002]],
  ['{"epoch": 1, "loss": 1.5}', [1.5]],
  ["epoch=1,loss=.5 (loss = 1,234.5 ms)", [0.5, 1234.5]],
  ["\x1b[1mloss\x1b[0m: 3\nloss: 4", [3, 4]],
  ['val_loss: 1\nval-loss: 1\nloss2: 1\nLoss: 1\nloss: information\n{"note": "a loss: 1"}', []],
  ['loss: NaN\nloss=inf\n{"loss": NaN}\n{"loss": "1"}', [NaN, NaN, NaN, NaN]],
])("the output %j prints the losses %j", (output, expected) => {
  expect(parsePrintedValues("loss", output)).toEqual(expected);
});

test("a metric's name is literal, and tells whether it is a timing", () => {
  expect(parsePrintedValues("ns/op (p9.9)", "ns/op (p9.9): 7\nns/op (p949): 8")).toEqual([7]);
  expect(parsePrintedValues("NaN rate", '{"NaN rate": 0.5, "loss": NaN}')).toEqual([0.5]);
  expect(["wall_time", "cpu_time", "ns_per_op", "ops/s", "latency_ms"].every(isTimingMetric)).toBe(true);
  expect(["max_rss", "loss", "accuracy", "bytes", "steps"].some(isTimingMetric)).toBe(false);
});

test.each([
  [
    [".", "lib/Makefile"],
    ["a.rs", "src/build.rs", "lib/Makefile"],
    ["build.rs", "crates/a/build.rs", "setup.py", "src/CMakeLists.txt", "a.cmake", ".cargo/config.toml"],
  ],
  [["src/*.rs"], ["src/a.rs", "src/.a.rs"], ["src/b/a.rs", "a.rs"]],
  [
    ["./src/", "!src/generated"],
    ["src/a", "src/b/c"],
    ["src/generated/a", "src2/a"],
  ],
  [["app/[id].ts", "a (1).txt"], ["app/[id].ts", "a (1).txt"], ["a 2.txt"]],
  [["."], ["a", "b/.gitignore"], [".git/hooks/pre-commit", "b/.GIT/config"]],
])("the sources %j match %j and not %j", (patterns, matched, unmatched) => {
  expect([...matched, ...unmatched].filter(createPathMatcher(patterns, "sources"))).toEqual(matched);
});

test("long compiler output is cut to its first error and its end", () => {
  const warnings = "   Compiling a v1\nwarning: unused variable\n".repeat(500);
  const stderr = `${warnings}error[E0308]: first\n${"error: follow-up\n".repeat(500)}error: could not compile`;
  const diagnostics = extractDiagnostics({ name: "build", stdout: "", stderr });
  expect(diagnostics.slice(0, 200)).toContain("error[E0308]: first");
  expect(diagnostics).toMatch(/could not compile$/);
  expect(diagnostics.length).toBeLessThanOrEqual(3000);
});
