import { compareFitness, type Fitness, type SearchNode } from "../../core/node.js";
import type { NumericLiteral } from "./literals.js";

/** The search state of one literal. It is a tuple because every node stores a list of them. */
export type ParameterState = [
  literal: number,
  /** The next step, with its direction. */
  step: number,
  /** Its share of the proposals, relative to the others. */
  weight: number,
  /** The decaying sum of its successful steps. */
  momentum: number,
  /** 1 once it has been seen to change the score. */
  affectsScore: 0 | 1,
];

export interface TunerState {
  /** The states of the literals that have been changed, most recent last. Journals store these field names. */
  dials: ParameterState[];
  /** The length of a momentum move, as a multiple of the momentum. */
  stride: number;
  /** The number of proposals since the last improvement. */
  stall: number;
}

export type LiteralChange = [literal: number, from: number, to: number];

export interface TunerMove {
  /** Stored in journals. "trail" follows the momentum, and "leap" is a random jump. */
  kind: "step" | "trail" | "group" | "leap";
  changes: LiteralChange[];
}

type MoveOutcome = "better" | "same" | "worse" | "broken";

/** Bounds the size of a memo. */
const MAX_TRACKED_PARAMETERS = 128;
const MIN_WEIGHT = 0.005;

/** Continue after a gain; reverse and shrink after a loss; reverse and grow to leave a plateau. */
const STEP_FACTOR: Record<MoveOutcome, number> = { better: 2, same: -2.5, worse: -0.55, broken: -0.5 };
const STRIDE_FACTOR: Record<MoveOutcome, number> = { better: 1.3, same: 1.3, worse: 0.85, broken: 0.7 };

function updateTunerState(
  tunerState: TunerState,
  move: TunerMove,
  outcome: MoveOutcome,
  literals: NumericLiteral[],
): void {
  tunerState.stall = outcome === "better" ? 0 : tunerState.stall + 1;
  if (move.kind === "trail")
    tunerState.stride = roundSignificant(
      Math.min(4, Math.max(0.2, tunerState.stride * STRIDE_FACTOR[outcome])),
    );
  if (outcome === "better") decayMomentum(tunerState);

  const isSingleChange = move.changes.length === 1;
  for (const [index, from, to] of move.changes) {
    const position = tunerState.dials.findIndex((parameter) => parameter[0] === index);
    let [, step, weight, momentum, affectsScore] =
      position < 0 ? createParameterState(literals[index]!, index) : tunerState.dials.splice(position, 1)[0]!;
    if (outcome === "better" && (isSingleChange || affectsScore))
      momentum = roundSignificant(momentum + to - from);
    if (move.kind === "step" || (move.kind === "leap" && outcome === "better"))
      step = roundSignificant((to - from) * STEP_FACTOR[outcome]);
    if (isSingleChange) {
      if (outcome === "better" || outcome === "worse") affectsScore = 1;
      weight = roundSignificant(Math.max(MIN_WEIGHT, updateWeight(weight, outcome, affectsScore, move)));
    }
    tunerState.dials.push([index, step, weight, momentum, affectsScore]);
  }
  tunerState.dials = tunerState.dials.slice(-MAX_TRACKED_PARAMETERS);
}

/** Indices and the integers 0, 1 and 2 start with a low weight, since they are usually structural. */
export function createParameterState(
  { value, integer, subscript }: NumericLiteral,
  index: number,
): ParameterState {
  const weight = !integer ? 1 : subscript ? 0.05 : Math.abs(value) <= 2 ? 0.25 : 1;
  return [index, 0, weight, 0, 0];
}

function updateWeight(
  weight: number,
  outcome: MoveOutcome,
  affectsScore: number,
  { kind }: TunerMove,
): number {
  if (outcome === "better") return (weight + 3) / 2;
  if (outcome === "worse") return weight + (0.7 - weight) / 4;
  // A literal that affects the score may still have a plateau or a bound.
  if (affectsScore) return kind === "step" ? weight * 0.8 : weight;
  return weight * (outcome === "same" ? 0.5 : 0.2);
}

/** Momentum spans a few gains for each effective literal, so that oscillations cancel out. */
function decayMomentum(tunerState: TunerState): void {
  const decayFactor = 1 - 1 / (2 + 2 * tunerState.dials.filter((parameter) => parameter[4]).length);
  tunerState.dials = tunerState.dials.map((parameter) =>
    parameter[3]
      ? (parameter.with(3, roundSignificant(parameter[3] * decayFactor)) as ParameterState)
      : parameter,
  );
}

function roundSignificant(value: number): number {
  return Number(value.toPrecision(3));
}

export interface TunerMemo extends TunerState, TunerMove {
  /** Hashes of the literal values of this node and of its parent. */
  tuned: [own: number, parent: number];
  /** The parent's fitness. */
  base?: Fitness;
  /** The number of the parent's children whose outcomes this state includes. */
  seen: number;
}

/** Bounds the time of a proposal. */
const MAX_LOOKBACK = 256;

/** Restores the state from the latest memo, and applies the outcomes that were committed after it. */
export function restoreTunerState(
  parent: SearchNode,
  siblings: readonly SearchNode[],
  literals: NumericLiteral[],
): TunerState {
  const latestChild = getRecentChildren(siblings).findLast(getTunerMemo);
  const memo = getTunerMemo(latestChild ?? parent);
  const unprocessedNodes = latestChild
    ? siblings.slice(Math.max(memo!.seen, siblings.length - MAX_LOOKBACK))
    : [parent];
  const { dials = [], stride = 1, stall = 0 } = memo ?? {};
  const tunerState = { dials: [...dials], stride, stall };
  for (const node of unprocessedNodes) {
    const move = getTunerMemo(node);
    if (move) updateTunerState(tunerState, move, classifyMoveOutcome(node, move), literals);
  }
  return tunerState;
}

export function getRecentChildren(siblings: readonly SearchNode[]): SearchNode[] {
  return siblings.slice(-MAX_LOOKBACK);
}

/** Returns undefined for the seed and for the nodes of other proposers. */
export function getTunerMemo({ memo }: SearchNode): TunerMemo | undefined {
  return (memo as Partial<TunerMemo> | null | undefined)?.tuned ? (memo as TunerMemo) : undefined;
}

export function classifyMoveOutcome({ fitness }: SearchNode, { base }: TunerMemo): MoveOutcome {
  const order = compareFitness(fitness, base);
  if (order === 0) return "same";
  if (!fitness) return "broken";
  return order > 0 ? "better" : "worse";
}
