import type { DatasetScoringConfig } from "../../config/run-config.js";
import type { Criterion, MeasureOf } from "../../contract/scorecard.js";
import { createCandidate, getSource } from "../../core/candidate.js";
import type { ShardRole } from "../../core/domain.js";
import { createFingerprint } from "../../core/fingerprint.js";
import { LANGUAGE_DEFINITIONS } from "../../languages/registry.js";
import { FatalRunError } from "../../util/errors.js";
import { createTempDirectory } from "../../util/files.js";
import { describeJobLimits } from "../jobs.js";
import type { OpenDomain } from "../open.js";
import { createJavaScriptDriver, createPythonDriver, type StoredCall } from "./drivers.js";
import { evaluateOnDataset, predictRows } from "./evaluate.js";
import { METRIC_DIRECTIONS } from "./metrics.js";
import type { DataCriterion } from "./shards.js";
import { runInThread } from "./threads.js";

/** `dataset_metric`: a candidate predicts in a sandbox, and this process compares that with the truth. */
export const openDatasetDomain: OpenDomain<DatasetScoringConfig> = async (
  config,
  { sandbox, inputs },
  signal,
) => {
  const { datasetDirectory: directory, language } = config;
  const { criteria, timedIds } = partitionCriteria(config.scorecard.criteria);
  if (!directory)
    throw new FatalRunError(
      "dataset_metric scoring needs a dataset: set dataset_dir to the directory that contains manifest.json.",
    );
  const isPython = LANGUAGE_DEFINITIONS[language].runtime === "python";
  const format = isPython ? "csv" : "json";
  await using scratch = await createTempDirectory();
  const options = {
    directory,
    criteria,
    format,
    timed: timedIds.length > 0,
    outputDirectory: scratch.path,
  } as const;
  const { hash, names, cases, description, notices, pooledIds, predictionWidth, batches } = await runInThread(
    "loadDataset",
    options,
    signal,
  );

  const calls: Record<ShardRole, StoredCall[]> = { rollout: [], gate: [], test: [] };
  for (const batch of batches) {
    const entries = new Map([...batch.files].map(([name, from]) => [name, { from }]));
    const tree = await inputs.put(entries, signal);
    calls[batch.role].push(...batch.calls.map((call) => ({ ...call, inputs: tree.hash })));
  }

  const driver = isPython ? await createPythonDriver(config, sandbox) : createJavaScriptDriver(config);
  const contract = [
    `The program must ${driver.requiredSignature}, which learns from the training rows and returns one finite number for each test row, in order. ${driver.usage}`,
    "What a version prints is shown if it fails or is improved further, so print only what helps then.",
    description,
    ...timedIds.map((id) => `- ${id}: the seconds that it takes to load the data, train and predict`),
  ];
  const context = { driver, sandbox, timedIds, pooledIds };
  return {
    seed: createCandidate(config.baselineCode),
    promptContext: {
      language,
      contract: contract.join("\n"),
      environment: driver.environment,
      getRuntimeVersion: driver.getRuntimeVersion,
      describeLimits: () => describeJobLimits(config.job, "call on one core"),
    },
    cases,
    measuresNoise: true,
    fingerprint: createFingerprint({ dataset: hash }),
    files: { directory, only: names },
    notices,
    prepare: driver.prepare,
    createProbeCandidates: async () => ({
      degraded: createCandidate(
        driver.createConstantProgram(
          predictionWidth > 1 ? JSON.stringify(Array(predictionWidth).fill(0).with(0, 1)) : "0",
        ),
      ),
      label: "predicts a constant 0",
    }),
    evaluate: (candidate, { role, ids }, signal) =>
      evaluateOnDataset(getSource(candidate), calls[role], ids, context, signal),
    predict: (candidate, signal) => predictRows(getSource(candidate), calls.gate, context, signal),
  };
};

/** Separates the criteria that need ground truth from those whose metric is `seconds`. */
function partitionCriteria(all: Criterion[]): { criteria: DataCriterion[]; timedIds: string[] } {
  const criteria: DataCriterion[] = [];
  const timedIds: string[] = [];
  for (const { id, direction, measure } of all) {
    const { metric, target } = measure as MeasureOf<"dataset_metric">;
    const expectedDirection = METRIC_DIRECTIONS[metric.name];
    if (direction !== expectedDirection || (metric.direction ?? expectedDirection) !== expectedDirection) {
      throw new FatalRunError(
        `The criterion "${id}" would reward a worse ${metric.name}; set its direction, and its metric's, to ${expectedDirection}.`,
      );
    }
    if (metric.name === "seconds") timedIds.push(id);
    else criteria.push({ id, metric: metric.name, target });
  }
  return { criteria, timedIds };
}
