import { basename } from "node:path";
import { getMetricName, toScoreMetric } from "../contract/metrics.js";
import type { RunRequest } from "../contract/request.js";
import type { RunTask } from "../contract/summary.js";

/** Extracts what people need to know about a task. It has no local path, credential or case. */
export function describeTask({ statement, scorecard, task_files: taskFiles }: RunRequest): RunTask {
  const { measure } = scorecard.criteria[0]!;
  const isRepository = measure.kind === "repository";
  return {
    statement,
    seedName: isRepository ? undefined : taskFiles && basename(taskFiles.seed),
    criteria: scorecard.criteria.map(({ id, name, direction, measure }) => ({
      id,
      ...(measure.kind === "repository"
        ? toScoreMetric(measure.metric, direction)
        : { name: getMetricName({ id, measure }), direction }),
      ...(name && { name }),
    })),
    commands: isRepository
      ? { build: measure.buildCommand, check: measure.checkCommand, eval: measure.evalCommand }
      : undefined,
  };
}
