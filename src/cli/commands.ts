import { join } from "node:path";
import { Command } from "commander";
import { PACKAGE_ROOT, readPackageVersion } from "../util/paths.js";
import { EXIT } from "./exit.js";
import { addGeneCommands } from "./genes/commands.js";
import { formatExamples } from "./options.js";
import { addReleaseCommands } from "./release/commands.js";
import { addReadCommands } from "./results/commands.js";
import { addSearchCommands } from "./search/commands.js";
import { addSteeringCommands } from "./search/steering-commands.js";
import { addSetupCommands } from "./setup/commands.js";

const EXAMPLES = [
  "init my-task # write a task",
  "run my-task --ui # search, and watch",
  "diff # see what changed",
];
const EXIT_CODES =
  "0 done, 1 failed, 2 bad input, 3 this machine can't run the task, 4 a promotion waits for approval or a verdict is inconclusive, 130 interrupted";

/** Defines every command. Each is loaded when it is called, so that --help is instant. */
export function createProgram(): Command {
  const program = new Command("evolve")
    .description("Improve a program by search.")
    .version(readPackageVersion())
    .showHelpAfterError("(--help lists the commands and options)")
    .configureHelp({ subcommandTerm: (command) => command.name() })
    .addHelpText("after", `${formatExamples(EXAMPLES)}\n\nExit codes: ${EXIT_CODES}`)
    .addHelpText("after", `Manual: ${join(PACKAGE_ROOT, "docs/cli.md")}`)
    .exitOverride(({ exitCode }) => process.exit(exitCode === 0 ? EXIT.ok : EXIT.badInput));

  addSearchCommands(program.commandsGroup("Search:"));
  addSteeringCommands(program.commandsGroup("Steer a run:"));
  addReadCommands(program.commandsGroup("Read the results:"));
  addReleaseCommands(program.commandsGroup("Put them to use:"));
  addGeneCommands(program);
  addSetupCommands(program.commandsGroup("Set up:").helpCommand("help [command]", "describe a command"));
  return program;
}
