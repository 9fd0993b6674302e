import { basename } from "node:path";

/** The agents that need no command, by name: each is its adapter for the Agent Client Protocol. */
const PRESET_COMMANDS = { claude: "claude-agent-acp", codex: "codex-acp" };

export type AgentPresetName = keyof typeof PRESET_COMMANDS;

/** A coding agent. Only the operator defines one; a request selects it by `name`. */
export interface AgentDefinition {
  name: string;
  /** Runs in `sh -c`. */
  command: string;
  /** The first word of `command`. */
  program: string;
  /** Whether it speaks the Agent Client Protocol. Otherwise it reads the prompt from stdin, edits files and exits. */
  usesAcp: boolean;
  preset?: AgentPresetName;
  model?: string;
}

/** Parses a value of `--agent`: `claude`, `codex`, either with `/MODEL`, or `[name=][acp:]command`. */
export function parseAgent(text: string): AgentDefinition {
  const [, preset, model] = /^(claude|codex)(?:\/(\S+))?$/.exec(text) ?? [];
  if (preset) {
    const command = PRESET_COMMANDS[preset as AgentPresetName];
    return { name: text, command, program: command, usesAcp: true, preset: preset as AgentPresetName, model };
  }
  const [, name, acpPrefix, command] = /^(?:([a-z][a-z\d-]*)=)?(acp:)?\s*(.*)$/s.exec(text)!;
  const [, quoted, bare] = /^(?:\w+=\S*\s+)*(?:["']([^"']+)["']|([^\s;&|<>()"']+))/.exec(command!) ?? [];
  const program = quoted ?? bare;
  if (!program) throw new Error("--agent takes claude, codex, or a command that starts with a program.");
  return { name: name ?? basename(program), command: command!, program, usesAcp: Boolean(acpPrefix) };
}

export function parseAgents(texts: readonly string[]): AgentDefinition[] {
  const agents = texts.map(parseAgent);
  const duplicate = agents.find(({ name }, index) => agents.findIndex((each) => each.name === name) < index);
  if (duplicate)
    throw new Error(`Two agents have the name ${duplicate.name}. Rename one, with --agent 'NAME=COMMAND'.`);
  return agents;
}
