import { existsSync, mkdirSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { basename, dirname, isAbsolute, join, resolve } from "node:path";
import { sha256 } from "../util/hash.js";
import { isWithin } from "../util/paths.js";

type Environment = Record<string, string | undefined>;

/** SCIENCE_AGENT_DATA_DIR; else the working directory's external data directory, if it exists; else ./data. */
export function resolveDataDirectory(env: Environment): string {
  if (env.SCIENCE_AGENT_DATA_DIR) return resolve(env.SCIENCE_AGENT_DATA_DIR);
  const externalDirectory = getExternalDataDirectory(env);
  return existsSync(externalDirectory) ? externalDirectory : resolve("data");
}

/**
 * Creates the working directory's external data directory, if ./data would be a new directory inside the
 * repository task `taskDirectory` or its git work tree. Later commands in this working directory then use it.
 */
export function keepDataOutsideRepository(taskDirectory: string, env: Environment = process.env): void {
  if (env.SCIENCE_AGENT_DATA_DIR || existsSync("data/evolve-runs") || !existsSync(taskDirectory)) return;
  const realDirectory = realpathSync(taskDirectory);
  if (isWithin(process.cwd(), findGitWorkTree(realDirectory) ?? realDirectory))
    mkdirSync(getExternalDataDirectory(env), { recursive: true, mode: 0o700 });
}

function getExternalDataDirectory({ XDG_STATE_HOME: stateHome = "" }: Environment): string {
  const root = isAbsolute(stateHome) ? stateHome : join(homedir(), ".local/state");
  return join(
    root,
    "evolve",
    `${basename(process.cwd()).slice(0, 50)}-${sha256(process.cwd()).slice(0, 12)}`,
  );
}

function findGitWorkTree(directory: string): string | undefined {
  if (existsSync(join(directory, ".git"))) return directory;
  return dirname(directory) === directory ? undefined : findGitWorkTree(dirname(directory));
}
