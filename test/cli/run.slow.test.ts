import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";
import { run } from "./run-shared.js";

test("the demo improves the held-out score with no model, Python or bubblewrap", async () => {
  const env = {
    SCIENCE_AGENT_EVOLVE_BWRAP: "/nonexistent",
    SCIENCE_AGENT_EVOLVE_PYTHON: "/nonexistent",
    OPENAI_API_KEY: "unused",
  };
  const out = join(createTempDirectory(), "new/best.ts");
  const { stdout, code } = await run(
    [join(PACKAGE_ROOT, "examples/bin-packing"), "--workers", "1", "--expansions", "200", "--out", out],
    { env },
  );
  const [, seed, best] = /Held-out score: ([\d.]+) → ([\d.]+)/.exec(stdout);
  expect([code, stdout]).toEqual([0, expect.stringMatching(/tuner[\s\S]*200\/200 {2}best/)]);
  expect(best - seed).toBeGreaterThan(0.01);
  expect(readFileSync(out, "utf8")).toContain("export function");
}, 180_000);

test.each(["compressor", "house-prices", "durations", "semver-ranges"])(
  "the example %s passes its probe and runs",
  async (name) => {
    const { llm } = await startMockModel(({ prompt }) => {
      const [, language, parent] = /^```(\w+)\n([\s\S]*?)^```$/m.exec(
        prompt.slice(prompt.search(/^```(python|javascript)/m)),
      );
      const remark = `${language === "python" ? "#" : "//"} A remark.\n`;
      return formatFencedResponse(parent.replace(/^.*EVOLVE-BLOCK-END|$(?!\n)/m, `${remark}$&`));
    });
    const { stdout, code } = await run([
      join(PACKAGE_ROOT, "examples", name),
      "--expansions",
      "1",
      "--model",
      "m",
      "--base-url",
      llm.url,
    ]);
    expect([code, stdout]).toEqual([0, expect.stringMatching(/Held-out score: -?[\d.]+ → -?[\d.]+/)]);
  },
  300_000,
);
