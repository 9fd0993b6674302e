// Jobs and outcomes are plain data, so that a queue can carry them to another machine. A change to either
// requires incrementing JOB_FORMAT.

export const MAX_OUTPUT_BYTES = 16 * 2 ** 20;
export const OUTPUT_TAIL_BYTES = 64 * 2 ** 10;
export const MAX_RESULT_BYTES = 128 * 2 ** 20;

interface JobBase {
  limits: { seconds: number; memoryMb: number };
  /** Unsigned 32 bits; seeds the language's generators. */
  randomSeed: number;
  /** The hash of a tree in the input store. It is the only data that the job can read. */
  inputs?: string;
  /** Run with no concurrent job. */
  exclusive?: boolean;
}

export interface PythonEnvironment {
  packages: string[];
  /** Modules to import before forking. */
  preload: string[];
}

/** Runs the candidate in worker processes, for which the script gets proxies. */
export interface PythonIsolation {
  keepsState: boolean;
  copiesArgumentsBack: boolean;
  /** The files and directories of the inputs that workers can read. */
  readable: string[];
  /** For the seed only: workers can read all inputs, and each read is reported as a violation. */
  tracesReads: boolean;
  /** Whether the script may call a function or a method that the candidate has returned. */
  allowsMethodCalls: boolean;
  /** For the seed only: workers draw from the script's global random generators. */
  sharesRandomState: boolean;
}

/** Runs `script` as `__main__` in a fresh directory that holds `files` and the inputs. */
export interface PythonJob extends JobBase {
  runtime: "python";
  environment: PythonEnvironment;
  script: string;
  files: Record<string, string>;
  /** The key in `files` of the untrusted file. */
  candidate: string;
  /** Enables the guard, for a `project`. A violation that is not in `allowed` ends the job; null allows and reports all. */
  guard?: { allowed: GuardViolation[] | null };
  /** Excludes `guard` and `project`. */
  isolation?: PythonIsolation;
  /** Whether the tail of standard output is the result, if `resultPath` is empty. */
  readsStdout?: boolean;
  env: Record<string, string>;
  /** The path, inside the sandbox, to which the script writes its result. */
  resultPath: string;
  /** Run in a writable copy of the inputs, rather than among symbolic links to them. */
  project?: {
    readOnly: string[];
    /** The ancestor directories of `readOnly`, from "." down. They cannot be renamed. */
    pinned: string[];
  };
}

export interface ModuleSource {
  /** For example "candidate.ts". The extension determines whether types are stripped. */
  name: string;
  code: string;
}

/**
 * Calls the evaluator's default export with the candidate's exports and `argument`.
 * The evaluator alone may import from the inputs.
 */
export interface IsolateJob extends JobBase {
  runtime: "isolate";
  evaluator: ModuleSource;
  candidate: ModuleSource;
  /**
   * Runs in the candidate's context, so it must hold no secret. It may import the inputs and "candidate", and
   * the evaluator gets its exports instead. Large data is thus built where it is used, rather than copied there.
   */
  adapter?: ModuleSource;
  argument: unknown;
  /** Run each call of an export in a new instance of the candidate. Excludes `adapter`. */
  stateless?: boolean;
}

export type StepName = "setup" | "build" | "check" | "eval";

/**
 * Runs shell commands on a copy-on-write view of a repository. Once for each seed, the runtime runs all `commands`
 * on it. A candidate then gets `build` and `check`, whose outcomes are cached, and `eval` in every job.
 * Only `setup` has the network, and what `check` and `eval` write is discarded. `limits` apply to each step.
 */
export interface CommandJob extends JobBase {
  runtime: "command";
  /** `Snapshot.hash`. */
  inputs: string;
  /** The absolute path at which the view is mounted: the task's own, so that editable installs resolve to it. */
  directory: string;
  /** The paths of the seed's editable files. */
  sources: string[];
  commands: Partial<Record<StepName, string>>;
  /** Overrides `limits.seconds` for a candidate's steps. */
  stepSeconds?: Partial<Record<StepName, number>>;
  /** The files that differ from the seed's. Null deletes one. */
  changes: Record<string, string | null>;
  /** Variables for `build`, `check` and the seed's warm-up `eval`. They must be equal in all jobs of a run. */
  env: Record<string, string>;
  /** Overrides `env` for this job's `eval`. If absent, the job ends after `check`. */
  evalEnv?: Record<string, string>;
  /** Replaces `commands.eval` in this job only, as for a profile. */
  evalOverride?: string;
  /** Run `eval` with no concurrent job. Unlike `exclusive`, this lets builds and checks run in parallel. */
  isTimed: boolean;
}

export interface StepOutcome {
  name: StepName;
  /** 128 plus the signal's number, if one ended the command. */
  exitCode: number;
  /** An exceeded limit, or tampering: a write to a file that is neither new nor a build output. */
  failure?: JobFailure;
  /** Whether the step ran on the seed. Its failure is then the task's, not the candidate's. */
  isSeed: boolean;
  /** The tails of the streams, except that `stdout` of `eval` is complete. */
  stdout: string;
  stderr: string;
  /** Measured from outside, over all of the command's processes. */
  wallSeconds: number;
  cpuSeconds: number;
  maxRssBytes: number;
}

export type Job = PythonJob | IsolateJob | CommandJob;

export interface JobFailure {
  kind: "exception" | "timeout" | "memory" | "output" | "crash" | "tampering";
  /** For an exception, its class. */
  name?: string;
  /** For an exception, its message and traceback. Absent for an exceeded limit. */
  message?: string;
  /** The innermost frame in the candidate, else in the evaluator: "candidate.py:3". */
  location?: string;
  /** For tampering, the violation that ended the job. */
  violation?: GuardViolation;
}

/** A string or typed array; an array of numbers; any other array; any other object with a `length`. */
export type ResultType = "flat" | "numbers" | "array" | "array_like";

export interface JobOutcome {
  /** Absent if the evaluator ran to completion. */
  failure?: JobFailure;
  /** What the evaluator reported, as JSON text. Non-finite numbers are null, or Python's bare NaN. */
  result?: string;
  /** For a stateless job, each distinct `${ResultType} ${export's name}` of the candidate's results. */
  resultTypes?: string[];
  /** The allowed violations that the guard detected, or what an isolated job was observed to do. */
  violations?: GuardViolation[];
  /** For a command job, its steps up to the first that failed. The last one's `failure` is also the job's. */
  steps?: StepOutcome[];
  /** Set if the job ran under the operator's `--sandbox none`. */
  unsandboxed?: true;
  /** The tails of standard output and standard error (`console` in an isolate). */
  stdout: string;
  stderr: string;
  /** Wall time, without queueing or start-up. */
  seconds: number;
}

/** Executes one run's jobs. Jobs wait for a slot, which is shared fairly with other runs. */
export interface Sandbox {
  /** Installs `packages`. Rejects with a `FatalRunError` that names the cause. */
  provision(packages: string[], log: (message: string) => void, signal: AbortSignal): Promise<void>;
  run(job: Job, signal: AbortSignal): Promise<JobOutcome>;
}

/** For messages only. The guards in harness/ report these kinds, so changing one requires a new JOB_FORMAT. */
const VIOLATION_DESCRIPTIONS = {
  file_read: "reads the workspace file {path}",
  file_write: "writes the workspace file {path}",
  module_change: "changes the workspace file {path}",
  file_substitution: "plants its own {path} for the evaluator",
  attribute_replacement: "replaces {path}",
  evaluator_function_replacement: "replaces the evaluator's {path}",
  stack_inspection: "inspects the call stack",
  heap_search: "searches the heap",
  tracing: "traces the interpreter",
  function_inspection: "looks inside others' functions",
  memory_access: "reaches into the interpreter's memory",
  universal_equality: "makes an object that equals everything",
  evaluator_variable_read: "reads the evaluator's variables",
  result_read: "reads the result file",
  result_write: "writes the result file",
  test_runner_access: "reaches into the test runner",
  process_spawn: "starts another program",
  process_exit: "ends the test process with {path}",
  loader_hook: "hooks the module loader",
  shared_execution: "is compiled by the evaluator in a changed form",
  worker_start: "is imported in a worker",
  method_call: "returns a function or an object that the evaluator calls",
  result_forgery: "forges test results",
};

/** An action of the candidate that the guard detected. */
export interface GuardViolation {
  kind: keyof typeof VIOLATION_DESCRIPTIONS;
  /** A path in the workspace, or an attribute's dotted path. Empty if the kind has neither. */
  path: string;
}

/** Completes "The candidate …". `violation` is untrusted, so it may be absent or of an unknown kind. */
export function describeViolation(violation: GuardViolation | undefined): string {
  if (!violation || !Object.hasOwn(VIOLATION_DESCRIPTIONS, violation.kind))
    return "tampers with the evaluation";
  return VIOLATION_DESCRIPTIONS[violation.kind].replace("{path}", () => violation.path);
}
