import { createRandom, type Random } from "../../src/util/random.js";
import type { ModelResponder } from "../model.js";

const EFFECTIVE_STRATEGY_COUNT = 2;
const [EFFECTIVE_SUCCESS_RATE, INEFFECTIVE_SUCCESS_RATE] = [0.7, 0.05];
/** The probability that the model follows a gene. Otherwise it selects a random strategy, as it does with no gene. */
const COMPLIANCE_RATE = 0.8;
/** The fraction of unsuccessful changes that raise an error. */
const BROKEN_RATIO = 0.15;

export interface SimulatedStrategy {
  /** Matches the steps of a gene that names this strategy. */
  pattern: RegExp;
  summaries: string[];
}

/** The first seven are those of bundled genes. The others can reach a library only by being learned. */
const STRATEGIES: SimulatedStrategy[] = [
  createStrategy(/loses most|worst/, "Rework the worst cases in `solve`.", "Special-case the worst inputs."),
  createStrategy(/constant/, "Tune the constants.", "Changed constant K from 3 to 5."),
  createStrategy(
    /repeated|redundant/,
    "Remove redundant work from the loop.",
    "Dropped repeated passes over xs.",
  ),
  createStrategy(/family/, "Switch to another family of methods.", "Use a different family of algorithms."),
  createStrategy(
    /other variables|representation/,
    "Change the representation.",
    "Use a sparse representation.",
  ),
  createStrategy(/opposite|assumption/, "Drop the ordering assumption.", "Removed an assumption about size."),
  createStrategy(/second stage|two-stage/, "Add a two-stage refinement.", "Use two-stage construction."),
  createStrategy(/caching/, "Memoize `dist()` in the inner loop.", "Added an LRU cache for partial results."),
  createStrategy(
    /vectorisation/,
    "Vectorize the distance computation.",
    "Replace the loop with a vectorised one.",
  ),
  createStrategy(/restarts/, "Add 5 random restarts.", "Use multi-start to escape poor optima."),
  createStrategy(/annealing/, "Replace the descent with simulated annealing.", "Anneal the acceptance rule."),
  createStrategy(/pruning/, "Prune hopeless branches.", "Introduce branch-and-bound."),
  createStrategy(/sorting/, "Sort the items by size first.", "Presort the input, largest first."),
  createStrategy(/look-ahead/, "Add a one-step lookahead.", "Use beam search of width 4."),
  createStrategy(/smoothing/, "Apply smoothing to the estimates.", "Use a moving average of 3."),
  createStrategy(/momentum/, "Add momentum to the updates.", "Use Nesterov momentum (0.9)."),
];

/** Returns the strategies that are effective on the task of `seed`. */
export function getEffectiveStrategies(seed: number): SimulatedStrategy[] {
  const random = createRandom("working tactics", seed);
  const remaining = [...STRATEGIES];
  return Array.from(
    { length: EFFECTIVE_STRATEGY_COUNT },
    () => remaining.splice(Math.floor(random() * remaining.length), 1)[0]!,
  );
}

export function findStrategy(steps: string): SimulatedStrategy | undefined {
  return STRATEGIES.find(({ pattern }) => pattern.test(steps));
}

/** A program is its own score. The serial number keeps it from being a duplicate. */
export function formatScoreProgram(score: number, serial = 0, isBroken = false): string {
  return `export const score = ${score}${isBroken ? " + missing" : ""}; // ${serial}\n`;
}

/** A strategy that succeeds adds 1 to the score. The model sees no result, and learns nothing itself. */
export function createStrategyModel(seed: number, run: number): ModelResponder {
  const effectiveStrategies = getEffectiveStrategies(seed);
  return (serial, body) => {
    const prompt: string = JSON.parse(body()).messages.at(-1).content;
    const steps = /^# A tactic.*((?:\n- .*)+)/m.exec(prompt)?.[1] ?? "";
    const score = /score = (-?[\d.]+)/.exec(prompt)?.[1];
    // A refinement request gets the same steps, so it costs a call and changes nothing.
    if (score === undefined) return steps;
    const formatResponse = (summary: string, gain: number, isBroken = false): string =>
      `${summary}\n\`\`\`js\n${formatScoreProgram(Number(score) + gain, serial, isBroken)}\`\`\``;
    if (prompt.includes(" + missing")) return formatResponse("Drop a stray name.", 0);

    const random = createRandom("tactical model", seed, run, serial);
    const chosen = (random() < COMPLIANCE_RATE && findStrategy(steps)) || pickRandom(STRATEGIES, random);
    const summary = pickRandom(chosen.summaries, random);
    const succeeds =
      random() < (effectiveStrategies.includes(chosen) ? EFFECTIVE_SUCCESS_RATE : INEFFECTIVE_SUCCESS_RATE);
    return succeeds ? formatResponse(summary, 1) : formatResponse(summary, -2, random() < BROKEN_RATIO);
  };
}

function createStrategy(pattern: RegExp, ...summaries: string[]): SimulatedStrategy {
  return { pattern, summaries };
}

function pickRandom<Item>(items: Item[], random: Random): Item {
  return items[Math.floor(random() * items.length)]!;
}
