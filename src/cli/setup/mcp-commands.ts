import type { Command } from "commander";
import { COST_IN_CENTS, TIME_IN_SECONDS, TOKEN_COUNT } from "../../util/quantities.js";
import { addCommand, addModelOptions, addPermissionOptions, createQuantityOption } from "../options.js";

export function addMcpCommands(program: Command): void {
  const mcp = addCommand(program, "mcp", "serve the Model Context Protocol on stdio, for a coding agent", [
    "mcp # the agent submits candidates, for tasks in this directory",
    "mcp ~/src --model NAME --max-cost 5 # it may also start runs in which a model proposes",
  ])
    .argument(
      "[directories...]",
      "where tasks may be (default: the current directory, unless it is or contains your home)",
    )
    .option(
      "--allow-setup",
      "let tasks have a setup command, which uses the network, and install Python packages",
    )
    .addOption(createQuantityOption("--max-cost <dollars>", "end each run at this cost", COST_IN_CENTS))
    .addOption(createQuantityOption("--max-tokens <count>", "end each run at this many tokens", TOKEN_COUNT))
    .addOption(
      createQuantityOption(
        "--call-timeout <time>",
        "after this, a tool call continues in the background",
        TIME_IN_SECONDS,
      ).default("50s"),
    );
  addPermissionOptions(addModelOptions(mcp, "none")).action(async (directories, flags) =>
    (await import("./mcp.js")).runMcpCommand(directories, flags),
  );

  addCommand(program, "install-skill", "install the skill that teaches a coding agent to use evolve", [
    "install-skill # for Claude Code and Codex, in ~/.claude/skills and ~/.agents/skills",
    "install-skill ~/.cursor/skills # for another agent",
  ])
    .argument("[directories...]", "directories of skills, in place of the default ones")
    .option("--project", "install in .claude/skills and .agents/skills of the current directory")
    .option("--force", "replace a skill that was edited, or is of another version")
    .action(async (directories, flags) =>
      (await import("./install-skill.js")).installSkill(directories, flags),
    );
}
