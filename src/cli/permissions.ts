import { existsSync, readdirSync, realpathSync } from "node:fs";
import { resolve } from "node:path";
import { parseAgents } from "../config/agents.js";
import { readSettings, type SandboxPermissions, type Settings } from "../config/settings.js";
import { isWithin } from "../util/paths.js";

/** The sandbox's own paths. No mount point may contain one or be inside one. */
const RESERVED_MOUNT_POINTS = [
  "/proc",
  "/dev",
  "/harness",
  "/inputs",
  "/shown",
  "/layers",
  "/spool",
  "/empty",
  "/tmp/work",
];
const GPU_DEVICE_PATTERN = /^(nvidia.*|kfd|dri)$/;

export interface PermissionFlags {
  mount?: string[];
  env?: string[];
  allowNetwork?: boolean;
  gpu?: boolean;
  sandbox?: Settings["sandbox"];
  agent?: string[];
  agentEnv?: string[];
}

/** Reads the settings, with the sandbox permissions that the flags grant. */
export function readSettingsWithPermissions({
  mount = [],
  env = [],
  allowNetwork = false,
  gpu,
  sandbox = "bubblewrap",
  agent = [],
  agentEnv = [],
}: PermissionFlags): Settings {
  const grants = {
    mounts: mount.map(parseMount),
    env: Object.fromEntries(env.map((text) => parseVariable(text, "--env"))),
    network: allowNetwork,
    devices: gpu ? findGpuDevices() : [],
  };
  parseAgents(agent);
  const agentVariables = agentEnv.map((text) => parseVariable(text, "--agent-env"));
  return { ...readSettings(), grants, sandbox, agents: agent, agentEnv: Object.fromEntries(agentVariables) };
}

function parseMount(text: string): SandboxPermissions["mounts"][number] {
  const [, path = "", mountPoint] = /^(.*?)(?::(\/.*))?$/s.exec(text)!;
  if (!existsSync(path)) throw new Error(`--mount ${text}: there is no ${path}.`);
  const at = resolve(mountPoint ?? path);
  const reserved = RESERVED_MOUNT_POINTS.find((each) => isWithin(at, each) || isWithin(each, at));
  if (reserved)
    throw new Error(
      `--mount ${text}: the sandbox reserves ${reserved}. Choose another mount point, with PATH:/mount-point.`,
    );
  return { from: realpathSync(path), at };
}

function parseVariable(text: string, flag: string): [string, string] {
  const [, name, given] = /^([A-Za-z_]\w*)(?:=(.*))?$/s.exec(text) ?? [];
  if (!name) throw new Error(`${flag} takes NAME or NAME=value.`);
  const value = given ?? process.env[name];
  if (value === undefined) throw new Error(`${flag} ${name}: that variable is not set.`);
  return [name, value];
}

function findGpuDevices(): string[] {
  const names = readdirSync("/dev").filter((name) => GPU_DEVICE_PATTERN.test(name));
  if (names.length === 0) throw new Error("--gpu: this machine has no /dev/nvidia*, /dev/kfd or /dev/dri.");
  return names.map((name) => `/dev/${name}`);
}
