import type { RepositoryScoringConfig } from "../../config/run-config.js";
import { isMeasuredMetric } from "../../contract/metrics.js";
import type { MeasureOf } from "../../contract/scorecard.js";
import { type Candidate, listChanges } from "../../core/candidate.js";
import { type Domain, type EvaluationResult, getVisibleRole } from "../../core/domain.js";
import { parseFileSet, serializeFileSet } from "../../core/file-set.js";
import { createFingerprint } from "../../core/fingerprint.js";
import type { StepOutcome } from "../../core/sandbox.js";
import { detectLanguage, type SourceLanguage } from "../../languages/registry.js";
import type { Snapshot } from "../../storage/snapshot.js";
import { FatalRunError } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { createFailure, type EvaluationFailure } from "../jobs.js";
import type { OpenDomain } from "../open.js";
import { assignCaseIds } from "../splits.js";
import { listHiddenPaths } from "./hidden-paths.js";
import { mayBeTimingMetric, readMetricValues } from "./metrics.js";
import { getOutputTail } from "./output.js";
import { createProfiler, readToolchainVersion } from "./profile.js";
import { type CommandRun, CommandRunner } from "./runner.js";
import { openSnapshot } from "./snapshot.js";
import { createPathMatcher, readMatchingFiles, readSources } from "./sources.js";

/** After this long, the first run of the commands is announced. */
const SLOW_SEED_MS = 3000;

/** Scores a project's editable files with the project's own commands. */
export const openRepositoryDomain: OpenDomain<RepositoryScoringConfig> = async (config, services, signal) => {
  const { measure, targetCode } = config;
  const isSource = createPathMatcher(measure.sources, "sources");
  const snapshot = await openSnapshot(config, isSource, services, signal);
  const sources = readSources(snapshot, measure.sources);
  const seed = targetCode === undefined ? sources : parseTargetFiles(targetCode);
  const contextEntries = Object.entries(readMatchingFiles(snapshot, measure.context ?? [], "context"));
  const cases = assignCaseIds(measure.split);
  const runner = new CommandRunner(
    config,
    services.sandbox,
    snapshot,
    sources,
    cases[getVisibleRole(cases)].ids,
  );
  const metricNames = listMetricNames(config);
  const printedNames = [...metricNames.values()].filter((name) => !isMeasuredMetric(name));
  /** The values that the seed printed for each metric, by its comma-separated case ids. */
  const seedValues = new Map<string, Map<string, number[]>>();
  const hiddenPaths = new WeakMap<string[], string[]>();
  let logProgress: (message: string) => void = () => {};

  const runSeed = async (ids: readonly number[], runSignal: AbortSignal): Promise<CommandRun> => {
    const run = await runner.run(seed, ids, runSignal, true);
    if (run.failure) return run;
    const values = new Map(printedNames.map((name) => [name, readMetricValues(name, run.steps.at(-1)!)]));
    const earlierValues = seedValues.get(ids.join()) ?? values;
    seedValues.set(ids.join(), values);
    const noisyName = printedNames
      .filter(mayBeTimingMetric)
      .find((name) => !Object.is(values.get(name)!.at(-1), earlierValues.get(name)!.at(-1)));
    if (noisyName && !runner.isTimed) {
      runner.markAsTimed();
      logProgress(`The seed's ${noisyName} varies as a timing does, so each evaluation runs alone.`);
    }
    return run;
  };
  const toResult = (
    { steps, failure, unsandboxed }: CommandRun,
    ids: readonly number[],
  ): EvaluationResult => {
    const logs = steps.flatMap((step) =>
      step.name === "build" || step.name === "check" ? [[step.name, getOutputTail(step)]] : [],
    );
    const result = failure ?? readResult(steps.at(-1)!, metricNames, seedValues.get(ids.join()));
    return { ...result, logs: Object.fromEntries(logs), unsandboxed };
  };

  const language = findMainLanguage(seed);
  return {
    seed,
    cases,
    measuresNoise: true,
    fingerprint: createFingerprint({
      workspace: snapshot.contentHash,
      entrypoint: sha256(serializeFileSet(seed)),
    }),
    files: { directory: snapshot.directory },
    notices: listNotices(snapshot, services.hasSavedInputs),
    promptContext: {
      language,
      contract: "",
      describeLimits: () => runner.describeLimits(),
      getRuntimeVersion: (versionSignal) => readToolchainVersion(runner, seed, language, versionSignal),
      contextFiles: Object.fromEntries(contextEntries.filter(([path]) => !isSource(path))),
      repository: {
        sources: measure.sources,
        isSource,
        commands: { build: measure.buildCommand, check: measure.checkCommand, eval: measure.evalCommand },
      },
    },
    async prepare(log, prepareSignal) {
      logProgress = log;
      using _timer = setTimeout(
        () => log("Running the task's commands on the seed, to warm the build."),
        SLOW_SEED_MS,
      );
      const run = await runSeed(cases.gate.ids, prepareSignal);
      const result = toResult(run, cases.gate.ids);
      if (!result.ok) throw runner.createSeedError(run.steps.at(-1)!, result);
      // A resume does not sample the seed's noise again.
      if (services.hasSavedInputs && !runner.isTimed && printedNames.some(mayBeTimingMetric))
        await runSeed(cases.gate.ids, prepareSignal);
    },
    createProfile: createProfiler(runner, measure, language),
    describeWorkspace: (candidate, hiddenPatterns) => ({
      job: runner.createBuildJob(candidate),
      hiddenPaths: hiddenPaths.getOrInsertComputed(hiddenPatterns, () =>
        listHiddenPaths(snapshot, measure, hiddenPatterns),
      ),
    }),
    createProbeCandidates: async () => ({
      degraded: { files: Object.fromEntries(Object.keys(seed.files).map((path) => [path, ""])) },
      label: "every source file is empty",
    }),
    async evaluate(candidate, { ids }, runSignal) {
      const changes = listChanges(seed, candidate);
      const [foreignPath] = changes.find(([path]) => !isSource(path)) ?? [];
      if (foreignPath !== undefined) {
        const summary = `${foreignPath} does not match sources (${measure.sources.join(", ")}), so it can't be added or changed.`;
        return { aggregate: createFailure("invalid_source", summary) };
      }
      const isSeed = changes.length === 0;
      // A larger set of cases than the gate also needs a longer timeout.
      const needsSeedRun = printedNames.length > 0 || ids.length > cases.gate.ids.length;
      if (!isSeed && needsSeedRun && !seedValues.has(ids.join())) await runSeed(ids, runSignal);
      const run = await (isSeed ? runSeed(ids, runSignal) : runner.run(candidate, ids, runSignal));
      return { aggregate: toResult(run, ids), seconds: run.steps.at(-1)!.wallSeconds };
    },
  };
};

function listNotices({ manifest }: Snapshot, isRestored = false): Domain["notices"] {
  const { oversized } = manifest.omitted;
  if (isRestored)
    return [
      { level: "info", message: "The run uses its stored copy of the project, without any later edits." },
    ];
  const message = `These paths that git ignores are too large to copy: ${oversized.join(", ")}. List any that the commands need in include.`;
  return oversized.length > 0 ? [{ level: "warn", message }] : [];
}

/** The metric of each criterion id and feature dimension. */
function listMetricNames({ scorecard, engineMetrics }: RepositoryScoringConfig): Map<string, string> {
  return new Map([
    ...engineMetrics.map((name) => [name, name] as const),
    ...scorecard.criteria.map(
      ({ id, measure }) => [id, (measure as MeasureOf<"repository">).metric] as const,
    ),
  ]);
}

/** A metric's value is the last that `step` printed. A candidate could print one itself, hence `seedValues`. */
function readResult(
  step: StepOutcome,
  metricNames: Map<string, string>,
  seedValues: Map<string, number[]> | undefined,
): EvaluationResult {
  const feedback = getOutputTail(step) || undefined;
  const reject = (problem: string): EvaluationFailure =>
    createFailure("invalid_result", `The eval command ${problem}`, feedback);
  const entries: [string, number][] = [];
  for (const [id, name] of metricNames) {
    const printedValues = readMetricValues(name, step);
    const seedCount = seedValues?.get(name)?.length ?? Infinity;
    const value = printedValues.at(-1);
    if (value === undefined)
      return reject(
        `printed no ${name}. It must print "${name}: NUMBER", "${name}=NUMBER" or a JSON line with that key.`,
      );
    if (printedValues.length > seedCount)
      return reject(
        `printed ${name} ${printedValues.length} times, but ${seedCount} for the seed. A candidate must not print the metric itself.`,
      );
    if (!Number.isFinite(value)) return reject(`printed a ${name} that is not a finite number.`);
    entries.push([id, value]);
  }
  return { ok: true, values: Object.fromEntries(entries), feedback };
}

function parseTargetFiles(code: string): Candidate {
  const candidate = parseFileSet(code);
  if (candidate) return candidate;
  throw new FatalRunError("baseline_target names a target that was not promoted from a repository task.");
}

/** The language with the most characters, or "text" if no file has a known one. */
function findMainLanguage({ files }: Candidate): SourceLanguage {
  const lengths = new Map<SourceLanguage, number>();
  for (const [path, text] of Object.entries(files)) {
    const language = detectLanguage(path);
    if (language !== "text") lengths.set(language, (lengths.get(language) ?? 0) + text.length);
  }
  return [...lengths].sort((a, b) => b[1] - a[1])[0]?.[0] ?? "text";
}
