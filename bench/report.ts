import { availableParallelism, cpus, release, totalmem } from "node:os";
import type { BenchmarkOptions } from "./scenario.js";

export interface BenchmarkRow {
  work: string;
  engine?: string;
  measurement: string;
  baseline?: string;
  /** The measurement divided by the baseline. */
  ratio?: number;
  target?: string;
  /** Absent if there is no target, or no baseline to compare with. */
  isTargetMet?: boolean;
}

export function renderBenchmarkReport(rows: BenchmarkRow[], { scale }: BenchmarkOptions): string {
  const header = ["Work", "Engine", "Figure", "Baseline", "Ratio", "Target", "Result"];
  return renderTable(header, rows.map(formatCells), scale);
}

export function renderTable(header: string[], rows: string[][], scale: number): string {
  const table = [header, header.map(() => "---"), ...rows];
  return [
    ...table.map((cells) => `| ${cells.join(" | ")} |`),
    "",
    describeMachine(),
    ...(scale === 1 ? [] : [`Run at scale ${scale}; the targets are meant for scale 1.`]),
  ].join("\n");
}

export function formatDecimal(value: number, decimals = 0): string {
  return value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });
}

function formatCells({
  work,
  engine = "",
  measurement,
  baseline = "",
  ratio,
  target = "",
  isTargetMet,
}: BenchmarkRow): string[] {
  const ratioText = ratio === undefined ? "" : `${formatDecimal(ratio, ratio < 2 ? 3 : 2)}×`;
  const result = isTargetMet === undefined ? "" : isTargetMet ? "met" : "**missed**";
  return [work, engine, measurement, baseline, ratioText, target, result];
}

function describeMachine(): string {
  const hardware = `${availableParallelism()} cores of ${cpus()[0]?.model}, ${formatDecimal(totalmem() / 2 ** 30)} GiB`;
  return `${hardware}, Linux ${release()}, Node ${process.versions.node}.`;
}
