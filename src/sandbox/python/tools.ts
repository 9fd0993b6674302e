import { randomUUID } from "node:crypto";
import { mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { SandboxPermissions, Settings } from "../../config/settings.js";
import type { PythonJob } from "../../core/sandbox.js";
import type { InputStore } from "../../storage/inputs.js";
import { raceWithAbort } from "../../util/async.js";
import { createTempDirectory } from "../../util/files.js";
import { buildGoVariables, findToolchain, joinSearchPaths, OFFLINE_ENV } from "../toolchain.js";
import { makeWorldReadable, runCommand } from "./interpreter.js";

const HOME = "/tmp";
const GO_CACHE_MOUNT_POINT = "/go-cache";
const SPAWN_PATTERN = /\bsubprocess\b|\bos\.(system|popen|spawn|exec)|create_subprocess_/;
/** Candidates that need no tool besides Python and Node. */
const INTERPRETED_FILE_PATTERN = /\.(py|[cm]?[jt]sx?|json|md|txt|ya?ml)$/;
const GO_PATTERN = /["' ]go(["']| (build|run|test))|\.go\b/;
const QUOTED_PATH_PATTERN = /(?<=")[a-z][a-z0-9/]*(?=\\?")/g;
const MAX_SCANNED_BYTES = 2 ** 20;
const MAX_CACHED_SCANS = 64;

/** What the code of a task suggests that it runs. */
interface ToolUse {
  spawnsPrograms: boolean;
  usesGo: boolean;
  /** Possible import paths of Go packages. */
  quotedPaths: string[];
}

/** Gives the user's toolchain to the Python jobs that start programs. The others are spared the cost of its mounts. */
export class ToolProvider implements Disposable {
  readonly #scans = new Map<string, ToolUse>();
  readonly #cancellation = new AbortController();
  readonly #goCache: GoCache;
  #grants: SandboxPermissions | undefined;

  constructor(
    private readonly settings: Settings,
    private readonly inputs: InputStore,
  ) {
    this.#goCache = new GoCache(join(settings.envDir, "go-build"), this.#cancellation.signal);
  }

  /** Returns the job to run and its sandbox's permissions: the operator's own, if it needs no toolchain. */
  async prepareJob(
    job: PythonJob,
    signal: AbortSignal,
  ): Promise<{ job: PythonJob; grants: SandboxPermissions }> {
    const { toolchain, grants } = this.settings;
    if (!toolchain) return { job, grants };
    const tree = job.inputs ? this.#scanInputs(job.inputs) : undefined;
    // A project's script is the test driver, which always starts a program.
    const spawnsPrograms = tree?.spawnsPrograms || (!job.project && SPAWN_PATTERN.test(job.script));
    if (!spawnsPrograms && INTERPRETED_FILE_PATTERN.test(job.candidate)) return { job, grants };
    this.#grants ??= this.#addToolchain(grants);
    const code = scanCode(
      [job.candidate, job.project ? "" : job.script, job.files[job.candidate]!].join("\n"),
    );
    if (!code.usesGo && !tree?.usesGo) return { job, grants: this.#grants };
    await raceWithAbort(
      this.#goCache.compilePackages([...code.quotedPaths, ...(tree?.quotedPaths ?? [])]),
      signal,
    );
    // Mirrored in harness/evolve_harness/workdir.py.
    return {
      job: { ...job, env: { ...job.env, EVOLVE_GO_CACHE: GO_CACHE_MOUNT_POINT } },
      grants: this.#grants,
    };
  }

  [Symbol.dispose](): void {
    this.#cancellation.abort();
  }

  #scanInputs(hash: string): ToolUse {
    if (this.#scans.size > MAX_CACHED_SCANS) this.#scans.clear();
    return this.#scans.getOrInsertComputed(hash, () => {
      const texts = (this.inputs.getEntryPaths(hash) ?? []).flatMap((path) => {
        if (!/\.(py|sh|go)$/.test(path)) return [];
        const absolutePath = join(this.inputs.getPath(hash), path);
        const stats = statSync(absolutePath);
        return stats.isFile() && stats.size <= MAX_SCANNED_BYTES
          ? [path, readFileSync(absolutePath, "utf8")]
          : [];
      });
      return scanCode(texts.join("\n"));
    });
  }

  #addToolchain(grants: SandboxPermissions): SandboxPermissions {
    const { dataDir, candidateDir } = this.settings;
    const { paths, caches, homeFiles, redactedFiles, env, networkEnv } = findToolchain(process.env, [
      dataDir,
      candidateDir,
    ]);
    const filesDirectory = join(dirname(this.inputs.open()), randomUUID());
    mkdirSync(filesDirectory);
    mkdirSync(this.#goCache.directory, { recursive: true });
    const files = [
      ...redactedFiles,
      ...[...homeFiles].map(([path, text]) => [join(HOME, path), text] as const),
    ];
    const mounts = [
      ...paths.map((path) => ({ from: path, at: path })),
      ...[...caches].flatMap(([path, from]) =>
        path.startsWith(".cache/") ? [] : { from, at: join(HOME, path) },
      ),
      { from: this.#goCache.directory, at: GO_CACHE_MOUNT_POINT },
      ...files.map(([at, text], index) => {
        const from = join(filesDirectory, String(index));
        writeFileSync(from, text);
        return { from, at };
      }),
    ];
    // The job's own virtual environment is the active one.
    const { VIRTUAL_ENV: _environment, ...variables } = env;
    return {
      ...grants,
      mounts: [
        ...mounts.filter(({ at }) => !grants.mounts.some((mount) => mount.at === at)),
        ...grants.mounts,
      ],
      env: {
        ...variables,
        ...buildGoVariables(HOME),
        ...(grants.network ? networkEnv : OFFLINE_ENV),
        ...grants.env,
        PATH: joinSearchPaths(grants.env.PATH, env.PATH),
      },
    };
  }
}

/**
 * Go compiles its standard library on demand, which takes seconds. This cache is filled outside the sandbox, from
 * standard packages alone, so no candidate can change what another links.
 */
class GoCache {
  /** The standard packages that this process has not compiled yet. */
  #remainingPackages: Promise<Set<string>> | undefined;
  #compilation: Promise<unknown> = Promise.resolve();

  constructor(
    readonly directory: string,
    private readonly signal: AbortSignal,
  ) {}

  /** Never rejects: if Go is missing or fails, the evaluation reports that itself. */
  async compilePackages(importPaths: string[]): Promise<void> {
    this.#remainingPackages ??= this.#runGo(["list", "std"]).then(
      (list) => new Set(list.split("\n").filter((path) => !/internal|vendor/.test(path))),
      () => new Set(),
    );
    const remaining = await this.#remainingPackages;
    const packages = ["runtime", ...importPaths].filter((path) => remaining.delete(path));
    if (packages.length > 0)
      this.#compilation = this.#compilation.then(() => this.#compile(packages)).catch(() => {});
    await this.#compilation;
  }

  async #compile(packages: string[]): Promise<void> {
    await using module = await createTempDirectory();
    const imports = packages.map((path) => `import _ "${path}"\n`).join("");
    const isTested = packages.includes("testing");
    const path = join(module.path, isTested ? "imports_test.go" : "imports.go");
    writeFileSync(path, `package imports\n${imports}`);
    // `go test` also vets each package, and links a runner.
    await this.#runGo([isTested ? "test" : "build", path]);
    await makeWorldReadable(this.directory, this.signal);
  }

  #runGo(args: string[]): Promise<string> {
    const env = { ...process.env, GOCACHE: this.directory };
    return runCommand("go", args, this.signal, { env, cwd: "/" });
  }
}

function scanCode(text: string): ToolUse {
  const usesGo = GO_PATTERN.test(text);
  const quotedPaths = usesGo ? [...new Set(text.match(QUOTED_PATH_PATTERN))] : [];
  return { spawnsPrograms: SPAWN_PATTERN.test(text), usesGo, quotedPaths };
}
