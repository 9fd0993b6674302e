// Formats docs/reference.md from the definitions of the commands, the schemas and the routes.
import { isDeepStrictEqual } from "node:util";
import { type TSchema, Type } from "@sinclair/typebox";
import type { Command, Option } from "commander";
import { createProgram } from "../src/cli/commands.js";
import { EventRecord } from "../src/contract/events.js";
import { Endpoint, RunRequest, StopRequest } from "../src/contract/request.js";
import { RunOptions } from "../src/contract/run-options.js";
import { Scorecard } from "../src/contract/scorecard.js";
import { GainVerification } from "../src/contract/verification.js";
import { TaskFile } from "../src/tasks/task-file.js";

export interface RouteDescriptions {
  paths: Record<string, Record<string, { summary?: string }>>;
}

/** A field that holds one of these schemas links to its section, instead of listing its properties. */
const LINKED_SCHEMAS: [TSchema, string][] = [
  [RunOptions, "[options](#options)"],
  [Endpoint, "[endpoint](#endpoint)"],
  [Scorecard, "[scorecard](scoring.md#scorecard)"],
];
/** Only the command line and `loadTask` write these. */
const INTERNAL_FIELDS = ["task_files"];

/** In evolve.yaml, these have another form or a description that their flag lacks. */
const KEYS_UNLIKE_FLAGS = ["model", "price", "split", "timeout", "workers"];

const formatCode = (text: unknown): string => `\`${text}\``;
const formatItem = (term: string, description?: string): string =>
  `- ${term}${description ? `: ${description}` : ""}`;
const formatSection = (title: string, lines: string[]): string => `## ${title}\n\n${lines.join("\n")}\n`;

export function formatReference(routes: RouteDescriptions): string {
  return [
    "# Reference\n",
    "`npm run schema` generates this page, and [`schema/`](../schema), which also has types and limits. A field's default",
    "follows `=`. Environment variables are under [settings](deployment.md#settings).\n",
    formatSection("Commands", formatCommands()),
    formatSection("evolve.yaml", formatTaskFile()),
    formatSection("Run request", formatFields(RunRequest)),
    formatSection("Endpoint", formatFields(Endpoint)),
    formatSection("Options", formatFields(RunOptions)),
    formatSection("Routes", formatRoutes(routes)),
    formatSection("Stop request", formatFields(StopRequest)),
    formatSection("Events", formatEvents()),
    formatSection("Verification", formatFields(GainVerification)),
  ].join("\n");
}

/** A flag is described under the first command that has it. Later commands name it, or its help group. */
function formatCommands(): string[] {
  const describedFlags = new Set<string>();
  return listLeafCommands(createProgram()).flatMap(({ command, name }) => {
    const help = command.createHelp();
    const flagLines: string[] = [];
    const sharedNames = new Set<string>();
    const options = help.visibleOptions(command).filter((option) => option.long !== "--help");
    for (const [heading, group] of Map.groupBy(options, getGroupName)) {
      const keys = group.map((option) => `${option.flags} ${option.description}`);
      if (heading && keys.every((key) => describedFlags.has(key))) {
        sharedNames.add(`*${heading}*`);
        continue;
      }
      if (heading) flagLines.push(`  - *${heading}*`);
      for (const [index, option] of group.entries()) {
        if (describedFlags.has(keys[index]!)) sharedNames.add(formatCode(option.long));
        else flagLines.push(`${heading ? "    " : "  "}${formatFlag(option)}`);
        describedFlags.add(keys[index]!);
      }
    }
    const usage = [name, ...command.registeredArguments.map((each) => formatArgument(each))].join(" ");
    const shared = sharedNames.size ? `. Takes ${[...sharedNames].join(", ")}` : "";
    return [formatItem(`**${formatCode(usage)}**`, command.description() + shared), ...flagLines];
  });
}

function listLeafCommands(parent: Command, prefix = ""): { command: Command; name: string }[] {
  const commands = parent.createHelp().visibleCommands(parent);
  return commands.flatMap((command) => {
    const name = prefix + command.name();
    if (command.name() === "help") return [];
    return command.commands.length ? listLeafCommands(command, `${name} `) : [{ command, name }];
  });
}

/** Empty for a flag in the default group. */
function getGroupName(option: Option): string {
  return option.helpGroupHeading?.replace(/^Options:$|( \(.*)?:$/, "") ?? "";
}

function formatArgument(argument: Command["registeredArguments"][number]): string {
  const name = argument.name() + (argument.variadic ? "..." : "");
  return argument.required ? `<${name}>` : `[${name}]`;
}

function formatFlag({ flags, argChoices, defaultValue, description }: Option): string {
  const term = argChoices ? flags.replace(/<.*>/, argChoices.join("|")) : flags;
  const suffix = defaultValue === undefined ? "" : ` (default: ${defaultValue})`;
  return formatItem(formatCode(term), description.replaceAll("<", "\\<") + suffix);
}

/** A key that has a flag of the same name is only named, unless it has a default of its own. */
function formatTaskFile(): string[] {
  const runFlags = createProgram().commands.find((command) => command.name() === "run")!.options;
  const flagKeys = Object.entries<TSchema>(TaskFile.properties)
    .filter(([key]) => runFlags.some(({ long }) => long === `--${key.replaceAll("_", "-")}`))
    .filter(([key, field]) => field.default === undefined && !KEYS_UNLIKE_FLAGS.includes(key))
    .map(([key]) => key);
  return [
    formatItem(flagKeys.map(formatCode).join(", "), "as the flags of `run`"),
    ...formatFields(Type.Omit(TaskFile, flagKeys)),
  ];
}

function formatFields(schema: TSchema, indent = ""): string[] {
  return Object.entries<TSchema>(schema.properties).flatMap(([name, field]) => {
    if (INTERNAL_FIELDS.includes(name)) return [];
    const link = LINKED_SCHEMAS.find(([linked]) =>
      isDeepStrictEqual(linked.properties, field.properties),
    )?.[1];
    if (link) return [indent + formatItem(formatCode(name), link)];
    const hasScalarDefault = field.default !== undefined && typeof field.default !== "object";
    const term = formatCode(hasScalarDefault ? `${name}=${field.default}` : name);
    const choices: unknown[] = field.anyOf?.map((variant: TSchema) => variant.const) ?? [];
    const choiceText = choices.length && choices.every(Boolean) ? formatCode(choices.join("|")) : "";
    const children = Object.entries<TSchema>((field.items ?? field).properties ?? {});
    const isExpanded = field.properties && children.filter(([, child]) => child.description).length > 2;
    const keyText = children.length && !isExpanded ? formatCode(`{${children.map(([key]) => key)}}`) : "";
    const description = [choiceText, keyText, field.description].filter(Boolean).join(". ");
    const line = indent + formatItem(term, description.replaceAll("<", "\\<"));
    return isExpanded ? [line, ...formatFields(field, `${indent}  `)] : [line];
  });
}

function formatRoutes({ paths }: RouteDescriptions): string[] {
  return Object.entries(paths).flatMap(([path, operations]) =>
    Object.entries(operations).map(([method, { summary }]) =>
      formatItem(formatCode(`${method.toUpperCase()} ${path}`), summary),
    ),
  );
}

function formatEvents(): string[] {
  const events = (EventRecord.properties.event.anyOf as TSchema[]).map(({ title, properties, required }) => {
    const names = Object.keys(properties).filter((name) => name !== "type");
    const fields = names.map((name) => formatCode(required.includes(name) ? name : `${name}?`));
    return formatItem(`**${formatCode(title)}**`, fields.join(", "));
  });
  return ["A field with `?` may be absent, and is never null.\n", ...events];
}
