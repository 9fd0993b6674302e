statement: Predict y.
seed: seed.js
dataset: { csv: data.csv, target: y, metric: rmse }
split: { rollout: 0, gate: 1, test: 2 }
