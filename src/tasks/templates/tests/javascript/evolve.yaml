# What a model is asked to do. The tuner, which needs no model, changes only the seed's numbers.
statement: Turn a mark from 0 to 100 into a letter. A starts at 90, B at 80, C at 70 and D at 60; the rest is F.
# The file to improve. Each candidate takes its place in a copy of this folder.
seed: grades.mjs
# The score is the share of the tests that pass.
tests:
  command: node --test # run with no shell and no network
  frozen: [test] # what a candidate can't change
# Candidates to try.
expansions: 40
# Groups of tests: for a model's feedback, for ranking, and held out for the final score.
split: { rollout: 1, gate: 4, test: 2 }
