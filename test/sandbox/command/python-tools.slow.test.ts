import { execFileSync } from "node:child_process";
import { globSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { readSettings } from "../../../src/config/settings.js";
import type { PythonJob } from "../../../src/core/sandbox.js";
import { createTempDirectory } from "../../support/service.js";
import { NEVER_ABORTED, openProject, writeTestFiles } from "./support.js";

function createJob(script: string, candidate: string, source: string): PythonJob {
  return {
    runtime: "python",
    environment: { packages: [], preload: [] },
    limits: { seconds: 300, memoryMb: 2048 },
    randomSeed: 0,
    script,
    files: { [candidate]: source },
    candidate,
    env: {},
    resultPath: "/tmp/result.json",
  };
}

const runShell = (command: string) =>
  `import subprocess\nsubprocess.run(${JSON.stringify(command)}, shell=True, check=True)`;

describe.each([true, false])("a Python evaluator, with warm = %s", { timeout: 600_000 }, (warm) => {
  it("imports the packages of the active virtual environment, and does not install them", async () => {
    const directory = createTempDirectory();
    execFileSync("python3", ["-m", "venv", "--without-pip", directory]);
    writeTestFiles(globSync(`${directory}/lib/*/site-packages`)[0], {
      "Private_Library-1.0.dist-info/METADATA": "",
      "private_library.py": "VALUE = 7",
    });
    const { activeEnvironment } = readSettings({ VIRTUAL_ENV: directory });
    const envDir = createTempDirectory();
    await using project = await openProject({ file: "" }, { warm, activeEnvironment, envDir });
    const job = createJob("import private_library\nprint(private_library.VALUE)", "a.py", "");
    job.environment.packages = ["private-library"];
    const { stdout, failure } = await project.session.run(job, NEVER_ABORTED);
    expect(stdout, failure?.message).toBe("7\n");
    const disabled = readSettings({ VIRTUAL_ENV: directory, SCIENCE_AGENT_EVOLVE_TOOLCHAIN: "0" });
    expect(disabled.activeEnvironment).toBeUndefined();
  });

  it("runs the user's compilers, and finds Go's standard library compiled", async () => {
    await using project = await openProject({ file: "" }, { warm });
    const run = async (command: string, candidate: string, source: string) => {
      const outcome = await project.session.run(
        createJob(runShell(command), candidate, source),
        NEVER_ABORTED,
      );
      expect(outcome.failure, outcome.stderr).toBeUndefined();
      return outcome;
    };
    const cpp = await run("g++ a.cpp && ./a.out", "a.cpp", '#include <cstdio>\nint main() { puts("c++"); }');
    expect(cpp.stdout).toBe("c++\n");
    const rust = await run(
      "cargo new -q --vcs none app && cp a.rs app/src/main.rs && cd app && cargo run -q",
      "a.rs",
      'fn main() { println!("rust") }',
    );
    expect(rust.stdout).toBe("rust\n");
    // -v lists the packages that are compiled.
    const go = await run(
      "go run -v a.go",
      "a.go",
      'package main\nimport "math"\nfunc main() { println(math.MaxInt8) }',
    );
    expect(go.stderr).toBe("command-line-arguments\n127\n");
  });
});

it.each([
  ["starts no program", "", true],
  ["is under an operator who turned the toolchain off", "import subprocess", false],
])("gives no toolchain to an evaluator that %s", async (_name, prelude, toolchain) => {
  await using project = await openProject({ file: "" }, { toolchain });
  const job = createJob(
    `${prelude}\nimport os\nprint(os.path.exists("/go-cache"), "RUSTUP_HOME" in os.environ)`,
    "a.py",
    "",
  );
  expect((await project.session.run(job, NEVER_ABORTED)).stdout).toBe("False False\n");
});
