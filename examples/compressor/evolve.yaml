statement: >
  Compress short texts losslessly into as few bytes as possible. The seed mixes three context models and
  feeds an arithmetic coder. The texts are short, so a model that learns quickly matters most.
seed: seed.py
evaluator: evaluator.py
expansions: 200
split: { rollout: 4, gate: 6, test: 8 }
