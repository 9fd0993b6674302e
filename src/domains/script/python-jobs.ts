import { copiesArgumentsBack, keepsState } from "../../contract/isolation.js";
import type { EvaluationOptions } from "../../core/domain.js";
import type { GuardViolation, JobOutcome, PythonIsolation, PythonJob, Sandbox } from "../../core/sandbox.js";
import { getOrCreatePromise } from "../../util/async.js";
import { FatalRunError } from "../../util/errors.js";
import { listAncestorDirectories } from "../../util/paths.js";
import { createFailure, type EvaluationFailure, getJobFailure } from "../jobs.js";
import { findNamedFiles } from "../named-files.js";
import type { PythonEnvironmentResolver } from "../python-environment.js";

/** A seed without any of these, and without a named workspace file, is not traced for the files that it reads. */
const FILE_ACCESS = /open|load|read|import_module|__import__|fromfile|genfromtxt|memmap|connect/i;
const CHECK_TIMEOUT_SECONDS = 60;

export interface PythonScriptTask {
  seed: string;
  gateIds: readonly number[];
  /** The task description that a model sees. */
  statement: string;
  /** The workspace's files. */
  files: string[];
  createJob(source: string, caseIds: readonly number[]): Omit<PythonJob, "environment">;
}

/**
 * Runs a Python evaluator in an isolation mode. The seed is trusted, so its behavior is allowed to every
 * candidate: reading a workspace file, and returning objects whose methods the evaluator calls.
 */
export class PythonScriptJobRunner {
  readonly #namedFiles: string[];
  /** By case ids. */
  readonly #seedReads = new Map<string, Promise<string[]>>();
  /** By mode, the observations of a completed evaluation of the seed on the gate. */
  readonly #seedObservations = new Map<string, GuardViolation[]>();

  constructor(
    private readonly sandbox: Sandbox,
    private readonly resolver: PythonEnvironmentResolver,
    private readonly task: PythonScriptTask,
  ) {
    this.#namedFiles = findNamedFiles(task.files, task.seed, task.statement);
  }

  async run(
    source: string,
    caseIds: readonly number[],
    signal: AbortSignal,
    options: EvaluationOptions,
  ): Promise<{ ok: true; outcome: JobOutcome } | EvaluationFailure> {
    const { isolation: mode = "stateless" } = options;
    const { seed, gateIds, createJob } = this.task;
    const environment = await this.resolver.resolveEnvironment(source, signal);
    if (typeof environment === "string") return createFailure("missing_dependency", environment);
    const isSeed = source === seed;
    const isolation =
      mode === "shared" ? undefined : await this.#createIsolation(isSeed, caseIds, signal, options);
    const job = { ...createJob(source, caseIds), environment, isolation };
    const outcome = await this.sandbox.run(job, signal);
    const observations = outcome.violations ?? [];
    if (isSeed && caseIds.join() === gateIds.join()) this.#seedObservations.set(mode, observations);
    if (hasKind(observations, "shared_execution"))
      return createFailure("tampering", "The evaluator runs a changed copy of the candidate's source.");
    if (isSeed && hasKind(observations, "process_spawn"))
      return createFailure("tampering", "The evaluator runs the candidate as a program of its own.");
    return getJobFailure(outcome, job) ?? { ok: true, outcome };
  }

  /** Runs a trivial candidate in a worker with the seed's mounts. Only a broken sandbox can fail that. */
  async checkIsolation(signal: AbortSignal): Promise<void> {
    const { gateIds, createJob } = this.task;
    const baseJob = createJob("", gateIds);
    const job: PythonJob = {
      ...baseJob,
      limits: { ...baseJob.limits, seconds: CHECK_TIMEOUT_SECONDS },
      environment: this.resolver.baseEnvironment,
      isolation: await this.#createIsolation(true, gateIds, signal, {}),
      script: "import candidate\ncandidate.check_worker()\n",
      files: { "candidate.py": "def check_worker():\n    pass\n" },
      candidate: "candidate.py",
    };
    const failure = getJobFailure(await this.sandbox.run(job, signal), job);
    if (failure)
      throw new FatalRunError(
        `The sandbox can't run a candidate apart from its evaluator: ${failure.error}\nFix that cause; evolve doctor checks the sandbox.`,
      );
  }

  async #createIsolation(
    isSeed: boolean,
    caseIds: readonly number[],
    signal: AbortSignal,
    { isolation: mode = "stateless", isCalibration = false }: EvaluationOptions,
  ): Promise<PythonIsolation> {
    const { seed, gateIds, files } = this.task;
    if (!isSeed && !this.#seedObservations.has(mode))
      await this.run(seed, gateIds, signal, { isolation: mode });
    const seedReads = await Promise.all([caseIds, gateIds].map((ids) => this.#getSeedReads(ids, signal)));
    return {
      keepsState: keepsState(mode),
      copiesArgumentsBack: copiesArgumentsBack(mode),
      readable: toMountPaths(new Set([...this.#namedFiles, ...seedReads.flat()]), files),
      tracesReads: false,
      allowsMethodCalls: isSeed || hasKind(this.#seedObservations.get(mode) ?? [], "method_call"),
      sharesRandomState: isCalibration,
    };
  }

  /** Evaluates the seed with access to the whole workspace, once for each set of cases. */
  async #getSeedReads(caseIds: readonly number[], signal: AbortSignal): Promise<string[]> {
    const { seed, files, createJob } = this.task;
    const mayRead = this.#namedFiles.length > 0 || FILE_ACCESS.test(seed);
    if (!mayRead || this.#namedFiles.length === files.length) return [];
    return getOrCreatePromise(this.#seedReads, caseIds.join(), async () => {
      const isolation: PythonIsolation = {
        ...{ keepsState: true, copiesArgumentsBack: true, allowsMethodCalls: true, sharesRandomState: false },
        readable: toMountPaths(new Set(this.#namedFiles), files),
        tracesReads: true,
      };
      const job = { ...createJob(seed, caseIds), environment: this.resolver.baseEnvironment, isolation };
      const { violations = [] } = await this.sandbox.run(job, signal);
      return violations.filter(({ kind }) => kind === "file_read").map(({ path }) => path);
    });
  }
}

function hasKind(observations: GuardViolation[], kind: GuardViolation["kind"]): boolean {
  return observations.some((observation) => observation.kind === kind);
}

/** The fewest paths that cover `readable` and no other of `files`: each costs a mount. */
function toMountPaths(readable: Set<string>, files: string[]): string[] {
  if (readable.size === 0) return [];
  const listAncestors = (path: string): string[] => [...listAncestorDirectories(path), path];
  const privatePaths = new Set(files.filter((path) => !readable.has(path)).flatMap(listAncestors));
  const paths = files
    .filter((path) => readable.has(path))
    .map((path) => listAncestors(path).find((ancestor) => !privatePaths.has(ancestor))!);
  return [...new Set(paths)];
}
