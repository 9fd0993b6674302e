import type { MeasureOf } from "../../contract/scorecard.js";
import type { Candidate } from "../../core/candidate.js";
import type { Domain } from "../../core/domain.js";
import { LANGUAGE_DEFINITIONS, type SourceLanguage } from "../../languages/registry.js";
import { quoteShellWord } from "../../util/shell.js";
import { parseJson, truncateMiddle } from "../../util/text.js";
import { readHarnessScript } from "../jobs.js";
import { getOutputTail } from "./output.js";
import type { CommandRunner } from "./runner.js";

const MAX_PROFILE_LENGTH = 2000;
const MAX_LISTED_FUNCTIONS = 10;
/** A function with less of the total time than this, including its callees, is not listed. */
const MIN_SHARE = 0.01;
const HEREDOC_DELIMITER = "EVOLVE_PROFILER_END";

/** One line of the profilers' output. `location` is relative for a file of the repository. */
type FunctionSample = [
  name: string,
  location: string,
  selfSeconds: number,
  totalSeconds: number,
  callCount: number | null,
];

/** Returns the first line that the language's compiler or interpreter prints as its version. */
export async function readToolchainVersion(
  runner: CommandRunner,
  seed: Candidate,
  language: SourceLanguage,
  signal: AbortSignal,
): Promise<string | undefined> {
  const { versionCommand } = LANGUAGE_DEFINITIONS[language];
  const step = versionCommand ? await runner.runUnmeasured(seed, versionCommand, signal) : undefined;
  const [version] = step?.exitCode === 0 ? step.stdout.trim().split("\n") : [];
  return version && `Toolchain: ${truncateMiddle(version, 120)}`;
}

/** Profiles with `profileCommand`, or else a timed Python or Node.js task with its runtime's own profiler. */
export function createProfiler(
  runner: CommandRunner,
  { profileCommand, evalCommand }: MeasureOf<"repository">,
  language: SourceLanguage,
): Domain["createProfile"] {
  if (profileCommand)
    return async (candidate, signal) => {
      const step = await runner.runUnmeasured(candidate, profileCommand, signal);
      // A profiler prints its hottest functions first.
      return step && (step.stdout.trim().slice(0, MAX_PROFILE_LENGTH) || getOutputTail(step));
    };
  const { runtime } = LANGUAGE_DEFINITIONS[language];
  if (!runner.isTimed || !runtime) return undefined;
  return async (candidate, signal) => {
    const step = await runner.runUnmeasured(
      candidate,
      await createProfileCommand(runtime === "python", evalCommand),
      signal,
    );
    return step && formatHottestFunctions(step.stdout);
  };
}

/** Returns a command that runs `evalCommand` under a profiler, and prints its samples. */
async function createProfileCommand(isPython: boolean, evalCommand: string): Promise<string> {
  const [script, fileName, variables, printSamples] = isPython
    ? [
        "profile_python.py",
        "sitecustomize.py",
        `PYTHONPATH="$profiles\${PYTHONPATH:+:$PYTHONPATH}"`,
        'cat "$profiles"/*.ndjson',
      ]
    : [
        "profile_node.cjs",
        "summarize.cjs",
        'NODE_OPTIONS="$NODE_OPTIONS --cpu-prof --cpu-prof-dir=$profiles"',
        'node "$profiles/summarize.cjs"',
      ];
  return [
    "profiles=$(mktemp -d)",
    `cat > "$profiles/${fileName}" <<'${HEREDOC_DELIMITER}'\n${await readHarnessScript(script)}${HEREDOC_DELIMITER}`,
    `EVOLVE_PROFILE_ROOT=$(pwd -P) ${variables} sh -c ${quoteShellWord(evalCommand)} > /dev/null 2>&1`,
    printSamples,
    'rm -r "$profiles"',
  ].join("\n");
}

/** Formats the output of `createProfileCommand` as a table of the hottest functions. */
function formatHottestFunctions(output: string): string | undefined {
  const samples = output.split("\n").map(parseJson).filter(isFunctionSample);
  const functions = [
    ...Map.groupBy(samples, ([name, location]) => `${name}${location && ` (${location})`}`),
  ].map(([label, group]) => {
    const sumColumn = (column: 2 | 3 | 4): number =>
      group.reduce((sum, sample) => sum + (sample[column] ?? 0), 0);
    const isInRepository = /^[^/].*:\d+$/.test(group[0]![1]);
    return {
      label,
      isInRepository,
      selfSeconds: sumColumn(2),
      totalSeconds: sumColumn(3),
      callCount: sumColumn(4),
    };
  });
  const allSeconds = functions.reduce((sum, { selfSeconds }) => sum + selfSeconds, 0);
  const formatShare = (seconds: number): string =>
    `${Math.min(100, Math.round((100 * seconds) / allSeconds))}%`.padStart(4);
  // The repository's functions are listed for the time of their callees too, since only they can change.
  const lines = functions
    .filter((each) => (each.isInRepository ? each.totalSeconds : each.selfSeconds) > MIN_SHARE * allSeconds)
    .sort((a, b) => b.selfSeconds - a.selfSeconds)
    .slice(0, MAX_LISTED_FUNCTIONS)
    .map(({ label, selfSeconds, totalSeconds, callCount }) => {
      const calls = callCount > 0 ? `, ${callCount} calls` : "";
      return `${formatShare(selfSeconds)} ${formatShare(totalSeconds).padStart(5)}  ${label}${calls}`;
    });
  return lines.length > 0 ? ["self total  function", ...lines].join("\n") : undefined;
}

function isFunctionSample(value: unknown): value is FunctionSample {
  return Array.isArray(value) && value.length === 5 && typeof value[1] === "string";
}
