/** An exception's first line has only its class and its location. */
const EXCEPTION_PATTERN = /^([A-Z]\w*)(?: at \S.*)?$/;
const TRACEBACK_END_PATTERN = /^[\w.]+(?:Error|Exception)\b(?:: |$)/;
const COMPILER_ERROR_PATTERN = /\berror(?:\[\w+\]| TS\d+)?: \S/;
/** Matches a number, unless it is an HTTP status or a compiler's error code. */
const NUMBER_PATTERN = /(?<!HTTP \d*|\bE\d*|\bTS\d*)(?:0x[\da-f]+|-?\d[\d.]*(?:e[-+]?\d+)?)/g;
const MAX_LINE_LENGTH = 300;

/** Reduces an error to one line that names its cause. Errors of one cause have the same `key`. */
export function describeFailureCause(error: string): { reason: string; key: string } {
  const [summary = "", ...details] = error.split("\n").map((line) => line.trim().slice(0, MAX_LINE_LENGTH));
  const errorName = EXCEPTION_PATTERN.exec(summary)?.[1];
  const tracebackEnd = details.findLast((line) => TRACEBACK_END_PATTERN.test(line));
  const detail = tracebackEnd ?? details.find((line) => COMPILER_ERROR_PATTERN.test(line));
  const reason =
    errorName && details[0]
      ? (tracebackEnd ?? `${errorName}: ${details[0]}`)
      : [summary, detail].filter(Boolean).join(" ");
  return { reason, key: reason.replace(NUMBER_PATTERN, "0") };
}
