import { existsSync, realpathSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { parseAgents } from "../../config/agents.js";
import { isSystemPath } from "../bubblewrap.js";

/** On Fedora and its derivatives, the entries of /etc/ssl/certs link to these. */
const CERTIFICATE_PATHS = ["/etc/pki/ca-trust", "/etc/pki/tls/certs"];

/** Returns the absolute path of `program`, which is a path or a name on PATH. */
export function findProgram(program: string): string | undefined {
  const directories = program.includes("/") ? ["."] : (process.env.PATH ?? "").split(":").filter(Boolean);
  return directories
    .map((directory) => resolve(directory, program))
    .find((path) => statSync(path, { throwIfNoEntry: false })?.isFile());
}

/** Returns what a sandbox must expose to run `agents`: Node, certificates, and each program with its npm packages. */
export function listAgentPaths(agents: readonly string[]): string[] {
  if (agents.length === 0) return [];
  const programPaths = parseAgents(agents).flatMap(({ program }) => findProgram(program) ?? []);
  const paths = [process.execPath, ...programPaths]
    .map((path) => realpathSync(path).replace(/(?<=\/node_modules)\/.*/s, ""))
    .filter((path) => !isSystemPath(path));
  return [...new Set(paths), ...CERTIFICATE_PATHS.filter(existsSync)];
}
