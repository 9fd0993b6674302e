import type { GuardViolation, JobOutcome, PythonJob, Sandbox } from "../../core/sandbox.js";
import { findPythonImports } from "../../languages/python-imports.js";
import { createFailure, type EvaluationFailure, getJobFailure } from "../jobs.js";
import { findNamedFiles, toModuleName } from "../named-files.js";
import type { PythonEnvironmentResolver } from "../python-environment.js";

export interface GuardedTask {
  seed: string;
  /** The task description that a model sees. */
  statement?: string;
  /** The workspace files that only the evaluator may read, unless `seed` or `statement` names them. */
  files: string[];
  /** Further workspace files that this candidate may read. */
  listReadableFiles(code: string): string[];
}

type GuardedJobResult = { ok: true; outcome: JobOutcome; seedOutcome: JobOutcome };

/**
 * Runs a test gate's jobs under the harness's guard. The seed is trusted, so any violation that the guard reports for
 * the seed is allowed for every candidate.
 */
export class GuardedJobRunner {
  #seedOutcome: Promise<JobOutcome> | undefined;
  readonly #namedFiles: Set<string>;
  readonly #forbiddenModules: Set<string>;

  constructor(
    private readonly sandbox: Sandbox,
    private readonly environmentResolver: PythonEnvironmentResolver,
    private readonly task: GuardedTask,
    private readonly createJob: (code: string) => Omit<PythonJob, "environment">,
  ) {
    this.#namedFiles = new Set(findNamedFiles(task.files, task.seed, task.statement));
    this.#forbiddenModules = new Set(
      task.files.filter((path) => path.endsWith(".py") && !this.#namedFiles.has(path)).map(toModuleName),
    );
  }

  async run(code: string, signal: AbortSignal): Promise<GuardedJobResult | EvaluationFailure> {
    const isSeed = code === this.task.seed;
    // Importing a module that the evaluator has loaded opens no file, so the harness would not see it.
    const forbiddenModule =
      this.#forbiddenModules.size > 0 &&
      findPythonImports(code).find((name) => this.#forbiddenModules.has(name));
    if (forbiddenModule)
      return createFailure(
        "tampering",
        `Not scored: the candidate imports the evaluator's module ${forbiddenModule}.`,
      );
    const environment = await this.environmentResolver.resolveEnvironment(code, signal);
    if (typeof environment === "string") return createFailure("missing_dependency", environment);

    const seedOutcome = await this.#getSeedOutcome(isSeed, signal);
    const allowed = [
      ...[...this.#namedFiles, ...this.task.listReadableFiles(code)].map(createReadViolation),
      ...(seedOutcome.violations ?? []),
    ];
    const job = { ...this.createJob(code), environment, guard: { allowed } };
    const outcome = isSeed ? seedOutcome : await this.sandbox.run(job, signal);
    return getJobFailure(outcome, job) ?? { ok: true, outcome, seedOutcome };
  }

  #getSeedOutcome(forceRerun: boolean, signal: AbortSignal): Promise<JobOutcome> {
    if (!this.#seedOutcome || forceRerun) {
      const environment = this.environmentResolver.baseEnvironment;
      const job = { ...this.createJob(this.task.seed), environment, guard: { allowed: null } };
      this.#seedOutcome = this.sandbox.run(job, signal);
      this.#seedOutcome.catch(() => {
        this.#seedOutcome = undefined;
      });
    }
    return this.#seedOutcome;
  }
}

function createReadViolation(path: string): GuardViolation {
  return { kind: "file_read", path };
}
