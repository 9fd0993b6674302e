import type { RepositoryScoringConfig } from "../../config/run-config.js";
import type { MeasureOf } from "../../contract/scorecard.js";
import { type Candidate, listChanges } from "../../core/candidate.js";
import type { CommandJob, Sandbox, StepName, StepOutcome } from "../../core/sandbox.js";
import type { Snapshot } from "../../storage/snapshot.js";
import { FatalRunError } from "../../util/errors.js";
import { createJobSettings, type EvaluationFailure } from "../jobs.js";
import { isTimingMetric } from "./metrics.js";
import { getStepFailure } from "./output.js";

/** Added to a timeout that is derived from the seed's time, to allow for a busy machine. */
const TIMEOUT_SLACK_SECONDS: Record<StepName, number> = { setup: 0, build: 30, check: 10, eval: 5 };

const PROFILER_TIMEOUT_FACTOR = 3;

/** The steps of one job. The last is `eval`, unless there is a failure. */
export interface CommandRun {
  steps: StepOutcome[];
  failure?: EvaluationFailure;
  unsandboxed?: true;
}

/** Runs a repository task's commands on candidates. */
export class CommandRunner {
  readonly #job: Omit<CommandJob, "changes">;
  readonly #stepSeconds: Partial<Record<StepName, number>> = {};

  /**
   * @param sources The editable files as `snapshot` has them.
   * @param visibleCaseIds The cases that the build and check commands get, since a model sees their output.
   */
  constructor(
    private readonly config: RepositoryScoringConfig,
    private readonly sandbox: Sandbox,
    snapshot: Snapshot,
    private readonly sources: Candidate,
    visibleCaseIds: readonly number[],
  ) {
    const { setupCommand, buildCommand, checkCommand, evalCommand } = config.measure;
    const { exclusive, ...settings } = createJobSettings(config.job, []);
    const metrics = config.scorecard.criteria.map(
      ({ measure }) => (measure as MeasureOf<"repository">).metric,
    );
    this.#job = {
      ...settings,
      runtime: "command",
      inputs: snapshot.hash,
      directory: snapshot.manifest.mountPoint,
      sources: Object.keys(sources.files),
      commands: { setup: setupCommand, build: buildCommand, check: checkCommand, eval: evalCommand },
      env: createCaseVariables(visibleCaseIds),
      isTimed: exclusive || metrics.some(isTimingMetric),
    };
  }

  /** Rejects with a `FatalRunError` if the working tree itself fails a command. The seed's times set the timeouts. */
  async run(
    candidate: Candidate,
    caseIds: readonly number[],
    signal: AbortSignal,
    isSeed = false,
  ): Promise<CommandRun> {
    const stepSeconds = isSeed ? {} : { ...this.#stepSeconds };
    const job = { ...this.createBuildJob(candidate), stepSeconds, evalEnv: createCaseVariables(caseIds) };
    const { steps = [], unsandboxed, failure: jobFailure } = await this.sandbox.run(job, signal);
    const lastStep = steps.at(-1);
    if (!lastStep)
      throw new FatalRunError(`The sandbox ran no command: ${jobFailure?.message ?? jobFailure?.kind}.`);
    const seconds = stepSeconds[lastStep.name] ?? job.limits.seconds;
    const failure = getStepFailure(lastStep, { ...job.limits, seconds });
    if (failure && lastStep.isSeed) throw this.createSeedError(lastStep, failure);
    if (isSeed && !failure) this.#deriveTimeouts(steps);
    return { steps, failure, unsandboxed };
  }

  /** Returns the job that builds and checks `candidate`, but does not measure it. */
  createBuildJob(candidate: Candidate): CommandJob {
    const changes = Object.fromEntries(listChanges(this.sources, candidate));
    return { ...this.#job, changes, stepSeconds: { ...this.#stepSeconds } };
  }

  get isTimed(): boolean {
    return this.#job.isTimed;
  }

  /** Makes each later evaluation run alone. */
  markAsTimed(): void {
    this.#job.isTimed = true;
  }

  /** Runs `command` in place of the eval command, unmeasured. Returns undefined if `candidate` does not build. */
  async runUnmeasured(
    candidate: Candidate,
    command: string,
    signal: AbortSignal,
  ): Promise<StepOutcome | undefined> {
    const evalSeconds = this.#stepSeconds.eval;
    const stepSeconds = {
      ...this.#stepSeconds,
      ...(evalSeconds && { eval: evalSeconds * PROFILER_TIMEOUT_FACTOR }),
    };
    const job = { ...this.createBuildJob(candidate), stepSeconds, evalEnv: {}, evalOverride: command };
    return (await this.sandbox.run({ ...job, isTimed: false }, signal)).steps?.findLast(
      ({ name, isSeed }) => name === "eval" && !isSeed,
    );
  }

  describeLimits(): string {
    const { limits, commands } = this.#job;
    const timeouts = (["build", "check", "eval"] as const)
      .filter((name) => commands[name])
      .map(
        (name) => `${this.#stepSeconds[name] ?? limits.seconds} s to ${name === "eval" ? "measure" : name}`,
      );
    return `${timeouts.join(", ")}, ${limits.memoryMb} MiB`;
  }

  /** A timeout only grows, so that it covers the largest set of cases. */
  #deriveTimeouts(steps: StepOutcome[]): void {
    const { timeoutFactor, job } = this.config;
    if (timeoutFactor === undefined) return;
    for (const { name, wallSeconds } of steps) {
      const seconds = Math.ceil(wallSeconds * timeoutFactor + TIMEOUT_SLACK_SECONDS[name]);
      this.#stepSeconds[name] = Math.min(job.timeoutSeconds, Math.max(seconds, this.#stepSeconds[name] ?? 0));
    }
  }

  createSeedError({ name }: StepOutcome, { error }: EvaluationFailure): FatalRunError {
    return new FatalRunError(
      `The seed fails its ${name} command (${this.#job.commands[name]}). Fix the command or the project. ${error}`,
    );
  }
}

function createCaseVariables(caseIds: readonly number[]): Record<string, string> {
  return { SCIENCE_AGENT_SHARDS: caseIds.join(",") };
}
