import { existsSync } from "node:fs";
import { link, mkdir, mkdtempDisposable, readdir, readFile, rename, writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { dirname, join, relative } from "node:path";
import { LeaseStore } from "../../storage/leases.js";
import { getErrorCode } from "../../util/errors.js";
import { createTempDirectory } from "../../util/files.js";
import { sha256 } from "../../util/hash.js";
import { HARNESS_DIRECTORY } from "../../util/paths.js";
import { INTERPRETER_FIX, SetupError } from "../setup-error.js";
import type { Interpreter } from "./interpreter.js";
import { describeCommandError, makeWorldReadable, runCommand } from "./interpreter.js";

/** Below the environment directory. The number is the format. */
export const PACKAGE_STORE = "packages-1";
/** The name of an entry, then the suffix that it has while it is being built. */
export const PACKAGE_ENTRY_PATTERN = /^([\w.+!-]+-[0-9a-f]{16})(\.partial-[A-Za-z0-9]{6})?$/;
/** In each environment: the names of the entries that it was built from, one per line. */
export const PACKAGE_MANIFEST = "packages.txt";
/** Both of pip's forms: the second is for a path that is too long or contains a space. */
const SHEBANG = /^#!(?:\/bin\/sh\n'''exec' .*\n' '''|.*)\n/;
const RELOCATABLE_SHEBANG = `#!/bin/sh\n'''exec' "\${0%/*}/python" "$0" "$@"\n' '''\n`;
/** The first with `install --report`. */
const MINIMUM_PIP = "pip>=22.2";
const INSTALL_ARGS = ["-I", "-m", "pip", "install", "--quiet", "--no-input", "--only-binary=:all:"];
const UNSATISFIED_REQUIREMENT = /No matching distribution found for ([^\s;]+)/;

/**
 * Each wheel is installed and compiled once for an interpreter, and hard-linked into every environment that
 * needs it. Removing an entry therefore never breaks an environment.
 */
export class PackageStore {
  readonly #leases: LeaseStore;

  constructor(
    environmentDirectory: string,
    private readonly interpreter: Interpreter,
    private readonly signal: AbortSignal,
  ) {
    this.#leases = new LeaseStore(join(environmentDirectory, PACKAGE_STORE));
  }

  /** Adds `requirements` and their dependencies to the virtual environment at `root`. */
  async populateEnvironment(
    root: string,
    requirements: string[],
    log?: (message: string) => void,
  ): Promise<void> {
    using leases = new DisposableStack();
    const leaseEntry = (label: string, identity: string): string => {
      const name = `${label}-${sha256(JSON.stringify([this.interpreter, identity])).slice(0, 16)}`;
      leases.use(this.#leases.acquireLease(name));
      return join(this.#leases.directory, name);
    };
    const pipPath = leaseEntry("installer", "pip");
    await buildEntry(pipPath, (path) => Pip.bootstrap(path, this.interpreter, this.signal));
    const pip = new Pip(pipPath, this.interpreter, this.signal);

    const entries = (await pip.resolveWheels(requirements)).map((wheel) => ({
      wheel,
      path: leaseEntry(`${wheel.name}-${wheel.version}`, wheel.identity),
    }));
    const missing = entries.filter(({ path }) => !existsSync(path));
    const queue = missing.entries();
    const installQueued = async (): Promise<void> => {
      for (const [index, { wheel, path }] of queue) {
        log?.(`Fetching ${wheel.name} ${wheel.version} (${index + 1} of ${missing.length}).`);
        await buildEntry(path, (prefix) => this.#installRelocatable(pip, wheel, prefix));
      }
    };
    // The leases must outlive every installation, even after one has failed.
    const results = await Promise.allSettled(Array.from({ length: availableParallelism() }, installQueued));
    for (const result of results) if (result.status === "rejected") throw result.reason;

    const paths = entries.map(({ path }) => path);
    for (const path of paths) await linkTree(path, root);
    const names = [pipPath, ...paths].map((path) => relative(this.#leases.directory, path));
    await writeFile(join(root, PACKAGE_MANIFEST), names.join("\n"));
    log?.(`Packages are ready: ${missing.length} fetched, ${entries.length - missing.length} reused.`);
  }

  /** Console scripts must start the Python of the environment that they are linked into, not pip's. */
  async #installRelocatable(pip: Pip, wheel: Wheel, prefix: string): Promise<void> {
    await pip.installWheel(wheel, prefix);
    const bin = join(prefix, "bin");
    for (const script of existsSync(bin) ? await listFiles(bin) : []) {
      const content = await readFile(script);
      const shebang = SHEBANG.exec(content.toString("utf8", 0, 8192))?.[0];
      if (shebang?.includes(pip.python))
        await writeFile(script, [RELOCATABLE_SHEBANG, content.subarray(Buffer.byteLength(shebang))]);
    }
    await makeWorldReadable(prefix, this.signal);
  }
}

/** Publishes by a rename, so an entry that exists is complete. Of concurrent builds, the first is kept. */
async function buildEntry(path: string, build: (directory: string) => Promise<void>): Promise<void> {
  if (existsSync(path)) return;
  await using partial = await mkdtempDisposable(`${path}.partial-`);
  const directory = join(partial.path, "entry");
  await build(directory);
  await rename(directory, path).catch((error) => {
    if (!existsSync(path)) throw error;
  });
}

async function linkTree(source: string, destination: string): Promise<void> {
  const files = (await listFiles(source)).map((path) => relative(source, path));
  for (const directory of new Set(files.map((file) => dirname(file))))
    await mkdir(join(destination, directory), { recursive: true });
  const linkFile = (file: string): Promise<void> =>
    link(join(source, file), join(destination, file)).catch((error) => {
      // The distributions of a namespace package can each contain its __init__.py.
      if (getErrorCode(error) !== "EEXIST") throw error;
    });
  await Promise.all(files.map(linkFile));
}

async function listFiles(directory: string): Promise<string[]> {
  const entries = await readdir(directory, { recursive: true, withFileTypes: true });
  return entries.filter((entry) => entry.isFile()).map(({ parentPath, name }) => join(parentPath, name));
}

export interface Wheel {
  name: string;
  version: string;
  /** The file's hash, or its URL if the index gives none. */
  identity: string;
}

interface InstallReport {
  install: {
    metadata: { name: string; version: string };
    download_info: { url: string; archive_info?: { hash?: string } };
  }[];
}

/** pip in a virtual environment of its own. It reads the user's pip configuration, and installs only wheels. */
export class Pip {
  readonly python: string;

  constructor(
    root: string,
    private readonly interpreter: Interpreter,
    private readonly signal: AbortSignal,
  ) {
    this.python = join(root, "bin", "python");
  }

  /** Creates the virtual environment at `root`, which can then be renamed. */
  static async bootstrap(root: string, { executable }: Interpreter, signal: AbortSignal): Promise<void> {
    await runCommand(executable, ["-I", "-m", "venv", root], signal).catch((error) => {
      const problem = `${executable} could not create an environment with pip (${describeCommandError(error)})`;
      throw new SetupError(problem, INTERPRETER_FIX);
    });
    await runCommand(join(root, "bin", "python"), [...INSTALL_ARGS, MINIMUM_PIP], signal);
  }

  /** The wheels of `requirements` and of all their dependencies. */
  async resolveWheels(requirements: string[]): Promise<Wheel[]> {
    const args = ["--dry-run", "--report=-", "--", ...requirements];
    const report: InstallReport = JSON.parse(
      await this.#runInstall(args).catch(async (error) => {
        throw await this.#explainMissingWheel(error);
      }),
    );
    return report.install.map(({ metadata: { name, version }, download_info: source }) => ({
      name,
      version,
      identity: source.archive_info?.hash ?? source.url,
    }));
  }

  /** Installs one wheel below `prefix`, with its bytecode: the read-only sandbox cannot cache any. */
  async installWheel({ name, version }: Wheel, prefix: string): Promise<void> {
    const options = ["--no-deps", "--compile", "--no-warn-script-location", `--prefix=${prefix}`];
    await this.#runInstall([...options, "--", `${name}==${version}`]);
  }

  #runInstall(args: string[]): Promise<string> {
    return runCommand(this.python, [...INSTALL_ARGS, "--ignore-installed", ...args], this.signal);
  }

  /** pip reports an unknown name and a missing wheel identically. Only its verbose log lists skipped files. */
  async #explainMissingWheel(error: { stderr?: string }): Promise<unknown> {
    const requirement = UNSATISFIED_REQUIREMENT.exec(error.stderr ?? "")?.[1];
    if (!requirement) return error;
    await using directory = await createTempDirectory();
    const logPath = join(directory.path, "pip.log");
    // Expected to fail again.
    await this.#runInstall(["--dry-run", "--no-deps", `--log=${logPath}`, "--", requirement]).catch(() => {});
    const script = join(HARNESS_DIRECTORY, "list_distributions.py");
    const filenames: string[] = JSON.parse(
      await runCommand(this.python, ["-I", script, requirement, logPath], this.signal),
    );
    if (filenames.length === 0)
      return new Error(`${describeCommandError(error)}. Check the name, the version and the package index.`);

    const [major, minor] = this.interpreter.version;
    const problem = `${requirement} has no wheel for Python ${major}.${minor} on this platform, and only wheels are installed`;
    const otherMinors = filenames
      .map((filename) => Number(/-cp3(\d+)-\w+-[\w.]*linux/.exec(filename)?.[1]))
      .filter((otherMinor) => otherMinor >= 9 && otherMinor !== minor);
    const newest = Math.max(...otherMinors);
    return new Error(
      otherMinors.length > 0
        ? `${problem}. It has one for Python 3.${newest}: install that, and set SCIENCE_AGENT_EVOLVE_PYTHON=python3.${newest}, or request another version of the package.`
        : `${problem}. Set SCIENCE_AGENT_EVOLVE_PYTHON to an interpreter that it supports, or build it with \`pip wheel -w DIR\` and set PIP_FIND_LINKS=DIR.`,
    );
  }
}
