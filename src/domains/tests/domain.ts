import { isDeepStrictEqual } from "node:util";
import { LRUCache } from "lru-cache";
import type { TestGateScoringConfig } from "../../config/run-config.js";
import type { MeasureOf } from "../../contract/scorecard.js";
import { createCandidate, getSource } from "../../core/candidate.js";
import { type CaseSet, type EvaluationResult, getVisibleRole } from "../../core/domain.js";
import { detectLanguage } from "../../languages/registry.js";
import { FatalRunError } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { createProbeCandidates } from "../degrade.js";
import { createFailure, describeJobLimits } from "../jobs.js";
import type { OpenDomain } from "../open.js";
import { partitionCases } from "../splits.js";
import { openTestProject, type TestProject } from "./project.js";
import { BaselineTestSet, findLoadError, formatTestFeedback, getGroupCounts } from "./results.js";
import { openTestSuite, type SuiteRun } from "./suite.js";

const MAX_CACHED_RESULTS = 2000;

/** `test_gate`: the share of a project's tests that pass with the candidate in place of one file. */
export const openTestGateDomain: OpenDomain<TestGateScoringConfig> = async (config, services, signal) => {
  const measure = getTestGateMeasure(config);
  const project = await openTestProject(config, measure, services, signal);
  const suite = await openTestSuite(config, measure, project, services);
  const { seed, entrypoint } = project;
  const language = detectLanguage(entrypoint);
  const cases = partitionCases(getGroupCounts(measure.caseSplit));
  const rolloutCache = new LRUCache<string, EvaluationResult>({
    max: MAX_CACHED_RESULTS,
  });
  let baselineTests: BaselineTestSet | undefined;

  const toValues = (passRate: number): Record<string, number> =>
    Object.fromEntries(config.scorecard.criteria.map(({ id }) => [id, passRate]));
  const toResult = (run: SuiteRun, groups: CaseSet): EvaluationResult => {
    const { role } = groups;
    if (!run.ok) {
      // Raw output could leak held-out groups.
      if (cases.rollout.ids.length === 0) return run;
      const loadError = findLoadError(run.error, entrypoint);
      const errorSummary = `${run.errorSummary} ${loadError?.summary ?? ""}`.trim();
      return { ...createFailure(run.kind, errorSummary), errorName: loadError?.errorName ?? run.errorName };
    }
    const counts = baselineTests!.countResults(run.tests, groups);
    if (counts.selected === 0)
      return createFailure(
        "invalid_result",
        `No test falls in the ${role} groups: add tests, or use fewer groups.`,
      );
    const value = counts.passed / counts.selected;
    const feedback = role === getVisibleRole(cases) ? formatTestFeedback(counts, run, entrypoint) : undefined;
    return { ok: true, values: toValues(value), feedback, isReportedError: value < 1 };
  };

  return {
    seed: createCandidate(seed),
    cases,
    measuresNoise: true,
    // Tests import the candidate, and can use it in any way.
    isolationModes: ["shared"],
    fingerprint: project.fingerprint,
    files: { directory: services.inputs.getPath(project.tree.hash) },
    promptContext: {
      language,
      contract: formatContract(measure, project),
      environment: suite.describeEnvironment(language),
      getRuntimeVersion: language === "python" ? suite.getPythonVersion : undefined,
      describeLimits: () => describeJobLimits(config.job, "run of the tests"),
    },
    createProbeCandidates: (signal) => createProbeCandidates(seed, language, services.sandbox, signal),
    async prepare(log, signal) {
      if (project.isFrozenByDefault)
        log(
          `frozen covers no file, so only the ${project.frozen.length} source files named like tests are frozen. List the tests and their data in frozen.`,
        );
      await suite.prepare(log, signal);
    },
    async evaluate(candidate, groups, signal) {
      const source = getSource(candidate);
      const { role, ids } = groups;
      // A suite run for the gate also serves the rollout. Verification needs runs that selected nothing.
      const cached =
        role === "rollout" && ids.length === cases.rollout.ids.length && rolloutCache.get(sha256(source));
      if (cached) return { aggregate: cached };
      const { run, seedRun, seconds } = await suite.run(source, signal);
      if (!run.ok && !seedRun && source === seed && role === "gate") return { aggregate: run };
      if (seedRun) baselineTests ??= new BaselineTestSet(measure.caseSplit, seedRun());
      if (role === "gate") rolloutCache.set(sha256(source), toResult(run, cases.rollout));
      return {
        aggregate: toResult(run, groups),
        seconds,
        splitByBlock: () =>
          run.ok ? baselineTests!.countResults(run.tests, groups).passRates.map(toValues) : [],
      };
    },
  };
};

function getTestGateMeasure({ scorecard }: TestGateScoringConfig): MeasureOf<"test_gate"> {
  const measures = scorecard.criteria.map(({ measure }) => measure as MeasureOf<"test_gate">);
  const [first, ...others] = measures.map(({ caseSplit, entrypoint, frozen, testCmd, setupCmd = [] }) => [
    caseSplit,
    entrypoint,
    frozen,
    testCmd,
    setupCmd,
  ]);
  if (others.some((other) => !isDeepStrictEqual(other, first))) {
    throw new FatalRunError("The criteria describe different test suites: give them all the same measure.");
  }
  return measures[0]!;
}

function formatContract({ testCmd }: MeasureOf<"test_gate">, { entrypoint }: TestProject): string {
  return [
    `The program is the file ${entrypoint} of a project. Keep every name that the project imports from it.`,
    `Its score is the share of the project's tests that pass, run with ${JSON.stringify(testCmd)}.`,
    "A skipped test has failed. A program that reads or changes the tests, or their runner, is not scored.",
  ].join("\n");
}
