import type { IsolationMode } from "../contract/isolation.js";
import { joinSources } from "../core/candidate.js";
import {
  type EvaluationResult,
  getDiagnostics,
  getVisibleRole,
  type ShardRole,
  STAGE_METRIC,
} from "../core/domain.js";
import { compareFitness, type ValidNode } from "../core/node.js";
import { createFailure } from "../domains/jobs.js";
import { applyScorecard, type ScorecardResult } from "../domains/scorecard.js";
import { ProgramAnalyzer } from "./analysis.js";
import { evaluateInStages } from "./cascade.js";
import { FrontRaceRunner } from "./front/race.js";
import type { Challenger, ValidEvaluation } from "./pretest.js";
import { RACE_NOTICE, RaceRunner } from "./race.js";
import type { SearchContext } from "./search-context.js";

/** While no noise is known, this many new best nodes are evaluated twice, and one more for each `NODES_PER_REPEAT` nodes. */
const INITIAL_REPEAT_COUNT = 1;
const NODES_PER_REPEAT = 16;

/** Evaluates each candidate at most once per role, and withholds held-out diagnostics from models. */
export class EvaluationCache {
  readonly analyzer: ProgramAnalyzer;
  readonly #inFlight = new Map<string, Promise<EvaluationResult>>();
  #hasRolloutFeedback = false;
  #repeatCount = 0;
  readonly races: RaceRunner | FrontRaceRunner;

  constructor(private readonly search: SearchContext) {
    this.analyzer = new ProgramAnalyzer(search, this);
    const { front } = search.state;
    this.races = front ? new FrontRaceRunner(search, front) : new RaceRunner(search);
  }

  /** Applies the scorecard. Relative values always refer to the seed's gate values, so the run has one scale. */
  assessResult({ values }: ValidEvaluation): ScorecardResult {
    return applyScorecard(
      this.search.config.scoring.scorecard,
      values,
      this.search.state.nodes[0]?.values ?? values,
    );
  }

  /** The result may come from screening. */
  async getOrEvaluate(codeHash: string, role: ShardRole, signal: AbortSignal): Promise<EvaluationResult> {
    const { state } = this.search;
    // A screened rollout whose feedback must be withheld would be evaluated twice.
    const wouldRepeat = this.#hasRolloutFeedback && this.withholdsScreenedOutput(codeHash);
    const mayScreen = role === "gate" || (role === "rollout" && !wouldRepeat);
    const screeningMode = mayScreen ? state.isolation?.screeningMode : undefined;
    return (
      state.getEvaluation(codeHash, role) ??
      this.#deduplicate(`${role} ${codeHash}`, async () => {
        const result = await this.evaluate(codeHash, role, signal, screeningMode);
        return this.recordResult(codeHash, role, result, { isScreening: screeningMode !== undefined });
      })
    );
  }

  /**
   * A candidate that would be the best is evaluated in the run's isolation mode. The best only improves, so no
   * other result can be accepted later. If scores are noisy, it must also win a race against the best node.
   * The same holds for a candidate that would join a Pareto front.
   * @param proposalSeconds The time that the candidate took to propose, which bounds the time worth spending on it.
   */
  async evaluateOnGate(
    codeHash: string,
    signal: AbortSignal,
    proposalSeconds = Infinity,
  ): Promise<EvaluationResult> {
    const { state, domain } = this.search;
    const screened = await this.getOrEvaluate(codeHash, "gate", signal);
    const mayRace = domain.measuresNoise && !state.confirmedHashes.has(codeHash);
    const beatsRecentSamples =
      mayRace &&
      state.isNoisy &&
      state.best !== undefined &&
      this.#isValid(screened) &&
      (await this.races.beatsRecentSamples({ codeHash, first: screened, proposalSeconds }, signal));
    if (!beatsRecentSamples && !this.#beatsBest(screened)) return screened;
    const first = await this.#getIsolatedResult(codeHash, "gate", signal);
    if (!mayRace || !this.#isValid(first) || !(state.isNoisy || this.#beatsBest(first))) return first;
    return this.#deduplicate(`confirm ${codeHash}`, () =>
      this.#confirmChallenger(
        { codeHash, first, proposalSeconds },
        first === screened ? undefined : screened,
        signal,
      ),
    );
  }

  /** `screened` is another evaluation of the candidate, if there is one. */
  async #confirmChallenger(
    challenger: Challenger,
    screened: EvaluationResult | undefined,
    signal: AbortSignal,
  ): Promise<EvaluationResult> {
    const { state, candidates } = this.search;
    const { codeHash, first } = challenger;
    if (state.confirmedHashes.has(codeHash)) return state.getEvaluation(codeHash, "gate")!;
    if (!state.isNoisy) {
      // The seed's samples do not show the noise of a random candidate, or noise that is rare.
      const hasEqualScore = (other: EvaluationResult | undefined): boolean =>
        other?.ok === true &&
        compareFitness(this.assessResult(other).fitness, this.assessResult(first).fitness) === 0;
      if (!hasEqualScore(screened)) {
        const maxRepeatCount = INITIAL_REPEAT_COUNT + state.nodes.length / NODES_PER_REPEAT;
        if (!screened && this.#repeatCount >= maxRepeatCount) return first;
        this.#repeatCount++;
        const second = await this.evaluate(codeHash, "gate", signal);
        if (!second.ok) return this.recordResult(codeHash, "gate", second, { confirmed: true });
        if (!hasEqualScore(second) && !state.isNoisy) {
          this.recordResult(codeHash, "gate", first, { noisy: true });
          this.search.log("info", `A candidate's score varies between measurements, so ${RACE_NOTICE}`);
        }
      }
    }
    const { races } = this;
    let result: EvaluationResult = first;
    if (races instanceof FrontRaceRunner) {
      if (state.isNoisy) result = await races.runRaces(challenger, signal);
      return this.recordResult(codeHash, "gate", result, { confirmed: true });
    }
    // Another worker's challenger may become the best during a race.
    for (let opponent: ValidNode | undefined; state.isNoisy && state.best && state.best !== opponent;) {
      if (opponent && !this.#beatsBest(result)) break;
      opponent = state.best;
      const isLaterStage = (first.values[STAGE_METRIC] ?? 0) > (opponent.fitness.stage ?? 0);
      if (isLaterStage || !candidates.tryGet(opponent.codeHash)) break;
      result = await races.runRace(challenger, opponent, signal);
    }
    return this.recordResult(codeHash, "gate", result, { confirmed: true });
  }

  /** Returns the diagnostics that a model may see, for a candidate that has been evaluated on the gate shards. */
  async getFeedback(codeHash: string, signal: AbortSignal): Promise<string | undefined> {
    const gate = this.search.state.getEvaluation(codeHash, "gate");
    if (this.search.domain.cases.rollout.ids.length === 0)
      return gate && getDiagnostics(await this.#getVisibleResult(codeHash, "gate", signal));
    const rollout = await this.#getVisibleResult(codeHash, "rollout", signal);
    this.#hasRolloutFeedback ||= rollout.ok && rollout.feedback !== undefined;
    if (!rollout.ok || !gate || gate.ok || gate.kind === "dropped") return getDiagnostics(rollout);
    return `It ran on the visible cases, but failed on a held-out one: ${gate.errorSummary}\n${getDiagnostics(rollout) ?? ""}`.trim();
  }

  /**
   * The mode of the evaluations whose output a model may see: that of the candidate's gate result, so that they
   * explain it. Screening in `shared` is excluded, since the candidate can print the evaluator's data there.
   */
  getFeedbackMode(codeHash: string): IsolationMode | undefined {
    const { state } = this.search;
    const { mode, screeningMode = mode } = state.isolation ?? {};
    const gate = state.getEvaluation(codeHash, "gate");
    return gate && !state.isolatedResults.has(gate) && screeningMode !== "shared" ? screeningMode : mode;
  }

  withholdsScreenedOutput(codeHash: string): boolean {
    const screeningMode = this.search.state.isolation?.screeningMode;
    return screeningMode !== undefined && screeningMode !== this.getFeedbackMode(codeHash);
  }

  /** Bypasses the cache, and does not record the result. */
  async evaluate(
    codeHash: string,
    role: ShardRole,
    signal: AbortSignal,
    isolation = this.search.state.isolation?.mode,
  ): Promise<EvaluationResult> {
    const { candidates, config } = this.search;
    const candidate = candidates.get(codeHash);
    const source = joinSources(candidate);
    const limit = config.loop.maxCodeLength;
    if (!source.trim()) return createFailure("invalid_source", "The candidate is blank.");
    if (source.length > limit)
      return createFailure(
        "invalid_source",
        `The candidate has ${source.length} characters; max_code_length is ${limit}.`,
      );
    const result = await evaluateInStages(this.search, candidate, role, isolation, signal);
    return role === "gate" ? this.validateMetrics(result) : result;
  }

  /** Converts a gate result to a failure if it lacks a metric that the engine needs. */
  validateMetrics(result: EvaluationResult): EvaluationResult {
    if (!result.ok) return result;
    const { engine, state } = this.search;
    const message = engine.validateMetrics?.(result.values, state.nodes[0]?.values ?? {});
    if (!message) return result;
    return {
      ...createFailure("invalid_result", message, result.feedback),
      isEvaluatorError: true,
      usage: result.usage,
    };
  }

  recordResult(
    codeHash: string,
    role: ShardRole,
    fullResult: EvaluationResult,
    { confirmed, noisy, isScreening }: { confirmed?: boolean; noisy?: boolean; isScreening?: boolean } = {},
  ): EvaluationResult {
    const isVisible = role === getVisibleRole(this.search.domain.cases);
    const result = fullResult.ok && !isVisible ? { ...fullResult, feedback: undefined } : fullResult;
    const isolated = this.search.state.isolation && !isScreening ? true : undefined;
    this.search.record({ type: "evaluated", codeHash, role, result, confirmed, noisy, isolated });
    return result;
  }

  #isValid(result: EvaluationResult): result is ValidEvaluation {
    return result.ok && !this.assessResult(result).violation;
  }

  #beatsBest(result: EvaluationResult): boolean {
    if (!result.ok) return false;
    const { fitness, violation } = this.assessResult(result);
    const { front, best } = this.search.state;
    if (violation) return false;
    return compareFitness(fitness, best?.fitness) > 0 || (front?.admits(result.values) ?? false);
  }

  async #getVisibleResult(codeHash: string, role: ShardRole, signal: AbortSignal): Promise<EvaluationResult> {
    const result = await this.getOrEvaluate(codeHash, role, signal);
    const hasOutput = result.ok ? result.feedback !== undefined : result.error !== result.errorSummary;
    return hasOutput && this.withholdsScreenedOutput(codeHash)
      ? this.#getIsolatedResult(codeHash, role, signal)
      : result;
  }

  /** Replaces the cached result if it comes from screening. */
  async #getIsolatedResult(
    codeHash: string,
    role: ShardRole,
    signal: AbortSignal,
  ): Promise<EvaluationResult> {
    const { state } = this.search;
    const cached = state.getEvaluation(codeHash, role);
    if (cached && (!state.isolation || state.isolatedResults.has(cached))) return cached;
    return this.#deduplicate(`isolate ${role} ${codeHash}`, async () =>
      this.recordResult(codeHash, role, await this.evaluate(codeHash, role, signal)),
    );
  }

  #deduplicate(key: string, evaluate: () => Promise<EvaluationResult>): Promise<EvaluationResult> {
    return this.#inFlight.getOrInsertComputed(key, () =>
      evaluate().finally(() => this.#inFlight.delete(key)),
    );
  }
}
