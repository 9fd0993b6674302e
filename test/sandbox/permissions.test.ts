import { expect, test } from "vitest";
import { readSettingsWithPermissions } from "../../src/cli/permissions.js";
import { runEvolve } from "../support/process.js";
import { createTempDirectory } from "../support/service.js";
import { createSharedDirectory, defineGrantTests } from "./permissions-shared.js";

defineGrantTests({ warm: true });

test("the command line forwards its grants", async () => {
  const task = createTempDirectory({
    "initial_program.py": "x = 1\n",
    "evaluator.py": `import os
def evaluate(path):
    return {"combined_score": int(open("/data/number.txt").read()) * int(os.environ["LEVEL"])}
`,
  });
  const args = ["probe", task, "--json", "--mount", `${createSharedDirectory()}:/data`, "--env", "LEVEL"];
  const { stderr, stdout } = await runEvolve(args, { dataDir: createTempDirectory(), env: { LEVEL: "3" } });
  expect(JSON.parse(stdout || "{}").baseline, stderr).toBe(21);
});

test.each([
  [{ mount: ["/no/such/directory"] }, "there is no /no/such/directory"],
  [{ mount: ["/usr:/tmp"] }, "the sandbox reserves /tmp/work."],
  [{ mount: ["/usr:/harness/x"] }, "the sandbox reserves /harness."],
  [{ env: ["NOT_SET_ANYWHERE"] }, "is not set"],
  [{ env: ["=1"] }, "NAME=value"],
])("an invalid grant is rejected: %j", (flags, message) => {
  expect(() => readSettingsWithPermissions(flags)).toThrow(message);
});
