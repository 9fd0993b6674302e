import { parseRequest } from "../contract/parse-request.js";
import type { ProbeResult } from "../contract/summary.js";
import type { SearchRequest } from "../contract/types.js";
import { MetricFormatter } from "../core/metric-formatter.js";

export function describeProbe(result: ProbeResult, request: SearchRequest): string {
  const { baseline, worsened, flat, label, note, seedError } = result;
  if (seedError) return `The seed fails, so a search would start by repairing it: ${seedError}`;
  if (note) return note;
  const metric = new MetricFormatter(parseRequest(request, "probe").request.score_metric);
  const degraded = worsened === null ? "is invalid" : `scores ${metric.formatScore(worsened)}`;
  const direction = metric.isNamed ? ` (${metric.description})` : "";
  const comparison = `the seed scores ${metric.formatScore(baseline)}, and a degraded copy (${label}) ${degraded}${direction}`;
  if (
    flat &&
    worsened !== null &&
    worsened > baseline &&
    request.scorecard?.criteria[0]?.measure.kind === "repository"
  )
    return `The commands accept a broken program, so a search would delete code: ${comparison}. Set a --check-command that fails for it.`;
  return flat
    ? `The scoring is flat, so a search would learn nothing: ${comparison}.`
    : `The scoring can rank: ${comparison}.`;
}
