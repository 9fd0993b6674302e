// Return one number for each test row, in order. This is an average in which similar rounds count for more.
export function trainAndPredict(trainRows, testRows) {
  return testRows.map((row) => {
    let [sum, weights] = [0, 0];
    for (const known of trainRows) {
      const distance = Math.hypot(0.1 * (row.km - known.km), 0.1 * (row.stops - known.stops));
      const weight = 1 / (1 + distance) ** 1.5;
      sum += weight * known.minutes;
      weights += weight;
    }
    return sum / weights;
  });
}
