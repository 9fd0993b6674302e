import { type Command, InvalidArgumentError, Option } from "commander";
import { ISOLATION_MODES } from "../contract/isolation.js";
import { REASONING_EFFORTS } from "../models/providers/provider.js";
import { PROVIDER_NAMES } from "../models/providers/registry.js";
import type { ExternalTaskFlags } from "../tasks/importers/external-task.js";
import { type Quantity, TIME_IN_SECONDS, TOKEN_COUNT } from "../util/quantities.js";

export const JSON_OPTION = ["--json", "print JSON"] as const;

/** Adds a command, with examples below its help. */
export function addCommand(program: Command, name: string, description: string, examples: string[]): Command {
  return program.command(name).description(description).addHelpText("after", formatExamples(examples));
}

/** Each example has the form "arguments # description". */
export function formatExamples(examples: string[]): string {
  const rows = examples.map((example) => example.split(" # "));
  const width = Math.max(...rows.map(([args]) => args!.length));
  return ["\nExamples:", ...rows.map(([args, note]) => `  evolve ${args!.padEnd(width)}  # ${note}`)].join(
    "\n",
  );
}

export function createChoiceOption(flags: string, description: string, choices: readonly string[]): Option {
  return new Option(flags, description).choices(choices);
}

export function createRepeatableOption(flags: string, description: string): Option {
  return new Option(flags, `${description}; repeatable`).argParser(appendValue);
}

/** The value is validated, and stays text. */
export function createQuantityOption(flags: string, description: string, quantity: Quantity): Option {
  return new Option(flags, description).argParser((text: string) => {
    if (quantity.parse(text) !== undefined) return text;
    throw new InvalidArgumentError(`It must be ${quantity.description}.`);
  });
}

export function addTaskOptions(command: Command, taskArgument = "<task>"): Command {
  command
    .argument(
      taskArgument,
      "a project (with --sources), a directory with an evolve.yaml, an OpenEvolve or ShinkaEvolve directory, or a first program",
    )
    .argument("[evaluator]", "after a first program: its OpenEvolve or ShinkaEvolve evaluator")
    .option("--from <target>", "start from a target's current program, not from the task's seed");
  addModelOptions(addRepositoryOptions(command)).addOption(
    createRepeatableOption("--trust-host <host>", "let the task's file send your API key to this host"),
  );
  return addPermissionOptions(command)
    .option(
      "--memory <MiB>",
      "for each evaluation (default: 2048, or 8192 in a repository)",
      parsePositiveInteger,
    )
    .addOption(
      createChoiceOption("--repair-seed <when>", "search from a seed that fails (default: auto)", [
        "auto",
        "always",
        "never",
      ]),
    )
    .addOption(
      createChoiceOption(
        "--isolation <mode>",
        "the strictest mode to try (default: stateless)",
        ISOLATION_MODES,
      ),
    )
    .optionsGroup("OpenEvolve and ShinkaEvolve:")
    .option("-c, --config <file>", "the task's YAML file")
    .option("--evaluator-args <json>", "keyword arguments for an OpenEvolve evaluator");
}

export function addModelOptions(command: Command, defaultModel = "the task's, else the tuner"): Command {
  return command
    .optionsGroup("Models:")
    .option(
      "--model <name>",
      `the model that proposes, as provider/name, with the key in a variable such as OPENAI_API_KEY; repeat it for several (default: ${defaultModel})`,
      appendValue,
    )
    .addOption(
      createChoiceOption(
        "--api <name>",
        "the provider, if --model has no prefix (default: openai)",
        PROVIDER_NAMES,
      ),
    )
    .option("--planner-model <name>", "the model that proposes ideas on a plateau (default: --model)")
    .option("--judge-model <name>", "the model that grades, in a judged task (default: --model)")
    .option(
      "--base-url <url>",
      "such as http://127.0.0.1:8080/v1 (default: a variable such as OPENAI_BASE_URL, else the provider's own)",
    )
    .addOption(createRepeatableOption("--header <name: value>", "an HTTP header for the model's server"))
    .addOption(
      createChoiceOption("--reasoning-effort <level>", "of the model that proposes", REASONING_EFFORTS),
    )
    .option("--temperature <number>", "(default: the model's own)", parseTemperature)
    .addOption(
      createQuantityOption(
        "--max-tokens-per-call <count>",
        "output tokens of one response, at most the model's limit (default: 16k)",
        TOKEN_COUNT,
      ),
    )
    .option(
      "--price <input,output>",
      "US dollars per million tokens (default: from the model catalog)",
      parsePrice,
    );
}

export function addRepositoryOptions(command: Command): Command {
  return command
    .optionsGroup("A repository as the task (commands run in sh -c, in a copy of its directory):")
    .option("--sources <glob...>", "the editable files; a candidate may add or delete files that match")
    .option("--context <glob...>", "files that the model reads but can't change")
    .option("--setup-command <command>", "runs once, on the seed, with the network")
    .option("--build-command <command>", "a failure goes to repair, with its output")
    .option("--check-command <command>", "must exit with 0, or the candidate is invalid")
    .option("--eval-command <command>", "is measured, or prints the metric")
    .option("--profile-command <command>", "prints a profile for the model")
    .option(
      "--metric <name>",
      "wall_time, cpu_time, max_rss, or a name that the command prints; repeat it for several objectives, as NAME:minimize or NAME:maximize; for an imported task, the evaluator's metric (default: combined_score)",
      (name, previous?: string | string[]) => (previous === undefined ? name : [previous, name].flat()),
    )
    .addOption(
      createChoiceOption("--direction <direction>", "of a printed --metric", ["maximize", "minimize"]),
    )
    .option(
      "--split <rollout,gate,test>",
      "counts of cases, such as 2,4,4, also for an imported task; a promotion needs test cases",
      parseShardCounts,
    )
    .option("--statement <text>", "the goal, for the model (default: the metric and its direction)")
    .addOption(
      createQuantityOption(
        "--timeout <time>",
        "for each command (default: from the seed's times)",
        TIME_IN_SECONDS,
      ),
    );
}

export function addPermissionOptions(command: Command): Command {
  return command
    .optionsGroup("Sandbox:")
    .addOption(
      createRepeatableOption(
        "--mount <path[:mount-point]>",
        "mount a file or directory in the sandbox, read-only",
      ),
    )
    .addOption(createRepeatableOption("--env <name[=value]>", "set an environment variable in the sandbox"))
    .option("--allow-network", "let sandboxed code use this machine's network")
    .option("--gpu", "let sandboxed code use this machine's GPUs")
    .addOption(
      createChoiceOption(
        "--sandbox <kind>",
        "none runs a repository's commands unconfined, in a temporary copy",
        ["bubblewrap", "none"],
      ),
    );
}

/** The flags with which the operator defines agents. */
export function addAgentOptions(command: Command): Command {
  return command
    .optionsGroup("Coding agents:")
    .addOption(
      createRepeatableOption(
        "--agent <agent>",
        "a coding agent that proposes: claude, codex, either with /MODEL, or '[name=][acp:]command'",
      ),
    )
    .addOption(
      createRepeatableOption("--agent-env <name[=value]>", "set a variable, such as a key, only for agents"),
    );
}

export function parseFiniteNumber(text: string): number {
  if (text.trim() && Number.isFinite(Number(text))) return Number(text);
  throw new InvalidArgumentError("It must be a number.");
}

export function parsePositiveInteger(text: string): number {
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError("It must be a whole number above 0.");
}

export function parseCount(text: string): number {
  if (/^\d{1,9}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("It must be a non-negative integer.");
}

function parseTemperature(text: string): number {
  if (parseFiniteNumber(text) >= 0) return Number(text);
  throw new InvalidArgumentError("It must be 0 or more.");
}

function parsePrice(text: string): { input: number; output: number } {
  const [, input, output] = /^\$?(\d*\.?\d+) ?[,/] ?\$?(\d*\.?\d+)$/.exec(text) ?? [];
  if (input) return { input: Number(input), output: Number(output) };
  throw new InvalidArgumentError("It must be the input and output prices, such as 2.5,10.");
}

function parseShardCounts(text: string): ExternalTaskFlags["split"] {
  const counts = /^(\d{1,4}),([1-9]\d{0,3}),(\d{1,4})$/.exec(text)?.map(Number);
  if (counts) return { rolloutShards: counts[1]!, gateShards: counts[2]!, testShards: counts[3]! };
  throw new InvalidArgumentError(
    "It must be three counts below 10,000, such as 2,4,4, and the second above 0.",
  );
}

function appendValue(value: string, previous: string[] = []): string[] {
  return [...previous, value];
}

const SANDBOX_FLAG_REASON =
  "only the server's operator can give its sandboxes permissions, with evolve serve";
/** The flags that --server excludes: the option's key, the flag, and the reason. */
const LOCAL_ONLY_FLAGS = [
  ["mount", "--mount", SANDBOX_FLAG_REASON],
  ["env", "--env", SANDBOX_FLAG_REASON],
  ["agentEnv", "--agent-env", SANDBOX_FLAG_REASON],
  ["allowNetwork", "--allow-network", SANDBOX_FLAG_REASON],
  ["gpu", "--gpu", SANDBOX_FLAG_REASON],
  ["sandbox", "--sandbox", SANDBOX_FLAG_REASON],
  ["port", "--port", "the dashboard is the server's own, and --ui prints its link"],
] as const;

export function createServerOption(description: string): Option {
  return new Option("--server <url>", description).argParser(parseBaseUrl);
}

/** Adds --server to a command that runs a task. */
export function addServerOption(command: Command): Command {
  return command
    .addOption(
      createServerOption(
        "upload the task and run it there, with the token in SCIENCE_AGENT_EVOLVE_INTERNAL_TOKEN",
      ),
    )
    .hook("preAction", () => rejectLocalFlags(command.opts()));
}

export function rejectLocalFlags(flags: { server?: string }): void {
  for (const [key, name, reason] of LOCAL_ONLY_FLAGS) {
    if (flags.server && key in flags) throw new Error(`${name} can't be used with --server: ${reason}.`);
  }
}

/** Avoids `InvalidArgumentError`, which would print the URL: its credentials or query may be secret. */
function parseBaseUrl(text: string): string {
  if (!/^https?:\/\/[^@?#]+$/.test(text) || !URL.canParse(text))
    throw new Error("--server takes an http:// or https:// address, with no login or query.");
  if (/\/(runs|probe)\/?$/.test(new URL(text).pathname))
    throw new Error("--server takes the service's base address, without /runs or /probe.");
  return text.replace(/\/+$/, "");
}
