type Round = { km: number; stops: number };
type Timed = Round & { minutes: number };

// Return one number for each test row, in order. This is an inverse-distance weighted mean.
export function trainAndPredict(trainRows: Timed[], testRows: Round[]): number[] {
  return testRows.map((row) => {
    let [sum, weights] = [0, 0];
    for (const sample of trainRows) {
      const distance = Math.hypot(0.1 * (row.km - sample.km), 0.1 * (row.stops - sample.stops));
      const weight = 1 / (1 + distance) ** 1.5;
      sum += weight * sample.minutes;
      weights += weight;
    }
    return sum / weights;
  });
}
