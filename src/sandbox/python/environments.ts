import { existsSync } from "node:fs";
import { mkdir, mkdtemp, realpath, rm, symlink, writeFile } from "node:fs/promises";
import { basename, join, resolve } from "node:path";
import { normalizePackageName } from "../../languages/python-imports.js";
import { listDirectory } from "../../storage/disk.js";
import { LeaseStore } from "../../storage/leases.js";
import { FatalRunError } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { SetupError } from "../setup-error.js";
import {
  describeCommandError,
  type Interpreter,
  inspectInterpreter,
  makeWorldReadable,
  runCommand,
} from "./interpreter.js";
import { PackageStore } from "./package-store.js";

export interface VirtualEnvironment {
  interpreter: Interpreter;
  packages: string[];
  bin: string;
  /** The directories that the sandbox must expose for it to run. */
  directories: string[];
}

interface CachedEnvironment {
  environment: Promise<VirtualEnvironment>;
  /** Prevents `gc` in any process from removing the environment. */
  lease: DisposableStack;
}

/** Virtual environments, cached on disk by interpreter and package set. The host's Python is never changed. */
export class EnvironmentCache implements AsyncDisposable {
  #inspection: ReturnType<typeof inspectInterpreter> | undefined;
  readonly #cache = new Map<string, CachedEnvironment>();
  readonly #referenceCounts = new Map<string, number>();
  readonly #installCancellation = new AbortController();

  constructor(
    private readonly python: string,
    private readonly directory: string,
    private readonly activeEnvironment?: string,
  ) {}

  /** Concurrent callers share one installation; `log` is called only if this call starts it. */
  get(packages: string[], log?: (message: string) => void): Promise<VirtualEnvironment> {
    const key = getCacheKey(packages);
    const cached = this.#cache.get(key);
    if (cached) return cached.environment;
    const lease = new DisposableStack();
    const environment = this.#open(normalizePackages(packages), lease, log);
    this.#cache.set(key, { environment, lease });
    environment.catch(() => this.#evict(key));
    return environment;
  }

  /**
   * The environment is leased until the last handle returned here is disposed or, if it was never retained,
   * until the cache is disposed. The next `get` then checks the disk again.
   */
  retain(packages: string[]): Disposable {
    const key = getCacheKey(packages);
    this.#referenceCounts.set(key, (this.#referenceCounts.get(key) ?? 0) + 1);
    const handle = new DisposableStack();
    handle.defer(() => void this.#release(key));
    return handle;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#installCancellation.abort();
    await Promise.allSettled([...this.#cache.values()].map(({ environment }) => environment));
    for (const key of this.#cache.keys()) this.#evict(key);
  }

  async #release(key: string): Promise<void> {
    // An installation in progress keeps its lease and completes, so that the next run can reuse it.
    await this.#cache.get(key)?.environment.catch(() => {});
    const referenceCount = this.#referenceCounts.get(key)! - 1;
    if (referenceCount > 0) return void this.#referenceCounts.set(key, referenceCount);
    this.#referenceCounts.delete(key);
    this.#evict(key);
  }

  #evict(key: string): void {
    this.#cache.get(key)?.lease.dispose();
    this.#cache.delete(key);
  }

  async #open(
    packages: string[],
    lease: DisposableStack,
    log?: (message: string) => void,
  ): Promise<VirtualEnvironment> {
    this.#inspection ??= inspectInterpreter(this.python, this.#installCancellation.signal).catch((error) => {
      this.#inspection = undefined;
      throw error;
    });
    const { interpreter, paths } = await this.#inspection;
    const activeSites = this.activeEnvironment
      ? [getSitePackages(resolve(this.activeEnvironment), interpreter)].filter(existsSync)
      : [];
    const activeNames = new Set(activeSites.flatMap(listDistributionNames));
    // A requirement with a version is installed, and precedes the active environment's.
    const missingPackages = packages.filter(
      (requirement) => !activeNames.has(normalizePackageName(requirement)),
    );
    const name = sha256(JSON.stringify([interpreter, missingPackages, ...activeSites])).slice(0, 16);
    lease.use(new LeaseStore(this.directory).acquireLease(name));
    const link = join(this.directory, name);
    if (!existsSync(link)) {
      if (missingPackages.length > 0)
        log?.(`Installing ${missingPackages.join(", ")}. Later runs reuse them.`);
      await this.#build(link, interpreter, missingPackages, activeSites, log);
    }
    const root = await realpath(link);
    return { interpreter, packages, bin: join(root, "bin"), directories: [root, ...paths, ...activeSites] };
  }

  /** A virtual environment cannot be moved, so it is built under a unique name and published by a symlink. */
  async #build(
    link: string,
    interpreter: Interpreter,
    packages: string[],
    activeSites: string[],
    log?: (message: string) => void,
  ): Promise<void> {
    const { signal } = this.#installCancellation;
    await mkdir(this.directory, { recursive: true });
    const root = await mkdtemp(`${link}-`);
    try {
      await runCommand(interpreter.executable, ["-I", "-m", "venv", "--without-pip", root], signal);
      if (packages.length > 0)
        await new PackageStore(this.directory, interpreter, signal).populateEnvironment(root, packages, log);
      for (const path of activeSites)
        await writeFile(
          join(getSitePackages(root, interpreter), "evolve-active-environment.pth"),
          `import site; site.addsitedir(${JSON.stringify(path)})\n`,
        );
      await makeWorldReadable(root, signal);
      await symlink(basename(root), link);
    } catch (error) {
      await rm(root, { recursive: true, force: true });
      if (existsSync(link)) return;
      if (error instanceof SetupError) throw error;
      const action = packages.length > 0 ? `install ${packages.join(", ")}` : "create a Python environment";
      throw new FatalRunError(`Could not ${action}: ${describeCommandError(error)}`);
    }
  }
}

/** An environment of another Python version has no such directory, and its extension modules would not load. */
function getSitePackages(environment: string, { version: [major, minor] }: Interpreter): string {
  return join(environment, `lib/python${major}.${minor}/site-packages`);
}

function listDistributionNames(sitePackages: string): string[] {
  return listDirectory(sitePackages).flatMap((name) =>
    /\.(dist|egg)-info$/.test(name) ? normalizePackageName(name.split("-")[0]!) : [],
  );
}

function normalizePackages(packages: string[]): string[] {
  return [...new Set(packages)].sort();
}

function getCacheKey(packages: string[]): string {
  return normalizePackages(packages).join(" ");
}
