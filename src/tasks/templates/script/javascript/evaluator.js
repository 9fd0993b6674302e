// Export force(gap, speed): the force to apply to a cart that is `gap` meters before its target and moves at
// `speed` m/s. The force is clamped to [-10, 10]. The score is the mean of 1 / (1 + |gap|) over 5 seconds.

// The model's prompt includes the comment above, but no code from this file.
const STEPS = 50;
const STEP_SECONDS = 0.1;

// `cases` are integer ids. Derive a different problem instance from each.
export default function evaluate(candidate, cases) {
  const scores = cases.map((id) => simulate(candidate, 2 + (id % 7), (id % 5) - 2));
  const score = scores.reduce((sum, value) => sum + value) / cases.length;
  // `error` is sent to the model as feedback, even if the result is valid.
  return { valid: true, metrics: { score }, error: `By case: ${scores.map((value) => value.toFixed(2))}` };
}

function simulate(candidate, distance, wind) {
  let [gap, speed, proximity] = [distance, 0, 0];
  for (let step = 0; step < STEPS; step++) {
    const force = Math.max(-10, Math.min(10, candidate.force(gap, speed)));
    speed += (force + wind) * STEP_SECONDS;
    gap -= speed * STEP_SECONDS;
    proximity += 1 / (1 + Math.abs(gap));
  }
  return proximity / STEPS;
}
