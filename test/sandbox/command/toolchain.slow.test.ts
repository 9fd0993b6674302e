import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { constants, copyFileSync, existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { describe, expect, it, vi } from "vitest";
import { openProject, writeTestFiles } from "./support.js";

const PROJECTS = {
  Rust: {
    files: {
      "Cargo.toml": '[package]\nname = "app"\nedition = "2024"\n',
      "src/main.rs": 'fn main() { println!("1") }',
    },
    commands: { build: "cargo build", eval: "target/debug/app" },
  },
  "C++": {
    files: {
      "CMakeLists.txt":
        "cmake_minimum_required(VERSION 3.20)\nproject(app CXX)\nadd_executable(app main.cpp)\n",
      "main.cpp": '#include <cstdio>\nint main() { puts("1"); }',
    },
    commands: { setup: "cmake -B build", build: "cmake --build build", eval: "build/app" },
  },
  Go: {
    files: { "go.mod": "module app\ngo 1.22\n", "main.go": 'package main\nfunc main() { println("1") }' },
    commands: { eval: "go run . 2>&1" },
  },
  Java: {
    files: {
      "pom.xml": "",
      "Main.java": 'class Main { public static void main(String[] a) { System.out.println("1"); } }',
    },
    commands: { setup: "mvn --version", build: "javac Main.java", eval: "java Main" },
  },
  Python: {
    files: { "main.py": "import library", "library.py": 'print("1")' },
    commands: { eval: "python3 main.py" },
  },
};

describe("the user's toolchain", { timeout: 600_000 }, () => {
  it.each(Object.entries(PROJECTS))(
    "builds a change of equal size in %s",
    async (_name, { files, commands }) => {
      await using project = await openProject(files);
      const [source, text] = Object.entries(files).at(-1)!;
      const run = await project.openTask(commands, [source]);
      for (const digit of ["2", "3"]) {
        const { last } = await run({ [source]: text.replace('"1"', `"${digit}"`) });
        expect(last, last.stderr).toMatchObject({ name: "eval", isSeed: false, stdout: `${digit}\n` });
      }
    },
  );

  it("has wrapped and linked programs, and no credentials or other home files", async () => {
    await using project = await openProject({ "main.sh": "", ".env": "SECRET-1" });
    const home = join(project.root, "home");
    writeTestFiles(home, {
      "bin/wrapped": `#!/bin/sh\nexec ${home}/sdk/bin/tool "$@"\n`,
      "sdk/bin/tool": '#!/bin/sh\ncat "$(dirname "$0")/../libexec/data"\n',
      "sdk/libexec/data": "from the sdk\n",
      "sdk/etc/npmrc": "//host/:_authToken=SECRET-2\n",
      "other/bin/linked": "#!/bin/sh\necho linked\n",
      ".cargo/bin/cargo-tool": "#!/bin/sh\n",
      ".cargo/credentials.toml": "SECRET-3",
      ".cargo/config.toml": '[build]\njobs = 1\n[registry]\ntoken = "SECRET-4"\n',
      ".npmrc": "registry=https://user:SECRET-5@mirror.invalid/\n_auth=SECRET-6\n",
      ".m2/settings.xml":
        "<settings><servers><server><password>SECRET-7</password></server></servers></settings>",
      ".m2/repository/a.jar": "jar\n",
      ".local/bin/local-tool": "#!/bin/sh\n",
      ".local/share/keyring": "SECRET-8",
      "notes.txt": "SECRET-9",
    });
    symlinkSync(join(home, "other/bin/linked"), join(home, "bin/linked"));
    const python = execFileSync("python3", ["-c", "import sys; print(sys.executable, end='')"], {
      encoding: "utf8",
    });
    project.settings.python = python;
    vi.stubEnv("HOME", home);
    vi.stubEnv("PATH", `${home}/bin:${home}/.cargo/bin:${home}/.local/bin:${home}:${process.env.PATH}`);
    vi.stubEnv("NPM_TOKEN", "SECRET-10");
    const run = await project.openTask({ eval: ". ./main.sh" }, ["main.sh"]);
    const evaluate = async (script: string) => (await run({ "main.sh": script })).last;
    expect(
      (await evaluate("wrapped; linked; cargo-tool && local-tool && cat ~/.m2/repository/a.jar")).stdout,
    ).toBe("from the sdk\nlinked\njar\n");
    expect((await evaluate("cat ~/.npmrc ~/.cargo/config.toml")).stdout).toMatch(
      /https:\/\/mirror.*jobs = 1/s,
    );
    expect((await evaluate(`env | grep SECRET; grep -r 'SECRET-[0-9]' ${project.root} /layers`)).stdout).toBe(
      "",
    );
    expect((await evaluate("echo x >> ~/sdk/bin/tool")).stderr).toContain("Read-only");
    expect((await evaluate("id -u")).stdout).not.toBe("0\n");
  });

  it("has an nvm installation with its global packages, and another project's node_modules/.bin", async () => {
    await using project = await openProject({ file: "" });
    const home = join(project.root, "home");
    const [prefix, modules] = [join(home, ".nvm/versions/node/v26.0.0"), join(home, "tools/node_modules")];
    const program = '#!/usr/bin/env node\nconsole.log(require("dependency"), process.execPath)';
    for (const directory of [join(prefix, "lib/node_modules"), modules])
      writeTestFiles(directory, { "tool/bin/cli.js": program, "dependency/index.js": "module.exports = 7" });
    for (const directory of [join(prefix, "bin"), join(modules, ".bin")]) mkdirSync(directory);
    copyFileSync(process.execPath, join(prefix, "bin/node"), constants.COPYFILE_FICLONE);
    symlinkSync("../lib/node_modules/tool/bin/cli.js", join(prefix, "bin/global-tool"));
    symlinkSync("../tool/bin/cli.js", join(modules, ".bin/local-tool"));
    vi.stubEnv("HOME", home);
    vi.stubEnv("PATH", `${prefix}/bin:${modules}/.bin:${process.env.PATH}`);
    const { stdout, stderr } = await (await project.openTask({ eval: "global-tool; local-tool" }))();
    expect(stdout, stderr).toBe(`7 ${prefix}/bin/node\n`.repeat(2));
  });

  it.each(["bubblewrap", "none"] as const)(
    "imports the candidate through an editable install, with --sandbox %s",
    async (sandbox) => {
      await using project = await openProject(
        { "lib/mod.py": "print('seed')", "node_modules/dep/index.js": "dep" },
        { sandbox },
      );
      const { directory } = project;
      execFileSync("python3", ["-m", "venv", "--without-pip", ".venv"], { cwd: directory });
      execFileSync("sh", ["-c", 'cd .venv/lib/*/site-packages && echo "$0/lib" > editable.pth', directory], {
        cwd: directory,
      });
      const commands = {
        setup: "echo new > node_modules/new.js",
        eval: ".venv/bin/python -c 'import mod'; cat node_modules/new.js node_modules/dep/*",
      };
      const run = await project.openTask(commands, ["lib/mod.py"]);
      expect((await run({ "lib/mod.py": "print('next')" })).stdout).toBe("next\nnew\ndep");
      await run({ "lib/mod.py": "open('node_modules/dep/index.js', 'w')" });
      expect((await run()).stdout).toBe("seed\nnew\ndep");
      expect(readFileSync(join(directory, "node_modules/dep/index.js"), "utf8")).toBe("dep");
      expect(existsSync(join(directory, "node_modules/new.js"))).toBe(false);
    },
  );

  it("gives the network to the setup command alone, which runs once", async () => {
    let requestCount = 0;
    await using server = createServer((_request, response) => response.end(`reply ${++requestCount}`));
    await once(server.listen(0, "127.0.0.1"), "listening");
    const download = `curl -sS --noproxy '*' http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    await using project = await openProject({ file: "" });
    const run = await project.openTask(
      { setup: `${download} > downloaded`, eval: `cat downloaded; ! ${download}` },
      ["file"],
    );
    const outcomes = await Promise.all([run(), run({ file: "changed" })]);
    for (const { last } of outcomes) expect(last).toMatchObject({ exitCode: 0, stdout: "reply 1" });
    expect(requestCount).toBe(1);
  });

  it("does not pass the results of the seed's check on to candidates", async () => {
    await using project = await openProject({ "main.sh": "echo 42 > answer.txt" });
    const run = await project.openTask({ check: "sh main.sh && grep 42 answer.txt", eval: "true" }, [
      "main.sh",
    ]);
    expect((await run({ "main.sh": "" })).last).toMatchObject({ name: "check", exitCode: 2, isSeed: false });
  });

  it("rejects an eval command that would measure the seed's output of the check", async () => {
    await using project = await openProject({ "main.sh": "#!/bin/sh\n" });
    const run = await project.openTask({ check: "cp main.sh bench", eval: "./bench" }, ["main.sh"]);
    await expect(run()).rejects.toThrow(/uses bench, .* --build-command/);
  });

  it("names what is missing, and the flag that supplies it", async () => {
    await using project = await openProject({ file: "" });
    writeTestFiles(project.root, { "outside/data.txt": "data" });
    const path = join(project.root, "outside/data.txt");
    const missingTool = await (await project.openTask({ build: "no-such-compiler -O2" }))();
    expect(missingTool.last).toMatchObject({ isSeed: true, exitCode: 127 });
    expect(missingTool.stderr).toMatch(/program no-such-compiler is not .* --mount/);
    expect((await (await project.openTask({ eval: `cat ${path}` }))()).stderr).toContain(`--mount ${path}`);
    project.settings.grants.mounts.push({ from: path, at: path });
    expect((await (await project.openTask({ eval: `cat ${path}` }))()).stdout).toBe("data");
  });

  it("names --sandbox none if bubblewrap is unavailable, and never falls back to it", async () => {
    await using project = await openProject({ file: "" }, { bwrap: "/bin/false" });
    await expect((await project.openTask({ eval: "true" }))()).rejects.toThrow(/bubblewrap.*--sandbox none/s);
  });
});
