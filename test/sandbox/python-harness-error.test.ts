import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, mkdirSync, realpathSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { expect, onTestFinished, test, vi } from "vitest";
import { readSettings } from "../../src/config/settings.js";
import { LocalSandboxPool } from "../../src/sandbox/local-pool.js";
import { InputStore } from "../../src/storage/inputs.js";
import { listDescendants, readCommandLine } from "../support/process.js";
import { createTempDirectory } from "../support/service.js";
import { createPythonJob } from "./support.js";

/** Executes bubblewrap under a seccomp filter for which pidfd_open (434) fails with ENOSYS, as before Linux 5.3. */
const BWRAP_WITHOUT_PIDFD_OPEN = `#!/usr/bin/python3
import ctypes, os, struct, sys
instructions = [(0x20, 0, 0, 0), (0x15, 0, 1, 434), (0x06, 0, 0, 0x50000 | 38), (0x06, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in instructions))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == 0  # PR_SET_NO_NEW_PRIVS
assert prctl(22, 2, struct.pack("HP", len(instructions), ctypes.addressof(program))) == 0  # PR_SET_SECCOMP
os.execvp("bwrap", ["bwrap", *sys.argv[1:]])
`;

/** Returns a function that runs a Python script in a pool with these settings. */
async function createScriptRunner(overrides) {
  const dataDir = createTempDirectory();
  const inputs = new InputStore(dataDir);
  onTestFinished(() => inputs.close());
  const settings = { ...readSettings({ SCIENCE_AGENT_DATA_DIR: dataDir }), ...overrides };
  const sandboxes = await LocalSandboxPool.open(settings, inputs);
  onTestFinished(() => sandboxes[Symbol.asyncDispose]());
  const session = sandboxes.openSession();
  return (script) => session.run(createPythonJob(script), new AbortController().signal);
}

test.each([true, false])("a kernel without pidfd_open is reported, with warm = %s", async (warm) => {
  const bwrap = join(createTempDirectory({ bwrap: BWRAP_WITHOUT_PIDFD_OPEN }), "bwrap");
  chmodSync(bwrap, 0o755);
  const runScript = await createScriptRunner({ bwrap, warm });
  await expect(runScript("print(1)")).rejects.toThrow(
    /pidfd_open: Function not implemented\. Fix: use Linux 5\.3 or newer/,
  );
});

test("a harness that is killed on the cold path is reported, with a fix for memory", async () => {
  const runScript = await createScriptRunner({ warm: false });
  const error = runScript('import subprocess\nsubprocess.run(["sleep", "2718"])').catch((thrown) => thrown);
  const findProcess = (pattern) =>
    listDescendants(process.pid).find((pid) => pattern.test(readCommandLine(pid)));
  await vi.waitUntil(() => findProcess(/^sleep.2718/), { timeout: 30_000 });
  // The first Python process is the supervisor.
  process.kill(findProcess(/^[^\0 ]*python.-B.-m.evolve_harness/), "SIGKILL");
  expect((await error).message).toMatch(/the harness was killed\. Fix: .*memory.*SCIENCE_AGENT_EVOLVE_SLOTS/);
});

// Only under root does the sandbox run as another user.
test.runIf(process.getuid() === 0)(
  "a prefix that only root can read is reported, and its fix works",
  async () => {
    const prefix = createTempDirectory();
    const original = realpathSync("/usr/bin/python3");
    const python = join(prefix, "bin", basename(original));
    for (const name of ["bin", "lib"]) mkdirSync(join(prefix, name), { mode: 0o700 });
    copyFileSync(original, python);
    symlinkSync(join("/usr/lib", basename(original)), join(prefix, "lib", basename(original)));
    const runScript = await createScriptRunner({ python });
    await expect(runScript("print(1)")).rejects.toThrow(`Permission denied. Fix: chmod -R a+rX ${prefix} `);
    execFileSync("chmod", ["-R", "a+rX", prefix]);
    expect((await runScript("print(1)")).stdout).toBe("1\n");
  },
);
