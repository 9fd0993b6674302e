import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";

const TOP_LEVEL_HOOK = /^(?:(?:export )?const \S.* = )?(?:use[A-Z]\w*|(?:before|after)(?:All|Each))\(/m;

// A worker evaluates a shared module once, so only the first test file to import it would get its hooks.
test("no shared test module registers a hook on import", () => {
  const paths = globSync(join(PACKAGE_ROOT, "test/**/*.ts"), {
    exclude: (path) => path.endsWith(".test.ts"),
  });
  expect(paths.length).toBeGreaterThan(0);
  expect(paths.filter((path) => TOP_LEVEL_HOOK.test(readFileSync(path, "utf8")))).toEqual([]);
});
