import type { FrontPoint } from "../contract/front.js";
import type { ScoreMetric } from "../contract/request.js";

type Values = Record<string, number>;

/** How much better `values` is than `reference` in `objective`, in its own unit. */
export function computeGain({ name, direction }: ScoreMetric, values: Values, reference: Values): number {
  return direction === "maximize" ? values[name]! - reference[name]! : reference[name]! - values[name]!;
}

/** `computeGain` as a fraction of the reference value, or of 1 if that is 0. */
export function computeRelativeGain(objective: ScoreMetric, values: Values, reference: Values): number {
  return computeGain(objective, values, reference) / (Math.abs(reference[objective.name]!) || 1);
}

/** Best first in the first objective, with ties ordered by the next. */
export function sortFront(objectives: readonly ScoreMetric[], points: Iterable<FrontPoint>): FrontPoint[] {
  return [...points].sort(
    (a, b) => objectives.map((objective) => computeGain(objective, b.values, a.values)).find(Boolean) ?? 0,
  );
}
