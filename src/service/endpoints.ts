import type { Endpoint } from "../contract/request.js";
import type { RunOptions } from "../contract/run-options.js";
import type { ModelProvider } from "../models/providers/provider.js";
import { getProvider, PROVIDER_NAMES, type ProviderName } from "../models/providers/registry.js";
import type { ModelChoice, ModelConfig, SearchTask, TaskFileModels } from "../tasks/task.js";
import { isLoopback } from "../util/loopback.js";

export interface ModelFlags {
  model?: string[];
  api?: ProviderName;
  plannerModel?: string;
  judgeModel?: string;
  baseUrl?: string;
  /** Each is "Name: value". */
  header?: string[];
  /** The hosts that may be sent an API key from the environment, when a task's file chooses them. */
  trustHost?: string[];
  reasoningEffort?: Endpoint["reasoning_effort"];
  /** Replaces the price of every model. */
  price?: Endpoint["price"];
  tuner?: boolean;
  /** OpenEvolve's flag names. */
  apiBase?: string;
  primaryModel?: string;
  secondaryModel?: string;
}

export interface Endpoints {
  /** Absent if the tuner proposes. */
  llm?: Endpoint | Endpoint[];
  planner?: Endpoint;
  judge?: Endpoint;
}

/** Resolves the models that `flags` name, else those of the task's config. */
export function resolveEndpoints({ plan, models, taskFileModels }: SearchTask, flags: ModelFlags): Endpoints {
  // An imported config's base URL and key are for an OpenAI-compatible API.
  const config = (flags.api ?? "openai") === "openai" ? models : undefined;
  const parseName = (name: string): ModelChoice =>
    taskFileModels
      ? applyTaskFileDefaults(
          taskFileModels.listed.find((each) => each.name === name) ?? { name },
          taskFileModels,
          flags,
        )
      : parseModelName(name, flags, config);
  const choices =
    flags.model?.map(parseName) ??
    taskFileModels?.listed.map((choice) => applyTaskFileDefaults(choice, taskFileModels, flags)) ??
    chooseImportedModels(config, flags);
  const judgeName = flags.judgeModel ?? taskFileModels?.judge;
  const judgeModel = judgeName ? parseName(judgeName) : choices[0];
  if (getBaseUrlFlag(flags) && !judgeModel) throw new Error("--base-url needs --model.");
  if (flags.api && !judgeModel) throw new Error("--api needs --model.");
  if (plan.judge && !judgeModel)
    throw new Error("This task is scored by a judge: name one with --model or --judge-model.");
  const toEndpoint = (choice: ModelChoice): Endpoint => resolveEndpoint(choice, config, flags);
  const usesTuner =
    flags.tuner ||
    (!flags.model && ((plan.options as Partial<RunOptions> | undefined)?.proposer ?? "model") !== "model");
  const proposers = usesTuner
    ? []
    : choices.map((choice) => ({
        ...toEndpoint(choice),
        reasoning_effort: flags.reasoningEffort ?? choice.effort,
      }));
  if (flags.plannerModel && choices.length === 0 && !usesTuner)
    throw new Error("--planner-model needs --model, which implements the planner's ideas.");
  const filePlanner = taskFileModels?.planner;
  const plannerChoice =
    filePlanner && (flags.plannerModel ?? filePlanner.name) === filePlanner.name
      ? applyTaskFileDefaults(filePlanner, taskFileModels, flags)
      : flags.plannerModel && parseName(flags.plannerModel);
  const planner =
    plannerChoice && proposers.length > 0
      ? { ...toEndpoint({ ...plannerChoice, weight: undefined }), reasoning_effort: plannerChoice.effort }
      : undefined;
  const judge = plan.judge && toEndpoint({ ...judgeModel!, weight: undefined });
  const origins = new Set([proposers, planner ?? [], judge ?? []].flat().map(({ url }) => parseOrigin(url)));
  if (flags.header && origins.size > 1)
    throw new Error(
      `--header may be a secret, so it is not sent to several servers (${[...origins].join(", ")}).`,
    );
  return { llm: proposers.length > 1 ? proposers : proposers[0], planner, judge };
}

/** The file's `base_url` is for the provider of its first model, so that other providers can be mixed in. */
function applyTaskFileDefaults(
  choice: ModelChoice,
  defaults: TaskFileModels,
  flags: ModelFlags,
): ModelChoice {
  const splitName = (each: ModelChoice): ModelChoice => {
    const api = flags.api ?? each.api ?? defaults.api;
    const baseUrl = getBaseUrlFlag(flags) || each.base || defaults.base;
    return { ...each, api, ...parseModelName(each.name, { api, baseUrl }) };
  };
  const model = splitName(choice);
  const sharesBase = getProvider(model.api) === getProvider(splitName(defaults.listed[0] ?? choice).api);
  return {
    ...model,
    base: model.base ?? (sharesBase ? defaults.base : undefined),
    effort: model.effort ?? defaults.effort,
  };
}

function chooseImportedModels(config: ModelConfig | undefined, flags: ModelFlags): ModelChoice[] {
  const { primaryModel, secondaryModel } = flags;
  const choices = [
    ...(primaryModel || secondaryModel ? [] : (config?.listed ?? [])),
    { ...config?.primary, ...(primaryModel && { name: primaryModel }) },
    { ...config?.secondary, ...(secondaryModel && { name: secondaryModel }) },
  ];
  return choices.filter((choice): choice is ModelChoice => Boolean(choice.name) && choice.weight !== 0);
}

/** An API key that was configured for one origin is never sent to another. */
export function resolveEndpoint(
  choice: ModelChoice,
  importedConfig: ModelConfig | undefined,
  flags: ModelFlags,
): Endpoint {
  const { name, weight, provider = "openai", api: apiName = flags.api } = choice;
  if (provider !== "openai")
    throw new Error(
      `The model ${name} has the provider ${provider}, which is no API: name a model with --model.`,
    );
  // An imported config's base URL and key are for an OpenAI-compatible API.
  const config = choice.api ? undefined : importedConfig;
  const api = getProvider(apiName);
  const [flagUrl, envUrl] = [getBaseUrlFlag(flags), readBaseUrlFromEnv(api)];
  const base = flagUrl || choice.base || config?.base || envUrl || api.defaultBaseUrl;
  if (!base)
    throw new Error(`The model ${name} has no address. Set ${api.baseUrlVariables[0]}, or use --base-url.`);
  const hasOrigin = (url: string | undefined): boolean =>
    url !== undefined && parseOrigin(url) === parseOrigin(base);
  const keys = [
    { key: choice.key, keyUrl: choice.base ?? config?.base },
    { key: config?.key, keyUrl: config?.base },
  ];
  const given = keys.find(({ key, keyUrl }) => key && (!keyUrl || hasOrigin(keyUrl)))?.key;
  const isTrusted = isTrustedHost(base, flags);
  const isUserChoice = isTrusted || hasOrigin(flagUrl || envUrl || api.defaultBaseUrl);
  const isKeyOrigin = isTrusted || hasOrigin(flagUrl || envUrl || config?.base || api.defaultBaseUrl);
  const token = given
    ? expandEnvVariable(given).trim()
    : isKeyOrigin
      ? readApiKeyFromEnv(api)?.key
      : undefined;
  const headers = {
    ...(isKeyOrigin && readHeadersFromEnv(api)),
    ...parseHeaders(flags.header ?? [], "--header"),
  };
  const hasHeaders = Object.keys(headers).length > 0;
  const sendsUserSecret = hasHeaders || (token && token !== given?.trim());
  if (sendsUserSecret && !isUserChoice && !(config && isWellKnownHost(base))) {
    const { host } = new URL(base);
    throw new Error(
      `The task would send your API key or headers to ${host}, a host that you did not name. If you trust it, add --trust-host ${host}.`,
    );
  }
  if (!token && !hasHeaders && !api.isSelfHosted && hasOrigin(api.defaultBaseUrl))
    throw new Error(
      `The model ${name} would be asked at ${parseOrigin(base)} with no key. Set ${api.apiKeyVariables[0]}, or give your own server's address with --base-url.`,
    );
  const url = buildApiUrl(api, base, api.getCompletionPath(name));
  return {
    url,
    model: name,
    token,
    api: apiName,
    weight,
    price: flags.price ?? choice.price,
    ...(choice.contextTokens && { context_tokens: choice.contextTokens }),
    ...(hasHeaders && { headers }),
  };
}

function getBaseUrlFlag({ baseUrl, apiBase }: ModelFlags): string | undefined {
  return baseUrl || apiBase;
}

function isTrustedHost(base: string, { trustHost = [] }: ModelFlags): boolean {
  const { host, hostname, origin } = new URL(parseOrigin(base));
  return trustHost.some((name) => [host, hostname, origin].includes(name.toLowerCase()));
}

/** This machine, or a provider's own API. Imported configs choose these routinely, and their authors don't run them. */
function isWellKnownHost(base: string): boolean {
  const { hostname, origin } = new URL(base);
  return (
    isLoopback(hostname) ||
    PROVIDER_NAMES.some((name) => URL.parse(getProvider(name).defaultBaseUrl ?? "")?.origin === origin)
  );
}

/**
 * Splits `provider/name`. Gateways and vLLM have models such as openai/gpt-oss-20b, so under --api, or at an
 * OpenAI-style base URL that was given explicitly, the prefixes openai/ and anthropic/ are part of the name.
 */
export function parseModelName(text: string, flags: ModelFlags, config?: ModelConfig): ModelChoice {
  const api = PROVIDER_NAMES.find((name) => text.startsWith(`${name}/`));
  const isGateway = /\/v1\b/.test(getBaseUrlFlag(flags) || config?.base || "");
  if (!api || flags.api || (isGateway && (api === "openai" || api === "anthropic"))) return { name: text };
  const name = text.slice(api.length + 1);
  if (!name) throw new Error(`The model ${text} has no name after its provider.`);
  return { name, api };
}

export function readApiKeyFromEnv({
  apiKeyVariables,
}: ModelProvider): { name: string; key: string } | undefined {
  return apiKeyVariables
    .map((name) => ({ name, key: process.env[name]?.trim() ?? "" }))
    .find(({ key }) => key);
}

export function readBaseUrlFromEnv(provider: ModelProvider): string | undefined {
  const value = provider.baseUrlVariables.map((name) => process.env[name]).find(Boolean);
  if (!value || !provider.isSelfHosted || value.includes("://")) return value;
  // OLLAMA_HOST is usually a bare host, with or without a port.
  return /:\d+/.test(value) ? `http://${value}` : `http://${value}:${new URL(provider.defaultBaseUrl!).port}`;
}

export function readHeadersFromEnv({ headersVariable }: ModelProvider): Record<string, string> {
  const lines = (headersVariable && process.env[headersVariable]?.split("\n")) || [];
  return parseHeaders(
    lines.filter((line) => line.trim()),
    headersVariable!,
  );
}

/** The error does not quote a line, which may be a secret. */
function parseHeaders(lines: string[], source: string): Record<string, string> {
  return Object.fromEntries(
    lines.map((line) => {
      const [, name, value] = /^([\w-]+): *([ -~]*)$/.exec(line.trim()) ?? [];
      if (!name) throw new Error(`${source} takes headers in the form "Name: value", in printable ASCII.`);
      return [name.toLowerCase(), value!];
    }),
  );
}

/** Appends `path` to the API's root in `baseUrl`, before any query string. */
export function buildApiUrl(provider: ModelProvider, baseUrl: string, path: string): string {
  return baseUrl.replace(
    /^(\w+:\/\/[^/?]*)([^?]*)/,
    (_, origin: string, basePath: string) =>
      origin + provider.getRootPath(basePath.replace(/\/+$/, "")) + path,
  );
}

export function parseOrigin(base: string): string {
  if (/^https?:\/\//.test(base) && URL.canParse(base)) return new URL(base).origin;
  throw new Error("The base URL must start with http:// or https://.");
}

function expandEnvVariable(key: string): string {
  const name = /^\$\{([^}]+)\}$/.exec(key)?.[1];
  const value = name ? process.env[name] : key;
  if (value === undefined) throw new Error(`The config's api_key is the variable ${name}, which is not set.`);
  return value;
}
