prompt:
  system_message: Return a larger number.
database:
  num_islands: 2
