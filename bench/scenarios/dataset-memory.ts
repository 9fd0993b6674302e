import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PACKAGE_ROOT } from "../../src/util/paths.js";
import { createRandom } from "../../src/util/random.js";
import { measurePeakMemory, spawnProcess, withTempDirectory } from "../processes.js";
import { type BenchmarkRow, formatDecimal } from "../report.js";
import { type BenchmarkEngine, type BenchmarkOptions, getElapsedSeconds, scaleCount } from "../scenario.js";

const [ROW_COUNT, FEATURE_COUNT, MAX_MIB] = [1_000_000, 8, 300];
const ROWS_PER_WRITE = 10_000;

const SEEDS = {
  py: `def train_and_predict(train_path, test_path):
    rows = open(test_path)
    next(rows)
    return [float(row.partition(",")[0]) for row in rows]`,
  js: "export const trainAndPredict = (train, test) => test.map((row) => row.x0);",
};

/** Makes the command write its peak resident set size, in KiB, as the kernel counts it. */
const PEAK_REPORTER = `if (require("node:worker_threads").isMainThread && process.argv.includes("probe"))
  process.on("exit", () => require("node:fs").writeFileSync("peak", String(process.resourceUsage().maxRSS)));`;

/** Measures the memory of `evolve probe` on one CSV file. A probe has no engine, so only the first is measured. */
export async function* measureDatasetMemory(
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
): AsyncIterable<BenchmarkRow> {
  if (engine !== benchmarkOptions.engines[0]) return;
  const rowCount = scaleCount(ROW_COUNT, benchmarkOptions);
  for (const [extension, seed] of Object.entries(SEEDS)) {
    yield withTempDirectory(async (directory) => {
      const mib = writeRows(join(directory, "data.csv"), rowCount) / 2 ** 20;
      writeFileSync(join(directory, `seed.${extension}`), seed);
      writeFileSync(
        join(directory, "evolve.yaml"),
        `seed: seed.${extension}\ndataset: { csv: data.csv, target: y }\n`,
      );
      writeFileSync(join(directory, "peak.cjs"), PEAK_REPORTER);
      const start = performance.now();
      const args = ["--require", "./peak.cjs", join(PACKAGE_ROOT, "dist/cli/main.js"), "probe", "."];
      const command = spawnProcess(process.execPath, args, directory, {
        SCIENCE_AGENT_DATA_DIR: join(directory, "data"),
      });
      const treeMib = await measurePeakMemory(command.pid, command.exited);
      if ((await command.exited) !== 0) throw new Error(command.readOutput());
      const commandMib = Number(readFileSync(join(directory, "peak"), "utf8")) / 1024;
      return {
        work: `evolve probe, seed.${extension}, ${formatDecimal(rowCount)} rows in ${formatDecimal(mib)} MiB of CSV`,
        measurement: `${formatDecimal(commandMib)} MiB peak RSS, ${formatDecimal(treeMib)} MiB PSS with its sandboxes, ${formatDecimal(getElapsedSeconds(start))} s`,
        target: `RSS ≤ ${MAX_MIB} MiB`,
        isTargetMet: commandMib <= MAX_MIB,
      };
    });
  }
}

/** Returns the file's size in bytes. */
function writeRows(path: string, rowCount: number): number {
  const random = createRandom("dataset-memory");
  let [text, byteCount] = [`${Array.from({ length: FEATURE_COUNT }, (_, column) => `x${column}`)},y\n`, 0];
  for (let row = 1; row <= rowCount; row++) {
    const features = Array.from({ length: FEATURE_COUNT }, random);
    text += `${[...features, features[0]! + random() / 10].map((value) => value.toFixed(4))}\n`;
    if (row % ROWS_PER_WRITE !== 0 && row < rowCount) continue;
    appendFileSync(path, text);
    [text, byteCount] = ["", byteCount + text.length];
  }
  return byteCount;
}
