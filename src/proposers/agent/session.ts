import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import type { AgentDefinition } from "../../config/agents.js";
import type { Settings } from "../../config/settings.js";
import type { TranscriptEntry } from "../../contract/summary.js";
import { NO_USAGE, type Usage } from "../../core/model.js";
import type { AgentJob, AgentProcess } from "../../sandbox/agent/process.js";
import type { StepReply } from "../../sandbox/command/supervisor.js";
import type { SandboxSession } from "../../sandbox/pool.js";
import { SetupError } from "../../sandbox/setup-error.js";
import { ignoreErrors } from "../../storage/disk.js";
import { raceWithAbort } from "../../util/async.js";
import { getErrorMessage } from "../../util/errors.js";
import { quoteShellWord } from "../../util/shell.js";
import { truncateMiddle } from "../../util/text.js";
import { AcpSession, isLoginError, type SessionLimits } from "./acp.js";
import { type AgentLaunch, resolveLaunch } from "./launch.js";
import { LoginCopy } from "./login.js";

/** In the agent's home directory. */
export const CHECK_SCRIPT = "evolve-check";
const PROMPT_FILE = "evolve-prompt.md";
const CHECK_PORT = 61_002;
/** A refreshed token is saved while the agent runs, so that later sessions get it, and a crash does not lose it. */
const LOGIN_POLL_INTERVAL_MS = 500;
/** The supervisor's timeout is later than that of an ACP session, which first cancels the prompt. */
const KILL_DELAY_SECONDS = 10;
const EXIT_TIMEOUT_MS = 500;
const MAX_MESSAGE_LENGTH = 100_000;
const MAX_ERROR_LENGTH = 1000;

type Sources = Record<string, string>;

export interface SessionRequest
  extends SessionLimits,
    Pick<AgentJob, "repository" | "sources" | "isSource" | "otherFiles"> {
  /** Undefined to test only that the agent starts. */
  prompt: string | undefined;
  /** Returns what the check script prints. */
  checkSources(sources: Sources, signal: AbortSignal): Promise<string>;
}

/** No field contains a secret. */
export interface SessionResult {
  /** Undefined if the agent wrote a secret to an editable file. */
  sources: Sources | undefined;
  messages: TranscriptEntry["messages"];
  usage: Usage;
  hasKnownCost: boolean;
  /** The limit that ended the session, such as "time". */
  limit?: string;
  /** Why the agent failed. */
  error?: string;
  /** Set if no later session can succeed. */
  setupError?: SetupError;
}

type Outcome = Pick<SessionResult, "limit" | "error"> & { isLoginError?: boolean };

/** Runs an agent on one prompt. After an abort, it returns what the agent did and spent until then. */
export async function runSession(
  launch: AgentLaunch,
  request: SessionRequest,
  sandbox: SandboxSession,
  signal: AbortSignal,
): Promise<SessionResult> {
  const login = launch.loginFile && new LoginCopy(launch.loginFile);
  const ended = new AbortController();
  const sessionSignal = AbortSignal.any([signal, ended.signal]);
  const listSecrets = (): string[] => [...launch.secrets, ...(login?.secrets ?? [])];
  const redact = (text: string): string =>
    listSecrets().reduce((result, secret) => result.replaceAll(secret, "***"), text);
  const saveLogin = (): void => login?.saveRefreshedTokens(agent.readHomeFile(login.file.sandboxPath));

  let lastCheck: Promise<unknown> = Promise.resolve();
  const checkServer = createServer((_request, response) => {
    // One at a time, so that an agent can't fill the evaluation queue.
    lastCheck = lastCheck
      .then(() => {
        sessionSignal.throwIfAborted();
        return request.checkSources(agent.readSources(), sessionSignal);
      })
      .catch(() => "The check could not run.")
      .then((text) => response.end(`${text}\n`));
  });
  const checkCode = `fetch("http://127.0.0.1:${CHECK_PORT}").then((r) => r.text()).then((t) => process.stdout.write(t))`;
  await using agent = await sandbox.startAgent(
    {
      ...request,
      command: launch.usesAcp
        ? launch.command
        : `export EVOLVE_PROMPT_FILE="$HOME/${PROMPT_FILE}"; exec <"$EVOLVE_PROMPT_FILE"\n${launch.command}`,
      env: launch.env,
      homeFiles: {
        ...launch.homeFiles,
        ...(login && { [login.file.sandboxPath]: login.text }),
        [PROMPT_FILE]: request.prompt ?? "",
        [CHECK_SCRIPT]: `#!/bin/sh\nNODE_USE_ENV_PROXY=0 exec ${quoteShellWord(process.execPath)} -e '${checkCode}'\n`,
      },
      isInteractive: launch.usesAcp,
      timeoutSeconds: request.timeoutSeconds + (launch.usesAcp ? KILL_DELAY_SECONDS : 0),
      services: { [CHECK_PORT]: (socket) => void checkServer.emit("connection", socket) },
    },
    signal,
  );
  using _loginTimer = setInterval(() => ignoreErrors(saveLogin), LOGIN_POLL_INTERVAL_MS);
  const acpSession = launch.usesAcp ? new AcpSession(request) : undefined;
  const messages = acpSession?.messages ?? [];
  let outcome: Outcome;
  try {
    outcome = await (acpSession
      ? runAcpSession(acpSession, agent, request.prompt, sessionSignal)
      : waitForCommand(agent, messages, signal));
  } finally {
    ended.abort();
    await Promise.all([agent.kill(), lastCheck]);
    saveLogin();
  }

  const sources = agent.readSources();
  const hasSecret = ([path, text]: [string, string]): boolean =>
    listSecrets().some(
      (secret) => `${path}\n${text}`.includes(secret) && !request.sources[path]?.includes(secret),
    );
  const error = outcome.error && truncateMiddle(redact(outcome.error).trim(), MAX_ERROR_LENGTH);
  return {
    sources: Object.entries(sources).some(hasSecret) ? undefined : sources,
    messages: messages.map(({ role, tool, content }) => ({
      role,
      ...(tool && { tool: truncateMiddle(redact(tool), 200) }),
      content: truncateMiddle(redact(content), MAX_MESSAGE_LENGTH),
    })),
    usage: acpSession?.usage ?? NO_USAGE,
    hasKnownCost: acpSession?.hasKnownCost ?? false,
    limit: outcome.limit,
    error,
    // A concurrent refresh revokes this session's copy, but the next session gets the new login.
    setupError:
      outcome.isLoginError && !login?.isStale
        ? new SetupError(`The agent ${launch.name} has no valid login (${error})`, launch.loginFix)
        : undefined,
  };
}

async function runAcpSession(
  session: AcpSession,
  agent: AgentProcess,
  prompt: string | undefined,
  signal: AbortSignal,
): Promise<Outcome> {
  try {
    await session.run(agent, prompt, signal);
    // An agent retries a rejected key or an unreachable model without any message.
    if (session.limit === "time" && session.messages.length === 0)
      return { error: "it sent no message within --agent-timeout. Check its key and its model's address." };
    return { limit: session.limit };
  } catch (error) {
    if (isLoginError(error)) return { error: getErrorMessage(error), isLoginError: true };
    // If the connection closed because the agent exited, its output has the cause.
    const reply = await Promise.race([agent.exited, sleep(EXIT_TIMEOUT_MS)]);
    return { error: reply ? describeExit(reply) : getErrorMessage(error) };
  }
}

async function waitForCommand(
  agent: AgentProcess,
  messages: SessionResult["messages"],
  signal: AbortSignal,
): Promise<Outcome> {
  const reply = await raceWithAbort(agent.exited, signal).catch((error) => {
    if (!signal.aborted) throw error;
  });
  if (!reply) return {};
  if (reply.stderr) messages.push({ role: "tool", tool: "stderr", content: reply.stderr });
  messages.push({ role: "assistant", content: reply.stdout });
  if (reply.limit === "timeout") return { limit: "time" };
  return reply.limit || reply.exitCode !== 0 ? { error: describeExit(reply) } : {};
}

function describeExit({ limit, exitCode, stdout, stderr }: StepReply): string {
  const cause =
    limit && limit !== "crash" ? `it exceeded the ${limit} limit` : `it exited with status ${exitCode}`;
  const output = stderr.trim() || stdout.trim();
  return output ? `${cause}: ${output}` : cause;
}

/** Starts the agent in the sandbox, but sends no prompt. Returns what worked, or throws. */
export async function checkAgent(
  agent: AgentDefinition,
  settings: Settings,
  sandbox: SandboxSession,
  signal: AbortSignal,
): Promise<string> {
  const launch = resolveLaunch(agent, settings);
  const { error, setupError } = await runSession(
    agent.usesAcp ? launch : { ...launch, command: `command -v ${launch.programWord}` },
    {
      ...{ sources: {}, otherFiles: {}, isSource: () => false, checkSources: async () => "" },
      ...{ timeoutSeconds: 86_400, maxToolCalls: 0, budget: { tokens: Infinity, cents: Infinity } },
      prompt: undefined,
      price: undefined,
    },
    sandbox,
    signal,
  );
  if (signal.aborted) throw new Error("it did not answer as the Agent Client Protocol requires");
  if (error) throw setupError ?? new Error(error);
  const login = launch.loginFile ? `, with the login in ${launch.loginFile.hostPath}` : "";
  return agent.usesAcp ? `opened a session in the sandbox${login}` : `the sandbox has ${agent.program}`;
}
