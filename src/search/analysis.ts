import { LRUCache } from "lru-cache";
import { type EvaluationResult, getDiagnostics, getVisibleRole } from "../core/domain.js";
import type { FailureKind } from "../core/failure.js";
import { compareFitness, type Fitness, type SearchNode } from "../core/node.js";
import type { CaseResult, ProgramAnalysis, ProgramNode } from "../core/proposer.js";
import type { EvaluationCache } from "./evaluation-cache.js";
import type { SearchContext } from "./search-context.js";

const MAX_CACHED_ANALYSES = 1000;
const MAX_WORST_CASES = 3;
/** A parent other than the best node is profiled only if all profiles then take at most this share of the run. */
const MAX_PROFILE_SHARE = 0.05;
/** A lower bound on an evaluation's cost, which `EvaluationResult.seconds` omits. */
const MIN_EVALUATION_SECONDS = 0.02;
/** In the other modes, the diagnostics already describe each case. */
const MODES_WITH_TOTALS = ["custom_script", "repository"];
/** Any other failure has no detail beyond its summary. */
const KINDS_WITH_DETAIL: FailureKind[] = ["exception", "invalid_result", "build_failed", "check_failed"];
/** The first line of compiler or test output that states an error. */
const ERROR_LINE = /^.*(?:\b[Ee]rror\b|Error\b|Exception\b|\bFAIL|\bnot ok\b|\bpanic|\b[Aa]ssert).*$/m;

/** Gathers what prompts tell about a candidate beyond its diagnostics, only from the visible cases. */
export class ProgramAnalyzer {
  /** By code hash. */
  readonly #analyses = new LRUCache<string, Promise<ProgramAnalysis>>({ max: MAX_CACHED_ANALYSES });
  readonly #createdAt = performance.now();
  #profileMs = 0;
  #lastProfileMs = 0;

  constructor(
    private readonly search: SearchContext,
    private readonly evaluations: EvaluationCache,
  ) {}

  /** Analyzes a candidate once. The cases are evaluated one by one only if that takes at most `maxSeconds`. */
  analyzeProgram(node: ProgramNode, maxSeconds: number): Promise<ProgramAnalysis> {
    const analysis = this.#analyses.get(node.codeHash!) ?? this.#runAnalysis(node, maxSeconds);
    this.#analyses.set(node.codeHash!, analysis);
    return analysis;
  }

  /** Returns the most informative line of an invalid node's error, if it has failed on the visible cases. */
  async getFailureDetail({ codeHash = "" }: SearchNode, maxSeconds: number): Promise<string | undefined> {
    const { state, domain, cancellation } = this.search;
    const gate = state.getEvaluation(codeHash, "gate");
    if (!gate || gate.ok || !KINDS_WITH_DETAIL.includes(gate.kind)) return undefined;
    // The summary of an exception has its class and line, so its message is not worth an evaluation.
    if (gate.kind !== "exception" && estimateSeconds(gate) <= maxSeconds)
      await this.evaluations.getFeedback(codeHash, cancellation.evaluationSignal);
    const result = state.getEvaluation(codeHash, getVisibleRole(domain.cases));
    if (!result || result.ok) return undefined;
    if (this.evaluations.withholdsScreenedOutput(codeHash) && !state.isolatedResults.has(result))
      return undefined;
    const detail = result.error.replace(result.errorSummary, "").trim();
    if (result.kind === "exception")
      return detail.split("\n").findLast((line) => /^\w*(?:Error|Exception)\b/.test(line));
    return (ERROR_LINE.exec(detail)?.[0] ?? detail.split("\n", 1)[0]!).trim() || undefined;
  }

  async #runAnalysis(node: ProgramNode, maxSeconds: number): Promise<ProgramAnalysis> {
    const { state, domain } = this.search;
    const seconds = state.getEvaluation(node.codeHash!, "gate")?.seconds;
    if (!node.fitness) return { seconds };
    const caseIds = domain.cases[getVisibleRole(domain.cases)].ids;
    const isAffordable = caseIds.length * estimateSeconds({ seconds }) <= maxSeconds;
    const hasWorstCases =
      caseIds.length > 1 && isAffordable && MODES_WITH_TOTALS.includes(this.search.config.scoring.mode);
    return {
      seconds,
      worstCases: hasWorstCases ? await this.#findWorstCases(node, caseIds) : undefined,
      profile: await this.#createProfile(node),
    };
  }

  async #createProfile({ candidate, codeHash }: ProgramNode): Promise<string | undefined> {
    const { state, domain, cancellation } = this.search;
    const start = performance.now();
    const isAffordable =
      this.#profileMs + this.#lastProfileMs <= MAX_PROFILE_SHARE * (start - this.#createdAt);
    if (!domain.createProfile || !(isAffordable || codeHash === state.best?.codeHash)) return undefined;
    const profile = await domain.createProfile(candidate, cancellation.evaluationSignal);
    this.#lastProfileMs = performance.now() - start;
    this.#profileMs += this.#lastProfileMs;
    return profile;
  }

  /** Returns no case if all have the same result, as with an evaluator that ignores the case ids. */
  async #findWorstCases(
    { candidate, codeHash }: ProgramNode,
    caseIds: readonly number[],
  ): Promise<CaseResult[]> {
    const { domain, cancellation } = this.search;
    const isolation = this.evaluations.getFeedbackMode(codeHash!);
    const role = getVisibleRole(domain.cases);
    const evaluateCase = async (
      id: number,
    ): Promise<{ id: number; result: EvaluationResult; fitness?: Fitness }> => {
      const { aggregate: result } = await domain.evaluate(
        candidate,
        { role, ids: [id] },
        cancellation.evaluationSignal,
        { isolation },
      );
      return { id, result, fitness: result.ok ? this.evaluations.assessResult(result).fitness : undefined };
    };
    const cases = (await Promise.all(caseIds.map(evaluateCase))).sort((a, b) =>
      compareFitness(a.fitness, b.fitness),
    );
    return cases
      .filter(({ fitness }) => compareFitness(fitness, cases.at(-1)!.fitness) < 0)
      .slice(0, MAX_WORST_CASES)
      .map(({ id, result }) => ({
        id,
        values: result.ok ? result.values : undefined,
        diagnostics: getDiagnostics(result),
      }));
  }
}

function estimateSeconds({ seconds = 0 }: { seconds?: number }): number {
  return Math.max(seconds, MIN_EVALUATION_SECONDS);
}
