import { computeMeanBy, METRIC_FUNCTIONS } from "./metrics.js";
import type { GroundTruth } from "./predictions.js";

const MAX_BLOCKS = 50;

export interface PredictedShard extends GroundTruth {
  predicted: Float64Array;
}

/** One criterion's shards. Its value is the metric over all their rows if `isPooled`, and else the shards' mean. */
export interface PredictedShards {
  shards: PredictedShard[];
  isPooled: boolean;
}

export interface CriterionValue {
  value: number;
  /** The values of which `value` is the mean. */
  parts: number[];
}

export function computeCriterion({ shards, isPooled }: PredictedShards): CriterionValue {
  const parts = (isPooled ? [joinShards(shards)] : shards).map(({ metric, predicted, truth, classes }) =>
    METRIC_FUNCTIONS[metric](predicted, truth, classes!),
  );
  return { value: computeMeanBy(parts), parts };
}

function joinShards(shards: PredictedShard[]): PredictedShard {
  const [predicted, truth] = (["predicted", "truth"] as const).map((key) => {
    const joined = new Float64Array(shards.reduce((sum, shard) => sum + shard[key].length, 0));
    let offset = 0;
    for (const shard of shards) {
      joined.set(shard[key], offset);
      offset += shard[key].length;
    }
    return joined;
  });
  return { ...shards[0]!, predicted: predicted!, truth: truth! };
}

/**
 * The delete-a-block jackknife's pseudo-values for each of `criteria`, shifted so that their mean is the
 * criterion's value. A block is a range of consecutive rows, or of whole groups.
 */
export function computePseudoValues(criteria: PredictedShards[]): number[][] {
  const numbered = criteria.map(({ shards }) => numberGroups(shards));
  const blockCount = Math.min(MAX_BLOCKS, ...numbered.map(({ groupCount }) => groupCount));
  return criteria.map((criterion, index) => {
    const { value } = computeCriterion(criterion);
    const { ranks, groupCount } = numbered[index]!;
    const blocks = ranks.map((rows) => rows.map((rank) => Math.floor((rank * blockCount) / groupCount)));
    const estimates = Array.from({ length: blockCount }, (_, block) => {
      const shards = criterion.shards
        .map((shard, shardIndex) => omitBlock(shard, blocks[shardIndex]!, block))
        .filter(({ truth }) => truth.length > 0);
      // AUC is undefined without the only block that has a class.
      const estimate = shards.length > 0 ? computeCriterion({ ...criterion, shards }).value : value;
      return Number.isFinite(estimate) ? estimate : value;
    });
    const mean = computeMeanBy(estimates);
    return estimates.map((estimate) => value + (blockCount - 1) * (mean - estimate));
  });
}

/** Numbers the groups from 0, in the order of their first rows. */
function numberGroups(shards: PredictedShard[]): { ranks: Int32Array[]; groupCount: number } {
  const rankByGroup = new Map<number, number>();
  let groupCount = 0;
  const ranks = shards.map(({ truth, groups }) =>
    new Int32Array(truth.length).map((_, row) =>
      groups ? rankByGroup.getOrInsertComputed(groups[row]!, () => groupCount++) : groupCount++,
    ),
  );
  return { ranks, groupCount };
}

function omitBlock(shard: PredictedShard, blocks: Int32Array, block: number): PredictedShard {
  if (!blocks.includes(block)) return shard;
  const width = shard.predicted.length / shard.truth.length;
  return {
    ...shard,
    truth: shard.truth.filter((_, row) => blocks[row] !== block),
    predicted: shard.predicted.filter((_, index) => blocks[Math.floor(index / width)] !== block),
  };
}
