import { availableParallelism } from "node:os";
import { join, resolve } from "node:path";
import { resolveDataDirectory } from "./data-directory.js";

const ENV_PREFIX = "SCIENCE_AGENT_EVOLVE_";

/** The permissions of Python and command sandboxes. The operator sets them on the command line; a request can't. */
export interface SandboxPermissions {
  /** Host paths, mounted read-only. */
  mounts: { from: string; at: string }[];
  env: Record<string, string>;
  /** Share the host's network. */
  network: boolean;
  /** Device files, for a GPU. */
  devices: string[];
}

export interface Settings {
  token: string | undefined;
  host: string;
  port: number;
  dataDir: string;
  candidateDir: string;
  /** Cached Python environments. */
  envDir: string;
  /** Where repositories are built. Default: `dataDir`, or the temporary directory if `sandbox` is "none". */
  buildDir: string | undefined;
  /** "none" runs the commands of repository tasks with no sandbox. Only the operator sets it. */
  sandbox: "bubblewrap" | "none";
  /** Whether sandboxes get the tools on PATH and their package caches, or only the system directories. */
  toolchain: boolean;
  python: string;
  /** The active virtual or conda environment, whose packages Python jobs can import. */
  activeEnvironment: string | undefined;
  bwrap: string;
  /** The maximum number of concurrent evaluations, over all runs. */
  slots: number;
  /** If false, each Python evaluation starts a new sandbox instead of forking a warm one. */
  warm: boolean;
  maxRuns: number;
  grants: SandboxPermissions;
  /** The coding agents that a request may select, as values of `--agent`. Only the operator sets them. */
  agents: string[];
  /** Variables that only agents get, such as a key. */
  agentEnv: Record<string, string>;
  /** If set, evaluations are queued in this Redis for remote workers. */
  redisUrl: string | undefined;
  /** The workers' credential. It authorizes only their heartbeats and the download of job inputs. */
  workerToken: string | undefined;
  /** The maximum unpacked size of a bundle. */
  bundleLimits: { bytes: number; files: number };
  /** The service deletes data that has been unused for this many days. 0 disables deletion. */
  retainDays: number;
}

export function readSettings(env: Record<string, string | undefined> = process.env): Settings {
  const readString = (name: string): string | undefined => env[ENV_PREFIX + name]?.trim() || undefined;
  const readInteger = (name: string, defaultValue: number, min: number, max: number): number => {
    const value = Number(readString(name) ?? defaultValue);
    if (Number.isInteger(value) && value >= min && value <= max) return value;
    throw new Error(
      `${ENV_PREFIX}${name} must be an integer from ${min} to ${max}, not "${readString(name)}".`,
    );
  };
  const dataDir = resolveDataDirectory(env);
  const buildDir = readString("BUILD_DIR");
  const toolchain = readInteger("TOOLCHAIN", 1, 0, 1) === 1;
  return {
    token: readString("INTERNAL_TOKEN"),
    host: readString("HOST") ?? "127.0.0.1",
    port: readInteger("PORT", 4313, 0, 65_535),
    dataDir,
    candidateDir: resolve(readString("CANDIDATE_DIR") ?? join(dataDir, "evolve-candidates")),
    envDir: resolve(readString("ENV_DIR") ?? join(dataDir, "evolve-envs")),
    buildDir: buildDir && resolve(buildDir),
    sandbox: "bubblewrap",
    toolchain,
    python: readString("PYTHON") ?? "python3",
    activeEnvironment: (toolchain && (env.VIRTUAL_ENV || env.CONDA_PREFIX)) || undefined,
    bwrap: readString("BWRAP") ?? "bwrap",
    slots: readInteger("SLOTS", Math.min(availableParallelism(), 256), 1, 256),
    warm: readInteger("WARM", 1, 0, 1) === 1,
    maxRuns: readInteger("MAX_RUNS", 256, 1, 10_000),
    grants: { mounts: [], env: {}, network: false, devices: [] },
    agents: [],
    agentEnv: {},
    redisUrl: readString("REDIS_URL"),
    workerToken: readString("WORKER_TOKEN"),
    bundleLimits: {
      bytes: readInteger("BUNDLE_MB", 2048, 1, 1_048_576) * 2 ** 20,
      files: readInteger("BUNDLE_FILES", 100_000, 1, 10_000_000),
    },
    retainDays: readInteger("RETAIN_DAYS", 0, 0, 36_500),
  };
}
