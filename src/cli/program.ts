import { createWriteError, getErrorMessage, isDiskFullError } from "../util/errors.js";
import { sanitizeText } from "../util/text.js";
import { createProgram } from "./commands.js";
import { EXIT, getExitCode } from "./exit.js";
import { formatCommandLine } from "./shell.js";
import { colorize } from "./terminal.js";

// EPIPE, as from `| head`, is not a failure. Other write errors, such as ENOSPC, are.
process.stderr.on("error", () => {});
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") reportFailure(createWriteError("Standard output", error), EXIT.failed);
});

try {
  await createProgram().parseAsync();
} catch (error) {
  const failure = isDiskFullError(error) ? createWriteError(error.path ?? "A file", error) : error;
  reportFailure(failure, getExitCode(failure));
}

function reportFailure(error: unknown, code: number): void {
  console.error(`${colorize("red", "evolve:", process.stderr)} ${sanitizeText(getErrorMessage(error))}`);
  if (code === EXIT.unavailable) console.error(`To see what works here: ${formatCommandLine("doctor")}`);
  process.exitCode = code;
}
