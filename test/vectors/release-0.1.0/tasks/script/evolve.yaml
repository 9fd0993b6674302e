statement: Return the number nearest to the goal.
seed: seed.js
evaluator: evaluator.js
direction: minimize
split: { rollout: 1, gate: 2, test: 2 }
