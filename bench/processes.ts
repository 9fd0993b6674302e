import { spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { readdir, readFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

const SAMPLE_MS = 250;

export interface BenchmarkProcess {
  pid: number;
  isRunning(): boolean;
  /** Resolves to the exit code. */
  exited: Promise<number | null>;
  stop(): Promise<unknown>;
  readOutput(): string;
}

export async function withTempDirectory<T>(use: (directory: string) => Promise<T>): Promise<T> {
  const directory = mkdtempSync(join(tmpdir(), "evolve-bench-"));
  try {
    return await use(directory);
  } finally {
    rmSync(directory, { recursive: true, force: true });
  }
}

/** Output goes to a file in `directory`, so that reading it takes no CPU from the measurement. */
export function spawnProcess(
  program: string,
  args: string[],
  directory: string,
  env: NodeJS.ProcessEnv,
): BenchmarkProcess {
  const log = join(directory, "output.log");
  const descriptor = openSync(log, "w");
  const child = spawn(program, args, {
    cwd: directory,
    env: { ...process.env, ...env },
    stdio: ["ignore", descriptor, descriptor],
  });
  closeSync(descriptor);
  const exited = once(child, "exit").then(([code]) => code as number | null);
  return {
    pid: child.pid!,
    isRunning: () => child.exitCode === null && child.signalCode === null,
    exited,
    stop: () => {
      child.kill();
      return exited;
    },
    readOutput: () => readFileSync(log, "utf8"),
  };
}

/** The highest PSS, in MiB, of a process and all its descendants, sampled until `work` settles. */
export async function measurePeakMemory(root: number, work: Promise<unknown>): Promise<number> {
  const settled = Promise.allSettled([work]);
  let peakKib = 0;
  do {
    let kib = 0;
    for (const pid of await listProcessTree(root))
      kib += Number(/^Pss:\s+(\d+)/m.exec(await readProcFile(pid, "smaps_rollup"))?.[1] ?? 0);
    peakKib = Math.max(peakKib, kib);
  } while (!(await Promise.race([settled, sleep(SAMPLE_MS)])));
  return peakKib / 1024;
}

async function listProcessTree(root: number): Promise<number[]> {
  const pids = (await readdir("/proc")).map(Number).filter(Number.isInteger);
  const stats = await Promise.all(pids.map((pid) => readProcFile(pid, "stat")));
  const parents = stats.map((stat) => Number(/.*\) \S (\d+)/s.exec(stat)?.[1]));
  const tree = [root];
  for (const member of tree) tree.push(...pids.filter((_, index) => parents[index] === member));
  return tree;
}

/** Returns "" if the process has exited. Other errors are thrown, since ignoring them would underreport memory. */
function readProcFile(pid: number, file: string): Promise<string> {
  return readFile(`/proc/${pid}/${file}`, "utf8").catch((error: NodeJS.ErrnoException) => {
    if (error.code === "ENOENT" || error.code === "ESRCH") return "";
    throw error;
  });
}
