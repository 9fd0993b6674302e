statement: Double a number.
seed: double.mjs
tests: { command: node --test, frozen: [test] }
split: { rollout: 0, gate: 1, test: 1 }
