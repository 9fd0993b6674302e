# The task description for the model. The tuner needs no model and changes only the seed's numeric literals.
statement: Drive a cart to its target quickly, and keep it there against the wind.
# The program to improve. It is never overwritten.
seed: seed.{{extension}}
# Scores a candidate. Higher is better, unless you add "direction: minimize".
evaluator: evaluator.{{extension}}
# The number of candidates to generate.
expansions: 100
# Case counts: rollout gives the model feedback, gate ranks candidates, test is held out for the final score.
split: { rollout: 2, gate: 6, test: 6 }
