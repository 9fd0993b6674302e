import type { CasesByRole, Domain } from "../../core/domain.js";
import { type BatchLayout, type PredictionBatch, writeBatches } from "./batches.js";
import { describeDataset } from "./description.js";
import { DatasetDirectory, hashShards, readDatasetManifest } from "./directory.js";
import { isPooledMetric, PROBABILITY_METRICS } from "./metrics.js";
import { findOverlapWarnings } from "./overlap.js";
import { createShardReader, type DataCriterion, type DatasetShard } from "./shards.js";

// The entry point of the thread pool in threads.ts: the work whose cost grows with the dataset.

export { computeCriterion } from "./aggregate.js";
export { checkPredictions } from "./predictions.js";

export interface LoadDatasetOptions extends BatchLayout {
  directory: string;
  criteria: DataCriterion[];
}

export interface Dataset {
  /** The hash of everything that defines the scores, including ground truth. */
  hash: string;
  /** The paths of its files, relative to the dataset directory. */
  names: string[];
  cases: CasesByRole;
  description: string;
  /** For the log: how the rows were split, and which of them leak. */
  notices: Domain["notices"];
  /** The criteria whose metric is computed over all the rows, and not for each shard. */
  pooledIds: string[];
  /** How many numbers a candidate must predict for each row. */
  predictionWidth: number;
  batches: PredictionBatch[];
}

/** Reads and validates the dataset. An error's message says what to fix. */
export function loadDataset({ directory, criteria, ...layout }: LoadDatasetOptions): Dataset {
  const datasetDirectory = new DatasetDirectory(directory);
  const ids = criteria.map(({ id }) => id);
  const { entries, cases, types = {}, staging } = readDatasetManifest(datasetDirectory, ids);
  const readShards = createShardReader(datasetDirectory);
  const shards = criteria.flatMap((criterion, listIndex) => readShards(criterion, entries[listIndex]!));
  if (!staging?.isUnlabeled) rejectUndefinedAuc(shards);
  const parts = shards.map(({ criterion: { id }, index, role, train, test, truthHash }) => ({
    ...{ id, index, role },
    hashes: [train.hash, test.hash, truthHash],
  }));
  const columnTypes = new Map(Object.entries(types));
  const options = entries.map(({ pooled, positive }) => ({ pooled, positive }));
  const hasSettings =
    columnTypes.size > 0 || options.some(({ pooled, positive }) => pooled || positive !== undefined);
  const warnings = staging?.warnings ?? findOverlapWarnings(shards);
  const classCount =
    shards.find(({ criterion }) => PROBABILITY_METRICS.includes(criterion.metric))?.classes?.values.length ??
    0;
  return {
    hash: staging?.fingerprint ?? hashShards(parts, hasSettings ? { types, options } : undefined),
    names: [...datasetDirectory.names],
    cases,
    description: [describeDataset(shards, criteria, entries), staging?.description ?? []].flat().join("\n"),
    notices: [
      ...(staging?.notes ?? [])
        .concat(staging?.summary ?? [])
        .map((message) => ({ level: "info" as const, message })),
      ...warnings.map((message) => ({ level: "warn" as const, message })),
    ],
    pooledIds: ids.filter((_, listIndex) => isPooledMetric(criteria[listIndex]!.metric, entries[listIndex]!)),
    predictionWidth: classCount > 2 ? classCount : 1,
    batches: writeBatches(shards, layout, columnTypes),
  };
}

/** Rollout shards only give feedback, which can do without the metric. */
function rejectUndefinedAuc(shards: DatasetShard[]): void {
  const scored = shards.filter(({ criterion, role }) => criterion.metric === "auc" && role !== "rollout");
  for (const sameRole of Map.groupBy(scored, ({ criterion, role }) => `${role} ${criterion.id}`).values()) {
    const {
      role,
      targets,
      truth: [first],
    } = sameRole[0]!;
    if (sameRole.every(({ truth }) => truth.every((value) => value === first)))
      throw new Error(
        `All the ${role} rows have one class of "${targets[0]}", so auc is undefined; add rows of another class, or use the metric log_loss.`,
      );
  }
}
