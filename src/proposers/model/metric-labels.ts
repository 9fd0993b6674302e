import { isMeasuredMetric, MEASURED_METRIC_UNITS } from "../../contract/metrics.js";
import type { ScoreMetric } from "../../contract/request.js";
import type { Scorecard } from "../../contract/scorecard.js";
import { addUnit } from "../../core/metric-formatter.js";

/** Optimization results often differ only in their seventh digit. Times and sizes are too noisy for that. */
const [SIGNIFICANT_DIGITS, SIGNIFICANT_DIGITS_WITH_UNIT] = [8, 4];

/** The name and the unit under which prompts show each measured value. */
export class MetricLabels {
  readonly #labels = new Map<string, { name: string; unit?: string }>();

  /** `metric` describes the only criterion, if there is just one. */
  constructor(
    readonly scorecard: Scorecard,
    metric: ScoreMetric | undefined,
  ) {
    for (const { id, direction, measure } of scorecard.criteria) {
      if (scorecard.criteria.length === 1 && metric?.direction === direction) this.#labels.set(id, metric);
      else if (measure.kind === "repository" && isMeasuredMetric(measure.metric))
        this.#labels.set(id, { name: id, unit: MEASURED_METRIC_UNITS[measure.metric] });
    }
  }

  getName(id: string): string {
    return this.#labels.get(id)?.name ?? id;
  }

  getUnit(id: string): string | undefined {
    return this.#labels.get(id)?.unit;
  }

  /** Returns "wall_time = 0.25 s". */
  formatValue(id: string, value: number): string {
    const unit = this.getUnit(id);
    const rounded = Number(value.toPrecision(unit ? SIGNIFICANT_DIGITS_WITH_UNIT : SIGNIFICANT_DIGITS));
    return addUnit(`${this.getName(id)} = ${rounded}`, unit);
  }
}
