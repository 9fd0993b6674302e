import { execFile, spawnSync } from "node:child_process";
import { appendFileSync, chmodSync, existsSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { describe, expect, test } from "vitest";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { runEvolve } from "../support/process.js";
import { createTempDirectory } from "../support/service.js";
import { createWheelhouse } from "../support/wheels.js";

const CONDA_PREFIX = join(PACKAGE_ROOT, ".cache/conda-python");
const isRoot = process.getuid() === 0;
const AS_ORDINARY_USER = isRoot ? ["setpriv", "--reuid=12345", "--regid=12345", "--clear-groups"] : [];
const runCommand = async (file, ...args) => (await promisify(execFile)(file, args)).stdout.trim();

/** A version manager's shim can be private to root, unlike the installation behind it. */
async function resolveDefaultPython() {
  return realpathSync(await runCommand("python3", "-c", "import sys; print(sys.executable)"));
}

const INTERPRETERS = {
  default: ({ user }) => (isRoot && user !== "root" ? resolveDefaultPython() : "python3"),
  Debian: () => "/usr/bin/python3",
  async "conda-forge"({ skip }) {
    skip(Boolean(spawnSync("micromamba", ["--version"]).error), "micromamba is not on PATH");
    const python = join(CONDA_PREFIX, "bin/python");
    if (!existsSync(python))
      await runCommand("micromamba", "create", "-y", "-p", CONDA_PREFIX, "-c", "conda-forge", "python");
    return python;
  },
  async "venv with --copies"({ home }) {
    await runCommand("/usr/bin/python3", "-m", "venv", "--copies", "--without-pip", join(home, "venv"));
    return join(home, "venv/bin/python");
  },
  async "symlinked prefix in HOME"({ home }) {
    symlinkSync(dirname(dirname(await resolveDefaultPython())), join(home, "prefix"));
    return join(home, "prefix/bin/python3");
  },
};

/** Fails unless it runs on the expected path, imports its package and can use a process pool. */
const createEvaluator = (isWarm) => `import json, multiprocessing, os, candidate, tiny
def get_answer(): return tiny.ANSWER
with multiprocessing.Pool(1) as pool:
    assert pool.apply(get_answer) == 42
assert (os.getppid() == 0) == ${isWarm ? "True" : "False"}
print(json.dumps({"valid": True, "metrics": {"score": 1 / (1 + abs(candidate.force(1, 0) - 1))}}))
`;

describe.each(["root", "an ordinary user"])("as %s", (user) => {
  test.for(Object.keys(INTERPRETERS))(
    "%s: doctor passes, and a search runs on the warm and cold paths",
    { timeout: 900_000 },
    async (name, { skip }) => {
      skip(user === "root" && !isRoot, "the tests are not running as root");
      const home = createTempDirectory();
      const wheelhouse = createWheelhouse([{ name: "tiny" }]);
      for (const directory of [home, wheelhouse]) chmodSync(directory, 0o777);
      const env = {
        HOME: home,
        SCIENCE_AGENT_EVOLVE_PYTHON: await INTERPRETERS[name]({ user, home, skip }),
        SCIENCE_AGENT_EVOLVE_ENV_DIR: join(home, "envs"),
        PIP_NO_INDEX: "1",
        PIP_FIND_LINKS: wheelhouse,
        OPENAI_API_KEY: "",
        ANTHROPIC_API_KEY: "",
      };
      const wrapper = user === "root" ? [] : AS_ORDINARY_USER;
      const runCommand = (args, overrides = {}) =>
        runEvolve(args, { cwd: home, dataDir: join(home, "data"), wrapper, env: { ...env, ...overrides } });

      const doctor = await runCommand(["doctor", "--json"]);
      expect(doctor, doctor.stdout + doctor.stderr).toMatchObject({ code: 0 });
      expect(JSON.parse(doctor.stdout)).toContainEqual(
        expect.objectContaining({ name: "Nested namespaces", status: "ok" }),
      );
      await runCommand(["init", "task", "--language", "python"]);
      appendFileSync(join(home, "task/evolve.yaml"), "\npackages: [tiny]\n");
      for (const isWarm of [true, false]) {
        writeFileSync(join(home, "task/evaluator.py"), createEvaluator(isWarm));
        const { code, stdout, stderr } = await runCommand(["run", "task", "--expansions", "3"], {
          SCIENCE_AGENT_EVOLVE_WARM: isWarm ? "1" : "0",
        });
        expect(code, stdout + stderr).toBe(0);
        expect(stdout.match(/take the cold path/g) ?? []).toHaveLength(isWarm ? 0 : 1);
      }
    },
  );
});
