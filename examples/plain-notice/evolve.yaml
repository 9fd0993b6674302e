statement: >
  Rewrite this notice about a water shut-off so that a tenant who reads it once, in the lift, knows what
  will happen and what to do. The seed has every fact. Keep them all, and add none.
seed: seed.md
judge: { rubric: rubric.md, source: source.md, samples: 1, variance_threshold: 0.3 }
split: { rollout: 0, gate: 3, test: 3 }
