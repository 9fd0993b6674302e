// An entry is an abstract Unix socket. Like the loopback interface it belongs to the network namespace, so every
// service that a sandbox can reach sees it, whatever its TMPDIR.
import type { ChildProcess } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readFile } from "node:fs/promises";
import { createServer } from "node:net";

export const SANDBOX_HOSTNAME_ARGUMENTS = ["--hostname", "sandbox"];
const NAME_PREFIX = `evolve-network-sandbox-${process.getuid?.()}-`;
const ENTRY_PATTERN = new RegExp(`(?<= @${NAME_PREFIX})\\d+`, "g");

/** Tells this user's services, in any process, that `sandbox` shares their loopback interface until it exits. */
export function registerNetworkSandbox(sandbox: ChildProcess): void {
  const server = createServer((socket) => socket.destroy()).unref();
  server.on("error", () => sandbox.kill("SIGKILL"));
  server.listen({ path: `\0${NAME_PREFIX}${sandbox.pid}-${randomUUID()}`, exclusive: true });
  sandbox.once("close", () => server.close());
}

/** Returns the pid of each registered sandbox that is running. */
export async function listNetworkSandboxes(): Promise<number[]> {
  const pids: number[] = [];
  for (const pid of new Set((await readFile("/proc/net/unix", "latin1")).match(ENTRY_PATTERN))) {
    // Any user can bind a name with the pid of any process.
    const commandLine = await readFile(`/proc/${pid}/cmdline`, "latin1").catch(() => "");
    if (commandLine.includes(SANDBOX_HOSTNAME_ARGUMENTS.join("\0"))) pids.push(Number(pid));
  }
  return pids;
}
