import { execFileSync, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe, expect, it, vi } from "vitest";
import { openUserDirectory } from "../../../src/sandbox/user-directory.js";
import { runEvolve, spawnEvolve } from "../../support/process.js";
import { createTempDirectory } from "../../support/service.js";
import { openProject } from "./support.js";

const PYTHON = "/usr/bin/python3 -c";
const SPIN = "import time\nwhile time.process_time() < 0.3: pass";

function hasProcess(marker: string): boolean {
  return execFileSync("ps", ["-eo", "args"], { encoding: "utf8" }).includes(marker);
}

describe.each(["bubblewrap", "none"] as const)("a command with --sandbox %s", (sandbox) => {
  let project: Awaited<ReturnType<typeof openProject>>;
  let run: Awaited<ReturnType<typeof project.openTask>>;
  const evaluate = async (script: string, fields = {}) => (await run({ "main.sh": script }, fields)).last;
  beforeAll(async () => {
    project = await openProject({ "main.sh": "" }, { sandbox });
    run = await project.openTask({ eval: ". ./main.sh" }, ["main.sh"]);
  });
  afterAll(() => project.disposeAsync());

  it("is measured from outside, without the supervisor's own memory", async () => {
    const idle = await evaluate("sleep 0.2; exit 3");
    expect(idle.exitCode).toBe(3);
    expect(idle.wallSeconds).toBeGreaterThanOrEqual(0.2);
    expect(idle.cpuSeconds).toBeLessThan(0.1);
    expect(idle.maxRssBytes).toBeLessThan(5e6);
    expect((await evaluate(`${PYTHON} 'b"x" * 80_000_000'`)).maxRssBytes).toBeGreaterThan(80e6);
    const hold = `${PYTHON} 'import time; x = b"x" * 60_000_000; time.sleep(1.5)'`;
    expect((await evaluate(`${hold} & ${hold}; wait`)).maxRssBytes).toBeGreaterThan(120e6);
  });

  it.each([
    ["a detached child", `setsid -f ${PYTHON} '${SPIN}' | cat`],
    [
      "a child that is never reaped",
      `${PYTHON} 'import os, signal\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\nif os.fork(): exit()\n${SPIN}' | cat`,
    ],
    [
      "a child whose parent ignores SIGCHLD",
      `${PYTHON} 'import os, signal\nsignal.signal(signal.SIGCHLD, signal.SIG_IGN)\nif os.fork(): os.wait()\n${SPIN}'`,
    ],
  ])("is charged for the CPU time of %s", async (_name, script) => {
    expect((await evaluate(script)).cpuSeconds).toBeGreaterThan(0.2);
  });

  it.each([
    ["timeout", "sleep 60", { stepSeconds: { eval: 0.1 } }],
    [
      "memory",
      `${PYTHON} 'import time; x = b"x" * 200_000_000; time.sleep(60)'`,
      { limits: { seconds: 60, memoryMb: 100 } },
    ],
    ["output", "yes >&2", {}],
  ])("is stopped at the %s limit", async (kind, script, fields) => {
    expect((await evaluate(script, fields)).failure).toEqual({ kind });
    expect((await evaluate("echo next")).stdout).toBe("next\n");
  });

  it("leaves no process when it exits or is aborted", async () => {
    const marker = `sleep 600.${randomInt(1e9)}`;
    expect((await evaluate(`setsid -f ${marker}; kill -9 $$`)).exitCode).toBe(137);
    expect(hasProcess(marker)).toBe(false);
    const controller = new AbortController();
    const aborted = run({ "main.sh": `setsid -f ${marker}; ${marker}` }, {}, controller.signal);
    await expect.poll(() => hasProcess(marker)).toBe(true);
    controller.abort(new Error("stopped"));
    await expect(aborted).rejects.toThrow("stopped");
    await expect.poll(() => hasProcess(marker)).toBe(false);
    expect((await evaluate("echo next")).stdout).toBe("next\n");
  });
});

it.each(["bubblewrap", "none"])(
  "leaves no process after a kill, and the next run removes its builds, with --sandbox %s",
  async (sandbox) => {
    await using project = await openProject({ "main.py": "x = 1.5" });
    const marker = `600.${randomInt(1e9)}`;
    const buildDirectory = join(project.root, "builds");
    const start = (command: string) =>
      spawnEvolve(
        [
          "run",
          project.directory,
          "--sources",
          "main.py",
          "--eval-command",
          command,
          "--metric",
          "wall_time",
          "--sandbox",
          sandbox,
        ],
        {
          dataDir: project.settings.dataDir,
          env: { SCIENCE_AGENT_EVOLVE_BUILD_DIR: buildDirectory },
        },
      );
    const killed = start(`setsid -f sleep "${marker}"; sleep "${marker}"`);
    await expect.poll(() => hasProcess(`sleep ${marker}`), { timeout: 90_000 }).toBe(true);
    killed.child.kill("SIGKILL");
    await expect.poll(() => hasProcess(marker)).toBe(false);
    expect(readdirSync(join(buildDirectory, "evolve-inputs"))).toHaveLength(1);
    await once(start("false").child, "exit");
    await expect.poll(() => readdirSync(join(buildDirectory, "evolve-inputs"))).toEqual([]);
  },
);

it("builds and evaluates as a user other than root", async () => {
  await using project = await openProject({ "main.py": "x = 1.5\n" });
  const commands = [
    "--build-command",
    "cp main.py built.o",
    "--eval-command",
    "sed 's/x = /score=/' built.o; test $(id -u) = 1000",
  ];
  const { stdout, stderr } = await runEvolve(
    [
      "run",
      project.directory,
      "--sources",
      "main.py",
      ...commands,
      ..."--metric score --direction maximize --expansions 4".split(" "),
    ],
    { dataDir: project.settings.dataDir, wrapper: ["unshare", "--map-user=1000", "--map-group=1000"] },
  );
  expect(stdout + stderr).toContain("improved: score 1.5");
});

describe("scheduling", () => {
  const INTERVAL = "date +%s%N; sleep 0.3; date +%s%N";
  const overlaps = (outcomes: { stdout: string }[]) => {
    const [a, b] = outcomes.map(({ stdout }) => stdout.trim().split("\n").map(Number));
    return a![0]! < b![1]! && b![0]! < a![1]!;
  };

  it("runs a timed step alone, also among pools", async () => {
    vi.stubEnv("TMPDIR", createTempDirectory());
    await using first = await openProject({ file: "" });
    await using second = await openProject({ file: "" });
    const [run, runElsewhere] = await Promise.all([
      first.openTask({ eval: INTERVAL }),
      second.openTask({ eval: INTERVAL }),
    ]);
    await Promise.all([run({}, { evalEnv: undefined }), runElsewhere({}, { evalEnv: undefined })]);
    expect(overlaps(await Promise.all([run({}, { isTimed: true }), run()]))).toBe(false);
    expect(overlaps(await Promise.all([run({}, { isTimed: true }), runElsewhere()]))).toBe(false);
    await expect.poll(async () => overlaps(await Promise.all([run(), run()]))).toBe(true);
  });

  it("reports a wait for another process, and does not repeat it after a timeout", async () => {
    vi.stubEnv("TMPDIR", createTempDirectory());
    await using project = await openProject({ file: "" });
    const run = await project.openTask({ eval: "true" });
    await run();
    const holder = spawn("flock", ["--shared", join(openUserDirectory(), "cores.lock"), "cat"]);
    using _release = { [Symbol.dispose]: () => holder.stdin.end() };
    holder.stdin.write("locked");
    await once(holder.stdout, "data");
    await run();
    expect(project.warnings).toEqual([]);
    expect((await run({}, { isTimed: true })).last.exitCode).toBe(0);
    expect(project.warnings).toEqual([expect.stringMatching(/^Waiting/), expect.stringMatching(/timed out/)]);
    const start = performance.now();
    await run({}, { isTimed: true });
    expect(performance.now() - start).toBeLessThan(3000);
  });

  it("gives each GPU to one step at a time", async () => {
    const grants = {
      mounts: [],
      network: false,
      devices: ["/dev/full"],
      env: { CUDA_VISIBLE_DEVICES: "4,6" },
    };
    await using project = await openProject({ file: "" }, { grants, slots: 8 });
    const run = await project.openTask({ eval: "echo $CUDA_VISIBLE_DEVICES" });
    await run();
    expect(project.pool.load.slots).toBe(2);
    expect((await Promise.all([run(), run()])).map(({ stdout }) => stdout)).toEqual(["4\n", "6\n"]);
  });

  it("keeps a bounded number of builds, and removes all when the pool closes", async () => {
    await using project = await openProject({ file: "" });
    const run = await project.openTask({ build: "cp file copy.o", eval: "cat copy.o" }, ["file"]);
    const countBuilds = () =>
      execFileSync("sh", ["-c", "ls -d */*/*/*/*/0/copy.o 2>/dev/null || :"], {
        cwd: project.settings.dataDir,
        encoding: "utf8",
      }).split("\n").length - 1;
    for (let index = 0; index < 25; index++)
      expect((await run({ file: `${index}` })).stdout).toBe(`${index}`);
    await expect.poll(countBuilds).toBe(17);
    await project.pool[Symbol.asyncDispose]();
    await expect.poll(() => readdirSync(join(project.settings.dataDir, "evolve-inputs"))).toHaveLength(1);
  });
});
