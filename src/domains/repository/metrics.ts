import { stripVTControlCharacters } from "node:util";
import { isMeasuredMetric, type MeasuredMetric } from "../../contract/metrics.js";
import type { StepOutcome } from "../../core/sandbox.js";
import { parsePythonJson } from "../../util/text.js";

const MEASUREMENTS: Record<MeasuredMetric, (step: StepOutcome) => number> = {
  wall_time: (step) => step.wallSeconds,
  cpu_time: (step) => step.cpuSeconds,
  max_rss: (step) => step.maxRssBytes / 2 ** 20,
};
/** The words of a metric's name that mark it as a time or a rate. */
const TIMING_NAME =
  /time|sec|latency|duration|elapsed|throughput|speed|flops|(^|[^a-z])([mnu]?s|ops|[fqrt]ps|[kmg]bp?s|cycles)($|[^a-z])/i;
/** The words of a metric's name that mark it as a model's quality, whose noise comes from sampling. */
const QUALITY_NAME =
  /loss|accuracy|error|reward|perplexity|precision|recall|(^|[^a-z])(acc|auc|bpb|f1|r?mse|mae)($|[^a-z])/i;
/** With an optional exponent or thousands separators. The words are not finite, so they make a result invalid. */
const NUMBER = String.raw`[-+]?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)(?:\.\d*)?|\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan\b|inf(?:inity)?\b)`;

/** Whether concurrent jobs would disturb the metric. */
export function isTimingMetric(name: string): boolean {
  return TIMING_NAME.test(name);
}

/** Whether a metric that varies between the seed's evaluations may be a timing. */
export function mayBeTimingMetric(name: string): boolean {
  return !isMeasuredMetric(name) && !QUALITY_NAME.test(name);
}

/** Returns each value of the metric `name` in `step`, in order. Standard output comes last, so it takes precedence. */
export function readMetricValues(name: string, step: StepOutcome): number[] {
  if (isMeasuredMetric(name)) return [MEASUREMENTS[name](step)];
  return parsePrintedValues(name, `${step.stderr}\n${step.stdout}`);
}

/** Finds `name: 1.5`, `name=1.5` and `METRIC name=1.5` anywhere in a line, and the key `name` of a JSON line. */
export function parsePrintedValues(name: string, output: string): number[] {
  const pattern = new RegExp(
    String.raw`(?<![^\s,;|([{])${RegExp.escape(name)}[ \t]*[:=][ \t]*((?i:${NUMBER}))`,
    "g",
  );
  return stripVTControlCharacters(output)
    .split(/[\r\n]/)
    .flatMap((line) => {
      if (!line.includes(name)) return [];
      const record = /^\s*\{/.test(line) && parsePythonJson(line);
      if (!record) return [...line.matchAll(pattern)].map(([, text]) => Number(text!.replaceAll(",", "")));
      if (!Object.hasOwn(record, name)) return [];
      return typeof record[name] === "number" ? record[name] : Number.NaN;
    });
}
