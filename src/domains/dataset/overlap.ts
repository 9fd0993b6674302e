import { hasNameKind } from "./column-names.js";
import { type CsvTable, type DatasetShard, visitRows } from "./shards.js";

/**
 * Warns of gate and test rows whose answers a candidate can copy: from their own training file, or from a
 * rollout shard's, which a candidate can print for the model. Rows are equal if their targets and all
 * their features but identifiers are.
 */
export function findOverlapWarnings(shards: DatasetShard[]): string[] {
  const rolloutTables = new Set(shards.filter(({ role }) => role === "rollout").map(({ train }) => train));
  const heldOut = shards.filter(({ role, targets }) => role !== "rollout" && targets.length === 1);
  const byLayout = Map.groupBy(heldOut, ({ test, targets }) => JSON.stringify([test.columns, targets]));
  const warnings = byLayout.values().flatMap(function* (sameLayout) {
    const byTraining = Map.groupBy(sameLayout, ({ train }) => train);
    for (const train of rolloutTables.union(byTraining)) {
      const exposed = rolloutTables.has(train) ? sameLayout : byTraining.get(train)!;
      // Criteria may share test rows, which count once.
      const distinct = [...new Map(exposed.map((shard) => [shard.test, shard])).values()];
      const sharedCount = countSharedRows(train, distinct);
      const rowCount = distinct.reduce((sum, { test }) => sum + test.rowCount, 0);
      if (sharedCount > 0)
        yield `${sharedCount} of ${rowCount} gate and test rows are also in ${train.name}, with the same target, so a candidate that memorizes rows can score too well. Unless rows repeat by chance, stage equal rows on one side of the split.`;
    }
  });
  return [...new Set(warnings)];
}

/** @param shards Their test files have the same columns. */
function countSharedRows(train: CsvTable, shards: DatasetShard[]): number {
  const { test, targets } = shards[0]!;
  const features = test.columns.filter((name) => !hasNameKind(name, "identifier"));
  const names = features.length > 0 ? features : test.columns;
  const [targetIndex, ...trainIndices] = [targets[0]!, ...names].map((name) => train.columns.indexOf(name));
  if (targetIndex! < 0 || trainIndices.includes(-1)) return 0;
  const testIndices = names.map((name) => test.columns.indexOf(name));
  const createKey = (cells: string[], indices: number[], target: number): string =>
    `${target}\0${indices.map((index) => cells[index]).join("\0")}`;

  const unmatchedCounts = new Map<string, number>();
  for (const { test, truth } of shards) {
    let row = 0;
    visitRows(test, (cells) => {
      const key = createKey(cells, testIndices, truth[row++]!);
      unmatchedCounts.set(key, (unmatchedCounts.get(key) ?? 0) + 1);
    });
  }
  let sharedCount = 0;
  visitRows(train, (cells) => {
    const key = createKey(cells, trainIndices, Number(cells[targetIndex!]));
    sharedCount += unmatchedCounts.get(key) ?? 0;
    unmatchedCounts.delete(key);
  });
  return sharedCount;
}
