# The task description for the model. The tuner needs no model and changes only the seed's numeric literals.
statement: Predict the minutes that a delivery round takes, from its kilometers and its stops.
# The program to improve. It is never overwritten.
seed: seed.{{extension}}
dataset:
  csv: data.csv # synthetic rows; replace them with your data, as CSV or Parquet
  target: minutes # the column to predict
  metric: rmse # or mae, r2, rmsle, accuracy, auc, log_loss, f1
  # Columns that identify a row, an entity or a time are detected. To state them, set id, group or time.
# The number of candidates to generate.
expansions: 100
# The shards of held-out rows: rollout gives the model feedback, gate ranks candidates (on small data, as
# the folds of a cross-validation), test is held out for the final score.
split: { rollout: 1, gate: 4, test: 3 }
