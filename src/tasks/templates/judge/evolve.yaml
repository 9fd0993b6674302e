# The task description for the proposing model.
statement: Make this function easy to read, and keep what it does.
# The file to improve. It is never executed, so it may also be prose, such as seed.md.
seed: seed.{{extension}}
judge:
  rubric: rubric.md # the grading criteria, on a scale from 0 to 10
  variance_threshold: 0.3 # a candidate whose grades differ by more than this fraction of the scale is invalid
# The number of candidates. Each costs one model call for the proposal and one per grading.
expansions: 10
# Grading counts: gate ranks candidates, test is held out for the final score.
split: { gate: 3, test: 3 }
