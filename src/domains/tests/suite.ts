import { posix } from "node:path";
import type { TestGateScoringConfig } from "../../config/run-config.js";
import type { MeasureOf } from "../../contract/scorecard.js";
import type { Domain, PromptContext } from "../../core/domain.js";
import type { JobOutcome } from "../../core/sandbox.js";
import { LANGUAGE_DEFINITIONS } from "../../languages/registry.js";
import { WORK_DIR } from "../../sandbox/python/protocol.js";
import { truncateMiddle } from "../../util/text.js";
import {
  createFailure,
  createJobSettings,
  type EvaluationFailure,
  getJobOutput,
  readHarnessScript,
} from "../jobs.js";
import type { DomainServices } from "../open.js";
import { PythonEnvironmentResolver } from "../python-environment.js";
import { readPythonModules } from "../workspace.js";
import { GuardedJobRunner, type GuardedTask } from "./guarded-runner.js";
import { parseJunit, type TestResult } from "./junit.js";
import { SOURCE_FILE, TEST_PATH, type TestProject } from "./project.js";
import { findLastError } from "./results.js";

const MAX_REPORT_BYTES = 16 * 2 ** 20;
const RESULT_PATH = "/tmp/result.json";

const DRIVER_MODULES = ["filecmp", "pathlib", "socket", "subprocess"];

/** Preloaded for speed, and so that the guard protects them. Some exist only in certain pytest versions. */
const PYTEST_MODULES = [
  ..."guarded_pytest pytest unittest unittest.case pdb pluggy._callers pluggy._hooks pluggy._manager".split(
    " ",
  ),
  ...`_code.code approx assertion assertion.rewrite assertion.util cacheprovider capture config debugging doctest
    faulthandler fixtures helpconfig junitxml legacypath logging main mark mark.structures monkeypatch nodes
    outcomes pastebin pathlib python python_api raises recwarn reports runner setuponly setupplan skipping
    stepwise subtests terminal threadexception tmpdir unittest unraisableexception warnings`
    .split(/\s+/)
    .map((name) => `_pytest.${name}`),
];

/** `output` is the runner's raw output, which covers held-out groups too. */
export type TestReport = { ok: true; tests: TestResult[]; output: string };
export type SuiteRun = TestReport | EvaluationFailure;

export interface TestSuite {
  describeEnvironment(language: PromptContext["language"]): string | undefined;
  getPythonVersion: PromptContext["getRuntimeVersion"];
  prepare: Domain["prepare"];
  /** Runs all tests in a temporary copy of the project. `seedRun` is absent if the job failed. */
  run(
    code: string,
    signal: AbortSignal,
  ): Promise<{ run: SuiteRun; seedRun?: () => SuiteRun; seconds?: number }>;
}

export async function openTestSuite(
  config: TestGateScoringConfig,
  { testCmd, setupCmd = [] }: MeasureOf<"test_gate">,
  project: TestProject,
  { sandbox, inputs }: DomainServices,
): Promise<TestSuite> {
  const { tree, entrypoint, mounts } = project;
  const { runner, command } = parseTestCommand(testCmd);
  const inProcess = runner === "pytest" || runner === "python";
  const { sources } = await readPythonModules(tree, inputs);
  if (config.targetCode !== undefined && entrypoint.endsWith(".py")) sources.push(project.seed);
  const modules = [...tree.files.keys()].filter((path) => path.endsWith(".py"));
  const resolver = new PythonEnvironmentResolver(sandbox, config.packages, {
    sources: runner === "node" ? [] : sources,
    // Tests may put any directory on the import path, and a preloaded module would shadow the project's.
    local: [...new Set(modules.flatMap((path) => path.slice(0, -".py".length).split("/")))],
    tools: inProcess || modules.length > 0 ? ["pytest"] : [],
    preload: [...DRIVER_MODULES, ...(inProcess ? PYTEST_MODULES : [])],
  });
  const script = await readHarnessScript("test_driver.py");
  const limits = { resultPath: RESULT_PATH, maxReportBytes: MAX_REPORT_BYTES };
  const plan = JSON.stringify({ runner, command, setup: toSandboxCommand(setupCmd), entrypoint, ...limits });
  const jobRunner = new GuardedJobRunner(
    sandbox,
    resolver,
    createGuardedTask(project, config.statement),
    (code) => ({
      runtime: "python",
      ...createJobSettings(config.job, []),
      inputs: tree.hash,
      project: mounts,
      script,
      files: { [entrypoint]: code },
      candidate: entrypoint,
      resultPath: RESULT_PATH,
      env: { SCIENCE_AGENT_JUNIT_XML: `${WORK_DIR}/.junit.xml`, EVOLVE_TEST_PLAN: plan },
    }),
  );

  const nodeEnvironment = `Node.js ${process.versions.node}, with the project's own modules. There is no network.`;
  return {
    describeEnvironment(language) {
      const { runtime } = LANGUAGE_DEFINITIONS[language];
      return runtime && (runtime === "python" ? resolver.description : nodeEnvironment);
    },
    getPythonVersion: resolver.getRuntimeVersion,
    prepare: (log, signal) => resolver.prepare(log, signal),
    async run(code, signal) {
      const job = await jobRunner.run(code, signal);
      if (!job.ok) return { run: job };
      return {
        run: parseSuiteRun(job.outcome, false),
        seedRun: () => parseSuiteRun(job.seedOutcome, true),
        seconds: job.outcome.seconds,
      };
    },
  };
}

function parseSuiteRun(outcome: JobOutcome, isSeed: boolean): SuiteRun {
  const output = getJobOutput(outcome).replaceAll(`${WORK_DIR}/`, "");
  const createReportFailure = (problem: string, advice: string): EvaluationFailure => {
    if (!isSeed) return createFailure("invalid_result", `${problem}.`, output);
    const cause =
      findLastError(output) ?? /^.{0,200}error:.*$/m.exec(output)?.[0] ?? output.split("\n").at(-1);
    return createFailure(
      "invalid_result",
      `${problem}${cause ? ` (output: ${truncateMiddle(cause.trim(), 300)})` : ""}: ${advice}.`,
    );
  };
  const { report, problem }: { report?: string; problem?: string } = JSON.parse(outcome.result ?? "{}");
  if (problem)
    return createReportFailure(problem, "fix the command, which runs with no shell and no network");
  if (!report)
    return createReportFailure(
      "The test command wrote no JUnit report",
      "make it write one to the path in SCIENCE_AGENT_JUNIT_XML",
    );
  if (Buffer.byteLength(report) > MAX_REPORT_BYTES) {
    return createReportFailure(
      `The JUnit report is over ${MAX_REPORT_BYTES / 2 ** 20} MiB`,
      "keep the tests' output out of it",
    );
  }
  const tests = parseJunit(report.replaceAll(`${WORK_DIR}/`, ""));
  return tests
    ? { ok: true, tests, output }
    : createReportFailure("The test report is not JUnit XML", "choose that format");
}

/** How the driver runs the tests. For pytest and python, `command` is the arguments alone. */
interface TestCommand {
  runner: "pytest" | "python" | "node" | "other";
  command: string[];
}

const PYTHON_EXECUTABLE = /(^|\/)python(3(\.\d+)?)?$/;
const REPORTER_FLAG = /^--test-reporter(-destination)?(=|$)/;
/** An evaluation has one core. The spec reporter shows why a test file failed to load. */
const NODE_FLAGS = [
  "--test-concurrency=1",
  ...["--test-reporter=/harness/node_reporter.mjs", "--test-reporter-destination=stdout"],
  ...["--test-reporter=spec", "--test-reporter-destination=stderr"],
];

function parseTestCommand(words: string[]): TestCommand {
  const command = toSandboxCommand(words);
  const [program = "", ...args] = command;
  const pytestArgs = /(^|\/)py\.?test$/.test(program)
    ? args
    : PYTHON_EXECUTABLE.test(program) && extractPytestArgs(args);
  if (pytestArgs) return { runner: "pytest", command: pytestArgs };
  if (PYTHON_EXECUTABLE.test(program) && /^-m$|\.py$/.test(args[0] ?? ""))
    return { runner: "python", command: args };
  if (!/(^|\/)node$/.test(program) || !args.includes("--test")) return { runner: "other", command };
  const isReporterArgument = (arg: string, index: number): boolean =>
    REPORTER_FLAG.test(arg) || REPORTER_FLAG.exec(args[index - 1] ?? "")?.[2] === "";
  const otherArgs = args.filter((arg, index) => !isReporterArgument(arg, index));
  return { runner: "node", command: [program, ...NODE_FLAGS, ...otherArgs] };
}

/** Rewrites /workspace paths for the sandbox, and prepends "python" to a leading flag or .py file. */
function toSandboxCommand(words: string[]): string[] {
  const command = words.map((word) => word.replace(/^([\w-]+=)?\/workspace(?=\/|$)/, `$1${WORK_DIR}`));
  return /^-|\.py$/.test(command[0] ?? "") ? ["python", ...command] : command;
}

/** The arguments after `-m pytest`, or undefined if an earlier flag could change how the tests run. */
function extractPytestArgs(args: string[]): string[] | undefined {
  const [first, ...rest] = args;
  if (first === "-B" || first === "-u") return extractPytestArgs(rest);
  if (first === "-mpytest") return rest;
  return first === "-m" && rest[0] === "pytest" ? rest.slice(1) : undefined;
}

/**
 * Defines which frozen files a candidate may read, in addition to those that the seed reads. Test code is never
 * readable. A data file is readable only if the candidate does not name it, so its path came from a test.
 */
function createGuardedTask({ seed, frozen }: TestProject, statement: string | undefined): GuardedTask {
  const projectFiles = frozen.filter((path) => !path.includes("node_modules/"));
  const data = projectFiles.filter((path) => !SOURCE_FILE.test(path));
  return {
    seed,
    statement,
    files: projectFiles.filter(
      (path) => !TEST_PATH.test(path) || (!SOURCE_FILE.test(path) && statement?.includes(path)),
    ),
    listReadableFiles(code) {
      const words = new Set(code.match(/[\w.-]+/g));
      const pathSegments = new Set(code.match(/(?<=["'`/])[\w.-]+(?=["'`/])/g));
      return data.filter(
        (path) => !words.has(posix.basename(path)) && !pathSegments.has(path.split("/")[0]!),
      );
    },
  };
}
