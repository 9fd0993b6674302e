import type { ShardRole } from "../../core/domain.js";
import { ROLES } from "../../domains/dataset/directory.js";
import type { SplitPlan } from "./plan.js";

/** The rows of a training file, in parts that files share. */
export interface TrainingSet {
  fileName: string;
  parts: number[][];
}

/**
 * The training set of each shard: the training rows and the shards of earlier roles, whose truth can't reach a
 * model through a later role. With cross-validation, a gate shard also trains on the other gate shards.
 *
 * @param firstFileShard The index of the first shard that comes from the user's validation or test file.
 */
export function selectTrainingSets(
  { train, shards, time, isCrossValidated }: SplitPlan,
  roles: ShardRole[],
  firstFileShard: number,
): TrainingSet[] {
  const setsByName = new Map<string, TrainingSet>();
  return roles.map((role, index) => {
    const isFold = isCrossValidated && role === "gate";
    const suffix = isFold ? `-${index}` : role === roles[0] ? "" : `-${role}`;
    const fileName = `train${suffix}.csv`;
    return setsByName.getOrInsertComputed(fileName, () => {
      const isIncluded = (other: number): boolean =>
        ROLES.indexOf(roles[other]!) < ROLES.indexOf(role) ||
        (isCrossValidated && roles[other] === "gate" && (time ? other < index : other !== index));
      const parts = shards.filter((_, other) => isIncluded(other));
      if (!time || index >= firstFileShard) return { fileName, parts: [train, ...parts] };
      // Rows of one time, or of one group, may lie on both sides of a shard's start.
      const { times } = time;
      const scored = shards.filter((_, other) => (isFold ? other === index : roles[other] === role));
      const startTime = scored.flat().reduce((earliest, row) => Math.min(earliest, times[row]!), Infinity);
      return { fileName, parts: [train, parts.flat().filter((row) => times[row]! < startTime)] };
    });
  });
}
