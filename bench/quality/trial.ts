import type { CompleteChat, Cost } from "./meter.js";
import type { QualityTask } from "./tasks.js";

/** One search, with one call in flight. */
export interface QualityTrial {
  task: QualityTask;
  seed: number;
  /** A search that misses the target ends once it has used both amounts. */
  budget: Cost;
  completeChat: CompleteChat;
}

/** The cost at which the search reached the target, or else gave up. */
export interface TrialResult extends Cost {
  hasReachedTarget: boolean;
}

export interface Searcher {
  /** A peer's name and version. Results are cached only if it is set. */
  version?: string;
  search(trial: QualityTrial): Promise<TrialResult>;
}

export function isBudgetExhausted({ budget }: QualityTrial, { calls, tokens }: Cost): boolean {
  return calls >= budget.calls && tokens >= budget.tokens;
}
