import { lstatSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { stringify } from "yaml";
import { proposeRepositoryTask, type TaskProposal } from "../../tasks/detect/proposals.js";
import { formatCommandLine, toDisplayPath } from "../shell.js";
import { colorize } from "../terminal.js";

/** Writes the evolve.yaml of the project in `directory`. Returns false if it has no known kind of project. */
export function initRepositoryTask(directory: string): boolean {
  const { kind, proposal } = proposeRepositoryTask(directory) ?? {};
  if (!proposal) return false;
  const path = join(directory, "evolve.yaml");
  const location = toDisplayPath(directory);
  if (lstatSync(path, { throwIfNoEntry: false }))
    throw new Error(`${location} already has evolve.yaml, so nothing was written.`);
  const text = formatTaskFile(proposal);
  writeFileSync(path, text, { flag: "wx" });
  const commands = [
    formatCommandLine("doctor", location),
    formatCommandLine("run", location, "--model", "NAME"),
  ];
  console.log(`Created ${toDisplayPath(path)} for this ${kind} project:\n\n${text}`);
  console.log(`Next, review it, try its commands, and search:\n  ${colorize("bold", commands.join("\n  "))}`);
  return true;
}

function formatTaskFile({ sources, eval_command, metric, ...commands }: TaskProposal): string {
  const formatSection = (comment: string, fields: object): string =>
    `# ${comment}\n${stringify(fields, { lineWidth: 0 })}`;
  return [
    formatSection("The editable files. Narrow them to the code that matters, and keep the tests out.", {
      sources,
    }),
    formatSection("A candidate is valid if these succeed. Only setup_command has the network.", commands),
    formatSection(
      eval_command
        ? "What is minimized."
        : "No benchmark was found, so the tests are timed. A real workload gives better results.",
      {
        eval_command: eval_command ?? commands.check_command,
        metric: metric ?? "wall_time",
        direction: metric && "minimize",
      },
    ),
  ].join("\n");
}
