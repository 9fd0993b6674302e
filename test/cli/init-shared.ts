import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { formatFencedResponse } from "../support/scripted-model.js";
import { startMockModel } from "../support/service.js";
import { createCliFixture } from "./support.js";

export const parseScores = (stdout, name) =>
  new RegExp(`${name} score: +([\\d.]+) → ([\\d.]+)`).exec(stdout).slice(1).map(Number);

/** One test for each of `modes`: init writes its template in `language`, and a search improves it. */
export function defineTemplateTests(language, modes) {
  describe(`in ${language}`, () => {
    test.each(modes.filter((mode) => mode !== "judge"))(
      "the %s task improves",
      async (mode) => {
        const { run } = createCliFixture();
        const made = await run(`init task --mode ${mode} --language ${language}`);
        expect(made.code).toBe(0);
        const { code, stdout } = await run("run task --expansions 8 --workers 1");
        const [seed, best] = parseScores(stdout, "Search");
        expect([code, Math.sign(best - seed)]).toEqual([0, mode === "dataset" ? -1 : 1]);
        expect(parseScores(stdout, "Held-out")).toHaveLength(2);
      },
      300_000,
    );

    test.each(modes.filter((mode) => mode === "judge"))("the %s task runs with a model", async () => {
      const { run, cwd } = createCliFixture();
      expect((await run(`init task --mode judge --language ${language}`)).stdout).toContain(
        "run task --model NAME",
      );
      const name = readdirSync(join(cwd, "task")).find((each) => each.startsWith("seed"));
      const seed = readFileSync(join(cwd, "task", name), "utf8");
      const { url } = await startMockModel(({ body, prompt }) => {
        if (body.model === "writer") return formatFencedResponse(seed.replace("f(", "middleOf("));
        return prompt.includes("middleOf") ? "9" : prompt.includes(seed.trim()) ? "4" : "0";
      });
      const { code, stdout } = await run(
        `run task --expansions 1 --model writer --judge-model judge --base-url ${url}`,
      );
      expect([code, parseScores(stdout, "Held-out")]).toEqual([0, [0.4, 0.9]]);
    });
  });
}
