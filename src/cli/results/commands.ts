import { type Command, Option } from "commander";
import type { LocalService } from "../../service/local.js";
import {
  addCommand,
  createChoiceOption,
  createServerOption,
  JSON_OPTION,
  parsePositiveInteger,
} from "../options.js";
import { withService } from "../service.js";

const RUN_ARGUMENT = ["[run]", "an id or an id prefix (default: the latest)"] as const;

function addReadCommand(...args: Parameters<typeof addCommand>): Command {
  return addCommand(...args).addOption(
    createServerOption("read that server's runs, with the token in SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN"),
  );
}

function addNodeCommand(...args: Parameters<typeof addCommand>): Command {
  return addReadCommand(...args)
    .argument(...RUN_ARGUMENT)
    .argument("[node]", "a number, seed or best");
}

export function addReadCommands(program: Command): void {
  addReadCommand(program, "runs", "list the runs, newest first", ["runs --json # for scripts"])
    .option(...JSON_OPTION)
    .action((flags) =>
      withService(flags, async (service) => (await import("./show.js")).listRuns(service, flags)),
    );

  addNodeCommand(program, "show", "describe a run, or one of its nodes", [
    "show # the latest run and its improvements",
    "show 12 # its node 12",
    "show my-task best # the best node of the run with that id prefix",
  ])
    .addOption(new Option("--source", "print only the node's source").conflicts("json"))
    .addOption(new Option("--transcript", "print the node's prompts and responses").conflicts("source"))
    .option(...JSON_OPTION)
    .action((run, node, flags) =>
      withService(flags, async (service) =>
        (await import("./show.js")).runShowCommand(service, run, node, flags),
      ),
    );

  addNodeCommand(program, "diff", "print what the search changed", [
    "diff # from the seed to the best",
    "diff 12 # from node 12's parent to node 12",
    "diff | git apply # in the task's directory",
  ])
    .option("--from <node>", "compare with this node instead")
    .option(...JSON_OPTION)
    .action((run, node, flags) =>
      withService(flags, async (service) => (await import("./diff.js")).printDiff(service, run, node, flags)),
    );

  addNodeCommand(program, "apply", "write the result into the task's files, or onto a new branch", [
    "apply # change the files; a conflict with later edits changes none",
    "apply --branch faster # one commit; the working tree and the index stay as they are",
  ])
    .option("--branch <name>", "commit on this new git branch instead")
    .option("--directory <path>", "the task's directory (default: the run's)")
    .action((run, node, flags) =>
      withService(flags, async (service) =>
        (await import("./apply.js")).runApplyCommand(service, run, node, flags),
      ),
    );

  addNodeCommand(program, "best", "print the best program's source, and nothing else", [
    "best > best.js # of the latest run",
    "best my-task 12 # node 12, such as a point of a Pareto front",
  ])
    .option("--json", "print JSON, with its node and score")
    .action((run, node, flags) =>
      withService(flags, async (service) => (await import("./show.js")).printBest(service, run, node, flags)),
    );

  addCommand(program, "predict", "train a dataset run's result on all rows, and predict a file's rows", [
    "predict new.csv # writes predictions.csv",
    "predict new.parquet my-task --id sku --out - # to standard output",
  ])
    .argument("<file>", "the rows to predict: CSV, gzipped CSV or Parquet")
    .argument(...RUN_ARGUMENT)
    .option("--out <path>", "a CSV file, or - for standard output", "predictions.csv")
    .option("--force", "replace that file if it exists")
    .option("--id <columns>", "the columns to copy, separated by commas (default: the identifiers)", (text) =>
      text.split(","),
    )
    .option("--task <directory>", "the run's task, if it has moved")
    .option("--timeout <seconds>", "the time limit (default: ten times the task's)", parsePositiveInteger)
    .action((file, run, flags) =>
      withService(flags, async (service) =>
        (await import("./predict.js")).writePredictions(service as LocalService, file, run, flags),
      ),
    );

  addReadCommand(program, "report", "write a run's page as one HTML file, or a pull request's description", [
    "report --out search.html # opens offline",
    "report --format markdown | gh pr create --title Faster --body-file -",
  ])
    .argument(...RUN_ARGUMENT)
    .addOption(
      createChoiceOption("--format <name>", "the report's format", ["html", "markdown"]).default("html"),
    )
    .option(
      "--out <path>",
      "a file, a directory, or - for standard output (default: the run's directory, or - for markdown)",
    )
    .action((run, flags) =>
      withService(flags, async (service) => (await import("./show.js")).writeReport(service, run, flags)),
    );
}
