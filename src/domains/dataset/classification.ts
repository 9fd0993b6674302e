// Classification metrics, as scikit-learn defines them. With two classes, `predicted` has one value for each row.
// With more, `computeAuc` and `computeLogLoss` take one value for each row and class, row by row.

export interface Classes {
  /** The target's distinct values, ascending. */
  values: number[];
  /** With two classes, the one whose F1 is computed. */
  positive: number;
}

/** The distinct `values`, ascending. */
export function listDistinct(values: Iterable<number>): number[] {
  return [...new Set(values)].sort((a, b) => a - b);
}

export function getDefaultPositive(values: number[]): number {
  return values.includes(1) ? 1 : values.at(-1)!;
}

export function roundHalfEven(value: number): number {
  return Math.abs(value % 1) === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

/** With more than two classes, the mean one-vs-rest AUC of those in `truth`. NaN if `truth` has one class. */
export function computeAuc(predicted: Float64Array, truth: Float64Array, { values }: Classes): number {
  const scored = values.length === 2 ? values.slice(1) : values;
  const areas = scored.flatMap((label, column) => {
    // The positives fill the start of `scores`, and the negatives its end.
    const scores = new Float64Array(truth.length);
    let [positiveCount, negativeStart] = [0, truth.length];
    for (let row = 0; row < truth.length; row++)
      scores[truth[row] === label ? positiveCount++ : --negativeStart] =
        predicted[row * scored.length + column]!;
    if (positiveCount === 0) return [];
    return computeWinFraction(
      scores.subarray(0, positiveCount).sort(),
      scores.subarray(positiveCount).sort(),
    );
  });
  return areas.reduce((sum, area) => sum + area, 0) / areas.length;
}

/** The fraction of pairs in which the positive is greater, with a tie as half. Both arrays are ascending. */
function computeWinFraction(positives: Float64Array, negatives: Float64Array): number {
  let [lowerCount, notHigherCount, winCount] = [0, 0, 0];
  for (const score of positives) {
    while (negatives[lowerCount]! < score) lowerCount++;
    while (negatives[notHigherCount]! <= score) notHigherCount++;
    winCount += (lowerCount + notHigherCount) / 2;
  }
  return winCount / (positives.length * negatives.length);
}

export function computeLogLoss(predicted: Float64Array, truth: Float64Array, { values }: Classes): number {
  const columns = new Map(values.map((label, column) => [label, column]));
  const total = truth.reduce((sum, label, row) => {
    const column = columns.get(label)!;
    const probability =
      values.length > 2
        ? predicted[row * values.length + column]!
        : column === 1
          ? predicted[row]!
          : 1 - predicted[row]!;
    return sum - Math.log(Math.min(Math.max(probability, Number.EPSILON), 1 - Number.EPSILON));
  }, 0);
  return total / truth.length;
}

/** With more than two classes, the mean F1 of the true and the predicted labels. */
export function computeF1(predicted: Float64Array, truth: Float64Array, classes: Classes): number {
  const counts = new Map<number, { hits: number; occurrences: number }>();
  const getCounts = (label: number): { hits: number; occurrences: number } =>
    counts.getOrInsertComputed(label, () => ({ hits: 0, occurrences: 0 }));
  for (const [row, label] of truth.entries()) {
    const predictedLabel = roundHalfEven(predicted[row]!);
    getCounts(label).occurrences++;
    getCounts(predictedLabel).occurrences++;
    if (predictedLabel === label) getCounts(label).hits++;
  }
  const scored = classes.values.length > 2 ? [...counts.values()] : [getCounts(classes.positive)];
  return (
    scored.reduce((sum, { hits, occurrences }) => sum + (hits && (2 * hits) / occurrences), 0) / scored.length
  );
}
