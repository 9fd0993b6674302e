import type { RunView } from "../client/run-view.js";
import type { FrontPoint } from "../contract/front.js";
import type { ScoreMetric } from "../contract/request.js";
import { MetricFormatter } from "../core/metric-formatter.js";
import { getVerdictLabel } from "../core/verdict.js";
import { formatTable, sanitizeText } from "../util/text.js";

/** A longer front is shown by its verified points and by evenly spaced others. */
const MAX_ROWS = 40;

/** "wall_time 0.25 s, size 812" */
export function formatObjectiveValues(objectives: ScoreMetric[], values: Record<string, number>): string {
  return objectives
    .map(
      (objective) =>
        `${objective.name} ${new MetricFormatter(objective).formatValue(values[objective.name])}`,
    )
    .join(", ");
}

/** The table of a run's front, after a row for the seed. */
export function formatFront({ objectives, front, seed, best, resultNode, finished }: RunView): string {
  const isHeldOut = front.some(({ verification }) => verification?.heldOut);
  const metrics = objectives.map(
    (objective) =>
      new MetricFormatter(objective, [
        seed?.values?.[objective.name],
        ...front.map(({ values }) => values[objective.name]),
      ]),
  );
  const formatRow = ({ nodeIndex, values, verification }: FrontPoint): string[] => [
    String(nodeIndex),
    ...metrics.map((metric, index) => {
      const heldOutValue = verification?.objectives?.[index]?.resultValue;
      const suffix = isHeldOut && heldOutValue !== undefined ? ` (${metric.formatValue(heldOutValue)})` : "";
      return metric.formatValue(values[metric.name]) + suffix;
    }),
    describeVerdict(nodeIndex, verification),
    nodeIndex === (resultNode ?? best)?.nodeIndex
      ? `default${resultNode ? `: node ${resultNode.parentIndex}, minimized` : ""}`
      : "",
  ];
  const seedVerification = front.find(({ verification }) => verification?.objectives)?.verification;
  const seedPoint = seed?.values && {
    ...{ nodeIndex: 0, codeHash: seed.codeHash, values: seed.values },
    verification: seedVerification && {
      ...seedVerification,
      objectives: seedVerification.objectives!.map((each) => ({ ...each, resultValue: each.seedValue })),
    },
  };
  const step = Math.ceil(front.length / MAX_ROWS);
  const points = front.filter(
    ({ nodeIndex, verification }, index) =>
      nodeIndex > 0 && (index % step === 0 || verification || nodeIndex === best?.nodeIndex),
  );
  const header = [
    "Node",
    ...objectives.map(
      ({ name, direction }) => `${sanitizeText(name)} ${direction === "minimize" ? "↓" : "↑"}`,
    ),
    "Verdict",
    "",
  ];
  const details = [
    `${front.length} ${front.length === 1 ? "point" : "points"}`,
    step > 1 && "show --json lists all",
    isHeldOut && "held-out values in parentheses",
  ];
  const resultPoint = resultNode && {
    ...resultNode,
    values: resultNode.rawCriteria,
    verification: finished?.verification,
  };
  const rows = [seedPoint, ...points, resultPoint].flatMap((point) => (point ? [formatRow(point)] : []));
  return [
    `Pareto front (${details.filter(Boolean).join("; ")}):`,
    ...formatTable([header, ...rows]).map((line) => `  ${line}`),
  ].join("\n");
}

function describeVerdict(nodeIndex: number, verification: FrontPoint["verification"]): string {
  if (nodeIndex === 0) return "seed";
  if (!verification) return "not verified";
  if (verification.failure !== undefined) return "fails, rejected";
  if (verification.verdict === "worse") return "worse, rejected";
  return getVerdictLabel(verification);
}
