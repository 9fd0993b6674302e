import { type Command, InvalidArgumentError } from "commander";
import { parseDuration } from "../../util/quantities.js";
import {
  addAgentOptions,
  addCommand,
  addPermissionOptions,
  addRepositoryOptions,
  createServerOption,
  parsePositiveInteger,
} from "../options.js";
import { addMcpCommands } from "./mcp-commands.js";

export function addSetupCommands(program: Command): void {
  const doctor = addCommand(
    program,
    "doctor",
    "check this machine's setup and a task's commands, and print the fixes",
    ["doctor . # also run this project's commands in the sandbox", "doctor --json # for scripts"],
  )
    .argument("[task]", "a task whose seed to evaluate (default: a repository task in this directory)")
    .option("--json", "print the results as JSON");
  addAgentOptions(addPermissionOptions(addRepositoryOptions(doctor))).action(async (task, flags) => {
    process.exitCode = await (await import("./doctor.js")).runDoctorCommand(task, flags);
  });

  addCommand(program, "install", "build the Python environment before the first run", [
    "install xgboost # with one more package",
  ])
    .argument("[packages...]", "name or name==version, besides numpy, pandas, scipy and scikit-learn")
    .action(async (packages) => (await import("./install.js")).runInstallCommand(packages));

  const serve = addPermissionOptions(
    addCommand(program, "serve", "serve the HTTP interface and the dashboard", [
      "serve # on 127.0.0.1:4313; SCIENCE_AGENT_EVOLVE_* variables change that",
    ]),
  );
  addAgentOptions(serve).action(async (flags) => (await import("./serve.js")).runServeCommand(flags));

  addPermissionOptions(
    addCommand(program, "worker", "run a service's evaluations on this machine", [
      "worker --server http://evolve:4313 # with SCIENCE_AGENT_EVOLVE_REDIS_URL and SCIENCE_AGENT_EVOLVE_WORKER_TOKEN set",
    ])
      .addOption(createServerOption("the URL of the service whose jobs to run").makeOptionMandatory())
      .option("--cache <MiB>", "the size of the cache of job inputs", parsePositiveInteger, 10_240),
  ).action(async (flags) => (await import("./worker.js")).runWorkerCommand(flags));

  addMcpCommands(program);

  addCommand(program, "gc", "remove old finished runs, and unused bundles and Python environments", [
    "gc --older-than 30d --dry-run # list what would be removed",
    "gc --older-than 90d --unfinished # also runs that could be resumed",
  ])
    .option(
      "--older-than <age>",
      "unused for this long, such as 12h, 30d or 0 (default: SCIENCE_AGENT_EVOLVE_RETAIN_DAYS)",
      parseAgeMs,
    )
    .option("--unfinished", "also remove runs that were stopped, interrupted or ended early")
    .option("--dry-run", "remove nothing, and list what would be removed")
    .option("--json", "print the list as JSON")
    .action(async (flags) => {
      process.exitCode = await (await import("./gc.js")).runGcCommand(flags);
    });
}

function parseAgeMs(text: string): number {
  if (text === "0") return 0;
  const seconds = parseDuration(text);
  if (seconds !== undefined) return seconds * 1000;
  throw new InvalidArgumentError("It must be a number and a unit (s, m, h, d or w), such as 30d.");
}
