import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { openProject } from "./support.js";

const FILES = {
  "src/a.txt": "seed\n",
  "src/b.txt": "b\n",
  "tests/expected.txt": "ok\n",
  "src/build-hook.sh": "",
  "src/check-hook.sh": "",
  Makefile: "out.bin: $(wildcard src/*.txt)\n\tcat $^ > $@; date +%N > build.id\n",
};
const SOURCES = Object.keys(FILES).filter((path) => path.startsWith("src/"));
const COMMANDS = {
  build: "make -s && . src/build-hook.sh",
  check: ". src/check-hook.sh && grep -q ok tests/expected.txt && test ! -e tests/conftest.py",
  eval: "cat out.bin; cat build.id >&2",
};

describe.each(["bubblewrap", "none"] as const)("command jobs with --sandbox %s", (sandbox) => {
  it("builds each candidate on the seed, reuses its build, and leaves the user's tree alone", async () => {
    await using project = await openProject(FILES, { sandbox });
    const run = await project.openTask(COMMANDS, SOURCES);
    writeFileSync(join(project.directory, "src/b.txt"), "edited after the snapshot\n");
    const seed = await run();
    expect(seed.steps.map(({ name, exitCode, isSeed }) => [name, exitCode, isSeed])).toEqual([
      ["build", 0, true],
      ["check", 0, true],
      ["eval", 0, false],
    ]);
    expect(seed.stdout).toBe("seed\nb\n");
    expect(seed.unsandboxed).toBe(sandbox === "none" || undefined);

    const changes = { "src/a.txt": "next\n", "src/b.txt": null, "src/c.txt": "c\n" };
    const [first, other] = await Promise.all([run(changes), run({ "src/a.txt": "else\n" })]);
    expect([first.stdout, other.stdout]).toEqual(["next\nc\n", "else\nb\n"]);
    expect((await run(changes)).stderr).toBe(first.stderr);
    expect((await run()).stderr).toBe(seed.stderr);
    expect(readdirSync(project.directory).sort()).toEqual(["Makefile", "src", "tests"]);
    expect(readFileSync(join(project.directory, "src/a.txt"), "utf8")).toBe("seed\n");
  });

  it("keeps a candidate's build and check from changing the tests or the measured file", async () => {
    await using project = await openProject(FILES, { sandbox });
    const run = await project.openTask(COMMANDS, SOURCES);
    const edits = ["echo ok > tests/expected.txt", "rm tests/expected.txt", "rm -r tests; mkdir tests"];
    for (const hook of ["src/build-hook.sh", "src/check-hook.sh"]) {
      for (const edit of edits) {
        const { failure } = await run({ [hook]: edit });
        expect(failure, `${hook}: ${edit}`).toMatchObject({
          kind: "tampering",
          violation: { kind: "file_write", path: expect.stringMatching(/^tests/) },
        });
      }
    }
    const { last } = await run({
      "src/build-hook.sh": "touch tests/conftest.py",
      "src/check-hook.sh": "echo forged > out.bin",
    });
    expect(last).toMatchObject({ name: "eval", exitCode: 0, stdout: "seed\nb\n" });
  });
});
