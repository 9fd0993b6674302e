import type { Evaluation, EvaluationResult } from "../../core/domain.js";
import type { Sandbox } from "../../core/sandbox.js";
import { FatalRunError } from "../../util/errors.js";
import { formatNumber, truncateMiddle } from "../../util/text.js";
import { createFailure, type EvaluationFailure, getJobFailure, getJobOutput } from "../jobs.js";
import {
  type CriterionValue,
  computeCriterion,
  computePseudoValues,
  type PredictedShard,
  type PredictedShards,
} from "./aggregate.js";
import type { DatasetDriver, StoredCall } from "./drivers.js";
import { computeMeanBy } from "./metrics.js";
import { checkPredictions, type GroundTruth, NO_FUNCTION } from "./predictions.js";
import { runInThread } from "./threads.js";

const MAX_METRICS_CHARS = 1000;
const MAX_OUTPUT_CHARS = 1800;
/** Scoring this many values takes a few milliseconds, so it stays on the main thread. */
const MAX_INLINE_VALUES = 20_000;
/** The AUC of rows that have one class, which only a rollout role can have. */
const CHANCE_AUC = 0.5;

interface DatasetEvaluationContext {
  driver: DatasetDriver;
  sandbox: Sandbox;
  /** The criteria whose metric is `seconds`. */
  timedIds: string[];
  pooledIds: string[];
}

interface Execution {
  ok: true;
  shards: PredictedShard[];
  /** The wall time of each call, with the indices of its shards. */
  timings: { shards: number[]; seconds: number }[];
  output: string;
}

/** Runs all `calls` of a role, since one call predicts several shards, and aggregates over `shardIds`. */
export async function evaluateOnDataset(
  code: string,
  calls: StoredCall[],
  shardIds: readonly number[],
  context: DatasetEvaluationContext,
  signal: AbortSignal,
): Promise<Evaluation> {
  const execution = await runCalls(code, calls, context, signal);
  if (!execution.ok) return { aggregate: execution };
  const byCriterion = [...Map.groupBy(execution.shards, ({ criterionId }) => criterionId)];
  const selectCriteria = (ids: readonly number[]): PredictedShards[] => {
    const idSet = new Set(ids);
    return byCriterion.map(([id, shards]) => ({
      shards: filterOrKeepAll(shards, ({ shard }) => idSet.has(shard)),
      isPooled: context.pooledIds.includes(id),
    }));
  };
  const createResult = (ids: readonly number[], computed: CriterionValue[]): EvaluationResult => {
    const idSet = new Set(ids);
    const timings = filterOrKeepAll(execution.timings, ({ shards }) => shards.some((id) => idSet.has(id)));
    const parts = timings.map(({ seconds }) => seconds);
    const values = new Map(byCriterion.map(([id], index) => [id, computed[index]!]));
    for (const id of context.timedIds) values.set(id, { value: computeMeanBy(parts), parts });
    return toEvaluationResult(values, context.pooledIds, execution.output);
  };

  const criteria = selectCriteria(shardIds);
  const totals = await Promise.all(
    criteria.map(async (criterion) => {
      const total = isLarge(criterion.shards)
        ? await runInThread("computeCriterion", criterion, signal)
        : computeCriterion(criterion);
      return isUndefinedAuc(criterion, total) ? { value: CHANCE_AUC, parts: [] } : total;
    }),
  );
  const aggregate = createResult(shardIds, totals);
  return {
    aggregate,
    seconds: Math.max(...execution.timings.map(({ seconds }) => seconds)),
    splitByBlock() {
      if (!aggregate.ok) return [];
      const pseudoValues = computePseudoValues(criteria);
      return pseudoValues[0]!.map((_, block) => ({
        ...aggregate.values,
        ...Object.fromEntries(byCriterion.map(([id], index) => [id, pseudoValues[index]![block]!])),
      }));
    },
  };
}

/** The predictions for the rows of `calls`, which have one shard of one criterion. */
export async function predictRows(
  code: string,
  calls: StoredCall[],
  context: DatasetEvaluationContext,
  signal: AbortSignal,
): Promise<Float64Array> {
  const execution = await runCalls(code, calls, context, signal);
  if (!execution.ok) throw new FatalRunError(`The program failed: ${execution.error}`);
  return execution.shards[0]!.predicted;
}

/** A criterion that has none of the requested shards contributes its value on the others. */
function filterOrKeepAll<Item>(items: Item[], predicate: (item: Item) => boolean): Item[] {
  const selected = items.filter(predicate);
  return selected.length > 0 ? selected : items;
}

function isLarge(shards: GroundTruth[]): boolean {
  const countValues = ({ truth, classes }: GroundTruth): number =>
    truth.length * (classes?.values.length ?? 1);
  return shards.reduce((sum, shard) => sum + countValues(shard), 0) > MAX_INLINE_VALUES;
}

function isUndefinedAuc({ shards }: PredictedShards, { value }: CriterionValue): boolean {
  return shards[0]!.metric === "auc" && Number.isNaN(value);
}

/** Runs `calls` sequentially, so that timings are independent, and stops at the first failure. */
async function runCalls(
  code: string,
  calls: StoredCall[],
  { driver, sandbox }: DatasetEvaluationContext,
  signal: AbortSignal,
): Promise<Execution | EvaluationFailure> {
  const execution: Execution = { ok: true, shards: [], timings: [], output: "" };
  for (const call of calls) {
    const job = await driver.createJob(code, call, signal);
    if (typeof job === "string") return createFailure("missing_dependency", job);
    const outcome = await sandbox.run(job, signal);
    const failure = getJobFailure(outcome, job);
    if (failure) return failure;
    const { result = "", seconds } = outcome;
    const output = getJobOutput(outcome);
    if (result === JSON.stringify(NO_FUNCTION))
      return createFailure("invalid_result", `The program must ${driver.requiredSignature}.`, output);
    const { rowCount, groundTruths, shards } = call;
    const submission = { result, rowCount, groundTruths };
    const checked = isLarge(groundTruths)
      ? await runInThread("checkPredictions", submission, signal)
      : checkPredictions(submission);
    if ("errorSummary" in checked)
      return createFailure(
        "invalid_result",
        checked.errorSummary,
        `${checked.detail ?? ""}\n${output}`.trim(),
      );
    for (const [index, groundTruth] of groundTruths.entries())
      execution.shards.push({ ...groundTruth, predicted: checked.predictions[index]! });
    execution.timings.push({ shards, seconds });
    execution.output = output;
  }
  return execution;
}

function toEvaluationResult(
  computed: Map<string, CriterionValue>,
  pooledIds: string[],
  output: string,
): EvaluationResult {
  const values: Record<string, number> = {};
  const lines: string[] = [];
  for (const [id, { value, parts }] of computed) {
    if (!Number.isFinite(value))
      return createFailure(
        "invalid_result",
        `The prediction error is so large that "${id}" overflows.`,
        output,
      );
    values[id] = value;
    const scope = pooledIds.includes(id) ? "over all rows" : "for each shard";
    lines.push(
      `${id}, ${scope}: ${parts.map(formatNumber).join(", ") || "undefined, since they have one class"}`,
    );
  }
  const metricsText = truncateMiddle(lines.join("\n"), MAX_METRICS_CHARS);
  const outputText = output && `\nIts output:\n${output.slice(-MAX_OUTPUT_CHARS)}`;
  return { ok: true, values, feedback: metricsText + outputText };
}
