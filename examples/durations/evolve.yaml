statement: >
  Parse durations as people write them, and return seconds. A duration is a clock time ("2:05", "1:02:03"),
  an ISO 8601 duration without years or months ("PT1H30M", "P2W"), or numbers with units from milliseconds
  to weeks ("1h30m", "2 days, 3 hours and 1.5 min"), in any letter case and with an optional sign.
  Raise ValueError for anything else, a repeated unit included.
seed: src/durations.py
tests: { command: [-m, pytest, -q], frozen: [tests, pytest.ini] }
split: { rollout: 2, gate: 4, test: 2 }
expansions: 20
