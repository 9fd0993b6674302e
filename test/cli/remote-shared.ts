import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createValueProgram, ECHO_TASK, LOADER } from "../tasks/importers-support.js";
import { createCliFixture } from "./support.js";

/** The client has no sandbox, so a run can succeed only on the server. */
export const env = {
  SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN: "internal-token",
  SCIENCE_AGENT_EVOLVE_BWRAP: "/nonexistent",
  SCIENCE_AGENT_EVOLVE_PYTHON: "/nonexistent",
};
const parseScores = (output) => output.match(/^(seed|#\d+|Search score|Held-out score).*/gm);
const SHINKA = {
  "initial.py": createValueProgram(1.5),
  "evaluate.py": `${LOADER}import json, sys
given = dict(zip(sys.argv[1::2], sys.argv[2::2]))
results = given["--results_dir"]
json.dump({"combined_score": load(given["--program_path"]).value()}, open(results + "/metrics.json", "w"))
json.dump({"correct": True}, open(results + "/correct.json", "w"))
`,
};

/** One test for each of `modes`. */
export function defineRemoteParityTests(service, modes) {
  test.each(
    [
      ["script", {}],
      ["dataset", {}],
      ["tests", {}],
      ["OpenEvolve", ECHO_TASK],
      ["ShinkaEvolve", SHINKA],
    ].filter(([mode]) => modes.includes(mode)),
  )(
    "a %s task prints the same scores and writes the same best program as it does locally",
    async (mode, files) => {
      const fixture = createCliFixture(files);
      if (Object.keys(files).length === 0) await fixture.run(`init --mode ${mode}`);
      const search = async (run) => {
        const { code, stdout, stderr } = await run("run . --expansions 2 --workers 1 --no-probe");
        expect(code, stderr).toBe(0);
        const best = readFileSync(join(fixture.cwd, /^Best program: (.*)/m.exec(stdout)[1]), "utf8");
        return { scores: parseScores(stdout), best };
      };
      const remote = await search((command) => fixture.run(`${command} --server ${service.url}`, { env }));
      expect(remote).toEqual(await search(fixture.run));
    },
  );
}
