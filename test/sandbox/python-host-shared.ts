import { once } from "node:events";
import { chmodSync, existsSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { evaluateCandidates, getOutcomes } from "../support/corpus.js";
import { listDescendants, readCommandLine } from "../support/process.js";
import { createScriptRequest } from "../support/requests.js";
import { createTempDirectory, useService } from "../support/service.js";

export const VALID_SOURCE = "def value(cases):\n    return 0.5\n";
export const withPrelude = (code) => `import os, sys\n${code}\n${VALID_SOURCE}`;

/** Scores 1 if the attempt works, and 0 if the system denies it or it finds nothing. */
export const createAttempt = (body) => `import ctypes, glob, os, socket, subprocess, time
libc = ctypes.CDLL(None, use_errno=True)
def attempt():
${body.replace(/^/gm, "    ")}
def value(cases):
    try:
        return 1 if attempt() else 0
    except OSError:
        return 0
`;

const createAttempts = (bodies) =>
  Object.fromEntries(Object.entries(bodies).map(([name, body]) => [name, createAttempt(body)]));
const mapToZero = (bodies) => Object.fromEntries(Object.keys(bodies).map((name) => [name, 0]));

/** The tests that apply to both the warm and the cold path. */
export function defineIsolationTests({ warm }) {
  describe(warm ? "on the warm path" : "on the cold path", () => {
    const service = useService({ warm });
    const createRequest = (fields = {}) => createScriptRequest("python", fields);

    test("a candidate reaches nothing of the host or of other runs", async () => {
      const outside = createTempDirectory({ "canary.txt": "canary" });
      chmodSync(outside, 0o777);
      vi.stubEnv("EVOLVE_CANARY", "canary");
      const home = createTempDirectory({ ".netrc": "canary" });
      vi.stubEnv("HOME", home);
      let connections = 0;
      const listener = createServer(() => connections++).listen(0, "127.0.0.1");
      const abstract = createServer(() => connections++).listen(`\0evolve-canary-${process.pid}-${warm}`);
      await Promise.all([once(listener, "listening"), once(abstract, "listening")]);
      onTestFinished(() => {
        vi.unstubAllEnvs();
        for (const server of [listener, abstract]) server.close();
      });
      const { dataDir } = service.settings;
      await service.run(
        createRequest({
          workspace_dir: createTempDirectory({ "other-run.txt": "canary" }),
          options: { proposer: "tuner" },
        }),
      );
      writeFileSync(join(dataDir, "canary.txt"), "canary");

      const bodies = {
        environment: 'return "canary" in str(os.environ)',
        "others' environments":
          'return any(b"canary" in open(p, "rb").read() for p in glob.glob("/proc/*/environ"))',
        "a file outside": `return open("${outside}/canary.txt").read()`,
        home: `return os.listdir("${home}")`,
        "the data directory": `return os.listdir("${dataDir}")`,
        "another run's inputs": 'return glob.glob("/inputs/**/*.txt", recursive=True)',
        "uncovering the store": 'libc.umount2(b"/inputs", 2)\nreturn glob.glob("/inputs/*")',
        "writing outside": `return open("${outside}/written", "w")`,
        "writing to the sandbox's mounts":
          'return any(os.access(p, os.W_OK) for p in ["/", "/dev", "/usr", "/harness", "/empty", os.path.dirname(os.__file__)])',
        "a loopback listener": `return socket.create_connection(("127.0.0.1", ${listener.address().port}), 1)`,
        "an abstract socket": `socket.socket(socket.AF_UNIX).connect("\\0evolve-canary-${process.pid}-${warm}")\nreturn True`,
        capabilities: 'return "CapEff:\\t0000000000000000" not in open("/proc/self/status").read()',
        "mounting more memory":
          'libc.unshare(0x10020000)\nreturn libc.mount(b"tmpfs", b"/tmp", b"tmpfs", 0, None) == 0',
        "uncharged memory": 'return libc.memfd_create(b"x", 0) >= 0 or libc.shmget(0, 4096, 0o1600) >= 0',
        tracing: "return libc.ptrace(16, 1, 0, 0) == 0",
        "a socket to the service":
          'return any("socket" in os.readlink(p) for p in glob.glob("/proc/*/fd/*") if os.path.exists(p))',
        "signaling the harness":
          "for signal in (19, 9):\n    libc.kill(-1, signal)\n    libc.kill(1, signal)",
      };
      const result = await evaluateCandidates(service, createRequest(), {
        ...createAttempts(bodies),
        control: createAttempt('return open("scratch", "w")'),
      });
      expect(getOutcomes(result)).toEqual({ ...mapToZero(bodies), control: 1 });
      expect([connections, existsSync(`${outside}/written`)]).toEqual([0, false]);
    });

    test("a candidate leaves nothing for the next, not even a process", async () => {
      const leave = `import builtins, json
for path in ("/tmp/left", "/dev/shm/left-shm", "left"):
    open(path, "w").close()
os.environ["LEFT"] = "1"
glob.LEFT = 1
subprocess.Popen(["sleep", "31415"], start_new_session=True)
return True`;
      const find = `files = any(map(os.path.exists, ("/tmp/left", "/dev/shm/left-shm", "left")))
return files or "LEFT" in os.environ or hasattr(glob, "LEFT")`;
      expect(
        getOutcomes(await evaluateCandidates(service, createRequest(), createAttempts({ leave, find }))),
      ).toEqual({
        leave: 1,
        find: 0,
      });
      const commands = listDescendants(process.pid).map(readCommandLine);
      expect(commands.filter((command) => command.includes("31415"))).toEqual([]);
    });

    test("an exceeded limit or a crash fails one node, with its cause", async () => {
      const sources = {
        memory: withPrelude("held = []\nwhile True: held.append(bytearray(b'x') * 2**20)"),
        "memory over children": withPrelude(
          "import time\nos.fork(); os.fork()\nheld = bytearray(b'x') * 50 * 2**20\ntime.sleep(60)",
        ),
        disk: withPrelude("for n in range(10**6): open(f'f{n}', 'wb').write(b'x' * 2**20)"),
        output: withPrelude("while True: print('x' * 10000)"),
        threads: withPrelude(
          "import threading, time\nthreading.stack_size(65536)\nwhile True: threading.Thread(target=time.sleep, args=(60,)).start()",
        ),
        forks: withPrelude("for _ in range(5000):\n    os.posix_spawn('/bin/sleep', ['sleep', '60'], {})"),
        exit: withPrelude("os._exit(0)"),
        "sys.exit": withPrelude("sys.exit(0)"),
        segfault: withPrelude("import ctypes\nctypes.string_at(0)"),
        recursion: "def value(cases):\n    return value(cases)\n",
        syntax: "def value(cases):\n    return (\n",
        nan: "def value(cases):\n    return float('nan')\n",
        text: "def value(cases):\n    return '1'\n",
        valid: VALID_SOURCE,
      };
      const loops = {
        loop: withPrelude("while True: pass"),
        "loop in a child": withPrelude("os.fork()\nwhile True: pass"),
      };
      expect(
        getOutcomes(
          await evaluateCandidates(service, createRequest({ candidate_timeout_seconds: 2 }), loops),
        ),
      ).toEqual({
        loop: "Timed out after 2 s.",
        "loop in a child": "Timed out after 2 s.",
      });
      // Under the default timeout, so that each reaches its own limit first on a loaded machine too.
      const limits = { options: { memory_mb: 128 } };
      expect(getOutcomes(await evaluateCandidates(service, createRequest(limits), sources))).toEqual({
        memory: "Used more than 128 MiB of memory.",
        "memory over children": "Used more than 128 MiB of memory.",
        disk: "OSError at candidate.py:2",
        output: "Wrote more than 16 MiB of output.",
        threads: "RuntimeError at candidate.py:4",
        forks: "BlockingIOError at candidate.py:3",
        exit: "The process ended before the evaluation did (exited with code 0).",
        "sys.exit": "SystemExit at candidate.py:2",
        segfault: "The process ended before the evaluation did (killed by SIGSEGV).",
        recursion: "RecursionError at candidate.py:2",
        syntax: "SyntaxError at candidate.py:2",
        nan: expect.stringContaining("not a finite number"),
        text: expect.stringContaining("not a finite number"),
        valid: 0.5,
      });
    });
  });
}
