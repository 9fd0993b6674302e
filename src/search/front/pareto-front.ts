import type { FrontChange, FrontPoint } from "../../contract/front.js";
import type { ScoreMetric } from "../../contract/request.js";
import type { ValidNode } from "../../core/node.js";
import { sortFront } from "../../core/objectives.js";
import type { MetricValues } from "../../domains/scorecard.js";
import type { Random } from "../../util/random.js";

interface Member {
  point: FrontPoint;
  /** The objectives' values, negated where lower is better. */
  vector: number[];
}

/** The nodes that no other node dominates. It is a fold over `FrontChange`s, and each operation is O(its size). */
export class ParetoFront {
  #members: Member[] = [];

  constructor(readonly objectives: ScoreMetric[]) {}

  /** In the order in which they joined. */
  get points(): FrontPoint[] {
    return this.#members.map(({ point }) => point);
  }

  getSortedPoints(): FrontPoint[] {
    return sortFront(this.objectives, this.points);
  }

  /** Whether `values` beats each point in at least one objective. */
  admits(values: MetricValues): boolean {
    const vector = this.#toVector(values);
    return !this.#members.some((member) => isAtLeast(member.vector, vector));
  }

  /** Returns the change that adds `node`, without applying it, or undefined if the front does not admit it. */
  planInsertion({ index: nodeIndex, codeHash, values }: ValidNode): FrontChange | undefined {
    if (!this.admits(values)) return undefined;
    const vector = this.#toVector(values);
    const dominated = this.#members.filter((member) => isAtLeast(vector, member.vector));
    const objectiveValues = Object.fromEntries(this.objectives.map(({ name }) => [name, values[name]!]));
    return {
      added: { nodeIndex, codeHash, values: objectiveValues },
      removedIndexes: dominated.map(({ point }) => point.nodeIndex),
    };
  }

  applyChange({ added, removedIndexes }: FrontChange): void {
    this.removeNodes(removedIndexes);
    this.#members.push({ point: added, vector: this.#toVector(added.values) });
  }

  removeNodes(nodeIndexes: number[]): void {
    if (nodeIndexes.length === 0) return;
    const removed = new Set(nodeIndexes);
    this.#members = this.#members.filter(({ point }) => !removed.has(point.nodeIndex));
  }

  /** Returns the point nearest to a random value of a random objective, so a crowded region is not drawn more often. */
  drawPoint(random: Random): FrontPoint | undefined {
    const axis = Math.floor(random() * this.objectives.length);
    let [low, high] = [Infinity, -Infinity];
    for (const { vector } of this.#members) {
      low = Math.min(low, vector[axis]!);
      high = Math.max(high, vector[axis]!);
    }
    const target = low + random() * (high - low);
    let [nearest, minDistance, tieCount] = [undefined as FrontPoint | undefined, Infinity, 0];
    for (const { point, vector } of this.#members) {
      const distance = Math.abs(vector[axis]! - target);
      if (distance < minDistance) [minDistance, tieCount] = [distance, 0];
      if (distance === minDistance && random() * ++tieCount < 1) nearest = point;
    }
    return nearest;
  }

  #toVector(values: MetricValues): number[] {
    return this.objectives.map(({ name, direction }) => (direction === "maximize" ? 1 : -1) * values[name]!);
  }
}

function isAtLeast(a: number[], b: number[]): boolean {
  for (let axis = 0; axis < a.length; axis++) if (a[axis]! < b[axis]!) return false;
  return true;
}
