import { type Command, Option } from "commander";
import { PROVIDER_NAMES } from "../../models/providers/registry.js";
import {
  addCommand,
  addPermissionOptions,
  createChoiceOption,
  createRepeatableOption,
  createServerOption,
  JSON_OPTION,
  parseCount,
  parseFiniteNumber,
} from "../options.js";

const TARGET_ARGUMENT = ["<target>", "the target's name"] as const;
const REASON_OPTION = ["--reason <text>", "recorded in the ledger"] as const;

export function addReleaseCommands(program: Command): void {
  const release = addCommand(
    program,
    "release",
    "promote a run's best candidate to a target, and roll it back",
    [
      "release promote --as pricing # the latest run's best candidate, if it passes the checks",
      "release status pricing # list the generations",
      "release rollback pricing # to the previous live generation",
    ],
  );
  const addSubcommand = (name: string, description: string, examples: string[]): Command =>
    addCommand(
      release,
      name,
      description,
      examples.map((example) => `release ${name} ${example}`),
    )
      .option(...JSON_OPTION)
      .addOption(
        createServerOption("call this service, authenticated by SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN"),
      );
  const loadActions = () => import("./actions.js");

  const promote = addSubcommand(
    "promote",
    "re-evaluate a run's best candidate, and make it live if it passes the checks",
    [
      "--as pricing # the latest run",
      "my-task --as pricing --probation-hours 1 # the run whose id starts with my-task",
    ],
  )
    .argument("[run]", "a run id or a prefix of one (default: the latest; required with --server)")
    .requiredOption("--as <target>", "the target's name; the first promotion creates it")
    .option("--node <index>", "a node instead of the run's result, such as a point of its front", parseCount)
    .addOption(
      new Option(
        "--task <directory>",
        "for a first promotion of a 0.1.0 run: the task directory, if it has moved",
      ).conflicts("server"),
    )
    .optionsGroup("Probation:")
    .option("--probation-hours <hours>", "minimum duration (default: 24)", parseFiniteNumber)
    .option("--probation-uses <count>", "minimum number of uses (default: 5)", parseCount)
    .option("--max-failure-rate <fraction>", "from 0 to 1 (default: 0.2)", parseFiniteNumber)
    .optionsGroup("A judged task:")
    .option("--judge-model <name>", "the judge model; it is never stored")
    .addOption(createChoiceOption("--api <name>", "as for run", PROVIDER_NAMES))
    .option("--base-url <url>", "as for run")
    .addOption(createRepeatableOption("--header <name: value>", "as for run"));
  addPermissionOptions(promote).action(async (run, flags) => {
    process.exitCode = await (await loadActions()).runPromoteCommand(run, flags);
  });

  addSubcommand("list", "list the targets", ["--json # for scripts"]).action(async (flags) => {
    process.exitCode = await (await loadActions()).listTargets(flags);
  });

  addSubcommand("status", "describe a target, its generations and its latest ledger events", [
    "pricing # also prints the ledger's head hash",
  ])
    .argument(...TARGET_ARGUMENT)
    .action(async (name, flags) => (await loadActions()).printTargetStatus(name, flags));

  addSubcommand("diff", "print what a generation changed", [
    "pricing # the current generation against the one that it replaced",
    "pricing held # the pending program against the current generation",
    "pricing 3 --from 0 # against the original",
  ])
    .argument(...TARGET_ARGUMENT)
    .argument("[generation]", "a number, or held (default: the current generation)", (text) =>
      text === "held" ? text : parseCount(text),
    )
    .option("--from <generation>", "the base generation of the diff", parseCount)
    .action(async (name, generation, flags) =>
      (await loadActions()).printGenerationDiff(name, generation, flags),
    );

  addSubcommand("approve", "grant the capabilities that a pending promotion requires, and make it live", [
    "pricing --hold 7 # only if the pending approval has id 7",
  ])
    .argument(...TARGET_ARGUMENT)
    .option("--hold <id>", "the id of the approval that you reviewed (default: the pending one)", parseCount)
    .option("--by <name>", "the approver, recorded in the ledger (default: your user name)")
    .action(async (name, flags) => (await loadActions()).approvePromotion(name, flags));

  addSubcommand("report", "report uses, failures or an incident, as a consumer does", [
    "pricing --generation 2 --uses 10 --failures 1 # one of ten failed",
    "pricing --generation 2 --incident 'Wrong totals' # on probation, this rolls back",
  ])
    .argument(...TARGET_ARGUMENT)
    .requiredOption("--generation <number>", "the generation that was used", parseCount)
    .option("--uses <count>", "the number of uses, including failures", parseCount)
    .option("--failures <count>", "the number of failed uses", parseCount)
    .option("--incident <text>", "a description of the incident")
    .action(async (name, flags) => (await loadActions()).submitReport(name, flags));

  addSubcommand("rollback", "make an earlier generation live", [
    "pricing # to the previous live generation",
    "pricing --from-generation 3 # unless 3 has been rolled back already",
    "pricing --original # the first run's seed",
  ])
    .argument(...TARGET_ARGUMENT)
    .option("--to-generation <number>", "the generation to make live", parseCount)
    .addOption(new Option("--original", "roll back to generation 0").conflicts("toGeneration"))
    .option("--from-generation <number>", "fail unless this generation is current", parseCount)
    .option(...REASON_OPTION)
    .action(async (name, flags) => (await loadActions()).rollBackTarget(name, flags));

  for (const [action, description] of [
    ["pause", "block promotions and approvals, but never rollbacks"],
    ["resume", "allow promotions again"],
  ] as const) {
    addSubcommand(action, description, ["pricing --reason 'Year end' # the reason is recorded"])
      .argument(...TARGET_ARGUMENT)
      .option(...REASON_OPTION)
      .action(async (name, flags) => (await loadActions()).setTargetPaused(name, action === "pause", flags));
  }

  addSubcommand("verify", "check the integrity of a target's ledger and files", [
    "pricing # also prints the hash of the ledger's head",
    "pricing --head HASH # also checks that the ledger contains that entry",
  ])
    .argument("[target]", "the target's name (default: all targets)")
    .option("--head <hash>", "a head hash that you recorded earlier")
    .action(async (name, flags) => {
      process.exitCode = await (await loadActions()).verifyTargets(name, flags);
    });
}
