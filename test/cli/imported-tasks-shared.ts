import { join } from "node:path";
import { runEvolve } from "../support/process.js";

const NO_PROVIDERS = {
  OPENAI_API_KEY: "",
  OPENAI_BASE_URL: "",
  ANTHROPIC_API_KEY: "",
  ANTHROPIC_BASE_URL: "",
};

/** From inside the task's directory, with the data directory there too. */
export const runInDirectory = (cwd, command, env = {}) =>
  runEvolve(command.split(" "), { cwd, dataDir: join(cwd, "data"), env: { ...NO_PROVIDERS, ...env } });
