import { once } from "node:events";
import { mkdir, mkdtemp, rm, rmdir, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type Dispatcher, request } from "undici";
import { parseAgents } from "../../config/agents.js";
import type { Settings } from "../../config/settings.js";
import type { IsolateJob, JobOutcome, PythonJob } from "../../core/sandbox.js";
import { buildRequestHeaders } from "../../models/client.js";
import { createDispatcher } from "../../models/post.js";
import type { ModelProvider } from "../../models/providers/provider.js";
import { getProvider, PROVIDER_NAMES } from "../../models/providers/registry.js";
import { BubblewrapSandbox } from "../../sandbox/bubblewrap.js";
import { LocalSandboxPool } from "../../sandbox/local-pool.js";
import { EnvironmentCache } from "../../sandbox/python/environments.js";
import { ForkServer } from "../../sandbox/python/fork-server.js";
import { Pip } from "../../sandbox/python/package-store.js";
import { INPUTS_DIR } from "../../sandbox/python/protocol.js";
import { describeColdPath } from "../../sandbox/python/runtime.js";
import { INTERPRETER_FIX, NAMESPACES_FIX, SetupError } from "../../sandbox/setup-error.js";
import {
  buildApiUrl,
  parseOrigin,
  readApiKeyFromEnv,
  readBaseUrlFromEnv,
  readHeadersFromEnv,
} from "../../service/endpoints.js";
import { InputStore } from "../../storage/inputs.js";
import type { RepositoryFlags } from "../../tasks/repository.js";
import { getErrorMessage } from "../../util/errors.js";
import { isWithin } from "../../util/paths.js";
import { sanitizeText } from "../../util/text.js";
import { EXIT } from "../exit.js";
import { createProcessTempDirectory } from "../files.js";
import { type PermissionFlags, readSettingsWithPermissions } from "../permissions.js";
import { colorize, printJson } from "../terminal.js";
import { checkTask } from "./doctor-task.js";

const STYLES = { ok: "green", warn: "yellow", fail: "red" } as const;
const CHECK_TIMEOUT_MS = 60_000;
const JOB_DEFAULTS = { limits: { seconds: 20, memoryMb: 512 }, randomSeed: 0 };
const ISOLATE_JOB: IsolateJob = {
  ...JOB_DEFAULTS,
  runtime: "isolate",
  evaluator: { name: "evaluator.js", code: "export default ({ answer }) => answer;" },
  candidate: { name: "candidate.ts", code: "export const answer: number = 42;" },
  argument: null,
};
const PYTHON_JOB: PythonJob = {
  ...JOB_DEFAULTS,
  runtime: "python",
  environment: { packages: [], preload: [] },
  script: "import candidate",
  files: { "candidate.py": "answer = 42" },
  candidate: "candidate.py",
  env: {},
  resultPath: "/tmp/result.json",
};
const FIXES = {
  addon:
    "sudo apt-get install g++ make python3 && npm ci  # or repeat the npm install that brought this package",
  data: "export SCIENCE_AGENT_DATA_DIR=~/.local/share/evolve",
};
const API_TIMEOUT_MS = 10_000;
/** Another provider is listed only if its key is set. */
const ALWAYS_LISTED_PROVIDERS = ["openai", "anthropic"];

type DoctorFlags = { json?: boolean } & PermissionFlags & RepositoryFlags;

export async function runDoctorCommand(location: string | undefined, flags: DoctorFlags): Promise<number> {
  const { json } = flags;
  const settings = readSettingsWithPermissions(flags);
  const machineChecks = checkMachine(settings, createProcessTempDirectory());
  const keyChecks = PROVIDER_NAMES.filter(
    (name) =>
      ALWAYS_LISTED_PROVIDERS.includes(name) ||
      (name !== "openai-responses" && readApiKeyFromEnv(getProvider(name))),
  ).map((name) => checkKey(getProvider(name)));
  const results = (
    await Promise.all([machineChecks, settings.redisUrl ? checkRedis(settings.redisUrl) : [], ...keyChecks])
  ).flat();
  results.push(...(await checkAgents(settings)));
  results.push(...(await checkTask(location, flags, settings)));
  const width = Math.max(...results.map(({ name }) => name.length));
  if (json) printJson(results);
  else
    for (const { name, status, detail, fix } of results) {
      console.log(
        `${colorize(STYLES[status], status.padEnd(4))}  ${name.padEnd(width)}  ${sanitizeText(detail)}`,
      );
      if (fix) console.log(`${" ".repeat(width + 8)}${colorize("bold", `Fix: ${fix}`)}`);
    }
  return results.some(({ status }) => status === "fail") ? EXIT.failed : EXIT.ok;
}

export interface DoctorCheckResult {
  name: string;
  /** `warn`: searches work, but more slowly or without a model. */
  status: "ok" | "warn" | "fail";
  detail: string;
  fix?: string;
}

/** `check` returns the detail of a success, or throws. The fix of a `SetupError` replaces `fix`. */
async function runCheck(
  name: string,
  fix: string,
  check: () => Promise<string>,
  severity: DoctorCheckResult["status"] = "fail",
): Promise<DoctorCheckResult> {
  try {
    return { name, status: "ok", detail: await check() };
  } catch (error) {
    const cause = error instanceof SetupError ? error : { problem: getErrorMessage(error), fix };
    return { name, status: severity, detail: cause.problem.trim().replace(/\s+/g, " "), fix: cause.fix };
  }
}

/** Checks each component as a run would use it. It builds only inside `temporaryDirectory`. */
async function checkMachine(settings: Settings, temporaryDirectory: string): Promise<DoctorCheckResult[]> {
  const { bwrap, python, grants } = settings;
  const envDir = join(temporaryDirectory, "environments");
  const inputs = new InputStore(temporaryDirectory);
  await using environments = new EnvironmentCache(python, envDir);
  const signal = AbortSignal.timeout(CHECK_TIMEOUT_MS);
  const bubblewrap = await BubblewrapSandbox.open(bwrap, []);
  await using sandboxes = await LocalSandboxPool.open({ ...settings, envDir, warm: false }, inputs);
  using session = sandboxes.openSession();
  const runJob = async (job: IsolateJob | PythonJob): Promise<void> =>
    assertJobSucceeded(await session.run(job, signal));

  const results = [
    await runCheck("Node", "nvm install 26", async () => process.versions.node),
    await runCheck("Data directory", FIXES.data, () => checkWritable(settings.dataDir)),
    await runCheck("Isolate addon", FIXES.addon, async () => {
      await runJob(ISOLATE_JOB);
      return "ran a TypeScript candidate";
    }),
  ];
  const bubblewrapCheck = await runCheck("Jail", NAMESPACES_FIX, async () => {
    if (!(bubblewrap instanceof BubblewrapSandbox)) throw bubblewrap;
    bubblewrap.requireVersion("sizedTmpfs");
    return `bubblewrap ${bubblewrap.version} started a sandbox`;
  });
  const hasBubblewrap = bubblewrapCheck.status === "ok";
  const interpreter = await runCheck("Python", INTERPRETER_FIX, async () => {
    const { version } = (await environments.get([])).interpreter;
    if (hasBubblewrap) await runJob(PYTHON_JOB);
    return `Python ${version.join(".")}${hasBubblewrap ? " ran a candidate in the sandbox" : ""}`;
  });
  results.push(bubblewrapCheck, interpreter);
  if (interpreter.status === "ok") {
    const bootstrapPip = async (): Promise<string> => {
      await Pip.bootstrap(join(temporaryDirectory, "venv"), (await environments.get([])).interpreter, signal);
      return "created an environment with pip";
    };
    results.push(await runCheck("Python venv", INTERPRETER_FIX, bootstrapPip));
  }
  const checkNesting = async (): Promise<string> => {
    if (!(bubblewrap instanceof BubblewrapSandbox) || interpreter.status !== "ok")
      throw new Error("skipped, since it requires bubblewrap and Python");
    const mounts = [{ at: INPUTS_DIR, from: inputs.open() }];
    const environment = await environments.get([]);
    const server = new ForkServer(
      bubblewrap,
      { environment, preload: [], supervisorCount: 1, isNested: true, mounts },
      grants,
    );
    const outcome = await server.run(PYTHON_JOB, signal).finally(() => server[Symbol.asyncDispose]());
    if (!outcome) throw new Error(describeColdPath((await server.readError()).detail));
    assertJobSucceeded(outcome);
    return "Python evaluations fork from a warm process";
  };
  const nestingFix = bubblewrapCheck.fix ?? interpreter.fix ?? NAMESPACES_FIX;
  return [...results, await runCheck("Nested namespaces", nestingFix, checkNesting, "warn")];
}

/** Removes the directories that it created. */
async function checkWritable(directory: string): Promise<string> {
  const firstCreated = await mkdir(directory, { recursive: true });
  const testDirectory = await mkdtemp(join(directory, ".doctor-"));
  await writeFile(join(testDirectory, "file"), "text").finally(() => rm(testDirectory, { recursive: true }));
  for (let created = directory; firstCreated && isWithin(created, firstCreated); created = dirname(created))
    await rmdir(created).catch(() => {});
  return `${directory} is writable`;
}

async function checkAgents(settings: Settings): Promise<DoctorCheckResult[]> {
  if (settings.agents.length === 0) return [];
  const { checkAgent } = await import("../../proposers/agent/session.js");
  const dataDir = createProcessTempDirectory();
  await using resources = new AsyncDisposableStack();
  const inputs = resources.adopt(new InputStore(dataDir), (store) => store.close());
  const sandboxes = resources.use(await LocalSandboxPool.open({ ...settings, dataDir }, inputs));
  const session = resources.use(sandboxes.openSession());
  return await Promise.all(
    parseAgents(settings.agents).map((agent) =>
      runCheck(`Agent ${agent.name}`, "see docs/agents.md", () =>
        checkAgent(agent, settings, session, AbortSignal.timeout(CHECK_TIMEOUT_MS)),
      ),
    ),
  );
}

function checkRedis(url: string): Promise<DoctorCheckResult> {
  const check = async (): Promise<string> => {
    const { getEvictionWarning, RedisConnection } = await import("../../sandbox/remote/redis.js");
    using connection = new RedisConnection(url);
    await once(connection.redis, "ready", { signal: AbortSignal.timeout(API_TIMEOUT_MS) }).catch(() => {
      throw new Error(`unavailable (${connection.connectionError})`);
    });
    const warning = await getEvictionWarning(connection.redis);
    if (warning) throw new SetupError(warning, "redis-cli CONFIG SET maxmemory-policy noeviction");
    return "connected; it reports no evicting maxmemory-policy";
  };
  return runCheck("Redis", "start Redis, or correct SCIENCE_AGENT_EVOLVE_REDIS_URL", check, "warn");
}

function assertJobSucceeded({ failure, stderr }: JobOutcome): void {
  if (failure) throw new Error(`a test candidate failed (${failure.kind}): ${failure.message ?? stderr}`);
}

/** Makes a free request. The response and the error are omitted, as they may contain the key. */
async function checkKey(provider: ModelProvider): Promise<DoctorCheckResult> {
  const { name, key } = readApiKeyFromEnv(provider) ?? { name: provider.apiKeyVariables[0]! };
  const keyFix = `export ${name}=<your key>`;
  const baseUrlFix = `export ${provider.baseUrlVariables[0]}=<the API's address>`;
  if (!key)
    return { name, status: "warn", detail: "not set; the tuner and local servers need none", fix: keyFix };

  const base = readBaseUrlFromEnv(provider) ?? provider.defaultBaseUrl;
  if (!base) return { name, status: "fail", detail: "set, but the API has no address", fix: baseUrlFix };
  let dispatcher: Dispatcher | undefined;
  try {
    dispatcher = createDispatcher();
    const headers = buildRequestHeaders(provider, { token: key, headers: readHeadersFromEnv(provider) });
    const origin = parseOrigin(base);
    const signal = AbortSignal.timeout(API_TIMEOUT_MS);
    const url = buildApiUrl(provider, base, provider.keyCheckPath);
    const { statusCode, body } = await request(url, { headers, dispatcher, signal });
    const text = await body.text();
    if (statusCode === 200) return { name, status: "ok", detail: `accepted by ${origin}` };
    // Gemini rejects a key with a 400.
    if (statusCode === 401 || text.includes("API_KEY_INVALID"))
      return { name, status: "fail", detail: `rejected by ${origin}`, fix: keyFix };
    const detail = `set, but ${origin} did not confirm it (HTTP ${statusCode})`;
    return { name, status: "warn", detail };
  } catch (error) {
    const { code, name: kind } = error as NodeJS.ErrnoException;
    const cause =
      typeof code === "string"
        ? code
        : kind === "TimeoutError"
          ? "timeout"
          : "an invalid URL, proxy or header";
    return { name, status: "fail", detail: `set, but the API request failed (${cause})`, fix: baseUrlFix };
  } finally {
    await dispatcher?.destroy();
  }
}
