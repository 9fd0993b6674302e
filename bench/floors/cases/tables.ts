import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { addDefaultPackages } from "../../../src/domains/python-environment.js";
import { formatDecimal } from "../../report.js";
import { assertCount } from "../../scenario.js";
import { resolvePythonPath } from "../baseline-scoring.js";
import {
  assertContains,
  type CaseContext,
  type CostComparison,
  getBaselineScriptPath,
  measureBaselineScript,
  measureEvolve,
  measureProcess,
  readLines,
} from "../case.js";
import { createHousePricesTask } from "../tasks.js";

/** `loadTask` reads, checks, splits and stages the file. */
export async function* measureFormats({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const rowCount = scaleCount(30_000);
  const task = createHousePricesTask(directory, "py", rowCount);
  const [python, script] = [await resolvePythonPath(["pyarrow"]), getBaselineScriptPath("table.py")];
  const csvPath = join(task.directory, "data.csv");
  writeFileSync(`${csvPath}.gz`, gzipSync(readFileSync(csvPath)));
  await measureProcess(python, [script, "convert", csvPath, join(task.directory, "data.parquet")]);
  for (const [format, csv] of Object.entries({
    CSV: "data.csv",
    "gzipped CSV": "data.csv.gz",
    Parquet: "data.parquet",
  })) {
    const file = { ...task.file, dataset: { ...task.file.dataset, csv } };
    writeFileSync(join(task.directory, "evolve.yaml"), JSON.stringify(file));
    const product = await measureBaselineScript("../library.mjs", "load", task.directory);
    assertContains(product.value, "3/test.csv");
    const floor = await measureProcess(python, [script, "split", join(task.directory, csv)]);
    yield { work: `Loading a dataset: ${format}`, size: `${formatDecimal(rowCount)} rows`, product, floor };
  }
}

/** Trains on all rows, and predicts a tenth as many. */
export async function* measurePredict({ directory, scaleCount }: CaseContext): AsyncIterable<CostComparison> {
  const rowCount = scaleCount(30_000);
  const task = createHousePricesTask(directory, "py", rowCount);
  const [dataDir, trainPath] = [join(directory, "data"), join(task.directory, "data.csv")];
  const [programPath, testPath, productPath, floorPath] = [
    "best.py",
    "test.csv",
    "product.csv",
    "floor.csv",
  ].map((name) => join(directory, name)) as [string, string, string, string];
  const testLines = readLines(trainPath).slice(0, 1 + rowCount / 10);
  writeFileSync(testPath, testLines.join("\n"));
  await measureEvolve(
    dataDir,
    "run",
    task.directory,
    "--expansions",
    "1",
    "--no-probe",
    "--out",
    programPath,
  );
  const product = await measureEvolve(dataDir, "predict", testPath, "--out", productPath);
  const floor = await measureProcess(
    await resolvePythonPath(addDefaultPackages([])),
    [getBaselineScriptPath("predict.py"), programPath, trainPath, testPath, floorPath],
    { OPENBLAS_NUM_THREADS: "1" },
  );
  const expected = readLines(floorPath).map(Number);
  const matches = readLines(productPath).filter(
    (line, row) => Math.abs(Number(line.split(",")[1]) - expected[row]!) < 1e-6,
  );
  assertCount("predictions that agree with the floor's", matches.length, testLines.length - 1);
  yield { work: "`evolve predict`", size: `${formatDecimal(rowCount)} rows`, product, floor };
}
