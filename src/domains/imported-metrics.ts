import type { Criterion } from "../contract/scorecard.js";
import { getSource } from "../core/candidate.js";
import type { Domain, EvaluationResult, ImportedMetrics } from "../core/domain.js";
import { FatalRunError } from "../util/errors.js";
import { truncateMiddle } from "../util/text.js";
import { createFailure } from "./jobs.js";

type ValidResult = Extract<EvaluationResult, { ok: true }>;

export const DEFAULT_IMPORTED_METRIC = "combined_score";
/** The names that state their own direction. Any other metric needs `--direction`. */
export const MAXIMIZED_METRIC_NAMES = [DEFAULT_IMPORTED_METRIC, "score", "fitness", "accuracy", "reward"];
/** A metric whose value 0 means that the program crashed or its answer is wrong. */
const STATUS_METRIC =
  /^(?:is_|all_|tests?_|compile_|stage\d_)?(?:ok|valid|validity|correct|correctness|success|succeeded|passed|compiled|feasible)(?:_rate|_score)?$|^runs_successfully$/i;

/** `value` comes from the sandbox, so its shape is checked. */
export function parseImportedMetrics(value: unknown): ImportedMetrics | undefined {
  const { names, zeroNames, averagedNames } = Object(value);
  const isValid = [names, zeroNames, averagedNames ?? []].every(
    (list) => Array.isArray(list) && list.every((name) => typeof name === "string"),
  );
  return isValid ? { names, zeroNames, averagedNames: averagedNames ?? undefined } : undefined;
}

/**
 * A new run is rejected if its seed's score is a mean of metrics, whose directions are unknown. The adapter still
 * computes that mean, for the stored runs and targets that it defines.
 */
export function assertScoreIsNotMean({ importedMetrics }: ValidResult): void {
  const names = importedMetrics?.averagedNames;
  if (!names || (names.length === 1 && MAXIMIZED_METRIC_NAMES.includes(names[0]!))) return;
  throw new FatalRunError(
    `The evaluator returns no ${DEFAULT_IMPORTED_METRIC}: name the metric to optimize with --metric NAME --direction maximize|minimize. Its metrics are: ${formatNames(importedMetrics.names) || "none"}.`,
  );
}

/**
 * Imported evaluators have no validity flag, and report a crash as placeholder metrics. This compares each result
 * with the seed's, and fails one that only such a placeholder could rank above it.
 */
export function rejectPlaceholderMetrics(domain: Domain, criterion: Criterion): Domain {
  let seedResult: EvaluationResult | undefined;
  return {
    ...domain,
    async evaluate(candidate, cases, signal, ...rest) {
      const evaluation = await domain.evaluate(candidate, cases, signal, ...rest);
      const result = evaluation.aggregate;
      if (!result.ok || !result.importedMetrics) return evaluation;
      if (getSource(candidate) === getSource(domain.seed)) {
        if (cases.role === "gate") seedResult = result;
        return evaluation;
      }
      seedResult ??= (await domain.evaluate(domain.seed, domain.cases.gate, signal, ...rest)).aggregate;
      const reason = seedResult.ok
        ? findPlaceholderReason(result, seedResult, criterion)
        : findFailedStatus(result, criterion, []);
      if (!reason && !seedResult.ok) assertScoreIsNotMean(result);
      return {
        ...evaluation,
        aggregate: reason
          ? createFailure("invalid_result", reason, result.feedback)
          : { ...result, importedMetrics: undefined },
      };
    },
  };
}

function findPlaceholderReason(
  result: ValidResult,
  seed: ValidResult,
  criterion: Criterion,
): string | undefined {
  const { id, direction } = criterion;
  const [metrics, seedMetrics] = [result.importedMetrics!, seed.importedMetrics];
  if (!seedMetrics) return undefined;
  if (metrics.averagedNames && String(metrics.averagedNames) !== String(seedMetrics.averagedNames))
    return `The evaluator returned no ${DEFAULT_IMPORTED_METRIC}, and other metrics than for the seed.`;

  const [value, seedValue] = [result.values[id]!, seed.values[id]!];
  if (direction === "minimize" ? value >= seedValue : value <= seedValue) return undefined;
  const failedStatus = findFailedStatus(result, criterion, seedMetrics.zeroNames);
  if (failedStatus) return failedStatus;
  const missingNames = seedMetrics.names.filter((name) => !metrics.names.includes(name));
  if (value === 0 && missingNames.length > 0)
    return `The evaluator reported a failure: ${id} is 0, without the metrics ${formatNames(missingNames)}.`;
  return undefined;
}

function findFailedStatus(
  { values, importedMetrics }: ValidResult,
  { id }: Criterion,
  ignoredNames: string[],
): string | undefined {
  // A combined score accounts for correctness, but a metric such as a duration does not.
  if (values[id] !== 0 && id === DEFAULT_IMPORTED_METRIC) return undefined;
  const failedName = importedMetrics!.zeroNames.find(
    (name) => name !== id && STATUS_METRIC.test(name) && !ignoredNames.includes(name),
  );
  return failedName && `The evaluator reported a failure: ${failedName} is 0.`;
}

function formatNames(names: string[]): string {
  return truncateMiddle(names.join(", "), 300);
}
