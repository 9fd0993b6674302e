statement: >
  Make satisfies(version, range) tell whether a version such as "1.2.3" lies in a range as npm writes them:
  comparisons, caret and tilde ranges, x and * wildcards, partial versions, hyphen ranges, spaces for "and"
  and || for "or". There are no pre-release versions.
seed: src/ranges.mjs
tests: { command: [node, --test], frozen: [test] }
split: { rollout: 2, gate: 4, test: 2 }
expansions: 20
