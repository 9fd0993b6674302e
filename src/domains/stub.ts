import type { StubScoringConfig } from "../config/run-config.js";
import { type Candidate, createCandidate, getSource } from "../core/candidate.js";
import type { Domain, EvaluationResult } from "../core/domain.js";
import { createFailure } from "./jobs.js";
import { partitionCases } from "./splits.js";

// The control plane's dry run: the real loop and engine, with scripted results instead of a model and a sandbox.

const SCRIPTED_STEPS = [
  { summary: "Tighten the inner loop", gain: 0.1 },
  { summary: "Try a recursive form", gain: 0, fails: true },
  { summary: "Cache partial results", gain: 0.25 },
  { summary: "Precompute a large table", gain: 0.4, size: 2 },
  { summary: "Drop a special case", gain: 0.05 },
  { summary: "Tune the constants", gain: 0.35 },
];
const CANDIDATE_PATTERN = /^# stub candidate (\d+)\n$/;

export function getStubProposal(iteration: number): { candidate: Candidate; summary: string } {
  const { summary } = SCRIPTED_STEPS[(iteration - 1) % SCRIPTED_STEPS.length]!;
  return { candidate: createCandidate(`# stub candidate ${iteration}\n`), summary };
}

export function createStubDomain({ baselineCode = "", baselineScore = 0.5 }: StubScoringConfig): Domain {
  // A seed equal to a scripted candidate would share that candidate's cached result.
  const seed = baselineCode.trim() && !CANDIDATE_PATTERN.test(baselineCode) ? baselineCode : "# stub seed\n";
  function getScriptedResult(code: string): EvaluationResult {
    if (code === seed) return { ok: true, values: { score: baselineScore, size: 1 } };
    const stepIndex = Number(CANDIDATE_PATTERN.exec(code)![1]) - 1;
    const { gain, fails, size = 1 } = SCRIPTED_STEPS[stepIndex % SCRIPTED_STEPS.length]!;
    if (fails)
      return {
        ...createFailure("exception", "RecursionError (scripted by the stub engine)"),
        errorName: "RecursionError",
      };
    const fraction = 1 - (1 - gain) / (1 + Math.floor(stepIndex / SCRIPTED_STEPS.length));
    const headroom = baselineScore < 1 ? 1 - baselineScore : 1;
    return { ok: true, values: { score: baselineScore + headroom * fraction, size } };
  }
  return {
    seed: createCandidate(seed),
    fingerprint: {},
    promptContext: { language: "text", contract: "" },
    cases: partitionCases({ rollout: 0, gate: 1, test: 1 }),
    measuresNoise: false,
    prepare: async (log) => log("This is the stub engine: nothing is measured, and every score is scripted."),
    createProbeCandidates: async () => ({
      degraded: createCandidate("# stub candidate 2\n"),
      label: "scripted failure",
    }),
    evaluate: async (candidate) => ({ aggregate: getScriptedResult(getSource(candidate)) }),
  };
}
