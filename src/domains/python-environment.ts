import type { JobOutcome, PythonEnvironment, Sandbox } from "../core/sandbox.js";
import { findPythonImports, getTopLevelModule, normalizePackageName } from "../languages/python-imports.js";
import { getOrCreatePromise } from "../util/async.js";
import { FatalRunError } from "../util/errors.js";
import { createInspectionJob } from "./jobs.js";

/** These also provide joblib and threadpoolctl. */
const SKLEARN_PACKAGES = ["numpy", "scipy", "scikit-learn"];
/** The packages needed for each module that a candidate may always import. */
const DEFAULT_PACKAGES: Record<string, string[]> = {
  numpy: ["numpy"],
  pandas: ["numpy", "pandas"],
  scipy: ["numpy", "scipy"],
  sklearn: SKLEARN_PACKAGES,
};
/** The interpreter's message, then those of pandas and scikit-learn for an optional dependency. */
const MISSING_MODULE =
  /(?:No module named|Missing optional dependency|`Import|requires) \W{0,3}(numpy|pandas|scipy|sklearn|joblib|threadpoolctl)\b/;
/** The modules to preload for a candidate with extra imports. Each distinct set costs a fork server. */
const PRELOAD_TIERS = [
  ["numpy"],
  ["scipy", "scipy.linalg", "scipy.optimize", "scipy.spatial", "scipy.special"],
  ["pandas", "sklearn", "sklearn.ensemble", "sklearn.linear_model", "joblib", "threadpoolctl"],
];
const VERSION_SCRIPT = `import os, sys
with open(os.environ["RESULT"], "w") as file: file.write("Python %d.%d" % sys.version_info[:2])
`;
const MAX_PRELOADS = 200;

/** The normalized package name in `requirement`. */
export function parsePackageName(requirement: string): string {
  return normalizePackageName(requirement.split(/[^\w.-]/, 1)[0]!);
}

/** `packages`, and the default packages that provide `modules`; a pin replaces the default of its name. */
export function addDefaultPackages(packages: string[], modules = Object.keys(DEFAULT_PACKAGES)): string[] {
  const requestedNames = new Set(packages.map(parsePackageName));
  const defaults = new Set(
    modules
      .filter(isDefaultModule)
      .flatMap((module) => DEFAULT_PACKAGES[getTopLevelModule(module)] ?? SKLEARN_PACKAGES),
  );
  return [...defaults.difference(requestedNames), ...packages];
}

/** Every package list that a task with these `packages` can need, the largest first. */
export function listPackageSets(packages: string[]): string[][] {
  let moduleSets: string[][] = [[]];
  for (const module of Object.keys(DEFAULT_PACKAGES))
    moduleSets = moduleSets.flatMap((modules) => [[...modules, module], modules]);
  return moduleSets.map((modules) => addDefaultPackages(packages, modules));
}

/**
 * Repeats a job with all default packages if it reports one of them missing. That covers the imports which
 * no source shows: `importlib` calls, and the optional dependencies of libraries.
 */
export function withDefaultPackageRetry(
  sandbox: Sandbox,
  log: (message: string) => void = () => {},
): Sandbox {
  const provisioned = new Map<string, Promise<boolean>>();
  const provisionOnce = (packages: string[], signal: AbortSignal): Promise<boolean> =>
    getOrCreatePromise(provisioned, packages.join(" "), async () => {
      const errorMessage = await tryProvision(sandbox, packages, log, signal);
      if (errorMessage !== undefined) log(errorMessage);
      return errorMessage === undefined;
    });
  return {
    provision: (...args) => sandbox.provision(...args),
    async run(job, signal) {
      const outcome = await sandbox.run(job, signal);
      const module = job.runtime === "python" && findMissingModule(outcome);
      if (!module) return outcome;
      const { packages: installed, preload } = job.environment;
      if (addDefaultPackages(installed, [module]).length === installed.length) return outcome;
      const packages = addDefaultPackages(installed);
      const isProvisioned = await provisionOnce(packages, signal).catch(() => false);
      signal.throwIfAborted();
      const environment = { packages, preload: buildPreloadList([...preload, module]) };
      return isProvisioned ? sandbox.run({ ...job, environment }, signal) : outcome;
    },
  };
}

/** Resolves with the message of a `FatalRunError` if `packages` can't be installed. */
async function tryProvision(
  sandbox: Sandbox,
  ...args: Parameters<Sandbox["provision"]>
): Promise<string | undefined> {
  try {
    await sandbox.provision(...args);
    return undefined;
  } catch (error) {
    if (error instanceof FatalRunError) return error.message;
    throw error;
  }
}

function findMissingModule({ failure, result, stdout, stderr }: JobOutcome): string | undefined {
  return MISSING_MODULE.exec([failure?.message, result, stdout, stderr].join("\n"))?.[1];
}

/**
 * The Python environments of one run: the task's minimal one, plus the default packages for a candidate that
 * imports them. A candidate's environment, and so its score, never depends on earlier candidates.
 */
export class PythonEnvironmentResolver {
  readonly description: string;
  /** For the seed, and any candidate that needs no more. */
  readonly baseEnvironment: PythonEnvironment;
  /** The results of `tryProvision`, by package list. */
  readonly #provisioned = new Map<string, Promise<string | undefined>>();
  #log: (message: string) => void = () => {};

  /** @param task The task's own sources, the names of its local modules, and the tools that it runs. */
  constructor(
    private readonly sandbox: Sandbox,
    requested: string[],
    private readonly task: { sources: string[]; local: string[]; tools?: string[]; preload?: string[] },
  ) {
    const imports = task.sources
      .flatMap(findPythonImports)
      .filter((name) => !task.local.includes(getTopLevelModule(name)));
    const packages = addDefaultPackages([...requested, ...(task.tools ?? [])], imports);
    this.baseEnvironment = { packages, preload: buildPreloadList([...(task.preload ?? []), ...imports]) };
    const importable = addDefaultPackages(requested).join(", ");
    this.description = `Packages: the standard library, ${importable}. There is no network, unless the task says so.`;
  }

  prepare(log: (message: string) => void, signal: AbortSignal): Promise<void> {
    this.#log = log;
    return this.sandbox.provision(this.baseEnvironment.packages, log, signal);
  }

  /** Asks the sandbox, whose interpreter may be on another machine. */
  readonly getRuntimeVersion = async (signal: AbortSignal): Promise<string | undefined> => {
    const job = { ...createInspectionJob(VERSION_SCRIPT, ""), environment: this.baseEnvironment };
    return (await this.sandbox.run(job, signal)).result;
  };

  /** Returns the environment for `code`, or an error message if its packages cannot be installed. */
  async resolveEnvironment(code: string, signal: AbortSignal): Promise<PythonEnvironment | string> {
    const { preload } = this.baseEnvironment;
    const knownModules = [...preload.map(getTopLevelModule), ...this.task.local];
    const extraImports = findPythonImports(code).filter(
      (name) => isDefaultModule(name) && !knownModules.includes(getTopLevelModule(name)),
    );
    if (extraImports.length === 0) return this.baseEnvironment;
    const modules = PRELOAD_TIERS.filter((_, tier) =>
      extraImports.some((name) => getPreloadTier(name) >= tier),
    ).flat();
    const packages = addDefaultPackages(this.baseEnvironment.packages, modules);
    const errorMessage = await getOrCreatePromise(this.#provisioned, packages.toSorted().join(" "), () =>
      tryProvision(this.sandbox, packages, this.#log, signal),
    );
    if (errorMessage !== undefined) return `Use only the standard library. ${errorMessage}`;
    return { packages, preload: buildPreloadList([...preload, ...modules]) };
  }
}

export function isDefaultModule(module: string): boolean {
  return getPreloadTier(module) >= 0;
}

function getPreloadTier(module: string): number {
  return PRELOAD_TIERS.findIndex((tier) => tier.includes(getTopLevelModule(module)));
}

/** numpy imports numpy.random lazily, and it must be loaded to be seeded. */
function buildPreloadList(modules: string[]): string[] {
  const randomModules = modules.some(isDefaultModule) ? ["numpy", "numpy.random"] : [];
  return [...new Set([...randomModules, ...modules])].slice(0, MAX_PRELOADS).sort();
}
