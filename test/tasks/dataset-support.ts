import { readFileSync } from "node:fs";
import { join } from "node:path";
import Papa from "papaparse";
import { stageDataset } from "../../src/tasks/dataset.js";
import { createTempDirectory } from "../support/service.js";

/** Stages a CSV file, and reads the result back. A held-out row ends with its ground truth. */
export function stageCsv(content, spec = {}) {
  return stageFiles({ csv: content }, { cross_validation: false, ...spec });
}

/** @param contents The content of each file, by its key under `dataset`. */
export async function stageFiles(contents, { split, ...spec } = {}) {
  const files = Object.fromEntries(
    Object.entries(contents).map(([key, content]) => [`${key}.data`, content]),
  );
  const [source, directory] = [createTempDirectory(files), createTempDirectory()];
  const paths = Object.fromEntries(Object.keys(contents).map((key) => [key, join(source, `${key}.data`)]));
  const counts = { rollout: 0, gate: 1, test: 0, seed: 0, ...split };
  const fullSpec = { ...paths, target: "price", metric: "rmse", split: counts, ...spec };
  const { target } = await stageDataset(fullSpec, directory);
  const readFile = (name) => readFileSync(join(directory, name), "utf8");
  const readRows = (name) => Papa.parse(readFile(name).slice(0, -1), { delimiter: "," }).data;
  const { criteria, staging } = JSON.parse(readFile("manifest.json"));
  const { shards, labels } = criteria.score;
  const [header, ...train] = readRows(shards[0].train);
  const heldOut = shards.map((shard) => {
    const truth = JSON.parse(readFile(shard.truth));
    return readRows(shard.test)
      .slice(1)
      .map((row, index) => [...row, String(truth[index])]);
  });
  const roles = shards.map(({ role }) => role);
  return {
    target,
    header,
    train,
    heldOut,
    roles,
    labels,
    notes: staging.notes,
    warnings: staging.warnings,
    trainingSets: shards.map((shard) => readRows(shard.train).slice(1)),
    rows: [...train, ...heldOut.flat()].sort(),
  };
}
