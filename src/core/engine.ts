import type { Random } from "../util/random.js";
import type { ParentSelection, SearchNode } from "./node.js";

/** The insertion of a node into a cell of an island's grid, as `inserted` and `migrated` events report it. */
export interface CellPlacement {
  node: number;
  island: number;
  /** The bins on the first two feature dimensions, whatever their names. */
  complexityBin: number;
  diversityBin: number;
  /** Set for a migration. */
  fromIsland?: number;
}

/**
 * Selects parents. An engine does no I/O: its state is a function of its `dispatch` and `add` calls.
 * It may extend `ParentSelection` with its own JSON fields, which are journaled and passed back to it.
 */
export interface Engine<Selection extends ParentSelection = ParentSelection> {
  /** Must not change the engine's state. `iteration` starts at 1. */
  select(iteration: number, random: Random): Selection;
  /** Like `select`, for a parent that was drawn from a Pareto front. The default selection is `{ parent }`. */
  selectWithParent?(iteration: number, parent: number): Selection;
  /** Called when an expansion of `selection` starts. A tree engine returns the parent's visit count. */
  dispatch?(selection: Selection): number;
  /** For a valid child, before `add`. The result is journaled as its `coordinates`, so a replay need not read its source. */
  computeCoordinates?(node: SearchNode): number[];
  /** Called in index order, starting with the seed. A node with `isPruned` must never be selected. */
  add(node: SearchNode & { selection?: Selection }): CellPlacement[];
  /** Returns an error message, which invalidates the candidate, if `values` lacks a required metric. */
  validateMetrics?(values: Record<string, number>, seedValues: Record<string, number>): string | undefined;
}

/** Repeats a recorded `dispatch` or `add` call. */
export function replayStep(engine: Engine, step: ParentSelection | SearchNode): void {
  if ("index" in step) engine.add(step);
  else engine.dispatch?.(step);
}
