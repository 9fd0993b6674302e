import { execFile } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { PACKAGE_ROOT } from "../src/util/paths.js";
import { ENV_DIR } from "./support/service.js";

/** `npm pack` installs and builds, with a cold cache and beside other tests. */
export const COMMAND_TIMEOUT_MS = 600_000;
const UNTRACKED_PATHS = [".cache", ".env", ".git", "data", "dist", "node_modules"];
const NPM_ENV = { npm_config_prefer_offline: "true", npm_config_audit: "false", npm_config_fund: "false" };

// `npm test` exports variables that point to the checkout, which a user's shell does not have.
const NPM_VARIABLE_PATTERN = /^npm_(package_|lifecycle_|config_local_prefix$)/;
export const USER_ENV = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !NPM_VARIABLE_PATTERN.test(name))),
  PATH: process.env.PATH.split(":")
    .filter((path) => !path.endsWith("node_modules/.bin"))
    .join(":"),
  SCIENCE_AGENT_EVOLVE_ENV_DIR: ENV_DIR,
  SCIENCE_AGENT_EVOLVE_PORT: "0",
};

export async function runUserCommand(cwd, command, args, env = {}) {
  const options = { cwd, env: { ...USER_ENV, ...env }, timeout: COMMAND_TIMEOUT_MS };
  const { stdout } = await promisify(execFile)(command, args, options).catch((error) => {
    throw new Error(`${error.message}\n${error.stdout}`);
  });
  return stdout;
}

/** Commits a copy of the working tree, without build outputs, to a new repository in `directory`. */
export async function commitCopy(directory) {
  for (const name of readdirSync(PACKAGE_ROOT).filter((each) => !UNTRACKED_PATHS.includes(each)))
    cpSync(join(PACKAGE_ROOT, name), join(directory, name), { recursive: true });
  const author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"];
  for (const args of [["init"], ["add", "."], [...author, "commit", "-m", "Copy"]])
    await runUserCommand(directory, "git", args);
}

/** Packs a fresh clone, which has neither node_modules nor dist. */
export async function packClone(repository, cloneDirectory) {
  await runUserCommand(repository, "git", ["clone", "--quiet", ".", cloneDirectory]);
  return join(
    cloneDirectory,
    (await runUserCommand(cloneDirectory, "npm", ["pack", "--silent"], NPM_ENV)).trim(),
  );
}

/** Installs into a new project, or globally under a prefix in it. Returns the paths of the command and the package. */
export async function installPackage(project, spec, scope) {
  mkdirSync(project);
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  const prefix = join(project, "prefix");
  const [flags, command, modules] =
    scope === "global"
      ? [["--global", "--prefix", prefix], join(prefix, "bin/evolve"), join(prefix, "lib/node_modules")]
      : [[], join(project, "node_modules/.bin/evolve"), join(project, "node_modules")];
  await runUserCommand(project, "npm", ["install", ...flags, spec], NPM_ENV);
  return { command, packageRoot: join(modules, "evolve-sidecar") };
}
