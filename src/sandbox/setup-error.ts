import { FatalRunError } from "../util/errors.js";

/** An error in this machine's configuration, as one line. `doctor` prints `problem` and `fix` separately. */
export class SetupError extends FatalRunError {
  constructor(
    readonly problem: string,
    readonly fix: string,
  ) {
    super(`${problem}. Fix: ${fix}`);
  }
}

export const NAMESPACES_FIX =
  "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0  # in a container, see docs/deployment.md";
export const INTERPRETER_FIX =
  "sudo apt-get install python3 python3-venv && export SCIENCE_AGENT_EVOLVE_PYTHON=/usr/bin/python3";
export const SANDBOX_NONE_FIX =
  "pass --sandbox none to run the commands, and so each candidate's code, unconfined in a temporary copy";
