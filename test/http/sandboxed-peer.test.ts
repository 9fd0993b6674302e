import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { isSocketOutsideSandboxes } from "../../src/http/peer-process.js";
import { BubblewrapSandbox } from "../../src/sandbox/bubblewrap.js";
import { createTempDirectory, startService } from "../support/service.js";

test("without a token, a sandbox that has the network is rejected, and the user's other clients are not", async () => {
  const service = await startService({ token: undefined });
  onTestFinished(() => service.close());
  const bubblewrap = await BubblewrapSandbox.open(service.settings.bwrap, []);
  const script = `curl -s ${service.url}/runs; curl -s -X POST ${service.url}/runs/id/stop; echo started >&2; cat`;
  // A supervisor keeps the user's uid, even if that is root's.
  const spec = { expose: [], network: true, isSupervisor: true, stdio: ["pipe", "pipe", "pipe"] };
  // The service's TMPDIR is another.
  vi.stubEnv("TMPDIR", createTempDirectory());
  const sandbox = bubblewrap.spawn(["/bin/sh", "-c", script], spec);
  vi.unstubAllEnvs();
  onTestFinished(() => void sandbox.kill());
  const output = text(sandbox.stdout);
  await once(sandbox.stderr, "data");

  expect((await service.call("GET", "/runs")).status).toBe(200);
  sandbox.stdin.end();
  expect((await output).match(/may be from a sandbox/g)).toHaveLength(2);
});

test("a socket with no visible owner is rejected, even during an SSH login", async () => {
  // As sshd does, the process takes that name and forbids access to its descriptors.
  const script =
    "import ctypes; prctl = ctypes.CDLL(None).prctl; prctl(15, b'sshd'); prctl(4, 0); print(flush=True); input()";
  const login = spawn("python3", ["-c", script]);
  onTestFinished(() => void login.kill());
  await once(login.stdout, "data");
  expect(await isSocketOutsideSandboxes("0", [])).toBe(false);
});
