import type { ScriptScoringConfig } from "../../config/run-config.js";
import { keepsState } from "../../contract/isolation.js";
import type { IsolateJob, ResultType } from "../../core/sandbox.js";
import { getExtension } from "../../languages/registry.js";
import type { StoredTree } from "../../storage/tree.js";
import {
  createFailure,
  createJobSettings,
  type EvaluationFailure,
  getJobFailure,
  ISOLATE_ENVIRONMENT,
} from "../jobs.js";
import type { DomainServices } from "../open.js";
import type { ScriptRunner } from "./domain.js";
import { findScriptResult, toEvaluationResult } from "./result.js";

const LEADING_COMMENT = /^\s*(?:#![^\n]*\n\s*)?(?:\/\*+([\s\S]*?)\*\/|((?:\/\/[^\n]*\n[ \t]*)+))/;

/** Result types whose `length` does not measure their content as that of the `imitated` types does. */
const IMITATIONS: Partial<Record<ResultType, { imitated: ResultType[]; message: string }>> = {
  array: {
    imitated: ["flat"],
    message: "an array with items other than numbers, where the seed returns a string or a typed array",
  },
  array_like: {
    imitated: ["flat", "numbers", "array"],
    message: "an object with a length property, where the seed returns a string or an array",
  },
};

/** Runs a JavaScript or TypeScript evaluator, whose context shares no object with the candidate's. */
export function createIsolateRunner(
  config: ScriptScoringConfig,
  workspace: StoredTree | undefined,
  { sandbox }: DomainServices,
  gateIds: readonly number[],
): ScriptRunner {
  const extension = getExtension(config.language);
  const [, blockComment, lineComments] = LEADING_COMMENT.exec(config.script) ?? [];
  const contract = (blockComment ?? lineComments ?? "").replace(/^[ \t]*(?:\*|\/\/+) ?/gm, "").trim();
  let seedResultTypes: string[] | undefined;

  const createJob = (source: string, caseIds: readonly number[], stateless: boolean): IsolateJob => ({
    runtime: "isolate",
    ...createJobSettings(config.job, caseIds),
    inputs: workspace?.hash,
    evaluator: { name: `evaluator${extension}`, code: config.script },
    candidate: { name: `candidate${extension}`, code: source },
    argument: caseIds,
    stateless,
  });

  async function checkResultTypes(
    entries: string[],
    signal: AbortSignal,
  ): Promise<EvaluationFailure | undefined> {
    for (const entry of entries) {
      const { type, name } = parseResultType(entry);
      const imitation = IMITATIONS[type];
      if (!imitation) continue;
      seedResultTypes ??=
        (await sandbox.run(createJob(config.baselineCode, gateIds, true), signal)).resultTypes ?? [];
      const expected = seedResultTypes.map(parseResultType).filter((seed) => seed.name === name);
      if (expected.length > 0 && expected.every((seed) => imitation.imitated.includes(seed.type)))
        return createFailure("invalid_result", `The export ${name} returns ${imitation.message}.`);
    }
    return undefined;
  }

  return {
    promptContext: { language: config.language, contract, environment: ISOLATE_ENVIRONMENT },
    isolationModes: ["stateless", "stateful"],
    prepare: async () => {},
    async run(source, caseIds, signal, { isolation = "stateless" } = {}) {
      const job = createJob(source, caseIds, !keepsState(isolation));
      const outcome = await sandbox.run(job, signal);
      const resultTypes = source === config.baselineCode ? [] : (outcome.resultTypes ?? []);
      const aggregate =
        getJobFailure(outcome, job) ??
        (await checkResultTypes(resultTypes, signal)) ??
        toEvaluationResult(findScriptResult(outcome.result), outcome, config);
      return { aggregate, seconds: outcome.seconds };
    },
  };
}

function parseResultType(entry: string): { type: ResultType; name: string } {
  const separatorIndex = entry.indexOf(" ");
  return { type: entry.slice(0, separatorIndex) as ResultType, name: entry.slice(separatorIndex + 1) };
}
