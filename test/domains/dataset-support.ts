import {
  createControlPlaneRequest,
  createCriterion,
  createScorecard,
  createSplit,
} from "../support/requests.js";
import { formatFencedResponse } from "../support/scripted-model.js";
import { createTempDirectory, startMockModel } from "../support/service.js";

const ROLES = ["rollout", "gate", "gate", "test"];

/** y is 2x. Shard n has x = 100n + 101 and 100n + 102, so a row identifies its shard. */
export function createDatasetFiles(ids = ["score"], edit = (_shard, _id) => {}) {
  const files = {};
  const criteria = {};
  for (const id of ids) {
    files[`${id}/train.csv`] = "x,kind,y\n1,a,2\n2,b,4\n3,,6\n";
    const shards = ROLES.map((role, index) => {
      const xs = [100 * index + 101, 100 * index + 102];
      const [test, truth] = [`${id}/${index}/test.csv`, `${id}/${index}/truth.json`];
      files[test] = `x,kind\n${xs.map((x) => `${x},a\n`).join("")}`;
      files[truth] = JSON.stringify(xs.map((x) => 2 * x));
      const shard = { index, role, train: `${id}/train.csv`, test, truth };
      edit(shard, id);
      return shard;
    });
    criteria[id] = { shards };
  }
  return { ...files, "manifest.json": JSON.stringify({ schemaVersion: 1, criteria }) };
}

export function createMetricCriterion(name, fields = {}, target = "y") {
  const direction = ["r2", "accuracy"].includes(name) ? "maximize" : "minimize";
  const normalize = { kind: direction === "maximize" ? "identity" : "reciprocal" };
  const measure = {
    kind: "dataset_metric",
    metric: { name, direction },
    target,
    split: createSplit(1, 2, 1),
  };
  return createCriterion({ ...measure, datasetCas: ["sha256:0"] }, { direction, normalize, ...fields });
}

/** A program that returns `expression`, which may use `xs`, the test rows' x. */
export function createDatasetProgram(language, expression, before = "") {
  if (language === "python") {
    return `import csv, json, os, sys
def train_and_predict(train_path, test_path):
    xs = [float(row["x"]) for row in csv.DictReader(open(test_path))]
    ${before.replaceAll("\n", "\n    ")}
    return ${expression}
`;
  }
  const type = language === "typescript" ? ": Record<string, any>[]" : "";
  return `export function trainAndPredict(train${type}, test${type}) {
  const xs = test.map((row) => row.x);
  ${before}
  return ${expression};
}
`;
}

/** Every prediction is too high by `error`, which is thus the rmse. */
export function createBiasedProgram(language, error, before = "") {
  const expression =
    language === "python" ? `[2 * x + ${error} for x in xs]` : `xs.map((x) => 2 * x + ${error})`;
  return createDatasetProgram(language, expression, before);
}

/** The seed's rmse is 3. */
export function createDatasetRequest(
  language,
  { criteria = [createMetricCriterion("rmse")], options, ...fields } = {},
) {
  return createControlPlaneRequest({
    language,
    baseline_code: createBiasedProgram(language, 3),
    scorecard: createScorecard(criteria),
    dataset_dir: createTempDirectory(createDatasetFiles(criteria.map(({ id }) => id))),
    options: { repair_attempts: 0, ...options },
    ...fields,
  });
}

/** Runs a search whose model writes these programs in turn. */
export async function runDatasetSearch(service, language, programs, fields = {}) {
  const { llm, requests } = await startMockModel(programs.map((code) => formatFencedResponse(code)));
  const stream = await service.run(
    createDatasetRequest(language, { llm, expansions: programs.length, ...fields }),
  );
  return { ...stream, prompts: requests.map(({ prompt }) => prompt) };
}
