import { rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createTempDirectory, useService } from "../support/service.js";
import {
  createBiasedProgram,
  createDatasetFiles,
  createDatasetRequest,
  createMetricCriterion,
  runDatasetSearch,
} from "./dataset-support.js";

const service = useService();

const withFile = (name, content) => () => ({
  dataset_dir: createTempDirectory({ ...createDatasetFiles(), [name]: content }),
});
const withShards = (edit) => () => ({
  dataset_dir: createTempDirectory(createDatasetFiles(["score"], edit)),
});
const withPath = (field, path) => withShards((shard) => Object.assign(shard, { [field]: path }));
const createExternalFile = () =>
  join(createTempDirectory({ "train.csv": "x,kind,y\n1,canary,2\n" }), "train.csv");

function createEscapingSymlink() {
  const dataset_dir = createTempDirectory(createDatasetFiles());
  rmSync(join(dataset_dir, "score/train.csv"));
  symlinkSync(createExternalFile(), join(dataset_dir, "score/train.csv"));
  return { dataset_dir };
}

const BAD_INPUTS = [
  ["no dataset_dir", () => ({ dataset_dir: "" }), /set dataset_dir/],
  [
    "a missing directory",
    () => ({ dataset_dir: join(createTempDirectory(), "gone") }),
    /manifest.json .*gone is missing/,
  ],
  [
    "a missing manifest",
    () => ({ dataset_dir: createTempDirectory() }),
    /manifest.json .* is missing; stage/,
  ],
  ["a manifest that is not JSON", withFile("manifest.json", "canary"), /manifest.json is not valid JSON/],
  ["a manifest that is a list", withFile("manifest.json", "[]"), /criteria is required/],
  [
    "a newer manifest",
    withFile("manifest.json", '{"schemaVersion":2,"criteria":{"a":{"x":1}}}'),
    /schemaVersion/,
  ],
  ["an unknown role", withPath("role", "dev"), /shards\[0\].role must be one of rollout, gate, test/],
  ["no gate shard", withPath("role", "test"), /no gate shard for the criterion "score"/],
  [
    "no entry for a criterion",
    () => ({ dataset_dir: createTempDirectory(createDatasetFiles(["x"])) }),
    /criterion "score"/,
  ],
  ["a relative path outside", withPath("train", "../train.csv"), /\.\.\/train.csv .* leads outside/],
  ["an absolute path outside", () => withPath("train", createExternalFile())(), /leads outside/],
  ["a symlink that resolves outside", createEscapingSymlink, /score\/train.csv .* leads outside/],
  ["a missing file", withPath("test", "gone.csv"), /gone.csv .* is missing/],
  ["a directory for a file", withPath("test", "score"), /not a regular file/],
  [
    "truth of the wrong length",
    withFile("score/3/truth.json", "[1]"),
    /3\/truth.json has 1 values for the 2 rows/,
  ],
  ["truth that is not numbers", withFile("score/1/truth.json", '[1,"canary"]'), /Value 2 of .* not a finite/],
  ["truth that is not a list", withFile("score/1/truth.json", "{}"), /not an array/],
  ["a truth file for test rows", withPath("test", "score/1/truth.json"), /truth.json has no rows/],
  ["a target among the test rows", withFile("score/3/test.csv", "x,y\n1,2\n2,4\n"), /still has the target/],
  [
    "a renamed target among them",
    withFile("score/3/test.csv", "x,Y\n1,2\n2,4\n"),
    /Column 2 of .* is not in/,
  ],
  [
    "an unnamed target among them",
    () => ({ ...withPath("test", "score/train.csv")(), criteria: [createMetricCriterion("rmse", {}, "")] }),
    /still has the target/,
  ],
  [
    "an unknown target",
    () => ({ criteria: [createMetricCriterion("rmse", {}, "z")] }),
    /train.csv has no column "z"/,
  ],
  ["a ragged row", withFile("score/train.csv", 'x,kind,y\n1,"a\nb",2\n3,4\n'), /Line 4 of .* has 2 cells/],
  ["an open quote", withFile("score/train.csv", 'x,kind,y\n1,"a,2\n'), /Line 2 of .* not closed/],
  ["no training rows", withFile("score/train.csv", "x,kind,y\n"), /train.csv has no rows/],
  ["another encoding", withFile("score/train.csv", Buffer.from("x,y\né,1\n", "latin1")), /save it as UTF-8/],
  [
    "a direction against the metric",
    () => ({
      criteria: [createMetricCriterion("rmse", { direction: "maximize", normalize: { kind: "identity" } })],
    }),
    /would reward a worse rmse; set its direction, and its metric's, to minimize/,
  ],
  ["a seed with no function", () => ({ baseline_code: "x = 1\n" }), /must define train_and_predict/],
];

test.each(BAD_INPUTS)(
  "%s ends a run before any model call, and fails the probe",
  async (_, fields, message) => {
    const run = await runDatasetSearch(service, "python", [createBiasedProgram("python", 1)], fields());
    expect([run.finished.status, run.prompts]).toEqual(["failed", []]);
    expect(run.getEvents("log")).toMatchObject([{ level: "error", message: expect.stringMatching(message) }]);
    expect(run.log).not.toMatch(/\n|canary/);
    expect(await service.postForError("/probe", createDatasetRequest("python", fields()))).toEqual({
      status: 400,
      code: "probe_failed",
      message: expect.stringMatching(message),
    });
  },
);

test("a link that stays inside the dataset is followed", async () => {
  const { dataset_dir } = withPath("train", "link.csv")();
  symlinkSync("score/train.csv", join(dataset_dir, "link.csv"));
  const { nodes } = await runDatasetSearch(service, "python", [createBiasedProgram("python", 1)], {
    dataset_dir,
  });
  expect(nodes[0].score).toBe(0.5);
});
