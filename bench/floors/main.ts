import { spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { formatDecimal, renderTable } from "../report.js";
import { type BenchmarkOptions, getElapsedSeconds } from "../scenario.js";
import type { BenchmarkCase, CostComparison } from "./case.js";
import { measureDeepTree, measureLineages } from "./cases/deep-tree.js";
import { measureGenes } from "./cases/genes.js";
import { measureLiveRun } from "./cases/live-run.js";
import { measureInit, measureResults, measureVerify } from "./cases/projects.js";
import { measureRelease } from "./cases/release.js";
import {
  measureAgent,
  measureDatasets,
  measureImport,
  measureInterfaces,
  measureJudge,
  measureLargeProgram,
  measureMinimization,
  measurePareto,
  measureRepository,
  measureScripts,
  measureStreaming,
  measureTestSuites,
} from "./cases/searches.js";
import { measureCollection, measureProbe, measureStartup } from "./cases/start.js";
import { measureFormats, measurePredict } from "./cases/tables.js";
import { measureUpload } from "./cases/upload.js";

export const CASES: Record<string, BenchmarkCase> = {
  scripts: measureScripts,
  datasets: measureDatasets,
  suites: measureTestSuites,
  judge: measureJudge,
  interfaces: measureInterfaces,
  "large-program": measureLargeProgram,
  "deep-tree": measureDeepTree,
  lineages: measureLineages,
  start: measureStartup,
  probe: measureProbe,
  upload: measureUpload,
  genes: measureGenes,
  release: measureRelease,
  repository: measureRepository,
  minimization: measureMinimization,
  verify: measureVerify,
  results: measureResults,
  init: measureInit,
  agent: measureAgent,
  streaming: measureStreaming,
  pareto: measurePareto,
  import: measureImport,
  formats: measureFormats,
  predict: measurePredict,
  "live-run": measureLiveRun,
  gc: measureCollection,
};

export const SIZE_MULTIPLIERS = [1, 10];
const CASE_TIMEOUT_SECONDS = 300;
const SIZE_COLUMNS = ["Size", "ms", "Floor", "Ratio", "MiB"];

export type CaseMessage = CostComparison & { sizeIndex: number };

/**
 * Runs each case at its usual size and at ten times that, and returns a table with a row for each kind of work.
 * A case has a process of its own, so that its crash or timeout loses no other row.
 */
export async function measureBaselineCases(names: string[], { scale }: BenchmarkOptions): Promise<string> {
  const cellsByWork = new Map<string, string[][]>();
  const createEmptyCells = (): string[][] => SIZE_MULTIPLIERS.map(() => SIZE_COLUMNS.map(() => ""));
  for (const name of names) {
    const start = performance.now();
    const command = [process.execPath, ...process.execArgv, join(import.meta.dirname, "run-case.ts")];
    const child = spawn("timeout", [`${CASE_TIMEOUT_SECONDS}`, ...command, name, `${scale}`], {
      stdio: ["ignore", "inherit", "inherit", "ipc"],
    });
    child.on("message", (message: CaseMessage) => {
      const cells = formatCells(message);
      console.error(`${name}: ${[message.work, ...cells].join("  ")}`);
      cellsByWork.getOrInsertComputed(message.work, createEmptyCells)[message.sizeIndex] = cells;
    });
    const [code] = await once(child, "close");
    console.error(`${name} exited with code ${code} after ${formatDecimal(getElapsedSeconds(start))} s`);
    if (code === 0) continue;
    cellsByWork.set(`\`${name}\` **failed**`, createEmptyCells());
    process.exitCode = 1;
  }
  const rows = [...cellsByWork].map(([work, cells]) => [work, ...cells.flat()]);
  return renderTable(["Work", ...SIZE_MULTIPLIERS.flatMap(() => SIZE_COLUMNS)], rows, scale);
}

function formatCells({ size, product: { ms, mib }, floor }: CostComparison): string[] {
  const formatTime = (value: number): string => formatDecimal(value, value < 10 ? 2 : 0);
  return [
    size,
    formatTime(ms),
    formatTime(floor.ms),
    `${formatDecimal(ms / floor.ms, 1)}×`,
    mib ? formatDecimal(mib) : "",
  ];
}
