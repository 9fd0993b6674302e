sources: spelling/*.py
context: bench.py
check_command: python3 -m unittest discover -s tests
eval_command: python3 bench.py
metric: wall_time
# bench.py builds a dictionary from each case id, so the test cases are inputs that the search never saw.
split: { gate: 1, test: 5 }
