import type { ScriptScoringConfig } from "../../config/run-config.js";
import { ISOLATION_MODES } from "../../contract/isolation.js";
import { createCandidate, getSource } from "../../core/candidate.js";
import type { Domain, Evaluation, EvaluationOptions } from "../../core/domain.js";
import { createFingerprint } from "../../core/fingerprint.js";
import type { PythonJob } from "../../core/sandbox.js";
import { readModuleDocstring } from "../../languages/python-docstring.js";
import { detectLanguage, LANGUAGE_DEFINITIONS } from "../../languages/registry.js";
import type { StoredTree } from "../../storage/tree.js";
import { FatalRunError } from "../../util/errors.js";
import { createProbeCandidates } from "../degrade.js";
import { createJobSettings, describeJobLimits, getJobOutput } from "../jobs.js";
import type { DomainServices, OpenDomain } from "../open.js";
import { PythonEnvironmentResolver } from "../python-environment.js";
import { assignCaseIds } from "../splits.js";
import { readPythonModules, snapshotWorkspace } from "../workspace.js";
import { readNamedSources } from "./context-files.js";
import { createIsolateRunner } from "./isolate-runner.js";
import { PythonScriptJobRunner } from "./python-jobs.js";
import { findScriptResult, toEvaluationResult } from "./result.js";

const RESULT_PATH = "/tmp/result.json";
const PYTHON_LINE =
  /^(?:(?:async +)?def \w|class \w|import [\w.]+(?: as |,|;|\s*$)|from [\w.]+ import |[\w.]+ *[=(]|\w+ *: *[\w[\], .|]+=)/m;
/** These read the evaluator's file, or start new interpreters that import it. Others are not written to disk. */
const NEEDS_OWN_FILE =
  /["'](?:spawn|forkserver)["']|max_tasks_per_child|inspect\.getsource|__file__|sys\.executable[^\])]{0,200}sys\.argv/;

/** Runs an evaluator script on one runtime. */
export interface ScriptRunner
  extends Pick<Domain, "promptContext" | "prepare" | "isolationModes" | "checkIsolation"> {
  run(
    source: string,
    caseIds: readonly number[],
    signal: AbortSignal,
    options?: EvaluationOptions,
  ): Promise<Evaluation>;
}

/** `custom_script`: the user's evaluator scores all requested cases in one job, and reports only totals. */
export const openScriptDomain: OpenDomain<ScriptScoringConfig> = async (config, services, signal) => {
  const { workspaceDirectory, baselineCode } = config;
  const cases = assignCaseIds(config.measure.split);
  if (config.cascade && cases.gate.ids.length < 2)
    throw new FatalRunError(
      `options.cascade needs at least two gate shards, but split.gateShards is ${cases.gate.ids.length}. Raise it, or remove options.cascade.`,
    );
  const tree = workspaceDirectory ? await snapshotWorkspace(workspaceDirectory, services, signal) : undefined;
  const workspace = tree?.files.size ? tree : undefined;
  const { promptContext, prepare, isolationModes, checkIsolation, run } =
    LANGUAGE_DEFINITIONS[config.language].runtime === "python"
      ? await createPythonRunner(config, workspace, services, cases.gate.ids)
      : createIsolateRunner(config, workspace, services, cases.gate.ids);
  return {
    seed: createCandidate(baselineCode),
    promptContext: {
      ...promptContext,
      contract: [promptContext.contract, config.evaluatorDescription].filter(Boolean).join("\n"),
      contextFiles: readNamedSources(workspace, config, services.inputs),
      describeLimits: () => describeJobLimits(config.job, "evaluation"),
    },
    cases,
    fingerprint: createFingerprint({ workspace: workspace?.hash ?? "" }),
    files: workspace && { directory: services.inputs.getPath(workspace.hash) },
    measuresNoise: true,
    prepare,
    isolationModes,
    checkIsolation,
    evaluate: (candidate, { ids }, signal, options) => run(getSource(candidate), ids, signal, options),
    createProbeCandidates: (signal) =>
      createProbeCandidates(baselineCode, promptContext.language, services.sandbox, signal),
  };
};

async function createPythonRunner(
  config: ScriptScoringConfig,
  workspace: StoredTree | undefined,
  { sandbox, inputs }: DomainServices,
  gateIds: readonly number[],
): Promise<ScriptRunner> {
  const { baselineCode: seed, fileSuffix, packages, requirements } = config;
  const script = config.script.replace(/^\uFEFF/, "");
  const candidateFile = `candidate${fileSuffix ?? ".py"}`;
  const namedLanguage = detectLanguage(fileSuffix ?? config.seedPath ?? "");
  const isPython =
    fileSuffix || namedLanguage !== "text" ? namedLanguage === "python" : PYTHON_LINE.test(seed);
  const helperModules = await readPythonModules(workspace, inputs);
  const resolver = new PythonEnvironmentResolver(sandbox, [...packages, ...requirements], {
    sources: [script, ...(isPython ? [seed] : []), ...helperModules.sources],
    local: ["candidate", ...helperModules.local],
  });
  const evaluatorFile: PythonJob["files"] = NEEDS_OWN_FILE.test(script) ? { "evaluator.py": script } : {};
  const contract = readModuleDocstring(script);
  const jobRunner = new PythonScriptJobRunner(sandbox, resolver, {
    seed,
    gateIds,
    statement: `${config.statement ?? ""}\n${contract}`,
    files: [...(workspace?.files.keys() ?? [])],
    createJob: (source, caseIds) => ({
      runtime: "python",
      ...createJobSettings(config.job, caseIds),
      inputs: workspace?.hash,
      script,
      files: { [candidateFile]: source, ...evaluatorFile },
      candidate: candidateFile,
      resultPath: RESULT_PATH,
      readsStdout: true,
      env: {
        SCIENCE_AGENT_CANDIDATE: candidateFile,
        SCIENCE_AGENT_SHARDS: caseIds.join(","),
        SCIENCE_AGENT_RESULT: RESULT_PATH,
      },
    }),
  });

  return {
    promptContext: isPython
      ? {
          language: "python",
          contract,
          environment: resolver.description,
          getRuntimeVersion: resolver.getRuntimeVersion,
        }
      : { language: namedLanguage, contract, environment: describeFile(fileSuffix) },
    prepare: (log, signal) => resolver.prepare(log, signal),
    isolationModes: ISOLATION_MODES,
    checkIsolation: (signal) => jobRunner.checkIsolation(signal),
    async run(source, caseIds, signal, options = {}) {
      const job = await jobRunner.run(source, caseIds, signal, options);
      if (!job.ok) return { aggregate: job };
      const { outcome } = job;
      const result = findScriptResult(outcome.result);
      const aggregate = toEvaluationResult(result, outcome, config);
      if (!aggregate.ok && (source === seed || source === LANGUAGE_DEFINITIONS.python.importErrorProgram)) {
        const output = getJobOutput(outcome);
        if (!aggregate.error.includes(output)) aggregate.output = output;
      }
      return { aggregate, seconds: outcome.seconds };
    },
  };
}

/** Describes to a model a candidate that a Python evaluator reads or builds, rather than imports. */
function describeFile(suffix: string | undefined): string | undefined {
  if (!suffix) return undefined;
  const { displayName, runtime } = LANGUAGE_DEFINITIONS[detectLanguage(suffix)];
  return `It is saved as a ${suffix} file${displayName && !runtime ? `, and must be valid ${displayName}` : ""}.`;
}
