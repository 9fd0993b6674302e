import { existsSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import type { AgentDefinition, AgentPresetName } from "../../config/agents.js";
import type { Settings } from "../../config/settings.js";
import { findProgram } from "../../sandbox/agent/programs.js";
import { listSecretVariables } from "../../sandbox/secrets.js";
import { SetupError } from "../../sandbox/setup-error.js";
import { quoteShellWord } from "../../util/shell.js";
import type { LoginFile } from "./login.js";

type Variables = Record<string, string>;

/** How to start an agent on this machine. */
export interface AgentLaunch extends AgentDefinition {
  /** `program`, as the sandbox's shell finds it. */
  programWord: string;
  env: Variables;
  homeFiles: Variables;
  /** Absent if the agent has a key in `env`. */
  loginFile?: LoginFile;
  loginFix: string;
  /** The values of the variables that must not be stored. */
  secrets: string[];
}

interface Preset {
  /** The variables that it inherits. Any one of `keyVariables` replaces the login file. */
  keyVariables: string[];
  otherVariables: string[];
  loginCommand: string;
  getLoginFile(): LoginFile;
  configure(env: Variables, model: string | undefined): { env: Variables; homeFiles: Variables };
}

const PRESETS: Record<AgentPresetName, Preset> = {
  claude: {
    keyVariables: ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"],
    otherVariables: ["ANTHROPIC_BASE_URL", "ANTHROPIC_MODEL"],
    loginCommand: "claude auth login",
    getLoginFile: () => ({
      hostPath: join(process.env.CLAUDE_CONFIG_DIR || join(homedir(), ".claude"), ".credentials.json"),
      sandboxPath: ".claude/.credentials.json",
      keys: ["claudeAiOauth"],
      refreshedFields: ["accessToken", "refreshToken", "expiresAt"],
    }),
    configure: (_env, model) => ({
      env: { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1", ...(model && { ANTHROPIC_MODEL: model }) },
      // The auto mode would pay for a model to review each command.
      homeFiles: { ".claude/settings.json": '{"permissions":{"defaultMode":"default"}}' },
    }),
  },
  codex: {
    keyVariables: ["OPENAI_API_KEY", "CODEX_API_KEY"],
    otherVariables: ["OPENAI_BASE_URL"],
    loginCommand: "codex login",
    getLoginFile: () => ({
      hostPath: join(process.env.CODEX_HOME || join(homedir(), ".codex"), "auth.json"),
      sandboxPath: ".codex/auth.json",
      keys: ["auth_mode", "OPENAI_API_KEY", "tokens", "last_refresh"],
      refreshedFields: ["id_token", "access_token", "refresh_token", "last_refresh"],
    }),
    configure(env, model) {
      const settings = Object.entries({ model, openai_base_url: env.OPENAI_BASE_URL });
      const lines = settings.flatMap(([key, value]) => (value ? `${key} = ${JSON.stringify(value)}\n` : []));
      const hasKey = env.OPENAI_API_KEY || env.CODEX_API_KEY;
      return {
        // Codex's own sandbox can't start inside this one.
        env: {
          INITIAL_AGENT_MODE: "agent-full-access",
          ...(hasKey && { DEFAULT_AUTH_REQUEST: '{"methodId":"api-key"}' }),
        },
        homeFiles: { ".codex/config.toml": lines.join("") },
      };
    },
  },
};

/** Throws a `SetupError` if the agent's program or its login is missing. */
export function resolveLaunch(agent: AgentDefinition, { agentEnv, grants }: Settings): AgentLaunch {
  const { name, program, model } = agent;
  const preset = agent.preset && PRESETS[agent.preset];
  const programPath = findProgram(program);
  if (!programPath)
    throw new SetupError(
      `The agent ${name} needs the program ${program}, which was not found`,
      preset
        ? `npm install --global @agentclientprotocol/${program}`
        : "install it on PATH, or give its path in --agent",
    );
  const inheritedNames = preset ? [...preset.keyVariables, ...preset.otherVariables] : [];
  const inherited = inheritedNames.flatMap((key) => (process.env[key] ? [[key, process.env[key]]] : []));
  const env: Variables = { ...Object.fromEntries(inherited), ...agentEnv };
  const loginFix = preset
    ? `${preset.loginCommand}  # or set ${preset.keyVariables[0]}`
    : "pass its key with --agent-env NAME";
  const loginFile = preset?.keyVariables.some((key) => env[key]) ? undefined : preset?.getLoginFile();
  if (loginFile && !existsSync(loginFile.hostPath))
    throw new SetupError(`The agent ${name} has no login in ${loginFile.hostPath}`, loginFix);
  const configuration = preset?.configure(env, model);
  // The sandbox has another working directory, and exposes only the real path of a program that is not on PATH.
  const quotedPath = quoteShellWord(realpathSync(programPath));
  const programWord = preset || program.includes("/") ? quotedPath : program;
  const programPattern = new RegExp(`(?<=^|\\s)(["']?)${RegExp.escape(program)}\\1`);
  return {
    ...agent,
    command: agent.command.replace(programPattern, () => programWord),
    programWord,
    env: { ...env, ...configuration?.env },
    homeFiles: configuration?.homeFiles ?? {},
    loginFile,
    loginFix,
    secrets: listSecretVariables({ ...grants.env, ...env }).map(([, value]) => value),
  };
}
