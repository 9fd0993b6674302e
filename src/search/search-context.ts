import { setMaxListeners } from "node:events";
import type { RunConfig } from "../config/run-config.js";
import type { StopCause } from "../contract/request.js";
import type { Domain } from "../core/domain.js";
import type { Engine } from "../core/engine.js";
import type { SearchNode } from "../core/node.js";
import type { Proposer } from "../core/proposer.js";
import type { CandidateStore } from "../storage/candidates.js";
import type { LogLevel, RunRecord } from "../storage/records.js";
import type { TranscriptStore } from "../storage/transcripts.js";
import type { RunState } from "./state.js";
import type { SteeringController } from "./steering/controller.js";

/** The components and state of one execution of a run, from its start or resume to its exit. */
export interface SearchContext {
  config: RunConfig;
  /** A prune replaces it. */
  engine: Engine;
  /** The text of a node's candidate, for `createEngine`. */
  getSourceText(node: SearchNode): string;
  steering: SteeringController;
  proposer: Proposer;
  domain: Domain;
  candidates: CandidateStore;
  transcripts?: TranscriptStore;
  state: RunState;
  cancellation: CancellationController;
  /** Appends `record` to the journal, then applies it to `state`. */
  record(record: RunRecord): void;
  log(level: LogLevel, message: string): void;
  /** Resolves when the stream's reader has caught up enough for more records to be written. */
  waitForDrain(): Promise<void>;
}

export interface StopCommand {
  cause: StopCause;
  reason?: string;
  /** Leaves in-flight expansions for a resume instead of committing them as canceled nodes. */
  suspend?: boolean;
  /** Ends only proposals, so that the run still minimizes and verifies its result. It implies `suspend`. */
  finish?: boolean;
}

/** A run's abort signals. `proposalSignal` aborts no later than `evaluationSignal`, and that no later than `testSignal`. */
export class CancellationController {
  /** The first requested stop. One with `finish` is replaced by a later one without it. */
  stop: StopCommand | undefined;
  /** The first error that ended the run. */
  failure: { error: unknown } | undefined;
  readonly #testController = new AbortController();
  readonly #evaluationController = new AbortController();
  readonly #proposalController = new AbortController();
  readonly testSignal: AbortSignal = this.#testController.signal;
  readonly evaluationSignal: AbortSignal = this.#evaluationController.signal;
  readonly proposalSignal: AbortSignal = this.#proposalController.signal;

  constructor() {
    setMaxListeners(0, this.testSignal, this.evaluationSignal, this.proposalSignal);
  }

  requestStop(stop: StopCommand): void {
    if (this.stop?.finish && !stop.finish) this.stop = stop;
    this.stop ??= stop.finish ? { ...stop, reason: stop.reason ?? "finish", suspend: true } : stop;
    this.#proposalController.abort();
    if (stop.finish) return;
    this.#evaluationController.abort();
    if (this.stop.cause !== "budget" || stop.suspend) this.#testController.abort();
  }

  fail(error: unknown): void {
    this.failure ??= { error };
    for (const controller of [this.#proposalController, this.#evaluationController, this.#testController])
      controller.abort();
  }

  /** Proposals that have already arrived are still evaluated. */
  endProposals(): void {
    this.#proposalController.abort();
  }
}

type BudgetStopReason = "max_tokens" | "max_cents" | "max_seconds";
type GoalStopReason = "target_score" | "patience";
/** The limit that ended a search before its last expansion. */
export type LimitReason = BudgetStopReason | GoalStopReason;

export function getExhaustedBudget({
  config: { limits },
  state,
  cancellation,
}: Pick<SearchContext, "config" | "state" | "cancellation">): BudgetStopReason | undefined {
  if (state.usage.tokens >= limits.maxTokens) return "max_tokens";
  if (state.usage.cents >= limits.maxCents) return "max_cents";
  if (cancellation.proposalSignal.aborted && !cancellation.evaluationSignal.aborted) return "max_seconds";
  return undefined;
}

export function getReachedGoal({ config: { limits }, state }: SearchContext): GoalStopReason | undefined {
  if ((state.best?.fitness.score ?? -Infinity) >= limits.targetScore) return "target_score";
  if (state.plateau.nodesSinceBest >= limits.maxIterationsWithoutImprovement) return "patience";
  return undefined;
}

/** Ends proposals once the running time of all executions reaches `limits.maxSeconds`. */
export function startDeadlineTimer({ config, state, cancellation }: SearchContext): Disposable {
  const deadline = state.updatedAt - state.activeMs + config.limits.maxSeconds * 1000;
  let timer: NodeJS.Timeout | undefined;
  const checkDeadline = (): void => {
    const remainingMs = deadline - Date.now();
    // A timer can't wait longer than 2³¹ ms.
    if (remainingMs > 0) timer = setTimeout(checkDeadline, Math.min(remainingMs, 2 ** 30));
    else cancellation.endProposals();
  };
  checkDeadline();
  return { [Symbol.dispose]: () => clearTimeout(timer) };
}
