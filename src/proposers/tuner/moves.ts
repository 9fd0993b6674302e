import type { Random } from "../../util/random.js";
import { isRepresentable, type NumericLiteral } from "./literals.js";
import {
  createParameterState,
  type LiteralChange,
  type ParameterState,
  type TunerMove,
  type TunerState,
} from "./state.js";

/** A literal's current value, with its search state. */
interface Axis {
  index: number;
  value: number;
  integer: boolean;
  range: NumericLiteral["range"];
  /** Its order of magnitude. */
  scale: number;
  step: number;
  weight: number;
  momentum: number;
}

/** Returns a function that samples moves from `values`. A higher `explorationLevel` gives larger moves. */
export function createMoveSampler(
  values: number[],
  literals: NumericLiteral[],
  tunerState: TunerState,
  random: Random,
): (explorationLevel: number) => TunerMove {
  const axes = createAxes(values, literals, tunerState.dials);
  const totalWeight = axes.reduce((sum, { weight }) => sum + weight, 0);
  const axesWithMomentum = axes.filter(({ momentum }) => momentum !== 0);
  const sampleSign = (): number => (random() < 0.5 ? -1 : 1);
  /** A factor between 1/limit and limit, uniform in its logarithm. */
  const sampleFactor = (limit: number): number => limit ** (2 * random() - 1);

  function getStep({ step, scale }: Axis): number {
    if (step === 0) return sampleSign() * 0.3 * scale;
    // A step this large has found no edge of its plateau, and may have skipped one.
    return Math.abs(step) > 30 * Math.max(scale, 1) ? sampleSign() * scale * sampleFactor(10) : step;
  }

  function sampleAxis(): Axis {
    let remainingWeight = random() * totalWeight;
    for (const axis of axes) {
      remainingWeight -= axis.weight;
      if (remainingWeight < 0) return axis;
    }
    return axes[0]!;
  }

  function sampleAxes(count: number): Axis[] {
    return [...new Set(Array.from({ length: count }, sampleAxis))];
  }

  /** Ignores the step size, which near a local optimum has shrunk to nothing. */
  function sampleJump({ value, scale }: Axis, explorationLevel: number): number {
    const sample = random();
    if (value !== 0 && sample < 0.05) return -value;
    if (value !== 0 && sample < 0.1) return -2 * value;
    if (value !== 0 && sample < 0.25) return value * (sampleFactor(10) - 1);
    return sampleSign() * scale * 0.5 * sampleFactor(5) * (1 + explorationLevel);
  }

  return (explorationLevel) => {
    const jumpProbability = Math.min(0.6, 0.08 + tunerState.stall / (20 * totalWeight + 20));
    if (random() < jumpProbability + explorationLevel / 8) {
      const jumpAxes = sampleAxes(random() < 0.6 ? 1 : 2 + Math.floor(2 * random()));
      return {
        kind: "leap",
        changes: jumpAxes.map((axis) => createChange(axis, sampleJump(axis, explorationLevel))),
      };
    }
    const sample = random();
    if (sample < 0.2 && axesWithMomentum.length > 1) {
      const stride = tunerState.stride * sampleFactor(2);
      const changes = axesWithMomentum.map((axis) => createChange(axis, axis.momentum * stride, 0));
      return { kind: "trail", changes: changes.filter(([, from, to]) => from !== to) };
    }
    if (sample > 0.9) {
      const group = sampleAxes(2 + Math.floor(3 * random()));
      return {
        kind: "group",
        changes: group.map((axis) => createChange(axis, sampleSign() * getStep(axis) * sampleFactor(2))),
      };
    }
    const axis = sampleAxis();
    return { kind: "step", changes: [createChange(axis, getStep(axis) * sampleFactor(1.5))] };
  };
}

function createAxes(values: number[], literals: NumericLiteral[], dials: ParameterState[]): Axis[] {
  const parametersByIndex = new Map(dials.map((parameter) => [parameter[0], parameter]));
  return literals.map((literal, index) => {
    // Array destructuring would allocate an iterator for each literal.
    const {
      1: step,
      2: weight,
      3: momentum,
    } = parametersByIndex.get(index) ?? createParameterState(literal, index);
    const value = values[index]!;
    return {
      index,
      value,
      integer: literal.integer,
      range: literal.range,
      scale: Math.abs(value) || 1,
      step,
      weight,
      momentum,
    };
  });
}

/** An integer changes by at least `minIntegerStep`. A float is rounded to the precision of `delta`. */
function createChange(
  { index, value, integer, range }: Axis,
  delta: number,
  minIntegerStep = 1,
): LiteralChange {
  const unbounded = integer
    ? value + Math.sign(delta) * Math.max(minIntegerStep, Math.round(Math.abs(delta)))
    : roundToTolerance(value + delta, Math.abs(delta) / 30);
  const to = range ? Math.min(Math.max(unbounded, range[0]), range[1]) : unbounded;
  return [index, value, isRepresentable(to, integer) ? to + 0 : value];
}

function roundToTolerance(value: number, tolerance: number): number {
  const digits = Math.floor(Math.log10(Math.abs(value))) - Math.floor(Math.log10(tolerance)) + 1;
  return Number(value.toPrecision(Math.min(15, Math.max(2, digits || 0))));
}
