import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { parseAgent } from "../../config/agents.js";
import type { Settings } from "../../config/settings.js";
import { getProvider, PROVIDER_NAMES } from "../../models/providers/registry.js";
import { getRunDirectoryPath } from "../../service/directories.js";
import type { SearchTask } from "../../tasks/task.js";
import { getErrorMessage } from "../../util/errors.js";
import { parseJson } from "../../util/text.js";
import { quoteShellArgument } from "../shell.js";
import { printError } from "../terminal.js";
import type { RunFlags } from "./task-session.js";

const LAUNCH_FORMAT = 1;

/** These apply to one command, or are stored by the service. Every other flag is inherited by a resume. */
const TRANSIENT_FLAGS =
  "json ui port probe resume server expansions iterations engine genes storedTask".split(" ");
/** Permissions are the operator's to give at each command, and the values of --env and --header may be secret. */
const RESTRICTED_FLAGS = ["mount", "env", "allowNetwork", "gpu", "sandbox", "header", "agentEnv"];
const AGENT_COMMAND_FLAG = "--agent COMMAND";
const PATH_FLAGS = ["evaluator", "config", "out", "output"];
/** Giving the key's flag discards these stored flags, which would conflict with it or take precedence. */
const DISCARDED_FLAGS: Record<string, string[]> = {
  model: ["tuner", "manual"],
  tuner: ["manual", "agent"],
  manual: ["tuner", "agent"],
  agent: ["tuner", "manual"],
  primaryModel: ["tuner", "manual", "model"],
  secondaryModel: ["tuner", "manual", "model"],
  apiBase: ["baseUrl"],
  output: ["out"],
};
/** Replaces a URL's credentials and query. */
const REDACTION_SUFFIX = "?credentials-not-stored";
const BASE_URL_VARIABLES = PROVIDER_NAMES.flatMap((name) => getProvider(name).baseUrlVariables);
const SECRET_FIELD_PATTERN = /^(key|api_key|token|headers)$/;

/** How `evolve run` last started a run, without secrets. It is stored on this machine, even for a run on a server. */
export interface Launch {
  format: typeof LAUNCH_FORMAT;
  /** The absolute path of the command's task argument. */
  location: string;
  flags: Partial<RunFlags>;
  /** The restricted flags, as a command line has them but without secret values. */
  restrictedFlags: string[];
  /** The variables, such as OPENAI_BASE_URL, that were set. */
  baseUrlVariables: NodeJS.Dict<string>;
  /** Replaces a task whose files have been removed. */
  task: SearchTask;
  /** The port on which --ui last served the run, so that an open page continues after a resume. */
  dashboardPort?: number;
}

/** A failure is only a warning, since the run can also be resumed by repeating its command. */
export function saveLaunch(
  settings: Settings,
  id: string,
  location: string,
  flags: RunFlags,
  task: SearchTask,
  dashboardUrl?: string,
): void {
  const inheritedFlags = Object.entries(flags)
    .filter(([name]) => !TRANSIENT_FLAGS.includes(name) && !RESTRICTED_FLAGS.includes(name))
    .filter(([name]) => name !== "agent" || !hasAgentCommand(flags))
    .map(([name, value]) => [name, PATH_FLAGS.includes(name) && value ? toAbsolutePath(value) : value]);
  const launch: Launch = {
    format: LAUNCH_FORMAT,
    location: resolve(location),
    dashboardPort:
      dashboardUrl && !flags.server
        ? Number(new URL(dashboardUrl).port)
        : loadLaunch(settings, id)?.dashboardPort,
    flags: redactSecrets(Object.fromEntries(inheritedFlags)),
    restrictedFlags: listRestrictedFlags(flags),
    baseUrlVariables: redactSecrets(
      Object.fromEntries(BASE_URL_VARIABLES.map((name) => [name, process.env[name]])),
    ),
    task: {
      ...task,
      plan: redactSecrets(task.plan),
      models: task.models && redactSecrets(task.models),
      taskFileModels: task.taskFileModels && redactSecrets(task.taskFileModels),
    },
  };
  const path = getLaunchPath(settings, id);
  try {
    mkdirSync(dirname(path), { recursive: true });
    writeFileSync(`${path}.tmp`, JSON.stringify(launch), { mode: 0o600 });
    renameSync(`${path}.tmp`, path);
  } catch (error) {
    printError(
      `warn: ${path} can't be written (${getErrorMessage(error)}), so a resume needs this command's flags.`,
    );
  }
}

/** Returns undefined for a run that `evolve run` did not start on this machine, or that version 0.1.0 started. */
export function loadLaunch(settings: Settings, id: string): Launch | undefined {
  const path = getLaunchPath(settings, id);
  const launch = existsSync(path) ? parseJson(readFileSync(path, "utf8")) : undefined;
  return launch?.format === LAUNCH_FORMAT ? launch : undefined;
}

/** Returns `given` over the flags of `launch`, and restores its base URL variables unless `given` names a model. */
export function inheritFlags(launch: Launch, location: string, given: RunFlags): RunFlags {
  const replacesAgents = given.agent || given.tuner || given.manual;
  const restrictedFlags = [
    ...launch.restrictedFlags,
    ...(hasAgentCommand(launch.flags) ? [AGENT_COMMAND_FLAG] : []),
  ];
  const missingFlags = restrictedFlags.filter(
    (flag) =>
      !(flag === AGENT_COMMAND_FLAG && replacesAgents) &&
      !listRestrictedFlags(given).some((other) => getFlagIdentity(other) === getFlagIdentity(flag)),
  );
  if (missingFlags.length > 0)
    throw new Error(
      `Sandbox permissions and headers are never restored from a stored run. Give them again: ${missingFlags.join(" ")}`,
    );
  const givenEntries = Object.entries(given).filter(([, value]) => value !== undefined);
  const discardedNames = givenEntries.flatMap(([name]) => DISCARDED_FLAGS[name] ?? []);
  if (given.api && given.api !== launch.flags.api) discardedNames.push("baseUrl", "apiBase");
  if (given.model && String(given.model) !== String(launch.flags.model)) discardedNames.push("price");
  // These paths belong to the task's previous location.
  if (resolve(location) !== launch.location) discardedNames.push("evaluator", "config", "out", "output");
  const storedEntries = Object.entries(launch.flags).filter(
    ([name]) => !discardedNames.includes(name) && !RESTRICTED_FLAGS.includes(name),
  );
  const flags = Object.fromEntries([...storedEntries, ...givenEntries]) as RunFlags;
  for (const name of ["baseUrl", "apiBase"] as const) {
    if (flags[name]?.endsWith(REDACTION_SUFFIX)) flags[name] = findUnredactedUrl(flags[name]);
  }
  if (!flags.baseUrl && !flags.apiBase) restoreBaseUrlVariables(launch, Boolean(given.model || given.api));
  return flags;
}

/** Throws if `url` came from a stored URL whose credentials were removed. */
export function assertNotRedacted(url: string): void {
  if (url.includes(REDACTION_SUFFIX))
    throw new Error(
      "The run's base URL has a login or a query, which is not stored. Give it again with --base-url.",
    );
}

/** With `prefersCurrent`, a variable that is set now keeps its value. */
function restoreBaseUrlVariables({ baseUrlVariables: stored }: Launch, prefersCurrent: boolean): void {
  for (const provider of PROVIDER_NAMES.map(getProvider)) {
    const readUrl = (variables: NodeJS.Dict<string>): string | undefined =>
      provider.baseUrlVariables.map((name) => variables[name]).find(Boolean);
    const [currentUrl, storedUrl] = [readUrl(process.env), readUrl(stored)];
    if (currentUrl && (prefersCurrent || redactUrl(currentUrl) === storedUrl)) continue;
    for (const name of provider.baseUrlVariables) process.env[name] = stored[name] ?? "";
    const secretNames = [provider.apiKeyVariables, provider.headersVariable ?? []]
      .flat()
      .filter((name) => process.env[name]);
    if (!currentUrl || secretNames.length === 0) continue;
    for (const name of secretNames) delete process.env[name];
    printError(
      `warn: ${provider.baseUrlVariables[0]} differs from the run's base URL, so ${secretNames.join(" and ")} is not sent there. Pass --base-url to choose the server that receives it.`,
    );
  }
}

function findUnredactedUrl(redactedUrl: string): string {
  const urls = BASE_URL_VARIABLES.flatMap((name) => process.env[name] ?? []);
  return urls.find((url) => redactUrl(url) === redactedUrl) ?? redactedUrl;
}

function listRestrictedFlags(flags: RunFlags): string[] {
  const { mount = [], env = [], header = [], agentEnv = [], allowNetwork, gpu, sandbox } = flags;
  return [
    ...mount.map((text) => `--mount ${quoteShellArgument(text)}`),
    ...env.map((text) => `--env ${text.split("=")[0]}`),
    ...(hasAgentCommand(flags) ? [AGENT_COMMAND_FLAG] : []),
    ...agentEnv.map((text) => `--agent-env ${text.split("=")[0]}`),
    ...header.map((text) => `--header '${text.split(":")[0]!.toLowerCase()}: VALUE'`),
    ...(allowNetwork ? ["--allow-network"] : []),
    ...(gpu ? ["--gpu"] : []),
    ...(sandbox === "none" ? ["--sandbox none"] : []),
  ];
}

/** A command may hold a secret, and only the operator may define one. */
function hasAgentCommand({ agent = [] }: Partial<RunFlags>): boolean {
  return agent.some((text) => !parseAgent(text).preset);
}

/** A mounted path may have moved, so any --mount satisfies a stored one. */
function getFlagIdentity(flag: string): string {
  return flag.startsWith("--mount") ? "--mount" : flag;
}

/** Keeps a key only in the form `${VARIABLE}`. */
function redactSecrets<Value>(value: Value): Value {
  const text = JSON.stringify(value, (name, item) => {
    if (SECRET_FIELD_PATTERN.test(name)) return /^\$\{\w+\}$/.test(item) ? item : undefined;
    return typeof item === "string" ? redactUrl(item) : item;
  });
  return JSON.parse(text);
}

function redactUrl(text: string): string {
  const [, scheme, login, address, query] = /^(https?:\/\/)([^/?#]*@)?([^?#]*)(.*)$/s.exec(text) ?? [];
  return login || query ? `${scheme}${address}${REDACTION_SUFFIX}` : text;
}

/** Keeps a trailing slash, which marks --out as a directory. */
function toAbsolutePath(path: string): string {
  return resolve(path) + (path.endsWith("/") ? "/" : "");
}

function getLaunchPath(settings: Settings, id: string): string {
  return join(getRunDirectoryPath(settings, id), "launch.json");
}
