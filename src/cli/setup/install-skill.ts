import { existsSync, readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { PACKAGE_ROOT } from "../../util/paths.js";
import { writeOutputFile } from "../files.js";
import { quoteShellArgument, toDisplayPath } from "../shell.js";

const SKILL_PATH = "evolve/SKILL.md";

/** Copies the skill to `directories`, by default those that Claude Code and Codex read. */
export function installSkill(directories: string[], flags: { project?: boolean; force?: boolean }): void {
  const text = readFileSync(join(PACKAGE_ROOT, "skills", SKILL_PATH), "utf8");
  const defaults = flags.project
    ? [".claude", ".agents"]
    : [process.env.CLAUDE_CONFIG_DIR || join(homedir(), ".claude"), join(homedir(), ".agents")];
  const skillDirectories =
    directories.length > 0 ? directories : defaults.map((each) => join(each, "skills"));
  const paths = skillDirectories.map((directory) => resolve(directory, SKILL_PATH));
  const conflictPath = paths.find((path) => existsSync(path) && readFileSync(path, "utf8") !== text);
  if (conflictPath && !flags.force)
    throw new Error(
      `${conflictPath} has other content, so nothing was installed. Pass --force to replace it.`,
    );
  for (const path of paths) {
    writeOutputFile(path, text);
    console.log(`Installed ${toDisplayPath(path)}`);
  }
  // An agent starts the server in each project, with a PATH that may lack this installation.
  const command = [process.execPath, process.argv[1]!, "mcp"].map(quoteShellArgument).join(" ");
  console.log(`
The skill uses the tools of evolve mcp. To register them with your agent:
  claude mcp add --scope user evolve -- ${command}
  codex mcp add evolve -- ${command}`);
}
