import { type Command, InvalidArgumentError, Option } from "commander";
import { DEFAULTS } from "../../config/defaults.js";
import { listEngineNames } from "../../engines/registry.js";
import { LANGUAGES } from "../../languages/registry.js";
import { COST_IN_CENTS, TIME_IN_SECONDS, TOKEN_COUNT } from "../../util/quantities.js";
import { addGeneOptions } from "../genes/commands.js";
import {
  addAgentOptions,
  addCommand,
  addServerOption,
  addTaskOptions,
  createChoiceOption,
  createQuantityOption,
  parseFiniteNumber,
  parsePositiveInteger,
} from "../options.js";

export function addSearchCommands(program: Command): void {
  addCommand(program, "init", "write a small task that works, to start from", [
    "init # in a Cargo, Go, npm, CMake, Maven or Python project: propose its sources and commands",
    "init my-task # needs no model, Python or bubblewrap",
    "init prices --mode dataset --language python # predict a column of a CSV file",
  ])
    .argument("[directory]", "created if it is missing; no file is overwritten", ".")
    .addOption(
      createChoiceOption("--mode <mode>", "what scores it", ["script", "dataset", "tests", "judge"]).default(
        "script",
      ),
    )
    .addOption(createChoiceOption("--language <name>", "the seed's", LANGUAGES).default("javascript"))
    .action(async (directory, flags, command: Command) => {
      const isTemplateChosen = ["mode", "language"].some(
        (key) => command.getOptionValueSource(key) === "cli",
      );
      if (!isTemplateChosen && (await import("./init-repository.js")).initRepositoryTask(directory)) return;
      (await import("./init.js")).initTask(directory, flags);
    });

  const run = addCommand(program, "run", "search for a better program, and score it on held-out cases", [
    "run . --sources 'src/*.py' --check-command pytest --eval-command 'python bench.py' --metric wall_time --model NAME # speed up a project",
    "run my-task --ui # tune its numbers, and watch",
    "run my-task --model NAME --max-cost 5 # let a model rewrite it",
    "run --resume --expansions 500 # extend the latest run",
    "run my-task --server https://evolve.example # search on another machine",
  ])
    .option("--expansions <count>", "candidates to try", parsePositiveInteger)
    .option("--workers <count>", "candidates in flight", parsePositiveInteger)
    .addOption(createChoiceOption("--engine <name>", "the algorithm that selects parents", listEngineNames()))
    .option("-t, --target-score <score>", "end once the best score is this good", parseFiniteNumber)
    .addOption(
      createQuantityOption("--max-cost <dollars>", "end at this cost, such as 5 or 50c", COST_IN_CENTS),
    )
    .addOption(
      createQuantityOption("--max-tokens <count>", "end at this many tokens in all, such as 2M", TOKEN_COUNT),
    )
    .addOption(
      createQuantityOption("--max-time <time>", "end after this time, such as 20m or 1h30m", TIME_IN_SECONDS),
    )
    .addOption(createVerifyTimeOption())
    .option("--out <path>", "the file or directory for the best program (default: the run's directory)")
    .option("--resume [id]", "resume a run with its stored task and flags (default: the task's latest)")
    .addOption(
      new Option("--tuner", "use the tuner, even if a config or the resumed run has models").conflicts([
        "model",
        "agent",
      ]),
    )
    .addOption(
      new Option(
        "--manual",
        "propose nothing: score only what evolve submit sends, until evolve stop",
      ).conflicts(["model", "tuner", "agent"]),
    )
    .option("--minimal-patch", "revert what the best program's gain does not need (the default)")
    .option("--no-minimal-patch", "keep the best program whole")
    .option("--no-probe", "don't check first that the scoring can rank")
    .option("--ui", "serve the dashboard on loopback, and print its link")
    .addOption(
      new Option("--port <number>", "for --ui (default: the run's previous one, or a free one)")
        .argParser(parsePort)
        .implies({ ui: true }),
    )
    .option("--json", "print the event records instead of progress");
  addAgentOptions(run)
    .addOption(
      createQuantityOption(
        "--agent-timeout <time>",
        `for one session (default: ${DEFAULTS.agents.timeout_seconds / 60}m)`,
        TIME_IN_SECONDS,
      ),
    )
    .option(
      "--agent-turns <count>",
      `tool calls in one session (default: ${DEFAULTS.agents.max_tool_calls})`,
      parsePositiveInteger,
    )
    .option(
      "--agent-share <fraction>",
      `of the expansions, with --model (default: ${DEFAULTS.agents.share})`,
      parseFiniteNumber,
    )
    .option("--agent-hide <glob...>", "a repository's files that hold held-out cases")
    .optionsGroup("Options:");
  addTaskOptions(addGeneOptions(addServerOption(run)), "[task]")
    .option("-i, --iterations <count>", "OpenEvolve's name for --expansions", parsePositiveInteger)
    .option(
      "-o, --output <directory>",
      "write the best program to best/ in this directory, as OpenEvolve does",
    )
    .option("--api-base <url>", "OpenEvolve's name for --base-url")
    .option("--primary-model <name>", "replaces the config's")
    .option("--secondary-model <name>", "replaces the config's")
    .addOption(new Option("-l, --log-level <level>").hideHelp())
    .addOption(new Option("--logger-prefix <prefix>").hideHelp())
    .addOption(new Option("--checkpoint <directory>").hideHelp().argParser(rejectCheckpoint))
    .action(async (task, evaluator, flags) => {
      process.exitCode = await (await import("./run.js")).runSearchCommand(task, { ...flags, evaluator });
    });

  program
    .command("resume", { hidden: true })
    .allowUnknownOption()
    .allowExcessArguments()
    .action(() => {
      throw new Error("To resume a run: evolve run --resume [id]");
    });

  const probe = addCommand(program, "probe", "check that a task's scoring can rank programs", [
    "probe my-task # score the seed and a degraded copy",
  ]).option("--json", "print the result as JSON");
  addTaskOptions(addServerOption(probe)).action(async (task, evaluator, flags) => {
    process.exitCode = await (await import("./task-session.js")).runProbeCommand(task, {
      ...flags,
      evaluator,
    });
  });

  const verify = addCommand(program, "verify", "measure whether a patch or a git revision improves a task", [
    "verify . # the uncommitted changes, against HEAD",
    "verify . --base origin/main # in CI: exits with 0 if improved, 1 if worse, 4 if inconclusive",
    "verify my-task --patch faster.patch --json",
  ])
    .addOption(new Option("--patch <path>", "a unified diff, or - for stdin").conflicts(["file", "rev"]))
    .addOption(
      new Option("--file <path>", "the whole program, if the task has one editable file").conflicts("rev"),
    )
    .option("--rev <revision>", "a git revision with the change")
    .option(
      "--base <revision>",
      "the git revision with the task and its seed (default: the working tree, or HEAD if that has the change)",
    )
    .addOption(createVerifyTimeOption())
    .option("--json", "print the verification as JSON");
  addTaskOptions(addServerOption(verify)).action(async (task, evaluator, flags) => {
    process.exitCode = await (await import("./verify.js")).runVerifyCommand(task, { ...flags, evaluator });
  });
}

function rejectCheckpoint(): never {
  throw new InvalidArgumentError(
    "OpenEvolve's checkpoints can't be loaded. Give its best program as the first one, or continue a run of this tool with --resume.",
  );
}

function parsePort(text: string): number {
  if (parsePositiveInteger(text) <= 65_535) return Number(text);
  throw new InvalidArgumentError("It must be 65535 or less.");
}

function createVerifyTimeOption(): Option {
  const description = `the time for verifying a gain in a noisy metric (default: ${DEFAULTS.controlPlane.verify_seconds}s)`;
  return createQuantityOption("--verify-time <time>", description, TIME_IN_SECONDS);
}
