import { runEvolve } from "../support/process.js";
import { createTempDirectory } from "../support/service.js";

export const run = (args, options = {}) =>
  runEvolve(["run", ...args], { dataDir: createTempDirectory(), ...options });
