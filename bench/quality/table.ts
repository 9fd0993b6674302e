import { formatDecimal } from "../report.js";
import type { Cost } from "./meter.js";
import type { TrialResult } from "./trial.js";

/** The result of each seed, by task and then by searcher. */
export type QualityResults = Record<string, Record<string, TrialResult[]>>;

/**
 * A row for each searcher. A cell has the median cost to the target with its 95% interval, and the count of seeds that
 * reached it within `budget`. The cell of a searcher that is not in `peerNames` adds its ratio to the best peer's median.
 */
export function renderQualityTable(
  results: QualityResults,
  unit: keyof Cost,
  budget: Cost,
  peerNames: string[],
): string {
  const limit = budget[unit];
  const listCosts = (trials: TrialResult[] = []): number[] =>
    trials.map((trial) => (trial.hasReachedTarget && trial[unit] <= limit ? trial[unit] : Infinity));
  const formatCost = (cost: number): string => {
    if (cost === Infinity) return `>${formatCost(limit)}`;
    return unit === "tokens" ? `${Math.round(cost / 1000)}k` : String(cost);
  };
  const formatCell = (bySearcher: QualityResults[string], name: string): string => {
    const costs = listCosts(bySearcher[name]);
    const median = computeMedian(costs);
    const bounds = computeMedianInterval(costs);
    const interval = bounds && bounds[0] < Infinity && bounds.map(formatCost).join(" to ");
    const peerMedians = peerNames.flatMap((peer) =>
      bySearcher[peer] ? computeMedian(listCosts(bySearcher[peer])) : [],
    );
    const ratio = peerNames.includes(name) ? 0 : median / Math.min(...peerMedians);
    return [
      formatCost(median) + (interval ? ` (${interval})` : ""),
      `${costs.filter(Number.isFinite).length}/${costs.length}`,
      ...(ratio > 0 && ratio < Infinity ? [`**${formatDecimal(ratio, 2)}×**`] : []),
    ].join(", ");
  };
  const header = [unit === "tokens" ? "Tokens" : "Calls", ...Object.keys(results)];
  const columns = Object.values(results);
  const rows = Object.keys(columns[0]!).map((name) => [
    name,
    ...columns.map((bySearcher) => formatCell(bySearcher, name)),
  ]);
  return [header, header.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

export function computeMedian(counts: number[]): number {
  const sorted = counts.toSorted((a, b) => a - b);
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}

/** The order statistics that contain the true median with probability 0.95 or more. Undefined below 6 samples. */
function computeMedianInterval(samples: number[]): [number, number] | undefined {
  const count = samples.length;
  let [rank, probability, tailProbability] = [0, 0.5 ** count, 0.5 ** count];
  while (tailProbability <= 0.025) {
    probability *= (count - rank) / ++rank;
    tailProbability += probability;
  }
  const sorted = samples.toSorted((a, b) => a - b);
  return rank > 0 ? [sorted[rank - 1]!, sorted[count - rank]!] : undefined;
}
