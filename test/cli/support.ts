import { join } from "node:path";
import { runEvolve, spawnEvolve } from "../support/process.js";
import { createTempDirectory } from "../support/service.js";

const PTY_SCRIPT = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";

/** Options that run the command in a color pseudoterminal, to which its stdin is forwarded. */
export const createTerminalOptions = (env = {}) => ({
  wrapper: ["python3", "-c", PTY_SCRIPT],
  env: { TERM: "xterm-256color", CI: undefined, NO_COLOR: undefined, FORCE_COLOR: undefined, ...env },
});

/** A directory to work in, with its own data directory. */
export function createCliFixture(files = {}) {
  const cwd = createTempDirectory(files);
  const paths = { cwd, dataDir: join(cwd, "data") };
  return {
    ...paths,
    run: (args, options = {}) =>
      runEvolve(typeof args === "string" ? args.split(" ") : args, { ...paths, ...options }),
    start(args, options = {}) {
      const started = { ...spawnEvolve(args, { ...paths, ...options }), output: "" };
      started.child.stdout.on("data", (chunk) => {
        started.output += chunk;
      });
      return started;
    },
  };
}
