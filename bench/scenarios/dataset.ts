import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { EventRecord } from "../../src/contract/events.js";
import { createRandom } from "../../src/util/random.js";
import { formatRewriteResponse, withMockModel } from "../model.js";
import { withTempDirectory } from "../processes.js";
import { type BenchmarkRow, formatDecimal } from "../report.js";
import { assertCount, type BenchmarkEngine, type BenchmarkOptions, scaleCount } from "../scenario.js";
import { filterEvents, parseEventStream } from "../search.js";
import { type BenchmarkService, measureHealthLatencies, withService } from "../service.js";

const [SHARDS, TRAIN_ROWS, SHARD_ROWS, FEATURES] = [8, 20_000, 500, 8];
const COLD_CANDIDATE_COUNT = 2;
const [LARGE_MIB, ROW_BYTES, MAX_HEALTH_MS] = [64, 63, 100];

const FITS = [
  { label: "a linear model", seconds: 0, count: 100, minSpeedup: 50 },
  { label: "a fit that takes a second", seconds: 1, count: 10, minSpeedup: 6 },
];
type Fit = (typeof FITS)[number];

const FIRST_FEATURE_PROGRAMS = {
  python: `def train_and_predict(train_path, test_path):
    return [float(line.partition(",")[0]) for line in list(open(test_path))[1:]]`,
  javascript: "export const trainAndPredict = (train, test) => test.map((row) => row.x0);",
};

interface DatasetSearch {
  engine: BenchmarkEngine;
  language: keyof typeof FIRST_FEATURE_PROGRAMS;
  program: string;
  count: number;
  directory: string;
  /** A `seconds` criterion, even with weight 0, forces one call per shard. */
  timed?: boolean;
}

interface Timing {
  milliseconds: number;
  rmse: number;
}

const baselines = new Map<Fit, Timing>();

/** Measures time per candidate against a cold sandbox per shard, and `/health` latency with a large dataset. */
export async function* measureDataset(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  for (const fit of FITS) {
    const warm = await measureFit(fit, engine, scaleCount(fit.count, benchmarkOptions), false);
    const cold =
      baselines.get(fit) ??
      (await measureFit(fit, engine, scaleCount(COLD_CANDIDATE_COUNT, benchmarkOptions), true));
    baselines.set(fit, cold);
    if (Math.abs(warm.rmse - cold.rmse) > 1e-9) throw new Error(`rmse ${warm.rmse} is not ${cold.rmse}`);
    yield {
      work: `${SHARDS} gate shards, ${formatDecimal(TRAIN_ROWS)} training rows, ${fit.label}`,
      measurement: `${formatDecimal(warm.milliseconds)} ms per candidate`,
      baseline: `${formatDecimal(cold.milliseconds)} ms (a cold sandbox for each shard)`,
      ratio: cold.milliseconds / warm.milliseconds,
      target: `≥ ${fit.minSpeedup}×`,
      isTargetMet: cold.milliseconds >= fit.minSpeedup * warm.milliseconds,
    };
  }
  for (const language of ["python", "javascript"] as const) {
    const { maxLatency, calls, mib } = await withTempDirectory(async (directory) => {
      const half = scaleCount((LARGE_MIB * 2 ** 20) / ROW_BYTES / 2, benchmarkOptions);
      const mib = writeDataset(directory, half, Math.ceil(half / SHARDS)) / 2 ** 20;
      const search = { engine, language, program: FIRST_FEATURE_PROGRAMS[language], count: 2, directory };
      const latencies = await withService(async (service) => {
        const run = runSearch(service, search);
        return (await Promise.all([measureHealthLatencies(service, run), run]))[0];
      });
      return { mib, maxLatency: latencies.at(-1)!, calls: latencies.length };
    });
    yield {
      work: `/health during a ${language} run on a ${formatDecimal(mib)} MiB dataset`,
      measurement: `${formatDecimal(maxLatency)} ms (worst of ${formatDecimal(calls)})`,
      target: `≤ ${MAX_HEALTH_MS} ms`,
      isTargetMet: maxLatency <= MAX_HEALTH_MS,
    };
  }
}

/** One candidate at a time, from the seed's commit to the last node's. */
async function measureFit(
  { seconds }: Fit,
  engine: BenchmarkEngine,
  count: number,
  cold: boolean,
): Promise<Timing> {
  const program = `import time
import pandas as pd
from sklearn.linear_model import LinearRegression

def train_and_predict(train_path, test_path):
    train, test = pd.read_csv(train_path), pd.read_csv(test_path)
    assert len(test) == ${cold ? SHARD_ROWS : SHARDS * SHARD_ROWS}
    end, model = time.process_time() + ${seconds}, None
    while model is None or time.process_time() < end:
        model = LinearRegression().fit(train[test.columns], train["y"])
    return model.predict(test)`;
  const records = await withTempDirectory((directory) => {
    writeDataset(directory, TRAIN_ROWS, SHARD_ROWS);
    const search: DatasetSearch = { engine, language: "python", program, count, directory, timed: cold };
    return withService((service) => runSearch(service, search), {
      SCIENCE_AGENT_EVOLVE_WARM: cold ? "0" : "1",
    });
  });
  const getTimestamp = (type: string): number =>
    Date.parse(records.findLast(({ event }) => event.type === type)!.createdAt);
  const { rmse } = filterEvents(records, "evaluated")[0]!.rawCriteria;
  return { milliseconds: (getTimestamp("expanded") - getTimestamp("seeded")) / count, rmse: rmse! };
}

/** Throws unless it scored `count` distinct candidates. They differ in a comment. */
async function runSearch(service: BenchmarkService, search: DatasetSearch): Promise<EventRecord[]> {
  const { engine, language, program, count, directory, timed } = search;
  const createCriterion = (name: string, weight: number): object => ({
    ...{ id: name, direction: "minimize", weight, normalize: { kind: "reciprocal" } },
    measure: { kind: "dataset_metric", metric: { name }, target: "y" },
  });
  const stream = await withMockModel(
    (serial) => formatRewriteResponse(`${program}\n${language === "python" ? "#" : "//"} ${serial}`),
    (model) =>
      service.post("/runs", {
        ...{ algorithm: engine, expansions: count, language, baseline_code: program, dataset_dir: directory },
        scorecard: {
          criteria: [createCriterion("rmse", 1), ...(timed ? [createCriterion("seconds", 0)] : [])],
        },
        llm: { url: `${model.baseUrl}/chat/completions`, token: "unused" },
      }),
  );
  const records = parseEventStream(stream, "succeeded");
  const valid = filterEvents(records, "expanded").filter((node) => node.valid);
  assertCount("distinct valid candidates", new Set(valid.map((node) => node.codeHash)).size, count);
  return records;
}

/** A noisy linear target, with gate shards only. Returns the size in bytes. */
function writeDataset(directory: string, trainRows: number, shardRows: number): number {
  const random = createRandom("dataset");
  const header = Array.from({ length: FEATURES }, (_, column) => `x${column}`).join(",");
  const sampleRows = (length: number): { x: string; y: string }[] =>
    Array.from({ length }, () => {
      const x = Array.from({ length: FEATURES }, random);
      const y = x.reduce((sum, value, column) => sum + value / (column + 1), random() / 10);
      return { x: x.map((value) => value.toFixed(4)).join(","), y: y.toFixed(4) };
    });
  let bytes = 0;
  const saveFile = (name: string, text: string): string => {
    writeFileSync(join(directory, name), text);
    bytes += text.length;
    return name;
  };
  const train = saveFile(
    "train.csv",
    [`${header},y`, ...sampleRows(trainRows).map(({ x, y }) => `${x},${y}`)].join("\n"),
  );
  const shards = Array.from({ length: SHARDS }, (_, index) => {
    const rows = sampleRows(shardRows);
    const test = saveFile(`test-${index}.csv`, [header, ...rows.map(({ x }) => x)].join("\n"));
    return {
      index,
      role: "gate",
      train,
      test,
      truth: saveFile(`truth-${index}.json`, `[${rows.map(({ y }) => y)}]`),
    };
  });
  saveFile("manifest.json", JSON.stringify({ schemaVersion: 1, criteria: { rmse: { shards } } }));
  return bytes;
}
