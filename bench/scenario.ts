import type { BenchmarkRow } from "./report.js";

export const ENGINES = ["puct", "openevolve"] as const;
export type BenchmarkEngine = (typeof ENGINES)[number];

/** The command line's options. */
export interface BenchmarkOptions {
  engines: BenchmarkEngine[];
  scale: number;
  workers: number;
  peer: boolean;
  peerWorkers?: number;
}

/** Measures one engine. Throws if the measured work fails verification. */
export type Scenario = (
  benchmarkOptions: BenchmarkOptions,
  engine: BenchmarkEngine,
) => AsyncIterable<BenchmarkRow>;

export function scaleCount(count: number, { scale }: BenchmarkOptions): number {
  return Math.max(1, Math.round(count * scale));
}

export function getElapsedSeconds(start: number): number {
  return (performance.now() - start) / 1000;
}

export function assertCount(description: string, actual: number, expected: number): void {
  if (actual !== expected) throw new Error(`expected ${expected} ${description}, found ${actual}`);
}
