# The data is synthetic; generate.py writes it.
statement: >
  Predict the price of a house, in thousands, from its area in square metres, its rooms, its age in years,
  its distance from the centre in kilometres, its district and whether it has a garden.
seed: seed.py
dataset: { csv: data.csv, target: price, metric: rmse }
split: { rollout: 2, gate: 4, test: 4 }
