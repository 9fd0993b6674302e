/**
 * Measures which candidates replace the best node under simulated noise, and at what cost. Run with
 * `npx tsx bench/races.ts [RUNS] [OBJECTIVES] [NOISE...]`.
 */
import { mean } from "jstat";
import { SEARCH_NOISE_MODELS, simulateSearch } from "../test/search/race-support.js";

const [runCount = "100", objectiveCount = "1", ...noiseNames] = process.argv.slice(2);
const NO_OP_COUNT = 40;
/** In standard deviations. */
const GAINS = [1, 2, 5];
/** As multiples of an evaluation's time. */
const PROPOSAL_TIMES = [0, 30];

const formatShare = (flags: boolean[]): string => `${(100 * mean(flags.map(Number))).toFixed(1)}%`;
/** Each gain follows 5 no-ops. */
const MIXED_GAINS = [...GAINS, ...GAINS].flatMap((gain) => [0, 0, 0, 0, 0, gain]);

console.log(
  `| Noise | Proposal time | ${NO_OP_COUNT} no-ops: one accepted | called \`improved\` | Extra evaluations of each | Accepted: ${GAINS.join("σ | ")}σ |`,
);
console.log(`|${"---|".repeat(5 + GAINS.length)}`);
for (const noiseName of noiseNames.length > 0 ? noiseNames : Object.keys(SEARCH_NOISE_MODELS)) {
  for (const proposalSeconds of PROPOSAL_TIMES) {
    const settings = { noiseName, proposalSeconds, objectiveCount: Number(objectiveCount) as 1 | 2 };
    const [noOpRuns, mixedCandidates] = [[], []] as [
      Awaited<ReturnType<typeof simulateSearch>>[],
      Awaited<ReturnType<typeof simulateSearch>>["candidates"],
    ];
    for (let seed = 0; seed < Number(runCount); seed++) {
      noOpRuns.push(await simulateSearch({ ...settings, seed, gains: Array(NO_OP_COUNT).fill(0) }));
      mixedCandidates.push(...(await simulateSearch({ ...settings, seed, gains: MIXED_GAINS })).candidates);
    }
    const cells = [
      noiseName,
      `${proposalSeconds}×`,
      formatShare(noOpRuns.map(({ candidates }) => candidates.some(({ isAccepted }) => isAccepted))),
      formatShare(noOpRuns.map(({ verdict }) => verdict === "improved")),
      mean(noOpRuns.flatMap(({ candidates }) => candidates.map((each) => each.extraEvaluationCount))).toFixed(
        2,
      ),
      ...GAINS.map((gain) =>
        formatShare(mixedCandidates.filter((each) => each.gain === gain).map(({ isAccepted }) => isAccepted)),
      ),
    ];
    console.log(`| ${cells.join(" | ")} |`);
  }
}
