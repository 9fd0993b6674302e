statement: >
  Pack a stream of items into as few bins as possible. Each item must be placed before the next is seen.
  The seed is the classic best-fit rule, which takes no account of the sizes that are likely to come.
seed: seed.ts
evaluator: evaluator.ts
expansions: 600
split: { rollout: 2, gate: 8, test: 8 }
