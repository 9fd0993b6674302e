# The task description for the model. The tuner needs no model and changes only the seed's numeric literals.
statement: Turn a mark from 0 to 100 into a letter. A starts at 90, B at 80, C at 70 and D at 60; the rest is F.
# The file to improve. Each candidate replaces it in a copy of this directory.
seed: grades.mts
# The score is the fraction of the tests that pass.
tests:
  command: node --test # run with no shell and no network
  frozen: [test] # paths that a candidate cannot modify
# The number of candidates to generate.
expansions: 40
# Test groups: rollout gives the model feedback, gate ranks candidates, test is held out for the final score.
split: { rollout: 1, gate: 4, test: 2 }
