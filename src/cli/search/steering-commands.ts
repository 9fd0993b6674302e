import type { Command } from "commander";
import { addCommand, createServerOption, JSON_OPTION, parseCount } from "../options.js";
import { withService } from "../service.js";

const RUN_DESCRIPTION = "an id or an id prefix (default: the only running run)";

function addSteeringCommand(...args: Parameters<typeof addCommand>): Command {
  return addCommand(...args)
    .addOption(
      createServerOption("for that server's run, with the token in SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN"),
    )
    .option(...JSON_OPTION);
}

export function addSteeringCommands(program: Command): void {
  addSteeringCommand(program, "hint", "add advice to every later prompt of a run", [
    "hint 'the input is always sorted' # for the running run",
  ])
    .argument("<text>")
    .option("--run <id>", RUN_DESCRIPTION)
    .action((text, flags) =>
      withService(flags, async (service) => (await import("./steer.js")).addHint(service, text, flags)),
    );

  addSteeringCommand(program, "submit", "have a run score a candidate of yours", [
    "submit better.py # the whole program",
    "submit src/a.c src/b.c # these replace the seed's files",
    "submit --patch fix.patch --parent 12 # a change to node 12",
  ])
    .argument("[files...]", "- reads the whole program from standard input")
    .option("--patch <path>", "a unified diff against the parent; - reads standard input")
    .option("--delete <paths...>", "files of the parent that the candidate lacks")
    .option("--parent <node>", "the node that it changes (default: 0, the seed)", parseCount)
    .option("--summary <text>", "a one-line description of the change")
    .option("--no-wait", "don't wait for the score")
    .option("--run <id>", RUN_DESCRIPTION)
    .action(async (paths, flags) => {
      process.exitCode = await withService(flags, async (service) =>
        (await import("./steer.js")).submitCandidate(service, paths, flags),
      );
    });

  addSteeringCommand(program, "prune", "exclude a node and its descendants from a run's search and result", [
    "prune 12 # of the running run",
  ])
    .argument("<node>", "a number", parseCount)
    .option("--run <id>", RUN_DESCRIPTION)
    .action((index, flags) =>
      withService(flags, async (service) => (await import("./steer.js")).pruneNode(service, index, flags)),
    );

  addSteeringCommand(program, "stop", "end a run's search, and wait for its minimized and verified result", [
    "stop --now # as Ctrl-C does",
  ])
    .argument("[run]", RUN_DESCRIPTION)
    .option("--now", "skip minimization and verification")
    .action((run, flags) =>
      withService(flags, async (service) => (await import("./steer.js")).stopRun(service, run, flags)),
    );
}
