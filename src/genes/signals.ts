import type { FailureKind } from "../core/failure.js";
import type { SearchNode } from "../core/node.js";

// Signals come from a fixed list, so they contain no task data, and a set of them fits in a bit mask.

const ERROR_KINDS = [
  ..."Syntax Indentation Name UnboundLocal Reference Type Value Index Key Attribute Range".split(" "),
  ..."ZeroDivision Overflow Recursion Import ModuleNotFound Assertion Runtime".split(" "),
].map((kind) => `${kind}Error`);
const ERROR_KIND = new RegExp(`\\b(?:${ERROR_KINDS.join("|")})\\b`, "g");

/** Patterns for the arbitrary logs that `genes suggest` reads. Nodes are classified by their `FailureKind`. */
const FAILURE_PATTERNS = {
  timeout: /timed out|\btimeout|deadline exceeded/i,
  out_of_memory: /MiB of memory|out of memory|MemoryError|OOMKilled/i,
  constraint_violated: /constraint.violat|violat\w{1,3} (?:the |a )?constraint/i,
  duplicate: /program unchanged|\bduplicate (?:candidate|program)/i,
  bad_reply: /^The reply(?! left)|edit_mismatch|no_code|protected_region/,
};

type FailureSignal = keyof typeof FAILURE_PATTERNS;

const SIGNAL_BY_FAILURE_KIND: Partial<Record<FailureKind, FailureSignal>> = {
  timeout: "timeout",
  out_of_memory: "out_of_memory",
  constraint_violated: "constraint_violated",
  unchanged: "duplicate",
  bad_reply: "bad_reply",
};
const SIGNAL_BY_ERROR_NAME: Record<string, FailureSignal> = {
  TimeoutError: "timeout",
  MemoryError: "out_of_memory",
};

const FAILURE_SIGNALS = [
  ...ERROR_KINDS.map((kind) => `error:${kind}`),
  ...Object.keys(FAILURE_PATTERNS),
  "error",
  "invalid_parent",
];
/** Exactly one of these is always set. */
export const PHASES = ["plateau", "steady", "improving"];
/** In descending order of priority. */
export const SIGNALS = [...FAILURE_SIGNALS, "long_plateau", ...PHASES];

/** Evolver's names for the same signals. */
const ALIASES: Record<string, string> = {
  error: "log_error exception failed",
  timeout: "perf_bottleneck",
  plateau: "stable_success_plateau evolution_stagnation_detected",
};
const SIGNAL_SEARCH_NAMES = SIGNALS.map((signal) => `${signal} ${ALIASES[signal] ?? ""}`.toLowerCase());
const SIGNAL_BITS = new Map(SIGNALS.map((signal, index) => [signal, 1 << index]));

/** A set of signals, with a bit for each. */
export type SignalMask = number;

export const FAILURE_MASK = toSignalMask(FAILURE_SIGNALS);
export const INVALID_PARENT_MASK = toSignalMask(["invalid_parent"]);
export const PLATEAU_MASK = toSignalMask(["plateau"]);

export function toSignalMask(signals: readonly string[]): SignalMask {
  return signals.reduce((mask, signal) => mask | (SIGNAL_BITS.get(signal) ?? 0), 0);
}

export function toSignalNames(mask: SignalMask): string[] {
  return SIGNALS.filter((_, index) => mask & (1 << index));
}

/** Returns the signal of `mask` with the highest priority. */
export function getPrimarySignal(mask: SignalMask): SignalMask {
  return mask & -mask;
}

/** Returns the signals whose names contain one of `patterns`. */
export function matchSignals(patterns: readonly string[]): SignalMask {
  const parts = splitPatterns(patterns);
  return toSignalMask(
    SIGNALS.filter((_, index) => parts.some((part) => SIGNAL_SEARCH_NAMES[index]!.includes(part))),
  );
}

/** A pattern is plain text with `|` between alternatives. One in slashes is never run as a regular expression. */
export function splitPatterns(patterns: readonly string[]): string[] {
  return patterns
    .flatMap((pattern) => (/^\/(.+)\/[a-z]*$/.exec(pattern)?.[1] ?? pattern).toLowerCase().split("|"))
    .map((part) => part.trim().replace(/^\^|\$$/g, ""))
    .filter(Boolean);
}

/** Reads only the failure's cause, which contains no held-out data. */
export function getFailureSignals({ failure }: SearchNode): SignalMask {
  // A dropped candidate has a low score, not an error.
  if (!failure || failure.kind === "dropped") return 0;
  const signal = SIGNAL_BY_FAILURE_KIND[failure.kind] ?? SIGNAL_BY_ERROR_NAME[failure.errorName ?? ""];
  return toSignalMask(signal ? [signal] : ["error", `error:${failure.errorName}`]);
}

export function extractLogSignals(log: string): SignalMask {
  const hasError = /error|exception|traceback|\bfail|\bpanic|\bfatal|segmentation fault/i.test(log);
  const isStalled = /plateau|stagna|\bstall(?:ed|s|ing)?\b|no (?:improvement|progress)/i.test(log);
  return (
    matchFailurePatterns(log) |
    (hasError ? getErrorSignals(log) : 0) |
    toSignalMask([isStalled ? "plateau" : "steady"])
  );
}

function matchFailurePatterns(text: string): SignalMask {
  return toSignalMask(
    Object.entries(FAILURE_PATTERNS).flatMap(([signal, pattern]) => (pattern.test(text) ? signal : [])),
  );
}

function getErrorSignals(text: string): SignalMask {
  return toSignalMask(["error", `error:${text.match(ERROR_KIND)?.at(-1)}`]);
}
