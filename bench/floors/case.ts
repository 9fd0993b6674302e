import { readFileSync } from "node:fs";
import { join } from "node:path";
import { readSettings } from "../../src/config/settings.js";
import { RunDirectory } from "../../src/storage/run-directory.js";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { spawnProcess, withTempDirectory } from "../processes.js";
import { CLI_PATH } from "../service.js";

export const RUN_ID = "run";
const SAMPLE_MS = 20;

/** One size of a case. `scaleCount` multiplies a typical count by the size's factor. */
export interface CaseContext {
  directory: string;
  scaleCount(baseCount: number): number;
}

/** Throws if the measured work fails verification. */
export type BenchmarkCase = (context: CaseContext) => AsyncIterable<CostComparison>;

export interface CostComparison {
  work: string;
  size: string;
  product: ResourceCost;
  floor: ResourceCost;
}

export interface ResourceCost {
  ms: number;
  /** The peak resident memory of the monitored process, without its children. */
  mib?: number;
}

export type Timed<Value> = ResourceCost & { value: Value };

export async function measureCost<Value>(
  work: () => Value | Promise<Value>,
  pid?: number,
): Promise<Timed<Value>> {
  let mib: number | undefined;
  const sampleMemory = (): void => {
    mib = (pid && readPeakMemoryMib(pid)) || mib;
  };
  const timer = setInterval(sampleMemory, SAMPLE_MS);
  try {
    const start = performance.now();
    const value = await work();
    const ms = performance.now() - start;
    sampleMemory();
    return { ms, mib, value };
  } finally {
    clearInterval(timer);
  }
}

/** The median of three, for short work that can be repeated. */
export async function measureMedian<Result extends ResourceCost>(
  measure: () => Promise<Result>,
): Promise<Result> {
  return [await measure(), await measure(), await measure()].sort((a, b) => a.ms - b.ms)[1]!;
}

/** Measures a process from start to exit. `value` is its output. */
export function measureProcess(program: string, args: string[], env = {}): Promise<Timed<string>> {
  return withTempDirectory(async (directory) => {
    const start = performance.now();
    const child = spawnProcess(program, args, directory, env);
    const { mib, value: code } = await measureCost(() => child.exited, child.pid);
    const ms = performance.now() - start;
    if (code !== 0)
      throw new Error(`${args.join(" ")} exited with code ${code}:\n${child.readOutput().slice(-2000)}`);
    return { ms, mib, value: child.readOutput() };
  });
}

export function measureEvolve(dataDir: string, ...args: string[]): Promise<Timed<string>> {
  return measureProcess(process.execPath, [CLI_PATH, ...args], createServiceEnv(dataDir));
}

/** `script` is a path relative to bare/. */
export function measureBaselineScript(script: string, ...args: string[]): Promise<Timed<string>> {
  return measureProcess(process.execPath, [getBaselineScriptPath(script), ...args]);
}

export function getBaselineScriptPath(script: string): string {
  return join(PACKAGE_ROOT, "bench/floors/bare", script);
}

export function createServiceEnv(dataDir: string): NodeJS.ProcessEnv {
  return {
    SCIENCE_AGENT_DATA_DIR: dataDir,
    SCIENCE_AGENT_EVOLVE_CANDIDATE_DIR: undefined,
    SCIENCE_AGENT_EVOLVE_REDIS_URL: undefined,
    OPENAI_API_KEY: "unused",
  };
}

export function getRunDirectory(dataDir: string, runId = RUN_ID): RunDirectory {
  return new RunDirectory(readSettings(createServiceEnv(dataDir)), runId);
}

export function readLines(path: string): string[] {
  return readFileSync(path, "utf8").trimEnd().split("\n");
}

export function assertContains(text: string, expected: string): void {
  if (!text.includes(expected)) throw new Error(`expected "${expected}" in:\n${text.slice(0, 2000)}`);
}

/** Returns undefined if the process has exited. */
function readPeakMemoryMib(pid: number): number | undefined {
  try {
    return Number(/^VmHWM:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / 1024;
  } catch {
    return undefined;
  }
}
