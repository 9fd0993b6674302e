import { spawn } from "node:child_process";
import { once } from "node:events";
import { globSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished, vi } from "vitest";
import { ignoreErrors } from "../../src/storage/disk.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createHttpClient, ENV_DIR } from "./service.js";

/** Starts the built `evolve` command, prefixed by `wrapper`. It is killed when the test finishes. */
export function spawnEvolve(args, { dataDir, env = {}, cwd = undefined, wrapper = [] }) {
  const [command, ...rest] = [...wrapper, process.execPath, join(PACKAGE_ROOT, "dist/cli/main.js"), ...args];
  const directoryEnv = { SCIENCE_AGENT_DATA_DIR: dataDir, SCIENCE_AGENT_EVOLVE_ENV_DIR: ENV_DIR };
  const child = spawn(command, rest, {
    cwd,
    env: {
      ...process.env,
      ...directoryEnv,
      SCIENCE_AGENT_EVOLVE_PORT: "0",
      SCIENCE_AGENT_EVOLVE_SLOTS: "2",
      ...env,
    },
  });
  const exited = once(child, "close");
  onTestFinished(async () => {
    // A descendant that outlived the command could write to a temporary directory during its removal.
    const isRunning = child.exitCode === null && child.signalCode === null;
    const descendants = isRunning ? listDescendants(child.pid) : [];
    child.kill("SIGKILL");
    for (const pid of descendants) ignoreErrors(() => process.kill(pid, "SIGKILL"));
    await exited;
    await vi.waitUntil(() => !descendants.some(isAlive), { timeout: 30_000, interval: 5 });
  });
  return { child, exited };
}

export async function runEvolve(args, options) {
  const { child, exited } = spawnEvolve(args, options);
  const [stdout, stderr, [code]] = await Promise.all([text(child.stdout), text(child.stderr), exited]);
  return { stdout, stderr, code };
}

/** Starts the service in a child process. */
export async function startServiceProcess(options) {
  const { child, exited } = spawnEvolve(["serve"], options);
  const stderr = text(child.stderr);
  const earlyExit = exited.then(async () => Promise.reject(new Error(await stderr)));
  const [banner] = await Promise.race([once(child.stdout, "data"), earlyExit]);
  return { ...createHttpClient(/http:\S+/.exec(banner)[0]), child, exited, stderr };
}

/** In breadth-first order. Its cost doesn't grow with the machine's process count, so tests can poll it. */
export function listDescendants(pid) {
  const pids = [pid];
  for (const parent of pids) pids.push(...listChildren(parent));
  return pids.slice(1);
}

function listChildren(pid) {
  const lists = globSync(`/proc/${pid}/task/*/children`).map(readProcFile);
  return lists.join(" ").split(" ").filter(Boolean).map(Number);
}

export function isAlive(pid) {
  const stat = readProcFile(`/proc/${pid}/stat`);
  return stat !== "" && !stat.split(") ").at(-1).startsWith("Z");
}

export function readCommandLine(pid) {
  return readProcFile(`/proc/${pid}/cmdline`);
}

/** Empty if the process or thread has exited. */
function readProcFile(path) {
  try {
    return readFileSync(path, "utf8");
  } catch {
    return "";
  }
}
