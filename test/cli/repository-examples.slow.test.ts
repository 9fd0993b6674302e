import { join } from "node:path";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { startMockModel } from "../support/service.js";
import { createSpeedup, SPEEDUPS } from "../support/speedups.js";
import { createCliFixture } from "./support.js";

test.each(Object.keys(SPEEDUPS))(
  "the example %s gets faster",
  async (name) => {
    const directory = join(PACKAGE_ROOT, "examples", name);
    const { url } = await startMockModel([createSpeedup(name).response]);
    const { run } = createCliFixture();
    const { code, stdout, stderr } = await run([
      "run",
      directory,
      ...`--expansions 1 --model m --base-url ${url}`.split(" "),
    ]);
    expect(code, stderr).toBe(0);
    expect(stdout).toMatch(/improved: \w+_time .* faster/);
  },
  300_000,
);
