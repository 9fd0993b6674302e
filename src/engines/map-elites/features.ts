import { computeJaccardDistance, type TokenSet } from "../../util/tokens.js";

export const BUILT_IN_DIMENSIONS = ["complexity", "diversity"];

/** The inputs that determine a program's cell. */
export interface ProgramFeatures {
  /** The first call may read the program's source. */
  measureSource(): { length: number; tokens: TokenSet };
  /** A metric overrides the built-in dimension of the same name. */
  metrics: Record<string, number>;
}

const MAX_REFERENCE_PROGRAMS = 8;
const MAX_SAMPLES = 128;
/** The initial samples of the built-in axes. The run's own samples gradually replace them. */
const INITIAL_LENGTH_RATIOS = [0.5, 0.7, 0.85, 0.95, 1.05, 1.2, 1.4, 2];
const INITIAL_DISTANCES = [0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7];

/** Assigns each program a cell, once, independently of its score and island. */
export class FeatureGrid {
  readonly #axes: Axis[];
  /** The most recent programs; initially only the seed. */
  readonly #references: ProgramFeatures[];

  constructor(binCount: number, dimensions: string[], seed: ProgramFeatures) {
    this.#references = [seed];
    this.#axes = dimensions.map((name) => {
      // A seed that fails has no metrics.
      if (Object.hasOwn(seed.metrics, name) || !BUILT_IN_DIMENSIONS.includes(name))
        return new Axis(binCount, [], ({ metrics }) => metrics[name]!);
      return name === "complexity"
        ? new Axis(
            binCount,
            INITIAL_LENGTH_RATIOS,
            (program) => program.measureSource().length / Math.max(1, seed.measureSource().length),
          )
        : new Axis(binCount, INITIAL_DISTANCES, (program) => this.#measureNovelty(program));
    });
  }

  /** Returns one value per dimension, without changing the grid. */
  computeCoordinates(program: ProgramFeatures): number[] {
    return this.#axes.map((axis) => axis.getValue(program));
  }

  /** Returns one bin per dimension. */
  assignCell(program: ProgramFeatures, coordinates = this.computeCoordinates(program)): number[] {
    if (this.#references.push(program) > MAX_REFERENCE_PROGRAMS) this.#references.shift();
    return this.#axes.map((axis, index) => axis.assignBin(coordinates[index]!));
  }

  #measureNovelty(program: ProgramFeatures): number {
    const { tokens } = program.measureSource();
    const distances = this.#references.map((other) =>
      computeJaccardDistance(tokens, other.measureSource().tokens),
    );
    return distances.reduce((sum, distance) => sum + distance) / distances.length;
  }
}

/**
 * Bins a value by its rank in a bounded, uniform sample of the run. Fixed bin edges would put all programs
 * in one bin if they are much longer than the seed, or nearly identical.
 */
class Axis {
  #samples: number[];
  #count = 0;
  #stride = 1;

  constructor(
    private readonly binCount: number,
    initialSamples: number[],
    readonly getValue: (program: ProgramFeatures) => number,
  ) {
    this.#samples = [...initialSamples];
  }

  assignBin(value: number): number {
    // The value counts as a tie with itself, which keeps the rank inside (0, 1).
    let lowerCount = 0.5;
    for (const sample of this.#samples) lowerCount += sample < value ? 1 : sample === value ? 0.5 : 0;
    const rank = lowerCount / (this.#samples.length + 1);
    this.#recordSample(value);
    return Math.floor(rank * this.binCount);
  }

  #recordSample(value: number): void {
    if (this.#count++ % this.#stride !== 0) return;
    if (this.#samples.push(value) < MAX_SAMPLES) return;
    this.#samples = this.#samples.filter((_, index) => index % 2 === 0);
    this.#stride *= 2;
  }
}
