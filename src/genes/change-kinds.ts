import {
  countOutcome,
  type GeneText,
  getSuccessRate,
  getUseCount,
  LEARNED_STRATEGY_PREFIX,
  type OutcomeCounts,
  toGeneText,
} from "./gene.js";
import { INVALID_PARENT_MASK, PHASES, type SignalMask } from "./signals.js";

/** Common techniques, each with a pattern for how models describe it. Gene logs store the names. */
const TECHNIQUES: [name: string, pattern: RegExp][] = Object.entries({
  caching: "cach(?:e|ing)|memoi[sz]",
  precomputation: "pre-?(?:comput|calculat)|look-?up table",
  vectorisation: "vectori[sz]|simd|broadcasting",
  "incremental updates": "incremental|delta (?:eval|updat)",
  "early stopping": "early[ -](?:exit|stop|return|terminat)|(?:exit|stop|return)\\w* early|short-circuit",
  pruning: "prun(?:e|ing)|branch[ -]and[ -]bound",
  "hash tables": "hash[ -]?(?:map|table|set)",
  "a priority queue": "heap|priority queue",
  "a spatial index": "k-?d[ -]?tree|spatial (?:index|hash|grid)|quadtree",
  "binary search": "binary search|bisect",
  "dynamic programming": "dynamic programming",
  "divide and conquer": "divide[ -]and[ -]conquer",
  "bitwise operations": "bit-?(?:wise|mask|set)",
  "loop unrolling": "unroll",
  batching: "batch(?:ing|ed|es)",
  "parallel work": "paralleli[sz]|multi-?(?:thread|process)",
  sorting: "(?:pre-?)?sort",
  "a greedy rule": "greed",
  "look-ahead": "look-?ahead|beam search",
  backtracking: "backtrack",
  "tie-breaking": "tie-?break|break\\w* ties",
  "local search": "local (?:search|refine|optimi)|hill[ -]climb|[23]-opt|or-opt",
  "simulated annealing": "anneal",
  "tabu search": "tabu",
  "a population of solutions": "genetic|evolutionary|differential evolution|particle swarm|cma-es",
  restarts: "restart|multi-?start|basin[ -]?hopping",
  "random perturbation": "perturb|jitter",
  "a numerical optimiser": "slsqp|(?:l-)?bfgs|nelder|gradient descent|newton",
  "linear programming": "(?:linear|integer) program|linprog",
  symmetry: "symmetr",
  "a better initialisation": "initiali[sz]ation|initial (?:guess|layout|solution|placement)|warm[ -]start",
  "step size": "step[ -]size|learning[ -]rate",
  iterations: "iterations|epochs",
  momentum: "momentum",
  regularisation: "regulari[sz]|lasso|weight decay|dropout",
  normalisation: "normali[sz]|standardi[sz]|feature scaling",
  "derived features": "feature engineering|(?:interaction|polynomial|derived|engineered) (?:feature|term)",
  "feature selection": "feature selection",
  "a log transform": "log[ -]?transform",
  "an ensemble": "ensembl|bagging|stacking|random forest",
  "gradient boosting": "(?:gradient[ -]?|xg|cat)boost|lightgbm",
  "cross-validation": "cross[ -]?validat",
  imputation: "imput|missing values",
  "outlier handling": "outlier|winsori",
  smoothing: "smoothing|moving average",
  clipping: "clamp|clip(?:s|ped|ping)?\\b",
  "edge-case handling": "(?:edge|corner)[ -]case|bounds? check|empty input|division by zero|off[ -]by[ -]one",
  "worked examples": "few-shot|worked example",
}).map(([name, pattern]) => [name, new RegExp(`\\b(?:${pattern})`, "i")]);

// A kind of change is a proposal's summary without anything specific to one program: "Memoized
// `dist()` in the inner loop" and "Add an LRU cache for distances" are both "use caching".

const ACTIONS = Object.entries({
  remove: "remov|drop|delet|eliminat|disabl",
  increase: "increas|rais|doubl|enlarg|widen|extend|strengthen",
  reduce: "reduc|decreas|lower|halv|shrink|shrank|weaken",
  tune: "tun[ei]|adjust|tweak|chang|updat|modif|set",
  fix: "fix|correct|repair|handl|guard",
  use: "us[ei]|add|introduc|implement|appl[yi]|switch|replac|swap|adopt|employ|tr[yi]|includ|incorporat",
}).map(([action, verbs]): [string, RegExp] => [
  action,
  new RegExp(`^(?:${verbs})(?:e|s|es|ed|ped|ing|ping)?$`),
]);

/** The kinds that consist only of a built-in action and technique. */
export const COMMON_KINDS = ACTIONS.flatMap(([action]) => TECHNIQUES.map(([name]) => `${action} ${name}`));

/** Words that do not identify a kind of change. */
const STOP_WORDS = new Set(
  `i we ve ll have has had a an the this that these those its it their of in on at by to from for with into and or as
  is are was were be been now also just more some all each every new another other one two better best slightly small
  improve improved improves improving optimize optimized optimise make made here version code program function solution
  approach algorithm implementation score performance value values number numbers change changes idea first line`.split(
    /\s+/,
  ),
);
/** The text after this gives a reason, or describes the previous version. */
const CLAUSE_BOUNDARY =
  /\b(?:so that|so as|in order to|because|which|instead of|rather than|in place of)\b|[,;]|\.\s/i;
const REPLACEMENT = /\b(?:replac|switch|swap)\w* (?:.*? )?(?:with|to|by|for) /i;
const QUOTED = /`[^`]*`?|"[^"]*"|(?<!\w)'[^']*'|\([^)]*\)?|\[[^\]]*\]?|\{[^}]*\}?/g;

/** Returns a few lowercase words, or undefined if `summary` names no change. Free words exclude `seedWords`. */
export function classifyChange(summary: string, seedWords: Set<string>): string | undefined {
  const clause = summary.replace(QUOTED, "§").split(CLAUSE_BOUNDARY, 1)[0]!;
  const replacement = REPLACEMENT.exec(clause);
  const description = replacement ? `use ${clause.slice(replacement.index + replacement[0].length)}` : clause;
  const words = extractPlainWords(description).filter((word) => !STOP_WORDS.has(word) || findAction(word));
  const action = findAction(words[0] ?? "");
  const technique = findFirstTechnique(description);
  if (technique) return `${action ?? "use"} ${technique}`;

  // The text after "to" or "for" is the purpose.
  const freeWords = extractPlainWords(description.split(/ (?:to|for) /, 1)[0]!).filter(
    (word) => word.length > 2 && !STOP_WORDS.has(word) && !findAction(word) && !seedWords.has(word),
  );
  const kind = [...(action ? [action] : []), ...freeWords].slice(0, 3);
  return kind.length > 1 ? kind.join(" ") : undefined;
}

/** Returns the words in `code`, splitting identifiers into their parts. */
export function extractCodeWords(code: string): Set<string> {
  return new Set(code.match(/[A-Z]?[a-z]+|[A-Z]+(?![a-z])/g)?.map((word) => word.toLowerCase()));
}

/** Omits numbers, identifiers, paths and, after the first word, proper names. */
function extractPlainWords(text: string): string[] {
  const wordPattern = /^[a-z]{1,20}(?:-[a-z]{1,20})?$/;
  return text
    .trim()
    .replace(/^[A-Z](?![A-Z])/, (letter) => letter.toLowerCase())
    .replace(/[.!]$/, "")
    .split(/\s+/)
    .filter((word) => wordPattern.test(word));
}

function findAction(word: string): string | undefined {
  return ACTIONS.find(([, pattern]) => pattern.test(word))?.[0];
}

function findFirstTechnique(text: string): string | undefined {
  const matches = TECHNIQUES.map(([name, pattern]) => ({ name, index: text.search(pattern) })).filter(
    ({ index }) => index >= 0,
  );
  return matches.sort((a, b) => a.index - b.index)[0]?.name;
}

const MIN_ATTEMPTS = 3;
const MIN_SUCCESS_RATE = 0.6;

/** Statistics by the id of each kind's gene. `repairCount` counts successes on an invalid parent. */
export type ChangeKindStats = Map<string, OutcomeCounts & { repairCount: number }>;

/** Counts an attempt of `kind`. Returns a gene for it while its success rate exceeds `MIN_SUCCESS_RATE`. */
export function recordChangeKind(
  kinds: ChangeKindStats,
  kind: string,
  signals: SignalMask,
  success: boolean,
): GeneText | undefined {
  const id = toLearnedGeneId(kind);
  const counts = kinds.getOrInsert(id, { successes: 0, failures: 0, repairCount: 0 });
  countOutcome(counts, success);
  if (success && signals & INVALID_PARENT_MASK) counts.repairCount++;
  if (getUseCount(counts) < MIN_ATTEMPTS || getSuccessRate(counts) <= MIN_SUCCESS_RATE) return undefined;

  // A change that usually succeeds is low-risk, so its category is never "innovate".
  const isRepair = counts.repairCount > counts.successes / 2;
  return toGeneText({
    id,
    category: isRepair ? "repair" : "optimize",
    signals_match: isRepair ? ["invalid_parent"] : PHASES,
    strategy: [`${LEARNED_STRATEGY_PREFIX} ${kind}.`],
  });
}

/** The singular and the plural of a kind have the same id. */
export function toLearnedGeneId(kind: string): string {
  return `learned-${kind.replace(/(?<=\w{2}[^s])s\b/g, "").replace(/\W+/g, "-")}`;
}
