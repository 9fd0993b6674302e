/**
 * Minimizes simulated winners of 20 hunks, of which 3 matter. The diff, the reduction and the paired comparison are the
 * product's; only the evaluation is simulated. Run with `npx tsx bench/minimal-patch.ts [RUNS]`.
 */
import { createCandidate, getSource } from "../src/core/candidate.js";
import { CandidateDiff } from "../src/search/minimization/candidate-diff.js";
import { minimizeDiff } from "../src/search/minimization/minimize-diff.js";
import { createRandom, type Random } from "../src/util/random.js";

const HUNK_COUNT = 20;
const SEED_VALUE = 1000;
const RUN_COUNT = Number(process.argv[2] ?? 200);

/** Hunks are numbered by role: 0 to 2 matter. `has` tells whether one is applied. Undefined means invalid. */
type GainFunction = (has: (role: number) => boolean, gains: number[]) => number | undefined;

interface Scenario {
  computeGain: GainFunction;
  /** The roles whose lines share a new identifier. */
  renamedRoles?: number[][];
  /** Whether all changed lines are adjacent, and so form one hunk. */
  isRewrite?: boolean;
  linesPerHunk?: number;
}

const addGains: GainFunction = (has, gains) =>
  gains.reduce((sum, gain, role) => sum + (has(role) ? gain : 0), 0);
const failIfSplit =
  (...pairs: [number, number][]): GainFunction =>
  (has, gains) =>
    pairs.some(([a, b]) => has(a) !== has(b)) ? undefined : addGains(has, gains);

const SCENARIOS: Record<string, Scenario> = {
  Independent: { computeGain: addGains },
  "Hunks of 3 lines": { computeGain: addGains, linesPerHunk: 3 },
  "One rewritten block": { computeGain: addGains, isRewrite: true },
  "Two gain only together": {
    computeGain: (has, [a, b, c]) => (has(0) && has(1) ? a! + b! : 0) + (has(2) ? c! : 0),
  },
  "All three gain only together": {
    computeGain: (has, [a, b, c]) => ([0, 1, 2].every(has) ? a! + b! + c! : 0),
  },
  "The checks need one": {
    computeGain: (has, [a, b]) => (has(0) && !has(2) ? undefined : (has(0) ? a! : 0) + (has(1) ? b! : 0)),
  },
  "Unneeded definitions and uses": {
    computeGain: (has, gains) =>
      [3, 5, 7].some((role) => has(role) && !has(role + 1)) ? undefined : addGains(has, gains),
    renamedRoles: [
      [3, 4],
      [5, 6],
      [7, 8],
    ],
  },
  "Two unneeded renamings": {
    computeGain: failIfSplit([3, 4], [5, 6]),
    renamedRoles: [
      [3, 4],
      [5, 6],
    ],
  },
  "An unneeded pair, no shared name": { computeGain: failIfSplit([3, 4]) },
  "Two that cancel, no shared name": {
    computeGain: (has, gains) => addGains(has, gains)! - (has(3) === has(4) ? 0 : 30),
  },
};

function drawNormal(random: Random): number {
  return Math.sqrt(-2 * Math.log(1 - random())) * Math.cos(2 * Math.PI * random());
}

/** Each creates a source of additive noise with a scale of 1. */
const NOISE_KINDS: Record<string, (random: Random) => () => number> = {
  Normal: (random) => () => drawNormal(random),
  // Student's t with 3 degrees of freedom, scaled to a variance of 1.
  "Heavy-tailed": (random) => () =>
    drawNormal(random) / Math.hypot(drawNormal(random), drawNormal(random), drawNormal(random)),
  Drifting(random) {
    let drift = 0;
    return () => {
      drift += 0.3 * drawNormal(random) + 0.1;
      return drift + drawNormal(random);
    };
  },
};

interface RunOutcome {
  isExact: boolean;
  keepsNeededHunks: boolean;
  evaluationCount: number;
}

/** `minGain` is the least that a hunk contributes; the most is twice that. */
async function simulateRun(
  scenario: Scenario,
  random: Random,
  minGain: number,
  drawNoise?: () => number,
): Promise<RunOutcome> {
  const { computeGain, renamedRoles = [], isRewrite, linesPerHunk = 1 } = scenario;
  const roles = Array.from({ length: HUNK_COUNT }, (_, role) => ({ role, key: random() }))
    .sort((a, b) => a.key - b.key)
    .map(({ role }) => role);
  const gains = [0, 1, 2].map(() => minGain * (1 + random()));
  const formatLines = (role: number, isChanged: boolean): string[] => {
    const renaming = renamedRoles.findIndex((group) => group.includes(role));
    const value = isChanged ? `1${renaming < 0 ? "" : ` * name${renaming}`}` : "0";
    return Array.from({ length: linesPerHunk }, (_, line) => `value${role}_${line} = ${value};\n`);
  };
  const formatProgram = (isChanged: boolean): string =>
    roles
      .map((role) => formatLines(role, isChanged).join("") + (isRewrite ? "" : `unchanged${role}();\n`))
      .join("");
  const diff = new CandidateDiff(createCandidate(formatProgram(false)), createCandidate(formatProgram(true)));
  const computeValue = (source: string): number | undefined => {
    const gain = computeGain((role) => formatLines(role, true).every((line) => source.includes(line)), gains);
    return gain === undefined ? undefined : SEED_VALUE - gain + (drawNoise?.() ?? 0);
  };
  const { edits, minimization } = await minimizeDiff({
    diff,
    metric: { description: { name: "cost", direction: "minimize" }, isTiming: false },
    evaluate: async (subset) => computeValue(getSource(diff.apply(subset))),
    hasRolloutCases: false,
    seedValue: SEED_VALUE,
    winnerValue: computeValue(formatProgram(true))!,
    isNoisy: drawNoise !== undefined,
    maxEvaluations: undefined,
    maxSeconds: 60,
    random,
    signal: new AbortController().signal,
  });
  const result = getSource(diff.apply(edits));
  const neededLines = [0, 1, 2].flatMap((role) => formatLines(role, true));
  const keepsNeededHunks = neededLines.every((line) => result.includes(line));
  const isMeasured = minimization.hunks.every(({ effect }) => effect !== "unmeasured");
  const isExact = keepsNeededHunks && isMeasured && edits.length === neededLines.length;
  return { isExact, keepsNeededHunks, evaluationCount: minimization.evaluationCount };
}

async function printRow(
  label: string,
  simulate: (random: Random, runIndex: number) => Promise<RunOutcome>,
): Promise<void> {
  const outcomes: RunOutcome[] = [];
  for (let runIndex = 0; runIndex < RUN_COUNT; runIndex++)
    outcomes.push(await simulate(createRandom(label, runIndex), runIndex));
  const formatShare = (predicate: (outcome: RunOutcome) => boolean): string =>
    `${Number(((100 * outcomes.filter(predicate).length) / RUN_COUNT).toFixed(1))}%`;
  const counts = outcomes.map(({ evaluationCount }) => evaluationCount).sort((a, b) => a - b);
  const cells = [
    label,
    formatShare(({ isExact }) => isExact),
    formatShare(({ isExact, evaluationCount }) => isExact && evaluationCount <= 40),
    formatShare(({ keepsNeededHunks }) => !keepsNeededHunks),
    `${counts[RUN_COUNT >> 1]}, ${counts.at(-1)}`,
  ];
  console.log(`| ${cells.join(" | ")} |`);
}

console.log(
  "| Case | Exactly the 3 | In at most 40 | Lost a needed hunk | Evaluations: median, most |\n|---|---|---|---|---|",
);
for (const [label, scenario] of Object.entries(SCENARIOS))
  await printRow(label, (random) => simulateRun(scenario, random, 10));
const scenarios = Object.values(SCENARIOS);
for (const minGain of [10, 3, 0.3])
  for (const [kind, createNoise] of Object.entries(NOISE_KINDS))
    await printRow(`${kind} noise, hunks of ${minGain} to ${2 * minGain} σ`, (random, runIndex) =>
      simulateRun(scenarios[runIndex % scenarios.length]!, random, minGain, createNoise(random)),
    );
