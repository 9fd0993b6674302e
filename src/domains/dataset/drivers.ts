import type { DatasetScoringConfig } from "../../config/run-config.js";
import type { Domain } from "../../core/domain.js";
import type { Job, Sandbox } from "../../core/sandbox.js";
import { getExtension } from "../../languages/registry.js";
import { createJobSettings, ISOLATE_ENVIRONMENT, readHarnessScript } from "../jobs.js";
import { PythonEnvironmentResolver } from "../python-environment.js";
import type { PredictionCall } from "./batches.js";
import { NO_FUNCTION } from "./predictions.js";

const CANDIDATE_FILE = "candidate.py";
const RESULT_PATH = "/tmp/predictions.json";

export type StoredCall = PredictionCall & { inputs: string };

/** Calls candidates on one runtime. Predictions are scored outside the sandbox, so no guard is needed. */
export interface DatasetDriver {
  /** Completes the sentence "The program must …". */
  requiredSignature: string;
  /** For the prompt: the function's argument and return types. */
  usage: string;
  environment: string;
  getRuntimeVersion?: Domain["promptContext"]["getRuntimeVersion"];
  /** A program that predicts `literal`, a JSON value, for every row. */
  createConstantProgram(literal: string): string;
  prepare: Domain["prepare"];
  /** Returns the job, or an error message if the candidate's dependencies are unavailable. */
  createJob(code: string, call: StoredCall, signal: AbortSignal): Promise<Job | string>;
}

export async function createPythonDriver(
  config: DatasetScoringConfig,
  sandbox: Sandbox,
): Promise<DatasetDriver> {
  const script = await readHarnessScript("dataset_driver.py");
  const resolver = new PythonEnvironmentResolver(sandbox, config.packages, {
    sources: [config.baselineCode],
    local: ["candidate"],
    preload: ["csv"],
  });
  return {
    requiredSignature: "define train_and_predict(train_path, test_path)",
    usage: "Both are paths of read-only CSV files with headers. It may return a list, an array or a Series.",
    environment: resolver.description,
    getRuntimeVersion: resolver.getRuntimeVersion,
    createConstantProgram: (literal) => `import csv

def train_and_predict(train_path, test_path):
    csv.field_size_limit(2**30)
    with open(test_path, newline="") as file:
        return [${literal} for _ in csv.DictReader(file)]
`,
    prepare: (log, signal) => resolver.prepare(log, signal),
    async createJob(code, { inputs, shards, trainFile, testFile }, signal) {
      const environment = await resolver.resolveEnvironment(code, signal);
      if (typeof environment === "string") return environment;
      return {
        runtime: "python",
        ...createJobSettings(config.job, shards),
        ...{ inputs, environment, script },
        files: { [CANDIDATE_FILE]: code },
        candidate: CANDIDATE_FILE,
        resultPath: RESULT_PATH,
        env: { TRAIN_FILE: trainFile, TEST_FILE: testFile, RESULT_FILE: RESULT_PATH },
      };
    },
  };
}

export function createJavaScriptDriver(config: DatasetScoringConfig): DatasetDriver {
  return {
    requiredSignature: "export trainAndPredict(trainRows, testRows)",
    usage:
      "Both are arrays of objects, keyed by column. Numeric columns hold numbers, others strings (also codes such as 01067), and a missing value is null. It may return an array or a typed array.",
    environment: ISOLATE_ENVIRONMENT,
    prepare: async () => {},
    createConstantProgram: (literal) =>
      `export const trainAndPredict = (trainRows, testRows) => testRows.map(() => ${literal});\n`,
    createJob: async (code, call) => ({
      runtime: "isolate",
      ...createJobSettings(config.job, call.shards),
      inputs: call.inputs,
      evaluator: { name: "evaluator.js", code: EVALUATOR_SOURCE },
      adapter: { name: "adapter.js", code: generateAdapterSource(call) },
      candidate: { name: `candidate${getExtension(config.language)}`, code },
      argument: undefined,
    }),
  };
}

/** Object literals are several times faster than assignments. "__proto__" must be a computed key in one. */
function generateAdapterSource({ trainFile, testFile }: PredictionCall): string {
  return `import train from "./${trainFile}";
import test from "./${testFile}";
import * as candidate from "candidate";

const { trainAndPredict } = candidate;
export const predict = typeof trainAndPredict === "function" && (() => trainAndPredict(toRows(train), toRows(test)));

function toRows({ names, chunks }) {
  const keys = names.map((name) => (name === "__proto__" ? '["__proto__"]' : JSON.stringify(name)));
  const fields = keys.map((key, column) => key + ": columns[" + column + "][row]");
  const createRowReader = new Function("columns", "return (_, row) => ({" + fields + "})");
  const rows = [];
  for (const columns of chunks) {
    rows.push(...columns[0].map(createRowReader(columns)));
    columns.length = 0;
  }
  return rows;
}
`;
}

const EVALUATOR_SOURCE = `export default ({ predict }) => {
  if (!predict) return ${JSON.stringify(NO_FUNCTION)};
  const predictions = predict();
  return isSequence(predictions) ? Array.from(predictions, toPrediction) : null;
};

function toPrediction(item) {
  return isSequence(item) && item.length > 1 ? Array.from(item, toNumber) : toNumber(item);
}

function toNumber(item) {
  const value = isSequence(item) && item.length === 1 ? item[0] : item;
  return ["number", "boolean", "bigint"].includes(typeof value) ? Number(value) : null;
}

function isSequence(value) {
  return Array.isArray(value) || ArrayBuffer.isView(value);
}
`;
