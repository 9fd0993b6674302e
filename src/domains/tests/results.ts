import type { MeasureOf } from "../../contract/scorecard.js";
import type { CaseSet, ShardRole } from "../../core/domain.js";
import { FatalRunError } from "../../util/errors.js";
import { sha256 } from "../../util/hash.js";
import { truncateMiddle } from "../../util/text.js";
import { MAX_FEEDBACK_CHARS } from "../jobs.js";
import type { TestResult } from "./junit.js";
import type { SuiteRun, TestReport } from "./suite.js";

const MAX_LISTED_FAILURES = 12;
const ERROR_LINE = /^(?:E +)?((\w{0,40}(?:Error|Exception|Exit))\b.*)$/gm;
/** Errors whose messages describe the source code rather than test data. */
const SOURCE_ERROR = /^(Syntax|Indentation|Tab|Import|ModuleNotFound|Name|Reference)Error$/;
/** How Node's runner reports a test process that a signal ended. */
const NODE_EXIT_SIGNAL = /exitCode: null,\s+signal: '(SIG(?:ABRT|BUS|FPE|HUP|ILL|INT|KILL|SEGV|TERM|TRAP))'/;

type CaseSplit = MeasureOf<"test_gate">["caseSplit"];

export interface TestCounts {
  passed: number;
  selected: number;
  /** For each test id that ran for the seed, the share of its tests that passed. */
  passRates: number[];
  /** One for each test id that did not fully pass. A missing test has no `result`. */
  failures: { id: string; result?: TestResult }[];
}

export function getGroupCounts({
  rolloutGroups,
  gateGroups,
  testGroups,
}: CaseSplit): Record<ShardRole, number> {
  return { rollout: rolloutGroups, gate: gateGroups, test: testGroups };
}

export function computeTestGroup(id: string, seed: number, groups: number): number {
  return Number.parseInt(sha256(`${seed}:${id}`).slice(0, 8), 16) % groups;
}

/** The tests that count: those in the seed's report. A candidate cannot add or remove any. */
export class BaselineTestSet {
  /** Test ids are not unique: `listed` tests share one, and `executedCount` of them ran for the seed. */
  readonly #tests: Record<ShardRole, { id: string; group: number; listed: number; executedCount: number }[]> =
    {
      rollout: [],
      gate: [],
      test: [],
    };

  /** Throws a `FatalRunError` if `seedRun` failed to collect the tests, or leaves a required role without any. */
  constructor(split: CaseSplit, seedRun: SuiteRun) {
    if (!seedRun.ok) throw new FatalRunError(`The seed can't be scored: ${seedRun.error}`);
    const unloaded = seedRun.tests.find(({ status }) => status === "unloaded");
    if (unloaded) {
      const cause = findLastError(unloaded.trace) ?? findLastError(seedRun.output) ?? unloaded.message;
      throw new FatalRunError(
        `With the seed, ${unloaded.id.replace(/^.*?::/, "")} fails to load (${cause}), so its tests can't be counted: give the seed every name that the tests import, even as a stub.`,
      );
    }
    const { rollout, gate, test } = getGroupCounts(split);
    const byId = groupById(seedRun.tests.filter(({ isParent }) => !isParent));
    for (const [id, results] of byId) {
      const group = computeTestGroup(id, split.seed, rollout + gate + test);
      const role = group < rollout ? "rollout" : group < rollout + gate ? "gate" : "test";
      this.#tests[role].push({
        id,
        group,
        listed: results.length,
        executedCount: results.length - countByStatus(results, "skipped"),
      });
    }
    if (byId.size === 0)
      throw new FatalRunError("The test command finds no tests: check its paths and filters.");
    for (const role of rollout > 0 ? (["gate", "rollout"] as const) : (["gate"] as const)) {
      if (this.#tests[role].some(({ executedCount }) => executedCount > 0)) continue;
      throw new FatalRunError(
        `No test that runs for the seed falls in the ${role} groups (its report names ${byId.size}): add tests, or give that role more of the groups.`,
      );
    }
  }

  /** Counts the tests in the groups of `cases`. */
  countResults(tests: TestResult[], { role, ids }: CaseSet): TestCounts {
    const groups = new Set(ids);
    const byId = groupById(tests);
    const counts: TestCounts = { passed: 0, selected: 0, passRates: [], failures: [] };
    for (const { id, group, listed, executedCount } of this.#tests[role]) {
      if (!groups.has(group)) continue;
      const all = byId.get(id) ?? [];
      const results = all.every(({ isParent }) => isParent) ? all : all.filter(({ isParent }) => !isParent);
      const [passes, fails] = [countByStatus(results, "passed"), countByStatus(results, "failed")];
      const selected = Math.max(executedCount, Math.min(listed, passes + fails));
      // Tests that a candidate adds under the same id cannot offset a failure.
      const passed = Math.max(0, Math.min(passes, selected - fails));
      counts.selected += selected;
      counts.passed += passed;
      if (executedCount > 0) counts.passRates.push(passed / selected);
      const findByStatus = (expectedStatus: string): TestResult | undefined =>
        results.find(({ status }) => status === expectedStatus);
      if (passed < selected)
        counts.failures.push({ id, result: findByStatus("failed") ?? findByStatus("skipped") });
    }
    return counts;
  }
}

function groupById(tests: TestResult[]): Map<string, TestResult[]> {
  return Map.groupBy(tests, ({ id }) => id);
}

function countByStatus(results: TestResult[], expectedStatus: TestResult["status"]): number {
  return results.filter(({ status }) => status === expectedStatus).length;
}

/** Only these names are shown, since a custom one could leak held-out data to a model. */
const DATA_DEPENDENT_ERROR =
  /^(Type|Value|Range|Key|Index|Attribute|Runtime|Assertion|Recursion|ZeroDivision|Memory)Error$|^SystemExit$/;

/** The failing tests of one role. Only their messages are shown, since a traceback quotes the tests' source. */
export function formatTestFeedback(
  { passed, selected, failures }: TestCounts,
  run: TestReport,
  entrypoint: string,
): string {
  const listed = failures.slice(0, MAX_LISTED_FAILURES);
  const lines = listed.map(({ id, result }) => {
    if (result?.status !== "failed")
      return `${truncateMiddle(id, 200)}: ${result ? "skipped" : "did not run"}`;
    const message = truncateMiddle(
      result.message.trim(),
      Math.floor(MAX_FEEDBACK_CHARS / (listed.length + 4)),
    );
    return `${truncateMiddle(id, 200)}: ${message}${formatErrorLocation(result.trace, entrypoint)}`;
  });
  const unloaded = run.tests.find(({ status }) => status === "unloaded");
  const cause =
    unloaded && (findLoadError(unloaded.trace, entrypoint) ?? findLoadError(run.output, entrypoint));
  return [
    `${passed} of the ${selected} visible tests pass.`,
    ...(unloaded ? [`A test file failed outside its tests. ${cause?.summary ?? ""}`.trim()] : []),
    ...lines,
    ...(failures.length > listed.length ? [`… and ${failures.length - listed.length} more.`] : []),
  ].join("\n");
}

/** The class and location of a collection error. It belongs to no group, so data-dependent text is omitted. */
export function findLoadError(
  output: string,
  entrypoint: string,
): { summary: string; errorName?: string } | undefined {
  const signal = NODE_EXIT_SIGNAL.exec(output)?.[1];
  if (signal) return { summary: `Its process was killed by ${signal}.` };
  const [, line, kind] = [...output.matchAll(ERROR_LINE)].at(-1) ?? [];
  if (!line || !kind) return undefined;
  const errorName = SOURCE_ERROR.test(kind) || DATA_DEPENDENT_ERROR.test(kind) ? kind : undefined;
  const description = SOURCE_ERROR.test(kind) ? truncateMiddle(line, 200) : (errorName ?? "An error");
  return { summary: description + formatErrorLocation(output, entrypoint), errorName };
}

/** The last error line, unredacted. It must not reach a model. */
export function findLastError(output: string): string | undefined {
  const line = [...output.matchAll(ERROR_LINE)].at(-1)?.[1];
  return line && truncateMiddle(line, 300);
}

/** The innermost frame in `entrypoint`. Python lists it last, and JavaScript first. */
function formatErrorLocation(trace: string, entrypoint: string): string {
  const lines = trace
    .split(entrypoint)
    .slice(1)
    .flatMap((rest) => /^(?::|", line )(\d{1,7})\b/.exec(rest)?.[1] ?? []);
  const line = lines.at(entrypoint.endsWith(".py") ? -1 : 0);
  return line ? ` (at ${entrypoint}:${line})` : "";
}
